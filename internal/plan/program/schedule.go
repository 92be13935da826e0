package program

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/digraph"
	"github.com/onnxsplit/onnxsplit/internal/engine/ort"
	"github.com/onnxsplit/onnxsplit/ir"
)

// bundle is steps that must share a stage, since a buffer between them cannot leave it. Most are one step.
type bundle struct {
	device  int
	sources []source

	// A device has at most one stage in a round. Values reach another device only in a later round.
	round, deadline int

	repeated bool // it is a derivation, which has no stage of its own
	urgent   bool // it is not postponed
}

// source is a bundle whose result another reads, at least delay rounds later.
type source struct {
	*bundle
	delay int
}

// Schedule deals the steps to few stages, in an order in which those can run. Even a program without
// steps gets one. It fails if a buffer that cannot leave its stage is read on another device.
func (p *Program) Schedule() error {
	bundles, of, err := p.bundles()
	if err != nil {
		return err
	}
	last := 0
	for i := range bundles {
		b := &bundles[i]
		for _, from := range b.sources {
			b.round = max(b.round, from.round+from.delay)
		}
		last = max(last, b.round)
	}
	for i := range bundles {
		if b := &bundles[i]; b.device == Host && b.round > 0 { // outputs are joined once all devices are done
			b.round = last
		}
	}
	if p.Lockstep && !p.Frugal {
		p.markUrgent(of)
	}
	postpone(bundles)
	p.fillStages(of)
	return nil
}

// markRepeated picks the derivations that are worth computing in each stage that reads them. One whose result is
// slight is passed on like any other value.
func (p *Program) markRepeated() {
	for i, s := range p.Steps {
		s.stage, s.repeated = i, false // until it has a stage, that is its position
	}
	for _, s := range slices.Backward(p.Steps) {
		for b := range s.writes {
			s.repeated = s.repeated || s.Derivation && (counted(b) > 0 || b.Passage != Passes)
		}
		for b := range s.reads {
			if s.repeated && b.Maker != nil {
				b.Maker.repeated = true
			}
		}
	}
}

// markReshapes has each stage do for itself the Reshapes whose targets are at hand. A stage that gave both a
// value and its Reshape would copy it.
func (p *Program) markReshapes() {
	leaves := make([]bool, p.buffers) // its device
	for _, b := range p.Outputs {
		leaves[b.id] = true
	}
	for _, state := range p.State {
		for _, piece := range state.Pieces {
			leaves[piece.Out.id] = true
		}
	}
	for b, s := range p.edges {
		leaves[b.id] = leaves[b.id] || b.Maker.Device != s.Device
	}
	isComputed := func(b *Buffer) bool { return b != nil && b.Maker != nil && b.Maker.Device != Host }
	for _, s := range p.Steps {
		if s.Aliases && !s.Derivation && len(s.Out) == 1 && !leaves[s.Out[0].id] && counted(s.Out[0]) > 0 && s.Out[0].Passage == Passes {
			s.repeated = s.repeated || isComputed(s.In[0]) && s.In[0].Passage == Passes && !slices.ContainsFunc(s.In[1:], isComputed)
		}
	}
}

// edges yields each buffer that a step gets from another. Those that it repeats pass on what they get.
func (p *Program) edges(yield func(*Buffer, *Step) bool) {
	var visit func(from, s *Step) bool
	visit = func(from, s *Step) bool {
		for b := range from.reads {
			if m := b.Maker; m != nil && (!m.repeated && !yield(b, s) || m.repeated && m.Aliases && !m.Derivation && !visit(m, s)) {
				return false
			}
		}
		return true
	}
	for _, s := range p.Steps {
		if !visit(s, s) {
			return
		}
	}
}

// Bundles numbers the sets of steps that must share a stage, in an order in which they can run, and returns
// the number of each step. They are the cycles of the graph in which a buffer that cannot leave its stage
// also leads backwards.
func (p *Program) Bundles() (of []int, count int) {
	if p.markRepeated(); p.Lockstep {
		p.markReshapes()
	}
	var forward, backward [][2]int
	for b, s := range p.edges {
		if b.Passage == Stays {
			backward = append(backward, [2]int{s.stage, b.Maker.stage})
		}
	}
	if backward == nil {
		for i := range p.Steps {
			of = append(of, i)
		}
		return of, len(of)
	}
	for b, s := range p.edges {
		forward = append(forward, [2]int{b.Maker.stage, s.stage})
	}
	return digraph.Components(len(p.Steps), append(forward, backward...))
}

// bundles returns them in an order in which they can run, and the one of each step.
func (p *Program) bundles() (bundles []bundle, of []*bundle, err error) {
	numbers, count := p.Bundles()
	bundles, of = make([]bundle, count), make([]*bundle, len(p.Steps))
	for i, s := range p.Steps {
		of[i] = &bundles[numbers[i]]
		of[i].device, of[i].deadline, of[i].repeated = s.Device, math.MaxInt-1, s.repeated
	}
	awaited := make([]bool, p.buffers) // by another device
	for b, s := range p.edges {
		if b.Maker.Device == s.Device {
			continue
		}
		if of[b.Maker.stage] == of[s.stage] {
			return nil, nil, p.confined(of, of[s.stage])
		}
		awaited[b.id] = awaited[b.id] || s.Device != Host
	}
	for b, s := range p.edges {
		if from, to := of[b.Maker.stage], of[s.stage]; from != to {
			delay := 0
			if from.device != to.device || p.Lockstep && awaited[b.id] && to.device != Host {
				delay = 1
			}
			to.sources = append(to.sources, source{from, delay})
		}
	}
	return bundles, of, nil
}

