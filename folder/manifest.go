// Package folder reads and writes split folders: the rewritten model, its stages, each device's
// weights, and the manifest that describes them.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/jsonfile"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/partition/target"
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

// Plan says what a split was planned for, and how good it is.
type Plan struct {
	partition.Quality
	Target target.Target `json:"target"`

	// MeasuredTimes says that the times of nodes come from a profile, not from the target's speeds.
	MeasuredTimes bool `json:"measured_times"`

	// WeightsOnly says that the weights were spread with no regard for the peak, because an output is
	// larger than all of them and no memory limit was given.
	WeightsOnly bool `json:"weights_only,omitempty"`

	TrafficBytes int `json:"traffic_bytes"`

	// Assumed lists the sizes that do not follow from those of the inputs.
	Assumed []partition.Assumption `json:"assumed"`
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

// CountOn returns how many stages a device has, and how many nodes in all.
func (m *Manifest) CountOn(device int) (stages, nodes int) {
	for _, s := range m.Stages {
		if s.Device == device {
			stages, nodes = stages+1, nodes+s.Nodes
		}
	}
	return stages, nodes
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
	err := jsonfile.Unmarshal(data, &m)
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

// ReadLayout reads the layout from a manifest, or from that of a split folder.
func ReadLayout(path string) (*partition.Layout, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, manifestFile)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var m struct{ Layout *partition.Layout }
	if err := jsonfile.Unmarshal(data, &m); err != nil {
		return nil, fmt.Errorf("%s: %w; give the %s of an earlier split", path, err, manifestFile)
	}
	if m.Layout == nil {
		return nil, fmt.Errorf("%s holds no plan; give the %s of an earlier split", path, manifestFile)
	}
	return m.Layout, nil
}

// Write writes the manifest into dir.
func (m *Manifest) Write(dir string) error {
	return jsonfile.Write(filepath.Join(dir, manifestFile), m)
}
