package onnxsplit

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
)

// Inspection is an overview of a model or a split folder.
type Inspection struct {
	IRVersion int            `json:"ir_version"`
	Opsets    map[string]int `json:"opsets"` // by domain; ONNX's own is "ai.onnx"
	Inputs    []folder.Port  `json:"inputs"`
	Outputs   []folder.Port  `json:"outputs"`

	Nodes     int            `json:"nodes"`     // those of subgraphs included
	Operators map[string]int `json:"operators"` // nodes by operator

	// Unsupported lists the operators that the runtime lacks. A model with some can still be split.
	Unsupported []string `json:"unsupported"`

	WeightBytes int          `json:"weight_bytes"`
	Largest     []WeightInfo `json:"largest_weights"`

	// Overridable counts the weights that are also inputs. They stay whole unless they are frozen.
	Overridable int `json:"overridable_weights"`

	// Sparse lists the products of a model that the pass block-sparse matches.
	Sparse []folder.SparseProduct `json:"block_sparse,omitempty"`

	// Split is the manifest, if a split folder was inspected.
	Split *folder.Manifest `json:"split,omitempty"`

	// Models describes each model of a folder that has several. The counts above are then their sums.
	Models map[string]*Inspection `json:"models,omitempty"`
}

// WeightInfo describes one weight.
type WeightInfo struct {
	folder.Port
	Bytes  int      `json:"bytes"`
	ReadBy []string `json:"read_by"` // operators
}

// largestListed is how many weights an Inspection names.
const largestListed = 10

// Inspect describes a model or a split folder.
func Inspect(path string) (*Inspection, error) {
	if m := severalAt(path); m != nil {
		return inspectEach(path, m)
	}
	model, err := openIntact(path)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	return reading(func() (*Inspection, error) { return inspect(model), nil }, model.Model)
}

func inspectEach(dir string, m *folder.Manifest) (*Inspection, error) {
	all := &Inspection{
		Opsets: map[string]int{}, Inputs: m.Inputs, Outputs: m.Outputs, Operators: map[string]int{}, Unsupported: []string{},
		Largest: []WeightInfo{}, Split: m, Models: map[string]*Inspection{},
	}
	for _, name := range m.ModelNames() {
		own, err := Inspect(filepath.Join(dir, m.Models[name]))
		if err != nil {
			return nil, err
		}
		all.Models[name], all.Nodes, all.WeightBytes = own, all.Nodes+own.Nodes, all.WeightBytes+own.WeightBytes
		for operator, count := range own.Operators {
			all.Operators[operator] += count
		}
	}
	return all, nil
}

func inspect(model opened) *Inspection {
	g := model.Graph
	result := &Inspection{
		IRVersion:   model.IRVersion,
		Opsets:      map[string]int{},
		Inputs:      folder.Ports(g.Required()),
		Outputs:     folder.Ports(g.Outputs),
		Operators:   map[string]int{},
		Unsupported: append([]string{}, runtime.Missing(g)...),
		Largest:     largestWeights(g),
		Overridable: len(overridable(g)),
		Split:       model.manifest,
	}
	for _, opset := range model.Opsets {
		result.Opsets[cmp.Or(opset.Domain, "ai.onnx")] = opset.Version
	}
	for n := range g.AllNodes() {
		result.Nodes++
		result.Operators[n.OpName()]++
	}
	for w := range g.Weights() {
		result.WeightBytes += w.Size()
	}
	if model.manifest == nil {
		result.Sparse = each(sparse.Survey(g), describeSparse)
	}
	return result
}

func largestWeights(g *ir.Graph) []WeightInfo {
	weights := []WeightInfo{}
	for v := range g.Values() {
		if w := cmp.Or(v.Weight, v.Constant()); w != nil {
			readers := map[string]bool{}
			for _, use := range v.Uses() {
				readers[use.Node.OpName()] = true
			}
			port := folder.NewPort(v.Name, ir.Type{DType: w.DType(), Shape: ir.ShapeOf(w.Shape()...)})
			weights = append(weights, WeightInfo{port, w.Size(), slices.Sorted(maps.Keys(readers))})
		}
	}
	slices.SortStableFunc(weights, func(a, b WeightInfo) int { return b.Bytes - a.Bytes })
	return weights[:min(len(weights), largestListed)]
}
