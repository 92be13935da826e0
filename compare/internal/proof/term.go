package proof

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// term is a value of either graph in normal form. Values that have one term are equal.
type term struct {
	ops.Fact
	id    int
	value *ir.Value // in the prover's own graph; it has a Weight if the term is stored

	by     *call // nil for an input, a weight or a literal
	output int
	users  []*call // of the source

	source   bool // the source computes it, or could without failing
	constant bool // it follows from weights alone
	turning  int  // the depth of the innermost loop whose turns may change it
	literal  bool // its content is small and known, in terms of sizes at least

	same  *term    // that it turned out to be
	forms []form   // what else it is known to be
	cells []*cells // if it is part of a block-sparse product
	tiled bool     // it is a tile of one of the source
	named bool     // it was given those that its readers need

	origin *ir.Value // the first value of the source's own graph that is this term
}

// find returns the term that stands for t. An omitted operand is nil.
func (t *term) find() *term {
	for t != nil && t.same != nil {
		t = t.same
	}
	return t
}

// safe reports whether computing t fails nowhere that the source runs. Only then may a rule forget it.
func (t *term) safe() bool {
	return t == nil || t.source || t.constant && (t.by == nil || !t.by.invalid) || t.literal || len(t.forms) > 0 || t.cells != nil || t.tiled
}

// madeBy returns the call that makes t, if that is of one of ONNX's operators.
func (t *term) madeBy(operators ...string) *call {
	if t == nil || t.by == nil || t.by.invalid || !t.by.node.Is(operators...) {
		return nil
	}
	return t.by
}

// ints returns the content of a small constant of integers.
func (t *term) ints() ([]int, bool) {
	if t == nil || t.Value == nil || !t.DType.IsInt() {
		return nil, false
	}
	return tensor.Values[int](t.Value), true
}

// call is an operator applied to terms.
type call struct {
	node     *ir.Node // in the prover's own graph, without subgraphs
	operator string   // with its attributes, and which results it has
	operands []*term
	results  []*term
	bodies   []*term // the results of its subgraphs
	guard    *guard

	source   bool
	nested   bool // it has subgraphs, whose results are among what it is known by
	invalid  bool // inference refuses it
	expanded bool // its definitions were interpreted
	twinned  bool // a node of the second graph is its twin
	name     string

	loops    []loop        // of a call of the source, once asked for
	ends     map[run][]int // where the parts that were located so far end
	finalist *ranking      // if it ranks the candidates of parts
}

// in returns an operand, or nil if it is omitted.
func (c *call) in(i int) *term {
	if i >= len(c.operands) {
		return nil
	}
	return c.operands[i].find()
}

func (c *call) out(i int) *term {
	if i >= len(c.results) {
		return nil
	}
	return c.results[i].find()
}

func (p *prover) newTerm() *term {
	p.made++
	t := &term{id: p.made, value: p.graph.NewValue(strconv.Itoa(p.made))}
	p.terms[t.value] = t
	return t
}

func (p *prover) setFact(t *term, fact ops.Fact) {
	if !slices.Contains(fact.Shape, ir.Unknown) { // inference has a symbol for such a size
		t.Fact = fact
		p.facts.Set(t.value, fact)
	}
}

// of returns the term of a value whose node was interpreted.
func (p *prover) of(v *ir.Value) *term {
	if v == nil {
		return nil
	}
	if p.terms[v] == nil {
		if w := p.Leader(v).Constant(); w != nil {
			p.terms[v] = p.stored(w)
		} else {
			p.terms[v] = p.newTerm() // equal to nothing
		}
	}
	return p.terms[v].find()
}

// followed is the most elements of a constant that inference sees, and that is told from others by its bytes.
const followed = 1024

