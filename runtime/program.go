// Package runtime runs ONNX graphs on the CPU. Compile a graph once, then Run it many times, from
// as many goroutines as you like. Results do not depend on the number of threads.
//
// It knows nothing of planning or splitting, so that it can judge them.
package runtime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Options adjust a Program. The zero value suits one that runs a few times.
type Options struct {
	// Threads is how many threads one run uses. Zero means one for each processor.
	Threads int

	// Prepare trades memory and a slower first run for faster later ones: weights are read once and
	// packed for their kernels, and what follows from weights alone is computed once. No bit changes.
	Prepare bool

	// Reassociate allows faster algorithms that round otherwise for some shapes: Winograd's for convolution,
	// and the 8-bit operands that an accuracy_level allows. Without it a node gives the same bits whole and in parts.
	Reassociate bool

	// Seed starts the draws of random operators. Runs with one seed draw alike.
	Seed uint64

	// Operators are the caller's own, by name: "Op", or "domain::Op" outside ONNX's own domain. One
	// takes the place of a built-in operator, but not of a function that the model defines.
	Operators map[string]Operator

	// Watch lists values of the graph that Observe is called with, in the order of their nodes, on
	// the goroutine that called Run. The value is valid during the call. An error ends the run.
	Watch   []*ir.Value
	Observe func(v *ir.Value, value tensor.Value) error

	// Trace is called after each step of the main graph, with its time and the bytes of the computed
	// values that are held. The node is the runtime's own copy, with the same names of outputs.
	// So that each node has its own time, none are fused or folded, except a Transpose into a product.
	Trace func(n *ir.Node, took time.Duration, held int)
}

// Program is a compiled graph. It reads the graph's weights, so their model must stay open.
type Program struct {
	options Options
	inputs  []*ir.Value
	main    *routine
	pool    *parallel.Pool
	arenas  sync.Pool
	spare   atomic.Pointer[arena] // of a prepared program, where the garbage collector leaves it
}

// UnsupportedError lists the operators of a graph that the runtime lacks, or lacks in the form that
// the graph uses. A form that shows only in the operands is found by Run.
type UnsupportedError struct{ Operators []string }

func (e *UnsupportedError) Error() string {
	return "the runtime lacks " + strings.Join(e.Operators, ", ")
}

// Compile prepares a graph, which it leaves as it is. If operators are missing, the error is an
// *UnsupportedError with all of them.
func Compile(g *ir.Graph, options Options) (*Program, error) {
	if missing := options.missing(g); len(missing) > 0 {
		return nil, &UnsupportedError{missing}
	}
	for _, v := range options.Watch {
		if v.Graph() != g || options.Observe == nil {
			return nil, fmt.Errorf("to watch %q, it must be a value of the graph itself, and Observe must be set", v.Name)
		}
	}
	p := &Program{options: options, inputs: g.Inputs, pool: parallel.New(options.Threads)}
	p.arenas.New = func() any {
		if p.options.Prepare {
			return new(arena)
		}
		return &arena{shared: &unprepared}
	}
	err := tensor.Guard(func() (err error) {
		if err := options.checkTypes(g); err != nil {
			return err
		}
		p.main, err = p.compile(g, options.Watch)
		return err
	})
	if err != nil {
		return nil, unsupported(err)
	}
	return p, nil
}

// checkTypes holds g to its opsets, since many kernels take more types than those allow. It needs the
// types of the inputs, and it cannot know those that the caller's operators take or give.
func (o Options) checkTypes(g *ir.Graph) error {
	untyped := func(v *ir.Value) bool { return v.Type.Kind == ir.Tensor && v.Type.DType == tensor.Undefined }
	if len(o.Operators) > 0 || slices.ContainsFunc(g.Required(), untyped) {
		return nil
	}
	return ops.CheckTypes(g)
}

// Missing returns the operators that the graph uses and the runtime lacks, sorted.
func Missing(g *ir.Graph) []string { return Options{}.missing(g) }

