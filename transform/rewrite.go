package transform

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// rewriter builds the new graph, step by step.
type rewriter struct {
	Placed
	source partition.Request
	plan   *partition.Plan

	b       *ir.Builder
	device  int   // of the nodes that b adds
	derives bool  // whether they compute from weights alone
	err     error // the first that inferring a new node gave

	given  map[*ir.Value]*ir.Value // the copies of the source's inputs and weights
	values map[*program.Buffer]*ir.Value

	// namesake is, of the whole copies of a source value, the one that has its name.
	namesake map[*ir.Value]*program.Buffer
	named    map[*ir.Value]bool

	absorbed map[*ir.Value]bool // transposed weights, whose readers are to read them as they are stored
	fusible  []*ir.Node         // the products that invite a wrong fusion

	sized map[string]*ir.Value // the lists of sizes that the host has worked out

	sparseState
}

// rewrite lowers the program of a plan that was made for the request.
func rewrite(source partition.Request, plan *partition.Plan) (*Placed, error) {
	r := newRewriter(source, plan)
	for _, step := range plan.Program.Steps {
		r.lower(step)
	}
	for _, b := range plan.Program.Outputs {
		r.Graph.Outputs = append(r.Graph.Outputs, r.value(b))
	}
	r.lowerState()
	r.preventWrongFusions()
	r.Graph.Prune()
	r.Graph.MakeNamesUnique()
	if err := cmp.Or(r.err, r.Graph.Verify()); err != nil {
		return nil, fmt.Errorf("rewriting made an invalid graph, which is a fault of onnxsplit: %w", err)
	}
	return &r.Placed, nil
}

// newRewriter starts a graph with the source's inputs and initializers.
func newRewriter(source partition.Request, plan *partition.Plan) *rewriter {
	g, steps := source.Graph, len(plan.Program.Steps)
	if source.Scenarios == nil {
		source.Scenarios = []*ops.Facts{source.Sized}
	}
	c := ir.NewCopier(cmp.Or(g.Name, "graph"))
	c.Interface(g)
	r := &rewriter{
		Placed: Placed{
			Graph: c.To, Device: make(map[*ir.Node]int, steps), Facts: source.Facts.ForCopy(),
			Reductions: slices.Clone(plan.Program.Reductions), isDerivation: map[*ir.Node]bool{},
		},
		source: source, plan: plan, given: c.Map, values: make(map[*program.Buffer]*ir.Value, steps),
		namesake: make(map[*ir.Value]*program.Buffer, len(g.Nodes)), named: make(map[*ir.Value]bool, steps), absorbed: map[*ir.Value]bool{},
		sized: map[string]*ir.Value{},
	}
	for _, scenario := range source.Scenarios {
		r.Scenarios = append(r.Scenarios, scenario.ForCopy())
	}
	r.b = &ir.Builder{Graph: c.To, Opset: source.Opset, Names: g.ValueNames(), Added: r.added}
	maps.Copy(r.b.Names, source.Taken)
	for v, copied := range c.Map {
		r.inheritFacts(copied, v)
	}
	for _, b := range plan.Program.Outputs {
		r.namesake[b.Value] = b
	}
	for _, n := range g.Nodes {
		if n.Domain == "" {
			r.b.Opset = n.Opset
		}
	}
	r.opset = r.b.Opset
	r.prepareSparse()
	return r
}

// lower adds the nodes of a step.
func (r *rewriter) lower(s *program.Step) {
	r.derives = s.Derivation
	var results []*ir.Value
	switch _, isProduct := r.products[s.Node]; {
	case s.Node == nil:
		results = []*ir.Value{r.reshard(s)}
	case isProduct || r.isCarried(s.Node):
		results = r.lowerSparse(s)
	case s.Kind == program.Run:
		results = r.run(s)
	case s.Kind == program.ShapeOf:
		results = []*ir.Value{r.shapeOfPart(s)}
	case s.Cut.Factor.Combine == ops.Reduce && s.Tile != nil:
		results = []*ir.Value{r.lowerStatistics(s)}
	case s.Cut.Factor.Combine == ops.Reduce:
		results = r.lowerReduction(s)
	case s.Cut.Factor.Combine == ops.Select:
		results = []*ir.Value{r.lowerRows(s)}
	case s.Cut.Factor.Combine == ops.Sum && s.Node.Is("QLinearMatMul"):
		results = []*ir.Value{r.lowerQuantizedSum(s)}
	default:
		results = r.part(s)
	}
	for i, v := range results {
		if i < len(s.Out) && s.Out[i] != nil {
			r.bind(s.Out[i], v)
			r.noteBatch(s, s.Out[i], v)
		}
	}
}

