package program

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/engine/ort"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Extent is the type of a buffer in each scenario. Buffers of one type have the same *Extent.
type Extent struct {
	DType   tensor.DType
	Bytes   []int // by scenario
	Most    int   // of Bytes
	Passage Passage

	shapes [][]int // by scenario; nil for what is no tensor of known rank

	// evident says that ONNX Runtime may know the shape before a run, by numbers and names. Only then can it
	// tell that two buffers are alike.
	evident bool
}

// Passage is how a buffer gets from one stage to the next.
type Passage uint8

const (
	// Passes is as it is.
	Passes Passage = iota

	// Widened is as float32, which holds every bfloat16 exactly.
	Widened

	// Stays says that it cannot: no file could declare it, or no caller could carry it.
	Stays
)

// Sizes gives the extents and footprints of one graph.
type Sizes struct {
	facts     *ops.Facts
	scenarios []*ops.Facts
	target    target.Target
	limits    ort.Limits

	declared map[ir.Dim]bool    // sizes that some declaration gives a name, such as batch*sequence
	lost     map[*ir.Value]bool // the values whose sizes only a run shows to ONNX Runtime

	values     map[*ir.Value]*Extent
	footprints map[*ir.Node]Footprint

	extents memo.Map[string, *Extent]
	scaled  memo.Map[scaling, *Extent]
}

// NewSizes sizes the values of g. facts hold for any input, and each scenario at one set of shapes. named are
// the sizes that the ports of stages will have names for, beside those that g declares.
func NewSizes(g *ir.Graph, facts *ops.Facts, scenarios []*ops.Facts, t target.Target, named ...ir.Dim) *Sizes {
	z := &Sizes{
		facts: facts, scenarios: scenarios, target: t, limits: ort.LimitsOf(g, facts),
		values: make(map[*ir.Value]*Extent, len(g.Nodes)+len(g.Initializers)), footprints: make(map[*ir.Node]Footprint, len(g.Nodes)),
	}
	z.declared, z.lost = map[ir.Dim]bool{}, map[*ir.Value]bool{}
	for _, d := range named {
		z.declared[d] = true
	}
	for v := range g.Values() {
		if inferred := facts.Of(v).Shape; len(inferred) == len(v.Type.Shape) {
			for axis, d := range v.Type.Shape {
				z.declared[inferred[axis]] = z.declared[inferred[axis]] || d != ir.Unknown
			}
		}
	}
	for _, v := range slices.Concat(g.Captures(), g.Inputs, g.Initializers) {
		z.values[v] = z.measure(v)
	}
	for _, n := range g.Nodes {
		for _, v := range n.Outputs() {
			if v != nil {
				if z.isLost(v) {
					z.lost[v] = true
				}
				z.values[v] = z.measure(v)
			}
		}
	}
	for i, f := range OfEach(g.Nodes, z.footprint) {
		z.footprints[g.Nodes[i]] = f
	}
	return z
}

// isLost reports whether the exporter, too, left a size open that follows from computed bounds or shapes.
func (z *Sizes) isLost(v *ir.Value) bool {
	open, inferred := false, z.facts.Of(v).Shape
	for axis, d := range v.Type.Shape {
		open = open || d == ir.Unknown && axis < len(inferred) && !inferred[axis].IsConst()
	}
	return open && slices.ContainsFunc(v.Producer().Inputs(), func(in *ir.Value) bool {
		return in != nil && (z.lost[in] || in.Constant() == nil && z.facts.Of(in).DType == tensor.Int64 && len(z.facts.Of(in).Shape) == 1)
	})
}

// Of returns the extent of a value of the graph, or of a weight.
func (z *Sizes) Of(v *ir.Value) *Extent {
	if e := z.values[v]; e != nil {
		return e
	}
	return z.measure(v)
}

// Scenarios returns how many there are.
func (z *Sizes) Scenarios() int { return len(z.scenarios) }

// measure takes a size that is still open as 1. Of a value with no shape, it assumes that a sequence
// holds all that its node read or that its readers make,
// and that a tensor is like the largest.
func (z *Sizes) measure(v *ir.Value) *Extent {
	if v.Constant() != nil {
		return z.intern(v.Constant().DType(), slices.Repeat([][]int{v.Constant().Shape()}, len(z.scenarios)), true, true)
	}
	general, shapes := z.facts.Of(v), make([][]int, len(z.scenarios))
	for i, scenario := range z.scenarios {
		fact := scenario.Of(v)
		if fact.Kind != ir.Tensor || fact.Shape == nil {
			return z.guess(v, general.Type)
		}
		shapes[i] = closed(fact.Shape)
	}
	obscure := func(d ir.Dim) bool { return !d.IsConst() && !z.declared[d] }
	return z.intern(z.scenarios[0].Of(v).DType, shapes, general.Declarable(), !z.lost[v] && !slices.ContainsFunc(general.Shape, obscure))
}

func closed(shape ir.Shape) []int {
	sizes := make([]int, len(shape))
	for i, d := range shape {
		if sizes[i], _ = d.Int(); !d.IsConst() {
			sizes[i] = 1
		}
	}
	return sizes
}

// Elements counts those of a shape, with a size that is open as 1.
func Elements(shape ir.Shape) int { return tensor.Count(closed(shape)) }

