package partition

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Layout is a plan apart from its graph, for another checkpoint of the same network.
type Layout struct {
	Devices int
	Goal    Goal
	Passes  string

	// Width is as in Plan.
	Width int

	// ChosenFor is the number of devices that the groups were chosen for, if that is not Devices.
	ChosenFor int

	// Block and MemoryCycleRatio are the options of block-sparse products.
	Block            string
	MemoryCycleRatio *float64

	// Shapes are those of the inputs that the groups were chosen at.
	Shapes map[string][]int

	// State has the names of each input and its successor.
	State [][2]string

	Splits  []LayoutSplit
	Tilings []LayoutTiling

	// Nodes has a line for each: its device, a range of devices such as "0-3", or "-"; its signature; and its name.
	// Names need not agree, for exporters number them.
	Nodes []string
}

// LayoutSplit is a Split whose nodes go by their positions.
type LayoutSplit struct {
	Nodes  []int
	Shares []Share
}

const noHome = "-"

// NewLayout records a plan that was made for the request.
func NewLayout(r Request, plan *Plan) *Layout {
	l := &Layout{
		Devices: plan.Devices, Width: plan.Width, Goal: plan.goal, Passes: plan.passes.String(),
		Shapes: map[string][]int{}, Splits: []LayoutSplit{},
	}
	if plan.chosenFor != plan.Devices {
		l.ChosenFor = plan.chosenFor
	}
	if len(plan.Sparse) > 0 {
		l.Block, l.MemoryCycleRatio = r.Sparse.Block.String(), r.Sparse.MemoryCycleRatio
	}
	for _, v := range r.Graph.Inputs {
		if shape, ok := r.Sized.Of(v).Shape.Ints(); ok && v.Weight == nil {
			l.Shapes[v.Name] = shape
		}
	}
	if r.Layout != nil {
		l.Shapes, l.Block, l.MemoryCycleRatio = r.Layout.Shapes, r.Layout.Block, r.Layout.MemoryCycleRatio
	}
	for _, s := range r.State {
		l.State = append(l.State, [2]string{s.Input.Name, s.Output.Name})
	}
	position := positionsOf(r.Graph)
	for _, split := range plan.Splits {
		l.Splits = append(l.Splits, LayoutSplit{split.positions(position), split.Shares})
	}
	for _, t := range plan.Tilings {
		l.Tilings = append(l.Tilings, t.record(r.Graph, position))
	}
	for _, n := range r.Graph.Nodes {
		home := noHome
		if span, ok := plan.Home[n]; ok {
			home = span.String()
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

func (g *Group) positions(position map[*ir.Node]int) (nodes []int) {
	for _, member := range g.Members {
		nodes = append(nodes, position[member.Node])
	}
	return nodes
}

// StateOf returns the layout's state in a graph. Names that the graph lacks show when the layout is applied.
func (l *Layout) StateOf(g *ir.Graph) (state []State) {
	ports := map[string]*ir.Value{}
	for _, v := range slices.Concat(g.Inputs, g.Outputs) {
		ports[v.Name] = v
	}
	for _, names := range l.State {
		if input, output := ports[names[0]], ports[names[1]]; input != nil && output != nil && whyNoState(input, output) == "" && len(input.Uses()) > 0 {
			state = append(state, newState(input, output))
			delete(ports, names[0])
			delete(ports, names[1])
		}
	}
	return state
}

var errDamagedLayout = errors.New("the plan is damaged, or from another version of onnxsplit; split without --plan to make a new one")

// applyLayout makes the plan that the request's layout records.
func (p *planner) applyLayout() (*Plan, error) {
	l := p.Layout
	nodes, homes, err := l.match(p.Graph)
	if err != nil {
		return nil, err
	}
	if l.Devices < 1 || l.Devices > MaxDevices || l.ChosenFor < 0 || l.ChosenFor > MaxDevices || l.Width < 0 || l.Width > l.Devices {
		return nil, errDamagedLayout
	}
	if p.Devices > 0 && p.Devices != l.Devices || l.Devices > p.mostDevices() {
		return nil, fmt.Errorf("the plan is for %d devices, and another number is given", l.Devices)
	}
	chosenAt, err := p.adoptLayout()
	if err != nil {
		return nil, err
	}
	plan := &Plan{Devices: l.Devices, Width: l.Width, Home: homes, chosenFor: cmp.Or(l.ChosenFor, l.Devices), goal: p.Goal}
	m, groupOf := p.modelFor(plan.chosenFor, p.Goal), map[*ir.Node]*Group{}
	if plan.chosenFor > 1 || p.Passes.Only {
		var groups []*Group
		groups, plan.Declined = m.findGroups(plan.chosenFor, chosenAt)
		for _, g := range groups {
			groupOf[g.Members[0].Node] = g
		}
	}
	for _, split := range l.Splits {
		own := split.among(nodes)
		if own == nil {
			return nil, errDamagedLayout
		}
		g := groupOf[own[0]]
		if !g.consistsOf(own) {
			g = m.regrow(own, plan.chosenFor, chosenAt)
		}
		if !g.consistsOf(own) || !split.deals(g.Steps, l.Devices) {
			return nil, errDamagedLayout
		}
		plan.Splits = append(plan.Splits, Split{g, split.Shares})
	}
	if !plan.isConsistent(p.Graph) || slices.ContainsFunc(l.Tilings, func(t LayoutTiling) bool { return !m.restore(plan, t, nodes) }) {
		return nil, errDamagedLayout
	}
	if err := m.complete(p.ctx, plan); err != nil {
		return nil, err
	}
	if plan.rate(p.Goal, m.bound(p.Goal, plan.Devices)); !plan.Fits() {
		return nil, m.noFit(plan, plan.peak())
	}
	return plan, nil
}

// among returns the nodes of a split, or nil. nodes are those of the layout's lines.
func (s LayoutSplit) among(nodes []*ir.Node) (own []*ir.Node) {
	for _, at := range s.Nodes {
		if at < 0 || at >= len(nodes) || nodes[at] == nil {
			return nil
		}
		own = append(own, nodes[at])
	}
	return own
}

// consistsOf reports whether a group, which may be nil, has just these members.
func (g *Group) consistsOf(nodes []*ir.Node) bool {
	return g != nil && slices.EqualFunc(g.Members, nodes, func(m Member, n *ir.Node) bool { return m.Node == n })
}

// isConsistent reports whether no node is both whole and split, and no random one is repeated.
func (p *Plan) isConsistent(g *ir.Graph) bool {
	isSplit := map[*ir.Node]bool{}
	for _, split := range p.Splits {
		for _, member := range split.Members {
			isSplit[member.Node] = true
		}
	}
	return !slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool {
		home, whole := p.Home[n]
		return whole && isSplit[n] || home.Count != 1 && !isSplit[n] && ops.Random(n)
	})
}

// String returns a device, or the first and the last of several.
func (s Span) String() string {
	if s.Count == 1 {
		return strconv.Itoa(s.First)
	}
	return fmt.Sprintf("%d-%d", s.First, s.First+s.Count-1)
}

func parseSpan(text string, devices int) (s Span, ok bool) {
	from, to, _ := strings.Cut(text, "-")
	first, badFirst := strconv.Atoi(from)
	last, badLast := strconv.Atoi(cmp.Or(to, from))
	return Span{first, last - first + 1}, badFirst == nil && badLast == nil && 0 <= first && first <= last && last < devices
}

// match returns the node of g for each line, and the nodes' homes, or else the first way in which g is not
// the layout's network. A line for an alias of a weight has no node.
func (l *Layout) match(g *ir.Graph) (nodes []*ir.Node, homes map[*ir.Node]Span, err error) {
	const other = "the plan is for another network: "
	lines, planned, own, position := make([][]string, len(l.Nodes)), make([]string, len(l.Nodes)), make([]string, len(g.Nodes)), positionsOf(g)
	for i, line := range l.Nodes {
		if lines[i] = strings.SplitN(line, " ", 3); len(lines[i]) < 3 {
			return nil, nil, errDamagedLayout
		}
		planned[i] = lines[i][1]
	}
	for i, n := range g.Nodes {
		own[i] = signature(n, position)
	}
	lineAt, nodeAt := dropAliases(planned), dropAliases(own)
	nodes, homes = make([]*ir.Node, len(lines)), map[*ir.Node]Span{}
	for i, at := range lineAt {
		home, name := lines[at][0], lines[at][2]
		if i == len(nodeAt) {
			return nil, nil, fmt.Errorf(other+"the model ends after %d nodes, and the plan goes on with %q", len(g.Nodes), name)
		}
		n := g.Nodes[nodeAt[i]]
		if got := own[nodeAt[i]]; got != planned[at] {
			return nil, nil, fmt.Errorf(other+"node %d, %q, is %s, where the plan has %q, %s", nodeAt[i], n.Label(), got, name, planned[at])
		}
		if span, ok := parseSpan(home, l.Devices); ok {
			homes[n] = span
		} else if home != noHome {
			return nil, nil, errDamagedLayout
		}
		nodes[at] = n
	}
	if len(nodeAt) > len(lineAt) {
		return nil, nil, fmt.Errorf(other+"it ends after %d nodes, and the model goes on with %v", len(l.Nodes), g.Nodes[nodeAt[len(lineAt)]])
	}
	return nodes, homes, nil
}

// adoptLayout gives the request the options that the layout was made with, and returns the facts at its shapes.
func (p *planner) adoptLayout() (chosenAt *ops.Facts, err error) {
	r, inputs := &p.Request, map[string]ops.Fact{}
	var badGoal, badPasses error
	r.Goal, badGoal = ParseGoal(string(p.Layout.Goal))
	r.Passes, badPasses = ParsePasses(p.Layout.Passes)
	recorded, badBlock := sparse.ParseOptions(p.Layout.Block, p.Layout.MemoryCycleRatio)
	r.Sparse.Block, r.Sparse.MemoryCycleRatio = recorded.Block, recorded.MemoryCycleRatio
	if cmp.Or(badGoal, badPasses, badBlock) != nil {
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
	chosenAt, _, err = Size(r.Graph, inputs, func([]*ir.Value) map[*ir.Value]ir.Type { return nil })
	if err != nil {
		return nil, fmt.Errorf("the plan's input shapes do not suit the model: %w", err)
	}
	return chosenAt, nil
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
