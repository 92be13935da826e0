package compare

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Sizes returns facts with constant shapes for the inputs of g, to give to ops.Infer. Sizes come from
// dims (by a dimension's name) and shapes (by an input's), then from feed, which may be nil. Those
// still open get small values that the graph accepts, and are returned in chosen; one without a
// name is called INPUT[AXIS]. An input of unknown rank that nothing describes gets no fact.
func Sizes(g *ir.Graph, dims map[string]int, shapes map[string][]int, feed Feed) (given map[string]ops.Fact, chosen map[string]int, err error) {
	s, err := newSizing(g, dims, shapes)
	if err != nil {
		return nil, nil, err
	}
	s.adopt(feed)
	if chosen, err = s.search(start{batch: 1, length: 16}); err != nil {
		return nil, nil, err
	}
	given = s.facts(chosen)
	for _, v := range g.Required() {
		// A small integer input may be a shape or a count, on which other sizes depend.
		if t, ok := feed[v.Name].(*tensor.Tensor); ok && t.DType().IsInt() && slices.Equal(given[v.Name].Shape, ir.ShapeOf(t.Shape()...)) {
			given[v.Name] = ops.FactOf(t)
		}
	}
	return given, chosen, nil
}

// sizing is the search for sizes of a graph's inputs.
type sizing struct {
	g       *ir.Graph
	types   map[string]ir.Type // of the inputs, with a symbol for each open size
	symbols []string
	batch   map[string]bool // the symbols that lead a shape, and so can stay small
	fixed   map[string]int
	known   map[string]ops.Fact // inputs whose content is settled
	spelled map[string]ops.Fact // inputs that hold sizes, as the result of a Shape does
}

func emptySizing(g *ir.Graph) *sizing {
	return &sizing{g: g, types: map[string]ir.Type{}, batch: map[string]bool{}, fixed: map[string]int{}, known: map[string]ops.Fact{}, spelled: map[string]ops.Fact{}}
}

func newSizing(g *ir.Graph, dims map[string]int, shapes map[string][]int) (*sizing, error) {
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
	for _, name := range sortedKeys(dims) {
		if !slices.Contains(s.symbols, name) {
			return nil, fmt.Errorf("--dim: the inputs have no dimension %q; they have %s", name, quoted(s.symbols))
		}
		if s.fixed[name] = dims[name]; dims[name] < 0 {
			return nil, fmt.Errorf("--dim: %q cannot be %d", name, dims[name])
		}
	}
	for _, name := range sortedKeys(shapes) {
		if err := s.fixShape(name, shapes[name]); err != nil {
			return nil, fmt.Errorf("--shape: %w", err)
		}
	}
	return s, nil
}

func (s *sizing) declare(input string, t ir.Type) {
	for axis, d := range t.Shape {
		name, named := d.Name()
		if d.IsConst() {
			continue
		} else if !named {
			name = axisName(input, axis)
			t.Shape = t.Shape.With(axis, ir.Symbol(name))
		}
		s.open(name, axis == 0 && len(t.Shape) > 1)
	}
	s.types[input] = t
}

// axisName is what a size without a name is called.
func axisName(input string, axis int) string { return fmt.Sprintf("%s[%d]", input, axis) }

func (s *sizing) open(name string, leads bool) {
	if !slices.Contains(s.symbols, name) {
		s.symbols = append(s.symbols, name)
		s.batch[name] = leads || strings.Contains(strings.ToLower(name), "batch")
	}
}

// spell makes an input follow the sizes that it holds.
func (s *sizing) spell(input string, fact ops.Fact) {
	s.spelled[input] = fact
	for i, d := range fact.Elems {
		d.At(func(name string) int { s.open(name, i == 0 && len(fact.Elems) > 1); return 1 })
	}
}

