package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/discrete"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// What a run may cost, in elements computed. A hundred million take about a second.
const (
	trifling = 1 << 16 // for a region at each of the small sizes
	cheap    = 1 << 22 // for a region at a size that nothing singles out
	moderate = 1 << 26 // for its integer part there
	costly   = 1 << 28 // for either, at a size that one of its constants or a cheaper test singles out
	wholeRun = 1 << 32 // to show a difference in the outputs
)

// sizeSweep grows each open size in turn past each power of two, and past each constant of the regions. At
// every size it compares their inferred shapes, then their integer parts, and runs them as far as it can afford.
type sizeSweep struct {
	*check
	base       recipe // with a batch of one
	directions []generate.Direction
	regions    []*sweptRegion
	seen       map[string]bool // regions that are built alike go through each size once
}

// A size up to leastSteps from the base costs about what the base does, so those are tried first.
const leastSteps = 2

// newSizeSweep runs the regions that are not proved at its base. It enters the proved ones too, whose shapes are compared
// at sizes of 0 and 1: a proof treats those like any other size, and Reshape does not.
func (c *check) newSizeSweep(base recipe, searches []*search) *sizeSweep {
	w := &sizeSweep{check: c, base: base, seen: map[string]bool{}}
	searches = slices.DeleteFunc(slices.Clone(searches), func(s *search) bool { return s.proved && c.options.split || s.done() })
	if len(searches) == 0 || c.factsAt(base) == nil {
		return w
	}
	w.directions = c.openSizing(base.setting).Directions(base.sizes)
	for _, d := range w.directions {
		if single := w.at(d, d.Steps(w.base.sizes, 1)); d.Batch && c.factsAt(single) != nil {
			w.base = single
		}
	}
	facts := c.factsAt(w.base)
	for _, s := range searches {
		if s.proved {
			w.regions = append(w.regions, &sweptRegion{search: s, form: s.region.form()})
		} else if len(w.directions) > 0 && !s.done() {
			s.outcomes, s.flipped = nil, nil
			s.start(w.base, facts)
			w.add(s)
		}
	}
	return w
}

// add enters a region once for each kind of input whose effect grows with the sizes.
func (w *sizeSweep) add(s *search) {
	if s.given == nil {
		return
	}
	r := s.region
	z := sweptRegion{search: s, form: r.form()}
	z.limits, z.part = discrete.Analyse(r.a.Graph, r.b.Graph, r.declared(), func(m, n *ir.Node) bool { return r.a.original(m) == r.b.original(n) })
	first := len(w.regions)
	w.regions = append(w.regions, new(z))
	facts, _ := ops.Infer(r.a.Graph, s.given)
	lookups := generate.Lookups(r.a.Graph, facts)
	for _, z.with = range []inputKind{masks, integers} {
		if slices.ContainsFunc(r.a.Inputs, func(v *ir.Value) bool {
			isIndex := slices.ContainsFunc(lookups, func(l *generate.Lookup) bool { return l.Input == v })
			return s.kind(v.Name) == z.with && !s.inner[v.Name] && !isIndex
		}) {
			w.regions = append(w.regions, new(z))
		}
	}
	w.regions[first].passed = map[string]int{}
}

// run visits the sizes up to leastSteps from the base if least is set, and otherwise the larger ones.
func (w *sizeSweep) run(least bool) {
	for _, d := range w.directions {
		if slices.ContainsFunc(w.regions, func(z *sweptRegion) bool { return !z.done() && (least || !z.proved) }) {
			w.along(d, least)
		}
		if least {
			w.broadcast(d)
		}
	}
}

// broadcast makes each of the sizes that grow together 1 while the others are not. Fused operators refuse
// that, and no caller pads by it, so only two answers that differ count, and the sizes of masks are left out.
func (w *sizeSweep) broadcast(d generate.Direction) {
	for _, name := range d.Tied() {
		made := w.at(d, leastSteps)
		made.sizes[name], made.says = 1, fmt.Sprintf("with %s=1, which is broadcast", name)
		made.without = exclusion{Range: Range{Lo: 2, Hi: largestSize}, name: name}
		facts := sync.OnceValue(func() *ops.Facts { return w.factsAt(made) })
		for _, z := range w.regions {
			if z.proved || z.with != 0 || z.done() || w.sizesMask(name) || facts() == nil {
				continue
			}
			if t, ok := z.attempt(z.region, made, z.region.sizes(facts())); ok && t.got[0] != nil && (t.failed == nil || z.accepts(made)) {
				z.keep(z.region, t)
			}
		}
	}
}

