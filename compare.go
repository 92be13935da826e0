package onnxsplit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/internal/report"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// CompareOptions adjust Compare. The zero value generates inputs, and allows rounding only.
type CompareOptions struct {
	compare.Options

	// Inputs become Sets: .npz files, test_data_set folders, folders of either, or a NAME=FILE.npy each.
	Inputs []string

	// Repro is a new or empty folder. If the models part at a node, it gets the folders a and b, each
	// with that side's nodes as model.onnx, and their inputs and result as test_data_set_0. Otherwise a
	// note says why not. It implies Rank.
	Repro string

	// Report, if not empty, is the path of an HTML page to write, whatever the verdict. It implies Trace.
	Report string

	// Note, if not nil, is told of inputs that were converted to the model's element types.
	Note func(text string)
}

// Compare decides whether b computes what a does. Each is a model or a split folder, and b may be
// saved outputs: an .npz file, a test_data_set folder, which brings its inputs, or a folder of either.
// Two sides of .npz files are compared as they are. That the sides differ is a verdict, not an error.
func Compare(ctx context.Context, a, b string, options CompareOptions) (*compare.Report, error) {
	if extension := strings.ToLower(filepath.Ext(options.Report)); options.Report != "" && extension != ".html" && extension != ".htm" {
		return nil, fmt.Errorf("--report: %s does not end in .html", options.Report) // it may be a model, given by mistake
	}
	options.Repro, options.Report = outfile.Resolve(options.Repro), outfile.Resolve(options.Report)
	if options.Threads < 0 {
		return nil, errors.New("--threads cannot be negative")
	}
	if entries, err := os.ReadDir(options.Repro); len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("--save-repro: %s is not an empty folder", options.Repro)
	}
	options.Trace, options.Rank = options.Trace || options.Report != "", options.Rank || options.Repro != ""
	a, b = pickModel(a, b, options.Inputs), pickModel(b, a, options.Inputs)
	c := &comparison{ctx: ctx, a: a, b: b, options: options}
	defer c.close()
	judge, err := c.prepare()
	if err != nil {
		return nil, err
	}
	sources := sourcesOf(slices.Concat(options.Inputs, []string{a, b}), c.models...)
	page := destination{flag: "--report", path: options.Report, sources: sources, earlier: report.IsComparison}
	if err := page.check(); err != nil {
		return nil, err
	}
	result, err := reading(func() (*compare.Report, error) {
		result, err := judge()
		if err != nil {
			return nil, err
		}
		return result, c.saveRepro(destination{flag: "--save-repro", path: options.Repro, sources: sources, members: "*"}, result)
	}, c.models...)
	if err != nil {
		return nil, err
	}
	return result, page.write(ctx, func(path string) error { return report.WriteComparison(path, a, b, result) })
}

// comparison is one call of Compare.
type comparison struct {
	ctx     context.Context
	a, b    string
	options CompareOptions
	models  []*ir.Model // that are open

	first, second *ir.Model // the forms that the verdict is about, unless a side is saved outputs
}

func (c *comparison) open(path string) (opened, error) {
	o, err := open(path)
	if err == nil {
		c.models = append(c.models, o.Model)
	}
	return o, err
}

func (c *comparison) close() {
	for _, model := range c.models {
		_ = model.Close() // it was only read
	}
}

// prepare opens both sides and finds the inputs. It returns what compares them.
func (c *comparison) prepare() (judge func() (*compare.Report, error), err error) {
	a, err := modelAt(c.a) // an export's folder may hold sample inputs too
	if err != nil {
		return nil, err
	}
	savedA, errA := savedAt(a)
	savedB, errB := savedAt(c.b)
	switch {
	case errA != nil || errB != nil:
		return nil, cmp.Or(errA, errB)
	case savedA != nil && (savedB == nil || !isArchive(savedA[0])):
		return nil, fmt.Errorf("%s holds saved outputs; give the model first", c.a)
	case savedA != nil:
		return func() (*compare.Report, error) { return c.compareArchives(savedA, savedB) }, nil
	}
	first, err := c.open(c.a)
	if err != nil {
		return nil, err
	}
	inputs := c.options.Inputs
	if len(inputs)+len(c.options.Sets)+len(c.options.Feeds) == 0 && savedB != nil && hasTestData(savedB[0], "input") {
		inputs = savedB
	}
	sets, err := streamInputs(first.Graph, inputs, c.options.Note)
	if err != nil {
		return nil, err
	}
	c.options.Sets = append(sets, c.options.Sets...)
	if savedB != nil {
		return func() (*compare.Report, error) {
			return first.judge(func(form *ir.Model) (*compare.Report, error) { return c.compareSaved(form.Graph, savedB) })
		}, nil
	}
	second, err := c.open(c.b)
	return func() (*compare.Report, error) { return c.compareForms(first, second) }, err
}

