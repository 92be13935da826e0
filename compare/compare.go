// Package compare decides whether two graphs compute the same, and finds where they part.
//
// It first aligns their text: weights with the same bytes, and nodes that apply the same operator to
// the same values, need no test. What is left are small regions. Each runs on the very operands that
// the first graph computes, so that it is judged without inherited error, and again on generated ones.
// Its weights are traced, byte by byte, to those that they were cut from.
//
// It knows nothing of planning or splitting, so that it can judge them.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// check is one comparison.
type check struct {
	*probes
	options Options
	report  Report

	second  part    // the whole of it
	feeds   []Feed  // that the first graph ran on
	outputs outputs // over those
	refusal error   // why generated inputs did not run
}

// Graphs compares b with a, and changes neither. An error means bad options or inputs.
func Graphs(ctx context.Context, a, b *ir.Graph, options Options) (*Report, error) {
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
	classes := newClasses(parallel.New(options.Threads))
	classes.mergeWeights(slices.Concat(s.a.Initializers, s.b.Initializers))
	c := &check{probes: newProbes(ctx, align(s, classes, options.Split, nil), options.Split), options: options}
	c.second, c.outputs = newPart(s.b, nil, options.Threads), newOutputs(s.a, options)
	c.report.Notes = s.notes
	c.report.MissingOperators = slices.Compact(slices.Sorted(slices.Values(append(runtime.Missing(s.a), runtime.Missing(s.b)...))))
	if err := c.examine(); err != nil || c.exhausted != nil {
		return nil, cmp.Or(err, c.exhausted)
	}
	c.conclude()
	if options.Trace {
		c.report.Trace = c.trace()
	}
	return &c.report, ctx.Err()
}

func mismatched(mismatches []string, options Options) *Report {
	r := &Report{Verdict: Different, Summary: mismatches[0], Notes: mismatches[1:]}
	if len(mismatches) > 1 && !options.Split {
		r.Notes = append(r.Notes, "--map A=B pairs inputs and outputs that were renamed")
	}
	return r
}

// examine gathers the evidence.
func (c *check) examine() error {
	runs := len(c.report.MissingOperators) == 0
	if runs {
		if err := c.runAll(); err != nil {
			return err
		}
	}
	if c.settled() {
		return nil
	}
	c.byParts(c.otherSizes(), c.options.Seed)
	if runs && !c.split {
		c.heal()
		return c.steer()
	}
	return nil
}

// settled reports whether a difference is shown, and its place is known.
func (c *check) settled() bool {
	return c.first != nil && (c.split || c.outputs.failed() != nil) || c.certain() && c.outputs.moved()
}

// certain reports whether a pair failed in a whole run, and nothing can make up for that.
func (c *check) certain() bool {
	return c.first != nil && c.first.real() && !c.options.tolerates() && (len(c.changed) == 1 || c.damaged())
}

// runAll runs the given input sets, or else generated ones.
func (c *check) runAll() error {
	taken := byName(c.a.Inputs)
	for i, feed := range c.options.Feeds {
		feed = maps.Clone(feed)
		maps.DeleteFunc(feed, func(name string, _ tensor.Value) bool { return taken[name] == nil })
		if _, err := c.runBoth(feed); err != nil {
			return fmt.Errorf("input set %d: %w", i+1, err)
		}
	}
	if len(c.options.Feeds) > 0 {
		return nil
	}
	for sample := 0; sample < c.options.samples() && (sample == 0 || len(c.a.Required()) > 0 && !c.settled()); sample++ {
		c.runGenerated(sampleStart(sample), sampleStyle(sample))
	}
	// Without a run, twins still prove themselves, and the parts of a split can be checked alone.
	if len(c.feeds) == 0 && len(c.regions) > 0 && !c.split {
		return c.refusal
	}
	return nil
}

