package generate

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// drawer draws the values of one set of inputs.
type drawer struct {
	Style
	*rand.Rand
	vocabulary
	flags int // drawn so far
}

// of returns the drawer for an input.
func (d *drawer) of(input string) *drawer {
	if input != d.Odd {
		return d
	}
	odd := *d
	odd.Sample, odd.Mask = d.Sample+1, "01"
	return &odd
}

// MostFlags is how many flags vary apart from each other.
const MostFlags = 6

// flag is true in the first set and false in the second. The first 2^n sets give n flags every combination.
func (d *drawer) flag() float64 {
	bit := d.flags % MostFlags
	d.flags++
	return float64(^(d.Sample ^ d.Sample&^1>>bit) & 1)
}

// value returns nil for a type that it knows too little of.
func (d *drawer) value(name string, t ir.Type) tensor.Value {
	const anyLength = 3
	switch t.Kind {
	case ir.Tensor:
		if shape, ok := t.Shape.Ints(); ok && t.DType.Valid() {
			return d.tensor(name, t.DType, shape)
		}
	case ir.Map:
		return d.dictionary(name, t)
	case ir.Optional, ir.Sequence:
		elem := *t.Elem
		for axis, size := range elem.Shape {
			if !size.IsConst() {
				elem.Shape = elem.Shape.With(axis, ir.Const(anyLength))
			}
		}
		if t.Kind == ir.Optional && d.Sample%2 == 1 {
			return tensor.None{}
		} else if t.Kind == ir.Optional {
			return d.value(name, elem)
		}
		sequence := &tensor.Sequence{DType: elem.DType}
		for range []int{2, 3, 1, 5}[d.Sample%4] {
			item, ok := d.value(name, elem).(*tensor.Tensor)
			if !ok {
				return nil
			}
			sequence.Items = append(sequence.Items, item)
		}
		return sequence
	}
	return nil
}

// LargestInteger is a mark that becomes the first integer that a float64 cannot hold, or in a narrower type the first
// that overflows when it is doubled.
const LargestInteger = 1 << 53

// within returns the number that stands for x in a type.
func within(dtype tensor.DType, x float64) float64 {
	const largestHalf, largestBrain = 65504, 0x1.fep127
	switch {
	case !elements.Finite(x):
	case dtype == tensor.Float16:
		return min(max(x, -largestHalf), largestHalf)
	case dtype == tensor.BFloat16:
		return min(max(x, -largestBrain), largestBrain)
	case x == LargestInteger && dtype.IsInt() && dtype.Bits() < 64:
		bits := dtype.Bits() - 1
		if dtype.IsSigned() {
			bits--
		}
		return math.Ldexp(1, bits) + 1
	}
	return x
}

func (d *drawer) tensor(name string, dtype tensor.DType, shape []int) *tensor.Tensor {
	t := tensor.New(dtype, shape...)
	if dtype == tensor.String {
		d.texts(tensor.Data[string](t))
		return t
	}
	if dtype.IsFloat() && t.Len() > 2*stockLength && !IsMask(name, ir.TypeOf(t)) {
		d.fillFromStock(t)
		return t
	}
	flat, length := elements.Flatten(t), 1
	if len(shape) > 0 {
		length = max(shape[len(shape)-1], 1)
	}
	values := tensor.Data[float64](tensor.New(tensor.Float64, flat.Len())) // New refuses what memory cannot hold
	draw := d.rule(name, flat, length)
	for i := range values {
		values[i] = within(dtype, draw(i))
	}
	tensor.WriteFrom(flat, values, true)
	for i, x := range values {
		if x == LargestInteger && dtype == tensor.Int64 {
			tensor.Data[int64](t)[i]++
		}
	}
	return t
}

// stockLength is how many numbers are drawn for a large tensor. Drawing them all would take longer than
// most nodes take to read them.
const stockLength = 1 << 15

// fillFromStock fills t with short runs from random places in a stock of numbers. Marks keep their turns.
func (d *drawer) fillFromStock(t *tensor.Tensor) {
	const run = 61 // a prime, so that runs line up with no axis
	turn, width := max(len(d.Marks), 1), t.DType().Width()
	stock := d.tensor("", t.DType(), []int{stockLength}).Bytes()
	for at := 0; at < t.Len(); at += run {
		from := d.IntN((stockLength-run)/turn)*turn + at%turn
		copy(t.Bytes()[at*width:], stock[from*width:][:run*width])
	}
}

func (d *drawer) texts(texts []string) {
	odd := []string{"The", "ÉTÉ", "two words ", "", "a"}
	for i := range texts {
		if texts[i] = fmt.Sprint(d.IntN(100)); !d.Plain && d.Sample%2 == 1 {
			texts[i] = odd[i%len(odd)]
		}
		if len(d.words) > 0 && (d.Plain || d.IntN(4) > 0) {
			texts[i] = d.words[d.IntN(len(d.words))]
		}
		texts[i] = cmp.Or(d.Word, texts[i])
	}
}

func isPosition(name string) bool { return strings.Contains(strings.ToLower(name), "position") }

func (s Style) marked(dtype tensor.DType) bool {
	return len(s.Marks) > 0 && (!s.Integers || !dtype.IsFloat())
}

