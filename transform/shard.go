package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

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

// shard cuts a part from a weight as it is stored. Nothing is read until the shard is written.
func (r *rewriter) shard(v *ir.Value, l layout, part int) *ir.Value {
	w, name := v.Constant(), r.b.Names.Fresh(partName(v.Name, part))
	shape := slices.Clone(w.Shape())
	shape[l.Axis] = l.length(part)
	record := func(runs int, s span, bytes int) {
		r.Shards = append(r.Shards, Shard{
			Weight: v.Name, Name: name, Device: l.devices[part], Axis: l.Axis, Runs: runs, Start: s.start, End: s.end, Bytes: bytes,
		})
	}
	if l.Lead > 0 { // no strided view can pick runs of unequal length
		for _, s := range l.spans(part) {
			record(1, s, w.Slice(l.Axis, s.start, s.end).Size())
		}
		return r.Graph.AddInitializer(name, joinSpans(w, l.Axis, l.spans(part), shape))
	}
	runs := w.Reshape(slices.Concat(shape[:l.Axis], []int{l.Outer, l.run()}, shape[l.Axis+1:])...)
	own := span{l.bounds[part], l.bounds[part+1]}
	shard := runs.Slice(l.Axis+1, own.start, own.end).Reshape(shape...)
	record(l.Outer, own, shard.Size())
	return r.Graph.AddInitializer(name, shard)
}

// joinSpans returns some spans of a weight side by side along their axis, which gives the shape.
func joinSpans(w *tensor.Weight, axis int, spans []span, shape []int) *tensor.Weight {
	return tensor.Computed(w.DType(), shape, func() *tensor.Tensor {
		defer w.Release()
		joined, width := tensor.New(w.DType(), shape...), tensor.Count(shape[axis+1:])*w.DType().Width()
		at := 0
		for _, s := range spans {
			run, length := w.Slice(axis, s.start, s.end).Load().Bytes(), (s.end-s.start)*width
			for row := range tensor.Count(shape[:axis]) {
				copy(joined.Bytes()[row*shape[axis]*width+at:], run[row*length:][:length])
			}
			at += length
		}
		return joined
	})
}
