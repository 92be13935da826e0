package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/rounding"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// gate decides whether the second graph is close enough on some input sets. Only the outputs have a say.
func gate(ctx context.Context, s *sides) (*Report, error) {
	if missing := s.missing(); len(missing) > 0 {
		return nil, &runtime.UnsupportedError{Operators: missing}
	}
	runner, classes := eval.Runner{Context: ctx, Threads: s.options.Threads}, s.newClasses()
	data := ordinary{sets: s.sets}
	if len(s.sets) == 0 {
		var err error
		if data, err = newCheck(ctx, s, classes).ordinary(runner.Compile(s.a)); err != nil {
			return nil, err
		}
		data.ran = nil // without the probes, which need the layers
	}
	layers := newLayering(s, classes)
	reach := newReach(layers.alignment)
	outputs, err := s.runSets(runner, data, reach, s.options.progress)
	if err != nil {
		return nil, err
	}
	r := &Report{
		SameNodes: layers.same, ChangedNodes: len(layers.changed), Regions: len(layers.groups()),
		Notes: s.notes, Generated: len(s.sets) == 0, Unreached: reach.unreached(),
	}
	if outputs.conclude(r); !outputs.moved() && len(r.Unreached) == 0 {
		r.Unreached = reach.unshown()
	}
	if r.Generated {
		r.Notes = append(r.Notes, "the inputs were generated; --inputs judges the models on your own data")
		if missed := reach.missed(data.needed); missed != "" && r.Verdict == Equal {
			r.say(Undecided, "%s; give --inputs", missed)
		}
	} else {
		r.Notes = append(r.Notes, s.options.unusedOptionsNote()...)
	}
	if r.Verdict == Different || s.options.Trace || s.options.Rank {
		sets, layers := setsToRank(data.sets, outputs), forRanking(s, classes)
		ranking := layers.rank(runner, sets)
		ranking.report(r)
		if r.Divergence = ranking.divergence(); r.Verdict == Different && r.Divergence != nil {
			r.Summary += "; the largest error of its own is that of " + r.Divergence.place()
		}
		if s.options.Trace {
			r.Trace = layers.trace(runner, sets[:1], ranking.diverges, ranking.isWorst)
		}
	}
	return r, ctx.Err()
}

// runSets runs both graphs from end to end on each set. A set that the first graph refuses is an error,
// and one that only the second refuses is a difference.
func (s *sides) runSets(runner eval.Runner, data ordinary, reach *reach, progress func(done, total int)) (*outputs, error) {
	type result struct {
		readings []reading
		probes   []tensor.Value
	}
	sets := data.sets
	runner, workers := forSets(runner, len(sets), s.a, s.b)
	o, n := newOutputs(s.a, s.options), len(s.a.Outputs)
	first, second := runner.Compile(reach.probed), runner.Compile(s.b)
	err := runInOrder(runner.Context, len(sets), workers, func(i int) (result, error) {
		feed, err := sets[i].Read()
		if err != nil {
			return result{}, err
		}
		var want []tensor.Value
		if data.ran != nil {
			want = data.ran[i]
		} else if want, err = first(feed); err != nil {
			return result{}, fmt.Errorf("%s: %w", sets[i].Name, err)
		}
		got, err := second(feed)
		if err != nil {
			return result{o.failure("the second model fails: " + err.Error()), want[n:]}, cmp.Or(runner.Context.Err(), uncheckable(err))
		}
		return result{o.judge(want[:n], got, func() *rounding.Judge { return rounding.New(runner, s.a, s.b, feed) }), want[n:]}, nil
	}, func(i int, r result) {
		o.add(sets[i].Name, r.readings)
		reach.add(r.probes)
		progress(i+1, len(sets))
	})
	return &o, err
}

// uncheckable returns an error if the second graph failed for lack of memory, or of a form of an
// operator. Neither shows a difference.
func uncheckable(err error) error {
	if errors.Is(err, tensor.ErrNoMemory) || lackedBy(err) != nil {
		return fmt.Errorf("the second model cannot be checked: %w", err)
	}
	return nil
}

// forSets returns a runner for so many input sets, and how many of them to run at once. Sets side by side
// keep threads busier than one that they share, but each holds its own activations.
func forSets(runner eval.Runner, sets int, graphs ...*ir.Graph) (_ eval.Runner, workers int) {
	const (
		mostWorkers = 4
		repaidAfter = 4 // runs, by which packing the weights has paid for itself
		spareMemory = 4 // times the packed weights
	)
	if sets < repaidAfter {
		return runner, 1
	}
	packed := 0
	for _, g := range graphs {
		for w := range g.Weights() {
			packed += max(w.Size(), 4*w.Len()) // narrow types may be widened
		}
	}
	runner.Prepare = spareMemory*packed < tensor.MemoryLimit()
	threads := runner.Pool().Threads()
	for workers = min(threads, mostWorkers); threads%workers != 0 && threads < 2*mostWorkers; {
		workers--
	}
	runner.Threads = threads / workers
	return runner, workers
}

// setsToRank returns the sets to rank layers on: the worst ones, the very worst first, and as many again
// from all over the data. More would take long, and hardly change the order.
func setsToRank(sets []Set, o *outputs) (picked []Set) {
	const each = 8
	order := make([]int, len(sets))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		if x, y := o.sets[i], o.sets[j]; x.Pass == y.Pass {
			return cmp.Compare(x.SQNR, y.SQNR)
		} else if x.Pass {
			return 1
		}
		return -1
	})
	worst, rest := order[:min(each, len(order))], order[min(each, len(order)):]
	for _, i := range worst {
		picked = append(picked, sets[i])
	}
	for k, n := 0, min(each, len(rest)); k < n; k++ {
		picked = append(picked, sets[rest[(2*k+1)*len(rest)/(2*n)]])
	}
	return picked
}
