package compare

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Infinities, NaN and huge integers arise within a model, and get to regions far from where they did. No operand
// that is drawn for a region has them, so these points of the domain take whole runs.

// runExtremes makes those runs: with positions that see nothing, with scores that a bias shuts out, and at the top of the ladder.
func (c *check) runExtremes() {
	if len(c.regions) == 0 {
		return
	}
	base, _ := c.baseUnder(nil)
	proved := c.allProved(c.pairs)
	if padded := base; c.takes(masks) && !proved {
		padded.Integers = true
		c.replay(padded.masked("0011"))
		c.replay(padded.masked("0000"))
	}
	if slices.ContainsFunc(c.a.Required(), func(v *ir.Value) bool { return c.sources().unbounded[v] && generate.IsBias(v) }) {
		for _, made := range []recipe{base.biased("1100", math.Inf(-1)), base.biased("0110", math.Inf(-1)), base.biased("0110", -math.MaxFloat32)} {
			if outputs, _ := c.survey(made); outputs != nil && !slices.ContainsFunc(outputs, elements.Void) {
				c.replay(made)
			}
		}
	}
	for _, scale := range []float64{largestFloat, 256, 16} {
		if proved || !c.takes(floats) && !c.takes(integers) {
			break
		}
		made := base.onRung(generate.Style{Scale: scale})
		if outputs, overflows := c.survey(made); outputs != nil && !slices.ContainsFunc(outputs, elements.HasNonFinite) {
			if overflows {
				c.replay(made)
			}
			break
		}
	}
}

// survey runs the first graph at a point that may be no valid input, and records nothing. It returns the outputs or
// nil, and whether the second side of a region overflows. Nothing less counts there, as a near tie can fall either way.
func (c *check) survey(made recipe) (outputs []tensor.Value, overflows bool) {
	if c.settled() || !c.affords(made) {
		return nil, false
	}
	feed, err := c.generator(made).Feed(c.openSizing(nil).Facts(made.sizes), made.Style)
	if err != nil {
		return nil, false
	}
	isFloat := func(v *ir.Value) bool { return c.facts(c.a).Of(v).DType.IsFloat() }
	outputs, _ = c.runWith(feed, func(r *region, t trial) {
		if !slices.ContainsFunc(r.operands, isFloat) {
			overflows = overflows || c.test(r, t).failed != nil
		} else if got, err := r.b.run(t.operands); err == nil {
			overflows = overflows || spoils(t.want, got)
		}
	})
	return outputs, overflows
}

// spoils reports whether the second side has an infinity or a NaN where the first has a number.
func spoils(want, got []tensor.Value) bool {
	for i := range got {
		if got[i] == nil || !elements.HasNonFinite(got[i]) {
			continue
		}
		if d := elements.Compare(want[i], got[i]); slices.ContainsFunc(d.Places, func(at int) bool { return elements.Finite(d.X[at]) && !elements.Finite(d.Y[at]) }) {
			return true
		}
	}
	return false
}
