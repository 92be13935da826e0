package proof

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// cells describes a tensor element by element along some of its axes, for all positions along the others at once.
// This file has the ways to move them about, and blocks.go what they are for.
type cells struct {
	axes [][]digit // each axis counts through its digits, the last one fastest

	// ids has a name for each position of the listed digits, in row-major order. Equal names stand for equal
	// functions of the other digits, and 0 for zero.
	ids []uint64

	precision tensor.DType // that they were computed in; they may be held in a wider type
}

// digit is a factor of an axis. None has the size 1, and no two listed ones are neighbours in an axis.
type digit struct {
	size ir.Dim
	free int // which variable it is, from 1; or 0 if it is listed

	// A stretch of an axis that is not listed is one digit too.
	of   []digit
	from int
}

// stretchOf is the variable of such a digit.
const stretchOf = -1

func sameDigits(x, y []digit) bool {
	return slices.EqualFunc(x, y, func(d, e digit) bool {
		return d.free == e.free && d.size.Same(e.size) && d.from == e.from && sameDigits(d.of, e.of)
	})
}

func listed(n int) []digit { return tidy([]digit{{size: ir.Const(n)}}) }

func tidy(digits []digit) (kept []digit) {
	for _, d := range digits {
		switch last := len(kept) - 1; {
		case d.size == ir.Const(1) && d.of == nil:
		case last >= 0 && d.free == 0 && kept[last].free == 0:
			kept[last].size = kept[last].size.Mul(d.size)
		default:
			kept = append(kept, d)
		}
	}
	return kept
}

func lengthOf(digits []digit) ir.Dim {
	length := ir.Const(1)
	for _, d := range digits {
		length = length.Mul(d.size)
	}
	return length
}

// listedIn returns the positions of the listed digits of some axes.
func listedIn(axes ...[]digit) int {
	count := 1
	for _, d := range slices.Concat(axes...) {
		if d.free == 0 {
			count *= number(d.size)
		}
	}
	return count
}

// allListed reports whether some axes have no free digit.
func allListed(axes ...[]digit) bool {
	return !slices.ContainsFunc(slices.Concat(axes...), func(d digit) bool { return d.free != 0 })
}

// key is the same for cells that are.
func (c *cells) key() string { return spellDigits(c.axes...) + string(tensor.Of(c.ids).Bytes()) }

func spellDigits(axes ...[]digit) (text string) {
	for _, digits := range axes {
		for _, d := range digits {
			text += fmt.Sprintf("%d%q%d", d.free, d.size.Key(), d.from)
			if d.of != nil {
				text += "(" + spellDigits(d.of) + ")"
			}
		}
		text += ";"
	}
	return text
}

// with returns cells that have another axis, and other ids.
func (c *cells) with(axis int, ids []uint64, replacement ...[]digit) *cells {
	return &cells{slices.Concat(c.axes[:axis], replacement, c.axes[axis+1:]), ids, c.precision}
}

func (c *cells) transpose(perm []int) *cells {
	var dims, order []int
	numbers := make([][]int, len(c.axes)) // of each axis's listed digits
	for axis, digits := range c.axes {
		for _, d := range digits {
			if d.free == 0 {
				numbers[axis], dims = append(numbers[axis], len(dims)), append(dims, number(d.size))
			}
		}
	}
	result := &cells{ids: make([]uint64, len(c.ids)), precision: c.precision}
	for _, axis := range perm {
		result.axes, order = append(result.axes, c.axes[axis]), append(order, numbers[axis]...)
	}
	if from := strided.Dense(dims).Transpose(order); len(c.ids) > 0 {
		strided.CopyOf(nil, result.ids, strided.Dense(from.Dims), c.ids, from)
	}
	return result
}

