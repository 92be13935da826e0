package compare

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// probes tests the pairs of an alignment, and keeps what it found.
type probes struct {
	*alignment
	ctx     context.Context
	split   bool
	regions []*region

	failures map[pair]*failure
	first    *failure      // the earliest, which alone keeps its values
	reached  map[pair]bool // the pairs that differed at all when the whole graph ran
	rounded  *pair         // the earliest that differed within its allowance
	largest  float64       // such error
	rows     map[*ir.Node][]int
	sized    map[start]*ops.Facts

	// exhausted is why the second side ran out of memory, which shows no difference.
	exhausted error
}

// failure is a pair that differs beyond rounding, although both sides read the same operands.
type failure struct {
	pair
	region    *region
	generated *style // if the operands were made up, so that the whole graph may never compute them
	gross     bool   // on such operands
	figures   Figures

	operands  []tensor.Value
	want, got tensor.Value
}

func (f *failure) real() bool { return f.generated == nil }

func newProbes(ctx context.Context, al *alignment, split bool) *probes {
	p := &probes{alignment: al, ctx: ctx, split: split, failures: map[pair]*failure{}, reached: map[pair]bool{}, rows: map[*ir.Node][]int{}, sized: map[start]*ops.Facts{}}
	for _, pairs := range al.groups() {
		p.regions = append(p.regions, al.region(pairs))
	}
	al.traceShards(p.regions)
	return p
}

// run computes the first graph's outputs. On the way it runs the second's side of each region as
// soon as the operands and results are there, so that twins run once and few values are held.
func (p *probes) run(feed Feed) ([]tensor.Value, error) {
	var watch []*ir.Value
	readers, missing := map[*ir.Value][]*region{}, map[*region]int{}
	for _, r := range p.regions {
		for _, v := range r.needs() {
			if len(readers[v]) == 0 {
				watch = append(watch, v)
			}
			readers[v] = append(readers[v], r)
			missing[r]++
		}
	}
	held, holders := map[*ir.Value]tensor.Value{}, map[*ir.Value]int{}
	observe := func(v *ir.Value, value tensor.Value) error {
		held[v], holders[v] = value, len(readers[v])
		for _, r := range readers[v] {
			if missing[r]--; missing[r] > 0 {
				continue
			}
			values := make([]tensor.Value, 0, len(r.operands)+len(r.pairs))
			for _, needed := range r.needs() {
				values = append(values, held[needed])
				if holders[needed]--; holders[needed] == 0 {
					delete(held, needed)
				}
			}
			p.record(r, p.test(r, trial{operands: values[:len(r.operands)], want: values[len(r.operands):]}))
		}
		if holders[v] > 0 && v.Producer() != nil {
			held[v] = tensor.Clone(value)
		}
		return p.ctx.Err()
	}
	program, err := runtime.Compile(p.a, runtime.Options{Threads: p.pool.Threads(), Watch: watch, Observe: observe})
	if err != nil {
		return nil, err
	}
	return program.Run(p.ctx, feed)
}

// needs returns the region's operands, then the first graph's results.
func (r *region) needs() []*ir.Value {
	results, _ := unzip(r.pairs)
	return slices.Concat(r.operands, results)
}

// trial is one run of both sides of a region.
type trial struct {
	operands, want, got []tensor.Value
	gaps                []gap
	failed              []int  // of the pairs
	generated           *style // of the operands, unless the first graph computed them
}

// test runs the second side of a region, and judges it by the first side's results.
func (p *probes) test(r *region, t trial) trial {
	operands, want := t.operands, t.want
	t.gaps = make([]gap, len(want))
	var err error
	if t.got, err = r.b.run(p.ctx, operands); err != nil {
		p.noteExhaustion(err)
		last := len(want) - 1
		t.got, t.gaps[last], t.failed = make([]tensor.Value, len(want)), gap{mismatch: "the second model fails: " + err.Error()}, []int{last}
		return t
	}
	for i := range want {
		t.gaps[i] = newGap(want[i], t.got[i])
		if t.generated == nil && !t.gaps[i].none() {
			p.reached[r.pairs[i]] = true
		}
	}
	if !slices.ContainsFunc(t.gaps, func(g gap) bool { return !g.none() }) {
		return t
	}
	j := newJudge(p.ctx, r.a.Graph, r.b.Graph, operands, p.pool.Threads())
	if t.generated != nil {
		j.floor = largestOf(t.generated.marks) // they were picked to cancel, and only a step or a kink is looked for
	}
	if p.split && slices.ContainsFunc(operands, hasNonFinite) {
		// A product that skips its blocks of zeros never makes the NaN of 0 * Inf.
		for i, g := range t.gaps {
			if j.total[r.a.Outputs[i]].terms > 1 {
				t.gaps[i].places = slices.DeleteFunc(g.places, func(at int) bool { return math.IsNaN(g.x[at]) })
			}
		}
	}
	t.failed = j.failures(t.gaps)
	return t
}

func (p *probes) noteExhaustion(err error) {
	if errors.Is(err, tensor.ErrNoMemory) {
		p.exhausted = fmt.Errorf("the second model cannot be checked: %w", err)
	}
}

func hasNonFinite(v tensor.Value) bool {
	t := flatten(v)
	return t.DType().IsFloat() && slices.ContainsFunc(numbers(t), func(x float64) bool { return !finite(x) })
}

func (p *probes) record(r *region, t trial) {
	for i, v := range r.operands {
		if flag := flatten(t.operands[i]); flag.DType() == tensor.Bool && flag.Len() == 1 {
			taken := r.taken[v]
			taken[min(flag.Bytes()[0], 1)]++
			r.taken[v] = taken
		}
	}
	for i, at := range r.pairs {
		switch old := p.failures[at]; {
		case t.gaps[i].none():
		case !slices.Contains(t.failed, i):
			if p.largest = max(p.largest, t.gaps[i].errors().relativeError()); p.rounded == nil || p.before(at, *p.rounded) {
				p.rounded = &at
			}
		case old == nil || !old.real() && t.generated == nil:
			f := &failure{pair: at, region: r, generated: t.generated, gross: t.generated != nil && t.gaps[i].errors().gross()}
			if p.failures[at] = f; p.first == nil || !p.first.real() && f.real() || p.first.real() == f.real() && p.before(at, p.first.pair) {
				p.keep(f, t, i)
			}
		}
	}
}

func (p *probes) keep(f *failure, t trial, i int) {
	if p.first != nil {
		p.first.operands, p.first.want, p.first.got = nil, nil, nil
	}
	p.first, f.figures, f.want, f.got = f, t.gaps[i].figures(), tensor.Clone(t.want[i]), t.got[i]
	for _, operand := range t.operands {
		f.operands = append(f.operands, tensor.Clone(operand))
	}
}

func (p *probes) before(x, y pair) bool {
	return p.position[x.a.Producer()] < p.position[y.a.Producer()]
}

// operandsFor returns the operands of a smaller region within the failure's.
func (f *failure) operandsFor(r *region) []tensor.Value {
	operands := make([]tensor.Value, len(r.operands))
	for i, v := range r.operands {
		if at := slices.Index(f.region.operands, v); at >= 0 {
			operands[i] = f.operands[at]
		}
	}
	return operands
}
