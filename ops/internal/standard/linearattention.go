package standard

import (
	"math"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(op.Record{Name: "LinearAttention", Since: 27, Inputs: 3, Bind: bindLinearAttention}.Taking(op.OperandCopies(4)).Renewing(linearPast, 1))
}

// LinearAttention's optional inputs.
const (
	linearPast = 3 + iota
	linearDecay
	linearRate
)

// linearAttention is attention whose past is one matrix for each head of the values. Either several query
// heads read one such state, or several states share a head of queries and keys.
type linearAttention struct {
	queryHeads, keyHeads, valueHeads int
	scale                            float32
}

func bindLinearAttention(n op.Node) op.Rules {
	l := linearAttention{n.Positive("q_num_heads"), n.Positive("kv_num_heads"), n.Int("v_num_heads", 0), n.Float("scale", 0)}
	switch {
	case l.queryHeads%l.keyHeads != 0, l.valueHeads < 0, l.valueHeads%l.keyHeads != 0, l.valueHeads > 0 && l.queryHeads != l.keyHeads:
		op.Failf("%d query heads and %d value heads do not suit %d key heads", l.queryHeads, l.valueHeads, l.keyHeads)
	case l.valueHeads == 0:
		l.valueHeads = l.keyHeads
	}
	n.Int("chunk_size", 64) // a hint, which changes no result
	rule := n.OneOf("update_rule", "gated_delta", "linear", "gated", "delta")
	if strings.HasPrefix(rule, "gated") != (n.Input(linearDecay) != nil) || strings.HasSuffix(rule, "delta") != (n.Input(linearRate) != nil) {
		op.Failf("its update_rule is %q: gated rules take a decay, delta rules take beta, and no others do", rule)
	}
	return op.Rules{
		Infer: l.infer, Run: l.run, Widens: true, Factors: l.factors,
		Flops: func(c *op.Inference) float64 {
			// An element of the state is decayed, read for the delta and updated, and read by each of its queries.
			return op.Count(l.state(c)) * op.Count(c.Shape(0)[1:2]) * float64(5+2*l.queryHeads/l.keyHeads)
		},
		Adapt: func(p *op.Part) {
			if p.Factor.Name == "heads" {
				ShareHeads("q_num_heads", "kv_num_heads", "v_num_heads")(p)
			}
		},
	}
}

// state returns the shape of the state: batch, value heads, and the sizes of a key and of a value.
func (l linearAttention) state(c *op.Inference) ir.Shape {
	q, v := HeadShape(c.Ranked(0, 3, 3), l.queryHeads), HeadShape(c.Ranked(2, 3, 3), l.valueHeads)
	return ir.Shape{q[0], v[1], q[3], v[3]}
}

func (l linearAttention) infer(c *op.Inference) {
	stateType := c.SharedType(0, 1, 2, linearDecay, linearRate)
	if c.Has(linearPast) {
		stateType = c.In[linearPast].DType
	}
	c.SetDType(1, stateType)
	c.SetDType(2, stateType)
	state := l.state(c)
	batch, steps, heads := state[0], c.Shape(0)[1], state[1]
	c.SetShape(0, batch, steps, state[3].Mul(ir.Const(max(l.queryHeads, l.valueHeads))))
	c.SetShape(1, state...)
	c.SetShape(2, batch, steps, heads, state[2], state[3])
	c.Shaped(1, batch, steps, state[2].Mul(ir.Const(l.keyHeads)))
	c.Shaped(2, batch, steps, ir.Unknown)
	c.Shaped(linearPast, state...)
	perHeadOr := func(input int, width ir.Dim) {
		if c.Has(input) {
			c.Shaped(input, batch, steps, op.Either(op.Size(c.Ranked(input, 3, 3)[2]) == l.valueHeads, heads, width))
		}
	}
	perHeadOr(linearDecay, heads.Mul(state[2]))
	perHeadOr(linearRate, ir.Const(1))
}

