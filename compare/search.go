package compare

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/compare/internal/thresholds"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// smallSizes are where the search starts.
var smallSizes = generate.Start{Batch: 2, Length: 5}

// search runs one region alone over the domain. That is cheap, and reaches what whole runs may not: values
// that a mask or a ReLU would hide, and those that no input is known to lead to.
type search struct {
	*check
	changed *region // as it was aligned
	region  *region // with the nodes that make its operands valid
	proved  bool    // so that only its floating arithmetic is in doubt
	ranges  map[string]Range
	inner   map[string]bool // the operands that are no inputs of the model

	base       recipe
	given      map[string]ops.Fact // for its operands, at the base
	thresholds []threshold
	usual      Feed            // operands that it has run on, or nil
	looksUp    bool            // an operand is read as indices
	swept      map[string]bool // those that went through the rows of their table

	outcomes []string // of its flags so far, that at the base first
	flipped  []recipe // points at which they came out otherwise than at the base, yet to be followed
}

// searchRegions takes each region through the domain, until a difference is settled.
func (c *check) searchRegions() {
	var searches []*search
	for _, r := range c.regions {
		runs := len(runtime.Missing(r.a.Graph))+len(runtime.Missing(r.b.Graph)) == 0
		if runs && !c.failed(r) && (!c.options.split || !c.allProved(r.pairs) || len(c.ran) == 0) {
			searches = append(searches, c.newSearch(r))
		}
	}
	if len(searches) == 0 {
		return
	}
	c.setRanges(searches)
	c.searchUnder(nil, searches)
	for _, s := range settings(searches) {
		c.searchUnder(s, slices.DeleteFunc(slices.Clone(searches), func(s *search) bool { return len(s.switches()) == 0 }))
	}
}

func (c *check) newSearch(r *region) *search {
	s := &search{check: c, changed: r, region: c.widened(r), proved: c.allProved(r.pairs), inner: map[string]bool{}, swept: map[string]bool{}}
	for _, v := range s.region.operands {
		s.inner[c.inputName(v)] = v.Producer() != nil && !c.sources().discrete[v] || v.Producer() == nil && c.misnamed[v.Name]
	}
	return s
}

// searchUnder varies one thing at a time, so that a difference can be put into words.
func (c *check) searchUnder(held setting, searches []*search) {
	each := func(step func(*search)) {
		for _, s := range searches {
			if !s.done() {
				step(s)
			}
		}
	}
	if !slices.ContainsFunc(searches, func(s *search) bool { return !s.done() }) {
		return
	}
	base, facts := c.baseUnder(held)
	sizes := c.newSizeSweep(base, searches)
	sizes.run(true)
	each(func(s *search) {
		s.start(base, facts)
		if !s.proved || len(s.switches()) > 0 {
			s.thresholds = s.findThresholds()
		}
	})
	c.tryMasks(base, searches)
	each(func(s *search) {
		if s.tryFlags(); !s.proved {
			s.tryAll(slices.Concat(s.constants(), s.mixes(s.base), s.oddOnesOut()))
		}
	})
	each((*search).climb)
	sizes.run(false)
	sizes.followFlipped()
	sizes.corners()
	each(func(s *search) { // last, what no input is known to lead to
		if s.growOpenSizes(facts); !s.proved {
			s.sweep(facts)
			s.sweepKeys()
			s.crossThresholds()
			s.doubtConditions()
		}
	})
	sizes.followFlipped()
}

// baseUnder returns the point that the search starts from, and the first graph's facts there. Where no sizes
// are known that the graph accepts, those are as declared, and each region sizes its operands itself.
func (c *check) baseUnder(held setting) (recipe, *ops.Facts) {
	base, sizing := recipe{Style: generate.Style{Scale: 1, Mask: "1"}, setting: held}, c.openSizing(held)
	var err error
	if base.sizes, err = sizing.Search(smallSizes); err != nil && len(c.ran) > 0 {
		adopted := c.openSizing(held)
		adopted.Adopt(c.firstFeed())
		base.sizes, err = sizing.Open(smallSizes), nil
		for name := range base.sizes {
			base.sizes[name] = adopted.Fixed(name)
		}
	}
	var given map[string]ops.Fact
	if err == nil {
		given = sizing.Facts(base.sizes)
	}
	facts, _ := ops.Infer(c.a, given)
	return base, facts
}

// factsAt returns the first graph's facts at a point, or nil if it refuses the sizes.
func (c *check) factsAt(made recipe) *ops.Facts {
	if made.sizes == nil {
		return nil
	}
	return c.openSizing(made.setting).At(made.sizes)
}

