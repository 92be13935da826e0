package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The convolutions.
func init() {
	register(
		op{name: "Conv", since: 1, inputs: 2, bind: bindConv},
		op{name: "ConvTranspose", since: 1, inputs: 2, bind: bindConvTranspose},
	)
}

// convolution is a node that convolves its first input.
type convolution struct {
	sliding
	groups     int
	weight     int   // which input that is
	perChannel []int // the inputs that are scalars or have an element for each output channel
	transposed bool
}

func convolutionOf(n node, weight int, perChannel ...int) convolution {
	v := convolution{sliding: slidingOf(n), groups: n.int("group", 1), weight: weight, perChannel: perChannel}
	if v.groups < 1 {
		failf("it has %d groups", v.groups)
	}
	return v
}

// operands checks the shapes of the image and the weight, and returns them with the output channels.
func (v convolution) operands(c *inference) (x, w ir.Shape, channels ir.Dim) {
	w = c.ranked(v.weight, 3, tensor.MaxRank)
	if x = ir.UnknownShape(len(w)); c.in[0].Shape != nil {
		x = c.ranked(0, len(w), len(w))
	}
	in, channels := w[1].Mul(ir.Const(v.groups)), w[0]
	if v.transposed {
		in, channels = channels, in
	}
	agree("the channels of the input and of the weight", x[1], in)
	if rows, ok := w[0].Int(); ok && rows%v.groups != 0 {
		failf("%d channels do not make %d groups", rows, v.groups)
	}
	return x, w, channels
}

func (v convolution) rules(dtype func(c *inference) tensor.DType, run func(c *call)) rules {
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = dtype(c)
			x, w, channels := v.operands(c)
			c.out[0].Shape = v.shape(x, channels, w[2:])
		},
		run:    run,
		widens: true,
		flops: func(c *inference) float64 {
			return 2 * count(either(v.transposed, c.shape(0), c.out[0].Shape)) * count(c.shape(v.weight)[1:])
		},
		factors: v.factors,
		adapt: func(p *Part) {
			if p.Factor.Name == "groups" {
				p.Node.SetAttr("group", p.Steps)
			}
		},
	}
}

func (v convolution) factors(c *inference) []Factor {
	x, _, channels := v.operands(c)
	groups, within := c.factor("groups", ir.Const(v.groups), []int{1}, 1), c.factor("output channels", channels.Div(ir.Const(v.groups)), nil)
	groups.In[v.weight] = Along{Axis: 0, Outer: 1}
	within.In[v.weight], within.Out[0] = either(v.transposed, Along{Axis: 1, Outer: 1}, Along{Axis: 0, Outer: v.groups}), Along{Axis: 1, Outer: v.groups}
	for _, f := range []*Factor{&groups, &within} {
		for _, input := range v.perChannel {
			if !c.cutWith(f, input, ir.Shape{channels}, Along{Axis: 0, Outer: f.Out[0].Outer}) {
				f.Size = 0
			}
		}
	}
	return []Factor{groups, within, c.factor("batch", x[0], []int{0}, 0)}
}

func convType(c *inference) tensor.DType { return c.sharedType(0, 1, 2) }

func bindConv(n node) rules {
	v, kept := convolutionOf(n, 1, 2), new(kernel.KeptWeights)
	return v.rules(convType, func(c *call) {
		x, w, bias, shape := c.in(0), c.in(1), c.in(2), c.outShape(0)
		if bias != nil && bias.Len() != shape[1] {
			failf("its bias %v does not suit %d channels", bias, shape[1])
		}
		if x.DType() != tensor.Float32 {
			weights, columns := c.asProduct(v, scalarLike(x, 0))
			out := c.multiply(product{alpha: 1}, weights, columns).Reshape(shape...)
			c.setOut(0, c.update(out, plus, fromAxis(bias, out, 1)))
			return
		}
		e := c.followers.extend(epilogue{bias: floats(bias)}, shape, 1)
		conv := kernel.Conv{
			Batch: shape[0], InChannels: x.Shape()[1], OutChannels: shape[1], Groups: v.groups, Axes: v.axes(x, w.Shape()[2:]),
			X: floats(x), W: floats(w), Y: floats(c.out(0)), Bias: e.bias, Residual: e.residual, Clamp: e.clamp,
			Kept: either(c.reused(1), kept, nil), Reassociate: c.Reassociate,
		}
		conv.Run(c.Pool)
	})
}

