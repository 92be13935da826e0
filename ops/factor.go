package ops

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Factor is one loop of an operator, seen as a loop nest. Cutting the loop cuts every operand and
// result that it runs along, and each part is the same operator on the pieces.
type Factor struct {
	Name    string  // for people: "columns", "summed axis"
	Size    int     // the number of steps
	In, Out []Along // one for each input and output

	// Combine says how the parts' results make the whole.
	Combine Combine

	// Once lists optional inputs that only one part may take, as a bias under a sum.
	Once []int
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

// groupedQueries is the Along of an axis that holds Q, K and V, where Q is so many times as long as K.
func groupedQueries(axis, times int) Along {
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

// Factors returns the loops of a node that may be cut: those of a constant size over 1.
func (f *Facts) Factors(n *ir.Node) (factors []Factor) {
	f.ask(n, func(r rules, c *inference) {
		if r.factors != nil {
			factors = slices.DeleteFunc(r.factors(c), func(f Factor) bool { return f.Size < 2 || !sized(c.in, f.In) || !sized(c.out, f.Out) })
		}
	})
	return factors
}

// sized reports whether each operand that a loop runs along has a constant size there. One that comes from
// an operator that is not Known may be vaguer than the weight that it meets.
func sized(operands []Fact, along []Along) bool {
	for i, a := range along {
		if a.Cuts() && (a.Axis >= len(operands[i].Shape) || !operands[i].Shape[a.Axis].IsConst()) {
			return false
		}
	}
	return true
}

// factor returns a loop over d that runs along the given axes of the inputs and of the outputs.
// Operands beyond those given are not cut.
func (c *inference) factor(name string, d ir.Dim, in []int, out ...int) Factor {
	f := Factor{Name: name, In: make([]Along, len(c.in)), Out: make([]Along, len(c.out))}
	if n, ok := d.Int(); ok {
		f.Size = n
	}
	for i, axis := range in {
		if axis != none && c.has(i) {
			f.In[i] = Along{Axis: axis, Outer: 1}
		}
	}
	for i, axis := range out {
		if axis != none && i < len(c.out) {
			f.Out[i] = Along{Axis: axis, Outer: 1}
		}
	}
	return f
}

// broadcastAxis returns the axis of an operand that lines up with an axis of the result, or none if
// the operand is repeated along it. ok is false if only running would tell.
func broadcastAxis(operand, result ir.Shape, axis int) (at int, ok bool) {
	at = axis - len(result) + len(operand)
	if at < 0 || operand[at] == ir.Const(1) {
		return none, true
	}
	return at, operand[at].IsConst()
}

// elementwiseFactors are the loops of an operator whose inputs broadcast to its outputs' shape.
func elementwiseFactors(c *inference) []Factor {
	var factors []Factor
	result := c.out[0].Shape
	for axis, d := range result {
		in, certain := slices.Repeat([]int{none}, len(c.in)), true
		for i := range in {
			if c.has(i) {
				at, ok := broadcastAxis(c.shape(i), result, axis)
				in[i], certain = at, certain && ok
			}
		}
		if certain {
			factors = append(factors, c.factor(axisName(axis), d, in, slices.Repeat([]int{axis}, len(c.out))...))
		}
	}
	return factors
}

// factorsBeside are the loops of an operator that works along some axes of its first input and
// keeps the others in place in every output.
func factorsBeside(c *inference, worked ...int) []Factor {
	var factors []Factor
	shape := c.shape(0)
	for axis, busy := range axisSet(worked, len(shape)) {
		if !busy {
			factors = append(factors, c.factor(axisName(axis), shape[axis], []int{axis}, slices.Repeat([]int{axis}, len(c.out))...))
		}
	}
	return factors
}

func axisName(axis int) string { return fmt.Sprint("axis ", axis) }

// batchFactor is the loop of an operator whose first input and output begin with a batch axis.
func batchFactor(c *inference) []Factor {
	return []Factor{c.factor("batch", c.shape(0)[0], []int{0}, 0)}
}
