package compare

import (
	"fmt"
	"slices"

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

func (o *outputs) see(values []tensor.Value) {
	if o.shown == nil {
		o.shown = make([]bool, len(values))
	}
	for i, value := range values {
		o.shown[i] = o.shown[i] || !onlyNaN(value)
	}
}

// compare judges the second side's outputs, or its error.
func (o *outputs) compare(want, got []tensor.Value, err error, newJudge func() *judge) {
	gaps, byRounding, passes := make([]gap, len(want)), make([]gap, len(want)), make([]bool, len(want))
	for i, v := range o.declared {
		if err != nil {
			gaps[i].mismatch = "the second model fails: " + err.Error()
			continue
		}
		gaps[i] = newGap(want[i], got[i])
		if tolerance, ok := o.options.tolerance(v.Name); ok {
			passes[i] = gaps[i].within(tolerance)
		} else if passes[i] = !o.options.Exact || gaps[i].none(); passes[i] {
			byRounding[i] = gaps[i]
		}
	}
	if slices.ContainsFunc(byRounding, func(g gap) bool { return !g.none() }) {
		for _, i := range newJudge().failures(byRounding) {
			passes[i] = false
		}
	}
	for i, v := range o.declared {
		next := Output{Name: v.Name, Pass: passes[i], Figures: gaps[i].figures()}
		if i == len(o.worst) {
			o.worst = append(o.worst, next)
		} else if next.worseThan(o.worst[i]) {
			o.worst[i] = next
		}
	}
}

func (o Output) worseThan(other Output) bool {
	switch {
	case o.Pass != other.Pass:
		return other.Pass
	case other.Mismatch != "" || other.NonFinite > 0:
		return false
	}
	return o.Mismatch != "" || o.NonFinite > 0 || o.relativeError() > other.relativeError() || other.Differing == 0 && o.Differing > 0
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

// String says in a phrase how the values differ.
func (f Figures) String() string {
	switch {
	case f.Mismatch != "":
		return "differs: " + f.Mismatch
	case f.Worst == nil:
		return "is the same"
	case f.NonFinite > 0 || f.MaxAbs == 0 || f.Scale == 0:
		return fmt.Sprintf("differs at %v, %s against %s", f.Worst.Index, f.Worst.A, f.Worst.B)
	}
	return fmt.Sprintf("differs by up to %.2g, where its largest magnitude is %.2g", f.MaxAbs, f.Scale)
}
