package compare

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// style says what sort of values a generated set of inputs has.
type style struct {
	sample       int     // sets differ by it
	scale, shift float64 // of the floats, which are normal
	plain        bool    // floats are small and positive, and other integers 1: few models refuse that

	marks []float64 // if any, the numbers take these values in turn
	sizes start     // if not zero, in place of the usual ones
}

// generator makes inputs for a graph.
type generator struct {
	ctx    context.Context
	g      *ir.Graph
	seed   uint64
	ranges map[string]Range

	// wanted returns rows that a lookup should read. It may be nil.
	wanted func(*lookup) []int
}

// Generate returns one set of valid inputs for g, of the types that Sizes gave.
func Generate(ctx context.Context, g *ir.Graph, given map[string]ops.Fact) (Feed, error) {
	return generator{ctx: ctx, g: g}.feed(given, sampleStyle(0))
}

// feed returns a value for each required input. Those whose facts have a value keep it.
func (gen generator) feed(given map[string]ops.Fact, s style) (Feed, error) {
	facts, _ := ops.Infer(gen.g, given) // running reports the error, if it matters
	s.marks = harmless(s.marks, gen.g, facts)
	d := &drawer{style: s, Rand: rand.New(rand.NewPCG(gen.seed, uint64(s.sample)))}
	feed := Feed{}
	for _, v := range gen.g.Required() {
		fact, ok := given[v.Name]
		if fact.Value != nil {
			feed[v.Name] = fact.Value
		} else if feed[v.Name] = d.value(v.Name, fact.Type); !ok || feed[v.Name] == nil {
			return nil, fmt.Errorf("input %q, a %v, cannot be generated; give it with --inputs, or its shape with --shape", v.Name, v.Type)
		}
	}
	all := slices.DeleteFunc(lookups(gen.g, facts), func(l *lookup) bool {
		_, isTensor := feed[l.input.Name].(*tensor.Tensor)
		return !isTensor || given[l.input.Name].Value != nil
	})
	follow(gen.ctx, gen.g, all, feed)
	sizing := sizeSources(gen.g)
	for _, v := range gen.g.Required() {
		t, isTensor := feed[v.Name].(*tensor.Tensor)
		own := slices.DeleteFunc(slices.Clone(all), func(l *lookup) bool { return l.input != v })
		if r, ok := gen.ranges[v.Name]; ok && isTensor {
			feed[v.Name] = d.between(t, r)
		} else if isTensor && sizing[v] && t.DType().IsFloat() && t.Len() <= maxSettings && given[v.Name].Value == nil {
			feed[v.Name] = d.between(t, Range{0.75, 1.25})
		} else if len(own) > 0 && !strings.Contains(strings.ToLower(v.Name), "mask") {
			feed[v.Name] = d.indices(t, own, gen.wanted)
		}
	}
	return feed, nil
}

// maxSettings is the most elements of an input that holds settings rather than data.
const maxSettings = 4

// sizeSources returns the values whose content decides the size of another. A setting among them, such
// as a voice's speed, is kept near 1: one far from that makes a run endless.
func sizeSources(g *ir.Graph) map[*ir.Value]bool {
	var sizes []*ir.Value
	for _, n := range g.Nodes {
		if n.Is("Range", "ConstantOfShape") {
			sizes = append(sizes, n.Reads()...)
		} else if n.Is("Expand", "Tile") && n.Input(1) != nil {
			sizes = append(sizes, n.Input(1))
		}
	}
	return ir.Needed(sizes, func(v *ir.Value) bool { return v.Producer() != nil && v.Producer().Is("Shape", "Size") })
}

// drawer draws the values of one set of inputs.
type drawer struct {
	style
	*rand.Rand
	flags int // drawn so far
}

// flag is true in the first set and false in the second. Eight sets give three flags every combination.
func (d *drawer) flag() float64 {
	bit := d.flags % 3
	d.flags++
	return float64(^(d.sample ^ d.sample&^1>>bit) & 1)
}

