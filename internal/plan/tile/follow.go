package tile

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Graph is one to cut into tiles.
type Graph struct {
	*ir.Graph
	Facts *ops.Facts
	Sizes *Sizes

	factors memo.Map[*ir.Node, []ops.Factor]
}

// NewGraph returns one with facts that hold for any input.
func NewGraph(g *ir.Graph, facts *ops.Facts, sizes *Sizes) *Graph {
	return &Graph{Graph: g, Facts: facts, Sizes: sizes}
}

// Factors returns the loops of a node that tiles may take.
func (g *Graph) Factors(n *ir.Node) []ops.Factor {
	if ops.Random(n) {
		return nil
	}
	return g.factors.Get(n, g.Facts.TileFactors)
}

// Member is a node that a cut passes through.
type Member struct {
	Node   *ir.Node
	Factor ops.Factor

	// In and Out have nil for an operand that each part has whole, and for a statistic of all parts.
	In, Out []*Band
}

// Band is a CutAxis with its halo.
type Band struct {
	CutAxis

	// Margin is how many rows a tile has before its own and after them. Valid is how many of those are right.
	Margin, Valid [2]int
}

// Origins returns the axes from which a cut may reach a node. One of open size comes from an input of the model.
// One of constant size is followed back as far as it goes.
func (g *Graph) Origins(n *ir.Node) (origins []Axis) {
	for _, f := range g.Factors(n) {
		var origin Axis
		first := g.largestCut(n, f)
		switch symbols := f.Steps.Symbols(); {
		case len(symbols) == 1 && g.Sizes.Axes(symbols[0]) != nil:
			origin = g.Sizes.Axes(symbols[0])[0]
		case !f.Steps.IsConst():
			continue
		case first >= 0:
			origin = g.followBack(Axis{n.Input(first), f.In[first].Axis})
		default:
			origin = Axis{n.Output(0), f.Out[0].Axis}
		}
		if !slices.Contains(origins, origin) {
			origins = append(origins, origin)
		}
	}
	return origins
}

// followBack returns the earliest axis that is nothing but the rows of a later one.
func (g *Graph) followBack(axis Axis) Axis {
	earliest := axis
	v, fold := axis.Value, ops.Plain(axis.Index, axis.in(g.Facts))
	for found := true; found && fold.Rows.IsConst(); {
		if fold.IsPlain() {
			earliest = Axis{v, fold.Axis}
		}
		v, fold, found = g.before(v, fold)
	}
	return earliest
}

// before returns the operand from which the rows of a value come, and where they lie in it.
func (g *Graph) before(v *ir.Value, fold ops.Fold) (_ *ir.Value, _ ops.Fold, found bool) {
	n := v.Producer()
	if n == nil {
		return nil, fold, false
	}
	for _, f := range g.Factors(n) {
		if f.Regroups {
			fold, _, found = fold.Regrouped(g.Facts.Of(v).Shape, g.Facts.Of(n.Input(0)).Shape)
			return n.Input(0), fold, found
		}
		if i, along := g.largestCut(n, f), f.Out[slices.Index(n.Outputs(), v)]; i >= 0 && along.Cuts() && along.Axis == fold.Axis {
			if fold.Axis = f.In[i].Axis; fold.IsPlain() {
				fold.Rows = Axis{n.Input(i), fold.Axis}.in(g.Facts)
			}
			return n.Input(i), fold, true
		}
	}
	return nil, fold, false
}

// largestCut returns the largest computed operand that a loop runs along, or -1.
func (g *Graph) largestCut(n *ir.Node, f ops.Factor) int {
	largest, most := -1, -1
	for i, v := range n.Inputs() {
		if elements, _ := g.Facts.Of(v).Shape.Count().Int(); f.In[i].Cuts() && v.Weight == nil && elements > most {
			largest, most = i, elements
		}
	}
	return largest
}

// follower carries a cut through a graph.
type follower struct {
	*Graph
	origin  Axis
	symbol  string // of the origin, or "" if its size is constant
	cutAxes map[*ir.Value]*CutAxis
	slopes  map[ir.Dim]ratio
}

func (g *Graph) newFollower(origin Axis) *follower {
	f := &follower{Graph: g, origin: origin, cutAxes: map[*ir.Value]*CutAxis{}, slopes: map[ir.Dim]ratio{}}
	if name, ok := origin.in(g.Facts).Name(); ok {
		f.symbol = name
	}
	return f
}

