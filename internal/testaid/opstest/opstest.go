// Package opstest holds the checks that tests of operators and of the runtime share.
package opstest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Close says how two values differ, if floats do by more than atol + rtol*|want| or anything else at
// all. As in ONNX's test runner, bfloat16 has an rtol of two roundings.
func Close(got, want tensor.Value, rtol, atol float64) error {
	if g, w := ir.TypeOf(got).String(), ir.TypeOf(want).String(); g != w {
		return fmt.Errorf("got a %s, want a %s", g, w)
	}
	switch want := want.(type) {
	case *tensor.Sequence:
		items := got.(*tensor.Sequence).Items
		if len(items) != len(want.Items) {
			return fmt.Errorf("got %d items, want %d", len(items), len(want.Items))
		}
		for i, item := range items {
			if err := Close(item, want.Items[i], rtol, atol); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
	case *tensor.Dict:
		return cmp.Or(Close(got.(*tensor.Dict).Keys, want.Keys, 0, 0), Close(got.(*tensor.Dict).Values, want.Values, rtol, atol))
	case *tensor.Tensor:
		return closeTensors(got.(*tensor.Tensor), want, rtol, atol)
	}
	return nil
}

func closeTensors(got, want *tensor.Tensor, rtol, atol float64) error {
	switch dtype := want.DType(); {
	case got.Identical(want):
		return nil
	case dtype == tensor.String:
		return fmt.Errorf("got %q, want %q", tensor.Data[string](got), tensor.Data[string](want))
	case !dtype.IsFloat():
		return fmt.Errorf("got %v, want %v", tensor.Values[int](got), tensor.Values[int](want))
	case dtype == tensor.BFloat16:
		rtol = 0x1p-6
	}
	values := tensor.Values[float64](got)
	for i, w := range tensor.Values[float64](want) {
		g := values[i]
		near := math.Abs(g-w) <= atol+rtol*math.Abs(w) && !math.IsInf(w, 0)
		if bothNaN := math.IsNaN(g) && math.IsNaN(w); !near && g != w && !bothNaN {
			return fmt.Errorf("element %d is %v, want %v", i, g, w)
		}
	}
	return nil
}

// dataDependent lists the operators whose results' shapes need not follow from small constants.
var dataDependent = []string{
	"ImageDecoder", "Compress", "NonMaxSuppression", "NonZero", "StringNormalizer", "StringSplit", "Unique",
	"If", "Loop", "Scan", "SequenceAt", "ConcatFromSequence", "OptionalGetElement",
}

// knowledge is how much inference is told of the inputs.
type knowledge string

const (
	contents knowledge = "contents"
	shapes   knowledge = "shapes"
	ranks    knowledge = "ranks"
)

// CheckInference holds what inference says of g's outputs against their real values, when it knows
// the inputs' contents, only their shapes, and only their ranks. It removes the types that g declares
// for what it computes, so that they cannot help.
func CheckInference(t *testing.T, g *ir.Graph, inputs map[string]tensor.Value, outputs []tensor.Value) {
	t.Helper()
	predictable := true
	for n := range g.AllNodes() {
		predictable = predictable && !n.Is(dataDependent...)
		for _, v := range n.Outputs() {
			if v != nil {
				v.Declare(ir.Type{})
			}
		}
	}
	for _, known := range []knowledge{contents, shapes, ranks} {
		given, sizes := known.of(inputs)
		facts, err := ops.Infer(g, given)
		if err != nil {
			t.Fatalf("knowing the inputs' %s: %v", known, err)
		}
		for i, v := range g.Outputs {
			inferred := facts.Of(v).Type
			_, sized := inferred.Shape.Ints()
			tooVague := known == contents && predictable && inferred.Kind == ir.Tensor && !sized
			if tooVague || !admits(inferred, outputs[i], sizes) {
				t.Errorf("knowing the inputs' %s, output %d is inferred as %v, and is %v", known, i, inferred, ir.TypeOf(outputs[i]))
			}
		}
	}
}

// of returns the facts of the inputs that are tensors, and the sizes of the symbols in them.
func (k knowledge) of(inputs map[string]tensor.Value) (given map[string]ops.Fact, sizes map[string]int) {
	given, sizes = map[string]ops.Fact{}, map[string]int{}
	for name, value := range inputs {
		input, ok := value.(*tensor.Tensor)
		if !ok {
			continue
		}
		fact := ops.FactOf(input)
		if k != contents {
			fact.Value = nil
		}
		for axis := 0; k == ranks && axis < input.Rank(); axis++ {
			symbol := fmt.Sprint(name, "/", axis)
			fact.Shape[axis], sizes[symbol] = ir.Symbol(symbol), input.Shape()[axis]
		}
		given[name] = fact
	}
	return given, sizes
}

// admits reports whether a value has a type. A symbol must stand for one size throughout, except
// among the items of a sequence, which models declare loosely.
func admits(t ir.Type, value tensor.Value, sizes map[string]int) bool {
	if t.Kind == ir.Optional {
		return value == tensor.None{} || admits(*t.Elem, value, sizes)
	}
	switch v := value.(type) {
	case *tensor.Dict:
		if v.IsSequence() && t.Kind == ir.Sequence {
			t = *t.Elem
		}
		return t.Kind == ir.Map && t.DType == v.Keys.DType() && t.Elem.DType == v.Values.DType()
	case *tensor.Sequence:
		return t.Kind == ir.Sequence && t.Elem.DType == v.DType &&
			!slices.ContainsFunc(v.Items, func(item *tensor.Tensor) bool { return !admits(*t.Elem, item, map[string]int{}) })
	case *tensor.Tensor:
		return t.Kind == ir.Tensor && t.DType == v.DType() && (t.Shape == nil || slices.EqualFunc(t.Shape, v.Shape(), func(d ir.Dim, size int) bool {
			name, named := d.Name()
			if _, bound := sizes[name]; named && !bound {
				sizes[name] = size
			}
			return d == ir.Const(size) || !d.IsConst() && (!named || sizes[name] == size)
		}))
	}
	return false
}