// value returns nil for a type that it knows too little of.
func (d *drawer) value(name string, t ir.Type) tensor.Value {
	const items, anyLength = 2, 3
	switch t.Kind {
	case ir.Tensor:
		if shape, ok := t.Shape.Ints(); ok && t.DType.Valid() {
			return d.tensor(strings.ToLower(name), t.DType, shape)
		}
	case ir.Optional, ir.Sequence:
		elem := *t.Elem
		for axis, size := range elem.Shape {
			if !size.IsConst() {
				elem.Shape = elem.Shape.With(axis, ir.Const(anyLength))
			}
		}
		if t.Kind == ir.Optional && d.sample%2 == 1 {
			return tensor.None{}
		} else if t.Kind == ir.Optional {
			return d.value(name, elem)
		}
		sequence := &tensor.Sequence{DType: elem.DType}
		for range items {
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

func (d *drawer) tensor(name string, dtype tensor.DType, shape []int) *tensor.Tensor {
	const largestHalf = 65504
	t, length := tensor.New(dtype, shape...), 1
	if len(shape) > 0 {
		length = max(shape[len(shape)-1], 1)
	}
	if dtype == tensor.String {
		for i := range t.Len() {
			tensor.Data[string](t)[i] = fmt.Sprint(d.IntN(100))
			if !d.plain && d.sample%2 == 1 {
				tensor.Data[string](t)[i] = []string{"The", "ÉTÉ", "two words ", "", "a"}[i%5]
			}
		}
		return t
	}
	real := flatten(t)
	values := tensor.Data[float64](tensor.New(tensor.Float64, real.Len()))
	for i := range values {
		switch row, column := i/length, i%length; {
		case dtype == tensor.Bool && len(values) == 1:
			values[i] = d.flag()
		case strings.Contains(name, "mask") && len(values) > 1:
			if d.plain || column < length-(row+d.sample)%length { // each row and set is padded more, and none is all padding
				values[i] = 1
			}
		case dtype == tensor.Bool:
			values[i] = float64(d.IntN(2))
		case len(d.marks) > 0 && !d.plain:
			values[i] = d.marks[i%len(d.marks)]
			if dtype == tensor.Float16 && finite(values[i]) {
				values[i] = min(max(values[i], -largestHalf), largestHalf)
			}
		case real.DType().IsFloat() && d.plain:
			values[i] = 0.1 + 0.8*d.Float64()
		case real.DType().IsFloat():
			values[i] = d.shift + max(d.scale, 16*real.DType().Epsilon())*d.NormFloat64() // half-precision squares stay normal
		case d.plain:
			values[i] = 1
		case strings.Contains(name, "position"):
			values[i] = float64(column * (1 + d.sample%2))
		case dtype.Bits() <= 8: // pixels, or quantized values
			values[i] = float64(d.IntN(256))
		case len(values) == 1: // a count, or a choice
			values[i] = float64((d.sample + 3) % 4 * int(max(d.scale, 1)))
		default:
			values[i] = float64(d.IntN(8 * int(max(d.scale, 1))))
		}
	}
	tensor.WriteFrom(real, values, true)
	for i, x := range values {
		if x == 1<<53 && dtype == tensor.Int64 {
			tensor.Data[int64](t)[i]++ // the first that a float64 cannot hold
		}
	}
	return t
}

func (d *drawer) between(like *tensor.Tensor, r Range) *tensor.Tensor {
	if like.DType() == tensor.String {
		return like
	}
	t := tensor.New(like.DType(), like.Shape()...)
	values := make([]float64, flatten(t).Len())
	for i := range values {
		if values[i] = r.Lo + (r.Hi-r.Lo)*d.Float64(); !flatten(t).DType().IsFloat() {
			values[i] = math.Ceil(r.Lo) + math.Floor((math.Floor(r.Hi)-math.Ceil(r.Lo)+1)*d.Float64())
		}
	}
	tensor.WriteFrom(flatten(t), values, true)
	return t
}

// indices returns an input that stays within each of the tables that it is looked up in. It reads
// the wanted rows and the marks, then the last and the first, and otherwise any.
func (d *drawer) indices(like *tensor.Tensor, readers []*lookup, wanted func(*lookup) []int) *tensor.Tensor {
	type bounds struct{ lo, hi int }
	limits := map[int]bounds{}
	for _, l := range readers {
		for i, position := range l.positions {
			b := bounds{-l.offsets[i], l.rows - 1 - l.offsets[i]}
			if other, ok := limits[position]; ok {
				b = bounds{max(b.lo, other.lo), min(b.hi, other.hi)}
			}
			limits[position] = b
		}
	}
	values, placed := tensor.Values[int](like), map[int]bool{}
	for _, position := range slices.Sorted(maps.Keys(limits)) {
		b := limits[position]
		values[position] = b.lo + d.IntN(max(b.hi-b.lo, 0)+1)
	}
	for _, l := range readers {
		var rows []int
		if wanted != nil {
			rows = wanted(l)
		}
		for _, mark := range d.marks {
			if mark > 0 && mark < float64(l.rows) {
				rows = append(rows, int(mark))
			}
		}
		rows = slices.Concat(rows, []int{l.rows - 1, 0})
		rows = slices.Concat(rows[d.sample%len(rows):], rows[:d.sample%len(rows)]) // each comes first in some set
		for i := 0; i < len(l.positions) && len(rows) > 0; i++ {
			position, value := l.positions[i], rows[0]-l.offsets[i]
			if b := limits[position]; !placed[position] {
				fromEnd := rows[0] < 0 && l.offsets[i] == 0 && -value <= b.hi+1
				if rows = rows[1:]; fromEnd || b.lo <= value && value <= b.hi {
					values[position], placed[position] = value, true
				}
			}
		}
	}
	return tensor.FromValues(like.DType(), values, like.Shape()...)
}
