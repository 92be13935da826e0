package program

import (
	"slices"
	"sort"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// A timeline follows the memory of one device through its stages, as ONNX Runtime holds it with no
// arena and no memory pattern:
//
//   - Weights are mapped, once for all stages, unless the target copies them for each. What a stage computes from weights alone is folded at
//     load, into a copy that it keeps, and a weight that only feeds such copies is let go.
//   - A stage holds its inputs and outputs until it ends, and the device holds them until their last
//     reader there. The model's own inputs and outputs stay.
//   - A piece of state is held from the start until its successor is there, or is the same buffer as that.
//   - An output that is taken from an IOBinding keeps that alive. So while the device holds any output of a
//     stage, it holds them all, and those inputs of the stage that it made itself.
//   - Within a stage a buffer is freed after its last reader, unless a later result evidently has the same type.
//     That takes the buffer over, which is then held in between.
type timeline struct {
	*Program
	state   []bufferState // by buffer
	stageOf [][]int       // by device

	habits

	// borrowed, if not nil, picks the inputs that someone else holds.
	borrowed func(*Buffer) bool
}

// habits are the ways in which ONNX Runtime may run the same stages.
type habits struct {
	mirrored bool // branches run in the opposite order
	wide     bool // the CPU has AVX-512
	gemms    bool // products are fused with their biases
}

// slight is the size up to which a value counts among the runtime's own tables: a shape, or a scalar.
const slight = 128

type bufferState struct {
	leaves bool // its stage
	stays  bool // until the run ends

	device   int // on which the next three hold, counted from 1
	holding  int // where it lies among the device's holdings, or -1
	until    int // the end of the last stage there that reads it
	isMapped bool

	inStage
}

type inStage struct {
	stage    int // in which the rest hold, counted from 1
	position int // of its maker among the steps that run, or -1
	reads    int // by those steps
	folded   bool
	retained bool
	replaced bool
}

// holding is memory that a device holds from one moment to another.
type holding struct {
	bytes       Amount
	first, last int
	task        int
	lasting     bool // it is held in all or most of the run

	early bool // it is state, which is held from the start but not to the end

	pooled *Extent // if a later result may take it over
	reads  int     // that are yet to come in its stage
}

// deviceLine is what following one device gives.
type deviceLine struct {
	stored  int // weights in its files
	counted int // those of them that are not slight
	mapped  int // those of them that stay
	folded  int // copies that were made at load

	steps     []*Step // one for each moment
	holdings  []holding
	fixed     []charge // mapped and folded, by task
	nodes     int
	stages    int
	scenarios int
}

type charge struct{ task, bytes int }

func (p *Program) newTimeline() *timeline {
	t := &timeline{Program: p, state: make([]bufferState, p.buffers), stageOf: make([][]int, p.Devices)}
	for _, b := range p.Outputs {
		t.state[b.id].leaves, t.state[b.id].stays = true, true
	}
	for i, stage := range p.Stages {
		if stage.Device != Host {
			t.stageOf[stage.Device] = append(t.stageOf[stage.Device], i)
		}
		for _, s := range stage.Steps {
			for b := range s.reads {
				if b.Maker != nil && !b.Maker.repeated && b.Maker.stage != i {
					t.state[b.id].leaves = true
					t.state[b.id].stays = t.state[b.id].stays || stage.Device == Host
				}
			}
		}
	}
	return t
}

// follower is the state of following one device.
type follower struct {
	*timeline
	*deviceLine
	device, stage int // counted from 1
	start, end    int // the moments of the stage
	free          map[*Extent][]int
	bindings      []binding // one for each stage
	ends          []int     // likewise
}

// binding is what a stage's outputs keep alive.
type binding struct {
	outputs  []*Buffer
	holdings []int
}

func (f *follower) bind(holding int) {
	if own := &f.bindings[len(f.bindings)-1]; holding >= 0 {
		own.holdings = append(own.holdings, holding)
	}
}

// extendBound holds all that is bound to a stage for as long as any of its outputs.
func (f *follower) extendBound(end int) {
	for _, own := range f.bindings {
		until := 0
		for _, b := range own.outputs {
			if until = max(until, f.state[b.id].until); f.state[b.id].stays {
				until = end
			}
		}
		for _, at := range own.holdings {
			f.holdings[at].last = max(f.holdings[at].last, until)
		}
	}
}

func (t *timeline) follow(device int) *deviceLine {
	f := &follower{timeline: t, deviceLine: &deviceLine{scenarios: t.sizes.Scenarios()}, device: device + 1, free: map[*Extent][]int{}}
	for _, stage := range t.stageOf[device] {
		f.stage = stage + 1
		f.followStage(t.Stages[stage].Steps)
	}
	for _, b := range t.Outputs { // one that no step makes passes through the first device
		if b.Maker == nil && device == 0 {
			f.arrive(b, 0)
		}
	}
	f.extendBound(max(len(f.steps)-1, 0))
	for i := range f.holdings {
		if h := &f.holdings[i]; h.lasting {
			h.last = max(len(f.steps)-1, 0)
		}
	}
	for _, s := range t.State {
		for _, piece := range s.Pieces {
			if piece.Device == device {
				f.renew(piece)
			}
		}
	}
	return f.deviceLine
}

// renew ends the holding of a piece of state with the stage that makes its successor, or with its last reader.
func (f *follower) renew(piece Piece) {
	in, out := &f.state[piece.In.id], &f.state[piece.Out.id]
	if in.device != f.device || in.holding < 0 || out.device != f.device || out.holding < 0 {
		return
	}
	old, successor := &f.holdings[in.holding], &f.holdings[out.holding]
	if piece.InPlace {
		old.bytes, successor.bytes = old.bytes.Max(successor.bytes), make(Amount, f.scenarios)
		return
	}
	end := f.ends[sort.SearchInts(f.ends, successor.first)]
	if end = max(end, in.until); end < old.last && slices.Min(piece.Out.Bytes) > 0 { // an empty output replaces nothing
		old.last, old.lasting, old.early = end, false, true
	}
}

// of returns the state of a buffer, without what held on other devices and in other stages.
func (f *follower) of(b *Buffer) *bufferState {
	s := &f.state[b.id]
	if s.device != f.device {
		s.device, s.holding, s.until, s.isMapped = f.device, -1, 0, false
		if b.IsWeight() {
			f.stored, f.counted = f.stored+b.Most, f.counted+counted(b)
		}
	}
	if s.stage != f.stage {
		s.inStage = inStage{stage: f.stage, position: -1, folded: b.Maker == nil && b.Value.Constant() != nil}
	}
	return s
}

// newBuffer returns one that the runtime makes in the place of b.
func (f *follower) newBuffer(b *Buffer, e *Extent, maker *Step) *Buffer {
	f.state = append(f.state, bufferState{})
	return &Buffer{Extent: e, Value: b.Value, Maker: maker, id: len(f.state) - 1}
}

func counted(b *Buffer) int {
	if b.Most <= slight {
		return 0
	}
	return b.Most
}

func (f *follower) followStage(steps []*Step) {
	running := f.inBlocks(f.asGemms(f.fold(steps)))
	for at, s := range running {
		for b := range s.writes {
			f.of(b).position = at
		}
	}
	f.stages, f.bindings = f.stages+1, append(f.bindings, binding{})
	f.start, f.end = len(f.steps), len(f.steps)+max(len(running), 1)-1
	f.ends = append(f.ends, f.end)
	clear(f.free)
	for _, s := range running {
		f.keep(&f.folded, s.Kept+s.Folded, s.Task)
		for b := range s.reads {
			if s.replacesWeights() && f.of(b).folded && f.of(b).position < 0 {
				f.replace(b, s)
			} else {
				f.read(b, s.Task)
			}
		}
	}
	for _, s := range runOrder(running, f.mirrored, func(b *Buffer) int { return f.of(b).position }) {
		f.run(s)
	}
	if len(running) == 0 {
		f.steps = append(f.steps, &Step{})
	}
}

// fold takes out the steps that are computed at load, and returns the others.
func (f *follower) fold(steps []*Step) (running []*Step) {
	for _, s := range steps {
		f.nodes += 1 + s.MoreNodes
		f.stored, f.counted = f.stored+s.Weights, f.counted+s.Weights
		f.keep(&f.mapped, s.Weights, s.Task)
		folds := !s.Unfolded
		for b := range s.reads {
			folds = (f.of(b).folded || s.Static) && folds
		}
		leaves := false
		for b := range s.writes {
			state := f.of(b)
			state.folded, leaves = folds, leaves || state.leaves
			if folds && state.leaves { // each run hands out a copy
				f.retain(b, s.Task)
			}
		}
		if !folds || leaves {
			running = append(running, s)
		}
	}
	return running
}

func (f *follower) keep(total *int, bytes, task int) {
	if bytes > 0 {
		*total += bytes
		f.fixed = append(f.fixed, charge{task, bytes})
	}
}

// read notes that a step of the stage reads a buffer.
func (f *follower) read(b *Buffer, task int) {
	switch s := f.of(b); {
	case s.position >= 0:
		s.reads++
	case s.folded:
		f.retain(b, task)
	default:
		f.arrive(b, task)
	}
}

// retain keeps a constant for as long as the stage is loaded.
func (f *follower) retain(b *Buffer, task int) {
	for b.Maker != nil && b.Maker.Dropped {
		b = b.Maker.In[0]
	}
	if s := f.of(b); b.Maker == nil {
		f.arrive(b, task)
	} else if !s.retained && !b.Maker.Node.Is("Constant") { // a Constant's result is the weight inside it
		s.retained = true
		f.keep(&f.folded, counted(b), task)
	}
}

// arrive holds what comes from outside the stage: a weight, an input, or the result of another stage.
func (f *follower) arrive(b *Buffer, task int) {
	s := f.of(b)
	s.until = f.end
	switch given := b.Maker == nil || b.Maker.Device == Host; {
	case b.IsWeight():
		if !s.isMapped && !s.retained {
			s.isMapped = !f.sizes.target.CopiesWeights
			s.retained = true
			f.keep(&f.mapped, counted(b), task)
		}
	case s.holding >= 0:
		if f.holdings[s.holding].last = f.end; !given && b.Maker.Device == f.device-1 {
			f.bind(s.holding)
		}
	case given && f.borrowed != nil && f.borrowed(b):
	case given:
		s.holding = f.hold(b, holding{task: task, lasting: true})
	default:
		s.holding = f.hold(b, holding{first: f.start, last: f.end, task: task, lasting: s.stays})
		f.widen(b, task)
	}
}

func (f *follower) hold(b *Buffer, h holding) int {
	if counted(b) == 0 {
		return -1
	}
	h.bytes = b.Bytes
	f.holdings = append(f.holdings, h)
	return len(f.holdings) - 1
}

// widen holds the float32 copy in which a buffer passes between stages.
func (f *follower) widen(b *Buffer, task int) {
	if b.Passage == Widened {
		f.holdings = append(f.holdings, holding{bytes: b.Times(2), first: f.start, last: f.end, task: task})
	}
}

func (f *follower) run(s *Step) {
	now := len(f.steps)
	f.steps = append(f.steps, s)
	for i, b := range s.Out {
		if b != nil {
			f.allocate(s, b, now, i == 0 && s.Aliases)
		}
	}
	if scratch := s.Scratch[0].Plus(s.Scratch[1]); scratch != nil {
		f.holdings = append(f.holdings, holding{bytes: scratch, first: now, last: now, task: s.Task})
	}
	for b := range s.reads {
		if state := f.of(b); state.position >= 0 {
			f.release(state.holding, 1, now)
		}
	}
	for b := range s.writes {
		if state := f.of(b); state.reads == 0 && !s.Aliases {
			f.release(state.holding, 0, now)
		}
	}
}

func (f *follower) allocate(s *Step, b *Buffer, now int, aliases bool) {
	state, free := f.of(b), f.free[b.Extent]
	switch {
	case state.leaves:
		state.holding = f.hold(b, holding{first: now, last: f.end, task: s.Task, lasting: state.stays})
		f.widen(b, s.Task)
		f.bind(state.holding)
		own := &f.bindings[len(f.bindings)-1]
		own.outputs = append(own.outputs, b)
	case aliases:
		state.holding = f.of(s.In[0]).holding
	case len(free) > 0:
		state.holding, f.free[b.Extent] = free[len(free)-1], free[:len(free)-1]
	default:
		state.holding = f.hold(b, holding{first: now, task: s.Task, pooled: b.Extent})
	}
	if s.Widened && b.DType == tensor.Float16 && !state.leaves && state.holding >= 0 {
		f.holdings[state.holding].bytes = b.Times(2)
	}
	if state.holding >= 0 {
		f.holdings[state.holding].reads += state.reads
	}
}

// release counts reads of a holding, and frees it after the last.
func (f *follower) release(at, reads, now int) {
	if at < 0 || f.holdings[at].pooled == nil {
		return
	}
	h := &f.holdings[at]
	h.last = now
	if h.reads -= reads; h.reads == 0 && h.pooled.evident {
		f.free[h.pooled] = append(f.free[h.pooled], at)
	}
}

// replace keeps the copy of a constant that a step makes at load, in the place of the constant.
func (f *follower) replace(b *Buffer, by *Step) {
	if s := f.of(b); !s.replaced || by.Rescaled {
		s.replaced = !by.Rescaled || s.replaced
		f.keep(&f.folded, counted(b), by.Task)
	}
}

// live returns the bytes at each moment of a scenario, of the holdings that counts accepts.
func (d *deviceLine) live(scenario int, counts func(*holding) bool) []int {
	live := make([]int, len(d.steps)+2)
	for i := range d.holdings {
		if h := &d.holdings[i]; counts(h) {
			live[h.first] += h.bytes[scenario]
			live[h.last+1] -= h.bytes[scenario]
		}
	}
	for at := 1; at < len(live); at++ {
		live[at] += live[at-1]
	}
	return live
}

// peaks returns the most activations in each scenario.
func (d *deviceLine) peaks() []int {
	peaks := make([]int, d.scenarios)
	for i := range peaks {
		peaks[i] = slices.Max(d.live(i, func(*holding) bool { return true }))
	}
	return peaks
}