// Follow returns all the nodes that can take a cut from its origin on, in the graph's order. A node that may be cut
// in two ways follows its first operand that lies in tiles. So attention is cut by queries, and has all the keys.
func (g *Graph) Follow(origin Axis) (members []*Member) {
	f := g.newFollower(origin)
	if f.symbol == "" && !origin.in(g.Facts).IsConst() {
		return nil
	}
	reached := func(v *ir.Value) bool { return v == origin.Value || f.cutAxes[v] != nil }
	for _, n := range g.Nodes {
		if f.symbol == "" && n != origin.Value.Producer() && !slices.ContainsFunc(n.Inputs(), reached) {
			continue
		}
		var best *Member
		bestRank := 0
		for _, factor := range g.Factors(n) {
			if m, rank := f.try(n, factor); m != nil && (best == nil || rank < bestRank) {
				best, bestRank = m, rank
			}
		}
		if best == nil {
			continue
		}
		members = append(members, best)
		for i, band := range best.Out {
			if band != nil {
				f.cutAxes[n.Output(i)] = &band.CutAxis
			}
		}
	}
	return members
}

// along returns how the cut would run along an axis of a value that is not in tiles, or nil.
func (f *follower) along(axis Axis) *CutAxis {
	d := axis.in(f.Facts)
	if axis == f.origin {
		return plainCutAxis(axis.Index, d, ratio{1, 1})
	}
	if rate := f.slope(d); rate.up > 0 {
		return plainCutAxis(axis.Index, d, rate)
	}
	return nil
}

func (f *follower) slope(d ir.Dim) ratio {
	rate, ok := f.slopes[d]
	if !ok && !d.IsConst() {
		rate, _ = slopeOf(d, f.symbol)
		f.slopes[d] = rate
	}
	return rate
}

// lead returns the cut axis that decides how a loop is cut, and a rank that is least for the best.
func (f *follower) lead(n *ir.Node, factor ops.Factor) (*CutAxis, int) {
	operands := len(factor.In)
	if factor.Window != nil {
		operands = 1
	}
	for i, along := range factor.In[:operands] {
		if l := f.cutAxes[n.Input(i)]; along.Cuts() && l != nil && l.Axis == along.Axis {
			return l, i
		}
	}
	rank := len(n.Inputs()) + factor.Out[0].Axis
	for i, along := range factor.In[:operands] {
		if l := f.along(Axis{n.Input(i), along.Axis}); along.Cuts() && l != nil {
			return l, rank
		}
	}
	if slices.ContainsFunc(factor.In, ops.Along.Cuts) {
		return nil, 0
	}
	return f.along(Axis{n.Output(0), factor.Out[0].Axis}), rank
}

// try returns a node as a member that is cut along a loop, or nil.
func (f *follower) try(n *ir.Node, factor ops.Factor) (*Member, int) {
	m := &Member{n, factor, make([]*Band, len(n.Inputs())), make([]*Band, len(n.Outputs()))}
	if n.Output(0) == nil || factor.Spelled != nil && !f.Sizes.Known(f.Facts.Of(n.Output(0)).Shape...) {
		return nil, 0
	}
	if factor.Regroups {
		return f.regroup(m), 0
	}
	lead, rank := f.lead(n, factor)
	if lead == nil || !f.suits(m, *lead) {
		return nil, 0
	}
	like := *lead
	if w := factor.Window; w != nil {
		m.In[0], like = &Band{CutAxis: *lead}, *plainCutAxis(0, factor.Steps, lead.rate.times(w.Up, w.Down))
	}
	for i, along := range factor.In {
		if along.Cuts() && m.In[i] == nil {
			if m.In[i] = f.operand(Axis{n.Input(i), along.Axis}, like); m.In[i] == nil {
				return nil, 0
			}
		}
	}
	for i, v := range n.Outputs() {
		if v != nil && (factor.Combine == ops.Independent || factor.Out[i].Cuts()) {
			if m.Out[i] = f.alike(Axis{v, factor.Out[i].Axis}, like); m.Out[i] == nil || !factor.Out[i].Cuts() {
				return nil, 0
			}
		}
	}
	return m, rank
}

