// Package transform carries out a plan: it rewrites a graph so that its large operators are cut into
// parts on several devices, and then cuts that graph into stages. It emits standard operators at the
// source's own opset, and leaves the source as it was.
package transform

import (
	"context"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// Result is a plan that was carried out.
type Result struct {
	Plan *partition.Plan
	*Placed
	Stages []Stage
}

// Placed is a rewritten graph with a device for each node.
type Placed struct {
	Graph  *ir.Graph
	Device map[*ir.Node]int

	// Facts and Sized are those of the request, for the new graph.
	Facts, Sized *ops.Facts

	Shards     []Shard
	Reductions []Reduction
}

// Split plans, rewrites and cuts into stages. The planner sees what each of its plans really takes,
// so the plan's usage is that of the stages.
func Split(ctx context.Context, request partition.Request) (*Result, error) {
	var last, previous *Result // the plan that wins is nearly always one of these
	request.Measure = func(plan *partition.Plan) (partition.Usage, error) {
		result, err := carryOut(request, plan)
		if err != nil {
			return partition.Usage{}, err
		}
		last, previous = result, last
		return result.usage(), nil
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
	placed, err := rewrite(request, plan)
	if err != nil {
		return nil, err
	}
	stages, err := placed.cutIntoStages()
	if err != nil {
		return nil, err
	}
	return &Result{plan, placed, stages}, nil
}

func (r *Result) usage() partition.Usage {
	stages := make([]partition.Stage, len(r.Stages))
	for i, s := range r.Stages {
		stages[i] = partition.Stage{Device: s.Device, Nodes: s.Nodes}
	}
	return partition.Account(r.Graph, r.Sized, stages, r.Plan.Devices)
}