// stored returns the term of a weight.
func (p *prover) stored(w *tensor.Weight) *term {
	if t := p.weights[w]; t != nil {
		return t
	}
	if w.Len() <= followed {
		p.weights[w] = p.literal(ops.Fact{Type: ir.TypeOf(w.Load()), Value: w.Load()})
		return p.weights[w]
	}
	key := "weight " + w.Fingerprint()
	for _, known := range p.normal[key] {
		if known.value.Weight.Identical(w) {
			p.weights[w] = known
			return known
		}
	}
	t := p.newTerm()
	t.value.Weight, t.constant, t.source, p.weights[w], p.normal[key] = w, true, p.inSource, t, append(p.normal[key], t)
	p.setFact(t, ops.Fact{Type: ir.Type{DType: w.DType(), Shape: ir.ShapeOf(w.Shape()...)}})
	return t
}

// literal returns the term whose content a fact gives.
func (p *prover) literal(fact ops.Fact) *term {
	key := fact.String()
	switch {
	case fact.Value == nil:
		key += "=" + spell(fact.Elems)
	case fact.DType == tensor.String:
		key += fmt.Sprintf("%q", tensor.Data[string](fact.Value))
	default:
		key += ":" + string(fact.Value.Bytes())
	}
	if p.normal[key] == nil {
		t := p.newTerm()
		if t.literal = true; fact.Value != nil {
			t.constant, t.value.Weight = true, tensor.Constant(fact.Value)
		}
		p.setFact(t, fact)
		p.normal[key] = []*term{t}
	}
	return p.normal[key][0]
}

// spell returns a text that only equal lists of sizes share. None may be Unknown.
func spell(dims []ir.Dim) string {
	var text strings.Builder
	for _, d := range dims {
		text.WriteString(d.Key() + ",")
	}
	return text.String()
}

func sameShape(a, b ir.Shape) bool {
	return a != nil && b != nil && slices.EqualFunc(a, b, ir.Dim.Same)
}

// operatorOf returns a text that nodes share if they differ at most in their operands, subgraphs and opset.
func (p *prover) operatorOf(n *ir.Node, outputs []*ir.Value) string {
	text := []byte(n.OpName())
	for _, v := range outputs {
		text = strconv.AppendBool(append(text, ' '), v != nil)
	}
	attrs := ops.Meaningful(n)
	slices.SortFunc(attrs, func(a, b ir.Attr) int { return cmp.Compare(a.Name, b.Name) })
	for _, a := range attrs {
		text = strconv.AppendQuote(text, a.Name)
		switch value := a.Value.(type) {
		case float32:
			text = fmt.Appendf(text, "f%x", math.Float32bits(value))
		case []float32:
			text = fmt.Appendf(text, "F%x", tensor.Of(value).Bytes())
		case *tensor.Weight, []*tensor.Weight:
			for _, w := range a.Tensors() {
				text = fmt.Appendf(text, "t%d", p.stored(w).id)
			}
		case *ir.Graph, []*ir.Graph:
			text = fmt.Appendf(text, "g%d", len(a.Graphs()))
		case int, []int, string, []string:
			text = fmt.Appendf(text, "%#v", value)
		default:
			text = fmt.Appendf(text, "%T%q%q", value, fmt.Sprint(value), a.Opaque)
		}
	}
	return string(text)
}

func appendTerms(key []byte, terms []*term) []byte {
	for _, t := range terms {
		if key = append(key, ' '); t != nil {
			key = strconv.AppendInt(key, int64(t.find().id), 36)
		}
	}
	return key
}

func commutes(n *ir.Node) bool {
	const broadcastsBothWays = 7 // opset
	return n.Is("Add", "Mul", "And", "Or", "Xor", "Equal") && n.Opset >= broadcastsBothWays && len(n.Inputs()) == 2
}

// sameMeaning reports whether two nodes of one operator compute the same at their opsets.
func sameMeaning(a, b *ir.Node) bool {
	return a.Opset == b.Opset || ops.MeansTheSameAt(a, b.Opset) && ops.MeansTheSameAt(b, a.Opset)
}

