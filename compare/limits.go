package compare

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
)

// limits are what the caller asks of one output. Any of them may be nil.
type limits struct {
	tolerance          *Tolerance
	cosine, top1, sqnr *float64
}

func (l limits) any() bool { return l != limits{} }

// gates reports whether the question is "close enough on the data?" and not "the same function?".
func (o Options) gates() bool {
	return len(o.Tolerances)+len(o.MinCosine)+len(o.MinTop1)+len(o.MinSQNR) > 0
}

func (o Options) limitsOf(output string) limits {
	return limits{entryFor(o.Tolerances, output), entryFor(o.MinCosine, output), entryFor(o.MinTop1, output), entryFor(o.MinSQNR, output)}
}

func entryFor[T any](byOutput map[string]T, output string) *T {
	for _, name := range []string{output, ""} {
		if entry, ok := byOutput[name]; ok {
			return &entry
		}
	}
	return nil
}

// metBy judges one input set. The share of top classes that agree is judged over all of them.
func (l limits) metBy(d elements.Diff, f Figures) bool {
	return f.Mismatch == "" && f.NonFinite == 0 && (l.tolerance == nil || d.Within(l.tolerance.Abs, l.tolerance.Rel)) &&
		!under(f.Cosine, l.cosine) && !under(f.SQNR, l.sqnr)
}

// under is true of NaN too.
func under(figure float64, least *float64) bool { return least != nil && !(figure >= *least) }

// badness orders input sets by the figure that the caller asks about.
func (l limits) badness(f Figures) float64 {
	switch {
	case l.cosine != nil:
		return -f.Cosine
	case l.sqnr != nil:
		return -f.SQNR
	case l.top1 != nil:
		return -f.Top1
	}
	return f.relativeError()
}

func (o Options) validateLimits(outputs map[string]*ir.Value) error {
	if o.Exact && o.gates() {
		return errors.New("--exact does not go with --rtol, --atol or a --min- flag")
	}
	if o.split && o.gates() {
		return errors.New("the check of a split takes no tolerance")
	}
	known := func(flag, name string) error {
		if name == "" || outputs[name] != nil {
			return nil
		}
		return fmt.Errorf("%s: the model has no output %q; it has %s", flag, name, generate.Quoted(slices.Sorted(maps.Keys(outputs))))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Tolerances)) {
		if err := known("tolerance", name); err != nil {
			return err
		}
		if t := o.Tolerances[name]; !elements.Finite(t.Abs+t.Rel) || min(t.Abs, t.Rel) < 0 {
			return errors.New("a tolerance must be a finite number, and not negative")
		}
	}
	for _, flag := range []struct {
		name     string
		byOutput map[string]float64
		lo, hi   float64
	}{{"--min-cosine", o.MinCosine, -1, 1}, {"--min-top1", o.MinTop1, 0, 1}, {"--min-sqnr", o.MinSQNR, 1 - NoNoise, NoNoise}} {
		for _, name := range slices.Sorted(maps.Keys(flag.byOutput)) {
			if err := known(flag.name, name); err != nil {
				return err
			}
			if x := flag.byOutput[name]; math.IsNaN(x) || x < flag.lo || x > flag.hi {
				return fmt.Errorf("%s must be from %v to %v, and is %v", flag.name, flag.lo, flag.hi, x)
			}
		}
	}
	return nil
}
