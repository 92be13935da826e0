package infer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/schema"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Facts is what inference found out about the values of a graph and its subgraphs.
type Facts struct {
	of      map[*ir.Value]op.Fact
	assumed map[string]ir.Type    // by the value's name; see Assume
	settled map[*ir.Value]op.Fact // computed values whose content was given
	symbols int                   // how many were made up
	sizes   map[ir.Dim]ir.Dim     // what the given inputs make of the symbols in their declarations
	lacking map[*ir.Node]bool     // nodes that are not implemented, at least for their operands
	repeats op.Repeats
	agreed  bool // see InferAgreed

	forbidden  error // see note
	mismatches []Mismatch
}

// Mismatch is a node that refuses its operands, because two sizes that must be equal are Gap apart.
type Mismatch struct {
	Node *ir.Node
	Gap  int
}

// Mismatches lists those that inference met, in order. One in a branch need not have stopped it.
func (f *Facts) Mismatches() []Mismatch { return f.mismatches }

// Infer works out the types of g's values. Inputs have their declared types, unless given has
// them by name: with constant shapes there, the results are constant too, as far as they do not
// depend on data. Where an operator is not Known, its outputs are believed as declared. The condition
// of an If may be given too, even a computed one.
func Infer(g *ir.Graph, given map[string]op.Fact) (*Facts, error) { return infer(g, given, false) }

// InferAgreed is Infer, but leaves open each size that ONNX's own shape inference gets wrong.
func InferAgreed(g *ir.Graph, given map[string]op.Fact) (*Facts, error) { return infer(g, given, true) }

func infer(g *ir.Graph, given map[string]op.Fact, agreed bool) (*Facts, error) {
	facts := &Facts{
		of:    make(map[*ir.Value]op.Fact, len(g.Nodes)+len(g.Initializers)),
		sizes: map[ir.Dim]ir.Dim{}, settled: map[*ir.Value]op.Fact{}, agreed: agreed,
	}
	inputs := make([]op.Fact, len(g.Inputs))
	for i, v := range g.Inputs {
		inputs[i] = given[v.Name]
		for axis, d := range v.Type.Shape {
			if _, named := d.Name(); named && axis < len(inputs[i].Shape) {
				facts.sizes[d] = inputs[i].Shape[axis]
			}
		}
	}
	for _, n := range g.Nodes {
		if n.Is("If") && n.Input(0).Producer() != nil && given[n.Input(0).Name].Value != nil {
			facts.settled[n.Input(0)] = given[n.Input(0).Name]
		}
	}
	_, err := facts.inferGraph(g, inputs)
	return facts, cmp.Or(facts.forbidden, err)
}

// Of returns what is known of v.
func (f *Facts) Of(v *ir.Value) op.Fact { return f.of[v] }

// Skips reports whether g is a branch that is known not to be taken, or lies in one.
func (f *Facts) Skips(g *ir.Graph) bool {
	n := g.Owner()
	if n == nil {
		return false
	}
	condition := f.of[n.Input(0)].Value
	return n.Is("If") && condition != nil && op.Holds(condition) != (n.Attr("then_branch") == g) || f.Skips(n.Graph())
}

// Declarable returns v's type as a file should declare it. Sizes are numbers, or the names that the
// model gave them, or left open.
func (f *Facts) Declarable(v *ir.Value) ir.Type { return declarable(f.of[v].Type) }

func declarable(t ir.Type) ir.Type {
	t.Shape = slices.Clone(t.Shape)
	for i, d := range t.Shape {
		if name, ok := d.Name(); !d.IsConst() && (!ok || strings.HasPrefix(name, ir.MadeUp)) {
			t.Shape[i] = ir.Unknown
		}
	}
	if t.Elem != nil {
		t.Elem = new(declarable(*t.Elem))
	}
	return t
}

// inferGraph infers g from the facts of its inputs, and returns those of its outputs.
func (f *Facts) inferGraph(g *ir.Graph, inputs []op.Fact) ([]op.Fact, error) {
	for _, v := range g.Initializers {
		f.of[v] = op.FactOfWeight(v.Weight)
	}
	for i, v := range g.Inputs {
		if i < len(inputs) && (inputs[i].DType != tensor.Undefined || inputs[i].Kind != ir.Tensor) {
			f.set(v, inputs[i])
		} else if v.Weight == nil || v.Overridable {
			f.set(v, op.Fact{Type: v.Type})
		}
	}
	for _, n := range g.Nodes {
		if err := f.Update(n); err != nil {
			return nil, err
		}
	}
	return f.each(g.Outputs), nil
}

// each returns the facts of some values. It looks at a constant that is new to the graph.
func (f *Facts) each(values []*ir.Value) []op.Fact {
	facts := make([]op.Fact, len(values))
	for i, v := range values {
		var known bool
		if facts[i], known = f.of[v]; !known && v.Constant() != nil {
			facts[i] = op.FactOfWeight(v.Constant())
			f.of[v] = facts[i]
		}
	}
	return facts
}

// Update infers the outputs of a node that is new to the graph.
func (f *Facts) Update(n *ir.Node) error {
	before := len(f.mismatches)
	outputs, err := f.node(n, f.each(n.Inputs()))
	if n.Function != nil { // nobody else has the nodes of its body
		f.mismatches = f.mismatches[:before]
	}
	if err != nil {
		if gap := op.Gap(err); gap != 0 && len(f.mismatches) == before {
			f.mismatches = append(f.mismatches, Mismatch{n, gap})
		}
		return err
	}
	for i, v := range n.Outputs() {
		if v != nil && i < len(outputs) {
			f.set(v, f.withAssumed(f.withDeclared(outputs[i], v.Type), v))
		}
	}
	return nil
}

