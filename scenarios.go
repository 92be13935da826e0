package onnxsplit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	goruntime "runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/base/shell"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Scenario is one set of sizes that a plan must hold for, by the name of a dimension or of an input.
type Scenario struct {
	Dims   map[string]int
	Shapes map[string][]int
}

func (s Scenario) isEmpty() bool { return len(s.Dims)+len(s.Shapes) == 0 }

// askedScenarios returns each of the options' scenarios, with the sizes that hold in all of them. If no
// size is given, that is one empty scenario.
func (o SplitOptions) askedScenarios() ([]Scenario, error) {
	if len(o.Scenarios) == 0 {
		return []Scenario{{o.Dims, o.Shapes}}, nil
	}
	asked := make([]Scenario, len(o.Scenarios))
	for i, own := range o.Scenarios {
		dims, dimErr := union(o.Dims, own.Dims, func(a, b int) bool { return a == b })
		shapes, shapeErr := union(o.Shapes, own.Shapes, slices.Equal)
		if err := cmp.Or(dimErr, shapeErr); err != nil {
			return nil, fmt.Errorf("scenario %d: %w", i+1, err)
		}
		asked[i] = Scenario{dims, shapes}
	}
	return asked, nil
}

func union[V any](shared, own map[string]V, equal func(a, b V) bool) (map[string]V, error) {
	all := map[string]V{}
	maps.Copy(all, shared)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if size, ok := shared[name]; ok && !equal(size, own[name]) {
			return nil, fmt.Errorf("it gives %q as %v, and all scenarios have %v", name, own[name], size)
		}
		all[name] = own[name]
	}
	return all, nil
}

// sizing is a scenario on its way to the planner. What it leaves open comes from feed, or else is chosen.
type sizing struct {
	Scenario
	feed Feed
	step *decodingStep // of --context or --prompt

	facts   *ops.Facts
	assumed []partition.Assumption
	cases   []*sizing // itself, once for each way in which the model's Ifs can go
}

// sizings lists the scenarios, so that no given size is ignored: the asked ones, completed by each input
// set in turn, and then each input set as it is. recorded stands in if there are none of either.
func (s *splitting) sizings(g *ir.Graph, steps []*decodingStep, recorded map[string][]int) (all []*sizing) {
	for _, asked := range s.asked {
		for _, step := range steps {
			if len(s.feeds) == 0 {
				all = append(all, &sizing{Scenario: asked, step: step})
			} else if !asked.isEmpty() || step != nil {
				for _, feed := range s.feeds {
					all = append(all, &sizing{Scenario: asked, step: step, feed: feed})
				}
			}
		}
	}
	for _, feed := range s.feeds {
		all = append(all, &sizing{feed: feed})
	}
	if len(s.feeds) == 0 && len(all) == 1 && !all[0].isGiven() && len(recorded) > 0 {
		if _, _, err := compare.Sizes(g, nil, recorded, nil); err == nil {
			all[0].Shapes = recorded
		}
	}
	return all
}

// size adds to the request the facts of each scenario, and those at the shapes of profile, which may be
// nil. They are worked out side by side. recorded are the shapes to take if the caller gave none.
func (s *splitting) size(ctx context.Context, r *partition.Request, recorded map[string][]int, profile *Profile) ([]partition.Assumption, error) {
	d := newDecoder(r.Graph, r.State)
	steps, err := d.steps(s.Context, s.Prompt, s.Note)
	if err != nil {
		return nil, err
	}
	scenarios := s.sizings(r.Graph, steps, recorded)
	all := scenarios
	if profile != nil {
		all = append(slices.Clip(all), &sizing{Scenario: Scenario{Shapes: profile.Shapes}})
	}
	failures := make([]error, len(all))
	var group errgroup.Group
	group.SetLimit(goruntime.GOMAXPROCS(0))
	for i, z := range all {
		exact := (r.Target.Memory != nil || s.Static) && i < len(scenarios)
		group.Go(func() error {
			failures[i] = tensor.Guard(func() error { return z.infer(ctx, d, exact) })
			return nil
		})
	}
	_ = group.Wait()
	if err := cmp.Or(failures[:len(scenarios)]...); err != nil {
		return nil, err
	}
	if profile != nil {
		if r.Profiled = all[len(scenarios)].facts; failures[len(scenarios)] != nil && s.Note != nil {
			s.Note(fmt.Sprintf("the times of %s are not scaled, as its shapes do not suit the model: %v", s.Costs, failures[len(scenarios)]))
		}
	}
	var assumed []partition.Assumption
	listed := map[partition.Assumption]bool{}
	for _, z := range slices.Concat(each(scenarios, func(z *sizing) []*sizing { return z.cases })...) {
		if slices.ContainsFunc(r.Scenarios, func(other *ops.Facts) bool { return sameShapes(r.Graph, z.facts, other) }) {
			continue
		}
		r.Scenarios = append(r.Scenarios, z.facts)
		for _, a := range z.assumed {
			if !listed[a] {
				listed[a], assumed = true, append(assumed, a)
			}
		}
	}
	r.Sized = r.Scenarios[0]
	return assumed, nil
}

