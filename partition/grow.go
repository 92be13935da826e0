package partition

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

const (
	// smallBytes is the size under which a constant is repeated wherever it is needed.
	smallBytes = 1 << 10

	// minorShare: a weight under this fraction of a strand's first is not worth shaping the strand by.
	minorShare = 16

	// maxIdle is how many nodes in a row a strand takes on without gaining by it.
	maxIdle = 256

	// maxOuter is the most runs that a fused weight is looked for in.
	maxOuter = 8

	// evenEnough is how far over an even share the largest part of a loop may be.
	evenEnough = 1.15
)

// finder grows strands in one graph.
type finder struct {
	Request
	views      *Views
	position   map[*ir.Node]int
	isOutput   map[*ir.Value]bool
	taken      map[*ir.Node]bool
	factors    map[*ir.Node][]ops.Factor
	stored     map[*ir.Value]int
	totalBytes int
}

func newFinder(r Request, views *Views) *finder {
	f := &finder{
		Request: r, views: views, position: map[*ir.Node]int{}, isOutput: map[*ir.Value]bool{},
		taken: map[*ir.Node]bool{}, factors: map[*ir.Node][]ops.Factor{}, stored: map[*ir.Value]int{},
	}
	f.Devices = max(f.Devices, 2)
	for i, n := range r.Graph.Nodes {
		f.position[n] = i + 1 // 0 is for inputs
	}
	for _, v := range r.Graph.Outputs {
		f.isOutput[v] = true
	}
	for w := range r.Graph.Weights() {
		f.totalBytes += w.Size()
	}
	return f
}

func memo[K comparable, V any](cache map[K]V, key K, compute func(K) V) V {
	value, ok := cache[key]
	if !ok {
		value = compute(key)
		cache[key] = value
	}
	return value
}

func (f *finder) factorsOf(n *ir.Node) []ops.Factor { return memo(f.factors, n, f.Facts.Factors) }
func (f *finder) bytes(v *ir.Value) int             { return memo(f.stored, v, f.views.Bytes) }

// size is a value's bytes at the costed shapes, where a size that depends on data counts as 1.
func (f *finder) size(v *ir.Value) float64 {
	fact := f.Sized.Of(v)
	size := float64(fact.DType.Bits()) / 8
	for _, d := range fact.Shape {
		if n, ok := d.Int(); ok {
			size *= float64(n)
		}
	}
	return size
}

func (f *finder) even(steps int) bool {
	return float64((steps+f.Devices-1)/f.Devices*f.Devices) <= evenEnough*float64(steps)
}

// starts returns the ways to cut a seed: along its weight, and evenly enough if any way is.
func (f *finder) starts(n *ir.Node) []Member {
	var starts []Member
	finest := 0
	for _, factor := range f.factorsOf(n) {
		m := Member{Node: n, Factor: factor, Outer: 1}
		if weight := f.weightOf(n); weight >= 0 && m.In(weight).Cuts() || factor.Combine == ops.Reduce {
			starts, finest = append(starts, m), max(finest, factor.Size)
		}
	}
	return slices.DeleteFunc(starts, func(m Member) bool { return !f.even(m.steps()) && m.steps() < finest })
}

// best returns the growth from a seed that costs least, or nil.
func (f *finder) best(n *ir.Node) (best *growth) {
	for work := f.starts(n); len(work) > 0; work = work[1:] {
		g := f.grow(work[0])
		if g == nil {
			continue
		}
		if best == nil || g.kept.cost < best.kept.cost {
			best = g
		}
		for _, runs := range slices.SortedFunc(maps.Keys(g.outers), func(a, b ops.Along) int { return cmp.Or(a.Outer-b.Outer, a.Lead-b.Lead) }) {
			if m := (Member{n, work[0].Factor, runs.Outer, runs.Lead}); work[0].Outer == 1 && m.Valid() {
				work = append(work, m)
			}
		}
	}
	return best
}

// growth is a strand in the making. It takes on every node that the cut can pass through, and in
// the end keeps those that it had when its cost was least.
type growth struct {
	*finder
	seed  Member
	minor int // bytes of a weight that is not worth shaping the strand by

	members           []Member
	member            map[*ir.Node]Member
	cuts              map[*ir.Value]ops.Along // of activations and weights
	weights           []CutWeight
	backward, forward []*ir.Value // cut values whose producer, or readers, are yet to be tried

	traffic   map[*ir.Value]float64
	now, kept tally
	gained    int                // the members that it had when its cost last fell
	outers    map[ops.Along]bool // other numbers of runs, under which the cut would have passed some node
	refused   map[*ir.Node]string
}

