package transform

import (
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// reshard adds the nodes of a step that only changes how a value lies.
func (r *rewriter) reshard(s *program.Step) *ir.Value {
	in, b := r.valuesOf(s.In), r.on(s.Device, s.Out[0].Value.Name)
	switch s.Kind {
	case program.Slice:
		return slice(b, in[0], s.Sharding, s.Part)
	case program.Trim:
		return r.trim(b, in[0], s.Tile.Axis, s.Tile.Start, s.Tile.End)
	case program.Concat:
		return b.Concat(s.Sharding.Axis, in...)
	case program.Reorder:
		return b.Gather(in[0], b.Const(tensor.Of(joinedOrder(s.Sharding))), s.Sharding.Axis)
	case program.Copy:
		return b.Op("Identity", in[0])
	case program.Convert:
		return b.Cast(in[0], s.Out[0].DType)
	}
	return b.Op(s.Combiner, in...)
}

func slice(b *ir.Builder, whole *ir.Value, s *program.Sharding, part int) *ir.Value {
	switch {
	case s.Outer > 1:
		return b.Gather(whole, b.Const(tensor.Of(positionsOf(s, part))), s.Axis)
	case !s.Fractional:
		return b.Slice(whole, s.Axis, s.Bounds[part], s.Bounds[part+1])
	}
	// Bounds round up, so that when there are more parts than elements, the first is not among the empty ones.
	axis := b.Ints(s.Axis)
	size := b.Gather(b.Op("Shape", whole), axis, 0)
	bound := func(steps int) *ir.Value {
		return b.Op("Div", b.Op("Add", b.Op("Mul", size, b.Ints(steps)), b.Ints(s.Run()-1)), b.Ints(s.Run()))
	}
	return b.Op("Slice", whole, bound(s.Bounds[part]), bound(s.Bounds[part+1]), axis)
}

// positionsOf lists the positions along the cut axis that a shard has.
func positionsOf(s *program.Sharding, part int) (positions []int32) {
	for _, r := range s.Ranges(part) {
		for i := r.Start; i < r.End; i++ {
			positions = append(positions, int32(i))
		}
	}
	return positions
}

// joinedOrder gives, for each position along the axis, where that is when the shards are laid end to end.
func joinedOrder(s *program.Sharding) []int32 {
	order, at := make([]int32, s.Outer*s.Run()), int32(0)
	for part := range s.Devices {
		for _, position := range positionsOf(s, part) {
			order[position] = at
			at++
		}
	}
	return order
}

// sum adds up partial results of the source value v that the plan has no buffers for, on a device.
func (r *rewriter) sum(v *ir.Value, partials []*ir.Value, device int) *ir.Value {
	sizes := program.NewSizes(new(ir.Graph), r.Facts, r.Scenarios, r.plan.Target)
	steps := program.Resharder{Program: program.New(sizes, r.plan.Devices), Target: r.plan.Target}
	p := &program.Partial{Combiner: "Sum", Shape: r.Facts.Of(partials[0]).Shape}
	for _, partial := range partials {
		b := steps.NewBuffer(v, sizes.Of(partial))
		b.Maker, r.values[b], p.Parts = &program.Step{Device: r.deviceOf(partial)}, partial, append(p.Parts, b)
	}
	total := steps.Total(p, device)
	for _, s := range steps.Steps {
		r.lower(s)
	}
	r.Reductions = append(r.Reductions, steps.Reductions...)
	return r.value(total)
}
