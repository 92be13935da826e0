package standard

import (
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(op.Record{Name: "Einsum", Since: 12, Inputs: 1, Bind: bindEinsum}.With(op.Product))
}

// label names a loop of an Einsum: a letter, or a negative number that counts the axes under the
// ellipsis from the last.
type label int

// contraction is an equation applied to operands of known rank.
type contraction struct {
	terms  [][]label
	result []label
	all    []label // in order, once each
	sizes  map[label]ir.Dim
}

const ellipsis = "..."

// labelsOf spells out a term whose ellipsis, if it has one, stands for so many axes.
func labelsOf(term string, hidden int) (labels []label) {
	for _, letter := range strings.Replace(term, ellipsis, " ", 1) {
		switch {
		case letter == ' ':
			for i := range hidden {
				labels = append(labels, label(i-hidden))
			}
		case 'a' <= letter && letter <= 'z' || 'A' <= letter && letter <= 'Z':
			labels = append(labels, label(letter))
		default:
			op.Failf("its equation cannot hold %q", letter)
		}
	}
	return labels
}

func contractionOf(c *op.Inference, equation string) contraction {
	left, right, explicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	terms := strings.Split(left, ",")
	if len(terms) != len(c.In) {
		op.Failf("its equation has %d terms for %d inputs", len(terms), len(c.In))
	}
	e, hidden := contraction{sizes: map[label]ir.Dim{}}, 0
	for i, term := range terms {
		spare := len(c.Shape(i)) - len(labelsOf(term, 0))
		labels := labelsOf(term, spare)
		for axis, d := range c.Ranked(i, len(labels), len(labels)) {
			if known, ok := e.sizes[labels[axis]]; ok {
				d = op.Broadcast(ir.Shape{known}, ir.Shape{d})[0]
			}
			e.sizes[labels[axis]] = d
		}
		e.terms, hidden = append(e.terms, labels), max(hidden, spare)
	}
	e.all = slices.Sorted(maps.Keys(e.sizes))
	e.result = labelsOf(right, hidden)
	if !explicit {
		e.result = those(e.all, func(l label) bool { return l < 0 || strings.Count(left, string(rune(l))) == 1 })
	}
	if len(those(e.all, among(e.result))) != len(e.result) {
		op.Failf("each letter of its result must occur there once, and in a term")
	}
	return e
}

// those returns the labels that are wanted, in their order.
func those(labels []label, wanted func(label) bool) []label {
	return slices.DeleteFunc(slices.Clone(labels), func(l label) bool { return !wanted(l) })
}

func among(labels []label) func(label) bool {
	return func(l label) bool { return slices.Contains(labels, l) }
}

func outside(labels []label) func(label) bool {
	return func(l label) bool { return !slices.Contains(labels, l) }
}

func (e contraction) shape(labels []label) ir.Shape {
	shape := make(ir.Shape, len(labels))
	for i, l := range labels {
		shape[i] = e.sizes[l]
	}
	return shape
}

// step says how term i is multiplied into what came before, whose axes are sofar: the labels that
// both have and keep, that only one has, and that are summed.
func (e contraction) step(sofar []label, i int) (batch, rows, summed, columns []label) {
	term, later := e.terms[i], slices.Concat(slices.Concat(e.terms[i+1:]...), e.result)
	left, right := those(e.all, among(sofar)), those(e.all, among(term))
	both := those(left, among(right))
	batch, summed = those(both, among(later)), those(both, outside(later))
	rows, columns = those(those(left, outside(right)), among(later)), those(those(right, outside(left)), among(later))
	return batch, rows, summed, columns
}

// arrange returns x with an axis for each group of labels. It takes the diagonal where x has a
// label twice, and sums over the labels of no group.
func (e contraction) arrange(c *op.Call, x *tensor.Tensor, has []label, groups ...[]label) *tensor.Tensor {
	wanted := slices.Concat(groups...)
	order := slices.Concat(wanted, those(those(e.all, among(has)), outside(wanted)))
	view := strided.View{Strides: make([]int, len(order))}
	view.Dims, _ = e.shape(order).Ints()
	for axis, stride := range op.ViewOf(x).Broadcast(x.Shape()).Strides {
		view.Strides[slices.Index(order, has[axis])] += stride
	}
	if x = c.Pick(x, view); len(order) > len(wanted) {
		x = ReduceAxes(c, Folding{Op: kernel.ReduceAdd}, x, op.IndexRange(len(wanted), len(order))...)
	}
	shape := make([]int, len(groups))
	for i, group := range groups {
		shape[i] = op.Size(e.shape(group).Count())
	}
	return x.Reshape(shape...)
}

func bindEinsum(n op.Node) op.Rules {
	equation := op.Required[string](n, "equation")
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SharedType(op.IndexRange(0, len(c.In))...)
			e := contractionOf(c, equation)
			c.Out[0].Shape = e.shape(e.result)
		},
		Run: func(c *op.Call) {
			e := contractionOf(c.Inferred(), equation)
			x, has := c.In(0), e.terms[0]
			for i := 1; i < len(e.terms); i++ {
				batch, rows, summed, columns := e.step(has, i)
				left, right := e.arrange(c, x, has, batch, rows, summed), e.arrange(c, c.In(i), e.terms[i], batch, summed, columns)
				x = Multiply(c, Product{Alpha: 1}, left, right)
				has = slices.Concat(batch, rows, columns)
				shape, _ := e.shape(has).Ints()
				x = x.Reshape(shape...)
			}
			c.SetOut(0, e.arrange(c, x, has, e.result).Reshape(c.OutShape(0)...))
		},
		Widens: true,
		Flops: func(c *op.Inference) float64 {
			e := contractionOf(c, equation)
			has, flops := e.terms[0], op.Count(c.Shape(0))
			for i := 1; i < len(e.terms); i++ {
				batch, rows, summed, columns := e.step(has, i)
				has = slices.Concat(batch, rows, columns)
				flops += 2 * op.Count(e.shape(slices.Concat(has, summed)))
			}
			return flops
		},
		Scratch: func(c *op.Inference) (int, int) { return contractionOf(c, equation).scratch(c) },
		Factors: func(c *op.Inference) []op.Factor { return contractionOf(c, equation).factors(c) },
	}
}

func (e contraction) factors(c *op.Inference) (factors []op.Factor) {
	for _, l := range e.all {
		out := slices.Index(e.result, l)
		f := c.Factor(op.Either(out == op.None, "summed axis", op.AxisName(out)), e.sizes[l], nil, out)
		f.Combine = op.Either(out == op.None, op.Sum, op.Independent)
		for i, term := range e.terms {
			at := slices.Index(term, l)
			if at != op.None && slices.Contains(term[at+1:], l) { // a diagonal
				f.Steps, f.Size = ir.Const(0), 0
			} else if at != op.None {
				c.CutWith(&f, i, c.Shape(i), op.Along{Axis: at, Outer: 1})
			}
		}
		factors = append(factors, f)
	}
	return factors
}
