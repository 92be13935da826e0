package transform

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Stage is a piece of a placed graph that runs on one device without waiting for another. Values
// pass between stages by name.
type Stage struct {
	Device int // or program.Host
	Graph  *ir.Graph

	// Nodes are the nodes of the placed graph that Graph has copies of, in the same order. Several stages of a
	// device may have one that computes from weights alone.
	Nodes []*ir.Node
}

// The keys of the metadata_props that say where a node runs.
const (
	deviceKey = "onnxsplit.device"
	stageKey  = "onnxsplit.stage"
)

// cutIntoStages returns stages in an order in which they can run, and what they take. It sorts the graph's
// nodes by stage, and notes the device and the stage in each.
func (p *Placed) cutIntoStages(plan *partition.Plan) ([]Stage, program.Usage, error) {
	sizes := program.NewSizes(p.Graph, p.Facts, p.Scenarios, plan.Target, p.batches...)
	steps := program.OfGraph(p.Graph, sizes, plan.Devices, func(s *program.Step) { s.Device, s.Derivation = p.Device[s.Node], p.isDerivation[s.Node] }, p.State...)
	steps.Frugal, steps.Lockstep, p.staged = plan.Program.Frugal, plan.Program.Lockstep, steps
	if err := steps.Schedule(); err != nil {
		return nil, program.Usage{}, err
	}
	stages, sorted := make([]Stage, len(steps.Stages)), make(map[*ir.Node]bool, len(p.Graph.Nodes))
	p.Graph.Nodes = nil
	for i, stage := range steps.Stages {
		stages[i].Device = stage.Device
		where := []ir.Property{{Key: stageKey, Value: strconv.Itoa(i)}}
		if stage.Device != program.Host {
			where = slices.Insert(where, 0, ir.Property{Key: deviceKey, Value: strconv.Itoa(stage.Device)})
		}
		for _, s := range stage.Steps {
			if n := s.Node; !sorted[n] {
				sorted[n], p.Graph.Nodes = true, append(p.Graph.Nodes, n)
				n.Metadata = append(slices.DeleteFunc(slices.Clone(n.Metadata), saysWhere), where...)
			}
			stages[i].Nodes = append(stages[i].Nodes, s.Node)
		}
	}
	e := extractor{Placed: p, sizes: sizes, public: map[*ir.Value]bool{}, widened: map[*ir.Value]string{}, batchNames: p.freshSizes(len(p.batches))}
	for _, v := range p.Graph.Outputs {
		e.public[v] = true
	}
	for i, outputs := range steps.Results() {
		stages[i].Graph = e.extract(fmt.Sprintf("%s_stage_%d", p.Graph.Name, i), stages[i].Nodes, outputs)
	}
	return stages, steps.Count(), nil
}

// saysWhere reports whether a property is left from an earlier split.
func saysWhere(m ir.Property) bool { return m.Key == deviceKey || m.Key == stageKey }

// extractor copies the nodes of stages into graphs of their own.
type extractor struct {
	*Placed
	sizes  *program.Sizes
	public map[*ir.Value]bool

	batchNames []string

	widened map[*ir.Value]string // the names under which values pass as float32
	names   ir.Names
}

// extract declares the values at the edge of a stage as inferred. The model's own inputs and outputs keep
// their declarations.
func (e *extractor) extract(name string, nodes []*ir.Node, outputs []*ir.Value) *ir.Graph {
	c := ir.NewCopier(name)
	var edge []*ir.Value
	c.Missing = func(v *ir.Value) *ir.Value {
		if v.Producer() == nil {
			return nil
		}
		if e.sizes.Of(v).Passage == program.Widened {
			return convert(c.To, c.To.AddInput(e.widePort(v)), v.Name, tensor.BFloat16, e.opset)
		}
		edge = append(edge, v)
		return nil
	}
	for _, n := range nodes {
		c.Node(n)
	}
	c.To.Outputs = c.Values(outputs)
	for i, v := range outputs {
		if e.sizes.Of(v).Passage == program.Widened {
			name, t := e.widePort(v)
			c.To.Outputs[i] = convert(c.To, c.To.Outputs[i], name, t.DType, e.opset)
			c.To.Outputs[i].Declare(t)
		} else if !e.public[v] {
			edge = append(edge, v)
		}
	}
	for _, v := range edge {
		c.Map[v].Declare(e.portType(v))
	}
	c.To.Described = slices.DeleteFunc(c.To.Described, func(v *ir.Value) bool { return v.Opaque.Info == nil })
	return c.To
}

func (e *extractor) portType(v *ir.Value) ir.Type {
	t := e.Facts.Declarable(v)
	if len(t.Shape) > 0 {
		if at := slices.Index(e.batches, e.Facts.Of(v).Shape[0]); at >= 0 {
			t.Shape[0] = ir.Symbol(e.batchNames[at])
		}
	}
	return t
}

// freshSizes returns so many names that no size of the graph has.
func (p *Placed) freshSizes(count int) (fresh []string) {
	if count == 0 {
		return nil
	}
	names := ir.Names{}
	for v := range p.Graph.Values() {
		for _, d := range v.Type.Shape {
			for _, name := range d.Symbols() {
				names.Reserve(name)
			}
		}
	}
	for range count {
		fresh = append(fresh, names.Fresh("tile"))
	}
	return fresh
}

// widePort returns the name and the type with which a value passes as float32.
func (e *extractor) widePort(v *ir.Value) (string, ir.Type) {
	if e.names == nil {
		e.names = e.Graph.ValueNames()
	}
	if e.widened[v] == "" {
		e.widened[v] = e.names.Fresh(v.Name + "/float32")
	}
	t := e.portType(v)
	t.DType = tensor.Float32
	return e.widened[v], t
}

func convert(g *ir.Graph, v *ir.Value, name string, to tensor.DType, opset int) *ir.Value {
	cast := &ir.Node{Op: "Cast", Opset: opset, Attrs: ir.Attrs("to", int(to))}
	return g.Add(cast, []*ir.Value{v}, []*ir.Value{g.NewValue(name)}).Output(0)
}