// noteBatch adds the length of a tile along a first axis to Placed.batches, if no declaration could name it yet.
func (r *rewriter) noteBatch(s *program.Step, b *program.Buffer, v *ir.Value) {
	if shape := r.Facts.Of(v).Shape; s.Tile != nil && s.Tile.Axis == 0 && b.IsEvident() && len(shape) > 0 {
		if d := shape[0]; d != ir.Unknown && r.Facts.Declarable(v).Shape[0] == ir.Unknown && !slices.Contains(r.batches, d) {
			r.batches = append(r.batches, d)
		}
	}
}

// lowerState finds the values that the pieces of state became.
func (r *rewriter) lowerState() {
	for _, s := range r.plan.Program.State {
		s.Pieces = slices.Clone(s.Pieces)
		for i := range s.Pieces {
			piece := &s.Pieces[i]
			piece.In, piece.Out = &program.Buffer{Value: r.value(piece.In)}, &program.Buffer{Value: r.value(piece.Out)}
		}
		r.State = append(r.State, s)
	}
}

// bind makes v the value of a buffer. A value that has a name of the source is the same as in the source,
// and the check relies on that.
func (r *rewriter) bind(b *program.Buffer, v *ir.Value) {
	r.values[b] = v
	if !b.Whole || r.named[v] {
		return
	}
	source, namesake := b.Value, cmp.Or(r.namesake[b.Value], b)
	r.named[v] = true
	switch {
	case r.hidden[source]:
		v.Name = r.b.Names.Fresh(source.Name + "/blocks")
		v.Declare(source.Type)
	case namesake == b:
		r.namesake[source] = b
		v.Name, v.Type, v.Opaque = source.Name, source.Type, source.Opaque
	default:
		v.Name = r.b.Names.Fresh(fmt.Sprintf("%s/device%d", source.Name, b.Maker.Device))
	}
}

// value returns the value of a buffer. An omitted one is nil.
func (r *rewriter) value(b *program.Buffer) *ir.Value {
	switch {
	case b == nil:
		return nil
	case b.Maker == nil && b.Sharding == nil:
		return r.given[b.Value]
	case b.Maker == nil && r.values[b] == nil:
		r.values[b] = r.shard(b.Value, b.Sharding, b.Part)
	}
	return r.values[b]
}

func (r *rewriter) valuesOf(buffers []*program.Buffer) []*ir.Value {
	values := make([]*ir.Value, len(buffers))
	for i, b := range buffers {
		values[i] = r.value(b)
	}
	return values
}

// wholeIn returns the buffer in which a step has all of a source value, or nil.
func wholeIn(s *program.Step, v *ir.Value) *program.Buffer {
	at := slices.IndexFunc(s.In, func(b *program.Buffer) bool { return b != nil && b.Whole && b.Value == v })
	if at < 0 {
		return nil
	}
	return s.In[at]
}

// on returns the builder, set to add nodes to a device under a scope.
func (r *rewriter) on(device int, scope string) *ir.Builder {
	r.device, r.b.Scope = device, scope
	return r.b
}

// at returns the builder, set to add the nodes of a step.
func (r *rewriter) at(s *program.Step) *ir.Builder {
	switch s.Kind {
	case program.Part, program.Exponentiate, program.Normalize, program.Summarize, program.Deviate, program.Standardize:
		return r.on(s.Device, partName(s.Node.Label(), s.Part))
	}
	return r.on(s.Device, s.Node.Label())
}

func partName(name string, part int) string { return fmt.Sprintf("%s/part%d", name, part) }

func (r *rewriter) fail(reason string) { r.err = cmp.Or(r.err, errors.New(reason)) }

// added gives a new node its device, and infers its results.
func (r *rewriter) added(n *ir.Node) {
	r.place(n)
	r.err = cmp.Or(r.err, r.Facts.Update(n))
	for _, scenario := range r.Scenarios {
		r.err = cmp.Or(r.err, scenario.Update(n))
	}
}

func (r *rewriter) place(n *ir.Node) {
	if r.Device[n] = r.device; r.derives {
		r.isDerivation[n] = true
	}
}

// inheritFacts gives a plain copy of a value what is known of the original, which spares inferring it again.
func (r *rewriter) inheritFacts(copied, v *ir.Value) {
	r.Facts.Set(copied, r.source.Facts.Of(v))
	for i, scenario := range r.Scenarios {
		scenario.Set(copied, r.source.Scenarios[i].Of(v))
	}
}

// deviceOf returns where a computed value of the new graph is made.
func (r *rewriter) deviceOf(v *ir.Value) int { return r.Device[v.Producer()] }