// asProduct returns the matrices whose product is the node's convolution: the weights of each
// group, and a column for each window, in which fill stands for padding.
func (c *call) asProduct(v convolution, fill *tensor.Tensor) (weights, columns *tensor.Tensor) {
	x, w, shape := c.in(0), c.in(v.weight), c.outShape(0)
	taps, in, out := tapsOf(v.axes(x, w.Shape()[2:]))
	planes, depth := shape[0]*x.Shape()[1], tensor.Count(w.Shape()[1:])
	columns = c.alloc(x.DType(), shape[0], v.groups, depth, out)
	c.expand(columns, fill)
	inPlanes := func(v strided.View, offset, stride int) strided.View {
		return strided.View{Offset: v.Offset + offset, Dims: slices.Concat([]int{planes}, v.Dims), Strides: slices.Concat([]int{stride}, v.Strides)}
	}
	for i, t := range taps {
		c.copyView(columns, inPlanes(t.out, i*out, len(taps)*out), x, inPlanes(t.in, 0, in))
	}
	return w.Reshape(v.groups, shape[1]/v.groups, depth), columns
}

func bindConvTranspose(n node) rules {
	v, extra, target := convolutionOf(n, 1, 2), n.ints("output_padding"), n.ints("output_shape")
	v.transposed = true
	// window is that of the convolution which would take the result back to an axis of size in.
	window := func(i int, extent ir.Shape, in int) kernel.Axis {
		a, rank := v.axis(i, extent), len(extent)
		full := a.Stride*(in-1) + perAxis("output_padding", extra, i, rank, 0) + reach(a)
		a.Out, a.In = in, full-a.PadBegin-a.PadEnd
		if len(target) > 0 || v.same() {
			a.In = perAxis("output_shape", target[max(len(target)-rank, 0):], i, rank, min(in*a.Stride, full))
			v.spread(&a, max(full-a.In, 0))
		}
		return a
	}
	r := v.rules(convType, func(c *call) {
		x, w, out := c.in(0), c.in(1), c.out(0)
		axes := make([]kernel.Axis, x.Rank()-2)
		for i := range axes {
			axes[i] = window(i, ir.ShapeOf(w.Shape()[2:]...), x.Shape()[2+i])
		}
		perGroup := w.Shape()[0] / v.groups
		columns := c.multiply(product{alpha: 1, transA: true},
			w.Reshape(v.groups, perGroup, tensor.Count(w.Shape()[1:])),
			x.Reshape(x.Shape()[0], v.groups, perGroup, tensor.Count(x.Shape()[2:])))
		if x.DType() == tensor.Float64 {
			overlapAdd(c, tensor.Data[float64](out), tensor.Data[float64](columns), axes)
		} else {
			overlapAdd(c, floats(out), floats(columns), axes)
		}
		c.update(out, plus, fromAxis(c.in(2), out, 1))
	})
	r.infer = func(c *inference) {
		c.out[0].DType = convType(c)
		x, w, channels := v.operands(c)
		c.out[0].Shape = append(ir.Shape{x[0], channels}, ir.UnknownShape(len(x)-2)...)
		for i, d := range x[2:] {
			first := window(i, w[2:], 1).In // and the size is affine in that of the input
			c.out[0].Shape[2+i] = d.Sub(ir.Const(1)).Mul(ir.Const(window(i, w[2:], 2).In - first)).Add(ir.Const(first))
		}
	}
	return r
}

// overlapAdd sums the windows in columns into the planes of dst.
func overlapAdd[T float32 | float64](c *call, dst, columns []T, axes []kernel.Axis) {
	taps, plane, windows := tapsOf(axes)
	_, isSingle := any(dst).([]float32)
	c.Pool.For(len(dst)/max(plane, 1), rowGrain(len(taps)*windows), func(lo, hi int) {
		for p := lo; p < hi; p++ {
			image := dst[p*plane:][:plane]
			clear(image)
			for i, t := range taps {
				values := columns[(p*len(taps)+i)*windows:]
				t.rows(func(out, in, n, step int) {
					if step == 1 && isSingle {
						sums := any(image[in:]).([]float32)
						kernel.Add.Rows(sums[:n], sums, any(values[out:]).([]float32))
						return
					}
					for j, v := range values[out : out+n] {
						image[in+j*step] += v
					}
				})
			}
		}
	})
}
