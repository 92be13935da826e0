package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The bounds of tiles follow from the shapes of the model's inputs. The host works them out, each once, before any
// device begins. On a device, a number that one stage hands to a much later one would keep all its outputs alive.

// maxOfIntegersSince is the opset from which Max takes integers.
const maxOfIntegersSince = 12

// sizes returns some dimensions as a vector of int64: a constant, or else computed on the host.
func (r *rewriter) sizes(dims ...ir.Dim) *ir.Value {
	if constants, ok := ir.Shape(dims).Ints(); ok {
		return r.b.Ints(constants...)
	}
	key := ""
	for _, d := range dims {
		key += d.Key() + ","
	}
	return r.onHost(key, func(b *ir.Builder) *ir.Value { return r.spell(b, dims) })
}

// number returns a size as a list of one float.
func (r *rewriter) number(d ir.Dim, dtype tensor.DType) *ir.Value {
	return r.onHost(dtype.String()+d.Key(), func(b *ir.Builder) *ir.Value { return b.Cast(r.sizes(d), dtype) })
}

func (r *rewriter) onHost(key string, build func(*ir.Builder) *ir.Value) *ir.Value {
	if r.sized[key] == nil {
		device, scope, derives := r.device, r.b.Scope, r.derives
		r.derives = false
		r.sized[key] = build(r.on(program.Host, "sizes"))
		r.derives = derives
		r.on(device, scope)
	}
	return r.sized[key]
}

// spell adds the arithmetic for some dimensions. It peels off one operation, and sizes shares what is left.
func (r *rewriter) spell(b *ir.Builder, dims []ir.Dim) *ir.Value {
	if len(dims) > 1 {
		var elements []*ir.Value
		for _, d := range dims {
			elements = append(elements, r.sizes(d))
		}
		return b.Concat(0, elements...)
	}
	d := dims[0]
	terms, plus := d.Terms()
	if len(terms) == 0 {
		r.fail("a bound of a tile is too long to work out")
		return b.Ints(0)
	}
	last := terms[len(terms)-1]
	product := ir.Const(1)
	for _, a := range last.Atoms {
		product = product.Mul(a.Dim())
	}
	switch rest := d.Sub(product.Times(last.Times)); {
	case plus != 0:
		return b.Op("Add", r.sizes(d.Sub(ir.Const(plus))), b.Ints(plus))
	case len(terms) > 1 && last.Times < 0:
		return b.Op("Sub", r.sizes(rest), r.sizes(product.Times(-last.Times)))
	case len(terms) > 1:
		return b.Op("Add", r.sizes(rest), r.sizes(product.Times(last.Times)))
	case last.Times != 1:
		return b.Op("Mul", r.sizes(product), b.Ints(last.Times))
	case len(last.Atoms) > 1:
		return b.Op("Mul", r.sizes(product.Div(last.Atoms[0].Dim())), r.sizes(last.Atoms[0].Dim()))
	}
	return r.spellAtom(b, last.Atoms[0])
}

func (r *rewriter) spellAtom(b *ir.Builder, a *ir.Atom) *ir.Value {
	switch {
	case a.Divisor > 0:
		return b.Op("Div", r.sizes(a.Of), b.Ints(a.Divisor))
	case !a.IsSymbol() && b.Opset >= maxOfIntegersSince:
		return b.Op("Max", r.sizes(a.Of), b.Ints(0))
	case !a.IsSymbol():
		return b.Op("Div", b.Op("Add", r.sizes(a.Of), b.Op("Abs", r.sizes(a.Of))), b.Ints(2))
	case r.plan.Sizes.Axes(a.Symbol) == nil:
		return r.sizes(r.plan.Sizes.Definition(a.Symbol))
	}
	var size *ir.Value
	for _, axis := range slices.Backward(r.plan.Sizes.Axes(a.Symbol)) {
		own := b.Gather(b.Op("Shape", r.given[axis.Value]), b.Ints(axis.Index), 0)
		if size != nil { // inputs that break their declaration make this fail, where tiles would not match
			own = b.Gather(own, b.Op("Abs", b.Op("Sub", own, size)), 0)
		}
		size = own
	}
	return size
}

// trim takes a stretch of an axis.
func (r *rewriter) trim(b *ir.Builder, x *ir.Value, axis int, start, end ir.Dim) *ir.Value {
	if bounds, ok := (ir.Shape{start, end}).Ints(); ok {
		return b.Slice(x, axis, bounds[0], bounds[1])
	}
	return b.Op("Slice", x, r.sizes(start), r.sizes(end), b.Ints(axis))
}

// shapeOfTile returns a whole value's shape, given that of a tile. It asks the tile only for sizes that the host lacks.
func (r *rewriter) shapeOfTile(b *ir.Builder, own *ir.Value, whole ir.Shape, axis int) *ir.Value {
	if r.plan.Sizes.Known(whole...) {
		return b.Op("Identity", r.sizes(whole...))
	}
	return b.Concat(0, b.Slice(own, 0, 0, axis), r.sizes(whole[axis]), b.Slice(own, 0, axis+1, len(whole)))
}
