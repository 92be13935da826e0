package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// forms are the ways in which the new graph has a value of the source so far.
type forms struct {
	whole  *ir.Value
	copies map[int]*ir.Value // by device, of a recomputed value
	pieces []pieces          // if the value was made in pieces, those come first

	// pending joins the value on a device, if it is yet to be made from parts.
	pending    func(device int) *ir.Value
	lastDevice int // that has one of those parts

	// turned joins the value as a sparse product reads it, if one made it.
	turned func(device int) turned

	// sample is a part with the value's shape, but for shortfall along an axis.
	sample          *ir.Value
	axis, shortfall int
}

func (r *rewriter) formsOf(v *ir.Value) *forms {
	f := r.forms[v]
	if f == nil {
		f = new(forms)
		r.forms[v] = f
	}
	return f
}

func (f *forms) setCopy(device int, v *ir.Value) {
	if f.copies == nil {
		f.copies = map[int]*ir.Value{}
	}
	f.copies[device] = v
}

// piecesIn returns the value's pieces in a layout, or nil if it has none yet.
func (f *forms) piecesIn(l layout) []*ir.Value {
	for _, p := range f.pieces {
		if p.equal(l) {
			return p.values
		}
	}
	return nil
}

// setPending records that v lies in parts, the last of them on lastDevice, and that join makes it whole.
func (r *rewriter) setPending(v *ir.Value, lastDevice int, join func(device int) *ir.Value) *forms {
	f := r.formsOf(v)
	f.lastDevice, f.pending = lastDevice, join
	return f
}

// setPieces records that v was made in pieces.
func (r *rewriter) setPieces(v *ir.Value, p pieces) {
	f := r.setPending(v, p.lastDevice(), func(device int) *ir.Value {
		b := r.on(device, v.Name)
		joined := b.Concat(p.Axis, p.values...)
		if p.Outer == 1 {
			return joined
		}
		return b.Gather(joined, b.Const(tensor.Of(p.order())), p.Axis)
	})
	f.pieces = append(f.pieces, p)
	f.sample, f.axis, f.shortfall = p.values[0], p.Axis, p.Outer*p.run()-p.length(0)
}

// whole returns all of v, for a node on a device. An omitted v is nil.
func (r *rewriter) whole(v *ir.Value, device int) *ir.Value {
	if v == nil {
		return nil
	}
	f := r.formsOf(v)
	if r.isRecomputed(v) {
		if f.copies[device] == nil {
			r.recompute(v, device)
		}
		return f.copies[device]
	}
	if f.whole == nil {
		f.whole = f.pending(device)
		takeName(f.whole, v)
	}
	return f.whole
}

// inPieces returns v as a split that runs along it needs it.
func (r *rewriter) inPieces(v *ir.Value, along ops.Along, split partition.Split) []*ir.Value {
	f, l := r.formsOf(v), r.layoutOf(v, along, split)
	if f.piecesIn(l) == nil {
		if view, ok := r.views.Cut(v, along); ok {
			r.cutView(member{view, split})
		}
	}
	if values := f.piecesIn(l); values != nil {
		return values
	}
	cut := r.slice
	if v.Constant() != nil {
		cut = r.shard
	}
	values := make([]*ir.Value, len(l.devices))
	for part := range values {
		values[part] = cut(v, l, part)
	}
	f.pieces = append(f.pieces, pieces{l, values})
	return values
}

// cutView makes the results of a node that computes from weights alone in pieces, from pieces of those.
func (r *rewriter) cutView(m member) {
	for i, values := range r.parts(m) {
		if v := m.Node.Output(i); v != nil {
			f := r.formsOf(v)
			f.pieces = append(f.pieces, pieces{r.layoutOf(v, m.Out(i), m.split), values})
		}
	}
}

// slice cuts a piece from a whole value where that lies, so that only the piece travels.
func (r *rewriter) slice(v *ir.Value, l layout, part int) *ir.Value {
	device := l.devices[0]
	if r.isRecomputed(v) {
		device = l.devices[part]
	}
	whole, b := r.beside(v, device)
	if l.Outer == 1 {
		return b.Slice(whole, l.Axis, l.bounds[part], l.bounds[part+1])
	}
	return b.Gather(whole, b.Const(tensor.Of(l.indices(part))), l.Axis)
}

// beside returns all of v, and the builder set to where it lies: on the given device if it has none yet.
func (r *rewriter) beside(v *ir.Value, device int) (*ir.Value, *ir.Builder) {
	whole := r.whole(v, device)
	if home, ok := r.Device[whole.Producer()]; ok {
		device = home
	}
	return whole, r.on(device, v.Name)
}
