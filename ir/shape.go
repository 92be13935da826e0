package ir

import (
	"slices"
	"strings"
)

// Shape is the dimensions of a tensor. It is nil if the rank is unknown, and empty for a scalar.
type Shape []Dim

// ShapeOf returns the shape with the given sizes.
func ShapeOf(sizes ...int) Shape {
	shape := make(Shape, len(sizes))
	for i, n := range sizes {
		shape[i] = Const(n)
	}
	return shape
}

// UnknownShape returns a shape of which only the rank is known.
func UnknownShape(rank int) Shape { return slices.Repeat(Shape{Unknown}, rank) }

// Ints returns the sizes, if all are constants.
func (s Shape) Ints() ([]int, bool) {
	if s == nil || slices.ContainsFunc(s, func(d Dim) bool { return !d.IsConst() }) {
		return nil, false
	}
	sizes := make([]int, len(s))
	for i, d := range s {
		sizes[i] = d.plus
	}
	return sizes, true
}

// Count returns the number of elements.
func (s Shape) Count() Dim {
	if s == nil {
		return Unknown
	}
	count := Const(1)
	for _, d := range s {
		count = count.Mul(d)
	}
	return count
}

// With returns a copy of s that has d at an axis.
func (s Shape) With(axis int, d Dim) Shape {
	changed := slices.Clone(s)
	changed[axis] = d
	return changed
}

// Compatible reports whether a tensor can have both shapes.
func (s Shape) Compatible(t Shape) bool {
	mayBeEqual := func(d, e Dim) bool { return d == e || !d.IsConst() || !e.IsConst() }
	return s == nil || t == nil || slices.EqualFunc(s, t, mayBeEqual)
}

func (s Shape) String() string {
	if s == nil {
		return "[...]"
	}
	dims := make([]string, len(s))
	for i, d := range s {
		dims[i] = d.String()
	}
	return "[" + strings.Join(dims, ",") + "]"
}
