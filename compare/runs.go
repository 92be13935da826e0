package compare

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/compare/internal/rounding"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// runGiven runs the caller's input sets.
func (c *check) runGiven() error {
	for i, set := range c.sets {
		feed, err := set.Read()
		if err != nil {
			return err
		}
		want, err := c.runBoth(set, feed, nil)
		if err != nil {
			return fmt.Errorf("%s: %w", set.Name, err)
		}
		c.void = c.void || slices.ContainsFunc(want, elements.Void)
		c.options.progress(i+1, len(c.sets))
	}
	return nil
}

// runUsual runs one of the numbered sets that the caller's seed draws. The first has the sizes that were asked
// for. A split needs no more than one set that is given, and no sizes but small ones.
func (c *check) runUsual(sample int) {
	if len(c.sets) > 0 && c.options.split || c.settled() || len(c.ran) > 0 && len(c.a.Required()) == 0 {
		return
	}
	made := recipe{Style: generate.StyleOf(sample), seed: c.options.Seed}
	if want := c.runGenerated(made); want != nil && made.Scale == 1 && made.Shift == 0 && len(c.sets) == 0 {
		c.generated, c.void = append(c.generated, made), c.void || slices.ContainsFunc(want, elements.Void)
	}
}

// takes reports whether the first graph has an input of some kind.
func (s *sides) takes(kind inputKind) bool {
	return slices.ContainsFunc(s.a.Required(), func(v *ir.Value) bool { return s.inputKind(v) == kind })
}

// runBoth tests the regions on a feed and, except in a split, the outputs too. made is nil for the caller's.
func (c *check) runBoth(set Set, feed Feed, made *recipe) (want []tensor.Value, err error) {
	wasSettled := c.settled() || c.outputs.failed()
	if want, err = c.runFirst(feed); err != nil {
		return nil, err
	}
	c.ran = append(c.ran, set)
	c.outputs.see(want)
	if c.options.split {
		return want, nil
	}
	judge := func(got []tensor.Value) []reading {
		return c.outputs.judge(want, got, func() *rounding.Judge {
			judge := rounding.New(c.runner, c.a, c.b, feed)
			judge.Strict, judge.Proved = c.certain(), c.allProved(c.pairs)
			judge.Inherited = !c.unprovedRounds && len(c.failures) == 0
			return judge
		})
	}
	got := want
	if len(c.regions) > 0 {
		got, err = c.second(feed)
	}
	if err != nil {
		c.outputs.add(set.Name, c.outputs.failure(c.secondFails(err).Mismatch))
	} else {
		c.outputs.add(set.Name, judge(got))
	}
	if made != nil && !wasSettled && (c.settled() || c.outputs.failed()) {
		c.shownBy = made
		if len(made.Mask) > 1 && err == nil && c.outputs.failed() && c.onlyAtPadding(feed, want, got, func(got []tensor.Value) bool {
			return !slices.ContainsFunc(judge(got), func(r reading) bool { return !r.pass })
		}) {
			made.says += ", at padded positions only"
		}
	}
	return want, nil
}

// runGenerated runs one generated set, and returns the first graph's outputs or nil.
func (c *check) runGenerated(made recipe) []tensor.Value {
	wanted := func(l *generate.Lookup) []int {
		rows := c.wantedRows(l)
		if len(rows) > 0 && made.says == "" && l.Table.Constant() != nil {
			made.says = fmt.Sprintf("where %q reads row %d of %q", l.Input.Name, rows[0], l.Table.Name)
			if rows[0] != 0 {
				made.without = exclusion{Range: Range{Hi: float64((rows[0] - 1 + l.Rows) % l.Rows)}, name: l.Input.Name}
			}
		}
		return rows
	}
	_, want := c.generate(made, wanted, func(feed Feed) ([]tensor.Value, error) {
		return c.runBoth(setOf(fmt.Sprint("generated set ", len(c.ran)+1-len(c.sets)), feed), feed, &made)
	})
	return want
}

// replay makes a whole run at a point where a region failed, once. Running out of memory there shows nothing.
func (c *check) replay(made recipe) {
	made.Plain = false
	if len(c.missing) > 0 || c.settled() || !made.repeatable() || slices.ContainsFunc(c.replayed, made.same) || !c.affords(made) {
		return
	}
	c.replayed = append(c.replayed, made)
	c.runGenerated(made)
}

