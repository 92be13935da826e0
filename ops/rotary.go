package ops

import (
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Rotary position embedding, which the standard and ONNX Runtime give different orders of inputs.
func init() {
	register(
		op{name: "RotaryEmbedding", since: 23, inputs: 3, bind: func(n node) rules { return rotaryRules(n, 1, 3) }},
		vendor("RotaryEmbedding", 4, 4, func(n node) rules {
			if n.refuseFlags("is_packed_batching"); n.float("scale", 1) != 1 {
				failf("a scale other than 1 is not implemented")
			}
			return rotaryRules(n, 2, 1)
		}, "interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"),
	)
}

// rotaryRules takes the cosines from the given input, and the sines from the next.
func rotaryRules(n node, cosines, places int) rules {
	interleaved, rotated, heads := n.flag("interleaved", false), n.int("rotary_embedding_dim", 0), n.int("num_heads", 0)
	headsOf := func(c *inference) ir.Dim {
		x, angles := c.shape(0), c.shape(cosines)
		switch {
		case len(x) == 4:
			return x[1]
		case heads > 0:
			return ir.Const(heads)
		case rotated > 0:
			failf("it needs num_heads")
		}
		return x[2].Div(angles[len(angles)-1].Mul(ir.Const(2)))
	}
	return rules{
		infer: func(c *inference) {
			c.sharedType(0, cosines, cosines+1)
			c.out[0].Shape = c.ranked(0, 3, 4)
		},
		run: func(c *call) {
			x, ids := c.splitHeads(c.in(0), size(headsOf(c.inferred()))), c.in(places)
			if ids != nil && ids.Rank() < 2 { // the position of the first token
				ids = positions(only[int]("position_ids", ids), []int{1, x.Shape()[2]})
			}
			cos, sin := c.angles(cosines, ids), c.angles(cosines+1, ids)
			if width := either(rotated > 0, rotated, x.Shape()[3]); 2*cos.Shape()[3] != width {
				failf("its cosines %v do not suit a rotation of %d elements", c.in(cosines), width)
			}
			c.setOut(0, c.joinHeads(c.rotate(x, cos, sin, interleaved), c.in(0).Rank()))
		},
		widens:  true,
		flops:   func(c *inference) float64 { return 3 * count(c.shape(0)) },
		factors: func(c *inference) []Factor { return []Factor{headFactor(c, headsOf(c), []int{0}, []int{0})} },
		adapt:   shareHeads("num_heads"),
	}
}

// angles returns an input of cosines or sines as [batch, 1, sequence, pairs]. It is a table of
// positions, unless those are omitted.
func (c *call) angles(input int, places *tensor.Tensor) *tensor.Tensor {
	t := c.in(input)
	if places != nil {
		t = c.eval("Gather", nil, t, places)
	}
	if t.Rank() != 3 {
		failf("its input %d, %v, does not give angles for each token", input, c.in(input))
	}
	return t.Reshape(t.Shape()[0], 1, t.Shape()[1], t.Shape()[2])
}

// rotate turns pairs of the leading elements of each head of x: neighbours if interleaved, and
// otherwise one from each half.
func (c *call) rotate(x, cos, sin *tensor.Tensor, interleaved bool) *tensor.Tensor {
	pairs := cos.Shape()[3]
	if 2*pairs > x.Shape()[3] {
		failf("a head of %d elements has no %d pairs", x.Shape()[3], pairs)
	}
	member := func(i int) strided.View {
		return viewOf(x).Slice(3, i*either(interleaved, 1, pairs), pairs, either(interleaved, 2, 1))
	}
	first, second := c.pick(x, member(0)), c.pick(x, member(1))
	mustStretch(ir.ShapeOf(cos.Shape()...), ir.ShapeOf(first.Shape()...))
	out := c.alloc(x.DType(), x.Shape()...)
	copy(out.Bytes(), x.Bytes())
	c.copyView(out, member(0), c.update(c.combine(first, times, cos), minus, c.combine(second, times, sin)), viewOf(first))
	c.copyView(out, member(1), c.update(c.combine(second, times, cos), plus, c.combine(first, times, sin)), viewOf(first))
	return out
}