// interpret gives the outputs of a node with some inputs their terms, and returns its call or nil.
func (p *prover) interpret(n *ir.Node, inputs ...*ir.Value) (c *call) {
	operands := make([]*term, len(inputs))
	for i, v := range inputs {
		operands[i] = p.of(v)
	}
	for len(operands) > 0 && operands[len(operands)-1] == nil {
		operands = operands[:len(operands)-1]
	}
	var results []*term
	switch constant := n.Output(0).Constant(); {
	case constant != nil:
		results = []*term{p.stored(constant)}
	case ops.HasSubgraph(n):
		results = p.control(n, operands)
	case len(operands) == 1 && len(n.Outputs()) == 1 && n.Is("Identity", "Sum", "Max", "Min", "Concat"):
		results = operands
	default:
		c = p.apply(n, operands, nil)
		results = c.results
	}
	for i, v := range n.Outputs() {
		if v != nil && i < len(results) {
			p.terms[v] = results[i]
		}
	}
	return c
}

// apply returns the call of a node on some operands. bodies are the results of its subgraphs.
func (p *prover) apply(n *ir.Node, operands, bodies []*term) *call {
	operator, sorted := p.operatorOf(n, n.Outputs()), operands
	if commutes(n) && len(operands) == 2 && operands[0] != nil && operands[0].id > operands[1].id {
		sorted = []*term{operands[1], operands[0]}
	}
	key := string(appendTerms(append(appendTerms([]byte(operator), sorted), ';'), bodies))
	if p.depth > 0 && (draws(n) || bodies != nil && !n.Is("If")) { // it draws in each turn, or its inputs are told by their depth
		key += strings.Repeat("*", p.depth)
	}
	c := p.twin(n, p.calls[key])
	if c == nil {
		c = p.newCall(n, operator, operands)
		c.bodies, p.calls[key] = bodies, append(p.calls[key], c)
	}
	if p.inSource && !c.source {
		c.source = true
		for i := range c.operands {
			if t := c.in(i); t != nil && !t.constant && !slices.Contains(c.operands[:i], t) {
				t.users = append(t.users, c)
			}
		}
		for i := range c.results {
			if t := c.out(i); t != nil {
				t.source = true
			}
		}
	}
	if !p.inSource && !c.invalid && !c.nested { // also a repeat, as parts with equal weights are
		p.derive(c)
	}
	return c
}

// draws reports whether n is random in itself. A draw in a subgraph shows in the results of that.
func draws(n *ir.Node) bool { return !ops.HasSubgraph(n) && ops.Random(n) }

// twin returns the one of some calls that n repeats, or nil. Each draw of a random node is its own, so
// such a call has one twin at most: its namesake, if it has one.
func (p *prover) twin(n *ir.Node, calls []*call) (twin *call) {
	random := len(calls) > 0 && draws(n)
	for _, c := range calls {
		if !c.guard.holdsAt(p.guard) || !sameMeaning(c.node, n) || random && (p.inSource || c.twinned || !c.source) {
			continue
		}
		if twin == nil || random && c.name == n.ResultName() {
			twin = c
		}
	}
	if twin != nil {
		twin.twinned = twin.twinned || !p.inSource
	}
	return twin
}

func (p *prover) newCall(n *ir.Node, operator string, operands []*term) *call {
	nested := ops.HasSubgraph(n)
	c := &call{operator: operator, operands: operands, results: make([]*term, len(n.Outputs())), guard: p.guard, name: n.ResultName(), nested: nested}
	c.node = &ir.Node{Name: n.Name, Domain: n.Domain, Op: n.Op, Opset: n.Opset}
	if !nested {
		c.node.Attrs = n.Attrs
	}
	inputs, outputs := make([]*ir.Value, len(operands)), make([]*ir.Value, len(c.results))
	constant := !nested && !ops.Random(n)
	turning := 0
	if !constant {
		turning = p.depth
	}
	for i, t := range operands {
		if t != nil {
			inputs[i], constant, turning = t.value, constant && t.constant, max(turning, t.turning)
		}
	}
	if constant {
		c.guard = nil // it fails always or never
	}
	for i, v := range n.Outputs() {
		if v != nil {
			t := p.newTerm()
			t.by, t.output, t.constant, t.turning, c.results[i], outputs[i] = c, i, constant, turning, t, t.value
		}
	}
	p.graph.Add(c.node, inputs, outputs)
	if nested {
		p.inferControl(c, n)
	} else if c.invalid = p.infer(c); !c.invalid {
		p.normalize(c)
	}
	return c
}
