package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The normalisations. ONNX Runtime's optimizers write LayerNormalization at opsets before the one
// that defines it, and put their own name for RMSNormalization in the default domain.
func init() {
	register(
		op{name: "LayerNormalization", since: 1, inputs: 2, bind: func(n node) rules { return layerNormRules(n, true) }},
		op{name: "RMSNormalization", since: 23, inputs: 2, bind: func(n node) rules { return layerNormRules(n, false) }},
		op{name: "SimplifiedLayerNormalization", since: 1, inputs: 2, bind: func(n node) rules { return layerNormRules(n, false) }},
		op{name: "InstanceNormalization", since: 6, inputs: 3, bind: bindGroupNorm},
		op{name: "GroupNormalization", since: 18, inputs: 3, bind: bindGroupNorm},
		op{name: "BatchNormalization", since: 6, inputs: 5, bind: bindBatchNorm},
		op{name: "LpNormalization", since: 1, inputs: 1, bind: bindLpNorm},
		op{name: "MeanVarianceNormalization", since: 9, inputs: 1, bind: bindMeanVarianceNorm},
		op{name: "LRN", since: 1, inputs: 1, bind: bindLRN},
	)
}

func normFlops(c *inference) float64 { return 8 * count(c.shape(0)) }

// moments returns x less its mean along some axes, that mean, and the variance.
func (c *call) moments(x *tensor.Tensor, axes ...int) (centred, mean, variance *tensor.Tensor) {
	mean = c.reduce(averaging, x, axes...)
	centred = c.combine(x, minus, mean)
	return centred, mean, c.meanSquare(centred, axes...)
}

func (c *call) meanSquare(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return c.reduce(folding{op: kernel.ReduceSquareAdd, mean: true}, x, axes...)
}

func (c *call) inverseDeviation(variance *tensor.Tensor, epsilon float32) *tensor.Tensor {
	return c.apply(reciprocal, c.apply(squareRoot, c.combine(variance, plus, scalarLike(variance, float64(epsilon)))))
}

// layerNorm normalises the axes of a tensor from one on.
type layerNorm struct {
	axis        int
	epsilon     float32
	centre      bool           // whether the mean is taken out
	scale, bias *tensor.Tensor // broadcast to the result; either may be nil
}

// normalize also returns the statistics of each row. The mean means nothing unless it was taken out.
func (c *call) normalize(l layerNorm, x *tensor.Tensor) (y, mean, inverse *tensor.Tensor) {
	axes := indexRange(l.axis, x.Rank())
	if x.DType() == tensor.Float64 {
		if mean = c.reduce(averaging, x, axes...); l.centre {
			x = c.combine(x, minus, mean)
		}
		inverse = c.inverseDeviation(c.meanSquare(x, axes...), l.epsilon)
		return c.update(c.update(c.combine(x, times, inverse), times, l.scale), plus, l.bias), mean, inverse
	}
	statistics := reducedShape(x.Shape(), axes, true, 1)
	y, mean, inverse = c.alloc(x.DType(), x.Shape()...), c.alloc(x.DType(), statistics...), c.alloc(x.DType(), statistics...)
	isRow := func(t *tensor.Tensor) bool { return t == nil || slices.Equal(t.Shape(), x.Shape()[l.axis:]) }
	var scale, bias []float32
	if isRow(l.scale) && isRow(l.bias) && (l.centre || l.bias == nil) {
		scale, bias, l.scale, l.bias = floats(l.scale), floats(l.bias), nil, nil
	}
	dst, src, means, inverses := floats(y), floats(x), floats(mean), floats(inverse)
	c.eachRow(x.Reshape(len(means), tensor.Count(x.Shape()[l.axis:])), func(row, lo, hi int) {
		if l.centre {
			means[row], inverses[row] = kernel.LayerNorm(dst[lo:hi], src[lo:hi], scale, bias, l.epsilon)
		} else {
			inverses[row] = kernel.RMSNorm(dst[lo:hi], src[lo:hi], scale, l.epsilon)
		}
	})
	return c.update(c.update(y, times, l.scale), plus, l.bias), mean, inverse
}

