package proof

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A term's type is inferred once, from those of its operands. So both graphs have one symbol for one size.

// infer reports whether inference refuses a call.
func (p *prover) infer(c *call) (invalid bool) {
	if p.facts.Update(c.node) != nil {
		return true
	}
	for _, t := range c.results {
		if t != nil {
			t.Fact = p.facts.Of(t.value)
		}
	}
	if t := c.results[0]; c.node.Is("Mul") && t != nil && t.Value == nil && t.Elems != nil && t.DType != tensor.Int64 {
		p.setFact(t, ops.Fact{Type: t.Type}) // a product of sizes can outgrow any narrower type
	}
	return false
}

// believe takes the source's word for what inference cannot know: the results of an operator that is not Known or
// that lose their rank, and later the sizes that those left open.
func (p *prover) believe(c *call, n *ir.Node) {
	for i, v := range n.Outputs() {
		t := c.out(i)
		if t == nil || t.by != c || t.Kind != ir.Tensor {
			continue
		}
		if !t.Declarable() && !c.invalid && !c.nested {
			t.value.Type = v.Type
			p.infer(c)
			for _, d := range t.Shape {
				name, _ := d.Name()
				p.open[d] = strings.HasPrefix(name, ir.MadeUp)
			}
		}
		for axis := 0; axis < len(t.Shape) && len(v.Type.Shape) == len(t.Shape); axis++ {
			if p.open[t.Shape[axis]] {
				p.settle(t, axis, v.Type.Shape[axis])
			}
		}
	}
}

// believeBranch gives the results of a branch that is taken the rank that its If declares, where they have none.
func (p *prover) believeBranch(n *ir.Node) {
	for _, v := range n.Outputs() {
		if t := p.of(v); t != nil && t.Kind == ir.Tensor && !t.Declarable() && v.Type.Kind == ir.Tensor && v.Type.Declarable() {
			shape := slices.Clone(v.Type.Shape)
			for axis, d := range shape {
				if !d.IsConst() {
					shape[axis] = ir.Symbol(fmt.Sprint(ir.MadeUp, "declared ", t.id, axis))
					p.open[shape[axis]] = true
				}
			}
			p.setFact(t, ops.Fact{Type: ir.Type{DType: v.Type.DType, Shape: shape}})
		}
	}
}

// require gives the operands of a product the sizes without which it would fail.
func (p *prover) require(c *call) {
	x, y := c.in(0), c.in(1)
	if c.invalid || x == nil || y == nil || len(x.Shape) < 2 || len(y.Shape) < 2 {
		return
	}
	matrices := func(t *term, groups, rows, columns int) {
		batch := len(t.Shape) - 2
		p.settle(t, batch, ir.Const(rows))
		p.settle(t, batch+1, ir.Const(columns))
		for axis := range batch {
			if others := t.Shape[:batch].With(axis, ir.Const(1)).Count(); others.IsConst() || groups == 1 {
				p.settle(t, axis, ir.Const(groups/max(number(others), 1)))
			}
		}
	}
	if m, isBlocked := ops.BSMatMulOf(c.node); isBlocked && m.SparseResult {
		matrices(x, m.Groups, m.M, m.K)
		matrices(y, m.Groups, m.K, m.N)
	} else if isBlocked {
		matrices(x, m.Groups, m.M, m.K)
	} else if c.node.Is("MatMul", "Gemm") {
		alongX, alongY := len(x.Shape)-1, len(y.Shape)-2
		if ir.AttrOr(c.node, "transA", 0) != 0 {
			alongX--
		}
		if ir.AttrOr(c.node, "transB", 0) != 0 {
			alongY++
		}
		p.settle(x, alongX, y.Shape[alongY])
		p.settle(y, alongY, x.Shape[alongX])
	}
}

// settle gives an axis a constant size, if that was open.
func (p *prover) settle(t *term, axis int, size ir.Dim) {
	if !t.Shape[axis].IsConst() && size.IsConst() {
		p.setFact(t, ops.Fact{Type: ir.Type{DType: t.DType, Shape: t.Shape.With(axis, size)}})
	}
}
