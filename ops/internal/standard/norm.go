package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The normalisations. ONNX Runtime's optimizers write LayerNormalization at opsets before the one
// that defines it, and put their own name for RMSNormalization in the default domain.
func init() {
	op.Register(
		op.Record{Name: "LayerNormalization", Since: 1, Inputs: 2, Bind: func(n op.Node) op.Rules { return layerNormRules(n, true) }}.InHalf().
			With(op.KeepsRank|op.Singular).InTiles(standardized),
		op.Record{Name: "RMSNormalization", Since: 23, Inputs: 2, Bind: func(n op.Node) op.Rules { return layerNormRules(n, false) }}.InHalf().
			With(op.Singular).InTiles(standardized),
		op.Record{Name: "SimplifiedLayerNormalization", Since: 1, Inputs: 2, Bind: func(n op.Node) op.Rules { return layerNormRules(n, false) }}.InHalf().
			With(op.Singular).InTiles(standardized),
		op.Record{Name: "InstanceNormalization", Since: 1, Inputs: 3, Bind: bindGroupNorm}.With(op.KeepsRank|op.Singular).InTiles(standardized),
		op.Record{Name: "GroupNormalization", Since: 18, Revised: []int{21}, Inputs: 3, Bind: bindGroupNorm}.Taking(op.OperandCopies(2)).
			With(op.KeepsRank|op.Singular).InTiles(standardized),
		op.Record{Name: "BatchNormalization", Since: 1, Inputs: 5, Bind: bindBatchNorm}.AsEpilogue().With(op.KeepsRank),
		op.Record{Name: "LpNormalization", Since: 1, Inputs: 1, Bind: bindLpNorm}.With(op.Singular),
		op.Record{Name: "MeanVarianceNormalization", Since: 9, Inputs: 1, Bind: bindMeanVarianceNorm}.Taking(op.OperandCopies(2)).With(op.Singular),
		op.Record{Name: "LRN", Since: 1, Inputs: 1, Bind: bindLRN}.Taking(responseScratch),
	)
}

var standardized = op.Staging{Method: op.Standardized}

// statisticFactors are the loops along the axes from the first on, over which an operator takes statistics.
func statisticFactors(c *op.Inference, first int, alongResult bool) (factors []op.Factor) {
	for axis := first; axis < len(c.Shape(0)); axis++ {
		f := c.Factor(op.AxisName(axis), c.Shape(0)[axis], []int{axis}, op.Either(alongResult, axis, op.None))
		f.Combine, f.TilesOnly = op.Reduce, true
		factors = append(factors, f)
	}
	return factors
}

func NormFlops(c *op.Inference) float64 { return 8 * op.Count(c.Shape(0)) }

// momentsOf returns x less its mean along some axes, that mean, and the variance.
func momentsOf(c *op.Call, x *tensor.Tensor, axes ...int) (centred, mean, variance *tensor.Tensor) {
	mean = ReduceAxes(c, averaging, x, axes...)
	centred = Combine(c, x, Minus, mean)
	return centred, mean, meanSquareOf(c, centred, axes...)
}

func meanSquareOf(c *op.Call, x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return ReduceAxes(c, Folding{Op: kernel.ReduceSquareAdd, mean: true}, x, axes...)
}

func inverseDeviation(c *op.Call, variance *tensor.Tensor, epsilon float32) *tensor.Tensor {
	return Apply(c, reciprocal, Apply(c, squareRoot, Combine(c, variance, Plus, op.ScalarLike(variance, float64(epsilon)))))
}

// LayerNorm normalises the axes of a tensor from one on.
type LayerNorm struct {
	Axis        int
	Epsilon     float32
	Centre      bool           // whether the mean is taken out
	Scale, Bias *tensor.Tensor // broadcast to the result; either may be nil
}

