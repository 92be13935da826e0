package onnxsplit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// SplitTogether is Split for several models that share the devices, such as an encoder and its decoders. Weights with
// the same bytes are stored once, and a device's memory holds for all models together. The manifest's Parts are those
// of the models, by the stems of their files, or by their folders where stems are alike.
//
// A size, a state or an input set goes to each model that has it. With "NAME:" before it, a size or a state goes to
// that model alone. Pins and cuts always name nodes and values so.
func SplitTogether(ctx context.Context, paths []string, dir string, options SplitOptions) (*folder.Manifest, error) {
	switch {
	case len(paths) == 0:
		return nil, errors.New("give at least one model")
	case len(paths) == 1:
		return Split(ctx, paths[0], dir, options)
	}
	return (&together{splitting: splitting{SplitOptions: options}}).splitPaths(ctx, paths, dir)
}

func (t *together) splitPaths(ctx context.Context, paths []string, dir string) (*folder.Manifest, error) {
	if t.Costs != "" || t.CTCDecode != nil {
		return nil, errors.New("--costs and --ctc-decode are for one model")
	}
	paths = slices.Clone(paths)
	for i := range paths {
		var err error
		if paths[i], err = modelAt(paths[i]); err != nil {
			return nil, err
		}
		model, err := onnxio.Load(paths[i])
		if err != nil {
			return nil, err
		}
		defer model.Close()
		t.models = append(t.models, &splitting{SplitOptions: t.SplitOptions, source: model})
	}
	var err error
	if t.names, err = modelNames(paths); err != nil {
		return nil, err
	}
	manifest, err := reading(func() (*folder.Manifest, error) { return t.split(ctx, dir) }, t.sources()...)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err() // whatever it went on to cause
	}
	return manifest, err
}

// together is one call of SplitTogether. Its own splitting has the options as they were given, and no source.
type together struct {
	splitting
	names  []string
	models []*splitting
}

func (t *together) sources() []*ir.Model {
	return each(t.models, func(s *splitting) *ir.Model { return s.source })
}

