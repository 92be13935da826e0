package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Rotary position embedding, which the standard and ONNX Runtime give different orders of inputs.
func init() {
	op.Register(op.Record{Name: "RotaryEmbedding", Since: 23, Inputs: 3, Bind: func(n op.Node) op.Rules { return RotaryRules(n, 1, 3) }}.InHalf())
}

// RotaryRules takes the cosines from the given input, and the sines from the next.
func RotaryRules(n op.Node, cosines, places int) op.Rules {
	interleaved, rotated, heads := n.Flag("interleaved", false), n.Int("rotary_embedding_dim", 0), n.Int("num_heads", 0)
	headsOf := func(c *op.Inference) ir.Dim {
		x, angles := c.Shape(0), c.Shape(cosines)
		switch {
		case len(x) == 4:
			return x[1]
		case heads > 0:
			return ir.Const(heads)
		case rotated > 0:
			op.Failf("it needs num_heads")
		}
		return x[2].Div(angles[len(angles)-1].Mul(ir.Const(2)))
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SharedType(0, cosines, cosines+1)
			c.Out[0].Shape = c.Ranked(0, 3, 4)
		},
		Run: func(c *op.Call) {
			x, ids, sequence := c.In(0), c.In(places), 2
			if heads := op.Size(headsOf(c.Inferred())); x.Rank() == 3 { // the heads stay after the sequence
				shape, _ := HeadShape(ir.ShapeOf(x.Shape()...), heads).Ints()
				x, sequence = x.Reshape(shape[0], shape[2], heads, shape[3]), 1
			}
			if ids != nil && ids.Rank() < 2 { // the position of the first token
				ids = op.Positions(op.ScalarOf[int]("position_ids", ids), []int{1, x.Shape()[sequence]})
			}
			cos, sin := Angles(c, cosines, ids), Angles(c, cosines+1, ids)
			if width := op.Either(rotated > 0, rotated, x.Shape()[3]); 2*cos.Shape()[3] != width {
				op.Failf("its cosines %v do not suit a rotation of %d elements", c.In(cosines), width)
			}
			if sequence == 1 {
				cos, sin = c.Transposed(cos, 0, 2, 1, 3), c.Transposed(sin, 0, 2, 1, 3)
			}
			c.SetOut(0, Rotate(c, x, cos, sin, interleaved).Reshape(c.In(0).Shape()...))
		},
		Widens:  true,
		Flops:   func(c *op.Inference) float64 { return 3 * op.Count(c.Shape(0)) },
		Factors: func(c *op.Inference) []op.Factor { return []op.Factor{headFactor(c, headsOf(c), []int{0}, []int{0})} },
		Adapt:   ShareHeads("num_heads"),
	}
}

// Angles returns an input of cosines or sines as [batch, 1, sequence, pairs]. It is a table of
// positions, unless those are omitted.
func Angles(c *op.Call, input int, places *tensor.Tensor) *tensor.Tensor {
	t := c.In(input)
	if places != nil {
		t = c.Eval("Gather", nil, t, places)
	}
	if t.Rank() != 3 {
		op.Failf("its input %d, %v, does not give angles for each token", input, c.In(input))
	}
	return t.Reshape(t.Shape()[0], 1, t.Shape()[1], t.Shape()[2])
}

// Rotate turns pairs of the leading elements of each head of x: neighbours if interleaved, and
// otherwise one from each half.
func Rotate(c *op.Call, x, cos, sin *tensor.Tensor, interleaved bool) *tensor.Tensor {
	pairs := cos.Shape()[3]
	if 2*pairs > x.Shape()[3] {
		op.Failf("a head of %d elements has no %d pairs", x.Shape()[3], pairs)
	}
	if !slices.Equal(cos.Shape(), sin.Shape()) {
		op.Failf("its cosines %v and sines %v differ in shape", cos, sin)
	}
	op.MustStretch(ir.ShapeOf(cos.Shape()[:3]...), ir.ShapeOf(x.Shape()[:3]...))
	rotateAs := op.Either(x.DType() == tensor.Float64, rotateHeads[float64], rotateHeads[float32])
	return rotateAs(c, x, cos, sin, interleaved)
}

func rotateHeads[T float32 | float64](c *op.Call, x, cos, sin *tensor.Tensor, interleaved bool) *tensor.Tensor {
	op.MustMatch(x.DType(), tensor.DTypeOf[T]())
	out, width, pairs := c.NewTensor(x.DType(), x.Shape()...), x.Shape()[3], cos.Shape()[3]
	dst, src, cosines, sines := tensor.Data[T](out), tensor.Data[T](x), op.Elements[T](c, cos), op.Elements[T](c, sin)
	angles := []strided.View{strided.Dense(cos.Shape()[:3]).Broadcast(x.Shape()[:3])} // the row for each head
	_, step := angles[0].Row()
	turn := op.Either(interleaved, turnNeighbours[T], turnHalves[T])
	c.Pool.For(len(dst)/max(width, 1), op.RowGrain(width), func(lo, hi int) {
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