// Normalize also returns the statistics of each row. The mean means nothing unless it was taken out.
func Normalize(c *op.Call, l LayerNorm, x *tensor.Tensor) (y, mean, inverse *tensor.Tensor) {
	axes := op.IndexRange(l.Axis, x.Rank())
	if x.DType() == tensor.Float64 {
		if mean = ReduceAxes(c, averaging, x, axes...); l.Centre {
			x = Combine(c, x, Minus, mean)
		}
		inverse = inverseDeviation(c, meanSquareOf(c, x, axes...), l.Epsilon)
		return Update(c, Update(c, Combine(c, x, Times, inverse), Times, l.Scale), Plus, l.Bias), mean, inverse
	}
	statistics := op.ReducedShape(x.Shape(), axes, true, 1)
	y, mean, inverse = c.NewTensor(x.DType(), x.Shape()...), c.NewTensor(x.DType(), statistics...), c.NewTensor(x.DType(), statistics...)
	isRow := func(t *tensor.Tensor) bool { return t == nil || slices.Equal(t.Shape(), x.Shape()[l.Axis:]) }
	var scale, bias []float32
	if isRow(l.Scale) && isRow(l.Bias) && (l.Centre || l.Bias == nil) {
		scale, bias, l.Scale, l.Bias = op.Floats(l.Scale), op.Floats(l.Bias), nil, nil
	}
	dst, src, means, inverses := op.Floats(y), op.Floats(x), op.Floats(mean), op.Floats(inverse)
	c.EachRow(x.Reshape(len(means), tensor.Count(x.Shape()[l.Axis:])), func(row, lo, hi int) {
		if l.Centre {
			means[row], inverses[row] = kernel.LayerNorm(dst[lo:hi], src[lo:hi], scale, bias, l.Epsilon)
		} else {
			inverses[row] = kernel.RMSNorm(dst[lo:hi], src[lo:hi], scale, l.Epsilon)
		}
	})
	return Update(c, Update(c, y, Times, l.Scale), Plus, l.Bias), mean, inverse
}

// layerNormRules computes in float32 or the wider type of the input, whatever stash_type allows.
func layerNormRules(n op.Node, centre bool) op.Rules {
	axis, epsilon, stash := n.Int("axis", -1), n.Float("epsilon", 1e-5), n.DType("stash_type", tensor.Float32)
	return op.Rules{
		Infer: func(c *op.Inference) {
			if !centre {
				c.Out[0].DType = c.In[1].DType
			}
			c.SetDType(1, stash)
			c.SetDType(2, stash)
			x := c.Shape(0)
			statistics := op.ReducedShape(x, op.IndexRange(op.AxisOf(axis, len(x)), len(x)), true, ir.Const(1))
			for i := range c.Out {
				c.Out[i].Shape = op.Either(i == 0, x, statistics)
			}
		},
		Run: func(c *op.Call) {
			x := c.In(0)
			l := LayerNorm{op.AxisOf(axis, x.Rank()), epsilon, centre, c.Convert(c.In(1), x.DType()), c.In(2)}
			y, mean, inverse := Normalize(c, l, x)
			for i, t := range []*tensor.Tensor{y, op.Either(centre, mean, inverse), inverse} {
				if c.Wants(i) {
					c.SetOut(i, c.Convert(t, c.Inferred().Out[i].DType))
				}
			}
		},
		Widens: true,
		Flops:  NormFlops,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			x := c.Shape(0)
			first := op.AxisOf(axis, len(x))
			for _, f := range append(op.FactorsBeside(c, op.IndexRange(first, len(x))...), statisticFactors(c, first, true)...) {
				c.CutWith(&f, 1, x, f.In[0])
				c.CutWith(&f, 2, x, f.In[0])
				factors = append(factors, f)
			}
			return factors
		},
		Reduces: func(c *op.Inference) ([]int, bool) {
			return op.IndexRange(op.AxisOf(axis, len(c.Shape(0))), len(c.Shape(0))), true
		},
		Standardizes: op.Standardization{Epsilon: epsilon, Centres: centre},
	}
}

