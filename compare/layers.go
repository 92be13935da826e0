package compare

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// layering is an alignment by value, for measuring and not for proof. Floats of any two types may be
// paired, and a node that computes in another type has changed. So a float16 or quantized model falls
// into layers, where the usual alignment sees one region.
type layering struct {
	*alignment
	guesser *guesser
	coded   map[*ir.Value]*ir.Value // the partner of a result that is only read through its codes
}

// newLayering takes classes that already hold the weights, and rewrites the rest of them.
func newLayering(s *sides, classes *twins.Classes) *layering {
	al, known := newAlignment(s, classes)
	l := &layering{alignment: al, guesser: newGuesser(al, nil), coded: map[*ir.Value]*ir.Value{}}
	l.guesser.byValue = true
	required := partnersIn(al.outputs)
	for _, n := range s.b.Nodes {
		twin := known.Twin(n)
		if twin != nil && !l.standsFor(n, twin) {
			twin = nil
		}
		al.add(n, twin, func(v *ir.Value) *ir.Value { return required[v] }, func(v *ir.Value) *ir.Value { return l.partner(v, required) })
	}
	al.pairOutputs()
	return l
}

// forRanking returns a layering in which operators on codes are layers too. It changes the second graph,
// so it comes after all that a verdict rests on.
func forRanking(s *sides, classes *twins.Classes) *layering {
	positions := exposeCodes(s.b)
	delete(s.inferred, s.b)
	l := newLayering(s, classes)
	for n, position := range positions {
		l.position[n] = len(s.a.Nodes) + position
	}
	return l
}

// standsFor reports whether a node does no more and no less than its twin. A quantizer lets the clipping
// of its codes do the work of a Relu, and names the node before it after the Relu's result.
func (l *layering) standsFor(n, twin *ir.Node) bool {
	factsA, factsB := l.guesser.sized()
	for i, v := range n.Outputs() {
		if v == nil {
			continue
		}
		namesake := l.guesser.namesake(v)
		if factsA.Of(twin.Output(i)).DType != factsB.Of(v).DType ||
			onlyCoded(v) && namesake.Producer() != nil && l.Of(namesake.Producer().Input(0)) == twin.Output(i) {
			return false
		}
	}
	return true
}

// onlyCoded reports whether a value is read by nothing but quantizers whose codes are decoded again.
func onlyCoded(v *ir.Value) bool {
	readers := v.Readers()
	return len(readers) > 0 && !slices.ContainsFunc(readers, func(n *ir.Node) bool {
		return !ops.Has(n, ops.Quantizes) || n.Input(0) != v || !slices.ContainsFunc(n.Output(0).Readers(), converts)
	})
}

func converts(n *ir.Node) bool { return ops.Has(n, ops.Converts) }

// partner returns the value of the first graph that a changed result stands for, or nil. A result that is
// quantized at once hands its partner on to the decoded value, so that the rounding counts as its own.
func (l *layering) partner(v *ir.Value, required map[*ir.Value]*ir.Value) *ir.Value {
	n := v.Producer()
	if quantizer := n.Input(0).Producer(); converts(n) && ops.Has(quantizer, ops.Quantizes) && l.coded[quantizer.Input(0)] != nil {
		return l.coded[quantizer.Input(0)]
	}
	if slices.ContainsFunc(v.Readers(), func(m *ir.Node) bool { return converts(m) && required[m.Output(0)] != nil }) && len(v.Readers()) == 1 {
		return nil // it is the output but for its type
	}
	partner := l.guesser.partner(v)
	if partner != nil && ops.Has(n, ops.Converts|ops.Quantizes) && partner != l.guesser.namesake(v) && !twins.SameOperator(n, partner.Producer()) {
		partner = nil // it changes the form of its operand, and does no node's work
	}
	if partner == nil {
		partner = l.byOperands(v)
	}
	if !l.varies[partner] {
		return nil
	}
	if onlyCoded(v) {
		l.coded[v] = l.afterClipping(partner, v)
		return nil
	}
	return partner
}

