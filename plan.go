package onnxsplit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// NoFitError says that a model does not fit its devices, and what would do.
type NoFitError = partition.NoFitError

// plan decides and rewrites, on a copy of the graph: the check gets the source as it was.
func (s *splitting) plan(ctx context.Context) (*folder.Contents, error) {
	s.progress("planning", 0, 0)
	style, err := folder.ParseAnnotation(s.Annotate)
	if err != nil {
		return nil, err
	}
	request, err := s.request()
	if err != nil {
		return nil, err
	}
	recorded, err := s.readEarlier(&request)
	if err != nil {
		return nil, err
	}
	assumed, err := s.infer(ctx, &request, recorded)
	if err != nil {
		return nil, err
	}
	result, err := transform.Split(ctx, request)
	if err != nil {
		return nil, err
	}
	importDecoder(s.source, result.Graph)
	contents := folder.Lay(s.source.WithGraph(request.Graph), result.Plan, result.Placed, result.Stages)
	contents.Manifest.Explain(request, result.Plan, assumed)
	contents.Annotate(style, result.Stages)
	return contents, nil
}

// request prepares the graph, and reads the options that steer the planner.
func (s *splitting) request() (r partition.Request, err error) {
	r = partition.Request{
		Graph: transform.Prepare(s.source), Devices: s.Devices, Cuts: s.Cuts,
		SortGroups: s.CTCSortGroups, MustLower: s.CTCDecode != nil,
	}
	r.Opset = s.source.Opset("") // which Prepare may have added
	if r.Passes, err = partition.ParsePasses(s.Passes); err != nil {
		return r, err
	}
	if r.Sparse, err = sparse.ParseOptions(s.Block, s.MemoryCycleRatio); err != nil {
		return r, err
	}
	if r.Goal, err = partition.ParseGoal(s.Goal); err != nil {
		return r, err
	}
	if r.Target, err = s.target(); err != nil {
		return r, err
	}
	for _, text := range s.Pins {
		pin, err := partition.ParsePin(text)
		if err != nil {
			return r, err
		}
		r.Pins = append(r.Pins, pin)
	}
	return r, nil
}

// readEarlier adds an earlier plan and a profile to the request, if the options name them. It returns
// the input shapes that those were made at.
func (s *splitting) readEarlier(r *partition.Request) (shapes map[string][]int, err error) {
	if s.Plan != "" {
		if r.Passes.Only || len(s.Pins)+len(s.Cuts) > 0 || s.Goal != "" {
			return nil, errors.New("--plan settles the passes, the goal, the pins and the cuts; leave those out")
		}
		if r.Layout, err = folder.ReadLayout(s.Plan); err != nil {
			return nil, err
		}
		if r.Target.Memory == nil { // they may have been chosen freely, and then say nothing of a fit
			shapes = r.Layout.Shapes
		}
	}
	if s.Costs != "" {
		profile, err := readProfile(s.Costs, r.Graph)
		if err != nil {
			return nil, err
		}
		r.Seconds, shapes = profile.Seconds, profile.Shapes
	}
	return shapes, nil
}

// infer adds the request's two sets of facts, which are worked out side by side.
func (s *splitting) infer(ctx context.Context, r *partition.Request, recorded map[string][]int) (assumed []partition.Assumption, err error) {
	var general errgroup.Group
	general.Go(func() error {
		return tensor.Guard(func() (err error) {
			if r.Facts, err = ops.Infer(r.Graph, nil); err != nil && len(s.source.Files) > 0 {
				return fmt.Errorf("%s: %w", s.source.Files[0].Path, err)
			}
			return err
		})
	})
	defer func() { err = cmp.Or(general.Wait(), err) }() // a fault of the model comes before one of the sizes
	r.Sized, assumed, err = s.size(ctx, r, recorded)
	return assumed, err
}

func (s *splitting) target() (t target.Target, err error) {
	if t = target.Default(); s.Target != "" {
		if t, err = target.Load(s.Target); err != nil {
			return t, err
		}
	}
	if s.Memory != "" {
		bytes, err := target.ParseSize(s.Memory)
		if err != nil {
			return t, fmt.Errorf("--memory: %w", err)
		}
		t.Memory = []int{bytes}
	}
	return t, nil
}

// size infers the shapes to cost at. recorded stands in if the caller gave no sizes and no inputs.
func (s *splitting) size(ctx context.Context, r *partition.Request, recorded map[string][]int) (*ops.Facts, []partition.Assumption, error) {
	var first Feed
	shapes := s.Shapes
	if len(s.feeds) > 0 {
		first = s.feeds[0]
	} else if _, _, err := compare.Sizes(r.Graph, nil, recorded, nil); err == nil && len(s.Dims)+len(shapes) == 0 {
		shapes = recorded
	}
	inputs, chosen, err := compare.Sizes(r.Graph, s.Dims, shapes, first)
	if err != nil {
		return nil, nil, err
	}
	if r.Target.Memory != nil {
		if err := mustBeSized(r.Graph, inputs, chosen); err != nil {
			return nil, nil, err
		}
	}
	return partition.Size(r.Graph, inputs, func(open []*ir.Value) map[*ir.Value]ir.Type {
		return observe(ctx, r.Graph, inputs, first, open)
	})
}

// mustBeSized refuses sizes that were left to choose, since a fit at those would mean nothing.
func mustBeSized(g *ir.Graph, inputs map[string]ops.Fact, chosen map[string]int) error {
	if names := slices.Sorted(maps.Keys(chosen)); len(names) > 0 {
		return fmt.Errorf("whether the model fits depends on the open dimensions %q; give each with --dim, as in --dim %s=%d, or give --shape or --inputs",
			names, names[0], chosen[names[0]])
	}
	for _, v := range g.Required() {
		if _, ok := inputs[v.Name]; !ok {
			return fmt.Errorf("whether the model fits depends on the shape of input %q; give --shape or --inputs", v.Name)
		}
	}
	return nil
}

// observe runs g to see the types of some values: on feed if that has the shapes to cost at, and
// otherwise on generated inputs. Those that a failed run does not reach are left to be guessed.
func observe(ctx context.Context, g *ir.Graph, inputs map[string]ops.Fact, feed Feed, values []*ir.Value) map[*ir.Value]ir.Type {
	seen := map[*ir.Value]ir.Type{}
	program, err := runtime.Compile(g, runtime.Options{Watch: values, Observe: func(v *ir.Value, value tensor.Value) error {
		seen[v] = ir.TypeOf(value)
		return nil
	}})
	differs := func(v *ir.Value) bool {
		return feed[v.Name] == nil || !slices.Equal(ir.TypeOf(feed[v.Name]).Shape, inputs[v.Name].Shape)
	}
	if err == nil && slices.ContainsFunc(g.Required(), differs) {
		feed, err = compare.Generate(ctx, g, inputs)
	}
	if err == nil {
		_, _ = program.Run(ctx, feed)
	}
	return seen
}
