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
func (p *probes) standing() []suspicion {
	var all []suspicion
	for _, r := range p.regions {
		if r.causes == nil {
			r.causes = p.explain(r.pairs, r.shards.damage)
		}
		// An edit needs a counterweight: other structure, or a second edit in a region that grew to hold it.
		offset := slices.ContainsFunc(r.causes, func(c cause) bool { return c.kind == rewired }) || r.healed && len(r.causes) > 1
		for _, c := range r.causes {
			if c.kind == damaged || c.kind == edited && !offset || !p.taken(r, c.branches) {
				all = append(all, suspicion{c, r})
			}
		}
	}
	return all
}

func (p *probes) damaged() bool {
	return slices.ContainsFunc(p.standing(), func(s suspicion) bool { return s.kind == damaged })
}

// taken reports whether the runs of a region are sure to have entered some nested branches.
func (p *probes) taken(r *region, branches []*ir.Graph) bool {
	return !slices.ContainsFunc(branches, func(g *ir.Graph) bool {
		runs := r.taken[p.of(g.Owner().Input(0))]
		if g == g.Owner().Attr("then_branch") {
			return runs[1] == 0
		}
		return runs[0] == 0
	})
}

// unreached returns a known difference that has not shown in the outputs, or nil. With a tolerance,
// one that has shown is the caller's to accept.
func (c *check) unreached() *cause {
	shown := func(pairs ...pair) bool {
		return c.outputs.moved() && slices.ContainsFunc(pairs, func(at pair) bool {
			f := c.failures[at]
			if c.options.tolerates() {
				return c.reached[at] && (f == nil || !f.gross) // rounding in the same region is not that difference
			}
			// Where the structure changed too, the pair may be a wrong guess, and the outputs' rounding another's.
			return f != nil && f.real() && (c.outputs.failed() != nil || c.certain() || c.causesOf(f)[0].kind <= edited)
		})
	}
	if !c.options.tolerates() && c.first != nil && shown(c.first.pair) {
		return nil
	}
	for _, s := range c.standing() {
		if !shown(s.region.pairs...) {
			return &s.cause
		}
	}
	for _, at := range c.pairs {
		if c.failures[at] != nil && !shown(at) {
			return &c.causesOf(c.failures[at])[0]
		}
	}
	return nil
}

// causesOf returns at least one cause for a failure.
func (p *probes) causesOf(f *failure) []cause {
	nodes := f.region.behind([]*ir.Value{f.b}, func(*ir.Value) {})
	damage := slices.DeleteFunc(slices.Clone(f.region.shards.damage), func(c cause) bool { return !slices.Contains(nodes, c.b) })
	if causes := p.explain([]pair{f.pair}, damage); len(causes) > 0 {
		return causes
	}
	return []cause{{kind: rewired, a: f.a.Producer(), b: f.b.Producer()}}
}

func (r *Report) say(verdict Verdict, format string, args ...any) *Report {
	r.Verdict, r.Summary = verdict, fmt.Sprintf(format, args...)
	return r
}

