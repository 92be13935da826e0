package folder

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

// newManifest describes all of a split but its files. Its lists are never nil, so that readers of the
// JSON find arrays.
func newManifest(source *ir.Graph, plan *partition.Plan, placed *transform.Placed) *Manifest {
	g := placed.Graph
	m := &Manifest{
		Format:     Format,
		Model:      modelFile,
		Inputs:     Ports(g.Required()),
		Outputs:    Ports(g.Outputs),
		CostedAt:   []Port{},
		Flows:      append([]partition.Flow{}, plan.Flows...),
		Rewrites:   []Rewrite{},
		Declined:   []Declined{},
		Shards:     append([]transform.Shard{}, placed.Shards...),
		Reductions: append([]transform.Reduction{}, placed.Reductions...),
	}
	for w := range source.Weights() {
		m.SourceWeightBytes += w.Size()
	}
	for _, v := range g.Required() {
		m.CostedAt = append(m.CostedAt, NewPort(v.Name, placed.Sized.Declarable(v)))
	}
	for id := range plan.Devices {
		m.Devices = append(m.Devices, Device{ID: id, WeightBytes: plan.Weights[id], PeakBytes: plan.Peaks[id]})
	}
	m.listRewrites(plan)
	return m
}

func (m *Manifest) listRewrites(plan *partition.Plan) {
	for _, split := range plan.Splits {
		if len(split.Shares) < 2 {
			continue
		}
		rewrite := Rewrite{Pass: string(split.Pass)}
		for _, member := range split.Members {
			rewrite.Nodes = append(rewrite.Nodes, CutNode{member.Node.Label(), member.Node.OpName(), member.Factor.Name})
		}
		for _, share := range split.Shares {
			rewrite.Parts = append(rewrite.Parts, Part(share))
		}
		m.Rewrites = append(m.Rewrites, rewrite)
	}
	for _, p := range plan.Sparse {
		summary := p.Summary()
		summary.Placement = p.Layout.Placement(p.Devices)
		m.Sparse = append(m.Sparse, summary)
	}
	for _, d := range plan.Decoders {
		m.Decoders = append(m.Decoders, Decoder{d.Node.Label(), d.Lowered, d.Search})
	}
	for _, d := range plan.Declined {
		m.Declined = append(m.Declined, Declined{string(d.Pass), d.Node.Label(), d.Node.OpName(), d.Reason})
	}
}

// Explain adds to the manifest why the plan is as it is, and what it takes to apply it again.
func (m *Manifest) Explain(r partition.Request, plan *partition.Plan, assumed []partition.Assumption) {
	m.Plan = &Plan{
		Quality:       plan.Quality,
		Target:        r.Target,
		MeasuredTimes: r.Seconds != nil,
		WeightsOnly:   plan.WeightsOnly,
		TrafficBytes:  plan.Traffic,
		Assumed:       append([]partition.Assumption{}, assumed...),
	}
	m.Layout = partition.NewLayout(r, plan)
	for id := range m.Devices {
		d := &m.Devices[id]
		d.SentBytes, d.ReceivedBytes, d.EstimatedSeconds = plan.Sent[id], plan.Received[id], plan.Seconds[id]
		if capacity := r.Target.Capacity(id); capacity > 0 {
			d.CapacityBytes = &capacity
		}
	}
}