// unmasked returns the element of a mask at a position, for rows of some length.
func (s Style) unmasked(position, length int) float64 {
	if isLater := position >= length; isLater != s.LaterRows {
		return 1
	}
	return float64(s.Mask[position%length*len(s.Mask)/length] - '0')
}

// lowered returns scores with the bias in them.
func (s Style) lowered(t *tensor.Tensor) *tensor.Tensor {
	values, length := tensor.Values[float64](t), t.Shape()[t.Rank()-1]
	for i := range values {
		if s.Bias[i%length*len(s.Bias)/length] == '0' {
			values[i] = within(t.DType(), s.Low)
		}
	}
	return tensor.FromValues(t.DType(), values, t.Shape()...)
}

// padded puts the mark into indices where the mask has 0, as a tokenizer does its padding.
func (s Style) padded(t *tensor.Tensor, within Range) *tensor.Tensor {
	if s.Mask == "" || len(s.Marks) == 0 || t.Rank() == 0 || t.Len() == 0 || !within.Has(s.Marks[0]) {
		return t
	}
	values, length := tensor.Values[int](t), t.Shape()[t.Rank()-1]
	for i := range values {
		if s.unmasked(i, length) == 0 {
			values[i] = int(s.Marks[0])
		}
	}
	return tensor.FromValues(t.DType(), values, t.Shape()...)
}

// rule returns how to draw each element of an input, whose rows have some length.
func (d *drawer) rule(name string, t *tensor.Tensor, length int) func(position int) float64 {
	const widest = 1 << 40
	dtype, spread, isMask := t.DType(), int(min(max(d.Scale, 1), widest)), IsMask(name, ir.TypeOf(t))
	mayBeMask := dtype == tensor.Bool || dtype.IsInt() && dtype.Bits() > 8 && t.Len() > 1 && d.Marks == nil && !isPosition(name)
	switch {
	case dtype == tensor.Bool && t.Len() == 1:
		return func(int) float64 { return d.flag() }
	case d.Mask != "" && (isMask || mayBeMask && strings.Contains(d.Mask, "0")):
		return func(i int) float64 { return d.unmasked(i, length) }
	case isMask && t.Len() > 1:
		return func(i int) float64 { // each row and set is padded more, and none is all padding
			if row, column := i/length, i%length; d.Plain || column < length-(row+d.Sample)%length {
				return 1
			}
			return 0
		}
	case isMask:
		return func(int) float64 { return 1 }
	case dtype == tensor.Bool:
		return func(int) float64 { return float64(d.IntN(2)) }
	case d.Plain && dtype.IsFloat():
		return func(int) float64 { return math.Abs(d.Shift) + d.Scale*(0.1+0.8*d.Float64()) }
	case d.Plain:
		return func(int) float64 { return 1 }
	case d.marked(dtype) && d.Mask != "":
		return func(i int) float64 { return d.Marks[0] + d.unmasked(i, length)*float64(1+d.IntN(8)) }
	case d.marked(dtype) && d.Mixed:
		return func(int) float64 { return d.Marks[d.IntN(len(d.Marks))] }
	case d.marked(dtype):
		return func(i int) float64 { return d.Marks[i%len(d.Marks)] }
	case dtype.IsFloat():
		scale := max(d.Scale, 16*dtype.Epsilon()) // half-precision squares stay normal
		return func(int) float64 { return d.Shift + scale*d.NormFloat64() }
	case isPosition(name):
		return func(i int) float64 { return float64(i%length + d.Sample%2*(i%length+i/length)) }
	case dtype.Bits() <= 8: // pixels, or quantized values
		return func(int) float64 { return float64(d.IntN(256)) }
	case t.Len() == 1: // a count, or a choice
		return func(int) float64 { return float64((d.Sample + 3) % 4 * spread) }
	}
	return func(int) float64 { return float64(d.IntN(8 * spread)) }
}

// between brings an input into a range. Usual values are drawn anew, evenly. Those that aim at something
// stay if they lie within it, and else go to its nearer end.
func (d *drawer) between(name string, like *tensor.Tensor, r Range) *tensor.Tensor {
	if like.DType() == tensor.String {
		return like
	}
	t := like.Clone()
	flat := elements.Flatten(t)
	floats, values := flat.DType().IsFloat(), elements.Floats(flat)
	aimed := !d.Plain && (d.marked(flat.DType()) || floats && (d.Scale != 1 || d.Shift != 0))
	if !floats {
		r = Range{math.Ceil(r.Lo), math.Floor(r.Hi)}
		aimed = aimed || r.Lo >= 0 && r.Hi <= 1 && (IsMask(name, ir.TypeOf(t)) || strings.Contains(d.Mask, "0"))
	}
	for i, drawn := range values {
		switch {
		case aimed && !math.IsNaN(drawn):
			values[i] = min(max(drawn, r.Lo), r.Hi)
		case floats:
			values[i] = r.Lo + (r.Hi-r.Lo)*d.Float64()
		default:
			values[i] = r.Lo + math.Floor((r.Hi-r.Lo+1)*d.Float64())
		}
	}
	tensor.WriteFrom(flat, values, true)
	return t
}