// generate makes a set and runs it. If the model refuses it or makes NaN of it, plainer values are
// tried. It returns the last that ran, or nil, with its outputs.
func (c *check) generate(made recipe, wanted func(*generate.Lookup) []int, run eval.Program) (ran Feed, results []tensor.Value) {
	return c.generateInputsOf(c.a, made, wanted, run)
}

// generateInputsOf is generate for a part of the first graph.
func (c *check) generateInputsOf(g *ir.Graph, made recipe, wanted func(*generate.Lookup) []int, run eval.Program) (ran Feed, results []tensor.Value) {
	sizing, sizes := c.openSizing(made.setting), made.sizes
	asked := sizes == nil && made.Sample == 0 && !c.options.split && len(c.options.Dims)+len(c.options.Shapes) > 0
	defer func() {
		if asked && ran == nil && lackedBy(c.refusal) == nil {
			c.askedInVain = fmt.Errorf("the sizes that were asked for could not be run: %w", c.refusal)
		}
	}()
	var err error
	if sizes == nil && !asked {
		sizes, err = sizing.Search(generate.StartOf(made.Sample))
	}
	if asked || err != nil && c.options.split {
		sizing = c.askedSizing()
		sizes, err = sizing.Search(generate.StartOf(made.Sample))
	}
	if err != nil {
		c.refusal = err
		return nil, nil
	}
	generator := c.generator(made)
	generator.Graph, generator.Wanted = g, wanted
	for _, made.Plain = range []bool{false, true} {
		var feed Feed
		if c.refusal = tensor.Guard(func() (err error) {
			feed, err = generator.Feed(sizing.Facts(sizes), made.Style)
			return err
		}); c.refusal != nil {
			break
		}
		outputs, err := run(feed)
		if errors.Is(err, tensor.ErrNoMemory) {
			c.refusal = err
			break
		} else if err != nil {
			remedy := "--inputs or --range"
			if c.options.split {
				remedy = "--inputs"
			}
			c.refusal = fmt.Errorf("the model refuses generated values for %s; give %s (%w)", generate.Quoted(c.likelyRefused()), remedy, err)
		} else if ran, results = feed, outputs; c.settled() || !slices.ContainsFunc(outputs, elements.HasNonFinite) {
			break
		}
	}
	return ran, results
}

func (c *check) generator(made recipe) generate.Generator {
	return generate.Generator{Runner: c.runner, Graph: c.a, Seed: made.seed, Ranges: c.options.Ranges, Inner: c.misnamed}
}

// likelyRefused names the inputs that are not floats, whose meaning can only be guessed; or else all.
func (c *check) likelyRefused() []string {
	var all, discrete []string
	for _, v := range c.a.Required() {
		if all = append(all, v.Name); !v.Type.DType.IsFloat() {
			discrete = append(discrete, v.Name)
		}
	}
	if len(discrete) > 0 {
		return discrete
	}
	return all
}

// askedSizing keeps the sizes that the caller asked for, as far as the second graph leaves them open.
func (c *check) askedSizing() *generate.Sizing {
	open, _ := generate.NewSizing(c.a, nil, nil)
	dims, shapes := maps.Clone(c.options.Dims), c.ranks()
	maps.DeleteFunc(dims, func(name string, _ int) bool { return !open.Has(name) })
	for _, v := range c.a.Inputs {
		if shape, ok := c.options.Shapes[v.Name]; ok {
			shapes[v.Name] = shape
		}
	}
	return c.fitted(c.sizing(dims, shapes))
}

// openSizing keeps only what the first graph leaves unsaid, and a setting.
func (c *check) openSizing(held setting) *generate.Sizing {
	sizing := c.fitted(c.sizing(nil, c.ranks()))
	for _, v := range c.a.Required() {
		if value, ok := held[v.Name]; ok {
			shape, _ := v.Type.Shape.Ints()
			sizing.Hold(v.Name, tensor.FromValues(v.Type.DType, []int{value}, shape...))
		}
	}
	return sizing
}

func (c *check) fitted(sizing *generate.Sizing) *generate.Sizing {
	if c.takesShapes() {
		sizing.Fit()
	}
	return sizing
}

