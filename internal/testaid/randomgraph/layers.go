package randomgraph

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// layers applies so many random layers to x.
func (s *scope) layers(x activation, count int) activation {
	kinds := []struct {
		since int // the opset that it needs
		add   func(activation) activation
	}{
		{7, s.dense}, {7, s.dense}, {7, s.tied}, {7, s.feedForward}, {7, s.attention}, {7, s.convolution}, {7, s.leftProduct},
		{7, s.reduction}, {7, s.normalization}, {7, s.residual}, {7, s.halves}, {7, s.reshaped}, {7, s.vendor}, {7, s.deadEnd},
		{7, s.branch}, {8, s.loop}, {9, s.scan}, {11, s.sequence}, {11, s.picked}, {15, s.optional}, {15, s.call}, {15, s.call},
	}
	s.visible = append(s.visible, x)
	for count > 0 {
		if kind := pick(s.generator, kinds...); s.opset >= kind.since {
			x, count = kind.add(x), count-1
			s.visible = append(s.visible, x)
		}
	}
	return x
}

// shaped returns the sizes of x's batch and time, as exporters compute them, and then the given ones.
func (s *scope) shaped(x activation, rest ...int) *ir.Value {
	return s.Concat(0, s.Slice(s.Op("Shape", x.Value), 0, 0, 2), s.Ints(rest...))
}

func (s *scope) linear(x activation, width int) activation {
	if s.oneIn(4) {
		flat, transposed := s.With("Flatten", ir.Attrs("axis", 2), x.Value), s.IntN(2)
		shape := [2]int{x.width, width}
		w := s.matrix(shape[transposed], shape[1-transposed])
		y := s.With("Gemm", ir.Attrs("transB", transposed, "alpha", float32(0.75), "beta", float32(2)), flat, w, s.vector(width))
		return activation{s.Op("Reshape", y, s.shaped(x, width)), width}
	}
	y := s.Op("MatMul", x.Value, s.matrix(x.width, width))
	if s.oneIn(2) {
		y = s.Op("Add", y, s.vector(width))
	}
	return activation{y, width}
}

// fitted returns x at a width.
func (s *scope) fitted(x activation, width int) activation {
	if x.width == width {
		return x
	}
	return s.linear(x, width)
}

func (s *scope) activate(x activation) activation {
	if s.opset >= 11 && s.oneIn(6) {
		return activation{s.Op("Clip", x.Value, nil, s.Scalar(tensor.Float32, 1)), x.width}
	}
	return activation{s.Op(pick(s.generator, "Relu", "Tanh", "Sigmoid", "Neg", "Identity"), x.Value), x.width}
}

func (s *scope) dense(x activation) activation { return s.activate(s.linear(x, s.width())) }

// tied multiplies by the transpose of an earlier weight, such as the table of the embedding.
func (s *scope) tied(x activation) activation {
	if len(s.weights) == 0 {
		return x
	}
	w := s.weights[0]
	return activation{s.Op("MatMul", s.fitted(x, w.columns).Value, s.Transpose(w.Value, 1, 0)), w.rows}
}

func (s *scope) feedForward(x activation) activation {
	hidden := s.activate(s.linear(x, 2*s.width()))
	if s.oneIn(2) {
		hidden.Value = s.Op("Mul", hidden.Value, s.linear(x, hidden.width).Value)
	}
	return activation{s.Op("Add", x.Value, s.linear(hidden, x.width).Value), x.width}
}

// parts cuts x into equal parts of its width.
func (s *scope) parts(x activation, count int) []*ir.Value {
	attrs := ir.Attrs("axis", 2)
	if s.opset >= 18 {
		attrs = append(attrs, ir.Attr{Name: "num_outputs", Value: count})
	}
	return slices.Clone(s.Multi("Split", attrs, count, x.Value))
}

func (s *scope) attention(x activation) activation {
	heads, size := pick(s.generator, 1, 2, 3, 4, 6), pick(s.generator, 4, 8)
	var qkv []*ir.Value
	if s.oneIn(2) {
		qkv = s.parts(s.linear(x, 3*heads*size), 3)
	}
	for len(qkv) < 3 {
		qkv = append(qkv, s.linear(x, heads*size).Value)
	}
	reshape := func(v *ir.Value, rest ...int) *ir.Value {
		if s.oneIn(2) {
			return s.Reshape(v, append([]int{0, 0}, rest...)...)
		}
		return s.Op("Reshape", v, s.shaped(pick(s.generator, x, activation{Value: v}), rest...))
	}
	for i, perm := range [][]int{{0, 2, 1, 3}, {0, 2, 3, 1}, {0, 2, 1, 3}} {
		qkv[i] = s.Transpose(reshape(qkv[i], pick(s.generator, heads, -1), size), perm...)
	}
	scores := s.Op("Div", s.Op("MatMul", qkv[0], qkv[1]), s.Scalar(tensor.Float32, math.Sqrt(float64(size))))
	mixed := s.Transpose(s.Op("MatMul", s.With("Softmax", ir.Attrs("axis", 3), scores), qkv[2]), 0, 2, 1, 3)
	return s.linear(activation{reshape(mixed, pick(s.generator, heads*size, -1)), heads * size}, x.width)
}

