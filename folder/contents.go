package folder

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/internal/verify"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Contents is a split folder that is laid out, but not yet written.
type Contents struct {
	Manifest *Manifest

	source *ir.Model
	whole  *ir.Model
	pieces []Piece
	stages []*ir.Model
	data   []*onnxio.DataFile // by device

	carried map[string][]byte
	models  []*Contents // in the place of source, whole, pieces and stages, if there are several
}

// Piece is the part of a rewritten graph that becomes one stage.
type Piece struct {
	Device int // or Host
	Graph  *ir.Graph

	// Nodes are the nodes of the rewritten graph that Graph has copies of.
	Nodes []*ir.Node
}

// Lay lays out the folder for whole, which is a rewritten graph of source, and for its pieces, in an
// order in which they can run. It reads no weight. The manifest gets what the graphs say; the plan and
// its figures are the caller's to add. Its lists are not nil, so that readers of the JSON find arrays.
func Lay(source *ir.Model, whole *ir.Graph, pieces []Piece, devices int) *Contents {
	m := newManifest()
	m.Model, m.Inputs, m.Outputs = modelFile, Ports(whole.Required()), Ports(whole.Outputs)
	for w := range source.Graph.Weights() {
		m.SourceWeightBytes += w.Size()
	}
	c := &Contents{Manifest: m, source: source, whole: fileOf(source, whole), pieces: pieces}
	c.addDevices(devices)
	if source.IRVersion < ir.SeparateInitializers {
		nameByDevice(whole, pieces)
	}
	stages := make([]*ir.Graph, len(pieces))
	for i, p := range pieces {
		stages[i] = p.Graph
	}
	verify.OpenSizes(whole, stages)
	digits := max(2, len(strconv.Itoa(len(pieces)-1)))
	for i, p := range pieces {
		m.Stages = append(m.Stages, Stage{
			File:    fmt.Sprintf("stage-%0*d.onnx", digits, i),
			Device:  p.Device,
			Nodes:   len(p.Nodes),
			Inputs:  Ports(p.Graph.Required()),
			Outputs: Ports(p.Graph.Outputs),
			Prepack: slices.ContainsFunc(p.Graph.Nodes, needsPrepacking),
		})
		c.stages = append(c.stages, fileOf(source, p.Graph))
		c.store(p)
	}
	return c
}

func newManifest() *Manifest {
	return &Manifest{
		Format: Format, Inputs: []Port{}, Outputs: []Port{}, Scenarios: [][]Port{}, CostedAt: []Port{}, Flows: []Flow{},
		Rewrites: []Rewrite{}, Declined: []Declined{}, Shards: []Shard{}, Reductions: []Reduction{},
	}
}

// dataOf lists the data files that a device's stages may refer to.
func (c *Contents) dataOf(device int) []*onnxio.DataFile {
	if device == Host {
		return nil
	}
	return c.data[device : device+1]
}

func needsPrepacking(n *ir.Node) bool { return ops.MemoryOf(n).Packs }

// nameByDevice gives each device's copy of a constant a name of its own. Under IR 3 constants are listed
// as inputs, and a name that two devices have would look like a value that passes between them.
func nameByDevice(whole *ir.Graph, stages []Piece) {
	names := whole.ValueNames()
	home := map[string]int{} // the device whose copy keeps the name
	renamed := map[string]string{}
	for _, s := range stages {
		for _, v := range s.Graph.Initializers {
			if _, seen := home[v.Name]; !seen {
				home[v.Name] = s.Device
			}
			if home[v.Name] == s.Device || slices.Contains(s.Graph.Outputs, v) {
				continue
			}
			own := fmt.Sprintf("%s/device%d", v.Name, s.Device)
			if renamed[own] == "" {
				renamed[own] = names.Fresh(own)
			}
			v.Name = renamed[own]
		}
	}
}

// fileOf returns a model like source around g, ready to be saved, with only the functions that g calls.
func fileOf(source *ir.Model, g *ir.Graph) *ir.Model {
	g.LowerSparse(source.Opset(""))
	m, called := source.WithGraph(g), g.CalledFunctions()
	m.Functions = slices.DeleteFunc(slices.Clone(source.Functions), func(f *ir.Function) bool { return !slices.Contains(called, f) })
	return m
}
