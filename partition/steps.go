package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// stepper turns a plan into a program, in the order of the source's nodes. Each value is made replicated,
// split or partial, and is resharded when a node needs it otherwise.
type stepper struct {
	*model
	program.Resharder
	plan    *Plan
	members map[*ir.Node]member
	forms   map[*ir.Value]*forms
	queued  []bool // by task: it is about to be recomputed

	residences map[*ir.Value]*residence // by the input and by the output

	tiledMembers map[*ir.Node]tiledMember
	extents      map[sizedExtent]*program.Extent
}

// member is a node with the split that it is part of.
type member struct {
	Member
	split Split
}

// forms are the shardings in which the program has a value so far.
type forms struct {
	copies []*program.Buffer // whole
	splits []shards
	tiles  []*tiles

	// A value that is not made whole is made in one of these.
	made  *shards
	tiled *tiles
	parts *parts
}

// shards are a value that is split.
type shards struct {
	*program.Sharding
	buffers []*program.Buffer
}

// parts are what the parts of a node made, if that is not shards of its results.
type parts struct {
	buffers []*program.Buffer
	partial *program.Partial // of buffers, if those are to be combined

	// finish, if not nil, makes the node's results from the total, or else from the buffers. It also reads
	// what it has in In already, and some of the node's inputs whole.
	finish *program.Step
	whole  []*ir.Value
}

// steps returns the program of a plan, which is not scheduled yet.
func (m *model) steps(plan *Plan) *program.Program {
	s := &stepper{
		model: m, plan: plan, members: map[*ir.Node]member{}, forms: make(map[*ir.Value]*forms, len(m.values)), residences: map[*ir.Value]*residence{},
		queued: make([]bool, len(m.tasks)), Resharder: program.Resharder{Program: program.New(m.sizes, plan.Devices), Target: m.Target, Timed: m.timed},
	}
	s.Lockstep, s.Frugal = plan.Width > 1, plan.goal == Memory && len(plan.Tilings) > 0
	plan.Pieces = m.withinLimit(plan)
	for _, split := range plan.Pieces {
		for _, m := range split.Members {
			s.members[m.Node] = member{m, split}
		}
	}
	s.tiledMembers, s.extents = map[*ir.Node]tiledMember{}, map[sizedExtent]*program.Extent{}
	for _, tiling := range plan.Tilings {
		for _, m := range tiling.Members {
			s.tiledMembers[m.Node] = tiledMember{m, tiling, plan.Home[m.Node]}
		}
	}
	s.settle()
	for _, t := range m.tasks {
		member, isSplit := s.members[t.Node]
		home, isPlaced := plan.Home[t.Node]
		s.Task = t.index
		switch product := m.products.of[t.Node]; {
		case product != nil && isSplit:
			s.multiplyBlocks(product, member.split.Shares)
		case product != nil:
			s.multiplyBlocks(product, []Share{{Device: home.First, Steps: sparseSteps}})
		case isSplit:
			s.split(member)
		case s.tiledMembers[t.Node].Member != nil:
			for i, made := range s.runTiles(s.tiledMembers[t.Node]) {
				if made != nil {
					s.formsOf(t.Output(i)).tiled = made
				}
			}
		case isPlaced && t.Is("Shape") && s.isSlicedByHost(t.Input(0)):
			s.run(t, program.Host)
		case isPlaced:
			for device := range home.Count {
				s.run(t, home.First+device)
			}
		}
	}
	for _, v := range m.Graph.Outputs {
		s.Outputs = append(s.Outputs, s.output(v))
	}
	s.Prune()
	return s.Program
}

func (s *stepper) formsOf(v *ir.Value) *forms {
	return memo.In(s.forms, v, func(*ir.Value) *forms { return new(forms) })
}

// on returns the one of some buffers that a device makes, or nil.
func on(device int, buffers []*program.Buffer) *program.Buffer {
	for _, b := range buffers {
		if b.Maker.Device == device {
			return b
		}
	}
	return nil
}

// origins returns the buffers that a value was made in, if it was not made whole.
func (f *forms) origins() []*program.Buffer {
	switch {
	case f.made != nil:
		return f.made.buffers
	case f.tiled != nil:
		return f.tiled.buffers
	case f.parts != nil:
		return f.parts.buffers
	}
	return nil
}

// isRecomputed reports whether each device that reads v whole makes its own.
func (s *stepper) isRecomputed(v *ir.Value) bool {
	n := v.Producer()
	return n != nil && !s.isPlaced(n) && (s.taskOf[n].recomputed || s.formsOf(v).origins() == nil)
}

