package transform

import (
	"fmt"
	"slices"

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

// layout says how a tensor lies on devices. Along its axis it is Outer runs, each of which is cut
// at the bounds.
type layout struct {
	ops.Along
	bounds  []int // from 0 to the length of a run
	devices []int // one less than bounds
}

type pieces struct {
	layout
	values []*ir.Value
}

// Shard is a piece of a weight of the source: from Start up to End in each of Runs equal runs of an
// axis. Runs is more than 1 for a fused weight, as of Q, K and V. If those differ in length, there
// is a Shard for each, and all have one Name.
type Shard struct {
	Weight string `json:"weight"`
	Name   string `json:"name"`
	Device int    `json:"device"`
	Axis   int    `json:"axis"`
	Runs   int    `json:"runs"`
	Start  int    `json:"start"`
	End    int    `json:"end"`
	Bytes  int    `json:"bytes"`
}

func (r *rewriter) of(v *ir.Value) *forms {
	if r.forms[v] == nil {
		r.forms[v] = &forms{copies: map[int]*ir.Value{}}
	}
	return r.forms[v]
}

// layoutOf returns how a split that runs along v lays it out.
func (r *rewriter) layoutOf(v *ir.Value, along ops.Along, split partition.Split) layout {
	length, _ := r.source.Facts.Of(v).Shape[along.Axis].Int()
	l, step := layout{Along: along, bounds: []int{0}}, length/along.Outer/split.Steps
	for i, share := range split.Shares {
		l.bounds, l.devices = append(l.bounds, l.bounds[i]+share.Steps*step), append(l.devices, share.Device)
	}
	return l
}

func (l layout) run() int { return l.bounds[len(l.devices)] }

// length is that of a part along the axis.
func (l layout) length(part int) int { return l.Outer * (l.bounds[part+1] - l.bounds[part]) }

// spans are where each run of a part starts and ends along the axis.
func (l layout) spans(part int) [][2]int {
	start, end := l.bounds[part], l.bounds[part+1]
	spans := [][2]int{{start * (l.Lead + 1), end * (l.Lead + 1)}}
	for run := l.Lead + 1; run < l.Outer; run++ {
		spans = append(spans, [2]int{run*l.run() + start, run*l.run() + end})
	}
	return spans
}

// indices are the positions along the axis that a part has.
func (l layout) indices(part int) []int32 {
	var indices []int32
	for _, span := range l.spans(part) {
		for i := span[0]; i < span[1]; i++ {
			indices = append(indices, int32(i))
		}
	}
	return indices
}

// whole returns all of v, for a node on a device. An omitted v is nil.
func (r *rewriter) whole(v *ir.Value, device int) *ir.Value {
	if v == nil {
		return nil
	}
	f := r.of(v)
	if r.recomputed(v.Producer()) {
		r.recompute(v, device)
		return f.copies[device]
	}
	if f.whole == nil {
		f.whole = f.pending(device)
		takeName(f.whole, v)
	}
	return f.whole
}

// setPieces records that v was made in pieces.
func (r *rewriter) setPieces(v *ir.Value, p pieces) {
	f := r.of(v)
	f.pieces, f.lastDevice = append(f.pieces, p), p.devices[len(p.devices)-1]
	f.sample, f.axis, f.shortfall = p.values[0], p.Axis, p.Outer*p.run()-p.length(0)
	f.pending = func(device int) *ir.Value {
		b := r.on(device, v.Name)
		joined := b.Concat(p.Axis, p.values...)
		if p.Outer == 1 {
			return joined
		}
		order, at := make([]int32, p.Outer*p.run()), int32(0)
		for part := range p.values {
			for _, index := range p.indices(part) {
				order[index], at = at, at+1
			}
		}
		return b.Gather(joined, b.Const(tensor.Of(order)), p.Axis)
	}
}

// inPieces returns v as a split that runs along it needs it.
func (r *rewriter) inPieces(v *ir.Value, along ops.Along, split partition.Split) []*ir.Value {
	f, l := r.of(v), r.layoutOf(v, along, split)
	find := func() int {
		return slices.IndexFunc(f.pieces, func(p pieces) bool {
			return p.Along == along && slices.Equal(p.bounds, l.bounds) && slices.Equal(p.devices, l.devices)
		})
	}
	if view, ok := r.views.Cut(v, along); ok && find() < 0 {
		n := view.Node
		for i, values := range r.parts(member{view, split}) {
			if out := n.Output(i); out != nil {
				r.of(out).pieces = append(r.of(out).pieces, pieces{r.layoutOf(out, view.Out(i), split), values})
			}
		}
	}
	if i := find(); i >= 0 {
		return f.pieces[i].values
	}
	p := pieces{layout: l}
	for part := range l.devices {
		if v.Constant() != nil && l.Lead > 0 {
			p.values = append(p.values, r.unevenShard(v, l, part))
		} else if v.Constant() != nil {
			p.values = append(p.values, r.shard(v, l, part))
		} else {
			p.values = append(p.values, r.slice(v, l, part))
		}
	}
	f.pieces = append(f.pieces, p)
	return p.values
}

// shard cuts a weight as it is stored. Nothing is read until the shard is written.
func (r *rewriter) shard(v *ir.Value, l layout, part int) *ir.Value {
	w := v.Constant()
	shape := slices.Clone(w.Shape())
	runs := w.Reshape(slices.Concat(shape[:l.Axis], []int{l.Outer, l.run()}, shape[l.Axis+1:])...)
	shape[l.Axis] = l.length(part)
	start, end := l.bounds[part], l.bounds[part+1]
	shard := r.b.Weight(fmt.Sprintf("%s/part%d", v.Name, part), runs.Slice(l.Axis+1, start, end).Reshape(shape...))
	r.Shards = append(r.Shards, Shard{v.Name, shard.Name, l.devices[part], l.Axis, l.Outer, start, end, shard.Weight.Size()})
	return shard
}

// unevenShard is shard for runs of unequal length, which no strided view can pick.
func (r *rewriter) unevenShard(v *ir.Value, l layout, part int) *ir.Value {
	w, spans := v.Constant(), l.spans(part)
	shape := slices.Clone(w.Shape())
	shape[l.Axis] = l.length(part)
	shard := r.b.Weight(fmt.Sprintf("%s/part%d", v.Name, part), tensor.Computed(w.DType(), shape, func() *tensor.Tensor {
		defer w.Release()
		joined, width := tensor.New(w.DType(), shape...), tensor.Count(shape[l.Axis+1:])*w.DType().Width()
		at := 0
		for _, span := range spans {
			run, length := w.Slice(l.Axis, span[0], span[1]).Load().Bytes(), (span[1]-span[0])*width
			for row := range tensor.Count(shape[:l.Axis]) {
				copy(joined.Bytes()[row*shape[l.Axis]*width+at:], run[row*length:][:length])
			}
			at += length
		}
		return joined
	}))
	for _, span := range spans {
		r.Shards = append(r.Shards, Shard{v.Name, shard.Name, l.devices[part], l.Axis, 1, span[0], span[1], w.Slice(l.Axis, span[0], span[1]).Size()})
	}
	return shard
}

// slice cuts a piece from a whole value where that lies, so that only the piece travels.
func (r *rewriter) slice(v *ir.Value, l layout, part int) *ir.Value {
	device := l.devices[0]
	if r.recomputed(v.Producer()) {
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

func (r *rewriter) readsShapeOfParts(n *ir.Node) bool {
	if !n.Is("Shape") || n.Output(0) == nil {
		return false
	}
	f := r.of(n.Input(0))
	return f.sample != nil && f.whole == nil && r.Facts.Of(f.sample).Shape != nil
}

// shapeFromPart does the work of a Shape node on one part, which saves joining them all.
func (r *rewriter) shapeFromPart(n *ir.Node, device int) *ir.Value {
	f := r.of(n.Input(0))
	rank := len(r.Facts.Of(f.sample).Shape)
	shape := r.on(r.Device[f.sample.Producer()], n.Label()).Op("Shape", f.sample)
	b := r.on(device, n.Label())
	if f.shortfall > 0 {
		missing := make([]int, rank)
		missing[f.axis] = f.shortfall
		shape = b.Op("Add", shape, b.Ints(missing...))
	}
	if len(n.Attrs) > 0 {
		shape = b.Slice(shape, 0, ir.AttrOr(n, "start", 0), ir.AttrOr(n, "end", rank))
	}
	return shape
}
