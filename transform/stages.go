package transform

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Stage is a piece of a placed graph that runs on one device without waiting for another. Values
// pass between stages by name.
type Stage struct {
	Device int
	Graph  *ir.Graph

	// Nodes are the nodes of the placed graph that Graph has copies of, in the same order.
	Nodes []*ir.Node
}

// The keys of the metadata_props that say where a node runs.
const (
	deviceKey = "onnxsplit.device"
	stageKey  = "onnxsplit.stage"
)

// cutIntoStages returns stages in an order in which they can run. It sorts the graph's nodes by stage, and
// notes the device and the stage in each.
func (p *Placed) cutIntoStages() ([]Stage, error) {
	stages, err := p.schedule()
	if err != nil {
		return nil, err
	}
	stageOf := make(map[*ir.Node]int, len(p.Graph.Nodes))
	p.Graph.Nodes = nil
	for i, s := range stages {
		p.Graph.Nodes = append(p.Graph.Nodes, s.Nodes...)
		where := []ir.Property{{Key: deviceKey, Value: strconv.Itoa(s.Device)}, {Key: stageKey, Value: strconv.Itoa(i)}}
		for _, n := range s.Nodes {
			stageOf[n] = i
			n.Metadata = append(slices.DeleteFunc(slices.Clone(n.Metadata), saysWhere), where...)
		}
	}
	public := map[*ir.Value]bool{}
	for _, v := range p.Graph.Outputs {
		public[v] = true
	}
	for i, outputs := range p.outputsOf(stages, stageOf, public) {
		stages[i].Graph = p.extract(fmt.Sprintf("%s_stage_%d", p.Graph.Name, i), stages[i].Nodes, outputs, public)
	}
	return stages, nil
}

// saysWhere reports whether a property is left from an earlier split.
func saysWhere(m ir.Property) bool { return m.Key == deviceKey || m.Key == stageKey }

// outputsOf returns for each stage what the model gives or another stage reads.
func (p *Placed) outputsOf(stages []Stage, stageOf map[*ir.Node]int, public map[*ir.Value]bool) [][]*ir.Value {
	outputs := make([][]*ir.Value, len(stages))
	for _, n := range p.Graph.Nodes {
		stage := stageOf[n]
		elsewhere := func(reader *ir.Node) bool { return stageOf[reader] != stage }
		for _, v := range n.Outputs() {
			if v != nil && (public[v] || slices.ContainsFunc(v.Readers(), elsewhere)) {
				outputs[stage] = append(outputs[stage], v)
			}
		}
	}
	// An output that is an input or a weight passes through a stage too: one that reads it, or the first.
	for _, v := range p.Graph.Outputs {
		if v.Producer() != nil {
			continue
		}
		if stage := stageOf[cmp.Or(v.Readers()...)]; !slices.Contains(outputs[stage], v) {
			outputs[stage] = append(outputs[stage], v)
		}
	}
	return outputs
}

// extract copies nodes into a graph of their own, and declares the values at its edge as inferred.
// The model's own inputs and outputs keep their declarations.
func (p *Placed) extract(name string, nodes []*ir.Node, outputs []*ir.Value, public map[*ir.Value]bool) *ir.Graph {
	c := ir.NewCopier(name)
	var edge []*ir.Value
	c.Missing = func(v *ir.Value) *ir.Value {
		if v.Producer() != nil {
			edge = append(edge, v)
		}
		return nil
	}
	for _, n := range nodes {
		c.Node(n)
	}
	c.To.Outputs = c.Values(outputs)
	for _, v := range slices.Concat(edge, slices.DeleteFunc(outputs, func(v *ir.Value) bool { return public[v] })) {
		c.Map[v].Declare(p.Facts.Declarable(v))
	}
	c.To.Described = slices.DeleteFunc(c.To.Described, func(v *ir.Value) bool { return v.Opaque.Info == nil })
	return c.To
}
