package compare

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// gap is the places where two values differ.
type gap struct {
	mismatch string         // of type or shape; the rest is then empty
	a, b     *tensor.Tensor // real numbers or strings
	x, y     []float64      // their elements, if there are places
	places   []int          // where the bits differ, but for those of two NaNs
}

func newGap(a, b tensor.Value) gap {
	if x, y := describe(a), describe(b); x != y {
		return gap{mismatch: x + " against " + y}
	}
	g := gap{a: flatten(a), b: flatten(b)}
	if g.a.Identical(g.b) {
		return g
	}
	g.x, g.y = numbers(g.a), numbers(g.b)
	width, p, q := g.a.DType().Width(), g.a.Bytes(), g.b.Bytes()
	for i, x := range g.x {
		switch y := g.y[i]; {
		case g.a.DType() == tensor.String && tensor.Data[string](g.a)[i] != tensor.Data[string](g.b)[i]:
			g.y[i] = 1
		case math.IsNaN(x) && math.IsNaN(y), x == y && bytes.Equal(p[i*width:][:width], q[i*width:][:width]):
			continue
		}
		g.places = append(g.places, i)
	}
	return g
}

func (g gap) none() bool { return g.mismatch == "" && len(g.places) == 0 }

// distance returns |a-b| at a place, also for integers that a float64 cannot tell apart.
func (g gap) distance(i int) float64 {
	switch g.a.DType() {
	case tensor.Int64:
		x, y := tensor.Data[int64](g.a)[i], tensor.Data[int64](g.b)[i]
		return float64(uint64(max(x, y)) - uint64(min(x, y)))
	case tensor.Uint64:
		x, y := tensor.Data[uint64](g.a)[i], tensor.Data[uint64](g.b)[i]
		return float64(max(x, y) - min(x, y))
	}
	return math.Abs(g.x[i] - g.y[i])
}

func describe(v tensor.Value) string {
	text := ir.TypeOf(v).String()
	switch v := v.(type) {
	case *tensor.Sequence:
		text = "sequence of " + v.DType.String()
		for _, item := range v.Items {
			text += " " + ir.ShapeOf(item.Shape()...).String()
		}
	case tensor.None:
		text = "none"
	}
	return text
}

// flatten returns a value's elements as one tensor. A complex number becomes two real ones.
func flatten(v tensor.Value) *tensor.Tensor {
	switch v := v.(type) {
	case *tensor.Tensor:
		switch v.DType() {
		case tensor.Complex64:
			return tensor.FromBytes(tensor.Float32, v.Bytes(), append(slices.Clone(v.Shape()), 2)...)
		case tensor.Complex128:
			return tensor.FromBytes(tensor.Float64, v.Bytes(), append(slices.Clone(v.Shape()), 2)...)
		}
		return v
	case *tensor.Sequence:
		var data []byte
		var texts []string
		for _, item := range v.Items {
			if data = append(data, item.Bytes()...); v.DType == tensor.String {
				texts = append(texts, tensor.Data[string](item)...)
			}
		}
		if len(data) == 0 {
			return tensor.Of(texts)
		}
		return flatten(tensor.FromBytes(v.DType, data, len(data)/v.DType.Width()))
	}
	return tensor.New(tensor.Float32, 0)
}

func numbers(t *tensor.Tensor) []float64 {
	if t.DType() == tensor.String {
		return make([]float64, t.Len())
	}
	return tensor.Values[float64](t)
}

func finite(x float64) bool { return x-x == 0 }

// onlyNaN reports whether a value has elements, and none but NaN.
func onlyNaN(v tensor.Value) bool {
	t := flatten(v)
	if !t.DType().IsFloat() || t.Len() == 0 || !math.IsNaN(numbers(t.Span(0, 1))[0]) {
		return false
	}
	return !slices.ContainsFunc(numbers(t), func(x float64) bool { return !math.IsNaN(x) })
}

// smallestNormal is the magnitude under which a floating type's steps stop getting finer.
func smallestNormal(dtype tensor.DType) float64 {
	switch dtype {
	case tensor.Float64:
		return 0x1p-1022
	case tensor.Float32, tensor.BFloat16:
		return 0x1p-126
	}
	return 0x1p-14
}

// errors fills in the figures that come from the elements one by one.
func (g gap) errors() Figures {
	if g.mismatch != "" {
		return Figures{Mismatch: g.mismatch}
	}
	dtype := g.a.DType()
	f := Figures{Type: ir.TypeOf(g.a).String(), Elements: g.a.Len(), Differing: len(g.places)}
	if g.x == nil {
		g.x = numbers(g.a)
	}
	for _, x := range g.x {
		if x = math.Abs(x); x > f.Scale && finite(x) {
			f.Scale = x
		}
	}
	worst := -1
	for _, i := range g.places {
		x, y := g.x[i], g.y[i]
		if !finite(x) || !finite(y) {
			if f.NonFinite++; f.NonFinite == 1 {
				worst = i
			}
			continue
		}
		d, step := min(g.distance(i), math.MaxFloat64), 1.0
		if f.NonFinite == 0 && (d > f.MaxAbs || worst < 0) {
			worst = i
		}
		if dtype.IsFloat() {
			_, exponent := math.Frexp(max(math.Abs(x), math.Abs(y), smallestNormal(dtype)))
			step = math.Ldexp(dtype.Epsilon(), exponent-1)
		}
		f.MaxAbs, f.ULPs = max(f.MaxAbs, d), max(f.ULPs, math.Ceil(d/step))
		if x != 0 {
			f.MaxRel = max(f.MaxRel, min(d/math.Abs(x), math.MaxFloat64))
		}
	}
	if worst >= 0 {
		f.Worst = &Element{coordinates(worst, g.a.Shape()), element(g.a, worst), element(g.b, worst)}
	}
	return f
}