// layerNormRules computes in float32 or the wider type of the input, whatever stash_type allows.
func layerNormRules(n node, centre bool) rules {
	axis, epsilon, stash := n.int("axis", -1), n.float("epsilon", 1e-5), n.dtype("stash_type", tensor.Float32)
	return rules{
		infer: func(c *inference) {
			if !centre {
				c.out[0].DType = c.in[1].DType
			}
			c.setDType(1, stash)
			c.setDType(2, stash)
			x := c.shape(0)
			statistics := reducedShape(x, indexRange(axisOf(axis, len(x)), len(x)), true, ir.Const(1))
			for i := range c.out {
				c.out[i].Shape = either(i == 0, x, statistics)
			}
		},
		run: func(c *call) {
			x := c.in(0)
			l := layerNorm{axisOf(axis, x.Rank()), epsilon, centre, c.convert(c.in(1), x.DType()), c.in(2)}
			y, mean, inverse := c.normalize(l, x)
			for i, t := range []*tensor.Tensor{y, either(centre, mean, inverse), inverse} {
				if c.wants(i) {
					c.setOut(i, c.convert(t, c.inferred().out[i].DType))
				}
			}
		},
		widens: true,
		flops:  normFlops,
		factors: func(c *inference) (factors []Factor) {
			x := c.shape(0)
			for _, f := range factorsBeside(c, indexRange(axisOf(axis, len(x)), len(x))...) {
				if c.cutWith(&f, 1, x, f.In[0]) && c.cutWith(&f, 2, x, f.In[0]) {
					factors = append(factors, f)
				}
			}
			return factors
		},
	}
}

// bindGroupNorm also serves InstanceNormalization, which has a group for each channel. Before opset
// 21 GroupNormalization has a scale and a bias for each group, not for each channel.
func bindGroupNorm(n node) rules {
	epsilon, grouped := n.float("epsilon", 1e-5), n.Op == "GroupNormalization"
	groupsOf := func(c *inference) ir.Dim {
		if grouped {
			return ir.Const(required[int](n, "num_groups"))
		}
		return c.shape(0)[1]
	}
	return rules{
		infer: func(c *inference) { c.out[0].Shape = c.ranked(0, 2, tensor.MaxRank) },
		run: func(c *call) {
			shape, groups := c.outShape(0), size(groupsOf(c.inferred()))
			if groups < 1 || shape[1]%groups != 0 {
				failf("%d channels do not make %d groups", shape[1], groups)
			}
			y, _, _ := c.normalize(layerNorm{axis: 2, epsilon: epsilon, centre: true}, c.in(0).Reshape(shape[0], groups, tensor.Count(shape[1:])/groups))
			if c.in(1).Len() != groups {
				y = y.Reshape(shape...)
			}
			c.setOut(0, c.update(c.update(y, times, fromAxis(c.in(1), y, 1)), plus, fromAxis(c.in(2), y, 1)).Reshape(shape...))
		},
		widens: true,
		flops:  normFlops,
		factors: func(c *inference) []Factor {
			return []Factor{
				c.factor(either(grouped, "groups", "channels"), groupsOf(c), []int{1, 0, 0}, 1),
				c.factor("batch", c.shape(0)[0], []int{0}, 0),
			}
		},
		adapt: func(p *Part) {
			if p.Factor.Name == "groups" {
				p.Node.SetAttr("num_groups", p.Steps)
			}
		},
	}
}