// node returns the facts of a node's outputs.
func (f *Facts) node(n *ir.Node, in []op.Fact) (out []op.Fact, err error) {
	if n.Function != nil {
		defer op.Catch(n, &err)
		body := n.Instantiate()
		out = op.Must(f.inferGraph(body, in))
		for v := range body.Values() { // nobody else has this copy to ask about
			delete(f.of, v)
		}
		return out, nil
	}
	delete(f.lacking, n)
	if out, err = f.byRule(n, in); op.Lack(err) == nil {
		return out, err
	}
	if f.lacking == nil {
		f.lacking = map[*ir.Node]bool{}
	}
	f.lacking[n], out = true, make([]op.Fact, len(n.Outputs()))
	if s := schema.Of(n); s != nil {
		for i := range out {
			out[i].DType = s.OutputType(n, i, typeOf(in))
		}
	}
	return out, nil
}

func typeOf(facts []op.Fact) func(int) ir.Type { return func(i int) ir.Type { return facts[i].Type } }

// byRule applies the shape rule of a node's operator.
func (f *Facts) byRule(n *ir.Node, in []op.Fact) (out []op.Fact, err error) {
	bound, err := op.Bind(n)
	if err != nil {
		return nil, err
	}
	defer op.Catch(n, &err)
	s := cmp.Or(bound.Schema, &schema.Schema{})
	f.note(n, s.CheckInputs(n, typeOf(in)))
	c := bound.Infer(in, graphScope{f})
	f.note(n, s.CheckOutputs(n, typeOf(c.Out)))
	for i, fact := range c.Out {
		if sizes, ok := fact.Shape.Ints(); ok {
			if err := tensor.CheckShape(sizes); err != nil {
				op.Failf("output %d: %w", i, err)
			}
		}
	}
	if f.agreed && bound.Rules.Disputes != nil {
		openDisputed(bound.Rules, c)
	}
	fold(bound, c)
	return c.Out, nil
}

func openDisputed(r op.Rules, c *op.Inference) {
	for axis, d := range c.Out[0].Shape {
		if d.IsConst() && r.Disputes(c, axis) {
			for i := range c.Out {
				c.Out[i].Shape = c.Out[i].Shape.With(axis, ir.Unknown)
			}
		}
	}
}

// note keeps the first type that is forbidden. Unlike a shape that does not work out, it makes a model
// invalid even in a branch that is never taken.
func (f *Facts) note(n *ir.Node, err error) {
	if err != nil && f.forbidden == nil {
		f.forbidden = fmt.Errorf("%v: %w", n, err)
	}
}

// CheckTypes returns an error for the first value of g whose type an opset forbids where it is used.
func CheckTypes(g *ir.Graph) error {
	facts, _ := Infer(g, nil)
	return facts.forbidden
}

// withDeclared fills in what inference left open. Declared sizes are often stale, so they count
// only where not even the rank was inferred.
func (f *Facts) withDeclared(fact op.Fact, declared ir.Type) op.Fact {
	if fact.Kind == ir.Tensor && fact.DType == tensor.Undefined {
		fact.Kind, fact.DType, fact.Elem = declared.Kind, declared.DType, declared.Elem
	}
	if fact.Shape == nil && fact.Kind == declared.Kind {
		fact.Shape = declared.Shape
		for axis, d := range declared.Shape {
			if size, ok := f.sizes[d]; ok {
				fact.Shape = fact.Shape.With(axis, size)
			}
		}
	}
	return fact
}

// Assume gives v, whose shape depends on data, a constant type to cost at. Nodes that were inferred
// before need an Update.
func (f *Facts) Assume(v *ir.Value, t ir.Type) {
	if f.assumed == nil {
		f.assumed = map[string]ir.Type{}
	}
	f.assumed[v.Name], f.of[v] = t, op.Fact{Type: t}
}

// ForCopy returns empty facts for a graph that is made from f's. They keep f's assumptions, which go by
// name, and make up other symbols than f has, so they may be given facts of f.
func (f *Facts) ForCopy() *Facts {
	return &Facts{of: make(map[*ir.Value]op.Fact, len(f.of)), assumed: f.assumed, symbols: f.symbols, sizes: f.sizes, agreed: f.agreed}
}

// Set records what is known of v, in place of inferring it.
func (f *Facts) Set(v *ir.Value, fact op.Fact) { f.of[v] = fact }

func (f *Facts) withAssumed(fact op.Fact, v *ir.Value) op.Fact {
	if given, ok := f.settled[v]; ok {
		return given
	}
	if t, ok := f.assumed[v.Name]; ok && v.Graph().Owner() == nil && !fact.Shape.Count().IsConst() {
		return op.Fact{Type: t}
	}
	return fact
}

// set records a fact. Each unknown size gets a symbol, so that later values are seen to share it.
func (f *Facts) set(v *ir.Value, fact op.Fact) {
	for i, d := range fact.Shape {
		if d == ir.Unknown {
			f.symbols++
			fact.Shape = fact.Shape.With(i, ir.Symbol(ir.MadeUp+strconv.Itoa(f.symbols)))
		}
	}
	f.of[v] = fact
}

// graphScope is Facts as shape rules see them.
type graphScope struct{ *Facts }

// NewScope returns a scope for the subgraphs of a single node, which read the given values from outside.
func NewScope(captured map[*ir.Value]op.Fact) op.Scope { return graphScope{&Facts{of: captured}} }

func (s graphScope) Graph(g *ir.Graph, inputs []op.Fact) ([]op.Fact, error) {
	return s.inferGraph(g, inputs)
}

func (s graphScope) Repeats() *op.Repeats { return &s.repeats }
