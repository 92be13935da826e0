package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
)

// suspicion is a cause with the region that it lies in.
type suspicion struct {
	cause
	region *region
}

// standing returns the differences in the graphs' text that no passing test can excuse.
func (e *evidence) standing() (all []suspicion) {
	for _, r := range e.regions {
		if e.allProved(r.pairs) {
			continue
		} else if r.causes == nil {
			r.causes = e.explain(r.pairs, r.damage)
		}
		// Only another change can make up for an edit: other structure, or a second edit in a region that grew to hold it.
		offset := slices.ContainsFunc(r.causes, func(c cause) bool { return c.kind == rewired }) || r.grown && len(r.causes) > 1
		for _, c := range r.causes {
			untried := slices.IndexFunc(c.branches, func(g *ir.Graph) bool { return !e.entered[g] })
			if untried >= 0 && r.searched && e.shutOut(c.branches[untried]) {
				continue
			}
			if (c.kind == damaged || c.kind == edited && !offset) && !e.outOfRange(r, c) || untried >= 0 {
				all = append(all, suspicion{c, r})
			}
		}
	}
	return all
}

func (e *evidence) damaged() bool {
	return slices.ContainsFunc(e.standing(), func(s suspicion) bool { return s.kind == damaged })
}

// shown reports whether the difference at a pair has come through to the outputs.
func (c *check) shown(at pair) bool {
	f := c.failures[at]
	if !c.outputs.moved() {
		return false
	}
	// Where the structure changed too, the pair may be a wrong guess, and the outputs' rounding another's.
	return f != nil && f.inWholeRun() && (c.outputs.failed() || c.certain() || c.causesOf(f)[0].kind <= edited)
}

// unshown returns a known difference that has not shown in the outputs, or nil.
func (c *check) unshown() *cause {
	if c.earliest != nil && c.shown(c.earliest.pair) {
		return nil
	}
	for _, s := range c.standing() {
		if !slices.ContainsFunc(s.region.pairs, c.shown) {
			return &s.cause
		}
	}
	for _, at := range c.pairs {
		if c.failures[at] != nil && !c.shown(at) {
			return &c.causesOf(c.failures[at])[0]
		}
	}
	return nil
}

// causesOf returns at least one cause for a failure.
func (e *evidence) causesOf(f *failure) []cause {
	nodes, _ := f.region.behind([]*ir.Value{f.b})
	damage := slices.DeleteFunc(slices.Clone(f.region.damage), func(c cause) bool { return !slices.Contains(nodes, c.b) })
	if causes := e.explain([]pair{f.pair}, damage); len(causes) > 0 {
		return causes
	}
	return []cause{{kind: rewired, a: f.a.Producer(), b: f.b.Producer()}}
}

func (r *Report) say(verdict Verdict, format string, args ...any) *Report {
	r.Verdict, r.Summary = verdict, fmt.Sprintf(format, args...)
	return r
}

func (c *check) newReport() *Report {
	r := &Report{
		InputSets: len(c.ran), SameNodes: c.same, ChangedNodes: len(c.changed), Regions: len(c.regions),
		Outputs: c.outputs.report(), MissingOperators: c.missing, Notes: c.notes,
	}
	if c.rounded != nil {
		r.Rounding = &Rounding{StartsAt: *cmp.Or(nodeOf(c.rounded.a.Producer()), &Node{}), Largest: c.largest}
	}
	return r
}

// qualify says what an agreement is limited to.
func (c *check) qualify(r *Report) {
	if r.Verdict == Equal && c.finiteOnly {
		r.Summary += "; this holds for finite values, as a product that skips blocks of zeros does not spread NaN"
	}
	if r.Verdict == Equal && len(c.regions) > 0 && !c.options.split {
		r.LeftOut = c.leftOut(r.Basis)
	}
}

// conclude writes the report.
func (c *check) conclude() *Report {
	r := c.newReport()
	if c.judgeDifference(r); r.Verdict == "" {
		c.judgeAgreement(r)
	}
	if r.Verdict == Equal && c.allProved(c.pairs) {
		r.Basis = Proof
	}
	if c.qualify(r); c.options.Trace {
		r.Sets, r.Trace = c.outputs.sets, c.trace(c.runner, c.ran, func(at pair) bool { return c.failures[at] != nil },
			func(a *ir.Value) bool { return c.earliest != nil && c.earliest.a == a })
	}
	c.suggest(r.Outputs)
	if c.options.Trace && len(c.outputs.sets) > 0 { // last, as it aligns the graphs anew
		forRanking(c.sides, c.Classes).rank(c.runner, setsToRank(c.ran, &c.outputs)).report(r)
	}
	return r
}

