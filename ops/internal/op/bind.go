package op

import (
	"errors"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/schema"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Bound is a node with its attributes decoded. Goroutines may share it.
type Bound struct {
	Node   *ir.Node
	Rules  Rules
	Fused  Fused          // in place of rules
	Schema *schema.Schema // or nil
	shapes Memo[*Inference]
}

// Fused is a group of nodes that runs as one.
type Fused interface {
	Run(c *Call) ([]tensor.Value, error)
}

// FusedAttr is the attribute of a node that stands for a group. It holds a Fused, which no file can.
const FusedAttr = "fusion"

// LackError says that a node may well be valid, but that its operator, or this form of it, is not implemented.
type LackError struct {
	Node *ir.Node
	Form string // what is not implemented, or "" for the whole operator
}

func (e *LackError) Error() string {
	if e.Form == "" {
		return fmt.Sprintf("this operator is not implemented at opset %d", e.Node.Opset)
	}
	return e.Form + " is not implemented"
}

// Lackf ends a rule that meets a valid form which it does not implement. It names the form, such as
// "a mask of rank 4". Unlike an invalid node, such a one is carried through a split.
func Lackf(format string, args ...any) { Check(&LackError{Form: fmt.Sprintf(format, args...)}) }

// Lack returns the LackError in err, or nil.
func Lack(err error) *LackError {
	lack, _ := errors.AsType[*LackError](err)
	return lack
}

// Known reports whether the node's operator is implemented at the node's opset, in the form that its
// attributes and its list of inputs give it. An invalid node is known too: Bind says what is wrong.
func Known(n *ir.Node) bool {
	if recordOf(n) == nil {
		return false
	}
	_, err := Bind(n)
	return Lack(err) == nil
}

// Bind checks and decodes a node. If that is not Known, the error has a LackError.
func Bind(n *ir.Node) (bound *Bound, err error) {
	defer Catch(n, &err)
	if f, ok := n.Attr(FusedAttr).(Fused); ok {
		return &Bound{Node: n, Fused: f}, nil
	}
	s := schema.Of(n)
	if s != nil && recordOf(n) != nil {
		if what := s.Undeclared(n); what != "" {
			Lackf("its %s", what)
		}
	}
	attributes := reading(n)
	if n.Domain == "" && n.Opset < 7 {
		attributes.Ignore(obsolete...)
	}
	bound = attributes.bind()
	for i, a := range n.Attrs {
		// A reference is judged in each call of its function, where it has a value.
		if _, refers := a.Value.(ir.Ref); !attributes.log.read[i] && !refers && !a.IsNote() && !s.IsDefault(a) {
			Lackf("its attribute %q", a.Name)
		}
	}
	bound.Schema = s
	return bound, nil
}

// bind gives the node to its record.
func (n Node) bind() *Bound {
	record := recordOf(n.Node)
	if record == nil {
		panic(failure{&LackError{}})
	}
	for i := range record.Inputs {
		if n.Input(i) == nil {
			Failf("it needs %d inputs, and input %d is missing", record.Inputs, i)
		}
	}
	if len(n.Outputs()) == 0 {
		Failf("it has no output")
	}
	bound := &Bound{Node: n.Node, Rules: record.Bind(n)}
	if n.log != nil {
		n.log.closed = true
	}
	return bound
}

// attributeLog is what a record did with a node's attributes while it bound the node. One that it did
// not read then might change the result unseen.
type attributeLog struct {
	read     []bool         // by position
	defaults map[string]any // if not nil, it collects those of the omitted attributes
	closed   bool           // the node is bound, and kernels on any thread may read its attributes
}

func reading(n *ir.Node) Node { return Node{n, &attributeLog{read: make([]bool, len(n.Attrs))}} }

// obsolete attributes are hints in the first opsets, on memory and on which outputs are wanted, and
// the permission to broadcast that later ones always give.
var obsolete = []string{"consumed_inputs", "output_sequence", "broadcast"}

// Ignore accepts attributes whatever their values, since they have no effect on this node's results.
func (n Node) Ignore(names ...string) { n.Uses(names...) }

// Uses accepts attributes that the rules read later, or without n.
func (n Node) Uses(names ...string) {
	for i := 0; n.log != nil && !n.log.closed && i < len(n.Attrs); i++ {
		n.log.read[i] = n.log.read[i] || slices.Contains(names, n.Attrs[i].Name)
	}
}

// Default returns the value that a node's operator takes for an attribute that the node omits: the
// schema's, or else the record's. It is nil if neither tells.
func Default(n *ir.Node, name string) any {
	if declared := schema.Of(n).Attribute(name); declared != nil && declared.Default != nil {
		return declared.Default
	}
	return Defaults(n)[name]
}

// Defaults returns the values that a node's record takes for the attributes that the node omits.
func Defaults(n *ir.Node) map[string]any {
	var err error // leaves none
	defer Catch(n, &err)
	attributes := reading(n)
	attributes.log.defaults = map[string]any{}
	attributes.bind()
	return attributes.log.defaults
}
