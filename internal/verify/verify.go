// Package verify refuses a split whose files another tool would refuse. It looks at graphs, and runs
// nothing: whether they compute the source's function is for package compare.
package verify

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/internal/engine/ort"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ErrInvalid says that a split would have a file which is not valid, though its source is.
var ErrInvalid = errors.New("the file would be invalid, which is a fault of onnxsplit; other --passes or --devices may avoid it")

// File is a model that is about to be written.
type File struct {
	Name string
	*ir.Model
}

type verifier struct {
	source func() excuses // which few splits have to work out
}

// Split checks the rewritten model and its stages, which are in the order in which they run. A fault that
// the source has too is only carried, and is let through.
func Split(source *ir.Model, whole File, stages []File) error {
	v := &verifier{source: sync.OnceValue(func() excuses { return excusesOf(source) })}
	var beside errgroup.Group
	beside.Go(func() error {
		return tensor.Guard(func() error { return invalid(whole.Name, v.whole(source.Graph, whole.Model)) })
	})
	err := tensor.Guard(func() error { return v.stages(whole, stages) })
	return cmp.Or(beside.Wait(), err)
}

func (v *verifier) stages(whole File, stages []File) error {
	c := newChain(whole.Graph)
	for _, stage := range stages {
		if err := v.stage(c, stage.Model); err != nil {
			return invalid(stage.Name, err)
		}
	}
	for _, output := range whole.Graph.Outputs {
		if from := c.given[output.Name]; from == nil || from.Graph() == whole.Graph {
			return invalid(whole.Name, fmt.Errorf("no stage gives its output %q", output.Name))
		}
	}
	return nil
}

func invalid(file string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w: %w", file, err, ErrInvalid)
}

// fault is something wrong with one node.
type fault struct {
	node *ir.Node
	what string // does not name the node, so that it is the same for each of its pieces
}

func (f fault) Error() string { return fmt.Sprintf("%v: %s", f.node, f.what) }

func (f fault) kind() [2]string { return [2]string{f.node.OpName(), f.what} }

// excuses is what the source allows its split.
type excuses struct {
	ort.Limits
	faults map[[2]string]bool
}

func excusesOf(source *ir.Model) excuses {
	facts, _ := ops.Infer(source.Graph, nil) // as far as it gets
	e := excuses{ort.LimitsOf(source.Graph, facts), map[[2]string]bool{}}
	for _, f := range slices.Concat(nameFaults(source.Graph), nodeFaults(source, facts)) {
		e.faults[f.kind()] = true
	}
	return e
}

func (v *verifier) whole(source *ir.Graph, m *ir.Model) error {
	g := m.Graph
	if err := cmp.Or(g.Verify(), samePorts("input", source.Inputs, g.Inputs), samePorts("output", source.Outputs, g.Outputs)); err != nil {
		return err
	}
	facts, err := ops.Infer(g, nil)
	if err != nil {
		return err
	}
	return v.nodes(m, facts)
}

func samePorts(side string, source, split []*ir.Value) error {
	isConstant := func(v *ir.Value) bool { return side == "input" && v.Constant() != nil } // IR 3 lists those
	source, split = slices.DeleteFunc(slices.Clone(source), isConstant), slices.DeleteFunc(slices.Clone(split), isConstant)
	if len(source) != len(split) {
		return fmt.Errorf("it has %d %ss, and the source has %d", len(split), side, len(source))
	}
	for i, v := range split {
		if want := source[i]; v.Name != want.Name || !agree(v.Type, want.Type) {
			return fmt.Errorf("its %s %q, a %v, is %q, a %v, in the source", side, v.Name, v.Type, want.Name, want.Type)
		}
	}
	return nil
}

func (v *verifier) stage(c *chain, m *ir.Model) error {
	g := m.Graph
	if err := g.Verify(); err != nil {
		return err
	}
	if err := c.add(g); err != nil {
		return err
	}
	own, internal := c.ports(g)
	for _, port := range internal {
		switch t, inferred := port.Type, c.facts.Of(port).Type; {
		case !t.Declarable():
			return fmt.Errorf("it declares %q as %v, without a type or a rank", port.Name, t)
		case !agree(t, inferred):
			return fmt.Errorf("it declares %q as %v, which is a %v", port.Name, t, inferred)
		case !(ort.Limits{}).Passes(t) && !v.source().Passes(t):
			return fmt.Errorf("%q passes between stages as %v, which ONNX Runtime's Python API cannot carry", port.Name, t)
		}
	}
	for port, implied := range c.overstated(own, internal) {
		return fmt.Errorf("it declares %q as %v, and the source implies only %v", port.Name, port.Type, implied)
	}
	return v.nodes(m, c.facts)
}

// nodes returns the first fault that the source does not excuse.
func (v *verifier) nodes(m *ir.Model, facts *ops.Facts) error {
	for _, f := range slices.Concat(nameFaults(m.Graph), nodeFaults(m, facts)) {
		if !v.source().faults[f.kind()] {
			return f
		}
	}
	for n := range m.Graph.AllNodes() {
		if operand := ort.Lacks(n, facts); operand != nil && !v.source().Foreign(facts.Of(operand).DType) {
			return fault{n, fmt.Sprintf("ONNX Runtime has no kernel for %v at opset %d", facts.Of(operand).DType, n.Opset)}
		}
	}
	return nil
}

// nodeFaults holds each node against the model's imports, and against its operator's schema.
func nodeFaults(m *ir.Model, facts *ops.Facts) (faults []fault) {
	typeOf := func(v *ir.Value) ir.Type { return facts.Of(v).Type }
	defined := map[*ir.Function]bool{}
	for _, f := range m.Functions {
		defined[f] = true
	}
	for n := range m.Graph.AllNodes() {
		switch opset := m.Opset(n.Domain); {
		case opset == 0:
			faults = append(faults, fault{n, "the file does not import its domain"})
		case n.Function == nil && opset != n.Opset:
			faults = append(faults, fault{n, fmt.Sprintf("it has the form of opset %d, and the file imports %d", n.Opset, opset)})
		}
		if n.Function != nil && !defined[n.Function] {
			faults = append(faults, fault{n, "the file does not define its function"})
		}
		if err := ops.CheckSchema(n, typeOf); err != nil {
			faults = append(faults, fault{n, strings.TrimPrefix(err.Error(), n.String()+": ")})
		}
	}
	return faults
}
