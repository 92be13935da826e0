package microsoft

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on pictures whose channels come last, as ONNX Runtime's optimizer saves quantized ones.
func init() {
	op.Register(
		vendor("NhwcMaxPool", 1, 1, func(n op.Node) op.Rules { return channelsLast(n, op.StandardCore("MaxPool"), 0) }).With(op.Pools),
		eitherLayout(like("QLinearConv"), 0),
	)
}

// eitherLayout gives an operator the attribute channels_last, which applies to its outputs and the given inputs.
func eitherLayout(record op.Record, pictures ...int) op.Record {
	bind := record.Bind
	record.Bind = func(n op.Node) op.Rules {
		if !n.Flag("channels_last", false) {
			return bind(n)
		}
		core := op.MicrosoftCore(record.Name)
		core.Attrs = ir.Attrs("channels_last", 0)
		r := channelsLast(n, core, pictures...)
		if record.Name == "QLinearConv" { // whose kernel prefers that layout
			r.Run = standard.QLinearConvKernel(n, true)
		}
		return r
	}
	return record
}

// toFirst is the permutation that brings the channels from the last axis to the second, and toLast undoes it.
func toFirst(rank int) []int { return append([]int{0, rank - 1}, op.IndexRange(1, rank-1)...) }
func toLast(rank int) []int  { return slices.Concat([]int{0}, op.IndexRange(2, rank), []int{1}) }

// channelsLast returns the rules of a node that is core, but for the layout of its outputs and of the given inputs.
func channelsLast(n op.Node, core ir.Node, pictures ...int) op.Rules {
	w := op.Wrap(n, core, op.IndexRange(0, len(n.Inputs()))...)
	plain := func(c *op.Inference) *op.Inference {
		in := slices.Clone(c.In)
		for _, i := range pictures {
			if c.Has(i) && in[i].Shape != nil {
				shape := c.Ranked(i, 3, tensor.MaxRank)
				in[i] = op.Fact{Type: ir.TensorType(in[i].DType, op.Permuted(shape, toFirst(len(shape)))...)}
			}
		}
		return w.Core.Infer(in, nil)
	}
	r := op.Rules{
		Infer: func(c *op.Inference) {
			for i, out := range plain(c).Out {
				if c.Out[i].DType = out.DType; out.Shape != nil {
					c.Out[i].Shape = op.Permuted(out.Shape, toLast(len(out.Shape)))
				}
			}
		},
		Run: func(c *op.Call) {
			c.Inferred()
			operand := func(i int) *tensor.Tensor {
				if slices.Contains(pictures, i) {
					return c.Transposed(c.In(i), toFirst(c.In(i).Rank())...)
				}
				return c.In(i)
			}
			for i, y := range w.Run(c, operand) {
				if y != nil {
					c.SetOut(i, c.Transposed(y, toLast(y.Rank())...))
				}
			}
		},
		Factors: func(c *op.Inference) []op.Factor {
			factors, axes := w.Core.Rules.Factors(plain(c)), toFirst(len(c.Shape(0)))
			for _, f := range factors {
				for i := range f.Out {
					f.Out[i].Axis = axes[f.Out[i].Axis]
				}
				for _, i := range pictures {
					if c.Has(i) {
						f.In[i].Axis = axes[f.In[i].Axis]
					}
				}
			}
			return factors
		},
		Adapt: w.Core.Rules.Adapt,
	}
	if flops := w.Core.Rules.Flops; flops != nil {
		r.Flops = func(c *op.Inference) float64 { return flops(plain(c)) }
	}
	if scratch := w.Core.Rules.Scratch; scratch != nil { // a bound, as it includes any transposed copies
		r.Scratch = func(c *op.Inference) (int, int) { return scratch(plain(c)) }
	}
	return r
}