func (e *evidence) failed(r *region) bool {
	return slices.ContainsFunc(r.pairs, func(at pair) bool { return e.failures[at] != nil })
}

// done reports whether more trials cannot change the verdict.
func (s *search) done() bool {
	return s.failed(s.region) || s.settled() || s.runner.Context.Err() != nil
}

// start runs the region on usual values, which later trials depart from. If the model's fixed sizes make
// that slow, it takes smaller ones, unless the region holds only at the model's.
func (s *search) start(base recipe, facts *ops.Facts) {
	s.base, s.given, s.usual = base, s.region.sizes(facts), nil
	if small := s.region.shrunk(s.given); small != nil {
		if operands := s.generate(base, small); operands != nil {
			if t, ok := s.testAlone(s.region, operands, base); ok && t.failed == nil && !slices.ContainsFunc(t.want, elements.Void) {
				s.given, s.usual = small, operands
				s.record(s.region, t)
			}
		}
	}
	if s.usual == nil {
		s.usual = s.try(base)
	}
	s.changed.searched = s.changed.searched || s.usual != nil
}

// tryMasks runs the regions that read a mask, or compare integers with a constant, on every short pattern.
func (c *check) tryMasks(base recipe, searches []*search) {
	searches = slices.DeleteFunc(slices.Clone(searches), func(s *search) bool { return s.done() || len(s.paddings()) == 0 })
	var tried []map[string]int
	for length := longestMask; length > 0 && len(searches) > 0; length-- {
		made := base
		made.sizes, _ = c.openSizing(base.setting).Search(generate.Start{Batch: smallSizes.Batch, Length: length})
		facts := c.factsAt(made)
		if slices.ContainsFunc(tried, func(sizes map[string]int) bool { return maps.Equal(sizes, made.sizes) }) {
			break // a length that is fixed, or has a least, has had its patterns
		}
		tried = append(tried, made.sizes)
		for _, s := range searches {
			made, given := made, s.given
			if facts == nil || maps.Equal(made.sizes, base.sizes) {
				made.sizes = base.sizes
			} else {
				given = s.region.sizes(facts)
			}
			for _, made.Marks = range s.paddings() {
				for _, made.LaterRows = range slices.Compact([]bool{false, length == longestMask}) {
					for _, mask := range append(allMasks(length), loneMasks(given)...) {
						if made.Integers = true; !s.done() {
							s.tryOn(s.region, made.masked(mask), given)
						}
					}
				}
			}
		}
	}
}

// paddings lists the marks to pad with: a nil entry if the region may read a mask, and one for each number that an
// integer input is tested to equal, as a padding token is.
func (s *search) paddings() (all [][]float64) {
	const most = 4
	if slices.ContainsFunc(s.region.a.Inputs, func(v *ir.Value) bool {
		fact := s.given[v.Name]
		return fact.Value == nil && !s.inner[v.Name] && (s.kind(v.Name) == masks || s.ranges[v.Name] == Range{Lo: 0, Hi: 1} && fact.DType.IsInt())
	}) {
		all = append(all, nil)
	}
	for _, t := range s.thresholds {
		known := func(marks []float64) bool { return slices.Equal(marks, t.Levels) }
		if t.Node.Is("Equal") && t.Integer && t.Input != nil && s.kind(t.Input.Name) == integers && !s.inner[t.Input.Name] && len(t.Levels) == 1 &&
			s.given[t.Input.Name].Shape.Count() != ir.Const(1) && len(all) < most && !slices.ContainsFunc(all, known) {
			all = append(all, t.Levels)
		}
	}
	return all
}

// everyFlag is the number of sets in which three flags take every combination.
const everyFlag = 8

// sets returns how many numbered sets it takes to try each choice of the region's flags.
func (s *search) sets() int { return setsFor(s.given) }

func setsFor(given map[string]ops.Fact) int {
	flags := 0
	for _, fact := range given {
		if fact.DType == tensor.Bool && fact.Shape.Count() == ir.Const(1) && fact.Value == nil {
			flags++
		}
	}
	return 1 << min(flags, generate.MostFlags)
}

