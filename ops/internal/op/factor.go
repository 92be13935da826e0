package op

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Factor is one loop of an operator, seen as a loop nest. Cutting the loop cuts every operand and
// result that it runs along, and each part is the same operator on the pieces.
type Factor struct {
	Name    string  // for people: "columns", "summed axis"
	Steps   ir.Dim  // how many there are
	Size    int     // the same if that is constant, and else 0
	In, Out []Along // one for each input and output

	// Combine says how the parts' results make the whole.
	Combine Combine

	// Once lists optional inputs that only one part may take, as a bias under a sum.
	Once []int

	// Spare says that a part works on a copy of its first operand with a row to spare, and drops that from its
	// result. Its steps have to be one stretch.
	Spare bool

	// A loop of constant size is dealt to shards, and one with a step for each position to tiles, unless these
	// say otherwise. The fields after them are for tiles.
	TilesOnly, ShardsOnly bool

	Window *Window

	// Regroups says that the operator keeps the elements in their order, so that the shapes tell how a tile lies.
	Regroups bool

	// Spelled lists the inputs that spell out the shape of the result, which a tile spells anew.
	Spelled []int
}

// Along says how a loop runs along a tensor. The axis is Outer runs of the loop, and a step covers
// an equal share of a run: where one axis holds Q, K and V, a loop over heads has Outer 3. The zero
// Along means that every part takes the whole tensor.
type Along struct {
	Axis, Outer int

	// Lead is how many further runs the first one takes in. With four query heads for each key head,
	// the axis of Q, K and V has Outer 6 and Lead 3, and a step has four neighbouring heads of Q.
	Lead int
}

// GroupedQueries is the Along of an axis that holds Q, K and V, where Q is so many times as long as K.
func GroupedQueries(axis, times int) Along {
	return Along{Axis: axis, Outer: times + 2, Lead: times - 1}
}

// Cuts reports whether the loop runs along the tensor.
func (a Along) Cuts() bool { return a.Outer > 0 }

// Combine is a way to make a result from partial ones.
type Combine int

const (
	// Independent parts each make their own piece of the results.
	Independent Combine = iota

	// Sum adds the parts' results.
	Sum

	// Select takes each looked-up row from the part that owns it.
	Select

	// Reduce is for an operator that reduces or normalises along the loop, whose parts need each
	// other's statistics.
	Reduce
)

// Factor returns a loop over d that runs along the given axes of the inputs and of the outputs.
// Operands beyond those given are not cut.
func (c *Inference) Factor(name string, d ir.Dim, in []int, out ...int) Factor {
	f := Factor{Name: name, Steps: d, In: make([]Along, len(c.In)), Out: make([]Along, len(c.Out))}
	if n, ok := d.Int(); ok {
		f.Size = n
	}
	for i, axis := range in {
		if axis != None && c.Has(i) {
			f.In[i] = Along{Axis: axis, Outer: 1}
		}
	}
	for i, axis := range out {
		if axis != None && i < len(c.Out) {
			f.Out[i] = Along{Axis: axis, Outer: 1}
		}
	}
	return f
}

// BroadcastAxis returns the axis of an operand that lines up with an axis of the result, or none if
// the operand is repeated along it. One whose size is open may still turn out to be 1.
func BroadcastAxis(operand, result ir.Shape, axis int) int {
	if at := axis - len(result) + len(operand); at >= 0 && operand[at] != ir.Const(1) {
		return at
	}
	return None
}

// ElementwiseFactors are the loops of an operator whose inputs broadcast to its outputs' shape.
func ElementwiseFactors(c *Inference) []Factor {
	var factors []Factor
	result := c.Out[0].Shape
	for axis, d := range result {
		in := slices.Repeat([]int{None}, len(c.In))
		for i := range in {
			if c.Has(i) {
				in[i] = BroadcastAxis(c.Shape(i), result, axis)
			}
		}
		factors = append(factors, c.Factor(AxisName(axis), d, in, slices.Repeat([]int{axis}, len(c.Out))...))
	}
	return factors
}

// FactorsBeside are the loops of an operator that works along some axes of its first input and
// keeps the others in place in every output.
func FactorsBeside(c *Inference, worked ...int) []Factor {
	var factors []Factor
	shape := c.Shape(0)
	for axis, busy := range AxisSet(worked, len(shape)) {
		if !busy {
			factors = append(factors, c.Factor(AxisName(axis), shape[axis], []int{axis}, slices.Repeat([]int{axis}, len(c.Out))...))
		}
	}
	return factors
}

func AxisName(axis int) string { return fmt.Sprint("axis ", axis) }

// BatchFactor is the loop of an operator whose first input and output begin with a batch axis.
func BatchFactor(c *Inference) []Factor {
	return []Factor{c.Factor("batch", c.Shape(0)[0], []int{0}, 0)}
}

// CutWith makes a loop run along an input that broadcasts to a shape, as it runs along that shape.
func (c *Inference) CutWith(f *Factor, input int, shape ir.Shape, along Along) {
	if !c.Has(input) || !along.Cuts() {
		return
	}
	if at := BroadcastAxis(c.Shape(input), shape, along.Axis); at != None {
		f.In[input] = Along{Axis: at, Outer: along.Outer}
	}
}

// LikeResult makes a loop run along inputs that broadcast to the first result.
func LikeResult(inputs ...int) func(c *Inference, f *Factor) bool {
	return func(c *Inference, f *Factor) bool {
		for _, input := range inputs {
			c.CutWith(f, input, c.Out[0].Shape, f.Out[0])
		}
		return true
	}
}