// followFlipped sweeps the sizes again from each point at which a region's conditions came out in a new way, as they may
// for a single token, an empty cache or a mask without padding.
func (w *sizeSweep) followFlipped() {
	for _, z := range w.regions {
		for z.passed != nil && len(z.flipped) > 0 {
			point := z.flipped[0]
			z.flipped = z.flipped[1:]
			others := slices.DeleteFunc(slices.Clone(w.directions), func(d generate.Direction) bool { return d.Name == point.without.name })
			if z := *z; len(others) > 0 && !z.done() && w.accepts(point) {
				z.passed, point.says = nil, cmp.Or(point.says, "with a condition the other way")
				from := sizeSweep{check: w.check, base: point, directions: others, regions: []*sweptRegion{&z}, seen: w.seen}
				from.run(true)
				from.run(false)
			}
		}
	}
}

// corners runs each region past its limits in all directions at once, and mixes its thresholds there.
func (w *sizeSweep) corners() {
	for _, z := range w.regions {
		if len(z.passed) == 0 || z.done() {
			continue
		}
		made := w.base
		for _, d := range w.directions {
			if steps, limited := z.passed[d.Name]; limited {
				made.sizes = d.From(made.sizes, steps)
				made.says = together(made.says, fmt.Sprintf("with %s=%d", d.Name, made.sizes[d.Name]))
			}
		}
		recipes := z.mixes(made)
		if len(z.passed) > 1 {
			recipes = slices.Insert(recipes, 0, made)
		}
		if len(recipes) > 0 && w.factsAt(made) != nil {
			z.tryWithin(moderate, recipes, z.region.sizes(w.factsAt(made)))
		}
	}
}

// tryWithin tries as many of some recipes, all of one size, as a budget allows.
func (s *search) tryWithin(budget float64, recipes []recipe, given map[string]ops.Fact) {
	facts, _ := ops.Infer(s.region.a.Graph, given)
	cost, once := eval.Cost(s.region.a.Graph, facts), s.region.cut(s.region.pairs) // whose large buffers are not kept
	for i := 0; i < len(recipes) && float64(i+1)*cost <= budget && !s.done(); i++ {
		if t, ok := s.attempt(once, recipes[i], given); ok && (t.failed == nil || s.accepts(recipes[i])) {
			s.keep(once, t)
		}
	}
}

// sizesMask reports whether a mask has a dimension of some name.
func (s *sides) sizesMask(name string) bool {
	return slices.ContainsFunc(s.a.Required(), func(v *ir.Value) bool {
		return s.inputKind(v) == masks && (slices.Contains(v.Type.Shape, ir.Symbol(name)) || strings.HasPrefix(name, v.Name+"["))
	})
}

func (w *sizeSweep) at(d generate.Direction, steps int) recipe {
	made := w.base
	made.sizes = d.From(made.sizes, steps)
	return made
}

// sweptRegion is a region in a sweep.
type sweptRegion struct {
	*search
	with     inputKind // masks are half padding, or integers are as large as the size, as lengths are
	bisected bool      // in the direction at hand
	form     string
	limits   []discrete.Limit
	part     *discrete.Part // nil if both sides read the same integers
	matched  []bool         // the results of the part that had a like on the other side
	limitsAt map[int][]discrete.Limit
	passed   map[string]int // by direction, the most steps at which it ran at a limit; nil if no sizes are to be combined
}

// along goes up from the base, and then down to nothing.
func (w *sizeSweep) along(d generate.Direction, least bool) {
	from, all := w.base.sizes, map[int]bool{0: true}
	sizes, bounds := []int{0, 1, 2, 3}, Range{Lo: 1, Hi: largestSize}
	if r, bounded := w.options.Ranges[d.Name]; bounded {
		sizes, bounds = append(sizes, int(r.Lo), int(min(r.Hi, discrete.LargestLimit))), r
	}
	for _, size := range sizes {
		all[d.Steps(from, size)] = true
	}
	for size := 4; size <= largestSize && !w.options.split; size *= 2 { // what a split leaves unproved is a Loop, and slow
		all[d.Steps(from, size+1)] = true
	}
	w.findLimits(d)
	for _, z := range w.regions {
		for steps := range z.limitsAt {
			all[steps] = true
		}
	}
	singled := maps.Clone(all)
	for size := 4; size <= everySize && !w.options.split; size++ {
		all[d.Steps(from, size)] = true
	}
	order := slices.Sorted(maps.Keys(all))
	down := order[:slices.Index(order, 0)]
	slices.Reverse(down)
	passed := from[d.Name]
	for _, steps := range slices.Concat(order[len(down):], down) {
		if steps != 0 && least != (steps <= leastSteps) {
			passed = max(passed, from[d.Name]+min(steps, leastSteps))
			continue
		}
		made := w.at(d, steps)
		facts, size := w.factsAt(made), made.sizes[d.Name]
		if facts == nil || w.settled() || w.runner.Context.Err() != nil {
			continue
		}
		made.says = together(w.base.says, fmt.Sprintf("with %s=%d", d.Name, size))
		made.without = exclusion{Range: Range{Lo: bounds.Lo, Hi: float64(passed)}, name: d.Name}
		if passed = size; steps < 0 {
			made.without.Range = Range{Lo: float64(size + 1), Hi: bounds.Hi}
		}
		for _, z := range w.regions {
			made := made
			switch z.with {
			case masks:
				made.Mask, made.LaterRows, made.says = "0101", d.Batch, made.says+" and half of it padding"
				made.without = unpadded
			case integers:
				made.Mask, made.Marks, made.Integers, made.says = "", []float64{float64(size)}, true, made.says+" and integers as large"
			}
			if !z.done() && (z.with == 0 || !least && singled[steps] && (!d.Batch || z.with == masks && (size <= everySize || z.limitsAt[steps] != nil))) && (!z.proved || least && size <= 1) {
				if given := z.region.sizes(facts); given != nil {
					w.visit(z, made, given, d, steps, singled[steps])
				}
			}
		}
	}
}