// tryFlags tries the combinations of flags, and other counts, padding and lengths of sequences, which all follow a set's number.
func (s *search) tryFlags() {
	sets := s.sets()
	isSequence := func(v *ir.Value) bool { return s.given[v.Name].Kind == ir.Sequence }
	if s.region.a.any(ops.HasSubgraph) && s.base.setting == nil || slices.ContainsFunc(s.region.a.Inputs, isSequence) {
		sets = max(sets, everyFlag)
	} else if s.proved && sets == 1 {
		return
	}
	for set := 1; set < max(sets, 2) && !s.done(); set++ {
		made := s.base
		made.Sample, made.Mask = set, ""
		s.try(made)
	}
}

// constants returns recipes with the numbers that the region's own nodes single out: its thresholds, ties,
// NaN, and the integers that overflow.
func (s *search) constants() (recipes []recipe) {
	const few = 8 // random values, which may all have one sign
	has := func(traits ops.Traits) bool { return s.region.a.has(traits) || s.region.b.has(traits) }
	if has(thresholds.Breaks) || s.room() < few || slices.ContainsFunc(s.region.operands, s.isInteger) {
		recipes = s.aim("with zeros, negative numbers, halves and ties", exclusion{}, 0, -1, 2.5, 1, 2.5, -3, 0.5) // the largest is there twice
	}
	if len(s.region.operands) > 1 && has(thresholds.Breaks|ops.Converts) { // marks in turn are the same in each
		made := s.aim("with zeros in some operands", exclusion{}, 0, 0, 1, -1)[0]
		made.Mixed = true
		recipes = append(recipes, made, made.again(0))
	}
	recipes = append(recipes, s.atThresholds()...)
	if (s.region.a.any(testsFinite) || s.region.b.any(testsFinite)) && slices.ContainsFunc(s.region.operands, func(v *ir.Value) bool { return s.sources().unbounded[v] }) {
		finite := exclusion{Range: Range{Lo: -largestFloat, Hi: largestFloat}, of: floats}
		recipes = append(recipes, s.aim("with NaN and infinities", finite, math.NaN(), 1, math.Inf(1), math.Inf(-1), -1)...)
	}
	isIntegerInput := func(v *ir.Value) bool { return v.Producer() == nil && s.isInteger(v) }
	if slices.ContainsFunc(s.region.operands, isIntegerInput) {
		short := exclusion{Range: Range{Lo: 0, Hi: 2048}, of: integers} // which even a float16 holds
		recipes = append(recipes, s.aim("with integers over 65536", short, generate.LargestInteger, 1<<24+1, 1<<16+1)...)
	}
	return recipes
}

// testsFinite reports whether a node tells NaN or infinity from other numbers, as a comparison of a value with itself does.
func testsFinite(n *ir.Node) bool {
	isInfinite := func(v *ir.Value) bool {
		w := v.Constant()
		return w != nil && w.Len() == 1 && elements.HasNonFinite(w.Load())
	}
	return ops.Has(n, ops.TestsFinite) ||
		ops.Has(n, ops.Compares) && !ops.Has(n, ops.Clamps) && (n.Input(0) == n.Input(1) || slices.ContainsFunc(n.Inputs(), isInfinite))
}

// oddOnesOut returns recipes that tell each mask or integer operand from the others, which the second side may read in its place.
func (s *search) oddOnesOut() (recipes []recipe) {
	for _, v := range s.region.a.Inputs {
		if made := s.base; s.kind(v.Name) == masks || s.kind(v.Name) == integers {
			made.Odd, made.says = v.Name, fmt.Sprintf("where %q differs from the other inputs", v.Name)
			recipes = append(recipes, made)
		}
	}
	if len(recipes) < 2 {
		return nil
	}
	return recipes
}

// isInteger reports whether an operand is of integers that are generated.
func (s *search) isInteger(operand *ir.Value) bool {
	return s.kind(s.inputName(operand)) == integers
}

// kind returns that of an operand, or 0 if its content is given.
func (s *search) kind(name string) inputKind {
	if fact := s.given[name]; fact.Value != nil {
		return 0
	} else if s.inner[name] {
		return kindOf("", fact.Type)
	}
	return kindOf(name, s.given[name].Type)
}

// room returns the number of elements in the smallest operand whose numbers are generated.
func (s *search) room() int {
	room := math.MaxInt32
	for _, fact := range s.given {
		if size, ok := fact.Shape.Count().Int(); ok && size > 0 && fact.Value == nil && fact.DType != tensor.Bool {
			room = min(room, size)
		}
	}
	return room
}