// conclude fills in the report.
func (c *check) conclude() {
	r := &c.report
	r.InputSets, r.SameNodes, r.ChangedNodes, r.Regions, r.Outputs = len(c.feeds), c.twins, len(c.changed), len(c.regions), c.outputs.worst
	if c.rounded != nil {
		r.Rounding = &Rounding{Largest: c.largest}
		if n := nodeOf(c.rounded.a.Producer()); n != nil {
			r.Rounding.StartsAt = *n
		}
	}
	standing, unreached := c.standing(), c.unreached()
	unchecked := slices.IndexFunc(c.regions, func(r *region) bool { return !r.checked })
	lacks := "the runtime lacks " + strings.Join(r.MissingOperators, ", ")
	switch {
	case c.outputs.failed() != nil:
		r.Divergence = c.divergence(standing, nil)
		r.say(Different, "%v%s", c.outputs.failed(), r.Divergence.from())
	case c.split && (c.first != nil || slices.ContainsFunc(standing, func(s suspicion) bool { return s.kind <= edited })),
		!c.options.tolerates() && c.first != nil && unreached == nil:
		r.Divergence = c.divergence(standing, nil)
		r.say(Different, "%v", r.Divergence)
	case unreached != nil && len(r.MissingOperators) > 0:
		r.Divergence = c.divergence(standing, unreached)
		r.say(Undecided, "%v; %s, so the outputs could not be compared", r.Divergence, lacks)
	case unreached != nil:
		r.Divergence = c.divergence(standing, unreached)
		r.say(Undecided, "%v, but no input that was tried shows it in the outputs", r.Divergence)
	case len(c.feeds) == 0 && unchecked >= 0:
		r.say(Undecided, "the change at %q could not be run alone, and %s", c.regions[unchecked].pairs[0].a.Name, c.whyNoRun(lacks))
	case len(c.feeds) == 0 && len(c.regions) > 0 && !c.split:
		r.say(Undecided, "each change agrees on generated values, but %s, so the outputs could not be compared", lacks)
	case len(c.feeds) == 0:
		r.say(Equal, "%s; checked by parts, as %s", c.local(), c.whyNoRun(lacks))
	case c.outputs.blank() != "":
		r.say(Undecided, "%s", c.outputs.blank())
	case c.split || len(c.regions) == 0:
		r.say(Equal, "%s", c.local())
	default:
		if c.first != nil {
			r.Divergence = c.divergence(standing, nil)
		}
		r.say(Equal, "%s", c.outputs.agreement())
	}
}

func (c *check) whyNoRun(lacks string) string {
	if c.refusal != nil {
		return c.refusal.Error()
	}
	return lacks
}

// local describes regions that all pass.
func (c *check) local() string {
	regions := fmt.Sprintf("%d rewritten regions agree", len(c.regions))
	if len(c.regions) == 1 {
		regions = "the rewritten region agrees"
	}
	switch {
	case len(c.regions) == 0:
		return "every node and weight is the same"
	case c.rounded == nil:
		return regions + " bit for bit, and all other nodes and weights are the same"
	}
	return fmt.Sprintf("%s within rounding (%.2g of scale), and all other nodes and weights are the same", regions, c.largest)
}

// divergence describes the earliest failure. Without one it describes the cause given, or else the
// first that stands. It may be nil.
func (c *check) divergence(standing []suspicion, given *cause) *Divergence {
	const shown = 5
	d := &Divergence{}
	var causes []cause
	switch f := c.first; {
	case f != nil && (given == nil || !c.options.tolerates()):
		d.Value, d.Figures, d.Others, d.Repro = f.a.Name, &f.figures, len(c.failures)-1, f.repro()
		d.Generated, causes = !f.real(), c.pinpoint(f, c.causesOf(f))
	case given != nil:
		causes = []cause{*given}
	case len(standing) > 0:
		causes = []cause{standing[0].cause}
	default:
		return nil
	}
	d.A, d.B = nodeOf(causes[0].a), nodeOf(causes[0].b)
	for _, cause := range causes[:min(len(causes), shown)] {
		if cause.text != "" {
			d.Causes = append(d.Causes, cause.text)
		}
	}
	return d
}

func nodeOf(n *ir.Node) *Node {
	if n == nil {
		return nil
	}
	return &Node{Name: n.Label(), Op: n.OpName()}
}

func (n Node) String() string { return fmt.Sprintf("%s node %q", n.Op, n.Name) }

func (d *Divergence) place() string {
	if n := cmp.Or(d.A, d.B); n != nil {
		return n.String()
	}
	return "an output"
}

func (d *Divergence) from() string {
	if d == nil {
		return ""
	}
	return "; the models part at " + d.place()
}

// String says in one line where the graphs part, and how.
func (d *Divergence) String() string {
	details := slices.Clone(d.Causes[:min(len(d.Causes), 1)])
	if d.Figures != nil {
		details = append(details, fmt.Sprintf("%q %v", d.Value, d.Figures))
	}
	return fmt.Sprintf("the models part at %s (%s)", d.place(), strings.Join(details, "; "))
}