// whole returns all of v, for a step on a device. An omitted v is nil.
func (s *stepper) whole(v *ir.Value, device int) *program.Buffer {
	if v == nil {
		return nil
	}
	f := s.formsOf(v)
	if v.Producer() == nil {
		if r := s.residences[v]; r != nil {
			return s.resident(r, device)
		} else if f.copies == nil {
			f.copies = []*program.Buffer{s.NewWhole(v)}
		}
		return f.copies[0]
	}
	if own := on(device, f.copies); own != nil {
		return own
	}
	switch {
	case s.isRecomputed(v):
		s.recompute(v, device)
	case f.copies == nil || s.joinsItself(v, device):
		s.join(v, device)
	default:
		return f.copies[device%len(f.copies)] // so that the devices of a wide stage each send to one of the next
	}
	return f.copies[len(f.copies)-1]
}

// joinsItself reports whether a device makes its own copy of a value of which it has a part. In a pipeline
// one device does for all, which is less traffic. In a wide stage the others would wait for it.
func (s *stepper) joinsItself(v *ir.Value, device int) bool {
	return s.Lockstep && s.products.of[v.Producer()] == nil && on(device, s.formsOf(v).origins()) != nil
}

// join adds a whole copy of a value that was made in shards or parts.
func (s *stepper) join(v *ir.Value, device int) {
	f := s.formsOf(v)
	if f.made != nil {
		f.copies = append(f.copies, s.Join(s.NewWhole(v), f.made.buffers, f.made.Sharding, device))
		return
	}
	if f.tiled != nil {
		f.copies = append(f.copies, s.joinTiles(v, f.tiled, device))
		return
	}
	in := f.parts.buffers
	if f.parts.partial != nil {
		in = []*program.Buffer{s.Total(f.parts.partial, device)}
	}
	if f.parts.finish == nil {
		in[0].Whole, f.copies = true, append(f.copies, in[0])
		return
	}
	step := *f.parts.finish
	step.Kind, step.Device, step.In = program.Finish, device, slices.Concat(in, step.In)
	for _, input := range f.parts.whole {
		step.In = append(step.In, s.whole(input, device))
	}
	s.Move(step, s.results(step.Node)...)
}

// results returns new whole copies of a node's outputs.
func (s *stepper) results(n *ir.Node) []*program.Buffer {
	results := make([]*program.Buffer, len(n.Outputs()))
	for i, v := range n.Outputs() {
		if v != nil {
			f := s.formsOf(v)
			results[i] = s.NewWhole(v)
			f.copies = append(f.copies, results[i])
		}
	}
	return results
}

// hostShare: an input or output of more than this fraction of a device's weights is worth a stage on the host.
const hostShare = 32

func (s *stepper) suitsHost(v *ir.Value, sharding *program.Sharding) bool {
	return sharding.Outer == 1 && s.isLargePort(v)
}

func (s *stepper) isLargePort(v *ir.Value) bool {
	return v.Weight == nil && s.sizes.Of(v).Most > max(s.totalStored/cmp.Or(s.plan.chosenFor, s.plan.Devices)/hostShare, smallBytes)
}

// output returns an output of the model. If no device has all of it, the host joins it, or else the device
// of the last part.
func (s *stepper) output(v *ir.Value) *program.Buffer {
	f := s.formsOf(v)
	switch origins := f.origins(); {
	case s.residences[v] != nil && v.Producer() != nil:
		return s.renew(s.residences[v])
	case f.copies != nil:
		return f.copies[0]
	case f.made != nil && s.suitsHost(v, f.made.Sharding), f.tiled != nil && s.isLargePort(v):
		return s.whole(v, program.Host)
	case origins != nil:
		return s.whole(v, origins[len(origins)-1].Maker.Device)
	}
	return s.whole(v, 0)
}

// run adds a whole node on a device.
func (s *stepper) run(t *task, device int) {
	n := t.Node
	if n.Is("Shape") && s.shapeOfPart(n, device) {
		return
	}
	step := &program.Step{Kind: program.Run, Node: n, Device: device, In: make([]*program.Buffer, len(t.reads)), Footprint: t.footprint, Seconds: t.seconds}
	for i, v := range t.reads {
		step.In[i] = s.whole(v, device)
	}
	step.Out = s.results(n)
	s.leaveFlat(step, nil)
	s.add(step, t.isDerivation && !s.isPlaced(n))
}

func (s *stepper) isPlaced(n *ir.Node) bool {
	_, hasHome := s.plan.Home[n]
	return hasHome
}

// add appends a step. One that may be a derivation is, if it reads nothing but weights and other derivations.
func (s *stepper) add(step *program.Step, mayBeDerivation bool) {
	isComputed := func(b *program.Buffer) bool {
		return b != nil && !b.IsWeight() && (b.Maker == nil || !b.Maker.Derivation)
	}
	step.Task, step.Derivation = s.Task, mayBeDerivation && !slices.ContainsFunc(step.In, isComputed)
	s.Add(step)
}

