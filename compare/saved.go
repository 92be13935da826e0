package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/rounding"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Saved compares what a graph computes from a feed with outputs that were saved from elsewhere.
func Saved(ctx context.Context, g *ir.Graph, feed Feed, saved map[string]tensor.Value, options Options) (*Report, error) {
	options.Sets, options.Feeds = nil, []Feed{feed}
	return SavedSets(ctx, g, []Set{setOf("the saved outputs", saved)}, options)
}

// SavedSets is Saved for many input sets, which the options give. saved has the outputs of each.
func SavedSets(ctx context.Context, g *ir.Graph, saved []Set, options Options) (*Report, error) {
	return options.complete(savedSets(ctx, g, saved, options))
}

// otherNames says which outputs either side lacks.
type otherNames []string

func (e otherNames) Error() string { return e[0] }

func savedSets(ctx context.Context, g *ir.Graph, saved []Set, options Options) (*Report, error) {
	if err := options.validate(g); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(options.Map)) {
		if !slices.ContainsFunc(g.Outputs, func(v *ir.Value) bool { return v.Name == name }) {
			return nil, fmt.Errorf("--map: the model has no output %q", name)
		}
	}
	sets := options.given()
	if len(sets) != len(saved) || len(sets) == 0 {
		return nil, fmt.Errorf("there are %d sets of inputs, and %d of saved outputs", len(sets), len(saved))
	}
	g = private(g)
	runner, workers := forSets(eval.Runner{Context: ctx, Threads: options.Threads}, len(sets), g)
	outputs, run := newOutputs(g, options), runner.Compile(g)
	type result struct {
		readings []reading
		want     []tensor.Value
	}
	err := runInOrder(ctx, len(sets), workers, func(i int) (r result, err error) {
		feed, errInputs := sets[i].Read()
		values, errOutputs := saved[i].Read()
		if err := cmp.Or(errInputs, errOutputs); err != nil {
			return r, err
		}
		got, mismatches := inOrderOf(g.Outputs, values, options)
		if len(mismatches) > 0 {
			if len(saved) > 1 {
				mismatches[0] = "in " + saved[i].Name + ", " + mismatches[0]
			}
			return r, otherNames(mismatches)
		}
		if r.want, err = run(feed); err != nil {
			return r, fmt.Errorf("%s: %w", sets[i].Name, err)
		}
		r.readings = outputs.judge(r.want, got, func() *rounding.Judge { return rounding.New(runner, g, nil, feed) })
		return r, nil
	}, func(i int, r result) {
		outputs.see(r.want)
		outputs.add(sets[i].Name, r.readings)
		options.progress(i+1, len(sets))
	})
	if mismatches, ok := errors.AsType[otherNames](err); ok {
		return mismatched(mismatches, options), nil
	} else if err != nil {
		return nil, err
	}
	return outputs.conclude(&Report{Notes: options.unusedOptionsNote()}), nil
}

// inOrderOf returns the saved value of each output, and says what either side lacks.
func inOrderOf(outputs []*ir.Value, saved map[string]tensor.Value, options Options) (values []tensor.Value, mismatches []string) {
	left := maps.Clone(saved)
	for _, v := range outputs {
		name := cmp.Or(options.Map[v.Name], v.Name)
		if values = append(values, saved[name]); saved[name] == nil {
			mismatches = append(mismatches, fmt.Sprintf("the saved outputs lack %q", name))
		}
		delete(left, name)
	}
	if options.ExtraOutputs {
		return values, mismatches
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		mismatches = append(mismatches, fmt.Sprintf("the model lacks the output %q", name))
	}
	return values, mismatches
}
