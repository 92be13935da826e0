package compare

import (
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// byParts runs each region alone on generated operands, of the sizes that facts give. That reaches
// what whole runs may not: other sizes, both branches, values that a mask or a ReLU would hide, and
// the rows of a table.
func (p *probes) byParts(facts *ops.Facts, seed uint64) {
	for _, r := range p.regions {
		failed := func() bool { return slices.ContainsFunc(r.pairs, func(at pair) bool { return p.failures[at] != nil }) }
		if failed() || p.ctx.Err() != nil || len(runtime.Missing(r.a.Graph))+len(runtime.Missing(r.b.Graph)) > 0 {
			continue
		}
		given, err := r.sizes(facts)
		if err != nil {
			continue
		}
		p.lengthen(r, given)
		var usable Feed
		for _, s := range p.styles(r, given) {
			if feed := p.tryStyle(r, given, s, seed); feed != nil {
				r.checked, usable = true, feed
			}
		}
		if usable != nil && !failed() {
			p.sweep(r, given, usable)
		}
		if p.split { // a rewrite brings no bounds of its own but the edges that were swept
			continue
		}
		for _, s := range r.rare(given) {
			if !failed() {
				p.tryStyle(r, given, s, seed)
			}
		}
	}
}

// tryStyle tests a region on generated operands, and on plainer ones if its first side refuses those or
// makes NaN of them. It returns the last that ran, or nil.
func (p *probes) tryStyle(r *region, given map[string]ops.Fact, s style, seed uint64) (usable Feed) {
	if s.sizes != (start{}) {
		facts := p.factsAt(s.sizes)
		if facts == nil {
			return nil
		}
		given, _ = r.sizes(facts) // without sizes, there will be no feed
	}
	derived := r.derivations(given)
	for _, s.plain = range []bool{false, true} {
		feed, err := generator{ctx: p.ctx, g: r.a.Graph, seed: seed}.feed(given, s)
		if err != nil {
			break
		}
		r.rectify(feed)
		derive(p.ctx, derived, feed)
		if t, ok := p.try(r, feed, s); ok {
			p.record(r, t)
			if usable = feed; !slices.ContainsFunc(t.want, hasNonFinite) {
				break
			}
		}
	}
	return usable
}

func (p *probes) styles(r *region, given map[string]ops.Fact) []style {
	const large, withBranches = 16, 8
	styles := []style{{scale: 1}}
	if !p.split || r.shards.unknown {
		styles = append(styles, style{sample: 1, scale: large})
	}
	isFlag := func(v *ir.Value) bool {
		return given[v.Name].DType == tensor.Bool && given[v.Name].Shape.Count() == ir.Const(1)
	}
	if slices.ContainsFunc(r.a.Inputs, isFlag) || slices.ContainsFunc(r.a.Nodes, func(n *ir.Node) bool { return n.Is("If", "Loop") }) {
		for len(styles) < withBranches {
			styles = append(styles, style{sample: len(styles), scale: 1})
		}
	}
	return styles
}

// try runs both sides of a region. It is not ok if the first side refuses the operands.
func (p *probes) try(r *region, feed Feed, s style) (t trial, ok bool) {
	operands := operandsOf(r.a.Graph, feed)
	want, err := r.a.run(p.ctx, operands)
	if err != nil {
		return t, false
	}
	return p.test(r, trial{operands: operands, want: want, generated: &s}), true
}

// sizes returns facts with constant shapes for the operands of a region.
func (r *region) sizes(facts *ops.Facts) (map[string]ops.Fact, error) {
	s := emptySizing(r.a.Graph)
	for i, v := range r.operands {
		fact, name := facts.Of(v), r.a.Inputs[i].Name
		if fact.Value != nil {
			s.known[name] = fact
		} else if fact.Elems != nil {
			s.spell(name, fact)
		}
		if fact.Kind == ir.Tensor && fact.DType == tensor.Undefined { // it comes from an operator that is not known
			fact.DType = tensor.Float32
			for _, w := range slices.Backward(r.a.Initializers) {
				if rounds(w.Weight.DType()) {
					fact.DType = w.Weight.DType()
				}
			}
		}
		if fact.Kind == ir.Tensor && fact.Shape == nil {
			fact.Shape = ir.UnknownShape(2)
		}
		s.declare(name, fact.Type)
	}
	chosen, err := s.search(start{batch: 2, length: 5})
	return s.facts(chosen), err
}

// sweep looks rows up in each table of a region. If the second side's weights were all found in the
// first's, only its index arithmetic is in doubt, and that can change only at the edges of the pieces
// and at its own constants. Otherwise every row is read.
func (p *probes) sweep(r *region, given map[string]ops.Fact, feed Feed) {
	facts, _ := ops.Infer(r.a.Graph, given)
	varies := varying(r.a.Graph)
	for _, l := range lookups(r.a.Graph, facts) {
		at := slices.Index(r.a.Nodes, l.node)
		if at < 0 || !l.node.Is("Gather") || varies[l.node.Input(0)] {
			continue
		}
		operand := slices.Index(r.a.Inputs, l.input)
		if given[l.input.Name].Value != nil && (p.split || len(r.b.Inputs[operand].Uses()) == 0) {
			continue // they follow from sizes, which the second side may read in their place
		}
		s := sweeper{probes: p, node: r.a.nodes[at], region: r.within(r.after(r.a.nodes[at])), feed: Feed{}}
		for i, v := range s.region.operands {
			input, name := r.a.Inputs[slices.Index(r.operands, v)], s.region.a.Inputs[i].Name
			if s.feed[name] = feed[input.Name]; input == l.input {
				s.input = name
			}
		}
		if s.input == "" {
			continue
		}
		direct := l.node.Input(1) == l.input
		negative := direct && l.node.Opset >= 11 && flatten(s.feed[s.input]).DType().IsSigned()
		if negative && !p.split { // computed indices may never be negative, and fused lookups refuse them
			t, ok := s.with(flatten(s.feed[s.input]).Shape(), []int{-1})
			negative = ok && t.got[0] != nil && r.operands[operand].Producer() == nil
		}
		if s.look(r.rows(l.rows, negative)) && negative && p.split {
			s.refuses(l.rows, -l.rows-1)
		}
	}
}

// after returns the pairs of a region that a node of its first side leads to.
func (r *region) after(n *ir.Node) []pair {
	follows := map[*ir.Node]bool{n: true}
	for _, m := range r.a.nodes {
		for _, v := range r.leaders(m.Reads()) {
			follows[m] = follows[m] || !r.isGiven(v) && follows[v.Producer()]
		}
	}
	return slices.DeleteFunc(slices.Clone(r.pairs), func(p pair) bool { return !follows[p.a.Producer()] })
}

// rows returns the indices that test a table of the region.
func (r *region) rows(size int, negative bool) []int {
	const spread = 256
	marks := append([]int{0, size}, r.shards.edges...)
	for _, v := range r.b.Initializers {
		if isBookkeeping(v.Weight) {
			for _, constant := range tensor.Values[int](v.Weight.Load()) {
				marks = append(marks, constant, -constant)
			}
		}
	}
	for i := range spread {
		marks = append(marks, size*i/spread)
	}
	var rows []int
	for _, mark := range marks {
		for row := max(mark-1, 0); row <= mark+1 && row < size && mark < math.MaxInt; row++ {
			if rows = append(rows, row); negative {
				rows = append(rows, row-size)
			}
		}
	}
	slices.Sort(rows)
	if rows = slices.Compact(rows); r.shards.unknown {
		return append(rows, count(size)...)
	}
	return rows
}

// sweeper runs the part of a region that follows one lookup.
type sweeper struct {
	*probes
	region *region
	node   *ir.Node
	feed   Feed
	input  string // the indices
}

// with runs both sides on indices of a shape, which hold rows over and over.
func (s sweeper) with(shape, rows []int) (t trial, ok bool) {
	indices := make([]int, tensor.Count(shape))
	for i := range indices {
		indices[i] = rows[i%len(rows)]
	}
	s.feed[s.input] = tensor.FromValues(flatten(s.feed[s.input]).DType(), indices, shape...)
	return s.try(s.region, s.feed, style{})
}

// look reports whether both sides agree on the rows. It takes many at a time by lengthening the
// indices, which a side may rightly refuse; so only a failure at their own shape counts.
func (s sweeper) look(rows []int) bool {
	const many = 1024
	shape := flatten(s.feed[s.input]).Shape()
	defer func(indices tensor.Value) { s.feed[s.input] = indices }(s.feed[s.input])
	few := tensor.Count(shape)
	if few == 0 {
		return true
	}
	for chunk := range slices.Chunk(rows, (many+few-1)/few*few) {
		if len(shape) > 0 {
			long := slices.Clone(shape)
			long[0] *= (len(chunk) + few - 1) / few
			if t, ok := s.with(long, chunk); ok && t.failed == nil || s.ctx.Err() != nil {
				continue
			}
		}
		for part := range slices.Chunk(chunk, few) {
			if t, ok := s.with(shape, part); ok && t.failed != nil {
				s.blame(shape, part, t)
				return false
			}
		}
	}
	return true
}

// blame records a failure, narrowed to one row if it can be.
func (s sweeper) blame(shape, rows []int, t trial) {
	for len(rows) > 1 {
		half := rows[:len(rows)/2]
		if next, ok := s.with(shape, half); ok && next.failed != nil {
			rows, t = half, next
		} else {
			rows = rows[len(half):]
		}
	}
	s.rows[s.node] = append(s.rows[s.node], rows[0])
	s.record(s.region, t)
}

// refuses checks that the second side fails on indices outside the table, as the first does.
func (s sweeper) refuses(indices ...int) {
	for _, index := range indices {
		if _, ok := s.with(flatten(s.feed[s.input]).Shape(), []int{index}); ok || s.ctx.Err() != nil {
			continue
		}
		t := trial{operands: operandsOf(s.region.a.Graph, s.feed), gaps: make([]gap, len(s.region.pairs)), failed: []int{0}, generated: &style{}}
		if got, err := s.region.b.run(s.ctx, t.operands); err == nil {
			t.want, t.got, t.gaps[0].mismatch = make([]tensor.Value, len(got)), got, fmt.Sprintf("the second model accepts the index %d, which is out of range", index)
			s.record(s.region, t)
		}
	}
}
