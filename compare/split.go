package compare

import (
	"context"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Split checks that b, a rewrite of a, is equal to it. It proves that, and runs only the rewritten regions: on the given
// inputs, or else at small sizes. What it cannot prove, such as a lowered decoder, is searched. Values of one name must then be
// equal, and any region that differs makes the graphs different, whether or not that shows in the outputs.
func Split(ctx context.Context, a, b *ir.Graph, options Options) (*Report, error) {
	options.split = true
	return Graphs(ctx, a, b, options)
}

// confirm runs the regions of a split that is proved. Rounding, overflow and a wrong rule show only there. Nothing
// else is run, except to compute their operands from the given inputs.
func (c *check) confirm() (*Report, error) {
	if len(c.regions) > 0 {
		if !c.confirmedQuickly() {
			if err := c.confirmOnGiven(); err != nil {
				return nil, err
			}
		}
		c.confirmAlone()
	}
	r := c.newReport()
	r.Basis = Proof
	unrun := slices.DeleteFunc(slices.Clone(c.regions), c.hasRun)
	switch {
	case c.earliest != nil:
		r.Divergence, r.Basis = c.divergence(), Test
		return r.say(Different, "%v", r.Divergence), nil
	case len(unrun) > 0:
		r.say(Equal, "each rewritten region is proved, and all other nodes and weights are the same; %d of the %d could not be run, as that of %q",
			len(unrun), len(c.regions), unrun[0].pairs[0].a.Name)
	case len(c.missing) > 0 && len(c.ran) == 0:
		r.say(Equal, "%s; checked by parts, as %s", c.agreement(), lacking(c.missing))
	default:
		r.say(Equal, "%s", c.agreement())
	}
	c.qualify(r)
	return r, nil
}

// confirmedQuickly is confirmOnGiven with the fastest convolutions, which round a tile otherwise than the whole. That
// loses nothing where tiles add up their statistics, and so have other bits anyway. Only a plain pass counts: after
// anything else the check is as it was.
func (c *check) confirmedQuickly() bool {
	convolving := slices.DeleteFunc(slices.Clone(c.regions), func(r *region) bool { return !r.a.has(ops.Convolution) })
	needsBits := func(r *region) bool { return !r.b.has(ops.Reduction) || r.a.has(ops.Ranks|ops.Quantizes) }
	if len(convolving) == 0 || slices.ContainsFunc(convolving, needsBits) {
		return false
	}
	c.runner.Reassociate = true
	err := c.confirmOnGiven()
	if c.runner.Reassociate = false; err != nil || c.earliest != nil {
		c.evidence, c.ran = newEvidence(c.runner, c.alignment), nil
		return false
	}
	return true
}

func (c *check) confirmOnGiven() error {
	for _, r := range c.regions { // kept programs would keep the buffers of all regions at once
		r.b.run = func(operands Feed) ([]tensor.Value, error) { return c.runner.Run(r.b.Graph, operands) }
	}
	for i, set := range c.sets {
		feed, err := set.Read()
		if err != nil {
			return err
		}
		if _, err := c.runRegions(feed); lackedBy(err) != nil {
			c.missing = lackedBy(err)
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", set.Name, err)
		}
		c.ran = append(c.ran, set)
		c.options.progress(i+1, len(c.sets))
	}
	return nil
}

// runRegions runs the first graph as far as the last region.
func (c *check) runRegions(feed Feed) ([]tensor.Value, error) {
	defer func(outputs []*ir.Value) { c.a.Outputs = outputs }(c.a.Outputs)
	c.a.Outputs = nil
	return c.runFirst(feed)
}

// hasRun reports whether a region, or one that stands for it, has run on something.
func (c *check) hasRun(r *region) bool {
	return r.searched || !slices.ContainsFunc(r.pairs, func(at pair) bool { return !c.filled[at] })
}

// tookEachBranch reports whether the runs so far have been through both branches of each outermost If of a region.
func (c *check) tookEachBranch(r *region) bool {
	return !slices.ContainsFunc(r.a.nodes, func(n *ir.Node) bool {
		return n.Is("If") && slices.ContainsFunc(slices.Collect(n.Subgraphs()), func(g *ir.Graph) bool { return !c.entered[g] })
	})
}

// confirmAlone runs what the given inputs did not reach, on small generated operands. Those tell nothing of the model's
// own magnitudes, so of the regions that differ only in their weights, as those of repeated layers do, one stands for
// all. In half precision the weights alone can overflow a sum, so there none does.
func (c *check) confirmAlone() {
	var searches []*search
	first, alike := map[string]*region{}, map[*region]*region{}
	for _, r := range c.regions {
		if c.hasRun(r) && c.tookEachBranch(r) || len(runtime.Missing(r.a.Graph))+len(runtime.Missing(r.b.Graph)) > 0 {
			continue
		}
		form := r.form()
		if alike[r] = first[form]; alike[r] == nil || c.inHalf(r) {
			first[form], searches = r, append(searches, c.newSearch(r))
		}
	}
	if len(searches) == 0 || c.earliest != nil {
		return
	}
	c.setRanges(searches)
	base, facts := c.baseUnder(nil)
	for _, s := range searches {
		if !s.done() {
			s.start(base, facts)
		}
		for set := 1; set < s.sets() && !s.done() && !c.tookEachBranch(s.changed); set++ {
			made := base
			made.Sample = set
			s.try(made)
		}
	}
	for r, like := range alike {
		r.searched = r.searched || like != nil && like.searched
	}
	if c.earliest == nil && len(c.sets) == 0 && slices.ContainsFunc(searches, func(s *search) bool { return !c.hasRun(s.changed) }) {
		c.generate(recipe{Style: generate.StyleOf(0)}, nil, c.runRegions) // the model may make operands that cannot be drawn
	}
}

func (c *check) inHalf(r *region) bool {
	isHalf := func(v *ir.Value) bool { return c.facts(c.a).Of(v).DType == tensor.Float16 }
	return r.a.has(ops.Product|ops.Convolution) && slices.ContainsFunc(r.needs(), isHalf)
}
