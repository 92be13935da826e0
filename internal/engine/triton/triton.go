// Package triton writes a split folder as a model repository for NVIDIA's Triton Inference Server: a model for
// each stage, pinned to its device, and an ensemble that has the source's inputs and outputs.
package triton

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/onnxio"
)

// Backend is the part of Triton that runs the stages.
type Backend string

const (
	// ONNXRuntime is in NVIDIA's containers. Values stay on the GPUs.
	ONNXRuntime Backend = "onnxruntime"

	// Python runs the package onnxruntime, in a process for each stage. Values pass through the host.
	Python Backend = "python"
)

// Options say how Export writes a repository. The zero value will do.
type Options struct {
	Backend Backend // ONNXRuntime by default
	Name    string  // of the ensemble, "model" by default; the stages' names begin with it

	// GPUs has the GPU of each device. By default that is the device's number.
	GPUs []int

	// CPU puts all stages on the CPU. That is the default for a plan for the target cpu.
	CPU bool

	// Note, if not nil, is told where the repository differs from the folder.
	Note func(text string)
}

// Repository describes what Export wrote.
type Repository struct {
	Ensemble string  `json:"ensemble"`
	Backend  Backend `json:"backend"`
	Stages   []Stage `json:"stages"`
}

// Stage is a model of the repository.
type Stage struct {
	Name string `json:"name"`
	GPU  *int   `json:"gpu"` // nil for the CPU
}

// namePattern keeps a name usable as that of a folder, and in a URL.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

func (o *Options) complete(m *folder.Manifest) error {
	o.Backend, o.Name = cmp.Or(o.Backend, ONNXRuntime), cmp.Or(o.Name, "model")
	switch {
	case o.Backend != ONNXRuntime && o.Backend != Python:
		return fmt.Errorf("there is no backend %q; give %s or %s", o.Backend, ONNXRuntime, Python)
	case !namePattern.MatchString(o.Name):
		return fmt.Errorf("%q cannot name a model; begin with a letter or a digit, and use those, _, . and -", o.Name)
	case o.CPU && o.GPUs != nil:
		return errors.New("give --gpus or --cpu, not both")
	case o.GPUs != nil && (len(o.GPUs) != len(m.Devices) || slices.ContainsFunc(o.GPUs, func(gpu int) bool { return gpu < 0 })):
		return fmt.Errorf("--gpus is %v; give the number of a GPU for each of the %d devices", o.GPUs, len(m.Devices))
	}
	o.CPU = o.CPU || o.GPUs == nil && m.Plan != nil && m.Plan.Target.Name == "cpu"
	if o.Note == nil {
		o.Note = func(string) {}
	}
	return nil
}

func (o *Options) gpuOf(device int) *int {
	switch {
	case o.CPU || device == folder.Host:
		return nil
	case o.GPUs != nil:
		return &o.GPUs[device]
	}
	return &device
}

// Export writes the models of f into the repository dir, whose other models stay. An earlier export of the
// same name is replaced, unless it was edited. The stages' graphs in f are changed to suit Triton.
func Export(ctx context.Context, f *folder.Folder, dir string, options Options) (*Repository, error) {
	if err := options.complete(f.Manifest); err != nil {
		return nil, err
	}
	e, err := newEnsemble(f, options)
	if err != nil {
		return nil, err
	}
	result, names := &Repository{Ensemble: e.Name, Backend: e.Backend}, []string{e.Name}
	for _, s := range e.steps {
		result.Stages, names = append(result.Stages, s.Stage), append(names, s.Name)
	}
	if _, err := replaced(dir, names); err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	var sources []string
	for _, file := range f.Chained.Files {
		sources = append(sources, file.Path)
	}
	return result, outfile.Publish(ctx, dir, sources, func(draft string) error {
		if err := e.write(ctx, f, draft); err != nil {
			return err
		}
		return makeWay(ctx, draft, dir, names)
	})
}

//go:embed model.py
var pythonModel []byte

const (
	configFile = "config.pbtxt"
	version    = "1"
)

// write gives each stage a data file with just its weights. Triton loads and copies each model's folder by
// itself, and ONNX Runtime follows no link out of one.
func (e *ensemble) write(ctx context.Context, f *folder.Folder, dir string) error {
	start := func(name, config string) error {
		if err := os.MkdirAll(filepath.Join(dir, name, version), 0o777); err != nil {
			return err
		}
		return outfile.Write(filepath.Join(dir, name, configFile), []byte(config))
	}
	for _, s := range e.steps {
		files, data := filepath.Join(dir, s.Name, version), &onnxio.DataFile{Name: "model.onnx.data"}
		err := start(s.Name, e.stageConfig(s, f.Manifest.SessionOptions))
		if data.Add(s.graph); err == nil && data.Size() > 0 {
			err = data.Write(ctx, files, nil)
		}
		if err == nil && e.Backend == Python {
			err = outfile.Write(filepath.Join(files, "model.py"), pythonModel)
		}
		if err != nil {
			return err
		}
		model := f.Whole.WithGraph(s.graph)
		model.Functions = s.graph.CalledFunctions()
		if err := onnxio.Write(model, filepath.Join(files, "model.onnx"), data); err != nil {
			return err
		}
	}
	for _, file := range f.Chained.Files {
		if err := file.Changed(); err != nil {
			return err
		}
	}
	return start(e.Name, e.config())
}
