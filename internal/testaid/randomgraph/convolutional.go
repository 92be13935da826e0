package randomgraph

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Network is a model of pictures, whose input is x.
type Network struct {
	Model   *ir.Model
	Planned []int // a shape of x that it takes
}

// Shapes returns some of x to try: along an axis, every small size and a few larger ones. The network refuses
// those that are too small for its windows, or that its strides do not divide.
func (n Network) Shapes(random *rand.Rand, axis int) [][]int {
	shapes := [][]int{n.Planned}
	if n.Model.Graph.Inputs[0].Type.Shape[axis].IsConst() {
		return shapes
	}
	sizes := []int{1, 2, 3, 4, 5}
	for range 6 * min(axis, 1) {
		sizes = append(sizes, 6+random.IntN(4+3*len(sizes)))
	}
	for _, size := range sizes {
		shapes = append(shapes, slices.Replace(slices.Clone(n.Planned), axis, axis+1, size))
	}
	return shapes
}

// painter adds layers that are valid at the planned shape.
type painter struct {
	*ir.Builder
	random *rand.Rand
	facts  *ops.Facts
	failed bool
}

// Convolutional returns a network of windows in all their forms, resizes, statistics, attention and skip connections.
func Convolutional(random *rand.Rand) Network {
	planned, opset := []int{4, 4, 24 + random.IntN(17), 12 + random.IntN(9)}, []int{11, 13, 18, 21}[random.IntN(4)]
	shape := ir.Shape{ir.Symbol("batch"), ir.Const(4), ir.Symbol("height"), ir.Symbol("width")}
	if random.IntN(4) == 0 {
		shape = ir.ShapeOf(planned...)
	}
	g := &ir.Graph{Name: "network"}
	x := g.AddInput("x", ir.TensorType(tensor.Float32, shape...))
	p := &painter{Builder: ir.NewBuilder(g, opset), random: random}
	p.facts, _ = ops.Infer(g, map[string]ops.Fact{"x": {Type: ir.TensorType(tensor.Float32, ir.ShapeOf(planned...)...)}})
	p.Added = func(n *ir.Node) { p.failed = p.facts.Update(n) != nil || p.failed }
	earlier := []*ir.Value{x}
	for layers := 3 + random.IntN(7); len(earlier) <= layers; {
		p.failed = false
		y := p.layer(earlier[len(earlier)-1], earlier[random.IntN(len(earlier))])
		if sizes, ok := p.facts.Of(y).Shape.Ints(); !p.failed && ok && slices.Min(sizes[2:]) >= 3 && tensor.Count(sizes) < 1<<16 {
			earlier = append(earlier, y)
		}
	}
	g.Outputs = []*ir.Value{earlier[len(earlier)-1]}
	if tap := earlier[1+random.IntN(len(earlier)-1)]; tap != g.Outputs[0] {
		g.Outputs = append(g.Outputs, tap)
	}
	for _, v := range g.Outputs {
		v.Declare(ir.Type{DType: tensor.Float32, Shape: ir.UnknownShape(4)})
	}
	g.Prune()
	return Network{&ir.Model{IRVersion: 10, Opsets: []ir.Opset{{Version: opset}}, Graph: g}, planned}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// between returns so many numbers from least through most.
func (p *painter) between(count, least, most int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = least + p.random.IntN(most-least+1)
	}
	return numbers
}

func (p *painter) noise(shape ...int) *ir.Value {
	values := make([]float32, tensor.Count(shape))
	for i := range values {
		values[i] = float32(p.random.NormFloat64() / math.Sqrt(float64(tensor.Count(shape[1:]))))
	}
	return p.Weight("w", tensor.Constant(tensor.Of(values).Reshape(shape...)))
}

func (p *painter) channels(x *ir.Value) int {
	channels, _ := p.facts.Of(x).Shape[1].Int()
	return channels
}

// layer returns a new value from the latest. skip is an earlier one.
func (p *painter) layer(x, skip *ir.Value) *ir.Value {
	switch p.random.IntN(16) {
	case 0, 1, 2:
		return p.Op("Tanh", p.convolve("Conv", x))
	case 3:
		return p.convolve("ConvTranspose", x)
	case 4:
		return p.pool(x)
	case 5:
		return p.resize(x, p.Const(tensor.Of([]float32{1, 1, oneOf[float32](p.random, 2, 2, 3, 0.5, 1.5), oneOf[float32](p.random, 1, 2)})), nil)
	case 6:
		sizes := p.Concat(0, p.Slice(p.Op("Shape", x), 0, 0, 2), p.Slice(p.Op("Shape", skip), 0, 2, 4))
		return p.Concat(1, p.resize(x, p.Const(tensor.Of([]float32{})), sizes), skip)
	case 7:
		modes := []string{"constant", "reflect", "edge", "wrap"}[:min(p.Opset/19+3, 4)]
		pads := slices.Concat([]int{0, 0}, p.between(2, 0, 2), []int{0, 0}, p.between(2, 0, 2))
		return p.With("Pad", ir.Attrs("mode", oneOf(p.random, modes...)), x, p.Ints(pads...))
	case 8:
		return p.With(oneOf(p.random, "DepthToSpace", "SpaceToDepth"), ir.Attrs("blocksize", 2), x)
	case 9:
		same := p.With("Conv", ir.Attrs("pads", []int{1, 1, 1, 1}), x, p.noise(p.channels(x), p.channels(x), 3, 3))
		return p.Op("Add", x, same)
	case 10:
		return p.Op("Add", x, p.statistic(x))
	case 11, 12:
		return p.normalize(x)
	case 13:
		return p.Op("Slice", x, p.Ints(p.between(2, 0, 2)...), p.Ints(oneOf(p.random, -1, math.MaxInt64), -2), p.Ints(2, 3), p.Ints(p.between(2, 1, 2)...))
	case 14:
		return p.attend(x)
	}
	return p.Concat(1, p.Op("Relu", x), skip)
}