func (l linearAttention) factors(c *op.Inference) []op.Factor {
	rateAxis := 2
	if c.Has(linearRate) && op.Size(c.Shape(linearRate)[2]) == 1 {
		rateAxis = op.None
	}
	return []op.Factor{
		c.Factor("heads", ir.Const(l.keyHeads), []int{2, 2, 2, 1, 2, rateAxis}, 2, 1, 2),
		c.Factor("batch", c.Shape(0)[0], []int{0, 0, 0, 0, 0, 0}, 0, 0, 0),
	}
}

func (l linearAttention) run(c *op.Call) {
	shape, _ := l.state(c.Inferred()).Ints()
	steps, keySize, valueSize := c.In(0).Shape()[1], shape[2], shape[3]
	if keySize == 0 || valueSize == 0 {
		op.Failf("its heads are empty")
	}
	scale := op.Either(l.scale == 0, float32(1/math.Sqrt(float64(keySize))), l.scale)
	present := c.NewTensor(tensor.Float32, shape...)
	c.Expand(present, op.Either(c.Has(linearPast), c.In(linearPast), tensor.Scalar[float32](0)))
	var kept, trajectory *tensor.Tensor
	if c.Has(linearDecay) {
		kept = Apply(c, exponential, c.In(linearDecay))
	}
	if c.Wants(2) {
		trajectory = c.Out(2)
	}
	q, k, v, rates, y, area := c.In(0), c.In(1), c.In(2), c.In(linearRate), c.Out(0), keySize*valueSize
	c.Pool.For(shape[0]*l.valueHeads, op.RowGrain(steps*area), func(lo, hi int) {
		m := memory{value: make([]float32, valueSize)}
		for i := lo; i < hi; i++ {
			sample, head := i/l.valueHeads, i%l.valueHeads
			m.state = op.Floats(present)[i*area:][:area]
			for token := sample * steps; token < (sample+1)*steps; token++ {
				// of returns the head's part of the token's row, which so many heads share equally.
				of := func(x *tensor.Tensor, heads int) []float32 {
					width := x.Shape()[2] / heads
					return op.Floats(x)[(token*heads+head*heads/l.valueHeads)*width:][:width]
				}
				key, value := of(k, l.keyHeads), of(v, l.valueHeads)
				if kept != nil {
					m.fade(of(kept, l.valueHeads))
				}
				if rates != nil {
					value = m.correction(key, value, of(rates, rates.Shape()[2])[0])
				}
				m.store(key, value)
				m.recall(of(y, l.valueHeads), of(q, l.keyHeads), scale)
				if trajectory != nil {
					copy(op.Floats(trajectory)[(token*l.valueHeads+head)*area:], m.state)
				}
			}
		}
	})
	c.SetOut(1, present)
}

// memory is one head's state: a matrix with a row for each element of a key, which turns keys into values.
type memory struct {
	state []float32
	value []float32 // scratch
}

// fade multiplies the state by one share, or each of its rows by its own.
func (m memory) fade(shares []float32) {
	length := len(m.state) / len(shares)
	for i, share := range shares {
		part := m.state[i*length:][:length]
		kernel.Mul.RowScalar(part, part, share)
	}
}

// recall sets values to scale times what the state makes of one or more keys.
func (m memory) recall(values, keys []float32, scale float32) {
	n, k := len(m.value), len(m.state)/len(m.value)
	g := kernel.Gemm{M: len(keys) / k, N: n, K: k, Alpha: scale, A: MatrixOf(keys, k, false), B: MatrixOf(m.state, n, false), C: values, CStride: n}
	g.Run(nil)
}

// correction returns a share of what the state lacks to make value of key.
func (m memory) correction(key, value []float32, share float32) []float32 {
	m.recall(m.value, key, 1)
	kernel.Sub.Rows(m.value, value, m.value)
	kernel.Mul.RowScalar(m.value, m.value, share)
	return m.value
}

// store adds the outer product of a key and a value.
func (m memory) store(key, value []float32) {
	n := len(value)
	g := kernel.Gemm{M: len(key), N: n, K: 1, Alpha: 1, A: MatrixOf(key, 1, false), B: MatrixOf(value, n, false), C: m.state, CStride: n, Residual: m.state}
	g.Run(nil)
}
