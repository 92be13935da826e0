package compare

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/rounding"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// outputs gathers what came out of whole runs.
type outputs struct {
	declared []*ir.Value
	options  Options
	shown    []bool   // whether anything but NaN came out
	worst    []Output // once both sides have run
}

func newOutputs(g *ir.Graph, options Options) outputs {
	return outputs{declared: g.Outputs, options: options}
}

// see takes note of the first side's outputs.
func (o *outputs) see(values []tensor.Value) {
	if o.shown == nil {
		o.shown = make([]bool, len(values))
	}
	for i, value := range values {
		o.shown[i] = o.shown[i] || !elements.OnlyNaN(value)
	}
}

// compare judges the second side's outputs. The judge of rounding is made only if one is needed.
func (o *outputs) compare(want, got []tensor.Value, newJudge func() *rounding.Judge) {
	diffs, byRounding, passes := make([]elements.Diff, len(want)), make([]elements.Diff, len(want)), make([]bool, len(want))
	for i, v := range o.declared {
		diffs[i] = elements.Compare(want[i], got[i])
		switch tolerance, given := o.options.tolerance(v.Name); {
		case given:
			passes[i] = diffs[i].Within(tolerance.Abs, tolerance.Rel)
		case o.options.Exact:
			passes[i] = !diffs[i].Any()
		default:
			passes[i], byRounding[i] = true, diffs[i]
		}
	}
	if slices.ContainsFunc(byRounding, elements.Diff.Any) {
		for _, i := range newJudge().Failures(byRounding) {
			passes[i] = false
		}
	}
	for i, v := range o.declared {
		o.keepWorst(i, Output{Name: v.Name, Pass: passes[i], Figures: figuresOf(diffs[i])})
	}
}

// fail gives every output the same mismatch.
func (o *outputs) fail(d elements.Diff) {
	for i, v := range o.declared {
		o.keepWorst(i, Output{Name: v.Name, Figures: figuresOf(d)})
	}
}

func (o *outputs) keepWorst(i int, next Output) {
	if i == len(o.worst) {
		o.worst = append(o.worst, next)
	} else if next.worseThan(o.worst[i]) {
		o.worst[i] = next
	}
}

func (o Output) worseThan(other Output) bool {
	if o.Pass != other.Pass {
		return other.Pass
	}
	return o.severity() > other.severity() || other.Differing == 0 && other.Mismatch == "" && o.Differing > 0
}

// failed returns the first output that differs, or nil.
func (o *outputs) failed() *Output {
	if i := slices.IndexFunc(o.worst, func(o Output) bool { return !o.Pass }); i >= 0 {
		return &o.worst[i]
	}
	return nil
}

// moved reports whether any bit of an output differed.
func (o *outputs) moved() bool {
	return slices.ContainsFunc(o.worst, func(o Output) bool { return o.Differing > 0 || !o.Pass })
}

// blank says which output showed nothing, or is empty.
func (o *outputs) blank() string {
	if i := slices.Index(o.shown, false); i >= 0 {
		return fmt.Sprintf("output %q is nothing but NaN; give other --inputs", o.declared[i].Name)
	}
	return ""
}

// agreement describes outputs that all pass.
func (o *outputs) agreement() string {
	largest := 0.0
	for _, output := range o.worst {
		largest = max(largest, output.relativeError())
	}
	switch {
	case !o.moved():
		return "the outputs have the same bits"
	case o.options.tolerates():
		return fmt.Sprintf("the outputs are within the tolerance, and differ by %.2g of their scale", largest)
	}
	return fmt.Sprintf("the outputs differ by rounding only, %.2g of their scale", largest)
}

func (o Output) String() string { return fmt.Sprintf("output %q %v", o.Name, o.Figures.String()) }