func (s *sizing) fixShape(input string, sizes []int) error {
	t, ok := s.types[input]
	if !ok {
		return fmt.Errorf("the model has no input %q; it has %s", input, quoted(sortedKeys(s.types)))
	}
	if err := tensor.CheckShape(sizes); err != nil {
		return err
	}
	if !compatible(t, ir.Type{DType: t.DType, Shape: ir.ShapeOf(sizes...)}) || len(sizes) != len(t.Shape) {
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

// adopt takes the sizes that are still open from a set of inputs.
func (s *sizing) adopt(feed Feed) {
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
}

// facts returns the types of the inputs, given the open sizes.
func (s *sizing) facts(chosen map[string]int) map[string]ops.Fact {
	facts := map[string]ops.Fact{}
	for input, t := range s.types {
		for axis, d := range t.Shape {
			if name, ok := d.Name(); ok {
				t.Shape = t.Shape.With(axis, ir.Const(s.fixed[name]+chosen[name]))
			}
		}
		if t.Shape != nil || t.Kind != ir.Tensor {
			facts[input] = ops.Fact{Type: t}
		}
	}
	for input, fact := range s.spelled {
		elems := slices.Clone(fact.Elems)
		for i, d := range elems {
			elems[i] = d.At(func(name string) int { return s.fixed[name] + chosen[name] })
		}
		shape, _ := fact.Shape.Ints()
		if values, ok := ir.Shape(elems).Ints(); ok {
			facts[input] = ops.FactOf(tensor.FromValues(fact.DType, values, shape...))
		}
	}
	maps.Copy(facts, s.known)
	return facts
}

// attempt is how far a graph gets at some sizes.
type attempt struct {
	sizes   map[string]int
	facts   *ops.Facts
	reached int   // the first node that refuses its operands or has an empty result
	err     error // of a refusal
}

func (s *sizing) try(sizes map[string]int) attempt {
	for name := range sizes {
		if sum, ok := s.sumOf(name, sizes); ok {
			sizes[name] = sum
		}
	}
	facts, err := ops.Infer(s.g, s.facts(sizes))
	reached := slices.IndexFunc(s.g.Nodes, func(n *ir.Node) bool {
		fact := facts.Of(n.Output(0))
		return err != nil && fact.DType == tensor.Undefined && fact.Kind == ir.Tensor && ops.Known(n) ||
			fact.DType.IsFloat() && len(fact.Shape) > 1 && slices.Contains(fact.Shape, ir.Const(0))
	})
	if reached < 0 && err == nil {
		reached = len(s.g.Nodes)
	}
	return attempt{sizes, facts, max(reached, 0), err}
}

// sumOf reads a name such as "past + 1", which exporters give to the length of a cache's mask.
func (s *sizing) sumOf(name string, sizes map[string]int) (sum int, ok bool) {
	for term := range strings.SplitSeq(name, "+") {
		term = strings.TrimSpace(term)
		number, err := strconv.Atoi(term)
		if err != nil && (!slices.Contains(s.symbols, term) || !strings.Contains(name, "+")) {
			return 0, false
		}
		sum += number + sizes[term] + s.fixed[term]
	}
	return sum, true
}

// start is where a search for sizes begins. Each length is greater than the one before by apart.
type start struct{ batch, length, apart int }

// first returns the open sizes as they are at the start.
func (s *sizing) first(from start) map[string]int {
	sizes := map[string]int{}
	for _, name := range s.symbols {
		if _, fixed := s.fixed[name]; !fixed && s.batch[name] {
			sizes[name] = from.batch
		} else if !fixed {
			sizes[name] = from.length
			from.length += from.apart
		}
	}
	return sizes
}

// search chooses the open sizes. It changes them for as long as that gets the graph past the node
// that refuses them.
func (s *sizing) search(from start) (map[string]int, error) {
	sizes := s.first(from)
	if len(sizes) == 0 {
		return sizes, nil
	}
	best := s.try(sizes)
	for budget := 1 + (1<<21)/(len(s.g.Nodes)+1000); best.reached < len(s.g.Nodes); {
		stuck := best.reached
		for _, sizes := range s.alternatives(best) {
			if budget--; budget < 0 {
				break
			}
			if next := s.try(sizes); next.reached > stuck {
				best = next
				break
			}
		}
		if best.reached == stuck {
			break
		}
	}
	if best.err != nil {
		return nil, fmt.Errorf("found no sizes for %s that the model accepts; give --dim, --shape or --inputs (%w)", quoted(sortedKeys(sizes)), best.err)
	}
	return best.sizes, nil
}

// alternatives lists sizes to try next: one as the sum of two others, all lengths together, then
// each alone.
func (s *sizing) alternatives(from attempt) (all []map[string]int) {
	const maxElements = 1 << 24
	open := sortedKeys(from.sizes)
	add := func(size int, names ...string) {
		sizes := maps.Clone(from.sizes)
		for _, name := range names {
			sizes[name] = size
		}
		for _, fact := range s.facts(sizes) {
			if shape, ok := fact.Shape.Ints(); ok && size > 1<<8 && (tensor.CheckShape(shape) != nil || tensor.Count(shape) > maxElements) {
				return
			}
		}
		if size > 0 && !maps.Equal(sizes, from.sizes) {
			all = append(all, sizes)
		}
	}
	lengths := slices.DeleteFunc(slices.Clone(open), func(name string) bool { return s.batch[name] })
	batches := slices.DeleteFunc(slices.Clone(open), func(name string) bool { return !s.batch[name] })
	wanted := operandSizes(s.g.Nodes[from.reached], from.facts)
	ladder := []int{8, 12, 16, 24, 32, 48, 64, 96, 128, 224, 256, 384, 512, 1024, 2048, 4096, 16000, 65536}
	if len(lengths) > 1 {
		for _, size := range wanted {
			for _, name := range lengths {
				add(size, name)
			}
		}
	}
	for _, size := range slices.Concat(ladder, wanted) {
		add(size, lengths...)
	}
	for _, size := range slices.Concat([]int{1}, wanted, ladder) {
		add(size, batches...)
		for _, name := range open {
			add(size, name)
		}
	}
	return all
}

// operandSizes returns the sizes that a node's operands have or spell out, one of which it may want.
func operandSizes(n *ir.Node, facts *ops.Facts) (sizes []int) {
	const longestShape = 8
	for _, v := range n.Inputs() {
		fact := facts.Of(v)
		dims := slices.Clone(fact.Shape)
		if spelled := ir.Shape(fact.Dims()); len(spelled) <= longestShape {
			dims = append(dims, spelled...)
			for end := range spelled { // rows that were flattened are the product of the leading sizes
				dims = append(dims, spelled[:end+1].Count())
			}
		}
		for _, d := range dims {
			if size, ok := d.Int(); ok {
				size = max(size, -size)
				sizes = append(sizes, size, size*ir.AttrOr(n, "group", 1)) // a Conv's weight has one group's channels
			}
		}
	}
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return slices.Compact(sizes)
}

func sortedKeys[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }

func quoted(names []string) string {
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
