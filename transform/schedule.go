package transform

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
)

// bundle is nodes that must share a stage, since a value between them could not be declared.
type bundle struct {
	device  int
	sources []*bundle // whose results it reads

	// A device has at most one stage in a round. Values reach another device only in a later round.
	round, deadline int
}

// delayTo returns the rounds that a result of b takes to reach another bundle.
func (b *bundle) delayTo(reader *bundle) int {
	if b.device == reader.device {
		return 0
	}
	return 1
}

// schedule deals the nodes to few stages, which have no graphs yet. Even a graph without nodes gets one.
func (p *Placed) schedule() ([]Stage, error) {
	bundles, bundleOf, err := p.earliest()
	if err != nil {
		return nil, err
	}
	postpone(bundles)
	type slot struct{ round, device int }
	nodes := map[slot][]*ir.Node{}
	for _, n := range p.Graph.Nodes {
		s := slot{bundleOf[n].round, bundleOf[n].device}
		nodes[s] = append(nodes[s], n)
	}
	if len(nodes) == 0 {
		return []Stage{{}}, nil
	}
	var stages []Stage
	inOrder := func(a, b slot) int { return cmp.Or(a.round-b.round, a.device-b.device) }
	for _, s := range slices.SortedFunc(maps.Keys(nodes), inOrder) {
		stages = append(stages, Stage{Device: s.device, Nodes: nodes[s]})
	}
	return stages, nil
}

// earliest returns the bundles in an order in which they can run, each in its earliest round: the most
// changes of device on a path to it.
func (p *Placed) earliest() ([]bundle, map[*ir.Node]*bundle, error) {
	groups := partition.Bundles(p.Graph, p.Facts)
	bundles, bundleOf := make([]bundle, len(groups)), make(map[*ir.Node]*bundle, len(p.Graph.Nodes))
	for i, nodes := range groups {
		b := &bundles[i]
		b.device, b.deadline = p.Device[nodes[0]], math.MaxInt-1
		for _, n := range nodes {
			if p.Device[n] != b.device {
				return nil, nil, p.undeclared(nodes)
			}
			bundleOf[n] = b
			for _, v := range n.Reads() {
				if source := bundleOf[v.Producer()]; source != nil {
					b.sources = append(b.sources, source)
					b.round = max(b.round, source.round+source.delayTo(b))
				}
			}
		}
	}
	return bundles, bundleOf, nil
}

// postpone moves each bundle, from the last one back, into the latest stage of its device that is in time
// for its readers. So what could run early does not get a stage to itself.
func postpone(bundles []bundle) {
	rounds := map[int][]int{} // by device, the rounds in which it has a stage, sorted
	for i := range slices.Backward(bundles) {
		b := &bundles[i]
		own := rounds[b.device]
		if late, _ := slices.BinarySearch(own, b.deadline+1); late > 0 && own[late-1] >= b.round {
			b.round = own[late-1]
		} else {
			rounds[b.device] = slices.Insert(own, late, b.round)
		}
		for _, source := range b.sources {
			source.deadline = min(source.deadline, b.round-source.delayTo(b))
		}
	}
}

// undeclared explains why the nodes of a bundle cannot lie on several devices.
func (p *Placed) undeclared(nodes []*ir.Node) error {
	var values []*ir.Value
	for _, n := range nodes {
		values = append(values, n.Outputs()...)
	}
	v := values[slices.IndexFunc(values, func(v *ir.Value) bool { return v != nil && !p.Facts.Of(v).Declarable() })]
	return fmt.Errorf("%q, from %v, would pass between stages, but its type and rank are unknown; declare them in the model's value_info",
		v.Name, v.Producer())
}