// refusesDrawnShapes reports whether the first graph reads an input as a shape, which numbers drawn at random do not fit.
func (c *check) refusesDrawnShapes() bool {
	if !c.sizing(nil, c.ranks()).Fit() {
		return false
	}
	sizing := c.sizing(nil, c.ranks())
	for sample := range 2 {
		sizes, err := sizing.Search(generate.StartOf(sample))
		given := sizing.Facts(sizes)
		feed, _ := c.generator(recipe{}).Feed(given, generate.StyleOf(sample))
		for name, value := range feed {
			given[name] = ops.FactOf(value)
		}
		if _, refusal := ops.Infer(c.a, given); err != nil || refusal != nil {
			return true
		}
	}
	return false
}

// ranks returns the shapes that the caller gave for inputs that declare not even a rank.
func (c *check) ranks() map[string][]int {
	shapes := map[string][]int{}
	for _, v := range c.a.Inputs {
		if v.Type.Shape != nil {
			continue
		}
		if shape, ok := c.options.Shapes[v.Name]; ok {
			shapes[v.Name] = shape
		} else if len(c.sets) > 0 {
			if t, ok := c.firstFeed()[v.Name].(*tensor.Tensor); ok {
				shapes[v.Name] = append([]int{}, t.Shape()...) // not nil for a scalar
			}
		}
	}
	return shapes
}

// firstFeed returns the first set that ran, or nil if it can no longer be read.
func (c *check) firstFeed() Feed {
	if len(c.ran) == 0 {
		return nil
	}
	feed, _ := c.ran[0].Read()
	return feed
}

// steer looks for inputs that carry a known difference through to the outputs.
func (c *check) steer() {
	if c.unshown() == nil {
		return
	}
	for _, made := range c.leads() {
		if c.outputs.failed() || c.runner.Context.Err() != nil || c.unshown() == nil {
			return
		} else if c.affords(made) {
			c.runGenerated(made)
		}
	}
}

// leads returns the points to steer by: other draws, with each choice of flags and the rows that differ; a sequence long enough for
// a table of positions; the point that showed the difference in its region; padding; and the ladder.
func (c *check) leads() (leads []recipe) {
	const longest = 4096
	f, next := c.earliest, func() recipe { return recipe{Style: generate.Style{Sample: 2 + len(leads), Scale: 1}} }
	for range setsFor(c.openSizing(nil).Facts(nil)) {
		leads = append(leads, next())
	}
	if row := c.rowOf(c.unshown()); row >= 0 && row < longest {
		made := next()
		made.Mask = "1"
		made.sizes, _ = c.openSizing(nil).Search(generate.Start{Batch: 1, Length: row + 1})
		leads = append(leads, made)
	}
	for draw := 1; draw <= 3 && f != nil && !f.inWholeRun() && f.recipe.repeatable(); draw++ {
		made := f.recipe.again(draw)
		if draw > 1 && made.without.name == "" {
			made.sizes, made.Sample = nil, made.Sample+draw<<generate.MostFlags // other sizes, and the same flags
		}
		leads = append(leads, made)
	}
	if c.takes(masks) {
		for _, mask := range []string{"1100", "0011", "1011", "0000"} {
			leads = append(leads, next().masked(mask))
		}
	}
	rungs := slices.Concat([]generate.Style{{Scale: 1}, {Scale: 1}, {Scale: 1, Shift: 2}, {Scale: 1, Shift: -2}}, ladder)
	if !c.takes(floats) {
		rungs = slices.Repeat(rungs[:1], everyFlag)
	}
	for _, rung := range rungs {
		leads = append(leads, next().onRung(rung))
	}
	return leads
}

// wantedRows returns the rows of a table that are known to differ.
func (c *check) wantedRows(l *generate.Lookup) []int {
	rows := slices.Clone(c.rows[l.Node])
	table := ir.Needed([]*ir.Value{l.Table}, func(v *ir.Value) bool { return c.varies[v] })
	for _, s := range c.standing() {
		for v := range table {
			if s.index != nil && c.Of(v) == s.weights.a && l.Axis < len(s.index) && s.weights.a.Constant().Shape()[l.Axis] == l.Rows {
				rows = append(rows, s.index[l.Axis])
				break
			}
		}
	}
	return rows
}

// rowOf returns the row of a table in which a difference lies, or -1.
func (c *check) rowOf(at *cause) int {
	if len(at.index) > 1 {
		return at.index[len(at.index)-2]
	}
	for _, n := range c.a.Nodes {
		if len(c.rows[n]) > 0 {
			return c.rows[n][0]
		}
	}
	return -1
}
