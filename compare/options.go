package compare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
)

// Options adjust a comparison. The zero value generates inputs, and allows rounding only.
type Options struct {
	// Feeds are the input sets to run. Without any, Samples sets are generated from Seed.
	Feeds   []Feed
	Samples int
	Seed    uint64

	// Dims and Shapes fix the sizes of the first generated set, by the name of a dimension or of an
	// input. Ranges bound generated values, by input.
	Dims   map[string]int
	Shapes map[string][]int
	Ranges map[string]Range

	// Split says that b is a rewrite of a. Values of one name must then be equal, any region that
	// differs makes the graphs different, and an operator that the runtime lacks leaves the verdict to
	// a check by parts.
	Split bool

	// ExtraOutputs lets b have outputs that a lacks, and inputs that only those read. They are not
	// checked.
	ExtraOutputs bool

	// Map gives b's name for inputs and outputs of a.
	Map map[string]string

	// Tolerances replace the allowance for rounding, by output; that of "" serves all the others.
	// Exact asks for equal bits instead.
	Tolerances map[string]Tolerance
	Exact      bool

	// Trace fills in Report.Trace, which takes one more run of both graphs on each input set.
	Trace bool

	Threads int // 0 means one for each processor
}

// Range is the values from Lo to Hi, both included.
type Range = generate.Range

func (o Options) samples() int { return cmp.Or(o.Samples, 2) }

func (o Options) tolerates() bool { return len(o.Tolerances) > 0 }

func (o Options) tolerance(output string) (Tolerance, bool) {
	if t, ok := o.Tolerances[output]; ok {
		return t, true
	}
	t, ok := o.Tolerances[""]
	return t, ok
}

// asksFor reports whether sizes were given, and an input can have a shape at them.
func (o Options) asksFor(input *ir.Value, shape ir.Shape) bool {
	asked := input.Type.Shape
	for axis, d := range asked {
		name, _ := d.Name()
		if size, ok := o.Dims[cmp.Or(name, generate.AxisName(input.Name, axis))]; ok {
			asked = asked.With(axis, ir.Const(size))
		}
	}
	if sizes, ok := o.Shapes[input.Name]; ok {
		asked = ir.ShapeOf(sizes...)
	}
	return len(o.Feeds)+len(o.Dims)+len(o.Shapes) > 0 && asked.Compatible(shape)
}

// validate checks the options against the first graph.
func (o Options) validate(g *ir.Graph) error {
	if o.Samples < 0 {
		return fmt.Errorf("--samples cannot be %d", o.Samples)
	}
	if o.Exact && o.tolerates() {
		return errors.New("--exact does not go with --rtol or --atol")
	}
	inputs, outputs := byName(g.Required()), byName(g.Outputs)
	for _, name := range slices.Sorted(maps.Keys(o.Ranges)) {
		r := o.Ranges[name]
		if inputs[name] == nil {
			return fmt.Errorf("--range: the model has no input %q; it has %s", name, generate.Quoted(slices.Sorted(maps.Keys(inputs))))
		}
		if !elements.Finite(r.Hi-r.Lo) || r.Lo > r.Hi || inputs[name].Type.DType.IsInt() && math.Ceil(r.Lo) > r.Hi {
			return fmt.Errorf("--range: input %q has no values from %v to %v", name, r.Lo, r.Hi)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Tolerances)) {
		if name != "" && outputs[name] == nil {
			return fmt.Errorf("tolerance: the model has no output %q; it has %s", name, generate.Quoted(slices.Sorted(maps.Keys(outputs))))
		}
		if t := o.Tolerances[name]; !elements.Finite(t.Abs+t.Rel) || min(t.Abs, t.Rel) < 0 {
			return errors.New("a tolerance must be a finite number, and not negative")
		}
	}
	for i, feed := range o.Feeds {
		if _, err := runtime.Arguments(g.Inputs, feed); err != nil {
			return fmt.Errorf("input set %d: %w", i+1, err)
		}
	}
	_, err := generate.NewSizing(g, o.Dims, o.Shapes)
	return err
}