func stemOf(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

func folderOf(path string) string {
	absolute, _ := filepath.Abs(path) // without a working directory the file could not have been read
	return filepath.Base(filepath.Dir(absolute))
}

// modelNames returns the stems of the paths. Where several have one, as the parts of a diffusion pipeline do, those
// take the names of their folders. Names differ by more than case, since files are named after them.
func modelNames(paths []string) ([]string, error) {
	names := each(paths, stemOf)
	twinOf := func(names []string, i int) int {
		for k, other := range names {
			if k != i && strings.EqualFold(other, names[i]) {
				return k
			}
		}
		return -1
	}
	for i, stems := 0, slices.Clone(names); i < len(names); i++ {
		if twinOf(stems, i) >= 0 || names[i] == "" {
			names[i] = folderOf(paths[i])
		}
	}
	for i, name := range names {
		if twin := twinOf(names, i); twin >= 0 {
			return nil, fmt.Errorf("%s and %s would both be named %q; give each model once, under a name of its own", paths[i], paths[twin], name)
		} else if !filepath.IsLocal(name + ".onnx") {
			return nil, fmt.Errorf("%s: no file can be named after it; rename it", paths[i])
		}
	}
	return names, nil
}

// each does some work for each model, and says in an error which one it is about.
func (t *together) each(work func(i int, s *splitting) error) error {
	for i, s := range t.models {
		if err := work(i, s); err != nil {
			return fmt.Errorf("%s: %w", t.names[i], err)
		}
	}
	return nil
}

func (t *together) split(ctx context.Context, dir string) (*folder.Manifest, error) {
	for i, s := range t.models {
		if s.Note != nil {
			s.Note = func(text string) { t.Note(t.names[i] + ": " + text) }
		}
	}
	if err := t.each(func(_ int, s *splitting) error { return s.editSource() }); err != nil {
		return nil, err
	}
	if err := cmp.Or(t.dealSizes(), t.dealInputs(), t.dealState()); err != nil {
		return nil, err
	}
	t.dealSteps()
	return t.into(ctx, dir, t)
}

func (t *together) plan(ctx context.Context) (*folder.Contents, error) {
	t.progress("planning", 0, 0)
	joint, assumed, err := t.join(ctx)
	if err != nil {
		return nil, err
	}
	result, err := transform.SplitTogether(ctx, joint)
	if err != nil {
		return nil, err
	}
	var parts []*folder.Contents
	for i, s := range t.models {
		parts = append(parts, s.layOut(joint.Models[i], result.Models[i], assumed[i]))
	}
	contents := folder.Join(t.names, parts)
	describePlan(contents.Manifest, joint.Request, result.Plan, nil)
	contents.Manifest.Layout = storedLayout(partition.NewLayout(joint.Request, result.Plan))
	return contents, t.carry(contents, t.sources(), each(parts, func(c *folder.Contents) string { return c.Manifest.Model }))
}

// join makes the request of each model, and of those the joint one, which alone has the pins, the cuts and the layout.
func (t *together) join(ctx context.Context) (*partition.Joint, [][]partition.Assumption, error) {
	requests, assumed := make([]partition.Request, len(t.models)), make([][]partition.Assumption, len(t.models))
	if err := t.each(func(i int, s *splitting) (err error) {
		requests[i], err = s.prepare(ctx)
		return err
	}); err != nil {
		return nil, nil, err
	}
	shared := requests[0]
	shared.Graph = &ir.Graph{}
	recorded, _, err := t.readEarlier(&shared)
	if err != nil {
		return nil, nil, err
	}
	for i := range requests {
		r := &requests[i]
		if r.Pins, r.Cuts = nil, nil; shared.Layout != nil {
			t.adoptLayout(i, r, shared.Layout)
		}
	}
	open := make([]openSizes, len(t.models))
	if err := t.each(func(i int, s *splitting) (err error) {
		assumed[i], err = s.infer(ctx, &requests[i], ownOf(recorded, t.names[i]), nil)
		if own, ok := errors.AsType[*openSizes](err); ok {
			open[i], err = *own, nil
		}
		return err
	}); err != nil {
		return nil, nil, err
	}
	if all := t.joinSizes(open); len(all.chosen) > 0 {
		return nil, nil, all
	}
	joint := partition.Join(t.names, requests)
	joint.Pins, joint.Cuts, joint.Layout = shared.Pins, shared.Cuts, shared.Layout
	return joint, assumed, nil
}

// joinSizes names what all models leave open at once. A size has its model's prefix if another model would get it
// too, and has not chosen the same.
func (t *together) joinSizes(open []openSizes) *openSizes {
	all := &openSizes{chosen: map[string]int{}}
	for i, own := range open {
		all.isDecoder = all.isDecoder || own.isDecoder
		for name, size := range own.chosen {
			key := name
			for k, s := range t.models {
				if open[k].chosen[name] != size && compare.CheckSizes(s.source.Graph, map[string]int{name: size}, nil) == nil {
					key = partition.Prefix(t.names[i]) + name
				}
			}
			all.chosen[key] = size
		}
	}
	return all
}

// adoptLayout gives a model's request the state and the blocks of a joint layout.
func (t *together) adoptLayout(model int, r *partition.Request, joint *partition.Layout) {
	var own partition.Layout
	for _, names := range joint.State {
		if prefix := partition.Prefix(t.names[model]); strings.HasPrefix(names[0], prefix) {
			own.State = append(own.State, [2]string{strings.TrimPrefix(names[0], prefix), strings.TrimPrefix(names[1], prefix)})
		}
	}
	r.State = own.StateOf(r.Graph)
	blocks, _ := sparse.ParseOptions(joint.Block, joint.MemoryCycleRatio) // the planner refuses a damaged layout
	r.Sparse.Block, r.Sparse.MemoryCycleRatio = blocks.Block, blocks.MemoryCycleRatio
}

// ownOf returns the entries whose keys have a model's prefix, without that.
func ownOf[V any](entries map[string]V, model string) map[string]V {
	own := map[string]V{}
	for key, value := range entries {
		if name, ok := strings.CutPrefix(key, partition.Prefix(model)); ok {
			own[name] = value
		}
	}
	return own
}

// dealSizes gives each model the sizes that it has a use for. One that no model has is an error.
func (t *together) dealSizes() error {
	asked, err := t.askedScenarios()
	if err != nil {
		return err
	}
	for _, scenario := range asked {
		dims, dimErr := deal(t, scenario.Dims, func(g *ir.Graph, name string, size int) error {
			return compare.CheckSizes(g, map[string]int{name: size}, nil)
		})
		shapes, shapeErr := deal(t, scenario.Shapes, func(g *ir.Graph, name string, shape []int) error {
			return compare.CheckSizes(g, nil, map[string][]int{name: shape})
		})
		if err := cmp.Or(dimErr, shapeErr); err != nil {
			return err
		}
		for i, s := range t.models {
			s.asked = append(s.asked, Scenario{dims[i], shapes[i]})
		}
	}
	return nil
}

// deal returns for each model the entries that it accepts, and those that have its prefix.
func deal[V any](t *together, entries map[string]V, accepts func(g *ir.Graph, key string, value V) error) ([]map[string]V, error) {
	dealt, named := each(t.models, func(*splitting) map[string]V { return map[string]V{} }), map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		for _, name := range t.names {
			named[key] = named[key] || strings.HasPrefix(key, partition.Prefix(name))
		}
		var refusals []error
		for i, s := range t.models {
			own, isOwn := strings.CutPrefix(key, partition.Prefix(t.names[i]))
			if named[key] && !isOwn {
				continue
			}
			if err := accepts(s.source.Graph, own, entries[key]); err != nil {
				refusals = append(refusals, fmt.Errorf("%s: %w", t.names[i], err))
			} else if _, given := dealt[i][own]; isOwn || !given {
				dealt[i][own] = entries[key]
			}
		}
		if len(refusals) == len(t.models) || named[key] && len(refusals) > 0 {
			return nil, refusedByAll(refusals)
		}
	}
	return dealt, nil
}

