package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// layout says how a tensor lies on devices. Along its axis it is Outer runs, each of which is cut
// at the bounds.
type layout struct {
	ops.Along
	bounds  []int // from 0 to the length of a run
	devices []int // one less than bounds
}

// pieces are the values that a tensor with a layout consists of, one for each device.
type pieces struct {
	layout
	values []*ir.Value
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

func (l layout) equal(other layout) bool {
	return l.Along == other.Along && slices.Equal(l.bounds, other.bounds) && slices.Equal(l.devices, other.devices)
}

func (l layout) lastDevice() int { return l.devices[len(l.devices)-1] }

// run returns the length of a run.
func (l layout) run() int { return l.bounds[len(l.devices)] }

// length is that of a part along the axis.
func (l layout) length(part int) int { return l.Outer * (l.bounds[part+1] - l.bounds[part]) }

// span is a range of positions along an axis.
type span struct{ start, end int }

// spans are the ranges along the axis that a part has. The first run is as long as Lead+1 of the others.
func (l layout) spans(part int) []span {
	start, end := l.bounds[part], l.bounds[part+1]
	spans := []span{{start * (l.Lead + 1), end * (l.Lead + 1)}}
	for run := l.Lead + 1; run < l.Outer; run++ {
		spans = append(spans, span{run*l.run() + start, run*l.run() + end})
	}
	return spans
}

// indices are the positions along the axis that a part has.
func (l layout) indices(part int) []int32 {
	var indices []int32
	for _, s := range l.spans(part) {
		for i := s.start; i < s.end; i++ {
			indices = append(indices, int32(i))
		}
	}
	return indices
}

// order gives, for each position along the axis, where that is when the parts are laid end to end.
func (l layout) order() []int32 {
	order, at := make([]int32, l.Outer*l.run()), int32(0)
	for part := range l.devices {
		for _, index := range l.indices(part) {
			order[index] = at
			at++
		}
	}
	return order
}