// suits reports whether what a loop does beyond running the operator can be done on tiles of a cut axis.
func (f *follower) suits(m *Member, lead CutAxis) bool {
	n := m.Node
	switch method := ops.StagingOf(n).Method; {
	case m.Factor.Window != nil:
		return lead.IsPlain() && m.Factor.Window.Up*lead.rate.up < longestPeriod && m.Factor.Window.Down*lead.rate.down < longestPeriod
	case m.Factor.Combine == ops.Reduce:
		axes, _ := f.Facts.Reduction(n)
		alone := !slices.ContainsFunc(n.Outputs()[1:], func(v *ir.Value) bool { return v != nil })
		return (method == ops.Folded || method == ops.Standardized) && alone && slices.Contains(axes, m.Factor.In[0].Axis) &&
			f.Sizes.Known(f.Facts.Of(n.Input(0)).Shape...)
	case m.Resamples():
		return f.Sizes.Known(f.Facts.Of(n.Input(0)).Shape...)
	}
	return true
}

// Resamples reports whether a part picks its rows from the whole of its first operand.
func (m *Member) Resamples() bool {
	return m.Factor.TilesOnly && !m.Factor.Regroups && !m.Factor.In[0].Cuts()
}

// operand returns how a node reads a value that has to lie like another, or nil.
func (f *follower) operand(axis Axis, like CutAxis) *Band {
	if l := f.cutAxes[axis.Value]; l != nil && l.Axis == axis.Index && l.goesWith(like) {
		return &Band{CutAxis: *l}
	}
	if like.Interleaved() {
		return nil
	}
	return f.alike(axis, like)
}

// alike returns the band of an axis whose size goes with a cut axis, or nil.
func (f *follower) alike(axis Axis, like CutAxis) *Band {
	d := axis.in(f.Facts)
	like.Axis = axis.Index
	if like.IsPlain() && f.symbol != "" {
		if like.Rows = d; f.slope(d) != like.rate {
			return nil
		}
	}
	if !like.Length().Same(d) || !f.Sizes.Known(d) {
		return nil
	}
	return &Band{CutAxis: like}
}

// regroup completes a member that is a Reshape, or returns nil.
func (f *follower) regroup(m *Member) *Member {
	x := m.Node.Input(0)
	from, to, in := f.Facts.Of(x).Shape, f.Facts.Of(m.Node.Output(0)).Shape, f.cutAxes[x]
	for axis := 0; in == nil && axis < len(from); axis++ {
		in = f.along(Axis{x, axis})
	}
	if in == nil {
		return nil
	}
	out := in.regrouped(from, to)
	if out == nil || !f.Sizes.Known(out.Outer, out.Rows, out.Inner) || out.rate.down >= longestPeriod {
		return nil
	}
	if f.symbol == "" && !out.Rows.IsConst() || f.symbol != "" && f.slope(out.Rows) != out.rate {
		return nil
	}
	m.Factor.In, m.Factor.Out = slices.Clone(m.Factor.In), []ops.Along{{Axis: out.Axis, Outer: 1}}
	m.Factor.In[0], m.In[0], m.Out[0] = ops.Along{Axis: in.Axis, Outer: 1}, &Band{CutAxis: *in}, &Band{CutAxis: *out}
	return m
}

// Backwards returns the maker of a value as a member that makes a band of it from the same band of its operands,
// or nil. That is for nodes that each device computes for itself, such as those of a mask.
func (g *Graph) Backwards(v *ir.Value, band Band) *Member {
	n := v.Producer()
	if len(n.Outputs()) > 1 || !band.IsPlain() {
		return nil
	}
	for _, f := range g.Factors(n) {
		if f.TilesOnly || f.Combine != ops.Independent || f.Out[0].Axis != band.Axis || f.Spelled != nil && !g.Sizes.Known(g.Facts.Of(v).Shape...) {
			continue
		}
		m := &Member{n, f, make([]*Band, len(f.In)), []*Band{&band}}
		for i, along := range f.In {
			if !along.Cuts() {
				continue
			}
			if (Axis{n.Input(i), along.Axis}).in(g.Facts) != band.Rows {
				return nil
			}
			m.In[i] = new(band)
			m.In[i].Axis = along.Axis
		}
		return m
	}
	return nil
}