// findLimits works out after how many steps in a direction each region passes each of its limits: the constants that
// its sizes and positions are held against.
func (w *sizeSweep) findLimits(d generate.Direction) {
	var near, far *ops.Facts
	apart := 0
	for _, z := range w.regions {
		if z.limitsAt, z.bisected = map[int][]discrete.Limit{}, false; len(z.limits) == 0 {
			continue
		}
		for _, steps := range []int{4096, 256, 16, 1} { // far enough to see a count grow that is a small part of a size
			if far == nil {
				near, far, apart = w.factsAt(w.base), w.factsAt(w.at(d, steps)), steps
			}
		}
		if far == nil {
			return
		}
		for _, g := range []*ir.Graph{z.region.a.Graph, z.region.b.Graph} {
			before, _ := ops.Infer(g, z.region.sizes(near))
			after, _ := ops.Infer(g, z.region.sizes(far))
			for _, l := range z.limits {
				for _, steps := range l.Passed(before, after, apart) {
					z.limitsAt[steps] = append(z.limitsAt[steps], l)
				}
			}
		}
	}
}

// visit tests a region at one size, by ever dearer means.
func (w *sizeSweep) visit(z *sweptRegion, made recipe, given map[string]ops.Fact, d generate.Direction, steps int, singled bool) {
	r, limits := z.region, z.limitsAt[steps]
	key := fmt.Sprint(z.form, made.says, len(limits), discrete.Sizes(r.a.Graph, given))
	factsA, errA := ops.Infer(r.a.Graph, given)
	if w.seen[key] && steps != 0 || errA != nil {
		return
	}
	w.seen[key] = true
	factsB, errB := ops.Infer(r.b.Graph, given)
	budget, suspicion := float64(cheap), ""
	if len(limits) > 0 {
		budget = costly
	} else if !singled {
		budget = trifling
	}
	var matched []bool
	if errB != nil || !slices.EqualFunc(r.a.Outputs, r.b.Outputs, func(a, b *ir.Value) bool { return factsA.Of(a).Shape.Compatible(factsB.Of(b).Shape) }) {
		suspicion = "the shapes differ"
	} else if z.part != nil {
		matched = z.part.Match(z.runner, factsA, factsB, max(budget, moderate), func(g *ir.Graph) Feed { return z.generateFor(g, made, given) })
	}
	for i := range min(len(matched), len(z.matched)) {
		if z.matched[i] && !matched[i] {
			suspicion = "a mask or an index differs"
		}
	}
	if suspicion != "" {
		budget = costly
	} else if z.proved {
		return
	} else if steps <= leastSteps && singled {
		facts, _ := ops.Infer(r.a.Graph, z.given)
		budget = max(budget, 4*eval.Cost(r.a.Graph, facts))
	}
	at := slices.IndexFunc(limits, func(l discrete.Limit) bool { return l.OneSided })
	switch {
	case steps == 0 && !z.proved: // where the region has run
		z.matched = matched
	case max(eval.Cost(r.a.Graph, factsA), eval.Cost(r.b.Graph, factsB)) <= budget:
		once := r.cut(r.pairs) // whose large buffers are not kept
		if t, ok := z.attempt(once, made, given); ok && (t.failed == nil || z.accepts(made)) {
			if z.keep(once, t); len(limits) > 0 && z.passed != nil {
				z.passed[d.Name] = max(z.passed[d.Name], steps)
			}
		} else if ok && steps > 0 && !z.bisected {
			w.bisect(z, made, d, steps)
		}
		if matched != nil { // what no longer matches did so by chance
			z.matched = matched
		}
	case suspicion != "" && z.accepts(made):
		z.doubt(&r.b, r.b.Outputs[0].Producer(), &made, "%s %s, which is too large to run", suspicion, made.says)
	case at >= 0 && (matched == nil || slices.Contains(matched, false)) && z.accepts(made):
		l, of := limits[at], &r.b
		if l.InFirst {
			of = &r.a
		}
		z.doubt(of, l.Node, &made, "only one has the limit of %d in %v, which is passed %s, too large to run", l.At, l.Node, made.says)
	}
}