// sameShapes looks past the inputs, as the content of one may be a count on which other shapes depend.
func sameShapes(g *ir.Graph, a, b *ops.Facts) bool {
	same := func(v *ir.Value) bool { return v == nil || slices.Equal(a.Of(v).Shape, b.Of(v).Shape) }
	differs := func(v *ir.Value) bool { return !same(v) }
	if slices.ContainsFunc(g.Inputs, differs) {
		return false
	}
	for n := range g.AllNodes() {
		if slices.ContainsFunc(n.Outputs(), differs) {
			return false
		}
	}
	return true
}

// infer works out the shapes of g's values. With exact, no size may be left to choose.
func (z *sizing) infer(ctx context.Context, d *decoder, exact bool) error {
	g := d.g
	dims, inputs, chosen, err := d.size(z)
	if err != nil && z.isGiven() {
		return fmt.Errorf("at %s: %w", z.describe(g), err)
	} else if err != nil {
		return err
	}
	if exact {
		if err := mustBeSized(g, inputs, chosen, z.step == nil && d.hasCache()); err != nil {
			return err
		}
	}
	if z.isEmpty() && z.step == nil {
		adoptConditions(g, inputs, z.feed)
	}
	for _, inputs := range partition.Cases(g, inputs) {
		one := *z
		if err := one.inferCase(ctx, d, dims, inputs, chosen); err != nil {
			return err
		}
		z.facts, z.cases = cmp.Or(z.facts, one.facts), append(z.cases, &one)
	}
	return nil
}

// adoptConditions gives each input that is one truth value the content that it has in a feed.
func adoptConditions(g *ir.Graph, inputs map[string]ops.Fact, feed Feed) {
	for _, v := range g.Required() {
		if t, ok := feed[v.Name].(*tensor.Tensor); ok && t.DType() == tensor.Bool && t.Len() == 1 {
			inputs[v.Name] = ops.FactOf(t)
		}
	}
}

// inferCase is infer once the inputs' shapes and the conditions are settled.
func (z *sizing) inferCase(ctx context.Context, d *decoder, dims map[string]int, inputs map[string]ops.Fact, chosen map[string]int) error {
	g := d.g
	facts, assumed, err := partition.Size(g, inputs, func(open []*ir.Value) map[*ir.Value]ir.Type {
		return observe(ctx, g, inputs, z.feed, open)
	})
	z.facts, z.assumed = facts, assumed
	if !z.isGiven() {
		return err
	}
	if err == nil {
		err = z.checkLookups(ctx, g, dims, inputs, chosen)
	}
	if err == nil && z.step != nil {
		err = d.checkPositions(ctx, inputs, z.step)
	}
	if err != nil {
		return fmt.Errorf("the model refuses %s: %w", z.describe(g), err)
	}
	return nil
}

func (z *sizing) isGiven() bool { return !z.isEmpty() || z.feed != nil || z.step != nil }

