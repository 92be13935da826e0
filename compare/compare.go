package compare

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// check is one comparison.
type check struct {
	*evidence

	second  eval.Program // the whole of it
	missing []string     // operators that the runtime lacks
	ran     []Set        // that the first graph ran on
	outputs outputs      // over those
	refusal error        // why generated inputs did not run

	generated []recipe // the sets of ran that a gate would generate too
	void      bool     // on one of them an output has a NaN or no finite number, so no gate could pass

	replayed    []recipe        // points where a region failed, and that a whole run has followed
	shownBy     *recipe         // the point at which a whole run first showed a difference
	accepted    map[string]bool // whether sizes make a valid input
	askedInVain error           // why the sizes that the caller asked for did not run

	takesShapes func() bool // refusesDrawnShapes, asked once
}

// Graphs compares b with a, and changes neither. An error means bad options or inputs.
func Graphs(ctx context.Context, a, b *ir.Graph, options Options) (*Report, error) {
	return options.complete(graphs(ctx, a, b, options))
}

// complete gives a report its basis, and makes one of an error that only says what the runtime lacks.
func (o Options) complete(r *Report, err error) (*Report, error) {
	if missing := lackedBy(err); missing != nil {
		r = (&Report{MissingOperators: missing}).say(Undecided, "%s", lacking(missing))
	} else if err != nil {
		return nil, err
	}
	if r.Basis = cmp.Or(r.Basis, Test); o.gates() {
		r.Basis = Data
	}
	return r, nil
}

func graphs(ctx context.Context, a, b *ir.Graph, options Options) (*Report, error) {
	s, err := newSides(a, b, options)
	if err != nil {
		return nil, err
	}
	if err := options.validate(a); err != nil {
		return nil, err
	}
	if len(s.mismatches) > 0 {
		return mismatched(s.mismatches, options), nil
	}
	judge := decide
	if options.gates() {
		judge = gate
	}
	r, err := judge(ctx, s)
	if err == nil && !options.split {
		s.hiddenFaults(eval.Runner{Context: ctx, Threads: options.Threads}, r)
	}
	return r, err
}

// decide answers whether the graphs are the same function.
func decide(ctx context.Context, s *sides) (*Report, error) {
	c := newCheck(ctx, s, s.newClasses())
	if s.options.split && c.allProved(c.pairs) {
		r, err := c.confirm()
		return r, cmp.Or(ctx.Err(), err, c.unchecked)
	}
	if err := cmp.Or(c.examine(), ctx.Err(), c.unchecked); err != nil {
		return nil, err
	}
	r := c.conclude()
	if r.Verdict != Different && c.askedInVain != nil {
		return nil, c.askedInVain
	}
	return r, ctx.Err()
}

// Identical reports whether two graphs are the same computation by their text alone: the same
// inputs, and each output the same operators applied to the same weights. Inner names, the order of
// nodes, and nodes that are repeated do not matter. Weights that lie at one address are not read.
func Identical(a, b *ir.Graph) bool {
	s, _ := newSides(a, b, Options{split: true}) // only Options.Map can be wrong
	inputsA, inputsB := unzip(s.inputs)
	return len(s.mismatches) == 0 && twins.New(s.pool).SameResults(s.a, s.b, inputsA, inputsB)
}

// Proves reports whether two graphs are proved equal over the reals. It runs neither, so it says nothing of rounding.
func Proves(ctx context.Context, a, b *ir.Graph) bool {
	s, _ := newSides(a, b, Options{split: true}) // only Options.Map can be wrong
	if len(s.mismatches) > 0 {
		return false
	}
	al := align(eval.Runner{Context: ctx}, s, s.newClasses(), nil)
	return al.allProved(al.pairs)
}

func mismatched(mismatches []string, options Options) *Report {
	r := &Report{Verdict: Different, Summary: mismatches[0], Notes: mismatches[1:]}
	if len(mismatches) > 1 && !options.split {
		r.Notes = append(r.Notes, "--map A=B pairs inputs and outputs that were renamed")
	}
	return r
}

func newCheck(ctx context.Context, s *sides, classes *twins.Classes) *check {
	runner := eval.Runner{Context: ctx, Threads: s.options.Threads}
	c := &check{
		evidence: newEvidence(runner, align(runner, s, classes, nil)),
		second:   runner.Compile(s.b),
		missing:  s.missing(),
		outputs:  newOutputs(s.a, s.options),
		accepted: map[string]bool{},
	}
	c.takesShapes = sync.OnceValue(c.refusesDrawnShapes)
	return c
}