// tally is the state of a growth after some member.
type tally struct {
	members, weights, steps, bytes int

	// cost is the traffic between the parts and the rest, less what the members with a weight would
	// have cost as strands of their own.
	cost float64
}

func (f *finder) newGrowth(seed Member) *growth {
	g := &growth{
		finder: f, seed: seed, minor: smallBytes, member: map[*ir.Node]Member{}, cuts: map[*ir.Value]ops.Along{},
		traffic: map[*ir.Value]float64{}, outers: map[ops.Along]bool{}, refused: map[*ir.Node]string{},
	}
	if weight := f.weightOf(seed.Node); weight >= 0 {
		g.minor = max(smallBytes, f.bytes(seed.Node.Input(weight))/minorShare)
	}
	return g
}

func (f *finder) grow(seed Member) *growth {
	g := f.newGrowth(seed)
	if !g.add(seed) {
		return nil
	}
	if g.kept, g.gained = g.now, g.now.members; seed.Factor.Combine == ops.Sum {
		g.backward = nil // any product before it has had its turn, and nothing else there saves traffic
	}
	for len(g.backward)+len(g.forward) > 0 && g.now.members-g.gained < maxIdle {
		if len(g.backward) > 0 {
			v := g.backward[0]
			g.backward = g.backward[1:]
			if m, ok := producing(f.Facts, v, g.cuts[v]); ok {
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
	for _, f := range g.factorsOf(n) {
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

// try takes on a node that an activation of the strand leads to, if the strand may have it.
func (g *growth) try(m Member) {
	n := m.Node
	if _, has := g.member[n]; has || g.taken[n] || m.Factor.Combine == ops.Select {
		return
	}
	if weighted := g.weightOf(n) >= 0; (weighted || m.Factor.Combine != ops.Independent) && !g.Passes.Allows(PassOf(n)) {
		return
	} else if weighted && g.reachesBack(m) {
		return
	}
	if m.Factor.Combine == ops.Sum && PassOf(g.seed.Node) != SplitMatMul {
		return // that product does better as the start of a strand
	}
	if !g.add(m) {
		return
	}
	// A step may be coarse only if it is small beside what a device holds.
	fine := g.even(g.now.steps) || g.now.steps == g.seed.steps() || 4*g.now.bytes/g.now.steps <= g.totalBytes/g.Devices
	if fine && g.now.cost < g.kept.cost {
		g.gained = g.now.members
	}
	if fine && g.now.cost <= g.kept.cost {
		g.kept = g.now
	}
}

// reachesBack reports whether a member reads, whole, an activation made after the seed. That may
// well be the strand's own joined result, and strands are better short.
func (g *growth) reachesBack(m Member) bool {
	for i, v := range m.Node.Inputs() {
		if v != nil && !m.In(i).Cuts() && !g.views.IsWeight(v) && g.position[v.Producer()] > g.position[g.seed.Node] {
			return true
		}
	}
	return false
}

// add makes m a member, and with it every other reader of its large weights, so that those are
// stored once. It changes nothing if m does not agree with the cuts so far.
func (g *growth) add(m Member) bool {
	cuts, steps := map[*ir.Value]ops.Along{}, integer.GCD(g.now.steps, m.steps())
	if reason := m.Obstacle(g.Facts); reason != "" {
		g.refused[m.Node] = reason
		return false
	}
	if !g.collect(m, cuts, &steps) || steps < 2 {
		return false
	}
	g.members, g.member[m.Node] = append(g.members, m), m
	g.now.members, g.now.steps = len(g.members), steps
	var shared []*ir.Value
	for _, v := range slices.SortedFunc(maps.Keys(cuts), byName) {
		if _, known := g.cuts[v]; known {
			continue
		}
		g.cuts[v] = cuts[v]
		switch {
		case v.Constant() != nil:
			g.weights = append(g.weights, CutWeight{v, cuts[v]})
			g.now.weights, g.now.bytes, shared = len(g.weights), g.now.bytes+g.bytes(v), append(shared, v)
		case g.views.IsWeight(v):
			shared = append(shared, v)
		case v.Producer() != nil && v.Producer() != m.Node:
			g.backward = append(g.backward, v)
		}
	}
	if g.seed.Node != m.Node && g.isSeed(m.Node) && g.weightOf(m.Node) >= 0 {
		g.now.cost -= g.alone(m.Node)
	}
	for i, v := range m.Node.Outputs() {
		if v != nil && m.Out(i).Cuts() {
			g.forward = append(g.forward, v)
		}
	}
	g.recount(m.Node)
	for _, v := range shared {
		g.shareWeight(v)
	}
	return true
}

// collect gathers how m cuts its operands, through views down to the stored weights.
func (g *growth) collect(m Member, cuts map[*ir.Value]ops.Along, steps *int) bool {
	note := func(v *ir.Value, along ops.Along) bool {
		for _, known := range []map[*ir.Value]ops.Along{g.cuts, cuts} {
			if other, ok := known[v]; ok && other != along {
				return false
			}
		}
		cuts[v] = along
		return true
	}
	for i, v := range m.Node.Outputs() {
		if v != nil && m.Out(i).Cuts() && !note(v, m.Out(i)) {
			return false
		}
	}
	for i, v := range m.Node.Inputs() {
		switch view, cuttable := g.views.Cut(v, m.In(i)); {
		case v == nil || slices.Contains(m.Factor.Once, i):
		case cuttable:
			if *steps = integer.GCD(*steps, view.steps()); !g.collect(view, cuts, steps) {
				return false
			}
		case m.In(i).Cuts() && !g.views.Has(v.Producer()):
			if !note(v, m.In(i)) {
				return false
			}
		case g.bytes(v) > g.minor && m.Node != g.seed.Node, g.bytes(v) > smallBytes && i == g.weightOf(m.Node):
			return false // every part would hold all of it
		}
	}
	return true
}

// shareWeight takes on the other readers of a cut weight.
func (g *growth) shareWeight(v *ir.Value) {
	if g.bytes(v) < g.minor {
		return
	}
	for _, n := range v.Readers() {
		_, has := g.member[n]
		m, ok := g.reading(n, v)
		switch {
		case has || n.Is("Shape"):
		case ok && g.views.Has(n) && m.Factor.Combine == ops.Independent:
			for i, out := range n.Outputs() {
				if _, known := g.cuts[out]; out != nil && !known {
					g.cuts[out] = m.Out(i)
					g.shareWeight(out)
				}
			}
		case !ok || g.taken[n] || g.views.Has(n) || !g.add(m):
			g.now.cost += float64(g.bytes(v)) // it is stored a second time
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
	for _, v := range slices.Concat(n.Inputs(), n.Outputs()) {
		if v != nil && !g.views.IsWeight(v) {
			traffic := g.trafficOf(v)
			g.now.cost, g.traffic[v] = g.now.cost+traffic-g.traffic[v], traffic
		}
	}
}

// trafficOf returns what an activation costs, in its sizes for each device beyond the first, scaled
// to whole numbers so that equal costs compare equal: handing out or joining pieces costs 1, and
// sending or summing all of it costs the number of devices.
func (g *growth) trafficOf(v *ir.Value) float64 {
	producer, inside := g.member[v.Producer()]
	inPieces := inside && producer.Out(slices.Index(v.Producer().Outputs(), v)).Cuts()
	readWhole, readPieces, readOutside := false, false, g.isOutput[v]
	for _, use := range v.Uses() {
		if m, ok := g.member[use.Node]; !ok {
			readOutside = readOutside || !use.Node.Is("Shape")
		} else if m.In(use.Index).Cuts() {
			readPieces = true
		} else {
			readWhole = true
		}
	}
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
	return float64(cost) * g.size(v)
}

func (g *growth) strand() *Strand {
	members := slices.Clone(g.members[:g.kept.members])
	slices.SortFunc(members, func(a, b Member) int { return g.position[a.Node] - g.position[b.Node] })
	return &Strand{Pass: PassOf(g.seed.Node), Members: members, Steps: g.kept.steps, Weights: g.weights[:g.kept.weights]}
}

func byName(a, b *ir.Value) int { return strings.Compare(a.Name, b.Name) }
