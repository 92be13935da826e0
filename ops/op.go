package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
)

// op is the record of one operator. Each file of this package registers a family of them.
type op struct {
	domain, name string
	since        int  // the first opset of the domain whose form of the operator is understood
	inputs       int  // how many leading inputs are required
	random       bool // its results are drawn, so a node of it is never folded or duplicated

	// bind decodes a node's attributes and opset, once, for all the rules.
	bind func(n node) rules
}

// rules is what one node does. A rule that meets bad operands calls failf.
type rules struct {
	// infer sets the types of the outputs. They start with the element type of the first input
	// and no shape. The runtime sizes outputs by it too.
	infer func(c *inference)

	// run computes the outputs.
	run func(c *call)

	// moves tells which inputs hold elements that run only moves about, without looking at them.
	// Such a kernel needs a byte width, not a type; strings and symbolic sizes go through it too.
	moves func(input int) bool

	// widens says that run sees float16 and bfloat16 inputs as float32, and that the outputs which
	// infer gives those types are rounded afterwards.
	widens bool

	// row, if not nil, is run's own float32 loop, for an elementwise operator that chains may hold.
	row rowLoop

	// view, if not nil, gives an output as a view of the first input, from any view of that.
	view func(c *inference, in strided.View, output int) strided.View

	// flops estimates the arithmetic. If nil, it is one for each element of the largest operand,
	// or none for an operator that only moves data.
	flops func(c *inference) float64

	// factors lists the loops that may be cut. If nil, the node stays whole.
	factors func(c *inference) []Factor

	// adapt fits a part to its share of a loop, where cutting the operands is not enough.
	adapt func(p *Part)

	// reduces gives the axes of the first input that the node reduces or normalises along, in
	// order, and whether its outputs keep them.
	reduces func(c *inference) (axes []int, keepDims bool)
}

type opID struct{ domain, name string }

var table = map[opID]op{}

func register(records ...op) {
	for _, record := range records {
		table[opID{record.domain, record.name}] = record
	}
}

// is returns a bind for an operator with no attributes and one form.
func is(r rules) func(node) rules { return func(node) rules { return r } }

func firstInput(i int) bool { return i == 0 }
func everyInput(int) bool   { return true }

// Known reports whether this package defines the node's operator at the node's opset. ONNX
// Runtime's domain has one opset, which its tools do not always import.
func Known(n *ir.Node) bool {
	record, ok := table[opID{n.Domain, n.Op}]
	return ok && n.Function == nil && (n.Opset >= record.since || n.Domain == vendorDomain)
}

// Random reports whether running the node twice may give different results. That is assumed of an
// operator that this package lacks.
func Random(n *ir.Node) bool {
	if n.Function != nil && slices.ContainsFunc(n.Function.Body.Nodes, Random) {
		return true
	}
	for g := range n.Subgraphs() {
		if slices.ContainsFunc(g.Nodes, Random) {
			return true
		}
	}
	return n.Function == nil && (!Known(n) || table[opID{n.Domain, n.Op}].random)
}

// Bound is a node with its attributes decoded. Goroutines may share it.
type Bound struct {
	node   *ir.Node
	rules  rules
	fusion *fusion // in place of rules
	shapes memo[*inference]
}

// Bind checks and decodes a node whose operator is Known.
func Bind(n *ir.Node) (*Bound, error) { return bindNode(node{Node: n}) }

func bindNode(attributes node) (bound *Bound, err error) {
	n := attributes.Node
	defer catch(n, &err)
	if !Known(n) {
		failf("this operator is not implemented at opset %d", n.Opset)
	}
	if f, ok := n.Attr(fusionAttr).(*fusion); ok {
		return &Bound{node: n, fusion: f}, nil
	}
	record := table[opID{n.Domain, n.Op}]
	for i := range record.inputs {
		if n.Input(i) == nil {
			failf("it needs %d inputs, and input %d is missing", record.inputs, i)
		}
	}
	if len(n.Outputs()) == 0 {
		failf("it has no output")
	}
	return &Bound{node: n, rules: record.bind(attributes)}, nil
}

func hasSubgraph(n *ir.Node) bool {
	for range n.Subgraphs() {
		return true
	}
	return false
}
