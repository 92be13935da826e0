package compare

import (
	"cmp"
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
	// Sets and Feeds are the input sets to run, in that order. Samples sets are generated from Seed: beside those,
	// or in a gate or a split where there are none. The search does not depend on Seed.
	Sets    []Set
	Feeds   []Feed
	Samples int
	Seed    uint64

	// Dims and Shapes fix the sizes of the first generated set, by the name of a dimension or of an
	// input. Ranges bound all that is generated, by the name of an input or of a dimension.
	Dims   map[string]int
	Shapes map[string][]int
	Ranges map[string]Range

	// ExtraOutputs lets b have outputs that a lacks, and inputs that only those read. They are not
	// checked.
	ExtraOutputs bool

	// Map gives b's name for inputs and outputs of a.
	Map map[string]string

	// Any entry in these makes the comparison a gate: the outputs on the input sets alone decide. They are
	// by output, and that of "" serves all the others. An output without any may differ by rounding.
	// The tolerance, the cosine and the SQNR, in dB, must be met on each set, and the share of top
	// classes that agree over all of them.
	Tolerances                  map[string]Tolerance
	MinCosine, MinTop1, MinSQNR map[string]float64

	// Exact asks for equal bits.
	Exact bool

	// Trace fills in Report.Trace, Sets and Layers, which takes more runs of both graphs. Rank fills in the
	// Layers and the Divergence of a gate that passes; one that fails has them anyway.
	Trace, Rank bool

	// Progress, if not nil, is told how many of the input sets have run.
	Progress func(done, total int)

	Threads int // 0 means one for each processor

	split bool // see Split
}

// Range is the values from Lo to Hi, both included.
type Range = generate.Range

// unusedOptionsNote returns a note if options that steer generated inputs were given where none are generated.
func (o Options) unusedOptionsNote() []string {
	if len(o.Ranges)+len(o.Dims)+len(o.Shapes) == 0 && o.Seed == 0 && o.samples() == (Options{}).samples() {
		return nil
	}
	return []string{"--range, --dim, --shape, --seed and --samples had no effect, as the given inputs alone decide"}
}

func (o Options) samples() int { return cmp.Or(o.Samples, 2) }

// asksFor reports whether sizes were given, and an input can have a shape at them.
func (o Options) asksFor(input *ir.Value, shape ir.Shape) bool {
	asked, ranged := input.Type.Shape, false
	for axis, d := range asked {
		name, _ := d.Name()
		name = cmp.Or(name, generate.AxisName(input.Name, axis))
		if size, ok := o.Dims[name]; ok {
			asked = asked.With(axis, ir.Const(size))
		} else if r, ok := o.Ranges[name]; ok && !d.IsConst() && axis < len(shape) && shape[axis].IsConst() {
			if r.Lo != r.Hi {
				return false
			}
			asked, ranged = asked.With(axis, ir.Const(int(r.Lo))), true
		}
	}
	if sizes, ok := o.Shapes[input.Name]; ok {
		asked = ir.ShapeOf(sizes...)
	}
	return (ranged || len(o.Sets)+len(o.Feeds)+len(o.Dims)+len(o.Shapes) > 0) && asked.Compatible(shape)
}

// validate checks the options against the first graph.
func (o Options) validate(g *ir.Graph) error {
	if o.Samples < 0 {
		return fmt.Errorf("--samples cannot be %d", o.Samples)
	}
	sizing, err := generate.NewSizing(g, o.Dims, o.Shapes)
	if err != nil {
		return err
	}
	inputs := byName(g.Required())
	for _, name := range slices.Sorted(maps.Keys(o.Ranges)) {
		r, v := o.Ranges[name], inputs[name]
		switch whole := v == nil || v.Type.DType.IsInt(); {
		case v == nil && !sizing.Has(name):
			return fmt.Errorf("--range: the model has no input %q, and no such dimension; it has %s",
				name, generate.Quoted(append(slices.Sorted(maps.Keys(inputs)), sizing.Names()...)))
		case !elements.Finite(r.Hi-r.Lo) || r.Lo > r.Hi || whole && math.Ceil(r.Lo) > r.Hi || v == nil && r.Lo < 0:
			return fmt.Errorf("--range: %q has no values from %v to %v", name, r.Lo, r.Hi)
		case v == nil && sizing.Fixed(name) > 0 && !r.Has(float64(sizing.Fixed(name))):
			return fmt.Errorf("--range: %q is also given as %d", name, sizing.Fixed(name))
		}
	}
	if err := o.validateLimits(byName(g.Outputs)); err != nil {
		return err
	}
	for i, feed := range o.Feeds {
		if _, err := runtime.Arguments(g.Inputs, feed); err != nil {
			return fmt.Errorf("input set %d: %w", len(o.Sets)+i+1, err)
		}
	}
	return nil
}
