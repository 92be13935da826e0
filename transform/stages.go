package transform

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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
	DeviceKey = "onnxsplit.device"
	StageKey  = "onnxsplit.stage"
)

// Stages cuts the graph into stages, in an order in which they can run. It sorts the graph's nodes
// by stage, and notes the device and the stage in each.
func (p *Placed) Stages() ([]Stage, error) {
	stages := p.group()
	stageOf := map[*ir.Node]int{}
	p.Graph.Nodes = nil
	for i, s := range stages {
		p.Graph.Nodes = append(p.Graph.Nodes, s.Nodes...)
		for _, n := range s.Nodes {
			stageOf[n] = i
			n.Metadata = append(slices.DeleteFunc(slices.Clone(n.Metadata), func(m ir.Property) bool { return m.Key == DeviceKey || m.Key == StageKey }),
				ir.Property{Key: DeviceKey, Value: strconv.Itoa(s.Device)}, ir.Property{Key: StageKey, Value: strconv.Itoa(i)})
		}
	}
	public := map[*ir.Value]bool{}
	for _, v := range p.Graph.Outputs {
		public[v] = true
	}
	for i := range stages {
		var outputs []*ir.Value
		for _, n := range stages[i].Nodes {
			for _, v := range n.Outputs() {
				if v != nil && (public[v] || slices.ContainsFunc(v.Readers(), func(reader *ir.Node) bool { return stageOf[reader] != i })) {
					outputs = append(outputs, v)
				}
			}
		}
		for _, v := range p.Graph.Outputs { // an output that is an input or a weight passes through a stage too
			if v.Producer() == nil && stageOf[cmp.Or(append(v.Readers(), nil)...)] == i && !slices.Contains(outputs, v) {
				outputs = append(outputs, v)
			}
		}
		var err error
		if stages[i].Graph, err = p.extract(fmt.Sprintf("%s_stage_%d", p.Graph.Name, i), stages[i].Nodes, outputs, public); err != nil {
			return nil, err
		}
	}
	return stages, nil
}

// group deals the nodes to few stages. A node's earliest round is the most changes of device on a
// path to it. From the last node back, each then joins the latest stage of its device that is in time
// for its readers, so that what could run early does not get a stage to itself.
func (p *Placed) group() []Stage {
	nodes := p.Graph.Nodes
	hop := func(a, b *ir.Node) int { return min(1, max(p.Device[a]-p.Device[b], p.Device[b]-p.Device[a])) }
	round, deadline := make(map[*ir.Node]int, len(nodes)), make(map[*ir.Node]int, len(nodes))
	for _, n := range nodes {
		deadline[n] = math.MaxInt - 1
		for _, v := range n.Reads() {
			if from := v.Producer(); from != nil {
				round[n] = max(round[n], round[from]+hop(from, n))
			}
		}
	}
	rounds := map[int][]int{} // by device, the rounds in which it has a stage, sorted
	for _, n := range slices.Backward(nodes) {
		have := rounds[p.Device[n]]
		if late, _ := slices.BinarySearch(have, deadline[n]+1); late > 0 && have[late-1] >= round[n] {
			round[n] = have[late-1]
		} else {
			rounds[p.Device[n]] = slices.Insert(have, late, round[n])
		}
		for _, v := range n.Reads() {
			if from := v.Producer(); from != nil {
				deadline[from] = min(deadline[from], round[n]-hop(from, n))
			}
		}
	}
	members := map[[2]int][]*ir.Node{}
	for _, n := range nodes {
		key := [2]int{round[n], p.Device[n]}
		members[key] = append(members[key], n)
	}
	var stages []Stage
	for _, key := range slices.SortedFunc(maps.Keys(members), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		stages = append(stages, Stage{Device: key[1], Nodes: members[key]})
	}
	if len(stages) == 0 {
		return []Stage{{}}
	}
	return stages
}

// extract copies nodes into a graph of their own, and declares the values at its edge as inferred.
// The model's own inputs and outputs keep their declarations.
func (p *Placed) extract(name string, nodes []*ir.Node, outputs []*ir.Value, public map[*ir.Value]bool) (*ir.Graph, error) {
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
		t := p.Facts.Declarable(v)
		if !t.Declarable() {
			return nil, fmt.Errorf("%q, from %v, would pass between stages, but its type and rank are unknown; declare them in the model's value_info", v.Name, v.Producer())
		}
		c.Map[v].Declare(t)
	}
	c.To.Described = slices.DeleteFunc(c.To.Described, func(v *ir.Value) bool { return v.Opaque.Info == nil })
	return c.To, nil
}
