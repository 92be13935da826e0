package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(
		op.Record{Name: "Resize", Since: 10, Revised: []int{11, 13}, Inputs: 1, Bind: bindResize}.With(op.KeepsRank),
		op.Record{Name: "Upsample", Since: 1, Revised: []int{10}, Inputs: 1, Bind: bindResize},
	)
}

// resize holds the attributes of Resize, and of its forerunner Upsample.
type resize struct {
	mode, coordinates, rounding, aspect string
	axes                                []int
	antialias, excludeOutside           bool
	cubicA, extrapolation               float32

	fixedScales        []float32 // of an Upsample that has them as attributes
	roi, scales, sizes int       // the numbers of those inputs
}

// scaling is what happens to one axis.
type scaling struct {
	in, out    int
	scale      float32
	start, end float32 // of the region of interest
}

func bindResize(n op.Node) op.Rules {
	r := &resize{
		mode: n.OneOf("mode", "nearest", "linear", "cubic", "bilinear"),
		coordinates: n.OneOf("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
			"align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
		rounding:  n.OneOf("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
		aspect:    n.OneOf("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
		axes:      n.Ints("axes"),
		antialias: n.Flag("antialias", false), excludeOutside: n.Flag("exclude_outside", false),
		cubicA: n.Float("cubic_coeff_a", -0.75), extrapolation: n.Float("extrapolation_value", 0),
		roi: 1, scales: 2, sizes: 3,
	}
	if n.Opset < 11 || n.Op == "Upsample" {
		r.coordinates, r.rounding, r.scales = "asymmetric", "by scale", 1
	}
	if n.Opset < 7 {
		r.fixedScales = []float32{1, 1, op.Required[float32](n, "height_scale"), op.Required[float32](n, "width_scale")}
	} else if n.Opset < 9 {
		r.fixedScales = op.Required[[]float32](n, "scales")
	}
	if r.antialias && r.mode == "nearest" {
		op.Failf("antialias needs the mode linear or cubic")
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = ir.UnknownShape(len(c.Shape(0)))
			c.Out[0].Shape, _ = r.target(c)
		},
		Run:     r.run,
		Scratch: r.scratch,
		Factors: r.factors,
		Adapt:   r.adapt,
	}
}

// target returns the shape of the result, and each axis' scale if the sizes are constant.
func (r *resize) target(c *op.Inference) (shape ir.Shape, scales []float32) {
	in := c.Shape(0)
	shape, scales, axes := slices.Clone(in), slices.Repeat([]float32{1}, len(in)), op.ListedAxes(r.axes, len(in))
	if c.Given(r.sizes) {
		r.resizeTo(c.Dims(r.sizes), axes, shape, scales)
		return shape, scales
	}
	listed := r.fixedScales
	if c.Has(r.scales) {
		listed = tensor.Values[float32](c.Value(r.scales))
	}
	if len(listed) != len(axes) {
		op.Failf("it has no sizes, and %d scales for %d axes", len(listed), len(axes))
	}
	for i, axis := range axes {
		shape[axis], scales[axis] = scaledSize(in[axis], listed[i]), listed[i]
	}
	return shape, scales
}

func scaledSize(d ir.Dim, scale float32) ir.Dim {
	switch {
	case !(scale > 0 && scale < math.MaxInt32):
		op.Failf("it has a scale of %v", scale)
	case scale == float32(int(scale)):
		return d.Mul(ir.Const(int(scale)))
	case d.IsConst():
		return ir.Const(int(scale * float32(op.Size(d))))
	case scale < 1<<8 && scale*256 == float32(int(scale*256)): // such as a half, whose products are exact
		return d.Times(int(scale * 256)).FloorDiv(256)
	}
	return ir.Unknown
}

// resizeTo changes the input's shape and scales so that some axes have the given sizes, or come as
// near to them as keeping the aspect ratio allows.
func (r *resize) resizeTo(sizes ir.Shape, axes []int, shape ir.Shape, scales []float32) {
	if len(sizes) != len(axes) {
		op.Failf("it has %d sizes for %d axes", len(sizes), len(axes))
	}
	ratio := func(i int) float32 { return float32(op.Size(sizes[i])) / float32(op.Size(shape[axes[i]])) }
	if r.aspect == "stretch" {
		for i, axis := range axes {
			if sizes[i].IsConst() && shape[axis].IsConst() {
				scales[axis] = ratio(i)
			}
			shape[axis] = sizes[i]
		}
		return
	}
	scale := ratio(0)
	for i := range axes {
		scale = op.Either(r.aspect == "not_smaller", max(scale, ratio(i)), min(scale, ratio(i)))
	}
	for _, axis := range axes {
		scales[axis], shape[axis] = scale, ir.Const(int(math.Round(float64(scale*float32(op.Size(shape[axis]))))))
	}
}

// scalings returns what happens to each axis.
func (r *resize) scalings(c *op.Call) []scaling {
	in, shape := c.In(0).Shape(), c.OutShape(0)
	_, scales := r.target(c.Inferred())
	scalings := make([]scaling, len(in))
	for axis := range in {
		if in[axis] == 0 {
			op.Failf("it cannot make %v of an empty tensor", shape)
		}
		scalings[axis] = scaling{in[axis], shape[axis], scales[axis], 0, 1}
	}
	if r.coordinates == "tf_crop_and_resize" {
		roi, axes := op.Elements[float32](c, c.In(r.roi)), op.ListedAxes(r.axes, len(in))
		if len(roi) != 2*len(axes) {
			op.Failf("its roi has %d elements for %d axes", len(roi), len(axes))
		}
		for i, axis := range axes {
			scalings[axis].start, scalings[axis].end = roi[i], roi[len(axes)+i]
		}
	}
	return scalings
}

func (s scaling) unchanged() bool { return s.scale == 1 && s.start == 0 && s.end == 1 }

// origin returns where in the input an output position lies, and whether that is within the crop.
// It rounds to float32 at every step, since ties decide which element is nearest.
func (r *resize) origin(s scaling, position int) (at float64, inside bool) {
	x, last := float32(position), float32(s.in-1)
	switch mode := r.coordinates; {
	case s.unchanged():
	case mode == "asymmetric":
		x /= s.scale
	case mode == "tf_half_pixel_for_nn":
		x = (x + 0.5) / s.scale
	case mode == "tf_crop_and_resize":
		if s.out == 1 {
			x = 0.5 * (s.start + s.end) * last
		} else {
			x = float32(s.start*last) + x*(s.end-s.start)*last/float32(s.out-1)
		}
		return float64(x), x >= 0 && x <= last
	case s.out == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"):
		x = 0
	case mode == "align_corners":
		x = x * last / float32(s.out-1)
	case mode == "half_pixel_symmetric":
		x = float32(float32(s.in)/2*(1-float32(s.out)/(s.scale*float32(s.in)))) + (x+0.5)/s.scale - 0.5
	default:
		x = (x+0.5)/s.scale - 0.5
	}
	return float64(x), true
}

// nearest returns the input position that stands for x.
func (r *resize) nearest(s scaling, x float64) int {
	switch {
	case r.rounding == "round_prefer_floor":
		x = math.Ceil(x - 0.5)
	case r.rounding == "round_prefer_ceil":
		x = math.Floor(x + 0.5)
	case r.rounding == "ceil", r.rounding == "by scale" && s.scale < 1:
		x = math.Ceil(x)
	}
	return min(max(int(x), 0), s.in-1)
}

// taps returns the input positions that make up the value at x.
func (r *resize) taps(s scaling, x float64) (taps []kernel.Tap) {
	reach, weight, narrowing, total := 1.0, triangle, 1.0, 0.0
	if r.mode == "cubic" {
		reach, weight = 2, cubic(float64(r.cubicA))
	}
	if r.antialias {
		narrowing = min(float64(s.scale), 1)
	}
	for i := int(math.Floor(x-reach/narrowing)) + 1; float64(i) < x+reach/narrowing; i++ {
		if !r.excludeOutside || i >= 0 && i < s.in {
			w := weight((float64(i) - x) * narrowing)
			taps, total = append(taps, kernel.Tap{At: min(max(i, 0), s.in-1), Weight: w}), total+w
		}
	}
	for i := 0; (r.antialias || r.excludeOutside) && i < len(taps); i++ {
		taps[i].Weight /= total
	}
	return taps
}

func (r *resize) run(c *op.Call) {
	if tensor.Count(c.OutShape(0)) == 0 {
		c.Out(0)
		return
	}
	in, scalings := c.In(0), r.scalings(c)
	op.Afford(tensor.Count(c.OutShape(0)), in.DType().Width()) // before the tables, which grow with it
	// Interpolation goes by taps. Then sources picks the nearest elements, and blanks what is outside a crop.
	sources, taps, picks := make([][]int, in.Rank()), make([][][]kernel.Tap, in.Rank()), r.mode == "nearest"
	for axis, s := range scalings {
		sources[axis] = op.Scratch[int](s.out)
		if r.mode != "nearest" && !s.unchanged() {
			const bytesPerPosition = 256 // for its list of taps
			op.Afford(max(s.in, s.out), bytesPerPosition)
		}
		for i := range s.out {
			x, inside := r.origin(s, i)
			if sources[axis][i] = i; !inside {
				sources[axis][i], x, picks = op.None, 0, true
			} else if r.mode == "nearest" {
				sources[axis][i] = r.nearest(s, x)
			}
			if r.mode != "nearest" && !s.unchanged() {
				taps[axis] = append(taps[axis], r.taps(s, x))
			}
		}
	}
	if r.mode != "nearest" {
		in = interpolateTaps(c, in, taps)
	}
	if !picks {
		c.SetOut(0, in)
		return
	}
	var fill *tensor.Tensor
	if r.extrapolation != 0 {
		fill = tensor.FromValues(in.DType(), []float32{r.extrapolation})
	}
	remap(c, c.Out(0), in, sources, fill)
}