// judgeDifference gives the verdict, if anything is known to differ.
func (c *check) judgeDifference(r *Report) {
	unshown := c.unshown()
	isEdit := func(s suspicion) bool { return s.kind <= edited }
	switch {
	case c.outputs.failed():
		r.Divergence = c.divergence()
		r.say(Different, "%s%s", c.outputs.complaint(), r.Divergence.from())
	case c.options.split && (c.earliest != nil || slices.ContainsFunc(c.standing(), isEdit)),
		c.earliest != nil && unshown == nil:
		r.Divergence = c.divergence()
		r.say(Different, "%v", r.Divergence)
	case unshown != nil:
		if r.Divergence = newDivergence(*unshown); c.earliest != nil {
			r.Divergence = c.divergence()
		}
		if len(c.missing) > 0 {
			r.say(Undecided, "%v; %s, so the outputs could not be compared", r.Divergence, lacking(c.missing))
		} else {
			r.say(Undecided, "%v, but no input that was tried shows it in the outputs", r.Divergence)
		}
	case len(c.doubts) > 0:
		r.Divergence = newDivergence(c.doubts[0].cause)
		if r.say(Undecided, "the models may part: %s", c.doubts[0].text); c.doubts[0].at != nil {
			r.Witness = c.witness(*c.doubts[0].at)
		}
		if r.Witness != nil && r.Witness.LeftOutBy != "" {
			r.Summary += "; " + r.Witness.LeftOutBy + " leaves that out"
		}
		return
	}
	if r.Verdict == Different && c.shownBy != nil {
		r.Witness = c.witness(*c.shownBy)
	} else if r.Verdict != "" && c.earliest != nil && !c.earliest.inWholeRun() {
		r.Witness = c.witness(*c.earliest.recipe)
	}
	if w := r.Witness; w != nil && r.Verdict == Different {
		r.Summary += "; it shows " + w.String()
	} else if w != nil {
		r.Summary += "; the nodes alone differ " + w.String()
	}
}

// judgeAgreement gives the verdict when all that was tested agrees. That may be too little.
func (c *check) judgeAgreement(r *Report) {
	ran, unsearched := len(c.ran) > 0, slices.IndexFunc(c.regions, func(r *region) bool { return !r.searched })
	whyNoRun := lacking(c.missing)
	if c.refusal != nil && c.missing == nil {
		whyNoRun = c.refusal.Error()
	}
	switch {
	case !ran && unsearched >= 0:
		r.say(Undecided, "the change at %q could not be run alone, and %s", c.regions[unsearched].pairs[0].a.Name, whyNoRun)
	case !ran && len(c.regions) > 0 && !c.options.split:
		r.say(Undecided, "each change agrees on generated values, but %s, so the outputs could not be compared", whyNoRun)
	case unsearched >= 0 && !c.allProved(c.regions[unsearched].pairs):
		r.say(Undecided, "the change at %q agrees in a few whole runs, but could not be run alone to be searched", c.regions[unsearched].pairs[0].a.Name)
	case c.alwaysEmpty() != nil:
		r.say(Undecided, "the changed value %q was empty in every run, which shows nothing; give other --inputs", c.alwaysEmpty().Name)
	case !ran:
		r.say(Equal, "%s; checked by parts, as %s", c.agreement(), whyNoRun)
	case c.outputs.blank() != "":
		r.say(Undecided, "%s", c.outputs.blank())
	case c.options.split || len(c.regions) == 0:
		r.say(Equal, "%s", c.agreement())
	default:
		if c.earliest != nil {
			r.Divergence = c.divergence()
		}
		r.say(Equal, "%s", c.outputs.agreement())
	}
}

// alwaysEmpty returns a result of a region that may have elements but had none in any trial, or nil.
func (c *check) alwaysEmpty() *ir.Value {
	for _, r := range c.regions {
		for _, at := range r.pairs {
			if !c.filled[at] && !slices.Contains(c.facts(c.a).Of(at.a).Shape, ir.Const(0)) {
				return at.a
			}
		}
	}
	return nil
}

func lacking(operators []string) string { return "the runtime lacks " + strings.Join(operators, ", ") }

// agreement describes regions that all pass.
func (c *check) agreement() string {
	regions := fmt.Sprintf("%d rewritten regions agree", len(c.regions))
	switch proved := c.allProved(c.pairs); {
	case len(c.regions) == 1 && proved:
		regions = "the rewritten region is proved, and agrees"
	case len(c.regions) == 1:
		regions = "the rewritten region agrees"
	case proved:
		regions = fmt.Sprintf("%d rewritten regions are proved, and agree", len(c.regions))
	}
	switch {
	case len(c.regions) == 0:
		return "every node and weight is the same"
	case c.rounded == nil:
		return regions + " bit for bit, and all other nodes and weights are the same"
	}
	return fmt.Sprintf("%s within rounding (%.2g of scale), and all other nodes and weights are the same", regions, c.largest)
}