// window returns the attributes of one, and its kernel.
func (p *painter) window(mayDilate bool) ([]ir.Attr, []int) {
	kernel := p.between(2, 1, 4)
	attrs := ir.Attrs("kernel_shape", kernel, "strides", p.between(2, 1, oneOf(p.random, 1, 2, 3)))
	if p.random.IntN(4) == 0 {
		strides := []int{1 + p.random.IntN(kernel[0]), 1} // runtimes differ where a stride passes the kernel
		return ir.Attrs("kernel_shape", kernel, "strides", strides, "auto_pad", oneOf(p.random, "SAME_UPPER", "SAME_LOWER", "VALID")), kernel
	}
	if mayDilate {
		attrs = append(attrs, ir.Attrs("dilations", p.between(2, 1, oneOf(p.random, 1, 3)))...)
	}
	pads := make([]int, 4)
	for i := range pads {
		pads[i] = p.random.IntN(kernel[i%2])
	}
	return append(attrs, ir.Attrs("pads", pads)...), kernel
}

func (p *painter) convolve(operator string, x *ir.Value) *ir.Value {
	attrs, kernel := p.window(true)
	groups := oneOf(p.random, 1, 1, 2-p.channels(x)%2)
	weight := p.noise(4, p.channels(x)/groups, kernel[0], kernel[1])
	if operator == "ConvTranspose" {
		weight = p.noise(p.channels(x), 4/groups, kernel[0], kernel[1])
	}
	return p.With(operator, append(attrs, ir.Attrs("group", groups)...), x, weight, p.noise(4))
}

func (p *painter) pool(x *ir.Value) *ir.Value {
	attrs, _ := p.window(false)
	attrs = append(attrs, ir.Attrs("ceil_mode", p.random.IntN(2))...)
	if p.random.IntN(2) == 0 {
		return p.With("MaxPool", attrs, x)
	}
	return p.With("AveragePool", append(attrs, ir.Attrs("count_include_pad", p.random.IntN(2))...), x)
}

func (p *painter) resize(x, scales, sizes *ir.Value) *ir.Value {
	attrs := ir.Attrs(
		"mode", oneOf(p.random, "nearest", "linear", "linear", "cubic"),
		"coordinate_transformation_mode", oneOf(p.random, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
		"nearest_mode", oneOf(p.random, "floor", "round_prefer_floor", "ceil"))
	if none := p.Const(tensor.Of([]float32{})); sizes == nil {
		return p.With("Resize", attrs, x, none, scales)
	} else if p.Opset < 13 {
		return p.With("Resize", attrs, x, none, scales, sizes)
	}
	return p.With("Resize", attrs, x, nil, nil, sizes)
}

func (p *painter) statistic(x *ir.Value) *ir.Value {
	if p.random.IntN(2) == 0 {
		return p.Op(oneOf(p.random, "GlobalAveragePool", "GlobalMaxPool"), x)
	}
	operator := oneOf(p.random, "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSum")
	return p.Op("Tanh", p.Reduce(operator, x, true, oneOf(p.random, []int{2}, []int{2, 3}, []int{0, 2, 3}, []int{0})...))
}

// normalize has a large epsilon, so that a picture of one row does not blow rounding up.
func (p *painter) normalize(x *ir.Value) *ir.Value {
	channels, epsilon := p.channels(x), ir.Attrs("epsilon", float32(0.1))
	groups := 2 - channels%2
	switch kind := p.random.IntN(4); {
	case kind == 0:
		grouped := p.With("InstanceNormalization", epsilon, p.Reshape(x, 0, groups, -1), p.noise(groups), p.noise(groups))
		return p.Op("Reshape", grouped, p.Op("Shape", x))
	case kind == 1 && p.Opset >= 21:
		return p.With("GroupNormalization", append(epsilon, ir.Attrs("num_groups", groups)...), x, p.noise(channels), p.noise(channels))
	case kind == 2 && p.Opset >= 17:
		return p.With("LayerNormalization", append(epsilon, ir.Attrs("axis", 1+p.random.IntN(3))...), x, p.noise(1), p.noise(1))
	}
	return p.With("InstanceNormalization", epsilon, x, p.noise(channels), p.noise(channels))
}

// attend lets each pixel attend to all.
func (p *painter) attend(x *ir.Value) *ir.Value {
	if pixels, _ := p.facts.Of(x).Shape[2:].Count().Int(); pixels > 200 {
		return p.pool(x)
	}
	keys := p.Reshape(x, 0, p.channels(x), -1)
	values := p.Transpose(keys, 0, 2, 1)
	scores := p.With("Softmax", ir.Attrs("axis", 2), p.Op("MatMul", p.Op("Tanh", values), keys))
	return p.Op("Reshape", p.Transpose(p.Op("MatMul", scores, values), 0, 2, 1), p.Op("Shape", x))
}
