package transform

import (
	"context"
	"errors"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// Result is a plan that was carried out.
type Result struct {
	Plan *partition.Plan
	*Placed
	Stages []Stage

	// Counted is what the stages take.
	Counted program.Usage

	// Models has the result of each model, in the place of Placed and Stages, if several were split together.
	Models []*Result
}

// Placed is a rewritten graph with a device for each node, or program.Host.
type Placed struct {
	Graph  *ir.Graph
	Device map[*ir.Node]int

	// Facts and Scenarios are those of the request, for the new graph.
	Facts     *ops.Facts
	Scenarios []*ops.Facts

	Shards     []Shard
	Reductions []program.Reduction

	// State is that of the plan, with the new graph's values.
	State []program.State

	staged       *program.Program // its nodes, once they are dealt to stages
	opset        int
	isDerivation map[*ir.Node]bool

	// batches are the lengths of tiles along a first axis, which get names on ports. ONNX Runtime writes a
	// result over an operand only where names show that they have one shape.
	batches []ir.Dim
}

// Apply rewrites the request's graph as a plan says, cuts it into stages, and counts those.
func Apply(request partition.Request, plan *partition.Plan) (*Result, error) {
	placed, err := rewrite(request, plan)
	if err != nil {
		return nil, err
	}
	if request.Folds {
		foldShapes(placed.Graph, placed.Facts)
	}
	if request.MaxTensor > 0 {
		if err := checkTensors(placed.Graph, request.MaxTensor); err != nil {
			return nil, err
		}
	}
	stages, counted, err := placed.cutIntoStages(plan)
	if err != nil {
		return nil, err
	}
	return &Result{Plan: plan, Placed: placed, Stages: stages, Counted: counted}, nil
}

// Split plans and applies the plan, whose usage is then that of the stages. Neither a result nor a
// remedy of a *partition.NoFitError rests on the planner's count alone.
func Split(ctx context.Context, request partition.Request) (*Result, error) {
	return split(ctx, request, Apply)
}

// applier carries a plan out, as Apply does.
type applier func(partition.Request, *partition.Plan) (*Result, error)

func split(ctx context.Context, request partition.Request, apply applier) (*Result, error) {
	result, err := attempt(ctx, request, apply)
	noFit, refused := errors.AsType[*partition.NoFitError](err)
	if !refused {
		return result, err
	}
	const tries = 4
	open, more := request.Devices == 0, noFit.EnoughDevices
	noFit.EnoughDevices = 0
	for try := 0; try < tries && more > 0; try++ {
		request.Devices = more
		result, err := attempt(ctx, request, apply)
		next, refused := errors.AsType[*partition.NoFitError](err)
		switch {
		case refused:
			more = next.EnoughDevices
		case open:
			return result, err
		default:
			if err == nil {
				noFit.EnoughDevices = more
			}
			more = 0
		}
	}
	return nil, noFit
}

// attempt is Split without trying the devices that a refusal names.
//
// The planner counts a step that becomes many nodes, such as a block-sparse product, only roughly. If the
// stages are then over the limit, the plan that needs least has the last word.
func attempt(ctx context.Context, request partition.Request, apply applier) (*Result, error) {
	applied := func(plan *partition.Plan) (result *Result, err error) {
		if result, err = apply(request, plan); err == nil {
			plan.Recount(result.Counted)
		}
		return result, err
	}
	plan, err := partition.Decide(ctx, request)
	if err == nil {
		result, failed := applied(plan)
		if failed != nil || plan.Fits() {
			return result, failed
		}
		err = partition.Reconsider(ctx, request, plan)
	}
	noFit, refused := errors.AsType[*partition.NoFitError](err)
	if !refused {
		return nil, err
	}
	least, err := applied(noFit.Least)
	if err != nil {
		return nil, err
	}
	noFit.EnoughMemory = max(noFit.EnoughMemory, slices.Max(least.Plan.Peaks))
	if noFit.EnoughMemory <= slices.Min(request.Target.Memory) {
		return least, nil
	}
	return nil, noFit
}