func (o Options) missing(g *ir.Graph) []string {
	missing := map[string]bool{}
	for n := range g.ReachedNodes() {
		if n.Function != nil || o.operator(n) != nil {
			continue
		}
		_, err := ops.Bind(n)
		if lack, ok := errors.AsType[*ops.LackError](err); ok {
			missing[describe(lack)] = true
		}
	}
	return slices.Sorted(maps.Keys(missing))
}

func describe(lack *ops.LackError) string {
	text := fmt.Sprintf("%s (opset %d)", lack.Node.OpName(), lack.Node.Opset)
	if lack.Form != "" {
		text += " with " + lack.Form
	}
	return text
}

// unsupported returns err as an *UnsupportedError, if it says that something is not implemented.
func unsupported(err error) error {
	if lack, ok := errors.AsType[*ops.LackError](err); ok {
		return &UnsupportedError{[]string{describe(lack)}}
	}
	return err
}

// Run computes the graph's outputs, in their order, from inputs by name. The outputs are the
// caller's own.
func (p *Program) Run(ctx context.Context, inputs map[string]tensor.Value) (outputs []tensor.Value, err error) {
	arguments, err := Arguments(p.inputs, inputs)
	if err != nil {
		return nil, err
	}
	buffers := p.spare.Swap(nil)
	if buffers == nil {
		buffers = p.arenas.Get().(*arena)
	}
	buffers.lent = nil
	r := &run{Program: p, ctx: ctx, arena: buffers}
	err = tensor.Guard(func() (err error) {
		outputs, err = r.routine(p.main, arguments, nil)
		return err
	})
	if err == nil && (!p.options.Prepare || !p.spare.CompareAndSwap(nil, buffers)) {
		p.arenas.Put(buffers)
	}
	return outputs, unsupported(err)
}

// Recycle lets the next run of a prepared program write over outputs of the last one, which the
// caller must not use again. That spares large outputs their page faults.
func (p *Program) Recycle(outputs []tensor.Value) {
	if buffers := p.spare.Swap(nil); buffers != nil {
		for _, output := range outputs {
			if t, ok := output.(*tensor.Tensor); ok {
				buffers.takeBack(t.Bytes())
			}
		}
		p.spare.Store(buffers)
	}
}

// Arguments checks values by name against a graph's inputs, and returns them in the inputs' order.
// An input that is left to its default is nil.
func Arguments(declared []*ir.Value, given map[string]tensor.Value) ([]tensor.Value, error) {
	arguments, used := make([]tensor.Value, len(declared)), map[string]bool{}
	var errs []error
	var required []string
	for i, v := range declared {
		if v.Weight == nil {
			required = append(required, fmt.Sprintf("%q", v.Name))
		} else if !v.Overridable {
			continue
		}
		arguments[i], used[v.Name] = given[v.Name], true
		if arguments[i] == nil && v.Weight == nil {
			errs = append(errs, fmt.Errorf("input %q, a %v, is missing", v.Name, v.Type))
		} else if arguments[i] != nil && !fits(v.Type, arguments[i]) {
			errs = append(errs, fmt.Errorf("input %q must be %v, not %v", v.Name, v.Type, ir.TypeOf(arguments[i])))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !used[name] {
			return nil, fmt.Errorf("the model has no input %q; it takes %s", name, strings.Join(required, ", "))
		}
	}
	if len(errs) > 0 {
		return nil, errs[0]
	}
	return arguments, nil
}

func fits(declared ir.Type, value tensor.Value) bool {
	actual := ir.TypeOf(value)
	switch {
	case declared.Kind == ir.Optional:
		return actual.Kind == ir.Optional || fits(*declared.Elem, value)
	case declared.Kind == ir.Tensor && declared.DType == tensor.Undefined:
		return true
	case declared.Kind == ir.Sequence && actual.Kind == ir.Sequence:
		return declared.Elem.Kind == actual.Elem.Kind && declared.Elem.DType == actual.Elem.DType
	case declared.Kind == ir.Map && actual.Kind == ir.Map:
		return declared.DType == actual.DType && declared.Elem.DType == actual.Elem.DType
	case declared.Kind != actual.Kind || declared.DType != actual.DType:
		return false
	}
	return declared.Shape == nil || slices.EqualFunc(declared.Shape, actual.Shape, func(d, size ir.Dim) bool { return d == size || !d.IsConst() })
}