// compareForms compares each form of one side with each of the other. A split folder has two.
func (c *comparison) compareForms(first, second opened) (*compare.Report, error) {
	report, err := first.judge(func(a *ir.Model) (*compare.Report, error) {
		return second.judge(func(b *ir.Model) (*compare.Report, error) {
			c.first, c.second = a, b
			return compare.Graphs(c.ctx, a.Graph, b.Graph, c.options.Options)
		})
	})
	if err == nil {
		report.Files(cmp.Or(first.whole, first.Model), cmp.Or(second.whole, second.Model))
	}
	return report, err
}

func (c *comparison) compareSaved(g *ir.Graph, saved []string) (*compare.Report, error) {
	options := c.options.Options
	if len(options.Sets)+len(options.Feeds) == 0 && len(g.Required()) == 0 {
		options.Feeds = make([]Feed, len(saved))
	}
	switch given := len(options.Sets) + len(options.Feeds); {
	case given != 1 && len(saved) == 1:
		return nil, fmt.Errorf("%s holds the outputs of one set of inputs; give that set with --inputs", c.b)
	case given != len(saved):
		return nil, fmt.Errorf("%s holds the outputs of %d sets of inputs, and --inputs gives %d", c.b, len(saved), given)
	}
	place := make(map[string]int, len(saved))
	for i, path := range saved {
		place[filepath.Base(path)] = i
	}
	for i, set := range options.Sets { // they are paired in order, which their names must not belie
		if name := filepath.Base(set.Name); filepath.Base(saved[i]) != name && filepath.Base(saved[place[name]]) == name {
			return nil, fmt.Errorf("%s would be paired with %s, and not with its namesake; give both folders the same sets", set.Name, saved[i])
		}
	}
	return compare.SavedSets(c.ctx, g, streamSaved(saved, g.Outputs), options)
}

// compareArchives treats the first side's archives as the inputs of a model that hands them on.
func (c *comparison) compareArchives(a, b []string) (*compare.Report, error) {
	if len(c.options.Inputs) > 0 {
		return nil, errors.New("--inputs: both sides are saved outputs, so there is no model to run")
	} else if len(a) != len(b) {
		return nil, fmt.Errorf("%s holds %d sets of outputs, and %s holds %d", c.a, len(a), c.b, len(b))
	}
	arrays, err := onnxio.ReadNPZ(a[0])
	if err != nil {
		return nil, err
	}
	g, options := &ir.Graph{}, c.options.Options
	for _, array := range arrays {
		t := ir.TypeOf(array.Value)
		if len(a) > 1 {
			t.Shape = nil // each set has sizes of its own
		}
		g.Outputs = append(g.Outputs, g.AddInput(array.Name, t))
	}
	options.Sets, options.Feeds = streamSaved(a, nil), nil
	return compare.SavedSets(c.ctx, g, streamSaved(b, g.Outputs), options)
}

// saveRepro writes the diverging nodes if that was asked for, or else says in a note why it cannot.
func (c *comparison) saveRepro(to destination, r *compare.Report) error {
	var repro *compare.Repro
	if r.Divergence != nil {
		repro, r.Divergence.Repro = r.Divergence.Repro, nil // its weights go with the models
	}
	if to.path == "" {
		return nil
	} else if repro == nil {
		r.Notes = append(r.Notes, fmt.Sprintf("nothing was saved in %s, as %s", to.path, c.whyNoRepro(r)))
		return nil
	}
	r.Notes = append(r.Notes, "the diverging nodes were saved in "+to.path)
	return to.write(c.ctx, func(dir string) error {
		return errors.Join(
			saveCase(c.ctx, filepath.Join(dir, "a"), c.first.WithGraph(repro.A), repro.Inputs, repro.ResultA),
			saveCase(c.ctx, filepath.Join(dir, "b"), c.second.WithGraph(repro.B), repro.InputsB, repro.ResultB))
	})
}

func (c *comparison) whyNoRepro(r *compare.Report) string {
	switch {
	case c.second == nil:
		return "saved outputs have no nodes"
	case r.Verdict == compare.Equal:
		return "no node was found to differ"
	case r.Divergence != nil:
		return "no operands were found on which the changed node differs"
	case len(r.Outputs) == 0:
		return "the models were not run"
	}
	return "no single node differs beyond rounding on the same operands"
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
