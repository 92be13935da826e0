package partition

import (
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

const (
	// smallBytes is the size under which a constant is repeated wherever it is needed.
	smallBytes = 1 << 10

	// minorShare: a weight under this fraction of a group's first is not worth shaping the group by.
	minorShare = 16

	// maxIdle is how many nodes in a row a group takes on without gaining by it.
	maxIdle = 256

	// A node with more than crowd inputs is tried by no more than maxTries growths. Each of its branches would
	// otherwise go through all the others.
	crowd, maxTries = 64, 8

	// maxOuter is the most runs that a fused weight is looked for in.
	maxOuter = 8
)

// growth is a group in the making. It takes on every node that the cut can pass through, and in
// the end keeps those that it had when its cost was least.
type growth struct {
	*finder
	seed  Member
	pass  Pass
	minor int // bytes of a weight that is not worth shaping the group by

	members           []Member
	member            map[*ir.Node]Member
	cuts              map[*ir.Value]ops.Along // of activations and weights
	weights           []CutWeight
	backward, forward []*ir.Value // cut values whose producer, or readers, are yet to be tried

	traffic   map[*ir.Value]float64
	reads     map[*ir.Value]reads
	now, kept tally
	gained    int                // the members that it had when its cost last fell
	outers    map[ops.Along]bool // other numbers of runs, under which the cut would have passed some node
	refused   map[*ir.Node]string
}

// reads counts the inputs of members that a value is.
type reads struct{ whole, inPieces, ofShape int }

// tally is the state of a growth after some member.
type tally struct {
	members, weights, steps, bytes int

	// cost is the traffic between the parts and the rest, less what the members with a weight would
	// have cost as groups of their own.
	cost float64
}

func (f *finder) newGrowth(seed Member) *growth {
	g := &growth{
		finder: f, seed: seed, pass: f.passFor(seed.Node), minor: smallBytes, member: map[*ir.Node]Member{}, cuts: map[*ir.Value]ops.Along{},
		traffic: map[*ir.Value]float64{}, reads: map[*ir.Value]reads{}, outers: map[ops.Along]bool{}, refused: map[*ir.Node]string{},
	}
	if weight := f.derivations.weightOf(seed.Node); weight >= 0 {
		g.minor = max(smallBytes, f.derivations.bytes(seed.Node.Input(weight))/minorShare)
	}
	return g
}

// grow returns the growth from a seed, or nil if the seed cannot be cut so.
func (f *finder) grow(seed Member) *growth {
	g := f.newGrowth(seed)
	if !g.add(seed) {
		return nil
	}
	g.kept, g.gained = g.now, g.now.members
	if seed.Factor.Combine == ops.Sum { // an earlier product was a seed already, so only state is worth growing back to
		g.backward = slices.DeleteFunc(g.backward, func(v *ir.Value) bool { return !f.isState(v) })
	}
	for len(g.backward)+len(g.forward) > 0 && g.now.members-g.gained < maxIdle {
		if len(g.backward) > 0 {
			v := g.backward[0]
			g.backward = g.backward[1:]
			if m, ok := f.derivations.factors.producing(v, g.cuts[v]); ok {
				g.try(m)
			}
			continue
		}
		v := g.forward[0]
		g.forward = g.forward[1:]
		for _, n := range v.Readers() {
			if m, ok := g.reading(n, v); ok {
				g.try(m)
			}
		}
	}
	return g
}

// reading returns the cut of n under which it reads v in the pieces that v is in.
func (g *growth) reading(n *ir.Node, v *ir.Value) (found Member, ok bool) {
	input, cut := slices.Index(n.Inputs(), v), g.cuts[v]
	if input < 0 {
		return found, false
	}
	for _, f := range g.derivations.factors.of(n) {
		own := f.In[input]
		if runs := own.Outer / cut.Outer; own.Axis == cut.Axis && runs > 1 && (runs <= maxOuter || own.Lead > 0) {
			g.outers[ops.Along{Outer: runs, Lead: own.Lead}] = true
		}
		if m, matches := match(n, f, own, cut); matches && (!ok || m.steps() > found.steps()) {
			found, ok = m, true
		}
	}
	return found, ok
}

// try takes on a node that an activation of the group leads to, if the group may have it.
func (g *growth) try(m Member) {
	n := m.Node
	if _, has := g.member[n]; has || g.taken[n] || m.Factor.Combine == ops.Select {
		return
	}
	if len(n.Inputs()) > crowd {
		if g.tries[n]++; g.tries[n] > maxTries {
			return
		}
	}
	weighted := g.derivations.weightOf(n) >= 0
	// Experts are lookups, products and a sum in one, and the choice of them may be spelled out anew for each layer.
	experts := g.pass == SplitExperts
	needsPass := !experts && (weighted || m.Factor.Combine != ops.Independent)
	if needsPass && !g.Passes.allows(passOf(n)) || weighted && g.reachesBack(m) && (!experts || !ops.Has(n, ops.Lookup)) {
		return
	}
	if m.Factor.Combine == ops.Sum && g.pass != SplitMatMul && !experts {
		return // that product does better as the start of a group
	}
	if !g.add(m) {
		return
	}
	// A member may make the steps too coarse to deal evenly only if one step is at most a quarter of a device's share.
	fine := g.even(g.now.steps) || g.now.steps == g.seed.steps() || 4*g.now.bytes/g.now.steps <= g.totalBytes/g.Devices
	if fine && g.now.cost < g.kept.cost {
		g.gained = g.now.members
	}
	if fine && g.now.cost <= g.kept.cost {
		g.kept = g.now
	}
}

// reachesBack reports whether a member reads, whole, an activation made after the seed. That may
// well be the group's own joined result, and groups are better short.
func (g *growth) reachesBack(m Member) bool {
	for i, v := range m.Node.Inputs() {
		if v.Producer() != nil && !m.In(i).Cuts() && !g.derivations.isWeight(v) && g.position[v.Producer()] > g.position[g.seed.Node] {
			return true
		}
	}
	return false
}

// add makes m a member, and with it every other reader of its large weights, so that those are
// stored once. It changes nothing if m does not agree with the cuts so far.
func (g *growth) add(m Member) bool {
	if reason := g.obstacle(m); reason != "" {
		g.refused[m.Node] = reason
		return false
	}
	d := demand{cuts: map[*ir.Value]ops.Along{}, steps: integer.GCD(g.now.steps, m.steps())}
	if !g.collect(m, &d) || d.steps < 2 {
		return false
	}
	g.members, g.member[m.Node] = append(g.members, m), m
	g.now.members, g.now.steps = len(g.members), d.steps
	weights := g.adopt(m, d.cuts)
	if g.seed.Node != m.Node && g.isSeed(m.Node) && g.anchorOf(m.Node) >= 0 {
		g.now.cost -= g.alone(m.Node)
	}
	for i, v := range m.Node.Outputs() {
		if v != nil && m.Out(i).Cuts() {
			g.forward = append(g.forward, v)
		}
	}
	g.recount(m.Node)
	for _, v := range weights {
		g.shareWeight(v)
	}
	return true
}

// demand is what a new member asks of a growth.
type demand struct {
	cuts  map[*ir.Value]ops.Along // of the values that are not cut yet
	steps int
}

// adopt makes the cuts that a new member demands, and returns the weights among them.
func (g *growth) adopt(m Member, cuts map[*ir.Value]ops.Along) (weights []*ir.Value) {
	for _, v := range slices.SortedFunc(maps.Keys(cuts), byName) {
		g.cuts[v] = cuts[v]
		if v.Constant() != nil {
			g.weights = append(g.weights, CutWeight{v, cuts[v]})
			g.now.weights = len(g.weights)
			g.now.bytes += g.derivations.bytes(v)
		}
		if g.derivations.isWeight(v) {
			weights = append(weights, v)
		} else if v.Producer() != nil && v.Producer() != m.Node {
			g.backward = append(g.backward, v)
		} else if g.state[v].Input == v {
			g.forward = append(g.forward, v)
		}
	}
	return weights
}

// collect gathers how m cuts its operands, through derivations down to the stored weights. It reports
// whether the growth can have them so.
func (g *growth) collect(m Member, d *demand) bool {
	for i, v := range m.Node.Outputs() {
		if v != nil && m.Out(i).Cuts() && !g.ask(v, m.Out(i), d) {
			return false
		}
	}
	for i, v := range m.Node.Inputs() {
		if v != nil && !slices.Contains(m.Factor.Once, i) && !g.collectInput(m, i, d) {
			return false
		}
	}
	return true
}

func (g *growth) collectInput(m Member, i int, d *demand) bool {
	v, along := m.Node.Input(i), m.In(i)
	if derivation, ok := g.derivations.Cut(v, along); ok {
		d.steps = integer.GCD(d.steps, derivation.steps())
		return g.collect(derivation, d)
	}
	if along.Cuts() && !g.derivations.Has(v.Producer()) {
		return g.ask(v, along, d)
	}
	// Every part holds all of it, so it must not be a weight that matters. A table of rotations does not: all
	// layers share it, and it is slight beside the cache that is cut.
	bytes, cutsState := g.derivations.bytes(v), slices.ContainsFunc(m.Node.Inputs(), g.isState)
	return (bytes <= g.minor*len(v.Uses()) || cutsState || m.Node == g.seed.Node) && (bytes <= smallBytes || i != g.derivations.weightOf(m.Node))
}

// ask adds a cut to a demand, and reports whether it agrees with any that the value has.
func (g *growth) ask(v *ir.Value, along ops.Along, d *demand) bool {
	known, ok := g.cuts[v]
	if !ok {
		known, ok = d.cuts[v]
	}
	if ok {
		return known == along
	}
	d.cuts[v] = along
	return true
}

// shareWeight takes on the other readers of a cut weight.
func (g *growth) shareWeight(v *ir.Value) {
	if g.derivations.bytes(v) < g.minor {
		return
	}
	for _, n := range v.Readers() {
		_, has := g.member[n]
		m, ok := g.reading(n, v)
		switch {
		case has || n.Is("Shape"):
		case ok && g.derivations.Has(n) && m.Factor.Combine == ops.Independent:
			for i, out := range n.Outputs() {
				if _, known := g.cuts[out]; out != nil && !known {
					g.cuts[out] = m.Out(i)
					g.shareWeight(out)
				}
			}
		case !ok || g.taken[n] || g.derivations.Has(n) || !g.add(m):
			g.now.cost += float64(g.derivations.bytes(v)) // it is stored a second time
		}
	}
}

// alone returns the least traffic of a node that is cut by itself.
func (f *finder) alone(n *ir.Node) (least float64) {
	for i, m := range f.starts(n) {
		g := f.newGrowth(m)
		g.member[n], g.now.steps = m, m.steps()
		if g.recount(n); i == 0 || g.now.cost < least {
			least = g.now.cost
		}
	}
	return least
}

// recount brings the traffic of a new member's operands up to date.
func (g *growth) recount(n *ir.Node) {
	for i, v := range n.Inputs() {
		count := g.reads[v]
		if g.member[n].In(i).Cuts() {
			count.inPieces++
		} else {
			count.whole++
		}
		if n.Is("Shape") {
			count.ofShape++
		}
		g.reads[v] = count
	}
	operands := slices.Concat(n.Inputs(), n.Outputs())
	for _, v := range operands {
		if s, ok := g.state[v]; ok {
			operands = append(operands, s.Input, s.Output)
		}
	}
	for _, v := range operands {
		if v != nil && !g.derivations.isWeight(v) {
			traffic := g.trafficOf(v)
			g.now.cost += traffic - g.traffic[v]
			g.traffic[v] = traffic
		}
	}
}

// trafficOf returns what resharding an activation costs. Scattering or gathering its shards costs its size once, and
// broadcasting or summing all of it costs its size for each device. Whole multiples make equal costs compare equal.
func (g *growth) trafficOf(v *ir.Value) float64 {
	producer, inside := g.member[v.Producer()]
	inPieces := inside && producer.Out(slices.Index(v.Producer().Outputs(), v)).Cuts()
	count := g.reads[v]
	readWhole, readPieces := count.whole > 0, count.inPieces > 0
	stays := g.keepsInShards(g.state[v])
	inPieces = inPieces || stays
	readOutside := g.isOutput[v] && !stays || count.whole+count.inPieces-count.ofShape < memo.In(g.contentUses, v, contentUses)
	cost := 0
	if inside && !inPieces {
		cost += g.Devices
	}
	if readWhole {
		cost += g.Devices
	}
	if inPieces && (readOutside || readWhole) || !inPieces && readPieces && !readWhole {
		cost++
	}
	if stays && v.Producer() != nil {
		cost-- // as for a weight, the cut is a gain in itself
	}
	fact := g.Sized.Of(v)
	return float64(cost) * float64(fact.DType.Bits()) / 8 * float64(program.Elements(fact.Shape))
}

// keepsInShards reports whether the group reads a state in the shards that it renews it in, which then stay
// where they are.
func (g *growth) keepsInShards(s State) bool {
	maker, inside := g.member[s.Output.Producer()]
	return inside && g.reads[s.Input].inPieces > 0 && g.cuts[s.Input] == maker.Out(slices.Index(maker.Node.Outputs(), s.Output))
}

func (g *growth) group() *Group {
	members := slices.Clone(g.members[:g.kept.members])
	slices.SortFunc(members, func(a, b Member) int { return g.position[a.Node] - g.position[b.Node] })
	return &Group{Pass: g.pass, Members: members, Steps: g.kept.steps, Weights: g.weights[:g.kept.weights]}
}

func byName(a, b *ir.Value) int { return strings.Compare(a.Name, b.Name) }

// contentUses counts the inputs that a value is, but for those of Shape nodes.
func contentUses(v *ir.Value) (count int) {
	for _, use := range v.Uses() {
		if !use.Node.Is("Shape") {
			count++
		}
	}
	return count
}
