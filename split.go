package onnxsplit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// MaxDevices is the most devices that a model is split over.
const MaxDevices = partition.MaxDevices

// SplitOptions say how Split splits. One of Devices, Memory and Target is enough.
type SplitOptions struct {
	// Devices is how many there are. Zero means the fewest that fit the memory.
	Devices int

	// Target is a preset such as "cpu" or "h100", or a target file. Memory, as in "900MiB", is that of each
	// device, and overrides the target's. With neither there is no limit.
	Target, Memory string

	// MaxTensor, as in "128MiB", is the size to which larger weights are cut, on one device too.
	MaxTensor string

	// Goal is "memory", which is the default, "throughput" or "latency". Costs is the path of a Profile,
	// whose times replace the target's estimates.
	Goal, Costs string

	// Pins, each PATTERN=DEVICE, put nodes on devices. Cuts name values that must pass between devices.
	Pins, Cuts []string

	// State, each IN=OUT, names inputs whose places outputs take in the next run, beside those that the graph
	// and the usual names show. A * stands for the same text on both sides.
	State []string

	// Plan is the manifest of an earlier split of the same network, whose layout is kept.
	Plan string

	// Annotate is "popart" or "onnx", to tell those where the nodes of model.onnx run.
	Annotate string

	// Passes is "auto", which is the default, "none", or names with commas between them.
	Passes string

	// Freeze treats weights that are also inputs of the model as constants, so that they can be split.
	Freeze bool

	// Inputs are input sets: .npz files, test_data_set folders, or a NAME=FILE.npy each. The plan holds at
	// the shapes of each, and the check runs them. Without any, the check generates its own.
	Inputs []string

	// Dims and Shapes give sizes to plan for, by the name of a dimension or of an input. Each input set
	// supplies those that they leave open. The result keeps its symbolic dimensions, unless it is Static.
	Dims   map[string]int
	Shapes map[string][]int

	// Scenarios are several such sets of sizes. Dims and Shapes then hold in each.
	Scenarios []Scenario

	// Context and Prompt give a decoder's scenarios without naming its dimensions: the last token of a
	// sequence of Context tokens, and a first run on Prompt tokens. Zero leaves that scenario out.
	Context, Prompt int

	// Static writes the sizes, of which there must be one set, into the files, and folds the arithmetic on them.
	Static bool

	// Block, such as "32x16", replaces the block shape that the pass block-sparse would choose.
	// MemoryCycleRatio, from 0 to 1, is how much memory counts beside work when it deals blocks to
	// devices; nil stands for 0.2.
	Block            string
	MemoryCycleRatio *float64

	// CTCDecode, if not nil, appends a decoder to the source. CTCSortGroups overrides the number of
	// groups in each stage of any decoder's sort, which changes no result.
	CTCDecode     *CTCDecode
	CTCSortGroups []int

	NoVerify bool // write the folder without checking it
	DryRun   bool // only plan

	// Progress, if not nil, is told of each phase, and of the bytes written so far. total is 0 in a phase that has
	// no such measure. "checking" is what is left of the check after the writing. Calls come from any goroutine, one at a time.
	Progress func(phase string, done, total int)

	// Note, if not nil, is told of what was done unasked or left undone, such as converting an input's type.
	Note func(text string)
}

// PhaseFinishing is the last phase of a split. Until it begins, the destination is untouched.
const PhaseFinishing = "finishing"

// ErrDifferent and ErrUndecided say that the check did not show a split to be equal to its source.
// They come with the manifest, whose Check has the details.
var (
	ErrDifferent = errors.New("the split differs from its source")
	ErrUndecided = errors.New("the check could not show that the split is equal to its source")
)

// Split splits the model at path, writes the split folder dir, and checks it against the model. On
// any error dir stays as it was. path may be the folder of an export, whose tokenizer and configuration
// files are then carried over. Several models in it are split together.
func Split(ctx context.Context, path, dir string, options SplitOptions) (_ *folder.Manifest, err error) {
	s := &splitting{SplitOptions: options}
	if isFolder(path) {
		if s.exported, err = readExported(path); err != nil {
			return nil, err
		}
		if path = s.exported.models[0]; len(s.exported.models) > 1 {
			s.note("splitting together " + strings.Join(s.exported.models, ", "))
			return (&together{splitting: *s}).splitPaths(ctx, s.exported.models, dir)
		}
	}
	model, err := onnxio.Load(path)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	if !options.DryRun {
		var reader sync.WaitGroup
		reader.Go(func() { keepIfSmall(model.Files, !options.NoVerify) })
		defer reader.Wait()
	}
	return s.splitModel(ctx, model, dir)
}

