package onnxsplit

import (
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

// lay lays out the folder for a plan that was carried out, and describes the plan in its manifest.
func lay(source *ir.Model, r partition.Request, result *transform.Result, assumed []partition.Assumption) *folder.Contents {
	pieces := each(result.Stages, func(s transform.Stage) folder.Piece { return folder.Piece(s) })
	contents := folder.Lay(source.WithGraph(r.Graph), result.Graph, pieces, result.Plan.Devices)
	m := contents.Manifest
	m.Scenarios = each(r.Scenarios, func(facts *ops.Facts) []folder.Port { return inputsAt(r.Graph, facts) })
	m.CostedAt = m.Scenarios[result.Plan.Scenario]
	describePlan(m, r, result.Plan, assumed)
	describeState(m, result.State)
	describeRewrites(m, result)
	m.Layout = storedLayout(partition.NewLayout(r, result.Plan))
	return contents
}

// each converts the items of a list. The result is never nil, so that JSON has an array.
func each[A, B any](items []A, convert func(A) B) []B {
	converted := make([]B, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// inputsAt describes the inputs of g at the shapes of a scenario.
func inputsAt(g *ir.Graph, scenario *ops.Facts) []folder.Port {
	return each(g.Required(), func(v *ir.Value) folder.Port { return folder.NewPort(v.Name, scenario.Declarable(v)) })
}

func describePlan(m *folder.Manifest, r partition.Request, plan *partition.Plan, assumed []partition.Assumption) {
	q := plan.Quality
	m.Plan = &folder.Plan{
		Goal: string(q.Goal), Value: q.Value, Bound: q.Bound, Gap: q.Gap,
		Target:         folder.Target(r.Target),
		MeasuredTimes:  r.Seconds != nil,
		LatencySeconds: plan.Latency,
		TrafficBytes:   plan.Traffic,
		Assumed: each(assumed, func(a partition.Assumption) folder.Assumption {
			return folder.Assumption{Value: a.Value, Type: a.Type, Basis: string(a.Basis)}
		}),
	}
	if r.Target.Memory != nil {
		m.SessionOptions = folder.Lean()
	}
	m.Flows = each(plan.Flows, func(f program.Flow) folder.Flow { return folder.Flow(f) })
	for id := range m.Devices {
		d := &m.Devices[id]
		d.WeightBytes, d.StateBytes, d.PeakBytes = plan.Weights[id], plan.State[id], plan.Peaks[id]
		d.SentBytes, d.ReceivedBytes, d.EstimatedSeconds = plan.Sent[id], plan.Received[id], plan.Seconds[id]
		if capacity := r.Target.Capacity(id); capacity > 0 {
			d.CapacityBytes = &capacity
		}
	}
}

func describeState(m *folder.Manifest, state []program.State) {
	m.State = each(state, func(s program.State) folder.State {
		return folder.State{Input: s.Input.Name, Output: s.Output.Name, Pieces: each(s.Pieces, func(p program.Piece) folder.StatePiece {
			return folder.StatePiece{Device: p.Device, Input: p.In.Value.Name, Output: p.Out.Value.Name, InPlace: p.InPlace}
		})}
	})
}

func describeRewrites(m *folder.Manifest, result *transform.Result) {
	plan := result.Plan
	for _, split := range plan.Pieces {
		if len(split.Shares) < 2 {
			continue
		}
		rewrite := folder.Rewrite{Pass: string(split.Pass), Parts: parts(split.Shares)}
		for _, member := range split.Members {
			rewrite.Nodes = append(rewrite.Nodes, folder.CutNode{Name: member.Node.Label(), Operator: member.Node.OpName(), Along: member.Factor.Name})
		}
		m.Rewrites = append(m.Rewrites, rewrite)
	}
	for _, t := range plan.Tilings {
		rewrite := folder.Rewrite{Pass: string(t.Pass), Exchanges: len(t.Segments)}
		for _, member := range t.Members {
			rewrite.Nodes = append(rewrite.Nodes, folder.CutNode{Name: member.Node.Label(), Operator: member.Node.OpName(), Along: member.Factor.Name})
		}
		for part := range t.Parts {
			rewrite.Parts = append(rewrite.Parts, folder.Part{Device: plan.Home[t.Members[0].Node].First + part/t.Turns, Steps: 1})
		}
		m.Rewrites = append(m.Rewrites, rewrite)
	}
	m.Declined = each(plan.Declined, func(d partition.Declined) folder.Declined {
		return folder.Declined{Pass: string(d.Pass), Node: d.Node.Label(), Operator: d.Node.OpName(), Reason: d.Reason}
	})
	m.Shards = each(result.Shards, func(s transform.Shard) folder.Shard { return folder.Shard(s) })
	m.Reductions = each(result.Reductions, func(r program.Reduction) folder.Reduction {
		return folder.Reduction{
			Value: r.Value, Operator: r.Operator, Partials: r.Partials, Device: r.Device,
			Method: string(r.Method), DestinationCycles: r.DestinationCycles, BalancedCycles: r.BalancedCycles,
		}
	})
	for _, p := range plan.Sparse {
		product := describeSparse(p.Summary())
		product.Placement = folder.NewPlacement(p.Devices, p.Layout.Owners(), p.Layout.Traffic)
		m.Sparse = append(m.Sparse, product)
	}
	for _, d := range plan.Decoders {
		m.Decoders = append(m.Decoders, folder.Decoder{Node: d.Node.Label(), Lowered: d.Lowered, Plan: describeSearch(d.Search)})
	}
}

func parts(shares []partition.Share) []folder.Part {
	return each(shares, func(s partition.Share) folder.Part { return folder.Part(s) })
}

func describeSparse(s sparse.Summary) folder.SparseProduct {
	return folder.SparseProduct{
		Node: s.Node, Operator: s.Operator, Sparse: s.Sparse, Source: s.Source,
		Shape: s.Shape, Block: s.Block, Density: s.Density, BlockBytes: s.BlockBytes, Time: s.Time,
	}
}

func describeSearch(p partition.SearchPlan) folder.Search {
	search := folder.Search{
		Batch: p.Batch, Classes: p.Classes, Width: p.Width, Units: p.Units, Partitions: p.Partitions,
		Extend: p.Extend, ExtendWorkers: p.ExtendWorkers, Beam: p.Beam, PerEntry: p.PerEntry,
	}
	for _, round := range p.Sort {
		search.Sort = append(search.Sort, folder.SortRound(round))
	}
	return search
}

// storedLayout and plannedLayout convert between the manifest's layout and the planner's.
func storedLayout(l *partition.Layout) *folder.Layout {
	return &folder.Layout{
		Devices: l.Devices, Goal: string(l.Goal), Passes: l.Passes, Width: l.Width, ChosenFor: l.ChosenFor,
		Block: l.Block, MemoryCycleRatio: l.MemoryCycleRatio, Shapes: l.Shapes, State: l.State, Nodes: l.Nodes,
		Tilings: each(l.Tilings, func(t partition.LayoutTiling) folder.LayoutTiling { return folder.LayoutTiling(t) }),
		Splits: each(l.Splits, func(s partition.LayoutSplit) folder.LayoutSplit {
			return folder.LayoutSplit{Nodes: s.Nodes, Shares: parts(s.Shares)}
		}),
	}
}

func plannedLayout(l *folder.Layout) *partition.Layout {
	return &partition.Layout{
		Devices: l.Devices, Goal: partition.Goal(l.Goal), Passes: l.Passes, Width: l.Width, ChosenFor: l.ChosenFor,
		Block: l.Block, MemoryCycleRatio: l.MemoryCycleRatio, Shapes: l.Shapes, State: l.State, Nodes: l.Nodes,
		Tilings: each(l.Tilings, func(t folder.LayoutTiling) partition.LayoutTiling { return partition.LayoutTiling(t) }),
		Splits: each(l.Splits, func(s folder.LayoutSplit) partition.LayoutSplit {
			return partition.LayoutSplit{Nodes: s.Nodes, Shares: each(s.Shares, func(p folder.Part) partition.Share { return partition.Share(p) })}
		}),
	}
}