// reshape deals the digits to axes of some lengths, of which the one at open, unless that is -1, takes the rest.
func (c *cells) reshape(lengths []ir.Dim, open int) *cells {
	digits, axes := tidy(slices.Concat(c.axes...)), make([][]digit, len(lengths))
	ok := true
	for axis := 0; ok && axis < len(axes) && axis != open; axis++ {
		axes[axis], digits, ok = takeDigits(digits, lengths[axis])
	}
	slices.Reverse(digits)
	for axis := len(axes) - 1; ok && open >= 0 && axis > open; axis-- {
		axes[axis], digits, ok = takeDigits(digits, lengths[axis])
		slices.Reverse(axes[axis])
	}
	if slices.Reverse(digits); open >= 0 {
		axes[open], digits = digits, nil
	}
	if !ok || len(digits) > 0 {
		return nil
	}
	return &cells{axes, c.ids, c.precision}
}

// takeDigits returns the first digits that make up a length, and the rest. It may part a listed one.
func takeDigits(digits []digit, length ir.Dim) (taken, rest []digit, ok bool) {
	for rest = slices.Clone(digits); !lengthOf(taken).Same(length); {
		if len(rest) == 0 {
			return nil, nil, false
		}
		have, counted := lengthOf(taken).Int()
		if want, sized := length.Int(); counted && sized && rest[0].free == 0 && have > 0 && want > have && want%have == 0 &&
			number(rest[0].size) > want/have && number(rest[0].size)%(want/have) == 0 {
			taken, rest[0].size = append(taken, digit{size: ir.Const(want / have)}), ir.Const(number(rest[0].size)/(want/have))
		} else {
			taken, rest = append(taken, rest[0]), rest[1:]
		}
	}
	return taken, rest, true
}

// zeros is the position that pick takes for zeros.
const zeros = -1

// pick returns some positions of an axis, which are laid out in a shape. It returns nil unless the axis is listed.
func (c *cells) pick(axis int, positions []int, shape ...int) *cells {
	length, inner := listedIn(c.axes[axis]), listedIn(c.axes[axis+1:]...)
	outer := listedIn(c.axes[:axis]...)
	if !allListed(c.axes[axis]) || outer*len(positions)*inner > mostCells ||
		slices.ContainsFunc(positions, func(at int) bool { return at < zeros || at >= length }) {
		return nil
	}
	ids := make([]uint64, outer*len(positions)*inner)
	for row := range outer {
		for i, at := range positions {
			if at != zeros {
				copy(ids[(row*len(positions)+i)*inner:][:inner], c.ids[(row*length+at)*inner:])
			}
		}
	}
	axes := make([][]digit, len(shape))
	for i, n := range shape {
		axes[i] = listed(n)
	}
	return c.with(axis, ids, axes...)
}

func (c *cells) slice(axis int, s span) *cells {
	if digits := c.axes[axis]; !slices.ContainsFunc(digits, func(d digit) bool { return d.free <= 0 }) && len(digits) > 0 {
		return c.with(axis, c.ids, []digit{{size: s.length(), free: stretchOf, of: digits, from: number(s.lo)}})
	}
	return c.pick(axis, countTo(number(s.hi))[number(s.lo):], number(s.length()))
}

// mended returns the cells of which some are the stretches along an axis, in order, or nil.
func mended(parts []*cells, axis int) *cells {
	end, first := 0, parts[0].axes[axis][0]
	for _, part := range parts {
		digits := part.axes[axis]
		if len(digits) != 1 || digits[0].from != end || !sameDigits(digits[0].of, first.of) || !slices.Equal(part.ids, parts[0].ids) {
			return nil
		}
		end += number(digits[0].size)
	}
	if first.of == nil || lengthOf(first.of) != ir.Const(end) {
		return nil
	}
	return parts[0].with(axis, parts[0].ids, first.of)
}

// joins reports whether other can follow c along an axis.
func (c *cells) joins(other *cells, axis int) bool {
	return len(other.axes) == len(c.axes) && allListed(c.axes[axis]) == allListed(other.axes[axis]) && other.precision == c.precision &&
		slices.EqualFunc(c.with(axis, nil).axes, other.with(axis, nil).axes, sameDigits)
}

func concatenate(parts []*cells, axis int) *cells {
	if !allListed(parts[0].axes[axis]) {
		return mended(parts, axis)
	}
	var ids []uint64
	outer, length := listedIn(parts[0].axes[:axis]...), 0
	for row := range outer {
		for _, part := range parts {
			ids = append(ids, part.ids[row*len(part.ids)/outer:(row+1)*len(part.ids)/outer]...)
		}
	}
	for _, part := range parts {
		length += listedIn(part.axes[axis])
	}
	return parts[0].with(axis, ids, listed(length))
}