// Up to these sizes a source is read while it is planned, and then stays in memory. Each weight of a larger
// one is mapped only while it is read. That costs as much as copying it, and a check that runs the model reads it again.
const keptBytes, keptBytesIfChecked = 128 << 20, 1 << 30

func keepIfSmall(files []*tensor.File, checked bool) {
	total := 0
	for _, f := range files {
		total += len(f.Bytes())
	}
	if total <= keptBytes || checked && total <= min(keptBytesIfChecked, tensor.MemoryLimit()/4) {
		for _, f := range files {
			f.Keep()
		}
	}
}

// SplitModel is Split for a model in memory, which it leaves as it is. Its nodes must be in order; see ir.Graph.Sort.
func SplitModel(ctx context.Context, model *ir.Model, dir string, options SplitOptions) (*folder.Manifest, error) {
	if err := model.Graph.Verify(); err != nil {
		return nil, fmt.Errorf("the model is not valid: %w", err)
	}
	return (&splitting{SplitOptions: options}).splitModel(ctx, model, dir)
}

func (s *splitting) splitModel(ctx context.Context, model *ir.Model, dir string) (*folder.Manifest, error) {
	s.source = model.WithGraph(model.Graph)
	s.source.Files = model.Files
	manifest, err := reading(func() (*folder.Manifest, error) { return s.split(ctx, dir) }, model)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err() // whatever it went on to cause
	}
	return manifest, err
}

// splitting is one call of SplitModel.
type splitting struct {
	SplitOptions
	source *ir.Model
	feeds  []Feed
	asked  []Scenario
	style  folder.Annotation

	exported   *exported // nil unless the source came as a folder
	companions []string  // the files to carry over from it
}

func (s *splitting) note(text string) {
	if s.Note != nil {
		s.Note(text)
	}
}

func (s *splitting) progress(phase string, done, total int) {
	if s.Progress != nil {
		s.Progress(phase, done, total)
	}
}

func (s *splitting) split(ctx context.Context, dir string) (*folder.Manifest, error) {
	if err := s.editSource(); err != nil {
		return nil, err
	}
	var err error
	if s.asked, err = s.askedScenarios(); err != nil {
		return nil, err
	}
	if s.feeds, err = readFeeds(s.source.Graph, s.Inputs, s.Note); err != nil {
		return nil, err
	}
	return s.into(ctx, dir, s)
}

// subject is what is split: one model, or several together.
type subject interface {
	sources() []*ir.Model
	plan(context.Context) (*folder.Contents, error)
	check(ctx context.Context, contents *folder.Contents, dir string, m *folder.Manifest) (*compare.Report, error)
}

func (s *splitting) sources() []*ir.Model { return []*ir.Model{s.source} }

// into plans, and unless it is a dry run writes the folder dir.
func (s *splitting) into(ctx context.Context, dir string, what subject) (_ *folder.Manifest, err error) {
	if s.companions, err = s.exported.companions(s.note); err != nil {
		return nil, err
	}
	var draft *folder.Draft
	if !s.DryRun {
		if draft, err = folder.NewDraft(dir, slices.Concat(append(each(what.sources(), pathsOf), s.companions)...)); err != nil {
			return nil, err
		}
		discard := func() { _ = draft.Discard() } // the next run removes what is left
		defer discard()
		defer context.AfterFunc(ctx, discard)() // one kernel may take long to return
	}
	contents, err := what.plan(ctx)
	if err != nil {
		return nil, err
	}
	if !s.DryRun {
		err = s.write(ctx, what, contents, draft)
	}
	return contents.Manifest, err
}

// editSource applies the options that change what the split must equal, to a copy of the graph.
func (s *splitting) editSource() error {
	if !s.Freeze && s.CTCDecode == nil {
		return nil
	}
	s.source.Graph = s.source.Graph.Clone()
	if s.Freeze {
		freeze(s.source.Graph)
	}
	if s.CTCDecode != nil {
		return s.CTCDecode.appendTo(s.source)
	}
	return nil
}

func pathsOf(model *ir.Model) (paths []string) {
	for _, f := range model.Files {
		paths = append(paths, f.Path)
	}
	return paths
}

// freeze makes constants of the weights that a caller could override.
func freeze(g *ir.Graph) {
	g.Inputs = slices.DeleteFunc(g.Inputs, func(v *ir.Value) bool { return v.Overridable })
	for _, v := range g.Initializers {
		v.Overridable = false
	}
}
