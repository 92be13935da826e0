package program

import (
	"github.com/onnxsplit/onnxsplit/internal/plan/reduction"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Resharder adds the steps that bring a value from one sharding into another.
type Resharder struct {
	*Program
	Target target.Target

	// Timed is the scenario that steps are timed in, and Task the work that they belong to.
	Timed, Task int
}

// Reduction records how one set of partial results is combined.
type Reduction struct {
	Value    string
	Operator string
	Partials int
	Device   int
	reduction.Plan

	first *Buffer // of the partial results
}

// Move adds a step that takes the time of reading and writing its buffers, and returns its first result.
func (r *Resharder) Move(s Step, out ...*Buffer) *Buffer {
	s.Out, s.Task = out, r.Task
	read, written := 0, 0
	for b := range s.reads {
		read += b.Bytes[r.Timed]
	}
	for b := range s.writes {
		written += b.Bytes[r.Timed]
	}
	if s.Kind == Slice || s.Kind == Trim || s.Kind == ShapeOf {
		read = written
	}
	s.Seconds = float64(read+written) / r.Target.Bandwidth
	r.Add(&s)
	return out[0]
}

// indexBytes is the size of a position in the list that picks or interleaves the runs of a sharding.
const indexBytes = 4

// Slice takes one shard from a buffer, on a device.
func (r *Resharder) Slice(whole *Buffer, s *Sharding, part, device int) *Buffer {
	step := Step{Kind: Slice, Device: device, In: []*Buffer{whole}, Sharding: s, Part: part}
	if s.Outer > 1 {
		step.Weights = indexBytes * s.Length(part)
	} else if s.Fractional {
		step.MoreNodes = 8
	}
	return r.Move(step, r.NewBuffer(whole.Value, r.sizes.Shard(whole.Extent, s, part)))
}

// Copy copies a buffer on a device.
func (r *Resharder) Copy(b *Buffer, device int) *Buffer {
	return r.Move(Step{Kind: Copy, Device: device, In: []*Buffer{b}}, r.NewBuffer(b.Value, b.Extent))
}

// Join makes whole, on a device, from its shards.
func (r *Resharder) Join(whole *Buffer, shards []*Buffer, s *Sharding, device int) *Buffer {
	concat := Step{Kind: Concat, Device: device, In: shards, Sharding: s}
	if s.Outer == 1 {
		return r.Move(concat, whole)
	}
	joined := r.Move(concat, r.NewBuffer(whole.Value, whole.Extent))
	footprint := Footprint{Weights: indexBytes * s.Outer * s.Run()}
	return r.Move(Step{Kind: Reorder, Device: device, In: []*Buffer{joined}, Sharding: s, Footprint: footprint}, whole)
}

func (r *Resharder) convert(b *Buffer, dtype tensor.DType, device int) *Buffer {
	if b.DType == dtype {
		return b
	}
	return r.Move(Step{Kind: Convert, Device: device, In: []*Buffer{b}}, r.NewBuffer(b.Value, r.sizes.As(b.Extent, dtype)))
}

// Partial is a value that lies on devices as partial results.
type Partial struct {
	Parts    []*Buffer
	Combiner string   // Sum, Mul, Max or Min
	Shape    ir.Shape // of each part, for any input

	// After a reduce-scatter the total lies in shards, which each device that needs it only has to join.
	shards   []*Buffer
	sharding *Sharding
}

// Total combines partial results on a device, in the way that the reduction planner finds cheapest. Called
// for each of their devices, it is an all-reduce.
func (r *Resharder) Total(p *Partial, device int) *Buffer {
	return r.total(p, p.Parts[0].DType, device)
}

func (r *Resharder) total(p *Partial, result tensor.DType, device int) *Buffer {
	if p.sharding == nil {
		r.scatter(p, result, device)
	}
	switch len(p.shards) {
	case 0:
		return r.convert(r.fold(p.Combiner, p.Parts, device), result, device)
	case 1:
		return p.shards[0]
	}
	return r.Join(r.NewBuffer(p.Parts[0].Value, r.sizes.As(p.Parts[0].Extent, result)), p.shards, p.sharding, device)
}

// scatter decides how to combine partial results. Unless each device that needs the total is to add them
// all, it leaves the total in shards.
func (r *Resharder) scatter(p *Partial, result tensor.DType, device int) {
	axis, length := longestAxis(p.Shape)
	first, links := p.Parts[0], r.Target
	for _, part := range p.Parts {
		if links.Machine(part.Maker.Device) != links.Machine(device) {
			links.Link, links.Latency = links.Network, links.NetworkLatency
		}
	}
	elements := max(first.Most/first.DType.Width(), length)
	plan := links.Links().Decide(reduction.Problem{
		Partials: len(p.Parts), Elements: elements, AtDestination: elements, Units: len(p.Parts),
		PartialBytes: first.DType.Width(), ResultBytes: result.Width(), IsSum: p.Combiner == "Sum",
	})
	// Only an axis of constant size can be sliced. And between two devices, slices would send as much as
	// the partial results do.
	if plan.Method == reduction.Balanced && (length < 2 || len(p.Parts) == 2) {
		plan.Method = reduction.Destination
	}
	r.Reductions = append(r.Reductions, Reduction{first.Value.Name, p.Combiner, len(p.Parts), device, plan, first})
	p.sharding = &Sharding{Along: ops.Along{Axis: axis, Outer: 1}, Bounds: []int{0}}
	switch plan.Method {
	case reduction.Destination:
	case reduction.Balanced:
		units := min(len(p.Parts), length)
		for i := range units {
			p.sharding.Bounds = append(p.sharding.Bounds, length*(i+1)/units)
		}
		for i := range units {
			at := p.Parts[i].Maker.Device
			p.shards = append(p.shards, r.convert(r.fold(p.Combiner, r.sliceEach(p, i), at), result, at))
		}
	case reduction.Staged:
		r.stage(p, plan.Stage, length, elements, result, device)
	}
}

// stage reduces groups of partial results, slice by slice, and then what is left of each slice.
func (r *Resharder) stage(p *Partial, intervals []reduction.Interval, length, elements int, result tensor.DType, device int) {
	var groups []int
	for _, interval := range intervals {
		// The reduction planner counts elements; slices are whole positions of the axis.
		if end := (interval.Offset + interval.Width) * length / elements; end > p.sharding.Run() {
			p.sharding.Bounds, groups = append(p.sharding.Bounds, end), append(groups, interval.Groups)
		}
	}
	for i, count := range groups {
		own, fewer := r.sliceEach(p, i), &Partial{Combiner: p.Combiner, Shape: p.Shape}
		if length > 1 {
			fewer.Shape = p.Shape.With(p.sharding.Axis, ir.Const(p.sharding.Length(i)))
		}
		for g := range count {
			group := own[len(own)*g/count : len(own)*(g+1)/count]
			fewer.Parts = append(fewer.Parts, r.fold(p.Combiner, group, group[i%len(group)].Maker.Device)) // so that slices land on different devices
		}
		p.shards = append(p.shards, r.total(fewer, result, device))
	}
}

// longestAxis returns the longest axis of constant size. Without one, the length is 1.
func longestAxis(shape ir.Shape) (axis, length int) {
	length = 1
	for i, d := range shape {
		if n, ok := d.Int(); ok && n > length {
			axis, length = i, n
		}
	}
	return axis, length
}

// sliceEach takes one shard of each partial result, where that lies.
func (r *Resharder) sliceEach(p *Partial, part int) []*Buffer {
	if len(p.sharding.Bounds) == 2 {
		return p.Parts
	}
	shards := make([]*Buffer, len(p.Parts))
	for i, partial := range p.Parts {
		shards[i] = r.Slice(partial, p.sharding, part, partial.Maker.Device)
	}
	return shards
}

// fold applies a combiner on one device. Half-precision values travel as they are, and are combined in float32.
func (r *Resharder) fold(combiner string, parts []*Buffer, device int) *Buffer {
	wide := make([]*Buffer, len(parts))
	for i, part := range parts {
		wide[i] = r.convert(part, part.Wide(), device)
	}
	if combiner == "Sum" && (len(parts) == 2 || !wide[0].DType.IsFloat()) {
		combiner = "Add" // Sum takes only floats
	}
	combine := func(in ...*Buffer) *Buffer {
		step := Step{Kind: Fold, Device: device, In: in, Combiner: combiner}
		if len(in) > 2 { // ONNX Runtime goes through a running total
			step.Scratch[0] = wide[0].Bytes
		}
		return r.Move(step, r.NewBuffer(wide[0].Value, wide[0].Extent))
	}
	if combiner != "Add" && combiner != "Mul" && len(wide) > 1 {
		return combine(wide...)
	}
	total := wide[0]
	for _, next := range wide[1:] {
		total = combine(total, next)
	}
	return total
}
