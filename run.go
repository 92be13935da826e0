package onnxsplit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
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
	Repeat  int // how often to run; 0 means once

	// Note, if not nil, is told of inputs that were converted to the model's element types.
	Note func(text string)

	// Progress, if not nil, is told of each phase as it begins, and of the repeats that are done. total is 0
	// in a phase that has no such measure.
	Progress func(phase string, done, total int)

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
	if options.Threads < 0 || options.Repeat < 0 {
		return nil, errors.New("--threads and --repeat cannot be negative")
	}
	options.Output, options.Profile = outfile.Resolve(options.Output), outfile.Resolve(options.Profile)
	if options.Output != "" && filepath.Clean(options.Output) == filepath.Clean(options.Profile) {
		return nil, fmt.Errorf("-o and --profile both name %s", options.Output)
	}
	if options.Progress == nil {
		options.Progress = func(string, int, int) {}
	}
	options.Progress("loading", 0, 0)
	path = pickModel(path, "", options.Inputs)
	model, err := openIntact(path)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	return reading(func() (*RunResult, error) { return run(ctx, model, path, options) }, model.Model)
}

func run(ctx context.Context, model opened, path string, options RunOptions) (*RunResult, error) {
	g := model.Graph
	outputs, times := options.destinations(model.Model)
	if err := cmp.Or(outputs.check(), times.check()); err != nil {
		return nil, err
	}
	settings, warmUps := runtime.Options{Threads: options.Threads, Prepare: options.Repeat > 1, Reassociate: true}, 0
	var profile *Profile
	if options.Profile != "" {
		model.Model = model.WithGraph(transform.Prepare(model.WithGraph(g))) // with the nodes that a split plans for
		profile = newProfile(model.Graph)
		settings.Prepare, settings.Trace, warmUps = true, profile.trace, 1
	}
	program, err := model.compile(settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	feed, err := options.feed(g)
	if err != nil {
		return nil, err
	}
	result := &RunResult{}
	runs := warmUps + max(options.Repeat, 1)
	for i := range runs {
		if i > 0 {
			options.Progress("repeating", i, runs)
		} else {
			options.Progress("running", 0, 0)
		}
		program.Recycle(result.Values)
		start := time.Now()
		if result.Values, err = program.Run(ctx, feed); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		result.Seconds = append(result.Seconds, time.Since(start).Seconds())
	}
	result.Seconds = result.Seconds[warmUps:]
	for i, v := range g.Outputs {
		result.Outputs = append(result.Outputs, folder.NewPort(v.Name, ir.TypeOf(result.Values[i])))
	}
	if err := times.write(ctx, func(path string) error { return profile.write(path, feed) }); err != nil {
		return nil, err
	}
	return result, outputs.write(ctx, func(path string) error {
		if !isArchive(options.Output) {
			return onnxio.WriteTestData(path, "output", g.Outputs, result.Values)
		}
		arrays := make([]onnxio.Named, len(g.Outputs))
		for i, v := range g.Outputs {
			arrays[i] = onnxio.Named{Name: v.Name, Value: result.Values[i]}
		}
		return onnxio.WriteNPZ(path, arrays)
	})
}

// feed reads the one set of inputs, which is nil for a model that needs none.
func (o RunOptions) feed(g *ir.Graph) (Feed, error) {
	feeds, err := readFeeds(g, o.Inputs, o.Note)
	switch required := g.Required(); {
	case err != nil:
		return nil, err
	case len(feeds) > 1:
		return nil, fmt.Errorf("run takes one set of inputs, and --inputs gives %d", len(feeds))
	case len(feeds) == 1:
		return feeds[0], nil
	case len(required) > 0:
		return nil, fmt.Errorf("input %q, a %v, is missing; give the model's inputs with --inputs FILE", required[0].Name, required[0].Type)
	}
	return nil, nil
}

func (o RunOptions) destinations(model *ir.Model) (outputs, profile destination) {
	sources := sourcesOf(o.Inputs, model)
	outputs = destination{flag: "-o", path: o.Output, sources: sources, earlier: onnxio.WroteNPZ}
	if !isArchive(o.Output) {
		// Outputs beside their inputs are a test's golden ones.
		outputs.members, outputs.earlier = "output_[0-9]*.pb", func(file string) bool {
			return digits.ReplaceAllString(filepath.Base(file), "") == "output_.pb" && !hasTestData(o.Output, "input")
		}
	}
	return outputs, destination{flag: "--profile", path: o.Profile, sources: sources, earlier: isProfile}
}
