package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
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
	if !slices.Equal(cos.Shape(), sin.Shape()) {
		failf("its cosines %v and sines %v differ in shape", cos, sin)
	}
	mustStretch(ir.ShapeOf(cos.Shape()[:3]...), ir.ShapeOf(x.Shape()[:3]...))
	rotateAs := either(x.DType() == tensor.Float64, rotateHeads[float64], rotateHeads[float32])
	return rotateAs(c, x, cos, sin, interleaved)
}

func rotateHeads[T float32 | float64](c *call, x, cos, sin *tensor.Tensor, interleaved bool) *tensor.Tensor {
	mustMatch(x.DType(), tensor.DTypeOf[T]())
	out, width, pairs := c.alloc(x.DType(), x.Shape()...), x.Shape()[3], cos.Shape()[3]
	dst, src, cosines, sines := tensor.Data[T](out), tensor.Data[T](x), elements[T](c, cos), elements[T](c, sin)
	angles := []strided.View{strided.Dense(cos.Shape()[:3]).Broadcast(x.Shape()[:3])} // the row for each head
	_, step := angles[0].Row()
	turn := either(interleaved, turnNeighbours[T], turnHalves[T])
	c.Pool.For(len(dst)/max(width, 1), rowGrain(width), func(lo, hi int) {
		strided.Runs(angles, lo, hi, func(first, n int, rows []int) {
			for i := range n {
				to, from, at := dst[(first+i)*width:][:width], src[(first+i)*width:], (rows[0]+i*step)*pairs
				turn(to, from, cosines[at:][:pairs], sines[at:])
				copy(to[2*pairs:], from[2*pairs:])
			}
		})
	})
	return out
}

func turnHalves[T float32 | float64](dst, x, cos, sin []T) {
	n := len(cos)
	dstRe, dstIm, re, im, sin := dst[:n], dst[n:][:n], x[:n], x[n:][:n], sin[:n]
	if _, ok := any(dst).([]float32); ok {
		single := func(row []T) []float32 { return any(row).([]float32) }
		kernel.Rotate(single(dstRe), single(re), single(im), single(cos), single(sin), true)
		kernel.Rotate(single(dstIm), single(im), single(re), single(cos), single(sin), false)
		return
	}
	for i := range cos {
		turned := phasor[T]{re[i], im[i]}.times(phasor[T]{cos[i], sin[i]})
		dstRe[i], dstIm[i] = turned.re, turned.im
	}
}

func turnNeighbours[T float32 | float64](dst, x, cos, sin []T) {
	for i := range cos {
		turned := phasor[T]{x[2*i], x[2*i+1]}.times(phasor[T]{cos[i], sin[i]})
		dst[2*i], dst[2*i+1] = turned.re, turned.im
	}
}