// bindGroupNorm also serves InstanceNormalization, which has a group for each channel. Before opset
// 21 GroupNormalization has a scale and a bias for each group, not for each channel.
func bindGroupNorm(n op.Node) op.Rules {
	n.Uses("num_groups")
	n.Ignore("stash_type") // as in layerNormRules
	epsilon, grouped := n.Float("epsilon", 1e-5), n.Op == "GroupNormalization"
	groupsOf := func(c *op.Inference) ir.Dim {
		if grouped {
			return ir.Const(op.Required[int](n, "num_groups"))
		}
		return c.Shape(0)[1]
	}
	return op.Rules{
		Infer: func(c *op.Inference) { c.Out[0].Shape = c.Ranked(0, 2, tensor.MaxRank) },
		Run: func(c *op.Call) {
			shape, groups := c.OutShape(0), op.Size(groupsOf(c.Inferred()))
			if groups < 1 || shape[1]%groups != 0 {
				op.Failf("%d channels do not make %d groups", shape[1], groups)
			}
			y, _, _ := Normalize(c, LayerNorm{Axis: 2, Epsilon: epsilon, Centre: true}, c.In(0).Reshape(shape[0], groups, tensor.Count(shape[1:])/groups))
			if c.In(1).Len() != groups {
				y = y.Reshape(shape...)
			}
			c.SetOut(0, Update(c, Update(c, y, Times, op.FromAxis(c.In(1), y, 1)), Plus, op.FromAxis(c.In(2), y, 1)).Reshape(shape...))
		},
		Widens: true,
		Flops:  NormFlops,
		Factors: func(c *op.Inference) []op.Factor {
			return append([]op.Factor{
				c.Factor(op.Either(grouped, "groups", "channels"), groupsOf(c), []int{1, 0, 0}, 1),
				c.Factor("batch", c.Shape(0)[0], []int{0}, 0),
			}, statisticFactors(c, 2, true)...)
		},
		Reduces:      func(c *op.Inference) ([]int, bool) { return op.IndexRange(2, len(c.Shape(0))), true },
		Standardizes: op.Standardization{Epsilon: epsilon, Centres: true, ByChannel: true, Groups: op.Either(grouped, n.Int("num_groups", 0), 0)},
		Adapt: func(p *op.Part) {
			if p.Factor.Name == "groups" {
				p.Node.SetAttr("num_groups", p.Steps)
			}
		},
	}
}

func bindBatchNorm(n op.Node) op.Rules {
	n.Uses("epsilon")
	momentum, training := n.Float("momentum", 0.9), n.Flag("training_mode", false)
	spatial := n.Flag("spatial", true) // if not, the parameters have the shape of a whole sample
	if !training && (n.Output(1) != nil || n.Opset < 7 && !n.Flag("is_test", false)) {
		op.Lackf("training mode before opset 14")
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			for i := 1; i < min(len(c.Out), 3); i++ {
				c.Out[i].Type = c.In[2+i].Type
			}
			op.SameShape(c)
		},
		Run: func(c *op.Call) {
			x := c.In(0)
			parameter := func(i int) *tensor.Tensor { return op.FromAxis(c.Convert(c.In(i), x.DType()), x, 1) }
			mean, variance := parameter(3), parameter(4)
			if training {
				_, mean, variance = momentsOf(c, x, slices.Delete(op.IndexRange(0, x.Rank()), 1, 2)...)
				for i, current := range []*tensor.Tensor{mean, variance} {
					running := Combine(c, Scaled(c, current, 1-momentum), Plus, Scaled(c, parameter(3+i), momentum))
					c.SetOut(1+i, c.Convert(running, c.In(3+i).DType()).Reshape(c.In(3+i).Shape()...))
				}
			}
			scale, shift := BatchNormTerms(c, n, parameter(1), parameter(2), mean, variance)
			op.MustStretch(ir.ShapeOf(scale.Shape()...), c.Inferred().Shape(0))
			Update(c, combineInto(c, c.Out(0), x, Times, scale), Plus, shift)
		},
		Widens: true,
		Flops:  func(c *op.Inference) float64 { return 2 * op.Count(c.Shape(0)) },
		Factors: func(c *op.Inference) []op.Factor {
			channels := c.Factor("channels", c.Shape(0)[1], []int{1, 0, 0, 0, 0}, 1, 0, 0)
			if training || !spatial {
				return []op.Factor{channels}
			}
			return append([]op.Factor{channels}, op.FactorsBeside(c, 1)...)
		},
	}
}