// confined explains why the steps of a bundle cannot lie on several devices.
func (p *Program) confined(of []*bundle, within *bundle) (err error) {
	for b, s := range p.edges {
		if b.Passage == Stays && of[s.stage] == within {
			err = fmt.Errorf("%q, from %v, would pass between stages, but %s", b.Value.Name, b.Value.Producer(), b.Obstacle())
			break
		}
	}
	return err
}

// Obstacle says why a buffer of this extent cannot leave its stage.
func (e *Extent) Obstacle() string {
	if e.shapes != nil && e.DType.Valid() && !ort.Carries(e.DType) {
		return fmt.Sprintf("ONNX Runtime's Python API cannot carry %v", e.DType)
	}
	return "its type or rank is unknown; declare them in the model's value_info"
}

// markUrgent picks the steps that read a weight, and all that follow from them. A device that put those off
// would stand idle first, and keep the others waiting afterwards.
func (p *Program) markUrgent(of []*bundle) {
	for i, s := range p.Steps {
		for b := range s.reads {
			of[i].urgent = of[i].urgent || b.IsWeight() && counted(b) > 0 || b.Maker != nil && of[b.Maker.stage].urgent
		}
	}
}

// postpone moves each bundle, from the last one back, into the latest stage of its device that is in time
// for its readers. So what could run early does not get a stage to itself.
func postpone(bundles []bundle) {
	rounds := map[int][]int{} // by device, the rounds in which it has a stage, latest first
	latestFirst := func(a, b int) int { return b - a }
	for i := range slices.Backward(bundles) {
		b := &bundles[i]
		if b.repeated {
			continue
		}
		own := rounds[b.device]
		if b.urgent {
			b.deadline = b.round
		}
		if at, _ := slices.BinarySearchFunc(own, b.deadline, latestFirst); at < len(own) && own[at] >= b.round {
			b.round = own[at]
		} else if b.device != Host {
			rounds[b.device] = slices.Insert(own, at, b.round)
		}
		for _, from := range b.sources {
			from.deadline = min(from.deadline, b.round-from.delay)
		}
	}
}

// fillStages makes a stage of the steps of each device in each round, with the derivations that they read.
func (p *Program) fillStages(of []*bundle) {
	type slot struct{ round, device int }
	steps := map[slot][]*Step{}
	for i, s := range p.Steps {
		if !s.repeated {
			steps[slot{of[i].round, s.Device}] = append(steps[slot{of[i].round, s.Device}], s)
		}
	}
	slots := make([]slot, 0, len(steps))
	for s := range steps {
		slots = append(slots, s)
	}
	slices.SortFunc(slots, func(a, b slot) int {
		if a.round == b.round && a.round > 0 && min(a.device, b.device) == Host { // the host joins last
			return b.device - a.device
		}
		return cmp.Or(a.round-b.round, a.device-b.device)
	})
	var stages [][]*Step
	renewals := p.newRenewals()
	for _, at := range slots {
		stages = append(stages, renewals.divide(steps[at], of)...)
	}
	p.Stages, p.Rounds = make([]Stage, max(len(stages), 1)), len(slots)
	for _, s := range p.Steps {
		s.stage = -1
	}
	for i, steps := range stages {
		p.Stages[i].Device = steps[0].Device
		for _, s := range steps {
			p.enter(s, i)
		}
	}
}

// enter appends a step to a stage, after the derivations that it reads.
func (p *Program) enter(s *Step, stage int) {
	for b := range s.reads {
		if b.Maker != nil && b.Maker.repeated && b.Maker.stage != stage {
			p.enter(b.Maker, stage)
		}
	}
	s.stage = stage
	p.Stages[stage].Steps = append(p.Stages[stage].Steps, s)
}

// Results returns for each stage the values that it gives: the model's outputs, and what another stage reads.
// An output that is an input or a weight passes through a stage too: the first that reads it, or else the
// first on a device.
func (p *Program) Results() [][]*ir.Value {
	results, state := make([][]*ir.Value, len(p.Stages)), p.newTimeline().state
	give := func(stage int, b *Buffer) {
		if state[b.id].leaves {
			state[b.id].leaves, results[stage] = false, append(results[stage], b.Value)
		}
	}
	for i, stage := range p.Stages {
		for _, s := range stage.Steps {
			for b := range s.writes {
				give(i, b)
			}
			for b := range s.reads {
				give(i, b)
			}
		}
	}
	for _, b := range p.Outputs {
		give(slices.IndexFunc(p.Stages, func(s Stage) bool { return s.Device != Host }), b)
	}
	return results
}
