package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Shard is a piece of a weight of the source: from Start up to End in each of Runs equal runs of an
// axis. Runs is more than 1 for a fused weight, as of Q, K and V. If those differ in length, there
// is a Shard for each, and all have one Name.
type Shard struct {
	Weight string
	Name   string
	Device int
	Axis   int
	Runs   int
	Start  int
	End    int
	Bytes  int
}

// shard cuts a part from a weight as it is stored. Nothing is read until the shard is written.
func (r *rewriter) shard(v *ir.Value, l *program.Sharding, part int) *ir.Value {
	w, name := v.Constant(), r.b.Names.Fresh(partName(v.Name, part))
	shape := slices.Clone(w.Shape())
	shape[l.Axis] = l.Length(part)
	record := func(runs int, s program.Range, bytes int) {
		r.Shards = append(r.Shards, Shard{
			Weight: v.Name, Name: name, Device: l.Devices[part], Axis: l.Axis, Runs: runs, Start: s.Start, End: s.End, Bytes: bytes,
		})
	}
	if l.Lead > 0 { // no strided view can pick runs of unequal length
		for _, s := range l.Ranges(part) {
			record(1, s, w.Slice(l.Axis, s.Start, s.End).Size())
		}
		return r.Graph.AddInitializer(name, joinRanges(w, l.Axis, l.Ranges(part), shape))
	}
	runs := w.Reshape(slices.Concat(shape[:l.Axis], []int{l.Outer, l.Run()}, shape[l.Axis+1:])...)
	own := program.Range{Start: l.Bounds[part], End: l.Bounds[part+1]}
	shard := runs.Slice(l.Axis+1, own.Start, own.End).Reshape(shape...)
	record(l.Outer, own, shard.Size())
	return r.Graph.AddInitializer(name, shard)
}

// joinRanges returns some ranges of a weight side by side along their axis, which gives the shape.
func joinRanges(w *tensor.Weight, axis int, ranges []program.Range, shape []int) *tensor.Weight {
	return tensor.Computed(w.DType(), shape, func() *tensor.Tensor {
		defer w.Release()
		joined, width := tensor.New(w.DType(), shape...), tensor.Count(shape[axis+1:])*w.DType().Width()
		at := 0
		for _, s := range ranges {
			run, length := w.Slice(axis, s.Start, s.End).Load().Bytes(), (s.End-s.Start)*width
			for row := range tensor.Count(shape[:axis]) {
				copy(joined.Bytes()[row*shape[axis]*width+at:], run[row*length:][:length])
			}
			at += length
		}
		return joined
	})
}
