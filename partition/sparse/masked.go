package sparse

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A product with a masked result gives zeros for its absent blocks. The nodes after it stay as they
// are, so they mask what is left to mask within a block, as on the diagonal of a causal mask.

// What an added mask must be at most, to hide a score.
const (
	// absorbing is so large that a float32 under 1e22 does not change it.
	absorbing = -1e30

	// vanishing makes a Softmax give exactly 0, in a row where the mask is at least open somewhere,
	// unless the scores lie about that far apart. In float16 it is the least finite value.
	vanishing, vanishingHalf = -1e9, -65504

	// open is the least that leaves a score in sight, and telling the most that looks meant to hide one.
	open, telling = -1e3, -1e4
)

const (
	maxScalings = 4       // between the product and its mask
	maxDepth    = 16      // of the nodes that compute a mask
	maxElements = 1 << 28 // of anything that they make
)

// masked returns the product of a MatMul whose result is read only through a constant mask that
// hides whole blocks.
func (s Search) masked(n *ir.Node, known map[maskUse]maskReading) (p *Product, reason string) {
	if !n.Is("MatMul") {
		return nil, ""
	}
	scores, reader := s.afterScalings(n.Output(0))
	source, result := maskInput(reader, scores), s.Facts.Of(n.Output(0))
	a, b, rank := s.Facts.Of(n.Input(0)).Shape, s.Facts.Of(n.Input(1)).Shape, len(result.Shape)
	if source == nil || len(a) < 2 || len(b) < 2 || !isFloat(result.DType) {
		return nil, ""
	}
	sizes, fixed := slices.Concat(result.Shape[rank-2:], a[len(a)-1:], b[len(b)-2:len(b)-1]).Ints()
	shape := s.Facts.Of(source).Shape
	if !fixed || slices.Contains(sizes, 0) || len(shape) < 2 || len(shape) > rank || !slices.Equal(shape[len(shape)-2:], result.Shape[rank-2:]) {
		return nil, ""
	}
	maskShape, fixed := shape.Ints()
	if !fixed || tensor.Count(maskShape) == 0 {
		return nil, ""
	}
	groups := groupShape(maskShape[:len(shape)-2], result.Shape[:rank-2], a[:len(a)-2], b[:len(b)-2])
	use := maskUse{source, s.maskingOf(reader, scores), fmt.Sprint(groups), sizes[2]}
	if _, ok := known[use]; !ok {
		known[use] = s.readMask(use, groups)
	}
	if known[use].Present == nil {
		return nil, known[use].reason
	}
	p = &Product{Node: n, Pattern: &Pattern{Kind: blocks.SparseResult, Mask: known[use].Mask, Source: source, free: use.terms}}
	for v := n.Output(0); ; v = s.onlyReader(v).Output(0) {
		// An added mask may hide a score only with the Softmax that follows.
		if p.Hidden = append(p.Hidden, v); v == scores && !reader.Is("Add") || v == reader.Output(0) {
			break
		}
	}
	if cast := s.onlyReader(reader.Output(0)); reader.Is("Add") && cast.Is("Cast") {
		p.Hidden = append(p.Hidden, cast.Output(0))
	}
	for i, batch := range []ir.Shape{a[:len(a)-2], b[:len(b)-2]} {
		outer := max(len(batch)-len(groups), 0)
		own, _ := batch[outer:].Ints()
		p.Operands[i] = operandOf(own, groups)
		p.Operands[i].Outer = outer
	}
	return p, ""
}

// onlyReader returns the node that has the only use of v, or nil.
func (s Search) onlyReader(v *ir.Value) *ir.Node {
	if v == nil || len(v.Uses()) != 1 || v.Uses()[0].Node.Graph() != s.Graph || slices.Contains(s.Graph.Outputs, v) {
		return nil
	}
	return v.Uses()[0].Node
}

// afterScalings follows v through the nodes that multiply or divide it by a constant other than 0,
// which leave a zero a zero.
func (s Search) afterScalings(v *ir.Value) (scaled *ir.Value, reader *ir.Node) {
	reader = s.onlyReader(v)
	for range maxScalings {
		if !reader.Is("Mul") && (!reader.Is("Div") || reader.Input(0) != v) {
			break
		}
		factor := s.Facts.Of(reader.Input(1 - v.Uses()[0].Index)).Value
		if factor == nil || factor.Len() != 1 || factor.Rank() > 2 {
			break
		}
		if x := math.Abs(tensor.Values[float64](factor)[0]); !(x > 0 && x <= math.MaxFloat64) {
			break
		}
		v = reader.Output(0)
		reader = s.onlyReader(v)
	}
	return v, reader
}

// maskInput returns the input of a node that may mask scores, or nil.
func maskInput(n *ir.Node, scores *ir.Value) *ir.Value {
	switch {
	case n.Is("Where"):
		return n.Input(0)
	case n.Is("Mul", "Add"):
		return n.Input(1 - scores.Uses()[0].Index)
	}
	return nil
}

// masking is how a node applies a mask.
type masking int

const (
	hidesZeros masking = iota
	hidesOthers
	adds
	addsForSoftmax
)