func bindBatchNorm(n node) rules {
	momentum, training := n.float("momentum", 0.9), n.flag("training_mode", false)
	spatial := n.flag("spatial", true) // if not, the parameters have the shape of a whole sample
	if !training && (n.Output(1) != nil || n.Opset < 7 && !n.flag("is_test", false)) {
		failf("training mode is implemented from opset 14 on; export the model for inference")
	}
	return rules{
		infer: func(c *inference) {
			for i := 1; i < min(len(c.out), 3); i++ {
				c.out[i].Type = c.in[2+i].Type
			}
			sameShape(c)
		},
		run: func(c *call) {
			x := c.in(0)
			parameter := func(i int) *tensor.Tensor { return fromAxis(c.convert(c.in(i), x.DType()), x, 1) }
			mean, variance := parameter(3), parameter(4)
			if training {
				_, mean, variance = c.moments(x, slices.Delete(indexRange(0, x.Rank()), 1, 2)...)
				for i, current := range []*tensor.Tensor{mean, variance} {
					running := c.combine(c.scaled(current, 1-momentum), plus, c.scaled(parameter(3+i), momentum))
					c.setOut(1+i, c.convert(running, c.in(3+i).DType()).Reshape(c.in(3+i).Shape()...))
				}
			}
			scale, shift := c.batchNormTerms(n, parameter(1), parameter(2), mean, variance)
			mustStretch(ir.ShapeOf(scale.Shape()...), c.inferred().shape(0))
			c.update(c.combineInto(c.out(0), x, times, scale), plus, shift)
		},
		widens: true,
		flops:  func(c *inference) float64 { return 2 * count(c.shape(0)) },
		factors: func(c *inference) []Factor {
			channels := c.factor("channels", c.shape(0)[1], []int{1, 0, 0, 0, 0}, 1, 0, 0)
			if training || !spatial {
				return []Factor{channels}
			}
			return append([]Factor{channels}, factorsBeside(c, 1)...)
		},
	}
}

// batchNormTerms returns what the node multiplies by, and what it then adds.
func (c *call) batchNormTerms(n node, gain, bias, mean, variance *tensor.Tensor) (scale, shift *tensor.Tensor) {
	scale = c.combine(gain, times, c.inverseDeviation(variance, n.float("epsilon", 1e-5)))
	return scale, c.combine(bias, minus, c.combine(mean, times, scale))
}

// normRules returns the rules of a normalisation along some axes that has no parameters.
func normRules(axes []int, normalize func(c *call, x *tensor.Tensor, axes []int) *tensor.Tensor) rules {
	return rules{
		infer:   sameShape,
		run:     func(c *call) { c.setOut(0, normalize(c, c.in(0), resolveAxes(axes, c.in(0).Rank()))) },
		widens:  true,
		flops:   normFlops,
		factors: func(c *inference) []Factor { return factorsBeside(c, axes...) },
	}
}

func bindLpNorm(n node) rules {
	p := n.int("p", 2)
	if p != 1 && p != 2 {
		failf("its p must be 1 or 2")
	}
	unlessZero := function{exact: func(norm float64) float64 { return either(norm == 0, 1, norm) }}
	return normRules([]int{n.int("axis", -1)}, func(c *call, x *tensor.Tensor, axes []int) *tensor.Tensor {
		return c.combine(x, over, c.apply(unlessZero, c.reduce(either(p == 1, normL1, normL2), x, axes...)))
	})
}

func bindMeanVarianceNorm(n node) rules {
	return normRules(attr(n, "axes", []int{0, 2, 3}), func(c *call, x *tensor.Tensor, axes []int) *tensor.Tensor {
		centred, _, variance := c.moments(x, axes...)
		return c.update(centred, over, c.update(c.apply(squareRoot, variance), plus, scalarLike(x, 1e-9)))
	})
}

func bindLRN(n node) rules {
	alpha, beta, bias, width := n.float("alpha", 1e-4), n.float("beta", 0.75), n.float("bias", 1), required[int](n, "size")
	window := ir.Attrs("kernel_shape", []int{width, 1}, "pads", []int{(width - 1) / 2, 0, width / 2, 0}, "count_include_pad", 1)
	return normRules([]int{1}, func(c *call, x *tensor.Tensor, _ []int) *tensor.Tensor {
		batch, channels, inner := around(x.Shape(), 1)
		means := c.eval("AveragePool", window, c.combine(x, times, x).Reshape(batch, 1, channels, inner))
		base := c.update(c.scaled(means, alpha), plus, scalarLike(x, float64(bias)))
		return c.combine(x, over, c.eval("Pow", nil, base, scalarLike(x, float64(beta))).Reshape(x.Shape()...))
	})
}