// bisect looks for the least size at which a region fails, when the model refuses one at which it does. That may be
// just within a table of positions.
func (w *sizeSweep) bisect(z *sweptRegion, made recipe, d generate.Direction, refused int) {
	var least trial
	z.bisected = true
	sort.Search(refused, func(steps int) bool {
		made.sizes = w.at(d, steps).sizes
		size, facts := made.sizes[d.Name], w.factsAt(made)
		if facts == nil {
			return true
		}
		made.says, made.without.Hi = together(w.base.says, fmt.Sprintf("with %s=%d", d.Name, size)), float64(size-1)
		t, ok := z.attempt(z.region.cut(z.region.pairs), made, z.region.sizes(facts))
		if ok && t.failed != nil {
			least = t
		}
		return !ok || t.failed != nil
	})
	if least.failed != nil && z.accepts(*least.recipe) {
		z.keep(z.region, least)
	}
}

// growOpenSizes takes the sizes that data decides, such as a number of boxes, down to nothing and past the powers of two.
func (s *search) growOpenSizes(facts *ops.Facts) {
	sizing, all := s.region.sizing(facts), []int{1}
	if len(sizing.Names()) == 0 || s.options.split {
		return
	}
	for v := range ir.Needed(s.region.operands, nil) {
		if v.Producer().Is("Compress", "NonMaxSuppression", "NonZero") {
			all = []int{1, 0}
		}
	}
	for size := 8; size <= largestSize && !s.proved; size *= 2 {
		all = append(all, size+1)
	}
	for _, size := range all {
		sizes := sizing.Open(generate.Start{Batch: size, Length: size})
		if made := s.base; sizing.At(sizes) != nil {
			made.says = fmt.Sprintf("where a size that depends on the data is %d", size)
			s.tryWithin(cheap, []recipe{made}, sizing.Facts(sizes))
		}
	}
}

// accepts reports whether a point is a valid input: the first graph runs on it, and gives something in each
// output. Of one that is too costly to run, only the lookups are asked.
func (c *check) accepts(made recipe) bool {
	key := fmt.Sprint(made.setting, made.sizes)
	if _, known := c.accepted[key]; !known {
		g := c.a
		if !c.affords(made) {
			g = c.lookupsAt(made)
		}
		var refusal error
		_, outputs := c.generateInputsOf(g, made, nil, func(feed Feed) (outputs []tensor.Value, _ error) {
			outputs, refusal = c.runner.Run(g, feed)
			return outputs, refusal
		})
		blank := func(v tensor.Value) bool { return elements.Flatten(v).Len() == 0 || elements.OnlyNaN(v) }
		empty := g == c.a && slices.Contains(slices.Collect(maps.Values(made.sizes)), 0) && slices.ContainsFunc(outputs, blank)
		c.accepted[key] = (refusal == nil || uncheckable(refusal) != nil) && !empty
	}
	return c.accepted[key]
}

// lookupsAt returns the part of the first graph that looks rows up by sizes and integers. What follows from the sizes of
// a point is written into it, so that it takes no large input for its shape alone.
func (c *check) lookupsAt(made recipe) *ir.Graph {
	var lookups []*ir.Value
	for _, n := range c.a.Nodes {
		if c.sources().discrete[n.Input(1)] && n.Is("Gather") && n.Input(0).Constant() != nil {
			lookups = append(lookups, n.Output(0))
		}
	}
	facts := c.factsAt(made)
	return eval.Cone(lookups, func(to *ir.Copier, v *ir.Value) *ir.Value {
		if facts == nil || !ops.Has(v.Producer(), ops.ReadsShape) || facts.Of(v).Value == nil {
			return nil
		}
		return to.To.AddInitializer(v.Name, tensor.Constant(facts.Of(v).Value))
	})
}

// affords reports whether a whole run at a point is worth its time and memory.
func (c *check) affords(made recipe) bool {
	const mostElements = 1 << 27
	facts := c.factsAt(made)
	if facts == nil {
		return made.sizes == nil
	}
	for v := range c.varies {
		if count, _ := facts.Of(v).Shape.Count().Int(); count > mostElements {
			return false
		}
	}
	return eval.Cost(c.a, facts) <= wholeRun
}
