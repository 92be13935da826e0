package sparse

import (
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A product with a masked result gives zeros for its absent blocks. The nodes after it stay as they
// are, so they mask what is left to mask within a block, as on the diagonal of a causal mask.

// maxScalings is how many nodes may lie between a product and its mask.
const maxScalings = 4

// stack is the shape of an operand of a product: matrices of a fixed size, under any batch axes.
type stack struct {
	batch         ir.Shape
	rows, columns int
}

// stackOf returns an input of a product, as that multiplies it. ok is false for a vector, and for
// matrices that are empty or of a symbolic size.
func (s Search) stackOf(n *ir.Node, input int) (_ stack, ok bool) {
	shape := s.Facts.Of(n.Input(input)).Shape
	if len(shape) < 2 {
		return stack{}, false
	}
	sizes, fixed := shape[len(shape)-2:].Ints()
	if !fixed || slices.Contains(sizes, 0) {
		return stack{}, false
	}
	if Transposes(n, input) {
		slices.Reverse(sizes)
	}
	return stack{shape[:len(shape)-2], sizes[0], sizes[1]}, true
}

// masked returns the product of a MatMul or Gemm whose result is read only through a constant mask that
// hides whole blocks. known has the masks that were read so far.
func (s Search) masked(n *ir.Node, known map[maskUse]maskReading) (p *Product, reason string) {
	if !n.Is("MatMul", "Gemm") || !isFloat(s.Facts.Of(n.Output(0)).DType) {
		return nil, ""
	}
	left, leftOK := s.stackOf(n, 0)
	right, rightOK := s.stackOf(n, 1)
	scaled := s.scalings(n.Output(0))
	scores := scaled[len(scaled)-1]
	use, ok := s.maskUseOf(scores)
	if !ok || !leftOK || !rightOK {
		return nil, ""
	}
	groups, ok := s.groupsOf(use.source, s.Facts.Of(n.Output(0)).Shape, left, right)
	if !ok {
		return nil, ""
	}
	use.groups, use.rows, use.columns, use.terms = fmt.Sprint(groups), left.rows, right.columns, left.columns
	if _, ok := known[use]; !ok {
		known[use] = s.readMask(use, groups)
	}
	if known[use].Present == nil {
		return nil, known[use].reason
	}
	return &Product{
		Node:     n,
		Pattern:  &Pattern{Kind: blocks.SparseResult, Mask: known[use].Mask, Source: use.source, free: use.terms},
		Operands: [2]Operand{left.operand(groups), right.operand(groups)},
		Hidden:   append(scaled, s.sums(scores)...),
	}, ""
}

// onlyReader returns the node that has the only use of v, or nil.
func (s Search) onlyReader(v *ir.Value) *ir.Node {
	if v == nil || len(v.Uses()) != 1 || v.Uses()[0].Node.Graph() != s.Graph || slices.Contains(s.Graph.Outputs, v) {
		return nil
	}
	return v.Uses()[0].Node
}

// scalings returns v, and then the results of the nodes that in turn multiply or divide it by a constant
// other than 0, which leave a zero a zero.
func (s Search) scalings(v *ir.Value) []*ir.Value {
	scaled := []*ir.Value{v}
	for range maxScalings {
		reader := s.onlyReader(v)
		if !reader.Is("Mul") && (!reader.Is("Div") || reader.Input(0) != v) {
			break
		}
		factor := s.Facts.Of(otherOperand(v)).Value
		if factor == nil || factor.Len() != 1 || factor.Rank() > 2 {
			break
		}
		if x := math.Abs(tensor.Values[float64](factor)[0]); !(x > 0 && x <= math.MaxFloat64) {
			break
		}
		v = reader.Output(0)
		scaled = append(scaled, v)
	}
	return scaled
}

// otherOperand returns what the binary operator that is the only reader of v combines it with.
func otherOperand(v *ir.Value) *ir.Value {
	use := v.Uses()[0]
	return use.Node.Input(1 - use.Index)
}

// sums returns the scores with a mask added, and a Cast of that. Such a mask may hide a score only with
// the Softmax that follows. For any other kind it returns nothing.
func (s Search) sums(scores *ir.Value) []*ir.Value {
	add := s.onlyReader(scores)
	if !add.Is("Add") {
		return nil
	}
	if cast := s.onlyReader(add.Output(0)); cast.Is("Cast") {
		return []*ir.Value{add.Output(0), cast.Output(0)}
	}
	return []*ir.Value{add.Output(0)}
}

// groupsOf returns the batch axes of a result along which its mask changes; a nil mask has none. ok is
// false unless the mask has a fixed shape that ends in the result's matrices.
func (s Search) groupsOf(mask *ir.Value, result ir.Shape, left, right stack) (groups []int, ok bool) {
	if mask == nil {
		return nil, true
	}
	shape, fixed := s.Facts.Of(mask).Shape.Ints()
	batch := len(shape) - 2
	if !fixed || batch < 0 || len(shape) > len(result) || tensor.Count(shape) == 0 ||
		!slices.Equal(shape[batch:], []int{left.rows, right.columns}) {
		return nil, false
	}
	return groupShape(shape[:batch], result[:len(result)-2], left.batch, right.batch), true
}

// groupShape returns the last batch axes of a result, from the first along which its mask changes.
// It stops short of an axis that is symbolic in the result or in an operand, or that the mask widens.
func groupShape(mask []int, result, a, b ir.Shape) (groups []int) {
	fixed := func(s ir.Shape, back int) bool { return back > len(s) || s[len(s)-back].IsConst() }
	for back := 1; back <= len(mask) && fixed(result, back) && fixed(a, back) && fixed(b, back); back++ {
		size, _ := result[len(result)-back].Int()
		if size < mask[len(mask)-back] {
			break
		}
		if mask[len(mask)-back] > 1 {
			groups, _ = result[len(result)-back:].Ints()
		}
	}
	return groups
}

// operand says how the stack holds the groups of a mask.
func (s stack) operand(groups []int) Operand {
	outer := max(len(s.batch)-len(groups), 0)
	own, _ := s.batch[outer:].Ints()
	o := operandOf(own, groups)
	o.Outer = outer
	return o
}

// operandOf says how batch axes of the sizes own broadcast to groups.
func operandOf(own, groups []int) Operand {
	o, starts := Operand{Groups: tensor.Count(own)}, strided.Dense(own).Broadcast(groups)
	for group := range tensor.Count(groups) {
		o.Of = append(o.Of, starts.At(group))
	}
	return o
}
