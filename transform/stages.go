package transform

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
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
	stages, err := p.group()
	if err != nil {
		return nil, err
	}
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
		stages[i].Graph = p.extract(fmt.Sprintf("%s_stage_%d", p.Graph.Name, i), stages[i].Nodes, outputs, public)
	}
	return stages, nil
}

// group deals the nodes to few stages, each bundle as one. A bundle's earliest round is the most changes
// of device on a path to it. From the last one back, each then joins the latest stage of its device that
// is in time for its readers, so that what could run early does not get a stage to itself.
func (p *Placed) group() ([]Stage, error) {
	nodes, bundles := p.Graph.Nodes, partition.Bundles(p.Graph, p.Facts)
	number, sources := make(map[*ir.Node]int, len(nodes)), make([][]int, len(bundles))
	device := func(i int) int { return p.Device[bundles[i][0]] }
	hop := func(a, b int) int { return min(1, max(device(a)-device(b), device(b)-device(a))) }
	round, deadline := make([]int, len(bundles)), slices.Repeat([]int{math.MaxInt - 1}, len(bundles))
	for i, bundle := range bundles {
		for _, n := range bundle {
			if number[n] = i; p.Device[n] != device(i) {
				return nil, p.undeclared(bundle)
			}
			for _, v := range n.Reads() {
				if from, ok := number[v.Producer()]; ok {
					sources[i], round[i] = append(sources[i], from), max(round[i], round[from]+hop(from, i))
				}
			}
		}
	}
	rounds := map[int][]int{} // by device, the rounds in which it has a stage, sorted
	for i := range slices.Backward(bundles) {
		have := rounds[device(i)]
		if late, _ := slices.BinarySearch(have, deadline[i]+1); late > 0 && have[late-1] >= round[i] {
			round[i] = have[late-1]
		} else {
			rounds[device(i)] = slices.Insert(have, late, round[i])
		}
		for _, from := range sources[i] {
			deadline[from] = min(deadline[from], round[i]-hop(from, i))
		}
	}
	members := map[[2]int][]*ir.Node{}
	for _, n := range nodes {
		key := [2]int{round[number[n]], p.Device[n]}
		members[key] = append(members[key], n)
	}
	var stages []Stage
	for _, key := range slices.SortedFunc(maps.Keys(members), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		stages = append(stages, Stage{Device: key[1], Nodes: members[key]})
	}
	if len(stages) == 0 {
		return []Stage{{}}, nil
	}
	return stages, nil
}

// undeclared explains why a bundle cannot lie on several devices.
func (p *Placed) undeclared(bundle []*ir.Node) error {
	var values []*ir.Value
	for _, n := range bundle {
		values = append(values, n.Outputs()...)
	}
	v := values[slices.IndexFunc(values, func(v *ir.Value) bool { return v != nil && !p.Facts.Of(v).Declarable() })]
	return fmt.Errorf("%q, from %v, would pass between stages, but its type and rank are unknown; declare them in the model's value_info", v.Name, v.Producer())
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