// leaveFlat spares the device the reshaping of a flattened product, if only the host reads that. sharding is
// that of the result, or nil.
func (s *stepper) leaveFlat(step *program.Step, sharding *program.Sharding) {
	y := step.Node.Output(0)
	if s.isFlattened(step.Node) && len(y.Uses()) == 0 && s.sizes.Of(y).Most > smallBytes && (sharding == nil || s.suitsHost(y, sharding)) {
		step.Flat, step.Scratch = true, [2]program.Amount{}
	}
}

// recompute makes v on a device, with all the recomputed nodes behind it that are not there yet.
func (s *stepper) recompute(v *ir.Value, device int) {
	tasks := append(make([]*task, 0, 8), s.taskOf[v.Producer()])
	for i := 0; i < len(tasks); i++ {
		for _, read := range tasks[i].reads {
			if read.Producer() == nil || on(device, s.formsOf(read).copies) != nil || !s.isRecomputed(read) {
				continue
			} else if t := s.taskOf[read.Producer()]; !s.queued[t.index] {
				s.queued[t.index], tasks = true, append(tasks, t)
			}
		}
	}
	slices.SortFunc(tasks, func(a, b *task) int { return a.index - b.index })
	for _, t := range tasks {
		s.queued[t.index] = false
		s.run(t, device)
	}
}

// shapeOfPart does the work of a Shape node on one part of its operand, which saves joining them all. It
// reports false if no part would tell.
func (s *stepper) shapeOfPart(n *ir.Node, device int) bool {
	v := n.Input(0)
	f, step := s.formsOf(v), program.Step{Kind: program.ShapeOf, Node: n, Footprint: s.sizes.Footprint(n)}
	if f.tiled != nil && on(device, f.copies) == nil {
		s.shapeOfTile(n, f.tiled, device)
		return true
	}
	if f.made != nil && !f.made.Fractional {
		step.Sharding = f.made.Sharding
	} else if f.parts == nil || f.parts.finish != nil {
		return false
	}
	if on(device, f.copies) != nil || s.Facts.Of(v).Shape == nil {
		return false
	}
	origins := f.origins()
	step.Part = max(slices.Index(origins, on(device, origins)), 0)
	step.In, step.Device, step.MoreNodes = origins[step.Part:][:1], origins[step.Part].Maker.Device, 2
	if r := s.residences[v]; r != nil && v.Producer() == nil {
		step.In = r.pieces.buffers[step.Part:][:1] // and not its copy
	}
	s.Move(step, s.results(n)...)
	return true
}

// sharding returns how a split that runs along v lays it out.
func (s *stepper) sharding(v *ir.Value, along ops.Along, split Split) *program.Sharding {
	if first := split.Members[0].Node; ops.IsDecoder(first) && !s.hasFixedBatch(first) {
		sharding := program.NewSharding(along, split.Steps, split.Shares, split.Steps)
		sharding.Fractional = true
		return sharding
	}
	length, _ := s.Facts.Of(v).Shape[along.Axis].Int()
	return program.NewSharding(along, length, split.Shares, split.Steps)
}

func (s *stepper) hasFixedBatch(decoder *ir.Node) bool {
	_, fixed := fixedBatch(s.Facts, decoder)
	return fixed
}

func (f *forms) in(sharding *program.Sharding) []*program.Buffer {
	for _, split := range f.splits {
		if split.Equal(sharding) {
			return split.buffers
		}
	}
	return nil
}

// inShards returns v as a split that runs along it needs it.
func (s *stepper) inShards(v *ir.Value, along ops.Along, split Split) shards {
	f, wanted := s.formsOf(v), shards{Sharding: s.sharding(v, along, split)}
	if derivation, ok := s.derivations.Cut(v, along); ok && f.in(wanted.Sharding) == nil {
		s.splitDerivation(member{derivation, split})
	}
	if wanted.buffers = f.in(wanted.Sharding); wanted.buffers != nil {
		return wanted
	}
	for part := range wanted.Devices {
		wanted.buffers = append(wanted.buffers, s.shard(v, wanted.Sharding, part))
	}
	f.splits = append(f.splits, wanted)
	return wanted
}

// shard returns one shard of a value. A weight is stored so. Anything else is sliced where it lies, so that
// only the shard travels.
func (s *stepper) shard(v *ir.Value, sharding *program.Sharding, part int) *program.Buffer {
	if v.Constant() != nil {
		b := s.NewBuffer(v, s.sizes.Shard(s.sizes.Of(v), sharding, part))
		b.Sharding, b.Part = sharding, part
		return b
	}
	device := sharding.Devices[part]
	r := s.residences[v]
	if r != nil && r.pieces == nil {
		device = r.device
	}
	whole := s.whole(v, device)
	if whole.Maker != nil {
		device = whole.Maker.Device
	} else if r == nil && s.suitsHost(v, sharding) {
		device = program.Host
	}
	b := s.Slice(whole, sharding, part, device)
	b.Maker.Derivation = whole.Maker != nil && whole.Maker.Derivation && device == sharding.Devices[part]
	return b
}
