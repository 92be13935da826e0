package onnxsplit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// RunOptions say what Run runs on, and where its results go.
type RunOptions struct {
	// Inputs make one input set: an .npz file, a test_data_set folder, or a NAME=FILE.npy each.
	Inputs []string

	// Output is an .npz file, or else a folder for output_K.pb. If it is empty, nothing is written.
	Output string

	Threads int // 0 means one for each processor
	Repeat  int // how often to compute it all; 0 means once

	// Note, if not nil, is told of inputs that were converted to the model's element types.
	Note func(text string)

	// Profile, if not empty, is the file to write a Profile to. One more run comes first, to warm up.
	Profile string
}

// RunResult is what Run computed.
type RunResult struct {
	Outputs []folder.Port  `json:"outputs"`
	Values  []tensor.Value `json:"-"`       // one for each of Outputs
	Seconds []float64      `json:"seconds"` // of each repeat, without loading
}

// Run computes the outputs of a model or a split folder.
func Run(ctx context.Context, path string, options RunOptions) (*RunResult, error) {
	model, err := open(path)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	for _, written := range []string{options.Output, options.Profile} {
		if err := mayWrite(written, model.Model, options.Inputs); err != nil {
			return nil, err
		}
	}
	return reading(func() (*RunResult, error) { return run(ctx, model.Model, path, options) }, model.Model)
}

// mayWrite refuses a path that would replace a file that a run reads.
func mayWrite(path string, model *ir.Model, inputs []string) error {
	targets, read := []string{path}, pathsOf(model)
	if entries, err := os.ReadDir(path); err == nil {
		targets = nil
		for _, entry := range entries {
			if matched, _ := filepath.Match("output_*.pb", entry.Name()); matched {
				targets = append(targets, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, input := range inputs {
		_, file, _ := cutName(model.Graph, input)
		read = append(read, input, file)
	}
	for _, target := range targets {
		old, _ := os.Stat(target)
		for _, file := range read {
			if info, err := os.Stat(file); err == nil && os.SameFile(old, info) {
				return fmt.Errorf("writing %s would destroy %s, which the run reads; choose another name", target, file)
			}
		}
	}
	return nil
}

func run(ctx context.Context, model *ir.Model, path string, options RunOptions) (*RunResult, error) {
	g := model.Graph
	settings, warmUps := runtime.Options{Threads: options.Threads, Prepare: options.Repeat > 1, Reassociate: true}, 0
	var profile *Profile
	if options.Profile != "" {
		profile = newProfile(transform.Prepare(model.WithGraph(g))) // with the nodes that a split plans for
		settings.Prepare, settings.Trace, warmUps = true, profile.trace, 1
	}
	program, err := runtime.Compile(g, settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	feeds, err := readFeeds(g, options.Inputs, options.Note)
	if err != nil {
		return nil, err
	}
	if len(feeds) > 1 {
		return nil, fmt.Errorf("run takes one set of inputs, and --inputs gives %d", len(feeds))
	}
	feeds = append(feeds, nil) // a model may need none
	result := &RunResult{}
	for range warmUps + max(options.Repeat, 1) {
		program.Recycle(result.Values)
		start := time.Now()
		if result.Values, err = program.Run(ctx, feeds[0]); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		result.Seconds = append(result.Seconds, time.Since(start).Seconds())
	}
	if result.Seconds = result.Seconds[warmUps:]; profile != nil {
		if err := profile.write(options.Profile, feeds[0]); err != nil {
			return nil, err
		}
	}
	for i, v := range g.Outputs {
		result.Outputs = append(result.Outputs, folder.NewPort(v.Name, ir.TypeOf(result.Values[i])))
	}
	return result, writeOutputs(options.Output, g.Outputs, result.Values)
}

func writeOutputs(path string, declared []*ir.Value, values []tensor.Value) error {
	if path == "" {
		return nil
	}
	if strings.EqualFold(filepath.Ext(path), ".npz") {
		arrays := make([]onnxio.Named, len(values))
		for i, v := range declared {
			arrays[i] = onnxio.Named{Name: v.Name, Value: values[i]}
		}
		return onnxio.WriteNPZ(path, arrays)
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	return onnxio.WriteTestData(path, "output", declared, values)
}
