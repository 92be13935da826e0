package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The convolutions.
func init() {
	op.Register(
		op.Record{Name: "Conv", Since: 1, Inputs: 2, Memory: op.Memory{Blocked: true}, Bind: bindConv}.With(op.Convolution|op.KeepsRank),
		op.Record{Name: "ConvTranspose", Since: 1, Inputs: 2, Bind: bindConvTranspose}.Taking(transposedScratch).With(op.Convolution|op.KeepsRank),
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

func convolutionOf(n op.Node, weight int, perChannel ...int) convolution {
	v := convolution{sliding: slidingOf(n), groups: n.Int("group", 1), weight: weight, perChannel: perChannel}
	if v.groups < 1 {
		op.Failf("it has %d groups", v.groups)
	}
	return v
}

// operands checks the shapes of the image and the weight, and returns them with the output channels.
func (v convolution) operands(c *op.Inference) (x, w ir.Shape, channels ir.Dim) {
	w = c.Ranked(v.weight, 3, tensor.MaxRank)
	if x = ir.UnknownShape(len(w)); c.In[0].Shape != nil {
		x = c.Ranked(0, len(w), len(w))
	}
	in, channels := w[1].Mul(ir.Const(v.groups)), w[0]
	if v.transposed {
		in, channels = channels, in
	}
	op.Agree("the channels of the input and of the weight", x[1], in)
	if rows, ok := w[0].Int(); ok && rows%v.groups != 0 {
		op.Failf("%d channels do not make %d groups", rows, v.groups)
	}
	return x, w, channels
}

func (v convolution) rules(dtype func(c *op.Inference) tensor.DType, run func(c *op.Call)) op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = dtype(c)
			x, w, channels := v.operands(c)
			c.Out[0].Shape = v.shape(x, channels, w[2:])
		},
		Run:    run,
		Widens: true,
		Flops: func(c *op.Inference) float64 {
			return 2 * op.Count(op.Either(v.transposed, c.Shape(0), c.Out[0].Shape)) * op.Count(c.Shape(v.weight)[1:])
		},
		Factors: v.factors,
		Adapt: func(p *op.Part) {
			if p.Factor.Name == "groups" {
				p.Node.SetAttr("group", p.Steps)
			}
		},
	}
}

func (v convolution) factors(c *op.Inference) []op.Factor {
	x, w, channels := v.operands(c)
	groups, within := c.Factor("groups", ir.Const(v.groups), []int{1}, 1), c.Factor("output channels", channels.Div(ir.Const(v.groups)), nil)
	groups.In[v.weight] = op.Along{Axis: 0, Outer: 1}
	within.In[v.weight], within.Out[0] = op.Either(v.transposed, op.Along{Axis: 1, Outer: 1}, op.Along{Axis: 0, Outer: v.groups}), op.Along{Axis: 1, Outer: v.groups}
	for _, f := range []*op.Factor{&groups, &within} {
		for _, input := range v.perChannel {
			c.CutWith(f, input, ir.Shape{channels}, op.Along{Axis: 0, Outer: f.Out[0].Outer})
		}
	}
	factors := []op.Factor{groups, within, c.Factor("batch", x[0], []int{0}, 0)}
	if v.transposed {
		return factors
	}
	return append(factors, v.windows(c, w[2:])...)
}

func convType(c *op.Inference) tensor.DType { return c.SharedType(0, 1, 2) }

func bindConv(n op.Node) op.Rules {
	v, kept := convolutionOf(n, 1, 2), new(kernel.KeptWeights)
	r := v.rules(convType, func(c *op.Call) {
		x, w, bias, shape := c.In(0), c.In(1), c.In(2), c.OutShape(0)
		if bias != nil && bias.Len() != shape[1] {
			op.Failf("its bias %v does not suit %d channels", bias, shape[1])
		}
		if x.DType() != tensor.Float32 {
			weights, columns := asProduct(c, v)
			out := Multiply(c, Product{Alpha: 1}, weights, columns).Reshape(shape...)
			c.SetOut(0, Update(c, out, Plus, op.FromAxis(bias, out, 1)))
			return
		}
		e := op.Epilogue{Bias: op.Floats(bias)}.FollowedBy(c.Followers, shape, 1)
		conv := kernel.Conv{
			Batch: shape[0], InChannels: x.Shape()[1], OutChannels: shape[1], Groups: v.groups, Axes: v.axes(x, w.Shape()[2:]),
			X: op.Floats(x), W: op.Floats(w), Y: op.Floats(c.Out(0)), Bias: e.Bias, Residual: e.Residual, Clamp: e.Clamp,
			Kept: op.Either(c.IsReused(1), kept, nil), Reassociate: c.Reassociate,
		}
		if c.Followers != nil {
			conv.Then = c.Followers.AbsorbRest(c.Out(0))
		}
		conv.Run(c.Pool)
	})
	r.Scratch, r.Blocks, r.Kept = v.scratch, v.blocks, v.filterPadding
	return r
}

