// Package folder reads and writes split folders: the rewritten model, its stages, each device's
// weights, and the manifest that describes them.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/base/jsonfile"
)

// Format is the version of the folders that this package writes. It reads the earlier ones too.
const Format = 2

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

	// Scenarios gives the inputs at each set of shapes that the plan holds for, and CostedAt at the one
	// with the highest peak.
	Scenarios [][]Port `json:"scenarios"`
	CostedAt  []Port   `json:"costed_at"`

	Plan *Plan `json:"plan"`

	// SessionOptions is nil if there is no memory limit. A runtime's own defaults are then the fastest.
	SessionOptions *SessionOptions `json:"session_options,omitempty"`

	Devices []Device `json:"devices"`
	Stages  []Stage  `json:"stages"` // in an order in which they can run

	// State lists the inputs whose places outputs take in the next run.
	State []State `json:"state"`

	// Flows is the traffic between devices, by the stages' positions in Stages.
	Flows []Flow `json:"flows"`

	Rewrites   []Rewrite       `json:"rewrites"`
	Declined   []Declined      `json:"declined"`
	Shards     []Shard         `json:"shards"`
	Reductions []Reduction     `json:"reductions"`
	Sparse     []SparseProduct `json:"block_sparse,omitempty"`
	Decoders   []Decoder       `json:"decoders,omitempty"`

	// Models has, if several were split together, the file of each one's own manifest by its name, and Parts has
	// those manifests. This one then has no model and no stages, and its devices count all models.
	Models map[string]string    `json:"models,omitempty"`
	Parts  map[string]*Manifest `json:"-"`

	// Files has the models and the data files by name, once they are written.
	Files map[string]Digest `json:"files,omitempty"`

	// Carried has the files that came with the source, such as its tokenizer, as they were written.
	Carried map[string]Digest `json:"carried,omitempty"`

	// Check is nil if the folder was not checked. It is the document that compare prints.
	Check *compare.Report `json:"check"`

	// Layout is what it takes to split another checkpoint alike.
	Layout *Layout `json:"layout"`
}

// Device is what one device holds.
type Device struct {
	ID            int    `json:"id"`
	Data          string `json:"data,omitempty"` // the file of its weights, if it has large ones
	WeightBytes   int    `json:"weight_bytes"`
	StateBytes    int    `json:"state_bytes,omitempty"` // at its full size
	PeakBytes     int    `json:"peak_bytes"`            // weights, state and live activations
	CapacityBytes *int   `json:"capacity_bytes"`

	SentBytes        int     `json:"sent_bytes"`
	ReceivedBytes    int     `json:"received_bytes"`
	EstimatedSeconds float64 `json:"estimated_seconds"` // of one run, with its transfers
}

// CountOn returns how many stages a device has, and how many nodes in all.
func (m *Manifest) CountOn(device int) (stages, nodes int) {
	for _, part := range m.Each() {
		for _, s := range part.Stages {
			if s.Device == device {
				stages, nodes = stages+1, nodes+s.Nodes
			}
		}
	}
	return stages, nodes
}

// Paths lists every file of the folder.
func (m *Manifest) Paths() []string {
	own := m.modelsAndData()
	if len(m.Models) > 0 {
		own = m.pathsOfModels()
	}
	return slices.Concat([]string{m.prefix() + manifestFile, m.Report()}, own, slices.Sorted(maps.Keys(m.Carried)))
}

func (m *Manifest) modelsAndData() []string {
	files := []string{m.Model}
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

// ReadManifest reads the manifest of a split folder, with those of its models, or the manifest at path.
func ReadManifest(path string) (*Manifest, error) {
	dir, file := locate(path)
	m, err := readManifest(dir, file)
	if err == nil && len(m.Models) > 0 {
		m.readParts(dir)
	}
	return m, err
}

func readManifest(dir, file string) (*Manifest, error) {
	path := filepath.Join(dir, file)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && file == manifestFile {
		if entries, _ := os.ReadDir(dir); slices.ContainsFunc(entries, isDraft) {
			return nil, fmt.Errorf("%s has no %s yet, as a split is writing to it or was killed", dir, manifestFile)
		}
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
		return nil, tooNew(m.Format)
	case err != nil:
		return nil, fmt.Errorf("not a manifest of onnxsplit: %w", err)
	case m.Format < 1 || len(m.Stages)+len(m.Models) == 0:
		return nil, errors.New("not a manifest of onnxsplit: it lacks a format or stages")
	}
	if m.Scenarios == nil { // as in format 1, which has one
		m.Scenarios = [][]Port{m.CostedAt}
	}
	if err := m.checkReferences(); err != nil {
		return nil, err
	}
	return &m, nil
}

func tooNew(format int) error {
	return fmt.Errorf("it has format %d, and this onnxsplit reads up to %d; upgrade onnxsplit", format, Format)
}

// checkReferences refuses a manifest that points outside its folder, or outside its own lists.
func (m *Manifest) checkReferences() error {
	for _, file := range m.Paths() {
		if !filepath.IsLocal(file) {
			return fmt.Errorf("it names %q, which is not a file of its folder", file)
		}
	}
	if described := m.modelsAndData(); len(m.Files) > 0 && len(m.Models) == 0 {
		slices.Sort(described)
		if !slices.Equal(slices.Compact(described), slices.Sorted(maps.Keys(m.Files))) {
			return errors.New(`its "files" are not those of its model, stages and devices; split again, or delete "files" to go without the check`)
		}
	}
	for _, s := range m.Stages {
		if s.Device >= len(m.Devices) {
			return fmt.Errorf("it puts %s on device %d, and has %d devices", s.File, s.Device, len(m.Devices))
		}
	}
	for i, d := range m.Devices {
		if d.ID != i {
			return fmt.Errorf("it lists device %d in the place of device %d", d.ID, i)
		}
	}
	for _, s := range m.State {
		for _, piece := range s.Pieces {
			if piece.Device < 0 || piece.Device >= len(m.Devices) {
				return fmt.Errorf("it keeps %s on device %d, and has %d devices", piece.Input, piece.Device, len(m.Devices))
			}
		}
	}
	for _, f := range m.Flows {
		if min(f.From, f.To) < 0 || max(f.From, f.To) >= len(m.Stages) {
			return fmt.Errorf("it has a flow from stage %d to %d, and %d stages", f.From, f.To, len(m.Stages))
		}
	}
	return nil
}

// Write writes the manifest into dir, with its Parts.
func (m *Manifest) Write(dir string) error {
	for _, part := range m.Parts {
		if err := part.Write(dir); err != nil {
			return err
		}
	}
	return jsonfile.Write(filepath.Join(dir, m.prefix()+manifestFile), m)
}