func (s Search) maskingOf(n *ir.Node, scores *ir.Value) masking {
	switch {
	case n.Is("Mul"), n.Is("Where") && n.Input(1) == scores:
		return hidesZeros
	case n.Is("Where"):
		return hidesOthers
	case s.softmaxOfRows(n.Output(0)):
		return addsForSoftmax
	}
	return adds
}

// hides returns which elements of a mask give the same result for any finite score.
func (m masking) hides(mask *tensor.Tensor, values []float64) func(float64) bool {
	if m == hidesZeros || m == hidesOthers {
		return func(v float64) bool { return (v == 0) == (m == hidesZeros) }
	}
	limit, vanishes := float64(float32(absorbing)), m == addsForSoftmax
	for row := range slices.Chunk(values, mask.Shape()[mask.Rank()-1]) {
		vanishes = vanishes && slices.Max(row) >= open
	}
	if vanishes && mask.DType() == tensor.Float16 {
		limit = vanishingHalf
	} else if vanishes {
		limit = vanishing
	}
	return func(v float64) bool { return v <= limit }
}

// maskUse is all that the blocks of a mask depend on. Every layer of a network has the same.
type maskUse struct {
	source *ir.Value
	masking
	groups string
	terms  int
}

// maskReading is the blocks of a mask, or else perhaps why it has none though it seems to.
type maskReading struct {
	Mask
	reason string
}

func (s Search) readMask(use maskUse, groups []int) (r maskReading) {
	mask := s.evaluate(use.source, map[*ir.Value]*tensor.Tensor{}, maxDepth)
	if mask == nil {
		return r
	}
	values := tensor.Values[float64](mask)
	blocksOf := func(hides func(float64) bool) Mask {
		return s.maskOf(shown(values, mask.Shape(), groups, hides), func(b Block) float64 { return resultTime(b, use.terms) })
	}
	r.Mask = blocksOf(use.hides(mask, values))
	if r.Present == nil && use.masking >= adds && blocksOf(func(v float64) bool { return v <= telling }).Present != nil {
		r.reason = fmt.Sprintf("its mask %q adds too little to hide every score; mask with Where or -inf", use.source.Name)
	}
	return r
}

// softmaxOfRows reports whether all that reads v is a Softmax along its last axis.
func (s Search) softmaxOfRows(v *ir.Value) bool {
	n := s.onlyReader(v)
	if n.Is("Cast") && s.Facts.Of(n.Output(0)).DType == tensor.Float32 {
		v = n.Output(0)
		n = s.onlyReader(v)
	}
	if !n.Is("Softmax") {
		return false
	}
	axes, _ := s.Facts.Reduction(n)
	return slices.Contains(axes, len(s.Facts.Of(v).Shape)-1)
}

// evaluate computes a value that follows from constants alone, and returns nil for any other.
func (s Search) evaluate(v *ir.Value, known map[*ir.Value]*tensor.Tensor, depth int) (t *tensor.Tensor) {
	if t, ok := known[v]; ok {
		return t
	}
	defer func() { known[v] = t }()
	fact, n := s.Facts.Of(v), v.Producer()
	switch count, fixed := fact.Shape.Count().Int(); {
	case fact.Value != nil:
		return fact.Value
	case !fixed || count > maxElements:
		return nil
	case v.Constant() != nil:
		return v.Constant().Load()
	case n == nil || depth == 0 || ops.Random(n) || len(slices.Collect(n.Subgraphs())) > 0:
		return nil
	}
	inputs := make([]tensor.Value, len(n.Inputs()))
	for i, input := range n.Inputs() {
		if input == nil {
			continue
		}
		if inputs[i] = s.evaluate(input, known, depth-1); known[input] == nil {
			return nil
		}
	}
	if bound, err := ops.Bind(n); err == nil {
		if outputs, err := bound.Run(&ops.Env{Context: context.Background()}, inputs); err == nil {
			t, _ = outputs[slices.Index(n.Outputs(), v)].(*tensor.Tensor)
		}
	}
	return t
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

// shown marks the elements of each group that a mask does not hide. Where the mask changes along
// further axes, an element counts if any position of those shows it.
func shown(values []float64, shape, groups []int, hides func(float64) bool) *bitmap {
	rank := len(shape)
	rows, columns, own := shape[rank-2], shape[rank-1], shape[rank-2-len(groups):rank-2]
	b, of := newBitmap(tensor.Count(groups), rows, columns), operandOf(own, groups)
	for matrices := range slices.Chunk(values, of.Groups*rows*columns) {
		for i := range b.lines() {
			l := b.line(i)
			for column, v := range matrices[(of.Of[i/rows]*rows+i%rows)*columns:][:columns] {
				if !hides(v) {
					l.set(column)
				}
			}
		}
	}
	return b
}

// operandOf says how batch axes of the sizes own broadcast to groups.
func operandOf(own, groups []int) Operand {
	o, starts := Operand{Groups: tensor.Count(own)}, strided.Dense(own).Broadcast(groups)
	for group := range tensor.Count(groups) {
		o.Of = append(o.Of, starts.At(group))
	}
	return o
}
