package partition_test

import (
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

func request(t testing.TB, g *ir.Graph, given map[string]ops.Fact) partition.Request {
	t.Helper()
	g.LiftConstants()
	g.Prune()
	facts, err := ops.Infer(g, nil)
	if err != nil {
		t.Fatal(err)
	}
	sized, err := ops.Infer(g, given)
	if err != nil {
		t.Fatal(err)
	}
	return partition.Request{Graph: g, Facts: facts, Sized: sized}
}

type outcome struct {
	partition.Usage
	stages []transform.Stage
}

func carryOut(r partition.Request, plan *partition.Plan) (outcome, error) {
	placed, err := transform.Rewrite(r, plan)
	if err != nil {
		return outcome{}, err
	}
	stages, err := placed.Stages()
	var runs []partition.Stage
	for _, s := range stages {
		runs = append(runs, partition.Stage{Device: s.Device, Nodes: s.Nodes})
	}
	return outcome{partition.Account(placed.Graph, placed.Sized, runs, plan.Devices), stages}, err
}
