package onnxsplit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/engine/popart"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// NoFitError says that a model does not fit its devices, and what would do.
type NoFitError = partition.NoFitError

// plan decides and rewrites, on a copy of the graph: the check gets the source as it was.
func (s *splitting) plan(ctx context.Context) (*folder.Contents, error) {
	s.progress("planning", 0, 0)
	request, err := s.prepare(ctx)
	if err != nil {
		return nil, err
	}
	recorded, profile, err := s.readEarlier(&request)
	if err != nil {
		return nil, err
	}
	assumed, err := s.infer(ctx, &request, recorded, profile)
	if err != nil {
		return nil, err
	}
	result, err := transform.Split(ctx, request)
	if err != nil {
		return nil, err
	}
	contents := s.layOut(request, result, assumed)
	return contents, s.carry(contents, s.sources(), []string{contents.Manifest.Model})
}

// prepare returns the request, without its facts.
func (s *splitting) prepare(ctx context.Context) (r partition.Request, err error) {
	if s.style, err = folder.ParseAnnotation(s.Annotate); err != nil {
		return r, err
	}
	if s.Static {
		if err := s.fixSizes(ctx); err != nil {
			return r, err
		}
	}
	if r, err = s.request(s.Static || s.style == folder.PopART); s.style == folder.PopART {
		r.Lacks = popart.Lacks
	}
	return r, err
}

// layOut returns the folder for a plan that was carried out.
func (s *splitting) layOut(request partition.Request, result *transform.Result, assumed []partition.Assumption) *folder.Contents {
	importDecoder(s.source, result.Graph)
	if s.Static {
		s.noteOpenSizes(result.Graph, result.Facts)
	}
	if s.style == folder.PopART {
		for _, obstacle := range popart.Obstacles(s.source, result.Graph) {
			s.note(obstacle)
		}
	}
	contents := lay(s.source, request, result, assumed)
	contents.Annotate(s.style)
	return contents
}

// request prepares the graph, and reads the options that steer the planner.
func (s *splitting) request(folds bool) (r partition.Request, err error) {
	r = partition.Request{
		Graph: transform.Prepare(s.source), Devices: s.Devices, Cuts: s.Cuts,
		SortGroups: s.CTCSortGroups, MustLower: s.CTCDecode != nil,
	}
	r.Opset = s.source.Opset("") // which Prepare may have added
	if folds {
		if err := transform.FoldShapes(&r); err != nil {
			return r, err
		}
	}
	if s.exported != nil && s.exported.genai != nil {
		s.exported.genai.Prepare(r.Graph, r.Opset)
	}
	if r.Passes, err = partition.ParsePasses(s.Passes); err != nil {
		return r, err
	}
	if r.Sparse, err = sparse.ParseOptions(s.Block, s.MemoryCycleRatio); err != nil {
		return r, err
	}
	r.Sparse.Progress = s.Progress
	if s.MaxTensor != "" {
		if r.MaxTensor, err = target.ParseSize(s.MaxTensor); err != nil {
			return r, fmt.Errorf("--max-tensor: %w", err)
		}
	}
	if r.Goal, err = partition.ParseGoal(s.Goal); err != nil {
		return r, err
	}
	if r.Target, err = s.target(); err != nil {
		return r, err
	}
	isHalf := func(v *ir.Value) bool { return v.Weight.DType() == tensor.Float16 }
	if s.Target == "" && r.Target.Memory != nil && slices.ContainsFunc(r.Graph.Initializers, isHalf) {
		s.note("float16 is counted as an accelerator holds it; on a CPU it can take twice that, which --target cpu counts")
	}
	if r.State, err = partition.FindState(r.Graph, s.State); err != nil {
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
// the input shapes that those were made at, and the profile.
func (s *splitting) readEarlier(r *partition.Request) (shapes map[string][]int, profile *Profile, err error) {
	if s.Plan != "" {
		if r.Passes.Only || len(s.Pins)+len(s.Cuts)+len(s.State) > 0 || s.Goal != "" {
			return nil, nil, errors.New("--plan settles the passes, the goal, the state, the pins and the cuts; leave those out")
		}
		layout, err := folder.ReadLayout(s.Plan)
		if err != nil {
			return nil, nil, err
		}
		r.Layout = plannedLayout(layout)
		r.State = r.Layout.StateOf(r.Graph)
		if r.Target.Memory == nil { // they may have been chosen freely, and then say nothing of a fit
			shapes = r.Layout.Shapes
		}
	}
	if s.Costs != "" {
		if profile, err = readProfile(s.Costs, r.Graph); err != nil {
			return nil, nil, err
		}
		r.Seconds, shapes = profile.Seconds, profile.Shapes
	}
	return shapes, profile, nil
}

// infer adds the request's facts: those for any input, and beside them those of each scenario.
func (s *splitting) infer(ctx context.Context, r *partition.Request, recorded map[string][]int, profile *Profile) (assumed []partition.Assumption, err error) {
	var general errgroup.Group
	general.Go(func() error {
		return tensor.Guard(func() (err error) {
			if r.Facts, err = ops.InferAgreed(r.Graph, nil); err != nil && len(s.source.Files) > 0 {
				return fmt.Errorf("%s: %w", s.source.Files[0].Path, err)
			}
			return err
		})
	})
	defer func() { err = cmp.Or(general.Wait(), err) }() // a fault of the model comes before one of the sizes
	return s.size(ctx, r, recorded, profile)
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
