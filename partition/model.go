package partition

import (
	"context"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// model is a request's graph as the search sees it: which nodes are to be placed, what they read, and how
// long they take. It does not change once it is made.
type model struct {
	*setting
	passes   Passes
	products sparseProducts

	tasks  []*task // in the graph's order
	placed []*task // those of them that are not recomputed
	taskOf map[*ir.Node]*task

	values  map[*ir.Value]*value
	weights []*value // in the order of their first readers

	state []*state

	totalStored  int
	totalState   int
	totalHeld    int // the weights, and the inputs and outputs
	largest      int // activation
	mostLive     int // of any task
	totalSeconds float64

	minimum func() minimum
	tilings memo.Map[tilingsID, []Tiling]
}

// task is a node with its edges.
type task struct {
	*ir.Node
	index  int // in the graph
	pin    int
	bundle *task // one of the nodes that it must share a stage with, the same for them all

	recomputed bool // on each device that reads it
	single     bool // it is placed, and a wide stage gives it one device

	reads        []*ir.Value // as Node.Reads
	footprint    program.Footprint
	isDerivation bool

	needs []*value // the weights and activations that it reads, also through recomputed nodes
	makes []*value

	seconds float64
	inner   int // weights inside it
	live    int // the activations that it reads and makes, and its scratch
}

const unpinned = -1

// value is a weight or an activation.
type value struct {
	*ir.Value
	bytes  int // in the largest scenario
	stored int // 0 unless it is a weight

	maker   *task
	readers []*task // placed ones, also through recomputed nodes

	state *state // that it is the input or the output of

	isOutput bool
	isCut    bool // the request asks for a cut here
}

func newModel(s *setting, passes Passes, products sparseProducts) *model {
	g := s.Graph
	m := &model{
		setting: s, passes: passes, products: products, totalStored: program.TotalWeights(g) - products.saved,
		taskOf: make(map[*ir.Node]*task, len(g.Nodes)), values: make(map[*ir.Value]*value, len(g.Nodes)+len(g.Initializers)),
	}
	for _, n := range g.Nodes {
		m.addTask(n)
	}
	for _, v := range g.Outputs {
		m.valueOf(v).isOutput = true
	}
	for _, v := range s.cuts {
		m.valueOf(v).isCut = true
	}
	for _, pair := range s.State {
		st := &state{m.valueOf(pair.Input), m.valueOf(pair.Output), pair.InPlace}
		st.input.state, st.output.state = st, st
		m.state, m.totalState = append(m.state, st), m.totalState+st.bytes()
	}
	m.markBundles()
	m.chooseRecomputed()
	m.foldRecomputed()
	for _, t := range m.placed {
		t.single = m.mustBeOne(t) || !ops.Known(t.Node)
		for _, v := range t.needs {
			if v.readers == nil && v.Weight != nil {
				m.weights = append(m.weights, v)
			}
			v.readers = append(v.readers, t)
		}
	}
	m.totalHeld = m.totalStored
	for _, v := range slices.Concat(g.Required(), g.Outputs) {
		if value := m.valueOf(v); !value.isReplacedInPlace() {
			m.totalHeld += value.bytes
		}
	}
	m.minimum = sync.OnceValue(m.findMinimum)
	return m
}

func (m *model) valueOf(v *ir.Value) *value {
	return memo.In(m.values, v, func(v *ir.Value) *value {
		costed := &value{Value: v, bytes: m.sizes.Of(v).Most}
		if v.Weight != nil {
			costed.stored = v.Weight.Size()
		}
		return costed
	})
}

func (m *model) addTask(n *ir.Node) {
	t := &task{Node: n, index: len(m.tasks), pin: unpinned, inner: m.sizes.Footprint(n).Weights}
	t.reads, t.footprint, t.isDerivation = n.Reads(), m.footprint(n), m.derivations.Has(n)
	if device, ok := m.pins[n]; ok {
		t.pin = device
	}
	for _, v := range m.products.reads(n) {
		t.needs = append(t.needs, m.valueOf(v))
	}
	for _, v := range n.Outputs() {
		if v != nil {
			made := m.valueOf(v)
			made.maker, t.makes = t, append(t.makes, made)
			if !t.isDerivation {
				m.largest = max(m.largest, made.bytes)
			}
		}
	}
	if !t.isDerivation && !readsOnlyShape(n) {
		f := m.sizes.Footprint(n)
		if t.live = bytesOf(t.makes) + f.Scratch[0].Plus(f.Scratch[1]).Most(); !f.Aliases {
			t.live += bytesOf(slices.DeleteFunc(slices.Clone(t.needs), func(v *value) bool { return v.Weight != nil || m.derivations.isWeight(v.Value) }))
		}
		m.mostLive = max(m.mostLive, t.live)
	}
	t.seconds = m.seconds[t.index] * m.products.timeFactor(n)
	m.totalSeconds += t.seconds
	m.tasks, m.taskOf[n] = append(m.tasks, t), t
}

// footprint is that of a node, unless it is a Transpose that its readers absorb, or one of those.
func (s *setting) footprint(n *ir.Node) program.Footprint {
	f := s.sizes.Footprint(n)
	if s.derivations.IsAbsorbed(n) {
		f.Aliases, f.Dropped = true, true
	} else if s.isFlattened(n) {
		f.Scratch[1], f.MoreNodes = f.Scratch[1].Plus(s.sizes.Of(n.Output(0)).Bytes), 5
	}
	return f
}

// isFlattened reports whether a MatMul becomes a Gemm, whose result then has to be reshaped.
func (s *setting) isFlattened(n *ir.Node) bool {
	return n.Is("MatMul") && s.derivations.IsAbsorbed(n.Input(1).Producer()) && len(s.Facts.Of(n.Input(0)).Shape) > 2
}

func (m *model) markBundles() {
	stays := func(v *value) bool { return m.sizes.Of(v.Value).Passage == program.Stays }
	if !slices.ContainsFunc(m.tasks, func(t *task) bool { return slices.ContainsFunc(t.makes, stays) }) {
		return
	}
	of, count := program.OfGraph(m.Graph, m.sizes, 1, func(s *program.Step) { s.Derivation = m.derivations.Has(s.Node) }).Bundles()
	first := make([]*task, count)
	for i, t := range m.tasks {
		if first[of[i]] == nil {
			first[of[i]] = t
		} else {
			t.bundle, first[of[i]].bundle = first[of[i]], first[of[i]]
		}
	}
}

// cost gives a plan its program, and what that takes.
func (m *model) cost(plan *Plan) error {
	if plan.Target = m.Target; plan.Sizes == nil {
		plan.Sizes = m.tiles.Sizes
	}
	plan.Program = m.steps(plan)
	if err := plan.Program.Schedule(); err != nil {
		return err
	}
	plan.Usage, plan.Times = plan.Program.Count(), plan.Program.Time(m.Target, m.timed)
	return nil
}

// complete fills in all that follows from a plan's homes and splits.
func (m *model) complete(ctx context.Context, plan *Plan) error {
	if plan.Program == nil {
		if err := m.cost(plan); err != nil {
			return err
		}
	}
	decoders, declined, _ := m.decoders(plan.Splits) // newPlanner has seen any error
	plan.Decoders, plan.passes = decoders, m.passes
	plan.Declined = slices.Concat(m.products.declined, plan.Declined, declined)
	return m.products.layOut(ctx, m.Graph, m.Sparse, plan)
}

func (v *value) isReplacedInPlace() bool {
	return v.state != nil && v.state.inPlace && v == v.state.input
}

func (v *value) isShared() bool { return v.stored >= smallBytes && len(v.readers) > 1 }

func bytesOf(values []*value) (bytes int) {
	for _, v := range values {
		bytes += v.bytes
	}
	return bytes
}

func storedOf(values []*value) (bytes int) {
	for _, v := range values {
		bytes += v.stored
	}
	return bytes
}

func readsOnlyShape(n *ir.Node) bool { return ops.Has(n, ops.ReadsShape) }