// asProduct returns the matrices whose product is the node's convolution: the weights of each
// group, and a column for each window.
func asProduct(c *op.Call, v convolution) (weights, columns *tensor.Tensor) {
	x, w, shape := c.In(0), c.In(v.weight), c.OutShape(0)
	taps, in, out := tapsOf(v.axes(x, w.Shape()[2:]))
	planes, depth := shape[0]*x.Shape()[1], tensor.Count(w.Shape()[1:])
	columns = c.NewTensor(x.DType(), shape[0], v.groups, depth, out)
	clear(columns.Bytes())
	inPlanes := func(v strided.View, offset, stride int) strided.View {
		return strided.View{Offset: v.Offset + offset, Dims: slices.Concat([]int{planes}, v.Dims), Strides: slices.Concat([]int{stride}, v.Strides)}
	}
	for i, t := range taps {
		c.CopyView(columns, inPlanes(t.out, i*out, len(taps)*out), x, inPlanes(t.in, 0, in))
	}
	return w.Reshape(v.groups, shape[1]/v.groups, depth), columns
}

func bindConvTranspose(n op.Node) op.Rules {
	v, extra, target := convolutionOf(n, 1, 2), n.Ints("output_padding"), n.Ints("output_shape")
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
	r := v.rules(convType, func(c *op.Call) {
		x, w, out := c.In(0), c.In(1), c.Out(0)
		axes := make([]kernel.Axis, x.Rank()-2)
		for i := range axes {
			axes[i] = window(i, ir.ShapeOf(w.Shape()[2:]...), x.Shape()[2+i])
		}
		perGroup := w.Shape()[0] / v.groups
		columns := Multiply(c, Product{Alpha: 1, TransA: true},
			w.Reshape(v.groups, perGroup, tensor.Count(w.Shape()[1:])),
			x.Reshape(x.Shape()[0], v.groups, perGroup, tensor.Count(x.Shape()[2:])))
		if x.DType() == tensor.Float64 {
			overlapAdd(c, tensor.Data[float64](out), tensor.Data[float64](columns), axes)
		} else {
			overlapAdd(c, op.Floats(out), op.Floats(columns), axes)
		}
		Update(c, out, Plus, op.FromAxis(c.In(2), out, 1))
	})
	r.Infer = func(c *op.Inference) {
		c.Out[0].DType = convType(c)
		x, w, channels := v.operands(c)
		c.Out[0].Shape = append(ir.Shape{x[0], channels}, ir.UnknownShape(len(x)-2)...)
		for i, d := range x[2:] {
			first := window(i, w[2:], 1).In // and the size is affine in that of the input
			c.Out[0].Shape[2+i] = d.Sub(ir.Const(1)).Mul(ir.Const(window(i, w[2:], 2).In - first)).Add(ir.Const(first))
		}
	}
	r.Disputes = func(c *op.Inference, axis int) bool { // ONNX adds output_padding to the size that SAME asks for
		if axis < 2 || !v.same() || len(target) > 0 {
			return false
		}
		_, w, _ := v.operands(c)
		a := window(axis-2, w[2:], 1)
		return a.In != min(a.Stride, reach(a))+perAxis("output_padding", extra, axis-2, len(w)-2, 0)
	}
	r.Factors = func(c *op.Inference) []op.Factor {
		factors, extent := v.factors(c), c.Shape(v.weight)[2:]
		op.Attempt(func() {
			for i := range op.Either(len(target) == 0, extent, nil) {
				a := window(i, extent, 1)
				w := op.Window{Up: a.Stride, Down: 1, Before: reach(a) - a.Stride - a.PadBegin, After: a.PadBegin}
				factors = append(factors, c.Sliding(2+i, w))
			}
		})
		return factors
	}
	return r
}

// overlapAdd sums the windows in columns into the planes of dst.
func overlapAdd[T float32 | float64](c *op.Call, dst, columns []T, axes []kernel.Axis) {
	taps, plane, windows := tapsOf(axes)
	_, isSingle := any(dst).([]float32)
	c.Pool.For(len(dst)/max(plane, 1), op.RowGrain(len(taps)*windows), func(lo, hi int) {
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