// BatchNormTerms returns what the node multiplies by, and what it then adds.
func BatchNormTerms(c *op.Call, n op.Node, gain, bias, mean, variance *tensor.Tensor) (scale, shift *tensor.Tensor) {
	scale = Combine(c, gain, Times, inverseDeviation(c, variance, n.Float("epsilon", 1e-5)))
	return scale, Combine(c, bias, Minus, Combine(c, mean, Times, scale))
}

// normRules returns the rules of a normalisation without parameters, along some axes or, if none is listed, all.
func normRules(axes []int, normalize func(c *op.Call, x *tensor.Tensor, axes []int) *tensor.Tensor) op.Rules {
	along := func(rank int) []int {
		return op.Either(len(axes) == 0, op.IndexRange(0, rank), op.ResolveAxes(axes, rank))
	}
	return op.Rules{
		Infer:   op.SameShape,
		Run:     func(c *op.Call) { c.SetOut(0, normalize(c, c.In(0), along(c.In(0).Rank()))) },
		Widens:  true,
		Flops:   NormFlops,
		Factors: func(c *op.Inference) []op.Factor { return op.FactorsBeside(c, along(len(c.Shape(0)))...) },
	}
}

func bindLpNorm(n op.Node) op.Rules {
	p := n.Int("p", 2)
	if p != 1 && p != 2 {
		op.Failf("its p must be 1 or 2")
	}
	unlessZero := Function{exact: func(norm float64) float64 { return op.Either(norm == 0, 1, norm) }}
	return normRules([]int{n.Int("axis", -1)}, func(c *op.Call, x *tensor.Tensor, axes []int) *tensor.Tensor {
		return Combine(c, x, over, Apply(c, unlessZero, ReduceAxes(c, op.Either(p == 1, normL1, normL2), x, axes...)))
	})
}

func bindMeanVarianceNorm(n op.Node) op.Rules {
	epsilon := n.Float("epsilon", 1e-9)
	return normRules(op.AttrOr(n, "axes", []int{0, 2, 3}), func(c *op.Call, x *tensor.Tensor, axes []int) *tensor.Tensor {
		centred, _, variance := momentsOf(c, x, axes...)
		return Update(c, centred, over, Update(c, Apply(c, squareRoot, variance), Plus, op.ScalarLike(x, float64(epsilon))))
	})
}

func bindLRN(n op.Node) op.Rules {
	alpha, beta, bias, width := n.Float("alpha", 1e-4), n.Float("beta", 0.75), n.Float("bias", 1), op.Required[int](n, "size")
	window := ir.Attrs("kernel_shape", []int{width, 1}, "pads", []int{(width - 1) / 2, 0, width / 2, 0}, "count_include_pad", 1)
	return normRules([]int{1}, func(c *op.Call, x *tensor.Tensor, _ []int) *tensor.Tensor {
		batch, channels, inner := op.Around(x.Shape(), 1)
		means := c.Eval("AveragePool", window, Combine(c, x, Times, x).Reshape(batch, 1, channels, inner))
		base := Update(c, Scaled(c, means, alpha), Plus, op.ScalarLike(x, float64(bias)))
		return Combine(c, x, over, c.Eval("Pow", nil, base, op.ScalarLike(x, float64(beta))).Reshape(x.Shape()...))
	})
}