// runBoth tests the regions on a feed and, unless they settle the matter, the outputs too.
func (c *check) runBoth(feed Feed) (want []tensor.Value, err error) {
	if want, err = c.run(feed); err != nil {
		return nil, err
	}
	c.feeds = append(c.feeds, feed)
	c.outputs.see(want)
	if c.split {
		return want, nil
	}
	got := want
	if len(c.regions) > 0 {
		got, err = c.second.run(c.ctx, operandsOf(c.b, feed))
		c.noteExhaustion(err)
	}
	c.outputs.compare(want, got, err, func() *judge {
		j := newJudge(c.ctx, c.a, c.b, operandsOf(c.a, feed), c.options.Threads)
		j.strict = c.certain()
		return j
	})
	return want, nil
}

// heal looks again at pairs that differ although the outputs agree. They may have been wrong guesses,
// as when a scale has moved from one node to the next; then larger regions without them pass.
func (c *check) heal() {
	const rounds = 6
	original, banned := c.probes, map[*ir.Value]bool{}
	if len(c.failures) == 0 || c.outputs.failed() != nil || len(c.changed) == 1 || c.options.tolerates() {
		return
	}
	facts := c.otherSizes()
	for range rounds {
		before := len(banned)
		for at := range c.failures {
			banned[at.a], banned[at.b] = true, true
		}
		if len(banned) == before || c.damaged() {
			break
		}
		c.probes = newProbes(c.ctx, align(c.sides, c.classes, false, banned), false)
		for _, feed := range c.feeds {
			_, _ = c.run(feed) // it has run before, and the caller sees a cancelled context
		}
		c.byParts(facts, c.options.Seed)
		for _, r := range c.regions {
			r.healed = slices.ContainsFunc(r.b.nodes, func(n *ir.Node) bool { return n.Graph() == c.b && banned[n.Output(0)] })
		}
		// What failed on generated operands is cleared only by a test on those.
		untested := !original.first.real() && slices.ContainsFunc(c.regions, func(r *region) bool { return r.healed && !r.checked })
		if len(c.failures) == 0 && len(c.standing()) == 0 && !untested {
			return
		}
	}
	align(c.sides, c.classes, false, nil) // the classes are shared
	c.probes = original
}

// Saved compares what a graph computes from a feed with outputs that were saved from elsewhere.
func Saved(ctx context.Context, g *ir.Graph, feed Feed, saved map[string]tensor.Value, options Options) (*Report, error) {
	if err := options.validate(g); err != nil {
		return nil, err
	}
	var got []tensor.Value
	var mismatches []string
	left := maps.Clone(saved)
	for _, v := range g.Outputs {
		name := cmp.Or(options.Map[v.Name], v.Name)
		if got = append(got, saved[name]); saved[name] == nil {
			mismatches = append(mismatches, fmt.Sprintf("the saved outputs lack %q", name))
		}
		delete(left, name)
	}
	for _, name := range sortedKeys(left) {
		mismatches = append(mismatches, fmt.Sprintf("the model lacks the output %q", name))
	}
	if len(mismatches) > 0 {
		return mismatched(mismatches, options), nil
	}
	report := &Report{MissingOperators: runtime.Missing(g)}
	if len(report.MissingOperators) > 0 {
		return report.say(Undecided, "the runtime lacks %s", strings.Join(report.MissingOperators, ", ")), nil
	}
	g = private(g)
	want, err := newPart(g, nil, options.Threads).run(ctx, operandsOf(g, feed))
	if err != nil {
		return nil, err
	}
	outputs := newOutputs(g, options)
	outputs.see(want)
	outputs.compare(want, got, nil, func() *judge { return newJudge(ctx, g, nil, operandsOf(g, feed), options.Threads) })
	report.InputSets, report.Outputs = 1, outputs.worst
	switch {
	case outputs.failed() != nil:
		report.say(Different, "%v", outputs.failed())
	case outputs.blank() != "":
		report.say(Undecided, "%s", outputs.blank())
	default:
		report.say(Equal, "%s", outputs.agreement())
	}
	return report, ctx.Err()
}
