package generate

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Sizing chooses sizes for the inputs of a graph.
type Sizing struct {
	g       *ir.Graph
	types   map[string]ir.Type // of the inputs, with a symbol for each open size
	symbols []string
	batch   map[string]bool // the symbols that lead a shape, and so can stay small
	fixed   map[string]int
	held    map[string]ops.Fact // inputs whose content is settled, or follows from sizes as a Shape's does

	bounds   map[string]Range
	elements map[string]bool // the symbols that stand for an element of an input
}

func emptySizing(g *ir.Graph) *Sizing {
	return &Sizing{g: g, types: map[string]ir.Type{}, batch: map[string]bool{}, fixed: map[string]int{}, held: map[string]ops.Fact{}}
}

// NewSizing starts from the declared inputs of g. It keeps the sizes in dims, by a dimension's name, and in
// shapes, by an input's. Only those can cause an error.
func NewSizing(g *ir.Graph, dims map[string]int, shapes map[string][]int) (*Sizing, error) {
	s := emptySizing(g)
	for _, v := range g.Inputs {
		t := v.Type
		if t.Shape == nil && shapes[v.Name] != nil {
			t.Shape = ir.UnknownShape(len(shapes[v.Name]))
		}
		if v.Weight != nil {
			t = ir.Type{DType: v.Weight.DType(), Shape: ir.ShapeOf(v.Weight.Shape()...)}
		}
		s.declare(v.Name, t)
	}
	for _, name := range slices.Sorted(maps.Keys(dims)) {
		if !s.Has(name) {
			return nil, fmt.Errorf("--dim: the inputs have no dimension %q; they have %s", name, Quoted(s.symbols))
		}
		if s.fixed[name] = dims[name]; dims[name] < 0 {
			return nil, fmt.Errorf("--dim: %q cannot be %d", name, dims[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		if err := s.fixShape(name, shapes[name]); err != nil {
			return nil, fmt.Errorf("--shape: %w", err)
		}
	}
	return s, nil
}

// SizingOf starts from a fact for each input of g.
func SizingOf(g *ir.Graph, inputs []ops.Fact) *Sizing {
	s := emptySizing(g)
	for i, fact := range inputs {
		if fact.Value != nil || fact.Elems != nil {
			s.held[g.Inputs[i].Name] = fact
		}
		for axis, d := range fact.Elems {
			d.At(func(name string) int { // visits each symbol
				s.open(name, axis, len(fact.Elems))
				return 1
			})
		}
		s.declare(g.Inputs[i].Name, fact.Type)
	}
	return s
}

// Bound keeps the open sizes within ranges, by name.
func (s *Sizing) Bound(ranges map[string]Range) { s.bounds = ranges }

// Hold settles the content of an input.
func (s *Sizing) Hold(input string, value *tensor.Tensor) { s.held[input] = ops.FactOf(value) }

// Fit makes open sizes of the elements of each small input that is read as a shape, unless it has a range.
// It reports whether there is one.
func (s *Sizing) Fit() bool {
	const longestShape = 8
	isShape := sizeSources(s.g)
	s.elements = map[string]bool{}
	for _, v := range s.g.Required() {
		count, fixed := v.Type.Shape.Count().Int()
		if _, bounded := s.bounds[v.Name]; bounded || !isShape[v] || !v.Type.DType.IsInt() || !fixed || count > longestShape || IsMask(v.Name, v.Type) {
			continue
		}
		fact := ops.Fact{Type: v.Type}
		for i := range count {
			name := fmt.Sprintf("%s(%d)", v.Name, i)
			s.symbols, s.elements[name], s.batch[name] = append(s.symbols, name), true, true
			fact.Elems = append(fact.Elems, ir.Symbol(name))
		}
		s.held[v.Name] = fact
	}
	return len(s.elements) > 0
}

// Has reports whether the inputs have a dimension of that name.
func (s *Sizing) Has(name string) bool { return slices.Contains(s.symbols, name) }

// Names returns those of the dimensions.
func (s *Sizing) Names() []string { return s.symbols }

// Fixed returns the size that a dimension was given or has adopted, or 0.
func (s *Sizing) Fixed(name string) int { return s.fixed[name] }

func (s *Sizing) declare(input string, t ir.Type) {
	for axis, d := range t.Shape {
		name, named := d.Name()
		if d.IsConst() {
			continue
		} else if !named {
			name = AxisName(input, axis)
			t.Shape = t.Shape.With(axis, ir.Symbol(name))
		}
		s.open(name, axis, len(t.Shape))
	}
	s.types[input] = t
}

// AxisName is what a size without a name is called.
func AxisName(input string, axis int) string { return fmt.Sprintf("%s[%d]", input, axis) }

// open adds a symbol, which was met at an axis of a shape.
func (s *Sizing) open(name string, axis, rank int) {
	if !s.Has(name) {
		s.symbols = append(s.symbols, name)
		s.batch[name] = axis == 0 && rank > 1 || strings.Contains(strings.ToLower(name), "batch")
	}
}

func (s *Sizing) fixShape(input string, sizes []int) error {
	t, ok := s.types[input]
	if !ok {
		return fmt.Errorf("the model has no input %q; it has %s", input, Quoted(slices.Sorted(maps.Keys(s.types))))
	}
	if err := tensor.CheckShape(sizes); err != nil {
		return err
	}
	if t.Kind != ir.Tensor || !t.Shape.Compatible(ir.ShapeOf(sizes...)) || len(sizes) != len(t.Shape) {
		return fmt.Errorf("input %q is %v, and cannot have the shape %v", input, t, ir.ShapeOf(sizes...))
	}
	for axis, d := range t.Shape {
		if name, ok := d.Name(); ok {
			if size, ok := s.fixed[name]; ok && size != sizes[axis] {
				return fmt.Errorf("input %q makes %q %d, which is also given as %d", input, name, sizes[axis], size)
			}
			s.fixed[name] = sizes[axis]
		}
	}
	return nil
}

// Adopt takes the sizes that are still open from a set of inputs.
func (s *Sizing) Adopt(feed eval.Feed) {
	asked := maps.Clone(s.fixed)
	for _, v := range s.g.Required() {
		value, ok := feed[v.Name].(*tensor.Tensor)
		if !ok {
			continue
		}
		t := ir.TypeOf(value)
		for axis, d := range s.types[v.Name].Shape {
			if name, ok := d.Name(); ok && axis < value.Rank() {
				if size, ok := asked[name]; ok {
					t.Shape[axis] = ir.Const(size)
				} else {
					s.fixed[name] = value.Shape()[axis]
				}
			}
		}
		s.types[v.Name] = t
	}
	s.renew(asked)
}

// renew works out the adopted sizes again whose names are formulas of asked ones.
func (s *Sizing) renew(asked map[string]int) {
	for _, name := range s.symbols {
		_, isAsked := asked[name]
		size, ok := s.formula(name, nil)
		if isAsked || !ok || !slices.ContainsFunc(s.termsOf(name), func(term string) bool { _, ok := asked[term]; return ok }) {
			continue
		}
		s.fixed[name] = size
		for _, v := range s.g.Required() {
			for axis, d := range v.Type.Shape {
				if t := s.types[v.Name]; d == ir.Symbol(name) && axis < len(t.Shape) {
					t.Shape[axis] = d
				}
			}
		}
	}
}

// Facts returns what to give ops.Infer for the inputs, once the open sizes are chosen.
func (s *Sizing) Facts(chosen map[string]int) map[string]ops.Fact {
	size := func(name string) int { return s.fixed[name] + chosen[name] } // only one of them has it
	facts := map[string]ops.Fact{}
	for input, t := range s.types {
		for axis, d := range t.Shape {
			if name, ok := d.Name(); ok {
				t.Shape = t.Shape.With(axis, ir.Const(size(name)))
			}
		}
		if t.Shape != nil || t.Kind != ir.Tensor {
			facts[input] = ops.Fact{Type: t}
		}
	}
	for input, fact := range s.held {
		content := ir.Shape(slices.Clone(fact.Elems))
		for i, d := range content {
			content[i] = d.At(size)
		}
		shape, _ := fact.Shape.Ints()
		if fact.Value != nil {
			facts[input] = fact
		} else if values, ok := content.Ints(); ok {
			facts[input] = ops.FactOf(tensor.FromValues(fact.DType, values, shape...))
		}
	}
	return facts
}

// Quoted lists the first few names, for a message.
func Quoted(names []string) string {
	const shown = 8
	if len(names) == 0 {
		return "none"
	}
	var texts []string
	for _, name := range names[:min(len(names), shown)] {
		texts = append(texts, strconv.Quote(name))
	}
	if len(names) > shown {
		texts = append(texts, fmt.Sprintf("%d more", len(names)-shown))
	}
	return strings.Join(texts, ", ")
}
