package transform

import (
	"context"

	"github.com/onnxsplit/onnxsplit/partition"
)

// Result is a plan that was carried out.
type Result struct {
	Plan *partition.Plan
	*Placed
	Stages []Stage
}

// Split plans, rewrites and cuts into stages. The planner sees what each of its plans really takes,
// so the plan's usage is that of the stages.
func Split(ctx context.Context, request partition.Request) (*Result, error) {
	var last, previous *Result // the plan that wins is nearly always one of these
	request.Measure = func(plan *partition.Plan) (usage partition.Usage, err error) {
		previous = last
		if last, err = carryOut(request, plan); err != nil {
			return usage, err
		}
		stages := make([]partition.Stage, len(last.Stages))
		for i, s := range last.Stages {
			stages[i] = partition.Stage{Device: s.Device, Nodes: s.Nodes}
		}
		return partition.Account(last.Graph, last.Sized, stages, plan.Devices), nil
	}
	plan, err := partition.Decide(ctx, request)
	if err != nil {
		return nil, err
	}
	for _, result := range []*Result{last, previous} {
		if result != nil && result.Plan == plan {
			return result, nil
		}
	}
	return carryOut(request, plan)
}

func carryOut(request partition.Request, plan *partition.Plan) (*Result, error) {
	placed, err := Rewrite(request, plan)
	if err != nil {
		return nil, err
	}
	stages, err := placed.Stages()
	return &Result{plan, placed, stages}, err
}