// move returns the cells of the result of a call that only moves those of its first operand, or nil.
func (p *prover) move(c *call, x *cells) *cells {
	switch n := c.node; {
	case n.Is("Transpose"):
		return x.transpose(ops.Permutation(n, len(x.axes)))
	case n.Is("Reshape"):
		return p.reshapeCells(c, x)
	case n.Is("Gather"):
		return p.gatherCells(c, x)
	case n.Is("Pad"):
		return padCells(c, x)
	case n.Is("Slice"):
		at, ok := p.sliced(c)
		for _, cut := range at {
			if x == nil || !cut.spans.constant() || len(cut.spans) > 1 {
				return nil
			}
			x = x.slice(cut.axis, append(cut.spans, span{})[0])
		}
		if ok {
			return x
		}
	}
	return nil
}

func (p *prover) reshapeCells(c *call, x *cells) *cells {
	lengths, known := sizesIn(c.in(1))
	open := -1
	for axis, length := range lengths {
		switch {
		case length == ir.Const(-1):
			open = axis
		case length == ir.Const(0) && ir.AttrOr(c.node, "allowzero", 0) == 0 && axis < len(x.axes):
			lengths[axis] = lengthOf(x.axes[axis])
		}
	}
	if !known {
		return nil
	}
	return x.reshape(lengths, open)
}

func (p *prover) gatherCells(c *call, x *cells) *cells {
	indices := c.in(1)
	if tile := indices.madeBy("Tile"); tile != nil && p.onesUnlessEmpty(tile.in(1), x) {
		indices = tile.in(0)
	}
	axis, ok := axisOf(c.in(0), ir.AttrOr(c.node, "axis", 0))
	if !ok || !indices.constant || p.content(indices) == nil {
		return nil
	}
	positions := tensor.Values[int](p.content(indices).Load())
	if slices.Contains(positions, zeros) {
		return nil
	}
	return x.pick(axis, positions, p.content(indices).Shape()...)
}

// onesUnlessEmpty reports whether a vector is all ones as long as x has elements. Before opset 14, a Reshape to an empty
// shape needs an operand that is empty along the same axes.
func (p *prover) onesUnlessEmpty(t *term, x *cells) bool {
	joined := t.madeBy("Concat")
	if joined == nil || len(joined.operands) != 2 || joined.in(1).madeBy("Cast") == nil {
		return false
	}
	first, _ := joined.in(0).ints()
	flags := joined.in(1).by.in(0)
	if !slices.Equal(first, []int{1}) || flags.madeBy("Cast") == nil || flags.DType != tensor.Bool || t.DType != tensor.Int64 || joined.in(1).DType != tensor.Int64 {
		return false
	}
	sizes, known := sizesIn(flags.by.in(0))
	return known && !slices.ContainsFunc(sizes, func(s ir.Dim) bool {
		return !slices.ContainsFunc(x.axes, func(digits []digit) bool { return lengthOf(digits).Same(s) })
	})
}

// padCells handles a Pad that adds zeros.
func padCells(c *call, x *cells) *cells {
	pads, rank := ir.AttrOr[[]int](c.node, "pads", nil), len(x.axes)
	if c.in(1) != nil {
		pads, _ = c.in(1).ints()
	}
	if len(pads) != 2*rank || len(c.operands) > 2 || ir.AttrOr(c.node, "mode", "constant") != "constant" || ir.AttrOr[float32](c.node, "value", 0) != 0 {
		return nil
	}
	for axis := 0; axis < rank && x != nil; axis++ {
		before, after := pads[axis], pads[rank+axis]
		if min(before, after) < 0 || max(before, after) > mostCells {
			return nil
		} else if before+after > 0 {
			positions := slices.Concat(slices.Repeat([]int{zeros}, before), countTo(listedIn(x.axes[axis])), slices.Repeat([]int{zeros}, after))
			x = x.pick(axis, positions, len(positions))
		}
	}
	return x
}
