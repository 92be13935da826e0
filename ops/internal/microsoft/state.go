package microsoft

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators with a state of fixed size, which the standard has since taken up.
func init() {
	conv := eitherLayout(like("CausalConvWithState"), 0, 3)
	bind := conv.Bind
	conv.Bind = func(n op.Node) op.Rules {
		if n.Output(2) != nil {
			op.Lackf("its output state_update")
		}
		r := bind(n)
		infer := r.Infer
		r.Scratch = nil // unlike the standard's, it has a kernel of its own
		r.Infer = func(c *op.Inference) {
			if len(c.In[0].Shape) > 3 {
				op.Lackf("an input with several axes of channels")
			}
			infer(c)
		}
		return r
	}
	op.Register(conv, vendor("LinearAttention", 3, 6, bindLinearAttention).Renewing(3, 1))
}

// bindLinearAttention counts heads otherwise than the standard: kv_num_heads are those of the values and the
// state, and the width of the keys tells how many they have. Where queries or keys have fewer heads than the
// state, the standard's operator gets each several times.
func bindLinearAttention(n op.Node) op.Rules {
	const standardOpset = 27
	queryHeads, stateHeads := n.Positive("q_num_heads"), n.Positive("kv_num_heads")
	wanted := []int{max(queryHeads, stateHeads), stateHeads} // by the core, of the queries and of the keys
	w := op.Wrap(n, ir.Node{Op: "LinearAttention", Opset: standardOpset, Attrs: ir.Attrs("q_num_heads", wanted[0])}, op.IndexRange(0, len(n.Inputs()))...)
	// heads returns those of the queries and of the keys, and their size.
	heads := func(c *op.Inference) (counts []int, size int) {
		size = op.Size(standard.HeadShape(c.Ranked(0, 3, 3), queryHeads)[3])
		width := op.Size(c.Ranked(1, 3, 3)[2])
		if size == 0 || width == 0 || width%size != 0 || stateHeads%(width/size) != 0 || wanted[0]%queryHeads != 0 {
			op.Failf("%d query heads of size %d and keys of width %d do not suit %d heads of values", queryHeads, size, width, stateHeads)
		}
		return []int{queryHeads, width / size}, size
	}
	plain := func(c *op.Inference) *op.Inference {
		in := slices.Clone(c.In)
		for i, count := range wanted {
			in[i] = op.Fact{Type: ir.Type{DType: in[i].DType}}
			op.Attempt(func() {
				_, size := heads(c)
				in[i].Shape = c.Shape(i).With(2, ir.Const(count).Mul(ir.Const(size)))
			})
		}
		return w.Core.Infer(in, nil)
	}
	return op.Rules{
		Infer: func(c *op.Inference) { copy(c.Out, plain(c).Out) },
		Run: func(c *op.Call) {
			counts, size := heads(c.Inferred())
			operand := func(i int) *tensor.Tensor {
				x := c.In(i)
				if i >= len(counts) || counts[i] == wanted[i] {
					return x
				}
				batch, steps := x.Shape()[0], x.Shape()[1]
				repeated := c.NewTensor(x.DType(), batch, steps, counts[i], wanted[i]/counts[i], size)
				c.Expand(repeated, x.Reshape(batch, steps, counts[i], 1, size))
				return repeated.Reshape(batch, steps, wanted[i]*size)
			}
			for i, y := range w.Run(c, operand) {
				if y != nil {
					c.SetOut(i, y)
				}
			}
		},
		Flops: func(c *op.Inference) float64 { return w.Core.Rules.Flops(plain(c)) },
		Factors: func(c *op.Inference) []op.Factor {
			counts, _ := heads(c)
			factors := w.Core.Rules.Factors(plain(c))
			for i, f := range factors {
				if f.Name == "heads" {
					factors[i].Size = integer.GCD(counts...)
				}
			}
			return factors
		},
		Adapt: w.Core.Rules.Adapt,
	}
}