func (s *scope) convolution(x activation) activation {
	v, width := s.Transpose(x.Value, 0, 2, 1), x.width
	for range 1 + s.IntN(2) {
		groups := pick(s.generator, 1, 1, 2, 4, width)
		if width%groups != 0 {
			groups = 1
		}
		in := width / groups
		width = groups * (1 + s.width()/groups)
		inputs := []*ir.Value{v, s.store(s.normal(1/math.Sqrt(float64(3*in)), width, in, 3))}
		if s.oneIn(2) {
			inputs = append(inputs, s.vector(width))
		}
		v = s.With("Conv", ir.Attrs("group", groups, "pads", []int{2, 0}), inputs...)
		if s.oneIn(2) {
			v = s.Op("BatchNormalization", v, s.vector(width), s.vector(width), s.vector(width), s.Op("Exp", s.vector(width)))
		}
		if s.oneIn(3) {
			v = s.With(pick(s.generator, "MaxPool", "AveragePool"), ir.Attrs("kernel_shape", []int{3}, "pads", []int{1, 1}), v)
		}
	}
	return activation{s.Transpose(v, 0, 2, 1), width}
}

func (s *scope) leftProduct(x activation) activation {
	width := s.width()
	return activation{s.Transpose(s.Op("MatMul", s.matrix(width, x.width), s.Transpose(x.Value, 0, 2, 1)), 0, 2, 1), width}
}

func (s *scope) reduction(x activation) activation {
	op := pick(s.generator, "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp")
	axes, keep := pick(s.generator, []int{2}, []int{2}, []int{1}, []int{1, 2}), s.oneIn(2)
	reduced := s.Reduce(op, s.linear(x, s.width()).Value, keep, axes...)
	if !keep {
		reduced = s.Unsqueeze(reduced, axes...)
	}
	if len(axes) == 1 && axes[0] == 1 {
		reduced = s.Reduce("ReduceMean", reduced, true, 2)
	}
	return activation{s.Op("Add", x.Value, s.Op("Softsign", reduced)), x.width}
}

func (s *scope) normalization(x activation) activation {
	if s.opset >= 17 && s.oneIn(2) {
		return activation{s.Op("LayerNormalization", x.Value, s.vector(x.width), s.vector(x.width)), x.width}
	}
	x = s.linear(x, s.width())
	return activation{s.With(pick(s.generator, "Softmax", "LogSoftmax"), ir.Attrs("axis", 2), x.Value), x.width}
}

// residual joins x with any value in sight, which may lie in an outer graph.
func (s *scope) residual(x activation) activation {
	other := pick(s.generator, s.visible...)
	if s.oneIn(3) && x.width+other.width < 128 {
		return activation{s.Concat(2, x.Value, other.Value), x.width + other.width}
	}
	return activation{s.Op(pick(s.generator, "Add", "Mul", "Max"), x.Value, s.fitted(other, x.width).Value), x.width}
}

func (s *scope) halves(x activation) activation {
	width := s.width()
	both := s.linear(x, 2*width)
	if s.oneIn(2) {
		return activation{s.Slice(both.Value, 2, 1, width+1), width}
	}
	halves := s.parts(both, 2)
	if s.oneIn(3) {
		return activation{halves[1], width}
	}
	return activation{s.Op("Mul", halves[0], s.Op("Sigmoid", halves[1])), width}
}

// reshaped shuffles the channels.
func (s *scope) reshaped(x activation) activation {
	const groups, each = 4, 6
	turned := s.Transpose(s.Reshape(s.linear(x, groups*each).Value, 0, 0, groups, each), 0, 1, 3, 2)
	return activation{s.Op("Reshape", turned, s.shaped(x, -1)), groups * each}
}

// vendor applies an operator that ONNX Runtime has, and onnxsplit has not.
func (s *scope) vendor(x activation) activation {
	const domain = "com.microsoft"
	s.imports(domain)
	y := s.Add(&ir.Node{Domain: domain, Op: "Trilu", Opset: 1}, 1, x.Value)[0]
	if s.defines == nil && s.oneIn(2) {
		y.Declare(pick(s.generator, s.typeOf(x.width), ir.Type{DType: tensor.Float32, Shape: ir.UnknownShape(3)}))
		s.Graph.Described = append(s.Graph.Described, y)
	}
	return activation{y, x.width}
}

func (s *scope) deadEnd(x activation) activation {
	s.dense(x)
	return x
}

func (s *scope) sequence(x activation) activation {
	items := s.Op("SequenceConstruct", x.Value)
	items = s.Op("SequenceInsert", items, s.linear(s.dense(x), x.width).Value)
	if s.oneIn(2) {
		return activation{s.Op("SequenceAt", items, s.Scalar(tensor.Int64, -1)), x.width}
	}
	return activation{s.Reduce("ReduceMean", s.With("ConcatFromSequence", ir.Attrs("axis", 0, "new_axis", 1), items), false, 0), x.width}
}

func (s *scope) optional(x activation) activation {
	held := s.Op("Optional", x.Value)
	y := s.linear(s.dense(x), x.width)
	return activation{s.Op("Add", y.Value, s.Op("OptionalGetElement", held)), x.width}
}

// picked goes through a value whose shape depends on data: the rows for which a test holds, as it
// does for all.
func (s *scope) picked(x activation) activation {
	rows := s.With("Flatten", ir.Attrs("axis", 2), x.Value)
	holds := s.Op("Greater", s.Reduce("ReduceL1", rows, false, 1), s.Scalar(tensor.Float32, -1))
	width := s.width()
	y := s.Op("MatMul", s.With("Compress", ir.Attrs("axis", 0), rows, holds), s.matrix(x.width, width))
	return activation{s.Op("Reshape", y, s.shaped(x, width)), width}
}
