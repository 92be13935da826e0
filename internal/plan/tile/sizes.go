package tile

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Axis is one of a value.
type Axis struct {
	Value *ir.Value
	Index int
}

// Sizes knows the symbols that a run can work out from the shapes of the model's inputs.
type Sizes struct {
	axes    map[string][]Axis        // of the inputs, by their symbol
	given   []map[ir.Dim]int         // their sizes, by scenario
	defined memo.Map[string, ir.Dim] // the symbols that stand for expressions
	values  memo.Map[ir.Dim, []int]
}

// NewSizes takes the symbols of some inputs. It leaves out one that cannot mean a single size, as an exporter's
// "?" may not: it is on two axes of one input, or has two sizes in a scenario.
func NewSizes(inputs []*ir.Value, facts *ops.Facts, scenarios []*ops.Facts) *Sizes {
	z := &Sizes{axes: map[string][]Axis{}}
	for _, v := range inputs {
		for i, d := range facts.Of(v).Shape {
			if name, ok := d.Name(); ok {
				z.axes[name] = append(z.axes[name], Axis{v, i})
			}
		}
	}
	for _, scenario := range scenarios {
		values := map[ir.Dim]int{}
		for name, axes := range z.axes {
			for i, axis := range axes {
				size, known := axis.in(scenario).Int()
				if !known || i > 0 && (size != values[ir.Symbol(name)] || axis.Value == axes[i-1].Value) {
					delete(z.axes, name)
				}
				values[ir.Symbol(name)] = size
			}
		}
		z.given = append(z.given, values)
	}
	return z
}

func (a Axis) in(facts *ops.Facts) ir.Dim {
	if shape := facts.Of(a.Value).Shape; a.Index < len(shape) {
		return shape[a.Index]
	}
	return ir.Unknown
}

// Axes returns those of the inputs that have a symbol, or nil.
func (z *Sizes) Axes(symbol string) []Axis { return z.axes[symbol] }

// Definition returns what a symbol that no input has stands for.
func (z *Sizes) Definition(symbol string) ir.Dim {
	return z.defined.Get(symbol, func(string) ir.Dim { return ir.Unknown })
}

// named returns a symbol for a size that is never negative. That keeps the bounds that are made of it short,
// and a run works it out once.
func (z *Sizes) named(d ir.Dim) ir.Dim {
	if _, isSymbol := d.Name(); isSymbol || d.IsConst() {
		return d
	}
	name := ir.MadeUp + "=" + d.Key()
	z.defined.Get(name, func(string) ir.Dim { return d })
	return ir.Symbol(name)
}

// Known reports whether a run can work out some sizes before any node runs.
func (z *Sizes) Known(dims ...ir.Dim) bool {
	return !slices.ContainsFunc(dims, func(d ir.Dim) bool {
		return d == ir.Unknown || slices.ContainsFunc(d.Symbols(), func(name string) bool { return z.axes[name] == nil })
	})
}

// At returns a size in one scenario.
func (z *Sizes) At(d ir.Dim, scenario int) int { return z.Each(d)[scenario] }

// Each returns a size in each scenario. The result is shared.
func (z *Sizes) Each(d ir.Dim) []int { return z.values.Get(d, z.evaluate) }

func (z *Sizes) evaluate(d ir.Dim) []int {
	sizes := make([]int, len(z.given))
	name, isSymbol := d.Name()
	for scenario, given := range z.given {
		if size, ok := given[d]; ok {
			sizes[scenario] = size
		} else if isSymbol {
			sizes[scenario] = z.At(z.Definition(name), scenario)
		} else {
			sizes[scenario], _ = d.At(func(name string) int { return z.At(ir.Symbol(name), scenario) }).Int()
		}
	}
	return sizes
}

// IsEverOver reports whether a run can work out a size, and it is over n in some scenario.
func (z *Sizes) IsEverOver(d ir.Dim, n int) bool { return z.Known(d) && z.Most(d) > n }

// Most returns a size in the scenario where it is largest.
func (z *Sizes) Most(d ir.Dim) int { return slices.Max(z.Each(d)) }
