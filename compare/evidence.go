package compare

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/rounding"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// evidence is what the tests of an alignment's pairs have found.
type evidence struct {
	*alignment
	runner  eval.Runner
	regions []*region

	failures map[pair]*failure
	earliest *failure // it alone keeps its values; one in a whole run comes before any other
	rounded  *pair    // the earliest that differed within its allowance
	largest  float64  // such error

	unprovedRounds bool // a pair that is not proved differed in some bit

	filled map[pair]bool // whether the first side had an element in some trial

	rows    map[*ir.Node][]int // at which a lookup of the first graph failed
	doubts  []doubt
	entered map[*ir.Graph]bool // the branches of the first graph that some trial is known to have taken

	// unchecked is why the second side ran out of memory, or met a form of an operator that the runtime
	// lacks. Neither shows a difference.
	unchecked error
}

// trial is one run of both sides of a region.
type trial struct {
	operands  Feed
	recipe    *recipe // of the operands, or nil if a whole run computed them
	want, got []tensor.Value
	diffs     []elements.Diff
	slight    map[int]float64 // the error, as a share of its scale, of each proved result that plainly needs no Diff
	failed    []int           // of the pairs
	outcome   string          // how the flags of both sides came out, a byte for each
}

// failure is a pair that differs beyond rounding, although both sides read the same operands.
type failure struct {
	pair
	region *region
	recipe *recipe

	figures   Figures
	operands  Feed
	want, got tensor.Value
}

// inWholeRun reports whether the first graph computed the operands. It may never compute generated ones.
func (f *failure) inWholeRun() bool { return f.recipe == nil }

func newEvidence(runner eval.Runner, al *alignment) *evidence {
	return &evidence{
		alignment: al, runner: runner, regions: newRegions(runner, al),
		failures: map[pair]*failure{},
		filled:   map[pair]bool{}, rows: map[*ir.Node][]int{}, entered: map[*ir.Graph]bool{},
	}
}

// runFirst computes the first graph's outputs. On the way it tests each region as soon as its operands
// and results are there, so that twins run once and few values are held.
func (e *evidence) runFirst(feed Feed) ([]tensor.Value, error) {
	return e.runWith(feed, func(r *region, t trial) { e.record(r, e.test(r, t)) })
}

// runWith is runFirst with another use for the operands and results of each region.
func (e *evidence) runWith(feed Feed, use func(*region, trial)) ([]tensor.Value, error) {
	var watch []*ir.Value
	readers, awaited := map[*ir.Value][]*region{}, map[*region]int{}
	for _, r := range e.regions {
		for _, v := range r.needs() {
			watch, readers[v] = append(watch, v), append(readers[v], r)
			awaited[r]++
		}
	}
	held, holders := map[*ir.Value]tensor.Value{}, map[*ir.Value]int{}
	take := func(v *ir.Value) tensor.Value {
		value := held[v]
		if holders[v]--; holders[v] == 0 {
			delete(held, v)
		}
		return value
	}
	observe := func(v *ir.Value, value tensor.Value) error {
		held[v], holders[v] = value, len(readers[v])
		for _, r := range readers[v] {
			if awaited[r]--; awaited[r] == 0 {
				use(r, e.trialInRun(r, take))
			}
		}
		if holders[v] > 0 && v.Producer() != nil {
			held[v] = tensor.Clone(value) // the runtime will reuse its buffer
		}
		return e.runner.Context.Err()
	}
	return e.runner.Watch(e.a, distinct(watch), observe)(feed)
}

func (e *evidence) trialInRun(r *region, computed func(*ir.Value) tensor.Value) trial {
	t := trial{operands: Feed{}}
	for _, v := range r.operands {
		t.operands[e.inputName(v)] = computed(v)
	}
	for _, p := range r.pairs {
		t.want = append(t.want, computed(p.a))
	}
	return t
}

// testAlone runs both sides of a region. It is not ok if the first side refuses the operands.
func (e *evidence) testAlone(r *region, operands Feed, made recipe) (t trial, ok bool) {
	e.outcome = nil
	want, err := r.a.run(operands)
	if lacked := lackedBy(err); lacked != nil && len(e.doubts) == 0 && !e.allProved(r.pairs) { // which is no refusal
		text := lacking(lacked) + ", which some inputs need"
		e.doubts = append(e.doubts, doubt{cause: cause{kind: rewired, a: r.pairs[0].a.Producer(), text: text}})
	}
	if err != nil {
		return t, false
	}
	t = e.test(r, trial{operands: operands, recipe: &made, want: want})
	t.outcome = string(e.outcome)
	return t, true
}