func (g gap) figures() Figures {
	const top = 5
	f := g.errors()
	if g.mismatch != "" {
		return f
	}
	f.Cosine, f.TopK = 1, 1
	if shape := g.a.Shape(); len(shape) > 0 && g.a.DType().IsFloat() && shape[len(shape)-1] > 1 {
		f.K = min(top, shape[len(shape)-1]/2)
	}
	if f.Differing > 0 {
		f.Cosine = g.cosine()
		if f.K > 0 {
			f.TopK = g.agreement(f.K)
		}
	}
	if f.NonFinite == 0 && g.a.DType() != tensor.String {
		f.Passes = g.tolerance(f)
	}
	return f
}

// relativeError is the largest error as a share of the largest magnitude.
func (f Figures) relativeError() float64 {
	if f.MaxAbs == 0 {
		return 0
	}
	return f.MaxAbs / max(f.Scale, f.MaxAbs)
}

// gross reports whether the error is more than an approximation makes.
func (f Figures) gross() bool { return f.Mismatch != "" || f.NonFinite > 0 || f.relativeError() > 1e-2 }

func (g gap) cosine() float64 {
	var scaleX, scaleY, xy, xx, yy float64
	for i, x := range g.x {
		if y := g.y[i]; finite(x) && finite(y) {
			scaleX, scaleY = max(scaleX, x, -x), max(scaleY, y, -y)
		}
	}
	if scaleX == 0 || scaleY == 0 {
		return 0
	}
	for i, x := range g.x {
		if x, y := x/scaleX, g.y[i]/scaleY; finite(x) && finite(y) {
			xy, xx, yy = xy+x*y, xx+x*x, yy+y*y
		}
	}
	return xy / math.Sqrt(xx*yy)
}

func (g gap) agreement(k int) float64 {
	length, common := g.a.Shape()[g.a.Rank()-1], 0
	for lo := 0; lo < len(g.x); lo += length {
		inB := largest(g.y[lo:lo+length], k)
		for _, i := range largest(g.x[lo:lo+length], k) {
			if slices.Contains(inB, i) {
				common++
			}
		}
	}
	return float64(common) / float64(len(g.x)/length*k)
}

// largest returns the positions of the k largest of a row. The earlier wins a tie.
func largest(row []float64, k int) []int {
	top := make([]int, 0, k+1)
	for i, x := range row {
		at := len(top)
		for at > 0 && x > row[top[at-1]] {
			at--
		}
		if at < k {
			top = slices.Insert(top[:min(len(top), k-1)], at, i)
		}
	}
	return top
}

// tolerance takes the error relative to the whole tensor as Rel, and the least Abs that goes with it.
func (g gap) tolerance(f Figures) *Tolerance {
	t := &Tolerance{Rel: roundUp(f.relativeError())}
	for _, i := range g.places {
		t.Abs = max(t.Abs, g.distance(i)-t.Rel*math.Abs(g.x[i]))
	}
	t.Abs = roundUp(t.Abs)
	return t
}

// roundUp returns a number of two digits that is a little over x.
func roundUp(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x*1.06, 'e', 1, 64), 64) // out of range gives Inf
	return min(rounded, math.MaxFloat64)
}

func (g gap) within(t Tolerance) bool {
	return g.mismatch == "" && !slices.ContainsFunc(g.places, func(i int) bool {
		x, y := g.x[i], g.y[i]
		return !finite(x) || !finite(y) || g.a.DType() == tensor.String || g.distance(i) > t.Abs+t.Rel*math.Abs(x)
	})
}

func coordinates(position int, shape []int) []int {
	index := make([]int, len(shape))
	for axis := len(shape) - 1; axis >= 0; axis-- {
		index[axis], position = position%shape[axis], position/shape[axis]
	}
	return index
}

func element(t *tensor.Tensor, position int) string {
	one := flatten(t).Span(position, position+1)
	switch dtype := one.DType(); {
	case dtype == tensor.String:
		return strconv.Quote(tensor.Data[string](one)[0])
	case dtype.IsFloat():
		return strconv.FormatFloat(numbers(one)[0], 'g', -1, max(dtype.Bits(), 32))
	case dtype.IsSigned():
		return fmt.Sprint(tensor.Values[int64](one)[0])
	}
	return fmt.Sprint(tensor.Values[uint64](one)[0])
}
