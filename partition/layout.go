package partition

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
)

// Layout is a plan apart from its graph, for another checkpoint of the same network.
type Layout struct {
	Devices int    `json:"devices"`
	Goal    Goal   `json:"goal"`
	Passes  string `json:"passes"`

	// ChosenFor is the number of devices that the strands were chosen for, if that is less than Devices.
	ChosenFor int `json:"chosen_for_devices,omitempty"`

	// Block and MemoryCycleRatio are the options of block-sparse products.
	Block            string   `json:"block,omitempty"`
	MemoryCycleRatio *float64 `json:"memory_cycle_ratio,omitempty"`

	// Shapes are those of the inputs that the strands were chosen at.
	Shapes map[string][]int `json:"shapes"`

	Splits []LayoutSplit `json:"splits"`

	// Nodes has a line for each: its device or "-", its signature, and its name. Names need not
	// agree, for exporters number them.
	Nodes []string `json:"nodes"`
}

// LayoutSplit is a Split whose nodes go by their positions.
type LayoutSplit struct {
	Nodes  []int   `json:"nodes"`
	Shares []Share `json:"shares"`
}

const noHome = "-"

// NewLayout records a plan that was made for the request.
func NewLayout(r Request, plan *Plan) *Layout {
	if r.Layout != nil {
		return r.Layout
	}
	l := &Layout{
		Devices: plan.Devices, ChosenFor: plan.chosenFor, Goal: plan.Quality.Goal, Passes: r.Passes.String(),
		Shapes: map[string][]int{}, Splits: []LayoutSplit{},
	}
	if len(plan.Sparse) > 0 {
		l.Block, l.MemoryCycleRatio = r.Sparse.Block.String(), r.Sparse.MemoryCycleRatio
	}
	for _, v := range r.Graph.Inputs {
		if shape, ok := r.Sized.Of(v).Shape.Ints(); ok && v.Weight == nil {
			l.Shapes[v.Name] = shape
		}
	}
	position := positionsOf(r.Graph)
	for _, split := range plan.Splits {
		l.Splits = append(l.Splits, LayoutSplit{split.positions(position), split.Shares})
	}
	for _, n := range r.Graph.Nodes {
		home := noHome
		if device, ok := plan.Home[n]; ok {
			home = strconv.Itoa(device)
		}
		l.Nodes = append(l.Nodes, home+" "+signature(n, position)+" "+n.Label())
	}
	return l
}

func positionsOf(g *ir.Graph) map[*ir.Node]int {
	position := make(map[*ir.Node]int, len(g.Nodes))
	for i, n := range g.Nodes {
		position[n] = i
	}
	return position
}

func (s *Strand) positions(position map[*ir.Node]int) (nodes []int) {
	for _, member := range s.Members {
		nodes = append(nodes, position[member.Node])
	}
	return nodes
}

var errDamagedLayout = errors.New("the plan is damaged, or from another version of onnxsplit; split without --plan to make a new one")

// applyLayout makes the plan that the request's layout records.
func (p *planner) applyLayout() (*Plan, error) {
	l, position := p.Layout, positionsOf(p.Graph)
	homes, err := l.match(p.Graph, position)
	if err != nil {
		return nil, err
	}
	if l.Devices < 1 || l.Devices > MaxDevices || l.ChosenFor < 0 || l.ChosenFor > l.Devices {
		return nil, errDamagedLayout
	}
	if p.Devices > 0 && p.Devices != l.Devices || l.Devices > p.mostDevices() {
		return nil, fmt.Errorf("the plan is for %d devices, and another number is given", l.Devices)
	}
	m, err := p.costForLayout()
	if err != nil {
		return nil, err
	}
	plan := &Plan{Devices: l.Devices, Home: homes, Usage: Usage{Peaks: make([]int, l.Devices)}}
	for _, split := range l.Splits {
		at := slices.IndexFunc(m.strands, func(s *costedStrand) bool { return slices.Equal(s.positions(position), split.Nodes) })
		if at < 0 || !split.deals(m.strands[at].Steps, l.Devices) {
			return nil, errDamagedLayout
		}
		plan.Splits = append(plan.Splits, Split{m.strands[at].Strand, split.Shares})
	}
	if !plan.isConsistent(p.Graph) {
		return nil, errDamagedLayout
	}
	if err := m.complete(p.ctx, plan); err != nil {
		return nil, err
	}
	if !plan.fits(m.Target) {
		return nil, m.noFit(plan, nil)
	}
	plan.Quality = m.quality(plan)
	return plan, nil
}