// aim returns recipes in which each mark comes to lie in each operand, with each choice of the flags.
func (s *search) aim(says string, without exclusion, marks ...float64) (recipes []recipe) {
	made := s.base
	made.says, made.without, made.Mask, made.Integers = says, without, "", without.of == integers
	for at, room := 0, s.room(); at < len(marks); at += room {
		for set := range s.sets() {
			made.Sample, made.Marks = 1+set, slices.Concat(marks[at:], marks[:at])
			recipes = append(recipes, made)
		}
	}
	return recipes
}

// climb takes the region's floats up the ladder. A rung counts if it fails on every draw: at these magnitudes a near tie
// can fall either way. Where the first side overflows, it counts only if that still gives a number and the second does not.
func (s *search) climb() {
	const draws = 3
	if !slices.ContainsFunc(s.region.a.Inputs, func(v *ir.Value) bool { return s.kind(v.Name) == floats }) ||
		s.usual == nil || s.options.split && s.proved || s.region.a.any(ops.IsDecoder) { // a beam search takes logarithms of probabilities
		return
	}
	for _, rung := range ladder {
		for set := 0; set < min(s.sets(), 2) && !s.done(); set++ {
			made := s.base.onRung(rung)
			made.Sample = set
			t, ok := s.attempt(s.region, made, s.given)
			for draw := 1; ok && t.failed != nil && draw < draws; draw++ {
				t, ok = s.attempt(s.region, made.again(draw), s.given)
			}
			if ok && t.failed != nil && (spoils(t.want, t.got) || s.nonFinite(t.operands) <= s.nonFinite(s.usual)) {
				s.keep(s.region, t)
			}
		}
	}
}

// nonFinite counts the values of the first side that have a NaN or an infinity.
func (s *search) nonFinite(operands Feed) (count int) {
	g := s.region.a.Graph
	computed := slices.DeleteFunc(slices.Collect(g.Values()), func(v *ir.Value) bool { return v.Producer() == nil })
	_, _ = s.runner.Watch(g, computed, func(_ *ir.Value, value tensor.Value) error { // it has run before
		if elements.HasNonFinite(value) {
			count++
		}
		return nil
	})(operands)
	return count
}

func (s *search) tryAll(recipes []recipe) {
	for _, made := range recipes {
		if !s.done() {
			s.try(made)
		}
	}
}

func (s *search) try(made recipe) Feed { return s.tryOn(s.region, made, s.given) }

// tryOn tests the region, or a copy of it, at a point. It returns the operands that ran, or nil.
func (s *search) tryOn(r *region, made recipe, given map[string]ops.Fact) Feed {
	t, ok := s.attempt(r, made, given)
	if !ok {
		return nil
	}
	s.keep(r, t)
	return t.operands
}

// attempt runs a region on generated operands, and on plainer ones if its first side refuses those or makes NaN
// of them. It returns the first trial that failed, or else the last that ran.
func (s *search) attempt(r *region, made recipe, given map[string]ops.Fact) (last trial, ran bool) {
	for _, made.Plain = range []bool{false, true} {
		operands := s.generate(made, given)
		if operands == nil {
			break
		}
		if t, ok := s.testAlone(r, operands, made); ok {
			if last, ran = t, true; t.failed != nil || !slices.ContainsFunc(t.want, elements.HasNonFinite) {
				break
			}
		}
	}
	return last, ran
}

// keep records a trial, and follows one that failed with a whole run at the same point.
func (s *search) keep(r *region, t trial) {
	if s.record(r, t); t.failed == nil {
		s.noteOutcome(t.outcome, *t.recipe)
	} else if !s.options.split {
		s.replay(*t.recipe)
	}
}

// generate returns nil if the operands' types or sizes are not known.
func (s *search) generate(made recipe, given map[string]ops.Fact) Feed {
	return s.generateFor(s.region.a.Graph, made, given)
}

func (s *search) generateFor(g *ir.Graph, made recipe, given map[string]ops.Fact) Feed {
	operands, err := generate.Generator{Runner: s.runner, Graph: g, Seed: made.seed, Ranges: s.ranges, Inner: s.inner}.Feed(given, made.Style)
	if err != nil {
		return nil
	}
	return operands
}

// doubt leaves the verdict undecided, unless a difference is found.
func (s *search) doubt(of *side, n *ir.Node, at *recipe, format string, args ...any) {
	d := doubt{cause{kind: rewired, text: fmt.Sprintf(format, args...)}, at}
	if n = of.original(n); of == &s.region.a {
		d.a = n
	} else {
		d.b = n
	}
	s.doubts = append(s.doubts, d)
}

// doubt is a place where the graphs may part, and which the search could not test.
type doubt struct {
	cause
	at *recipe // or nil
}