// checkLookups looks for a position past its table. Only the given sizes are to blame for one, so the
// chosen ones get a second chance as 1, and assumed ones are left open.
func (z *sizing) checkLookups(ctx context.Context, g *ir.Graph, dims map[string]int, inputs map[string]ops.Fact, chosen map[string]int) (err error) {
	facts := z.facts
	if len(z.assumed) > 0 {
		if facts, err = ops.Infer(g, inputs); err != nil {
			return err
		}
	}
	if err = lookupsHold(ctx, g, facts); err == nil || len(chosen) == 0 {
		return err
	}
	least := map[string]int{}
	for name := range chosen {
		least[name] = 1
	}
	maps.Copy(least, dims)
	if inputs, _, failed := compare.Sizes(g, least, z.Shapes, z.feed); failed == nil {
		if facts, failed := ops.Infer(g, inputs); failed == nil {
			return lookupsHold(ctx, g, facts)
		}
	}
	return err
}

// describe names the sizes of the scenario, for a message.
func (z *sizing) describe(g *ir.Graph) string {
	const listed = 6
	var sizes []string
	if z.step != nil {
		sizes = append(sizes, z.step.String())
	}
	for _, name := range slices.Sorted(maps.Keys(z.Dims)) {
		sizes = append(sizes, fmt.Sprintf("%s=%d", name, z.Dims[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(z.Shapes)) {
		sizes = append(sizes, name+ir.ShapeOf(z.Shapes[name]...).String())
	}
	for _, v := range g.Inputs {
		if value := z.feed[v.Name]; value != nil && z.Shapes[v.Name] == nil {
			sizes = append(sizes, v.Name+ir.TypeOf(value).Shape.String()+" of --inputs")
		}
	}
	if len(sizes) > listed {
		sizes = append(sizes[:listed], fmt.Sprintf("and %d more", len(sizes)-listed))
	}
	return "the sizes " + strings.Join(sizes, ", ")
}

// openSizes is the error of dimensions that were left to choose, with sizes that the model accepts for them.
type openSizes struct {
	chosen    map[string]int
	isDecoder bool
}

func (e *openSizes) Error() string {
	names, others := slices.Sorted(maps.Keys(e.chosen)), "--shape or --inputs"
	flags := each(names, func(name string) string { return "--dim " + shell.Word(fmt.Sprintf("%s=%d", name, e.chosen[name])) })
	if e.isDecoder {
		others = "--context and --prompt, " + others
	}
	return fmt.Sprintf("this split depends on the open dimensions %q; give their sizes, as in %s or with %s", names, strings.Join(flags, " "), others)
}

// mustBeSized refuses sizes that were left to choose, since a fit at those would mean nothing.
func mustBeSized(g *ir.Graph, inputs map[string]ops.Fact, chosen map[string]int, isDecoder bool) error {
	if len(chosen) > 0 {
		return &openSizes{chosen, isDecoder}
	}
	for _, v := range g.Required() {
		if _, ok := inputs[v.Name]; !ok {
			return fmt.Errorf("this split depends on the shape of input %q; give --shape or --inputs", v.Name)
		}
	}
	return nil
}

// observe runs g to see the types of some values: on feed if that has the shapes to cost at, and
// otherwise on generated inputs. Those that a failed run does not reach are left to be guessed.
func observe(ctx context.Context, g *ir.Graph, inputs map[string]ops.Fact, feed Feed, values []*ir.Value) map[*ir.Value]ir.Type {
	seen := map[*ir.Value]ir.Type{}
	program, err := runtime.Compile(g, runtime.Options{Watch: values, Observe: func(v *ir.Value, value tensor.Value) error {
		seen[v] = ir.TypeOf(value)
		return nil
	}})
	differs := func(v *ir.Value) bool {
		given, _ := feed[v.Name].(*tensor.Tensor)
		otherCase := given != nil && inputs[v.Name].Value != nil && !given.Identical(inputs[v.Name].Value)
		return feed[v.Name] == nil || otherCase || !slices.Equal(ir.TypeOf(feed[v.Name]).Shape, inputs[v.Name].Shape)
	}
	if err == nil && slices.ContainsFunc(g.Required(), differs) {
		feed, err = compare.Generate(ctx, g, inputs)
	}
	if err == nil {
		_, _ = program.Run(ctx, feed)
	}
	return seen
}