// test runs the second side of a region, and judges it by the first side's results.
func (e *evidence) test(r *region, t trial) trial {
	var err error
	t.diffs, t.slight = make([]elements.Diff, len(t.want)), map[int]float64{}
	if t.got, err = r.b.run(t.operands); err != nil {
		last := len(t.want) - 1
		t.got, t.diffs[last], t.failed = make([]tensor.Value, len(t.want)), e.secondFails(err), []int{last}
		return t
	}
	proved, newJudge := e.allProved(r.pairs), sync.OnceValue(func() *rounding.Judge { return rounding.New(e.runner, r.a.Graph, r.b.Graph, t.operands) })
	for i := range t.want {
		if gap, scale, ok := elements.Gap(e.runner.Pool(), t.want[i], t.got[i]); ok && proved && gap > 0 && gap <= newJudge().ProvedShare(i)*scale {
			t.slight[i] = gap / scale
		} else {
			t.diffs[i] = elements.Compare(t.want[i], t.got[i])
		}
	}
	if !slices.ContainsFunc(t.diffs, elements.Diff.Any) {
		return t
	}
	judge := newJudge()
	judge.Strict = e.runner.Reassociate // an algorithm's own error must not widen the allowance
	if judge.Proved = proved; t.recipe != nil {
		judge.Floor = elements.Largest(t.recipe.Marks) // they were picked to cancel, and only a step or a kink is looked for
	}
	if e.options.split && slices.ContainsFunc(slices.Collect(maps.Values(t.operands)), elements.HasNonFinite) {
		// A product that skips its blocks of zeros never makes the NaN of 0 * Inf.
		for i, d := range t.diffs {
			if judge.Sums(i) {
				t.diffs[i].Places = slices.DeleteFunc(d.Places, func(at int) bool { return math.IsNaN(d.X[at]) })
			}
		}
	}
	t.failed = judge.Failures(t.diffs)
	return t
}

// secondFails turns an error of the second graph into a difference.
func (e *evidence) secondFails(err error) elements.Diff {
	e.unchecked = cmp.Or(uncheckable(err), e.unchecked)
	return elements.Diff{Mismatch: "the second model fails: " + err.Error()}
}

// lackedBy returns the operators for whose lack a run failed, or nil.
func lackedBy(err error) []string {
	if unsupported, ok := errors.AsType[*runtime.UnsupportedError](err); ok {
		return unsupported.Operators
	}
	return nil
}

// record keeps what a trial shows.
func (e *evidence) record(r *region, t trial) {
	e.noteBranches(r, t.operands)
	for i, at := range r.pairs {
		if result, ok := t.want[i].(*tensor.Tensor); !ok || result.Len() > 0 {
			e.filled[at] = true
		}
		if !t.diffs[i].Any() && t.slight[i] == 0 {
			continue
		}
		if e.unprovedRounds = e.unprovedRounds || !e.proved[at]; slices.Contains(t.failed, i) {
			e.recordFailure(r, t, i)
		} else if e.largest = max(e.largest, cmp.Or(t.slight[i], relativeError(t.diffs[i]))); e.rounded == nil || e.before(at, *e.rounded) {
			e.rounded = &at
		}
	}
}

func relativeError(d elements.Diff) float64 {
	if !d.Any() {
		return 0
	}
	return extentOf(d).relativeError()
}

// noteBranches follows the conditions of a region's first side, as far as its small operands settle them.
func (e *evidence) noteBranches(r *region, operands Feed) {
	if !r.a.any(ops.HasSubgraph) {
		return
	}
	given := map[string]ops.Fact{}
	for name, operand := range operands {
		given[name] = ops.FactOf(operand)
	}
	facts, _ := ops.Infer(r.a.Graph, given) // it has run
	var follow func(copies, originals []*ir.Node)
	follow = func(copies, originals []*ir.Node) {
		for i, n := range copies {
			if flag := facts.Of(n.Input(0)).Value; n.Is("If") && flag != nil && flag.Len() == 1 {
				name := map[bool]string{true: "then_branch", false: "else_branch"}[flag.Bytes()[0] != 0]
				branch := originals[i].Attr(name).(*ir.Graph)
				e.entered[branch] = true
				follow(n.Attr(name).(*ir.Graph).Nodes, branch.Nodes)
			}
		}
	}
	follow(r.a.Nodes, r.a.nodes)
}

func (e *evidence) recordFailure(r *region, t trial, i int) {
	f := &failure{pair: r.pairs[i], region: r, recipe: t.recipe}
	if old := e.failures[f.pair]; old != nil && (old.inWholeRun() || !f.inWholeRun()) {
		return
	}
	if e.failures[f.pair] = f; e.earliest != nil && !e.outranks(f, e.earliest) {
		return
	}
	if e.earliest != nil {
		e.earliest.operands, e.earliest.want, e.earliest.got = nil, nil, nil
	}
	f.figures, f.operands, f.want, f.got = figuresOf(t.diffs[i]), Feed{}, tensor.Clone(t.want[i]), t.got[i]
	for name, operand := range t.operands {
		f.operands[name] = tensor.Clone(operand)
	}
	e.earliest = f
}

func (e *evidence) outranks(f, other *failure) bool {
	if f.inWholeRun() != other.inWholeRun() {
		return f.inWholeRun()
	}
	return e.before(f.pair, other.pair)
}

func (e *evidence) before(x, y pair) bool { return e.inOrder(x.a.Producer(), y.a.Producer()) < 0 }