func (z *Sizes) guess(v *ir.Value, t ir.Type) *Extent {
	e := &Extent{DType: t.DType, Bytes: make([]int, len(z.scenarios))}
	if !t.Declarable() {
		e.Passage = Stays
	}
	if v.Producer() == nil {
		return e
	}
	for _, read := range v.Producer().Reads() {
		for i, bytes := range z.Of(read).Bytes {
			if t.Kind == ir.Sequence {
				e.Bytes[i] += bytes
			} else if read.Weight == nil {
				e.Bytes[i] = max(e.Bytes[i], bytes)
			}
		}
	}
	for _, use := range v.Uses() { // what a Loop has put into a sequence shows only in what is made of it
		for i, scenario := range z.scenarios {
			if made, sized := scenario.Of(use.Node.Output(0)).Size(); sized && t.Kind == ir.Sequence {
				e.Bytes[i] = max(e.Bytes[i], made)
			}
		}
	}
	e.Most = slices.Max(e.Bytes)
	return e
}

func (z *Sizes) intern(dtype tensor.DType, shapes [][]int, declarable, evident bool) *Extent {
	passage := Stays
	if declarable {
		passage = z.passageOf(dtype)
	}
	key := append(make([]byte, 0, 64), byte(dtype), byte(passage))
	key = strconv.AppendBool(key, evident)
	for _, shape := range shapes {
		key = append(key, byte(len(shape)))
		for _, size := range shape {
			key = binary.AppendUvarint(key, uint64(size))
		}
	}
	return z.extents.Get(string(key), func(string) *Extent {
		e := &Extent{DType: dtype, Passage: passage, shapes: shapes, evident: evident}
		for _, shape := range shapes {
			e.Bytes = append(e.Bytes, dtype.StoredBytes(tensor.Count(shape)))
		}
		e.Most = slices.Max(e.Bytes)
		return e
	})
}

func (z *Sizes) passageOf(dtype tensor.DType) Passage {
	switch {
	case z.limits.Passes(ir.Type{DType: dtype}):
		return Passes
	case dtype == tensor.BFloat16:
		return Widened
	}
	return Stays
}

// derive returns an extent like e, whose shapes are changed in place by edit.
func (z *Sizes) derive(e *Extent, dtype tensor.DType, edit func(shape []int)) *Extent {
	if e.shapes == nil {
		return e
	}
	shapes := make([][]int, len(e.shapes))
	for i, shape := range e.shapes {
		shapes[i] = slices.Clone(shape)
		edit(shapes[i])
	}
	return z.intern(dtype, shapes, true, e.evident)
}

type scaling struct {
	extent          *Extent
	axis, part, all int
}

// Scaled returns e with an axis at part/all of its size, rounded up.
func (z *Sizes) Scaled(e *Extent, axis, part, all int) *Extent {
	return z.scaled.Get(scaling{e, axis, part, all}, func(scaling) *Extent {
		return z.derive(e, e.DType, func(shape []int) { shape[axis] = integer.CeilDiv(shape[axis]*part, all) })
	})
}

// Shard returns the extent of one shard of e.
func (z *Sizes) Shard(e *Extent, s *Sharding, part int) *Extent {
	return z.Scaled(e, s.Axis, s.Bounds[part+1]-s.Bounds[part], s.Run())
}

// Along returns e with an axis at another length in each scenario. evident says that a runtime knows that before a run.
func (z *Sizes) Along(e *Extent, axis int, lengths []int, evident bool) *Extent {
	if e.shapes == nil {
		return e
	}
	shapes := make([][]int, len(e.shapes))
	for i, shape := range e.shapes {
		shapes[i] = slices.Clone(shape)
		shapes[i][axis] = max(lengths[i], 0)
	}
	return z.intern(e.DType, shapes, true, e.evident && evident)
}

// With returns e with some axes at another size.
func (z *Sizes) With(e *Extent, size int, axes ...int) *Extent {
	return z.derive(e, e.DType, func(shape []int) {
		for _, axis := range axes {
			shape[axis] = size
		}
	})
}

// As returns e in another element type.
func (z *Sizes) As(e *Extent, dtype tensor.DType) *Extent {
	if e.DType == dtype {
		return e
	}
	return z.derive(e, dtype, func([]int) {})
}

// IsEvident reports whether a runtime may know the shape before a run.
func (e *Extent) IsEvident() bool { return e.evident }

// Wide returns the type that values of e are combined in: float32 for half precision, and else their own.
func (e *Extent) Wide() tensor.DType {
	if e.DType == tensor.Float16 || e.DType == tensor.BFloat16 {
		return tensor.Float32
	}
	return e.DType
}

// Times returns the bytes of so many buffers of e, by scenario.
func (e *Extent) Times(count int) Amount { return Amount(e.Bytes).Scaled(count, 1) }

// Amount is bytes by scenario. nil is none.
type Amount []int

// Plus returns the sum of two amounts.
func (a Amount) Plus(b Amount) Amount {
	if a == nil {
		return b
	}
	sum := slices.Clone(a)
	for i, bytes := range b {
		sum[i] += bytes
	}
	return sum
}

// Max returns the larger of two amounts in each scenario.
func (a Amount) Max(b Amount) Amount {
	larger := slices.Clone(a)
	for i, bytes := range b {
		larger[i] = max(larger[i], bytes)
	}
	return larger
}

// Scaled returns part/all of an amount, rounded up.
func (a Amount) Scaled(part, all int) Amount {
	scaled := slices.Clone(a)
	for i, bytes := range a {
		scaled[i] = bytes/all*part + integer.CeilDiv(bytes%all*part, all)
	}
	return scaled
}

// Most returns the bytes of the largest scenario.
func (a Amount) Most() (most int) {
	for _, bytes := range a {
		most = max(most, bytes)
	}
	return most
}
