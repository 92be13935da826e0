package onnxsplit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/report"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// CompareOptions adjust Compare. The zero value generates inputs, and allows rounding only.
type CompareOptions struct {
	compare.Options

	// Inputs are read into Feeds: .npz files, test_data_set folders, or a NAME=FILE.npy each.
	Inputs []string

	// Repro is a new or empty folder. If the models part at a node, it gets the folders a and b, each
	// with that side's nodes as model.onnx, and their inputs and result as test_data_set_0.
	Repro string

	// Report, if not empty, is the path of an HTML page to write, whatever the verdict. It implies Trace.
	Report string

	// Note, if not nil, is told of inputs that were converted to the model's element types.
	Note func(text string)
}

// Compare decides whether b computes what a does. Each is a model or a split folder, and b may be
// saved outputs: an .npz file, or a test_data_set folder, which brings its inputs. Two .npz files are
// compared as they are. That the sides differ is a verdict, not an error.
func Compare(ctx context.Context, a, b string, options CompareOptions) (*compare.Report, error) {
	if options.Report == "" {
		return comparePaths(ctx, a, b, options)
	}
	if extension := strings.ToLower(filepath.Ext(options.Report)); extension != ".html" && extension != ".htm" {
		return nil, fmt.Errorf("--report: %s does not end in .html", options.Report) // it may be a model, given by mistake
	}
	if err := os.MkdirAll(filepath.Dir(options.Report), 0o777); err != nil {
		return nil, err
	}
	options.Trace = true
	result, err := comparePaths(ctx, a, b, options)
	if err != nil {
		return nil, err
	}
	return result, report.WriteComparison(options.Report, a, b, result)
}

func comparePaths(ctx context.Context, a, b string, options CompareOptions) (*compare.Report, error) {
	if entries, err := os.ReadDir(options.Repro); len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("--save-repro: %s is not an empty folder", options.Repro)
	}
	if isArchive(a) && isArchive(b) {
		return compareArchives(ctx, a, b, options.Options)
	}
	if isSaved(a) {
		return nil, fmt.Errorf("%s holds saved outputs; give the model first", a)
	}
	first, err := open(a)
	if err != nil {
		return nil, err
	}
	defer first.Close()
	if len(options.Inputs)+len(options.Feeds) == 0 && hasTestData(b, "input") {
		options.Inputs = []string{b}
	}
	feeds, err := readFeeds(first.Graph, options.Inputs, options.Note)
	if err != nil {
		return nil, err
	}
	options.Feeds = append(feeds, options.Feeds...)
	if isSaved(b) {
		return reading(func() (*compare.Report, error) {
			return first.judge(func(form *ir.Model) (*compare.Report, error) {
				return compareSaved(ctx, form.Graph, b, options.Options)
			})
		}, first.Model)
	}
	second, err := open(b)
	if err != nil {
		return nil, err
	}
	defer second.Close()
	return reading(func() (*compare.Report, error) { return compareForms(ctx, first, second, options) }, first.Model, second.Model)
}

// compareForms compares each form of one side with each of the other. A split folder has two.
func compareForms(ctx context.Context, first, second opened, options CompareOptions) (*compare.Report, error) {
	return first.judge(func(a *ir.Model) (*compare.Report, error) {
		return second.judge(func(b *ir.Model) (*compare.Report, error) { return compareModels(ctx, a, b, options) })
	})
}

// compareModels also saves the diverging nodes, if that was asked for.
func compareModels(ctx context.Context, first, second *ir.Model, options CompareOptions) (*compare.Report, error) {
	report, err := compare.Graphs(ctx, first.Graph, second.Graph, options.Options)
	if err != nil || report.Divergence == nil {
		return report, err
	}
	repro := report.Divergence.Repro
	report.Divergence.Repro = nil // its weights go with the models
	if options.Repro == "" || repro == nil {
		return report, nil
	}
	report.Notes = append(report.Notes, "the diverging nodes were saved in "+options.Repro)
	return report, errors.Join(
		saveCase(ctx, filepath.Join(options.Repro, "a"), first.WithGraph(repro.A), repro.Inputs, repro.ResultA),
		saveCase(ctx, filepath.Join(options.Repro, "b"), second.WithGraph(repro.B), repro.Inputs, repro.ResultB))
}

// isSaved reports whether a path holds saved outputs.
func isSaved(path string) bool { return isArchive(path) || hasTestData(path, "output") }

func isArchive(path string) bool {
	return strings.EqualFold(filepath.Ext(path), ".npz") && !isFolder(path)
}

func hasTestData(path, prefix string) bool {
	_, err := os.Stat(filepath.Join(path, prefix+"_0.pb"))
	return err == nil
}

func compareSaved(ctx context.Context, g *ir.Graph, path string, options compare.Options) (*compare.Report, error) {
	if len(options.Feeds) == 0 && len(g.Required()) == 0 {
		options.Feeds = []Feed{nil}
	}
	if len(options.Feeds) != 1 {
		return nil, fmt.Errorf("%s holds the outputs of one set of inputs; give that set with --inputs", path)
	}
	saved, err := readSaved(path, g.Outputs)
	if err != nil {
		return nil, err
	}
	return compare.Saved(ctx, g, options.Feeds[0], saved, options)
}

func readSaved(path string, outputs []*ir.Value) (Feed, error) {
	if !isArchive(path) {
		arrays, err := onnxio.ReadTestData(path, "output", outputs)
		return byName(arrays), err
	}
	arrays, err := onnxio.ReadNPZ(path)
	saved := byName(arrays)
	for _, v := range outputs {
		// NumPy lacks the types from bfloat16 on, so an archive holds them widened.
		if narrow, exact := convert(saved[v.Name], v.Type); exact && v.Type.DType >= tensor.BFloat16 {
			saved[v.Name] = narrow
		}
	}
	return saved, err
}

// compareArchives treats the first archive as a model that hands its inputs on.
func compareArchives(ctx context.Context, a, b string, options compare.Options) (*compare.Report, error) {
	arrays, err := onnxio.ReadNPZ(a)
	if err != nil {
		return nil, err
	}
	g := &ir.Graph{}
	for _, array := range arrays {
		g.Outputs = append(g.Outputs, g.AddInput(array.Name, ir.TypeOf(array.Value)))
	}
	options.Feeds = []Feed{byName(arrays)}
	return compareSaved(ctx, g, b, options)
}

func byName(values []onnxio.Named) Feed {
	feed := Feed{}
	for _, v := range values {
		feed[v.Name] = v.Value
	}
	return feed
}

// saveCase writes a model with one output in the layout of ONNX's own tests. result may be nil.
func saveCase(ctx context.Context, dir string, model *ir.Model, inputs []tensor.Value, result tensor.Value) error {
	model.IRVersion = max(model.IRVersion, ir.SeparateInitializers)
	data := filepath.Join(dir, "test_data_set_0")
	if err := os.MkdirAll(data, 0o777); err != nil {
		return err
	}
	err := errors.Join(onnxio.Save(ctx, model, filepath.Join(dir, "model.onnx")), onnxio.WriteTestData(data, "input", model.Graph.Inputs, inputs))
	if err != nil || result == nil {
		return err
	}
	return onnxio.WriteTestData(data, "output", model.Graph.Outputs, []tensor.Value{result})
}