// afterClipping returns the result of a Relu or a Clip that alone reads a, if the quantizer of b does its work.
func (l *layering) afterClipping(a, b *ir.Value) *ir.Value {
	readers := a.Readers()
	if len(readers) != 1 || !readers[0].Is("Relu", "Clip") || slices.Contains(l.a.Outputs, a) {
		return a
	}
	for _, quantizer := range b.Readers() {
		for _, decoder := range quantizer.Output(0).Readers() {
			if slices.ContainsFunc(decoder.Output(0).Readers(), func(n *ir.Node) bool { return ops.Has(n, ops.Clamps|ops.Kinks|ops.Compares) }) {
				return a
			}
		}
	}
	return readers[0].Output(0)
}

// byOperands finds a partner where the names say nothing: the result of a like node that reads the same
// computed values, in whatever type.
func (l *layering) byOperands(v *ir.Value) (partner *ir.Value) {
	n := v.Producer()
	var operands []*ir.Value
	for _, read := range n.Reads() {
		for !l.varies[l.Of(read)] && ops.Has(read.Producer(), ops.Converts|ops.Quantizes) {
			read = read.Producer().Input(0)
		}
		if l.varies[l.Of(read)] {
			operands = append(operands, l.Of(read))
		}
	}
	if operands = distinct(operands); len(operands) == 0 {
		return nil
	}
	output := slices.Index(n.Outputs(), v)
	for _, m := range l.guesser.readers()[operands[0]] {
		theirs := distinct(slices.DeleteFunc(l.All(m.Reads()), func(read *ir.Value) bool { return !l.varies[read] }))
		alike := twins.SameOperator(m, n) || ops.Has(m, ops.Product) && ops.Has(n, ops.Product)
		if w := m.Output(output); alike && slices.Equal(theirs, operands) && l.guesser.fits(w, v) && (partner == nil || m.Name == n.Name && m.Name != "") {
			partner = w
		}
	}
	return partner
}

// layer is what the second graph does to make one changed value from values that both graphs have.
type layer struct {
	pair
	node     *ir.Node // of the first graph, that it is named after
	operands []pair
	graph    *ir.Graph // with an input for each of operands
	types    []tensor.DType
}

// layers returns them in the second graph's order.
func (l *layering) layers() (layers []*layer) {
	_, facts := l.guesser.sized()
	for _, at := range l.pairs {
		if at.b.Graph() != l.b || at.b.Producer() == nil || at.a.Producer() == nil {
			continue
		}
		y := &layer{pair: at, node: l.mainNode(at.a)}
		y.graph, y.operands = l.cone(at.b, func(v *ir.Value) bool { return l.varies[l.Of(v)] })
		for _, operand := range y.operands {
			y.types = append(y.types, facts.Of(operand.b).DType)
		}
		layers = append(layers, y)
	}
	return layers
}

// cone returns a graph that computes a value of either side from the nearest ones that are given.
func (l *layering) cone(result *ir.Value, given func(*ir.Value) bool) (g *ir.Graph, operands []pair) {
	inputs := map[*ir.Value]*ir.Value{}
	g = eval.Cone([]*ir.Value{result}, func(c *ir.Copier, v *ir.Value) *ir.Value {
		if v.Producer() == result.Producer() || !given(v) {
			return nil
		}
		a := l.Of(v)
		if inputs[a] == nil {
			inputs[a], operands = c.To.AddInput(l.inputName(a), ir.Type{}), append(operands, pair{a, v})
		}
		return inputs[a]
	})
	return g, operands
}

// mainNode returns the node that does most of the work behind a value of the first graph: a convolution
// rather than the Relu after it.
func (l *layering) mainNode(result *ir.Value) *ir.Node {
	var heavy *ir.Node
	for v := range ir.Needed([]*ir.Value{result}, func(v *ir.Value) bool { return v != result && l.isOperand(l.Of(v)) }) {
		n := v.Producer()
		if inside := v == result || !l.isOperand(l.Of(v)); inside && l.varies[v] && ops.Has(n, ops.Product|ops.Convolution|ops.Lookup) &&
			(heavy == nil || l.inOrder(n, heavy) > 0) {
			heavy = n
		}
	}
	return cmp.Or(heavy, result.Producer())
}
