package partition

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// findGroups finds the groups that the passes allow, no two with a node in common, and the
// operators that those passes are for but cannot split.
//
// It goes through the seeds, the operators with a weight, in the graph's order, and keeps for each
// the cut that needs the least traffic. So a product is cut by columns when a later one can then be
// cut along its sum, which is Megatron's scheme.
func (m *model) findGroups(devices int, chosenAt *ops.Facts) (groups []*Group, declined []Declined) {
	r := m.Request
	r.Devices, r.Passes, r.Sized = devices, m.passes, chosenAt
	f := newFinder(r, m.derivations, m.sizes)
	groups, declined = decoderGroups(r, m.derivations)
	groups = append(groups, m.products.groups...)
	for n := range m.products.of {
		f.taken[n] = true
	}
	for _, n := range r.Graph.Nodes {
		if !f.isSeed(n) || f.taken[n] {
			continue
		}
		if group := f.groupFrom(n); group != nil {
			groups = append(groups, group)
		}
	}
	return groups, append(declined, f.declined()...)
}

// regrow returns the best group among some nodes, or nil. A layout needs that where an unrestricted growth
// would now find another group than the recorded one.
func (m *model) regrow(nodes []*ir.Node, devices int, chosenAt *ops.Facts) *Group {
	r := m.Request
	r.Devices, r.Passes, r.Sized = devices, m.passes, chosenAt
	f := newFinder(r, m.derivations, m.sizes)
	for _, n := range r.Graph.Nodes {
		f.taken[n] = true
	}
	for _, n := range nodes {
		f.taken[n] = false
	}
	if seed := slices.IndexFunc(nodes, f.isSeed); seed >= 0 {
		return f.groupFrom(nodes[seed])
	}
	return nil
}

// finder grows groups in one graph.
type finder struct {
	Request
	derivations *Derivations
	sizes       *program.Sizes

	position   map[*ir.Node]int
	isOutput   map[*ir.Value]bool
	totalBytes int
	state      map[*ir.Value]State // by the input and by the output

	contentUses map[*ir.Value]int
	tries       map[*ir.Node]int // of those with very many inputs

	taken   map[*ir.Node]bool   // by a group
	reasons map[*ir.Node]string // why none took a node
}

func newFinder(r Request, derivations *Derivations, sizes *program.Sizes) *finder {
	f := &finder{
		Request: r, derivations: derivations, sizes: sizes, position: positionsOf(r.Graph), isOutput: map[*ir.Value]bool{},
		totalBytes: program.TotalWeights(r.Graph), taken: map[*ir.Node]bool{}, reasons: map[*ir.Node]string{},
		contentUses: map[*ir.Value]int{}, tries: map[*ir.Node]int{}, state: map[*ir.Value]State{},
	}
	f.Devices = max(f.Devices, 2)
	for _, v := range r.Graph.Outputs {
		f.isOutput[v] = true
	}
	for _, s := range r.State {
		f.state[s.Input], f.state[s.Output] = s, s
		f.totalBytes += sizes.Of(s.Output).Most
	}
	return f
}

// obstacle says why a node cannot be a member, or returns "".
func (f *finder) obstacle(m Member) string {
	if m.Factor.Combine == ops.Reduce && ops.StagingOf(m.Node).Method == ops.Ranked && f.Lacks != nil && f.Lacks("GatherElements") {
		return "merging the parts' indices takes GatherElements, which the devices lack"
	}
	return cmp.Or(m.Obstacle(f.Facts), whyConfined(m.Node, f.derivations, f.sizes))
}

// groupFrom takes the nodes of the best group from a seed, or notes why there is none and returns nil.
func (f *finder) groupFrom(seed *ir.Node) *Group {
	best := f.best(seed)
	if best == nil {
		f.reasons[seed] = f.whyNoLoop(seed)
		for _, m := range f.starts(seed) {
			f.reasons[seed] = cmp.Or(f.obstacle(m), f.reasons[seed])
		}
		return nil
	}
	group := best.group()
	for _, m := range group.Members {
		f.taken[m.Node] = true
	}
	maps.Copy(f.reasons, best.refused)
	return group
}

// whyNoLoop says why a node has no factor that cuts its weight.
func (f *finder) whyNoLoop(n *ir.Node) string {
	for _, v := range slices.Backward(n.Reads()) {
		if f.Facts.Of(v).Shape == nil {
			return "the rank of " + v.Name + " is unknown; declare it in the model's value_info"
		}
	}
	return "no loop of constant size runs along its weight as that is stored"
}

// declined lists the operators that no group took, where there is something to say of them.
func (f *finder) declined() (declined []Declined) {
	for n := range f.Graph.AllNodes() {
		if n.Function != nil && n.Graph() == f.Graph && f.derivations.HidesWeight(n) && f.Passes.allows(SplitMatMul) {
			declined = append(declined, Declined{n, SplitMatMul, "its function is placed as a whole, or needs another opset than the model's"})
		}
		if f.taken[n] || !f.Passes.allows(f.passFor(n)) {
			continue
		}
		if reason := cmp.Or(f.reasons[n], f.whyNoSeed(n)); reason != "" {
			declined = append(declined, Declined{n, f.passFor(n), reason})
		}
	}
	return declined
}