// examine gathers the evidence. The later usual sets differ from the first in many ways at once, so they come
// after the search, which can tell what it was that mattered.
func (c *check) examine() error {
	if len(c.missing) == 0 {
		err := c.runGiven()
		if c.missing = lackedBy(err); c.missing != nil {
			c.ran = nil // it showed only in the operands, and the sets that ran are not all that was asked
		} else if err != nil {
			return err
		}
	}
	sample := 0
	for ; len(c.missing) == 0 && sample < c.options.samples() && (sample == 0 || len(c.ran) == 0); sample++ {
		c.runUsual(sample)
	}
	// Without a run, twins still prove themselves, and the parts of a split can be checked alone.
	if len(c.missing) == 0 && len(c.ran) == 0 {
		if c.missing = lackedBy(c.refusal); c.missing == nil && len(c.regions) > 0 && !c.options.split {
			return c.refusal
		}
	}
	if !c.settled() {
		c.searchRegions()
	}
	for ; len(c.missing) == 0 && sample < c.options.samples(); sample++ {
		c.runUsual(sample)
	}
	if len(c.missing) == 0 && !c.options.split && !c.settled() {
		c.runExtremes()
		c.regroup()
		c.steer()
	}
	return c.runner.Context.Err()
}

// settled reports whether a difference is shown, and its place is known.
func (c *check) settled() bool {
	return c.earliest != nil && (c.options.split || c.outputs.failed()) || c.certain() && c.outputs.moved()
}

// certain reports whether a pair failed in a whole run, and nothing can make up for that.
func (c *check) certain() bool {
	return c.earliest != nil && c.earliest.inWholeRun() && (len(c.changed) == 1 || c.damaged())
}

// regroup looks again at pairs that differ although the outputs agree. They may have been wrong guesses,
// as when a scale has moved from one node to the next; then larger regions without them pass.
func (c *check) regroup() {
	const rounds = 6
	if len(c.failures) == 0 || c.outputs.failed() {
		return
	}
	// Nothing makes up for a lone change. If that is to an integer, what follows it still tells where
	// it shows, which may be outside the caller's ranges.
	lone := len(c.changed) == 1 && !slices.ContainsFunc(c.causesOf(c.earliest), func(cause cause) bool { return cause.kind == respelled })
	if lone && !c.sources().discrete[c.earliest.a] {
		return
	}
	original, banned := c.evidence, map[*ir.Value]bool{}
	for range rounds {
		before := len(banned)
		for at := range c.failures {
			banned[at.a], banned[at.b] = true, true
		}
		for _, n := range c.b.Nodes { // moving a value makes up for nothing
			if banned[n.Input(0)] && ops.Has(n, ops.Selects|ops.Converts) {
				banned[n.Output(0)] = true
			}
		}
		if len(banned) == before || c.damaged() {
			break
		}
		if c.retestWithout(banned) != nil {
			break
		} else if c.outputs.failed() {
			if lone { // which is still the place
				break
			}
			return
		}
		// What failed on generated operands is cleared only by a test on those.
		untested := !original.earliest.inWholeRun() && slices.ContainsFunc(c.regions, func(r *region) bool { return r.grown && !r.searched })
		if len(c.failures) == 0 && len(c.standing()) == 0 && !untested && (!lone || len(c.doubts)+len(c.options.Ranges) > 0) {
			return
		}
	}
	align(c.runner, c.sides, c.Classes, nil) // puts back the classes, which all alignments share
	c.evidence = original
}

// retestWithout gathers new evidence, for an alignment in which the banned values are not paired.
func (c *check) retestWithout(banned map[*ir.Value]bool) error {
	c.evidence = newEvidence(c.runner, align(c.runner, c.sides, c.Classes, banned))
	for _, set := range c.ran {
		feed, err := set.Read()
		if err != nil {
			return err
		}
		_, _ = c.runFirst(feed) // it has run before, and the caller sees a cancelled context
	}
	c.searchRegions()
	for _, r := range c.regions {
		r.grown = slices.ContainsFunc(r.b.nodes, func(n *ir.Node) bool { return n.Graph() == c.b && banned[n.Output(0)] })
	}
	return nil
}
