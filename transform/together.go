package transform

import (
	"context"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// SplitTogether is Split for several models that share devices. The result has the joint plan, with the usage of all
// their stages, and the result of each model. Weights and shards that have the same bytes are one Weight.
func SplitTogether(ctx context.Context, joint *partition.Joint) (*Result, error) {
	return split(ctx, joint.Request, func(_ partition.Request, plan *partition.Plan) (*Result, error) {
		all, distinct := &Result{Plan: plan}, tensor.Distinct{}
		var programs []*program.Program
		plan.Latency = 0 // the models run in turn
		for i, request := range joint.Models {
			own, err := joint.PlanOf(ctx, i, plan)
			if err != nil {
				return nil, err
			}
			result, err := Apply(request, own)
			if err != nil {
				return nil, err
			}
			own.Recount(result.Counted)
			partition.ShareWeights(result.Graph, distinct)
			for _, stage := range result.Stages {
				partition.ShareWeights(stage.Graph, distinct)
			}
			all.Models, programs = append(all.Models, result), append(programs, result.staged)
			plan.Latency += own.Latency
		}
		all.Counted = program.CountTogether(programs)
		return all, nil
	})
}
