// Package folder reads and writes split folders: the rewritten model, its stages, each device's
// weights, and the manifest that describes them.
package folder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/transform"
)

// Format is the version of the folders that this package writes.
const Format = 1

// ReportFile is the page that shows a folder's manifest.
const ReportFile = "report.html"

const (
	manifestFile = "manifest.json"
	modelFile    = "model.onnx"
)

// Manifest is the plan of a split folder, and the verdict on it. Paths are relative to the folder.
// It holds no timings, so that the same source and options give the same bytes.
type Manifest struct {
	Format  int    `json:"format"`
	Model   string `json:"model"`
	Inputs  []Port `json:"inputs"`
	Outputs []Port `json:"outputs"`

	// SourceWeightBytes is the size of the weights that the source's outputs depend on.
	SourceWeightBytes int `json:"source_weight_bytes"`

	// CostedAt gives the inputs at the shapes that peaks and traffic hold for.
	CostedAt []Port `json:"costed_at"`

	Plan *Plan `json:"plan"`

	Devices []Device `json:"devices"`
	Stages  []Stage  `json:"stages"` // in an order in which they can run

	// Flows is the traffic between devices, by the stages' positions in Stages.
	Flows []partition.Flow `json:"flows"`

	Rewrites   []Rewrite             `json:"rewrites"`
	Declined   []Declined            `json:"declined"`
	Shards     []transform.Shard     `json:"shards"`
	Reductions []transform.Reduction `json:"reductions"`
	Sparse     []sparse.Summary      `json:"block_sparse,omitempty"`
	Decoders   []Decoder             `json:"decoders,omitempty"`

	// Check is nil if the folder was not checked.
	Check *compare.Report `json:"check"`

	// Layout is what it takes to split another checkpoint alike.
	Layout *partition.Layout `json:"layout"`
}

// Port is an input or an output.
type Port struct {
	Name string `json:"name"`

	// Type is a tensor's element type, or all of any other type, as in sequence(float32[2]).
	Type string `json:"type"`

	// Shape has for each dimension a number, a name or nil. It is nil if the rank is unknown.
	Shape []any `json:"shape"`
}

// Device is what one device holds.
type Device struct {
	ID            int    `json:"id"`
	Data          string `json:"data,omitempty"` // the file of its weights, if it has large ones
	WeightBytes   int    `json:"weight_bytes"`
	PeakBytes     int    `json:"peak_bytes"` // weights and live activations
	CapacityBytes *int   `json:"capacity_bytes"`

	SentBytes        int     `json:"sent_bytes"`
	ReceivedBytes    int     `json:"received_bytes"`
	EstimatedSeconds float64 `json:"estimated_seconds"` // of one run, with its transfers
}

// Stage is one file that runs on one device.
type Stage struct {
	File    string `json:"file"`
	Device  int    `json:"device"`
	Nodes   int    `json:"nodes"`
	Inputs  []Port `json:"inputs"`
	Outputs []Port `json:"outputs"`
}

// Rewrite is a set of the source's nodes that were cut together.
type Rewrite struct {
	Pass  string    `json:"pass"`
	Nodes []CutNode `json:"nodes"`
	Parts []Part    `json:"parts"`
}

// CutNode is a node of the source, and the loop of it that was cut.
type CutNode struct {
	Name     string `json:"name"`
	Operator string `json:"operator"`
	Along    string `json:"along"`
}

// Part is a device's share of a rewrite, in equal steps of its loop.
type Part struct {
	Device int `json:"device"`
	Steps  int `json:"steps"`
}

// Decoder is a CTC beam search of the source, and how it is carried out.
type Decoder struct {
	Node    string               `json:"node"`
	Lowered bool                 `json:"lowered"`
	Plan    partition.SearchPlan `json:"plan"`
}

// Declined is an operator that a pass is for, and why it stays whole.
type Declined struct {
	Pass     string `json:"pass"`
	Node     string `json:"node"`
	Operator string `json:"operator"`
	Reason   string `json:"reason"`
}

// NewPort describes a value of a type.
func NewPort(name string, t ir.Type) Port {
	if t.Kind != ir.Tensor {
		return Port{Name: name, Type: t.String()}
	}
	port := Port{Name: name, Type: t.DType.String()}
	if t.Shape != nil {
		port.Shape = make([]any, len(t.Shape))
	}
	for i, d := range t.Shape {
		if n, ok := d.Int(); ok {
			port.Shape[i] = n
		} else if d != ir.Unknown {
			port.Shape[i] = d.String()
		}
	}
	return port
}

// Ports describes values as they are declared.
func Ports(values []*ir.Value) []Port {
	ports := make([]Port, len(values))
	for i, v := range values {
		ports[i] = NewPort(v.Name, v.Type)
	}
	return ports
}

// Signature gives the type and shape, as in float32[batch,768].
func (p Port) Signature() string {
	if p.Shape == nil {
		return p.Type
	}
	shape := make(ir.Shape, len(p.Shape))
	for i, d := range p.Shape {
		switch d := d.(type) {
		case int:
			shape[i] = ir.Const(d)
		case float64: // as read from JSON
			shape[i] = ir.Const(int(d))
		case string:
			shape[i] = ir.Symbol(d)
		default:
			shape[i] = ir.Unknown
		}
	}
	return p.Type + shape.String()
}

// Files lists every file of the folder.
func (m *Manifest) Files() []string {
	files := []string{manifestFile, ReportFile, m.Model}
	for _, s := range m.Stages {
		files = append(files, s.File)
	}
	for _, d := range m.Devices {
		if d.Data != "" {
			files = append(files, d.Data)
		}
	}
	return files
}

// ReadManifest reads the manifest of the split folder dir.
func ReadManifest(dir string) (*Manifest, error) {
	path := filepath.Join(dir, manifestFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a split folder: it has no %s", dir, manifestFile)
	} else if err != nil {
		return nil, err
	}
	m, err := parseManifest(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func parseManifest(data []byte) (*Manifest, error) {
	var m Manifest
	err := json.Unmarshal(data, &m)
	switch {
	case m.Format > Format:
		return nil, fmt.Errorf("it has format %d, and this onnxsplit reads up to %d; upgrade onnxsplit", m.Format, Format)
	case err != nil:
		return nil, fmt.Errorf("not a manifest of onnxsplit: %w", err)
	case m.Format < 1 || len(m.Stages) == 0:
		return nil, errors.New("not a manifest of onnxsplit: it lacks a format or stages")
	}
	for _, file := range m.Files() {
		if !filepath.IsLocal(file) {
			return nil, fmt.Errorf("it names %q, which is not a file of its folder", file)
		}
	}
	return &m, nil
}

// Write writes the manifest into dir.
func (m *Manifest) Write(dir string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", " ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(m); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, manifestFile), text.Bytes(), 0o666)
}
