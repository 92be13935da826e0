package partition

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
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
	l := &Layout{Devices: plan.Devices, Goal: plan.Quality.Goal, Passes: r.Passes.String(), Shapes: map[string][]int{}, Splits: []LayoutSplit{}}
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

// signature describes, without a space, what training leaves as it is: a node's operator, where its
// operands come from, the types of its weights, and a digest of its other structure.
func signature(n *ir.Node, position map[*ir.Node]int) string {
	var operands []string
	for _, v := range slices.Concat(n.Inputs(), n.Captures()) {
		switch {
		case v == nil:
			operands = append(operands, "")
		case v.Weight != nil:
			operands = append(operands, v.Weight.DType().String()+ir.ShapeOf(v.Weight.Shape()...).String())
		case v.Producer() == nil:
			operands = append(operands, v.Name)
		case v.Producer().Output(0) == v:
			operands = append(operands, fmt.Sprint("#", position[v.Producer()]))
		default:
			operands = append(operands, fmt.Sprint("#", position[v.Producer()], ".", slices.Index(v.Producer().Outputs(), v)))
		}
	}
	text, digest := n.OpName()+"("+strings.Join(operands, ",")+")", crc32.NewIEEE()
	if describeAttributes(digest, n); digest.Sum32() != 0 {
		text += fmt.Sprintf("%08x", digest.Sum32())
	}
	return strings.ReplaceAll(strings.ToValidUTF8(text, "?"), " ", "_")
}

func describeAttributes(w io.Writer, n *ir.Node) {
	for _, a := range slices.SortedFunc(slices.Values(n.Attrs), func(a, b ir.Attr) int { return strings.Compare(a.Name, b.Name) }) {
		switch a.Value.(type) {
		case int, []int, string, []string:
			if !a.IsNote() {
				fmt.Fprintln(w, a.Name, a.Value)
			}
		}
		for _, weight := range a.Tensors() {
			fmt.Fprintln(w, a.Name, weight)
		}
		for _, g := range a.Graphs() {
			for _, inner := range g.Nodes {
				fmt.Fprintln(w, inner.OpName())
				describeAttributes(w, inner)
			}
		}
	}
}

var errDamagedLayout = errors.New("the plan is damaged, or from another version of onnxsplit; split without --plan to make a new one")

// apply makes the plan that the request's layout records.
func (p *planner) apply() (*Plan, error) {
	l, position := p.Layout, positionsOf(p.Graph)
	homes, err := l.match(p.Graph, position)
	if err != nil {
		return nil, err
	}
	if l.Devices < 1 || l.Devices > MaxDevices {
		return nil, errDamagedLayout
	}
	if p.Devices > 0 && p.Devices != l.Devices || l.Devices > p.most() {
		return nil, fmt.Errorf("the plan is for %d devices, and another number is given", l.Devices)
	}
	m, err := p.modelOfLayout()
	if err != nil {
		return nil, err
	}
	plan := &Plan{Devices: l.Devices, Home: homes}
	isSplit := map[*ir.Node]bool{}
	for _, split := range l.Splits {
		at := slices.IndexFunc(m.strands, func(s *Strand) bool { return slices.Equal(s.positions(position), split.Nodes) })
		if at < 0 || !split.deals(m.strands[at].Steps, l.Devices) {
			return nil, errDamagedLayout
		}
		plan.Splits = append(plan.Splits, Split{m.strands[at], split.Shares})
		for _, member := range m.strands[at].Members {
			isSplit[member.Node] = true
		}
	}
	for _, n := range p.Graph.Nodes {
		if _, placed := homes[n]; placed && isSplit[n] || !placed && !isSplit[n] && ops.Random(n) {
			return nil, errDamagedLayout
		}
	}
	plan.Peaks = make([]int, l.Devices)
	if err := m.complete(p.ctx, plan); err != nil {
		return nil, err
	}
	if !fits(plan, m.Target) {
		return nil, m.noFit(plan, nil)
	}
	plan.Quality = m.quality(plan)
	return plan, nil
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

// modelOfLayout finds the strands as they were found for the layout, and costs them as now requested.
func (p *planner) modelOfLayout() (m *model, err error) {
	r, inputs := p.Request, map[string]ops.Fact{}
	r.Devices, r.Goal = p.Layout.Devices, p.Layout.Goal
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
	if r.strandsAt, _, err = Size(r.Graph, inputs, func([]*ir.Value) map[*ir.Value]ir.Type { return nil }); err != nil {
		return nil, fmt.Errorf("the plan's input shapes do not suit the model: %w", err)
	}
	r.products = findSparse(r)
	return newModel(r, nil), nil
}

func (s LayoutSplit) deals(steps, devices int) bool {
	for _, share := range s.Shares {
		if share.Steps < 1 || share.Steps > steps || share.Device < 0 || share.Device >= devices {
			return false
		}
		steps -= share.Steps
	}
	return steps == 0
}
