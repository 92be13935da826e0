package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// factors has a loop for each axis that keeps its size. One that grows by a whole number has a window, and of any
// other a tile can pick its own rows from the whole input.
func (r *resize) factors(c *op.Inference) (factors []op.Factor) {
	shape, scales := r.target(c)
	sized := c.Given(r.sizes)
	if r.coordinates == "tf_crop_and_resize" || sized && r.aspect != "stretch" {
		return nil
	}
	shifts := r.coordinates == "tf_half_pixel_for_nn" // even at a scale of 1, in some runtimes
	for axis, d := range c.Shape(0) {
		times, whole := int(scales[axis]), scales[axis] == float32(int(scales[axis]))
		if sized {
			times, whole = shape[axis].Div(d).Int()
			whole = whole && d.Times(times).Same(shape[axis])
		}
		f := c.Along(axis)
		switch {
		case whole && times == 1:
			f.TilesOnly = sized
		case whole && times > 1 && r.coordinates != "align_corners":
			f.Window = &op.Window{Up: times, Down: 1, Before: times * r.reach(), After: times * r.reach()}
		case r.mode != "cubic" && !r.antialias && !shifts && c.Node.Opset >= 11 && (r.mode == "nearest" || c.In[0].DType.IsFloat()):
			f.In[0] = op.Along{}
		default:
			continue
		}
		if sized {
			f.Spelled = []int{r.sizes}
		}
		factors = append(factors, f)
	}
	return factors
}

// reach returns how far from the position that it lies in an enlarged position reads.
func (r *resize) reach() int {
	centred := r.coordinates != "asymmetric" && r.coordinates != "tf_half_pixel_for_nn"
	down := r.rounding == "floor" || r.rounding == "by scale"
	switch {
	case r.mode == "cubic":
		return 2
	case r.mode == "nearest" && op.Either(centred, !down && r.rounding != "ceil", down):
		return 0
	}
	return 1
}

func (r *resize) adapt(p *op.Part) {
	if p.Tile == nil {
		return
	}
	if !p.Factor.In[0].Cuts() {
		r.resample(p)
	}
	if p.Factor.Spelled != nil {
		p.Inputs[r.sizes] = p.Tile.Sizes(r.listed(p.Tile.Shape)...)
	}
}

// listed returns the sizes of the axes that the node names.
func (r *resize) listed(shape ir.Shape) (sizes ir.Shape) {
	for _, axis := range op.ListedAxes(r.axes, len(shape)) {
		sizes = append(sizes, shape[axis])
	}
	return sizes
}

// resample resizes the loop's axis by lookups, and leaves the others to the operator. Where each position comes
// from is asked of the operator itself, which resizes the numbers of the rows. So no runtime rounds otherwise.
func (r *resize) resample(p *op.Part) {
	b, x, in, axis := p.Builder, p.Inputs[0], p.Whole.Shape(0), p.Factor.Out[0].Axis
	ones := slices.Repeat(ir.Shape{ir.Const(1)}, len(in))
	operands := slices.Clone(p.Inputs)
	if p.Factor.Spelled != nil {
		operands[r.sizes] = p.Tile.Sizes(r.listed(ones.With(axis, p.Whole.Out[0].Shape[axis]))...)
	} else {
		others := tensor.Values[float32](p.Whole.Value(r.scales))
		own, at := slices.Repeat([]float32{1}, len(others)), slices.Index(op.ListedAxes(r.axes, len(in)), axis)
		own[at], others[at] = others[at], 1
		operands[r.scales], p.Inputs[r.scales] = b.Const(tensor.Of(own)), b.Const(tensor.Of(others))
	}
	number := func(x float64) *ir.Value { return b.Scalar(tensor.Float32, x) }
	resized := func(rows *ir.Value) *ir.Value {
		operands[0] = b.Op("Reshape", rows, p.Tile.Sizes(ones.With(axis, in[axis])...))
		all := b.Reshape(b.With("Resize", p.Node.Attrs, operands...), -1)
		return b.Op("Slice", all, p.Tile.Sizes(p.Tile.Start), p.Tile.Sizes(p.Tile.End))
	}
	length := b.Cast(b.Squeeze(p.Tile.Sizes(in[axis]), 0), tensor.Float32)
	rows := b.Op("Range", number(0), length, number(1))
	places, last := resized(rows), b.Op("Sub", length, number(1))
	pick := func(rows *ir.Value) *ir.Value { return b.Gather(x, b.Cast(rows, tensor.Int64), axis) }
	if r.mode == "nearest" {
		p.Inputs[0] = pick(places)
		return
	}
	// Each position lies between an even row and an odd one. The weight of the odd one is exact if the rows are 0 and 1.
	evenUpTo := func(v *ir.Value) *ir.Value { return b.Op("Mul", b.Op("Floor", b.Op("Div", v, number(2))), number(2)) }
	even, odd := evenUpTo(b.Op("Add", places, number(1))), b.Op("Add", evenUpTo(places), number(1))
	share := b.Reshape(resized(b.Op("Sub", rows, evenUpTo(rows))), op.WithTrailingOnes([]int{-1}, len(in)-axis)...)
	weighted := func(rows, weight *ir.Value) *ir.Value {
		if dtype := p.Whole.In[0].DType; dtype != tensor.Float32 {
			weight = b.Cast(weight, dtype)
		}
		return b.Op("Mul", pick(b.Op("Min", rows, last)), weight)
	}
	p.Inputs[0] = b.Op("Add", weighted(even, b.Op("Sub", number(1), share)), weighted(odd, share))
}