// isSeed reports whether a group may start at n. A reduction follows a cut made for a weight,
// unless its pass is the only one asked for.
func (f *finder) isSeed(n *ir.Node) bool {
	switch pass := f.passFor(n); {
	case pass == "" || !f.Passes.allows(pass) || f.derivations.Has(n):
		return false
	case pass == SplitReduce:
		return slices.Equal(f.Passes.Named, []Pass{SplitReduce})
	}
	return f.anchorOf(n) >= 0
}

// anchorOf returns the operand that a seed is cut for, or -1. That is its weight, or else state that it reads
// as one: a parameter in training.
func (f *finder) anchorOf(n *ir.Node) int {
	if weight := f.derivations.weightOf(n); weight >= 0 {
		return weight
	}
	largest := -1
	for i, v := range weightOperands(n) {
		if f.isState(v) && (largest < 0 || f.sizes.Of(v).Most > f.sizes.Of(n.Input(largest)).Most) {
			largest = i
		}
	}
	return largest
}

// isState reports whether v is the input of a state, as it is or in another order or type.
func (f *finder) isState(v *ir.Value) bool {
	for ops.Has(v.Producer(), ops.Rearranges|ops.Converts) {
		v = v.Producer().Input(0)
	}
	return v != nil && f.state[v].Input == v
}

// even reports whether so many steps can be dealt to the devices in nearly equal parts.
func (f *finder) even(steps int) bool {
	const evenEnough = 1.15 // how far over an even share the largest part may be
	return float64(integer.RoundUp(steps, f.Devices)) <= evenEnough*float64(steps)
}

// starts returns the ways to cut a seed: along its weight, and evenly enough if any way is.
func (f *finder) starts(n *ir.Node) []Member {
	var starts []Member
	finest := 0
	for _, factor := range f.derivations.factors.of(n) {
		m := Member{Node: n, Factor: factor, Outer: 1}
		if weight := f.anchorOf(n); weight >= 0 && m.In(weight).Cuts() || factor.Combine == ops.Reduce {
			starts, finest = append(starts, m), max(finest, factor.Size)
		}
	}
	return slices.DeleteFunc(starts, func(m Member) bool { return !f.even(m.steps()) && m.steps() < finest })
}

// best returns the growth from a seed that costs least, or nil. Where a growth finds that the weight
// may be several fused into one, the seed is tried again in so many runs.
func (f *finder) best(n *ir.Node) (best *growth) {
	for work := f.starts(n); len(work) > 0; work = work[1:] {
		g := f.grow(work[0])
		if g == nil {
			continue
		}
		if best == nil || g.kept.cost < best.kept.cost {
			best = g
		}
		fewestFirst := func(a, b ops.Along) int { return cmp.Or(a.Outer-b.Outer, a.Lead-b.Lead) }
		for _, runs := range slices.SortedFunc(maps.Keys(g.outers), fewestFirst) {
			if m := (Member{n, work[0].Factor, runs.Outer, runs.Lead}); work[0].Outer == 1 && m.Valid() {
				work = append(work, m)
			}
		}
	}
	return best
}

// whyNoSeed says why an operator with a weight worth mentioning starts no group.
func (f *finder) whyNoSeed(n *ir.Node) string {
	switch pass := passOf(n); {
	case pass == SplitReduce || pass == SplitCTC || f.derivations.Has(n):
		return ""
	case pass == "":
		return f.whyNoPass(n)
	}
	for _, v := range n.Inputs() {
		switch {
		case v == nil || v.Weight == nil || v.Weight.Size() < smallBytes:
		case v.Overridable:
			return fmt.Sprintf("its weight %q is also an input of the model, which a caller may override; --freeze makes it a constant", v.Name)
		case n.Graph() != f.Graph:
			return fmt.Sprintf("it lies inside %v, which runs on one device", n.Graph().Owner())
		}
	}
	if f.Passes.Only && passOf(n) != SplitGather && n.Graph() == f.Graph && f.anchorOf(n) < 0 {
		return "none of its operands is a weight, and no cut reaches it"
	}
	return ""
}

// whyNoPass speaks of an operator that no pass is for, if it has a weight of half a device's share.
func (f *finder) whyNoPass(n *ir.Node) string {
	for _, v := range n.Inputs() {
		if v != nil && n.Function == nil && n.Graph() == f.Graph && f.derivations.bytes(v) >= max(smallBytes, f.totalBytes/f.Devices/2) {
			return fmt.Sprintf("no pass is for this operator, and no cut reaches its weight %q", v.Name)
		}
	}
	return ""
}