// isConsistent reports whether no node is both whole and split, and no random one is recomputed.
func (p *Plan) isConsistent(g *ir.Graph) bool {
	isSplit := map[*ir.Node]bool{}
	for _, split := range p.Splits {
		for _, member := range split.Members {
			isSplit[member.Node] = true
		}
	}
	return !slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool {
		_, whole := p.Home[n]
		return whole && isSplit[n] || !whole && !isSplit[n] && ops.Random(n)
	})
}

// match returns the nodes' homes, or the first way in which g is not the layout's network.
func (l *Layout) match(g *ir.Graph, position map[*ir.Node]int) (map[*ir.Node]int, error) {
	const other = "the plan is for another network: "
	homes := map[*ir.Node]int{}
	for i, line := range l.Nodes {
		fields := strings.SplitN(line, " ", 3)
		if len(fields) < 3 {
			return nil, errDamagedLayout
		}
		if i == len(g.Nodes) {
			return nil, fmt.Errorf(other+"the model ends after %d nodes, and the plan goes on with %q", i, fields[2])
		}
		if got := signature(g.Nodes[i], position); got != fields[1] {
			return nil, fmt.Errorf(other+"node %d, %q, is %s, where the plan has %q, %s", i, g.Nodes[i].Label(), got, fields[2], fields[1])
		}
		if device, err := strconv.Atoi(fields[0]); err == nil && 0 <= device && device < l.Devices {
			homes[g.Nodes[i]] = device
		} else if fields[0] != noHome {
			return nil, errDamagedLayout
		}
	}
	if len(g.Nodes) > len(l.Nodes) {
		return nil, fmt.Errorf(other+"it ends after %d nodes, and the model goes on with %v", len(l.Nodes), g.Nodes[len(l.Nodes)])
	}
	return homes, nil
}

// costForLayout finds the strands as they were found for the layout, and costs them as now requested.
func (p *planner) costForLayout() (m *costModel, err error) {
	r, inputs := p.Request, map[string]ops.Fact{}
	r.Devices, r.Goal = cmp.Or(p.Layout.ChosenFor, p.Layout.Devices), p.Layout.Goal
	if r.Passes, err = ParsePasses(p.Layout.Passes); err != nil {
		return nil, errDamagedLayout
	}
	if r.Sparse, err = sparse.ParseOptions(p.Layout.Block, p.Layout.MemoryCycleRatio); err != nil {
		return nil, errDamagedLayout
	}
	for _, v := range r.Graph.Inputs {
		if shape, ok := p.Layout.Shapes[v.Name]; ok {
			fact := r.Sized.Of(v)
			if sizes, _ := fact.Shape.Ints(); !slices.Equal(sizes, shape) {
				fact = ops.Fact{Type: ir.Type{DType: fact.DType, Shape: ir.ShapeOf(shape...)}}
			}
			inputs[v.Name] = fact
		}
	}
	chosenAt, _, err := Size(r.Graph, inputs, func([]*ir.Value) map[*ir.Value]ir.Type { return nil })
	if err != nil {
		return nil, fmt.Errorf("the plan's input shapes do not suit the model: %w", err)
	}
	return newCostModel(setting{Request: r, views: p.views, cuts: p.cuts, products: findSparse(r, p.views)}, chosenAt), nil
}

// deals reports whether the shares give all of so many steps to devices that exist.
func (s LayoutSplit) deals(steps, devices int) bool {
	for _, share := range s.Shares {
		if share.Steps < 1 || share.Steps > steps || share.Device < 0 || share.Device >= devices {
			return false
		}
		steps -= share.Steps
	}
	return steps == 0
}