func refusedByAll(refusals []error) error {
	return errors.New(strings.Join(each(refusals, error.Error), "; "))
}

// dealState gives each model the patterns that name some state of its own.
func (t *together) dealState() error {
	patterns := map[string]bool{}
	for _, pattern := range t.State {
		patterns[pattern] = true
	}
	dealt, err := deal(t, patterns, func(g *ir.Graph, pattern string, _ bool) error {
		_, err := partition.FindState(g, []string{pattern})
		return err
	})
	for i := range dealt {
		t.models[i].State = slices.Sorted(maps.Keys(dealt[i]))
	}
	return err
}

// dealSteps leaves --context to the models that have state, if any has. An encoder has a length of its own, and a
// decoder that only starts a cache runs on the prompt.
func (t *together) dealSteps() {
	stateless := slices.DeleteFunc(slices.Clone(t.models), func(s *splitting) bool {
		state, _ := partition.FindState(s.source.Graph, s.State) // dealState has seen any error
		return len(state) > 0
	})
	if len(stateless) == len(t.models) {
		return
	}
	for _, s := range stateless {
		if s.Context = 0; !slices.ContainsFunc(s.source.Graph.Outputs, func(v *ir.Value) bool { return strings.HasPrefix(v.Name, "present") }) {
			s.Prompt = 0
		}
		if t.Context+t.Prompt > 0 && len(s.feeds) == 0 {
			for _, asked := range s.asked {
				oneSample(s.source.Graph, asked)
			}
		}
	}
}

// dealInputs gives each input set to the models whose inputs it has. One that suits none is an error.
func (t *together) dealInputs() error {
	var sets [][]string // the sources of each
	var loose []string
	for _, source := range t.Inputs {
		if isArchive(source) || isFolder(source) {
			sets = append(sets, []string{source})
		} else {
			loose = append(loose, source)
		}
	}
	if loose != nil {
		sets = append(sets, loose)
	}
	for _, sources := range sets {
		var refusals []error
		for i, s := range t.models {
			feeds, err := readOwnFeeds(s.source.Graph, sources, s.Note)
			if s.feeds = append(s.feeds, feeds...); err != nil {
				refusals = append(refusals, fmt.Errorf("%s: %w", t.names[i], err))
			}
		}
		if len(refusals) == len(t.models) {
			return fmt.Errorf("an input set suits no model. %w", refusedByAll(refusals))
		}
	}
	return nil
}

// readOwnFeeds is readFeeds for sets that may have the inputs of other models too.
func readOwnFeeds(g *ir.Graph, sources []string, note func(string)) (feeds []Feed, err error) {
	sets, err := readSets(g, sources)
	if err != nil {
		return nil, err
	}
	for _, set := range sets {
		maps.DeleteFunc(set.Feed, func(name string, _ tensor.Value) bool {
			return !slices.ContainsFunc(g.Inputs, func(v *ir.Value) bool { return v.Name == name })
		})
		if err := set.suit(g, note); err != nil {
			return nil, fmt.Errorf("%s: %w", set.origin, err)
		}
		feeds = append(feeds, set.Feed)
	}
	return feeds, nil
}

// check checks each model, up to the first that is not equal. The verdict on all rests on the weakest basis.
func (t *together) check(ctx context.Context, contents *folder.Contents, dir string, m *folder.Manifest) (*compare.Report, error) {
	all := &compare.Report{Verdict: compare.Equal, Basis: compare.Proof, Summary: fmt.Sprintf("each of the %d models equals its source", len(t.models))}
	for i, s := range t.models {
		part := m.Parts[t.names[i]]
		own, err := s.check(ctx, contents, dir, part)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.names[i], err)
		}
		if part.Check = own; own.Verdict != compare.Equal {
			failed := *own
			failed.Summary = t.names[i] + ": " + own.Summary
			return &failed, nil
		}
		if own.Basis != compare.Proof {
			all.Basis = own.Basis
		}
		all.InputSets, all.Regions = all.InputSets+own.InputSets, all.Regions+own.Regions
		all.SameNodes, all.ChangedNodes = all.SameNodes+own.SameNodes, all.ChangedNodes+own.ChangedNodes
	}
	return all, nil
}
