// Package ops defines each operator once: the opsets that have it, its shape rule, its cost, how it
// may be cut, and its kernel. Shape inference, the planner, the splitter and the runtime all read
// these records.
package ops

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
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
func Bind(n *ir.Node) (bound *Bound, err error) {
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
	return &Bound{node: n, rules: record.bind(node{n})}, nil
}

// failure carries an error out of a rule, so that rules read as straight lines. It never leaves
// this package.
type failure struct{ error }

func failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return value
}

// catch turns a rule's failure into an error that names the node. Operands that no rule foresaw
// end in a bounds check, and are reported the same way.
func catch(n *ir.Node, err *error) {
	cause := recover()
	if failed := tensor.Failure(cause); failed != nil {
		cause = failure{failed}
	}
	switch cause := cause.(type) {
	case nil:
	case failure:
		*err = fmt.Errorf("%v: %w", n, cause.error)
	case unknown: // a kernel has every operand's content, so it asked for integers in vain
		*err = fmt.Errorf("%v: an operand that must hold integers does not", n)
	case runtime.Error:
		*err = fmt.Errorf("%v: its operands or attributes do not suit it (%w)", n, cause)
	default:
		*err = fmt.Errorf("%v: %v", n, cause)
	}
}

// node reads the attributes of the node being bound.
type node struct{ *ir.Node }

func attr[T any](n node, name string, otherwise T) T {
	if n.Attr(name) == nil {
		return otherwise
	}
	return required[T](n, name)
}

func required[T any](n node, name string) T {
	value, ok := n.Attr(name).(T)
	if n.Attr(name) == nil {
		failf("it lacks the attribute %q", name)
	} else if !ok {
		failf("its attribute %q has the wrong type", name)
	}
	return value
}

func (n node) int(name string, otherwise int) int           { return attr(n, name, otherwise) }
func (n node) float(name string, otherwise float32) float32 { return attr(n, name, otherwise) }
func (n node) string(name, otherwise string) string         { return attr(n, name, otherwise) }
func (n node) ints(name string) []int                       { return attr[[]int](n, name, nil) }

func (n node) flag(name string, otherwise bool) bool {
	if n.Attr(name) == nil {
		return otherwise
	}
	return required[int](n, name) != 0
}

// list returns a reader of integers that were the attribute name before the opset since, and are
// an input from then on. The reader gives nil if they are omitted.
func (n node) list(name string, input, since int) func(c *inference) []int {
	if n.Opset < since {
		values := n.ints(name)
		return func(*inference) []int { return values }
	}
	return func(c *inference) []int { return c.ints(input) }
}

// axisOf resolves an axis that may count from the end.
func axisOf(axis, rank int) int {
	if axis < -rank || axis >= rank {
		failf("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + rank) % rank
}

// axisSet marks the given axes among rank.
func axisSet(axes []int, rank int) []bool {
	set := make([]bool, rank)
	for _, axis := range axes {
		set[axisOf(axis, rank)] = true
	}
	return set
}
