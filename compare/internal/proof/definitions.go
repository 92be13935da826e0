package proof

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// definitions spell operators through others. Each calls is, once for every spelling, with values that equal the
// call's results over the reals. The spellings of a call of the source count as nodes of the source, so a staged
// Softmax is no more than parts of those. TestDefinitions runs each beside its operator.
var definitions map[string]func(w writer)

func init() {
	const vendor = "com.microsoft::"
	definitions = map[string]func(w writer){
		"Softmax": softmax, "LogSoftmax": softmax, "ReduceLogSumExp": logSumExp, "ArgMax": keepingAxis, "ArgMin": keepingAxis,
		"ReduceL2": reduction("ReduceSumSquare", "Sqrt"), "ReduceLogSum": reduction("ReduceSum", "Log"),
		"MatMul": matMulAsGemm, "Gemm": gemm, "Add": biasedProduct, "QLinearMatMul": quantizedProduct, "Gather": gatherBeforeSlice,
		"ai.graphcore::BSMatMul": blockProduct,
		vendor + "FusedMatMul":   fusedMatMul, vendor + "FusedGemm": fusedGemm, vendor + "FusedConv": fusedConv,
		"Gelu": gelu, vendor + "Gelu": gelu, vendor + "BiasGelu": gelu, vendor + "FastGelu": gelu, vendor + "QuickGelu": quickGelu,
		"LayerNormalization": layerNorm, "RMSNormalization": layerNorm, "SimplifiedLayerNormalization": layerNorm,
		vendor + "SkipLayerNormalization": skipNorm, vendor + "SkipSimplifiedLayerNormalization": skipNorm,
		vendor + "EmbedLayerNormalization": wordsLookedUpFirst, vendor + "QEmbedLayerNormalization": wordsLookedUpFirst,
	}
	for name := range combiners {
		definitions[name] = reduction(name, "")
	}
}

// writer adds the nodes of a definition.
type writer struct {
	*ir.Builder
	p  *prover
	c  *call
	is func(results ...*ir.Value)
}

// expand interprets the definitions of a call.
func (p *prover) expand(c *call) {
	const deepest = 3 // definitions may lead round in a circle
	define := definitions[c.node.OpName()]
	if define == nil || c.expanded || c.invalid || p.expanding >= deepest || c.out(0) == nil || c.out(0).constant || !ops.Known(c.node) {
		return
	}
	c.expanded = true
	p.expanding++
	defer func() { p.expanding-- }()
	p.define(c, define)
}

// define interprets one definition of a call.
func (p *prover) define(c *call, define func(writer)) {
	opset, before := p.opset, p.made
	if c.node.Domain == "" {
		opset = c.node.Opset
	}
	define(writer{p.builder(opset), p, c, func(results ...*ir.Value) {
		for i, v := range results {
			if t, spelled := c.out(i), p.of(v); t != nil && spelled != nil && t != spelled && p.mayBe(spelled, t, nil) {
				p.equate(t, spelled, spelled.id > before)
			}
		}
	}})
}

// equate records that a term equals its spelling, which may be new.
func (p *prover) equate(t, spelled *term, isNew bool) {
	switch {
	case !p.inSource:
		for _, f := range spelled.allForms() {
			p.add(t, f)
		}
	case isNew && !spelled.literal:
		spelled.same, t.users = t, append(t.users, spelled.users...)
	default:
		p.add(spelled, form{of: t})
		p.add(t, form{of: spelled})
	}
}

// in returns an operand, or nil.
func (w writer) in(i int) *ir.Value {
	if w.c.in(i) == nil {
		return nil
	}
	return w.c.in(i).value
}

func (w writer) dtype(v *ir.Value) tensor.DType { return w.p.of(v).DType }

func (w writer) rank(v *ir.Value) int { return len(w.p.of(v).Shape) }

func (w writer) cast(v *ir.Value, to tensor.DType) *ir.Value {
	if w.dtype(v) == to {
		return v
	}
	return w.Cast(v, to)
}

// wide returns a half-precision value in float32.
func (w writer) wide(v *ir.Value) *ir.Value {
	if widens(w.dtype(v), tensor.Float32) {
		return w.Cast(v, tensor.Float32)
	}
	return v
}

// like returns a scalar of the type of v.
func (w writer) like(v *ir.Value, x float64) *ir.Value { return w.Scalar(w.dtype(v), x) }

// exactly returns a scalar of the type of v, or nil if that is no floating type which has the number.
func (w writer) exactly(v *ir.Value, x float32) *ir.Value {
	if !w.dtype(v).IsFloat() {
		return nil
	}
	if scalar := w.like(v, float64(x)); tensor.Values[float64](scalar.Weight.Load())[0] == float64(x) {
		return scalar
	}
	return nil
}

// attr returns a float attribute, or its default.
func (w writer) attr(name string) float32 {
	otherwise, _ := ops.Default(w.c.node, name).(float32)
	return ir.AttrOr(w.c.node, name, otherwise)
}

func (w writer) flag(name string) bool { return ir.AttrOr(w.c.node, name, 0) != 0 }

// reduced returns the first operand, wide, and the axes that the call reduces. It returns nil if they are not known.
func (w writer) reduced() (x *ir.Value, axes []int) {
	if axes, _ = w.p.facts.Reduction(w.c.node); len(axes) == 0 || w.dtype(w.in(0)) == tensor.Undefined {
		return nil, nil
	}
	return w.wide(w.in(0)), axes
}

// finish gives a result that keeps the reduced axes the call's shape and type.
func (w writer) finish(v *ir.Value) {
	if axes, keep := w.p.facts.Reduction(w.c.node); !keep {
		v = w.Squeeze(v, axes...)
	}
	w.is(w.cast(v, w.c.out(0).DType))
}

func softmax(w writer) {
	x, axes := w.reduced()
	if x == nil {
		return
	}
	shifted := w.Op("Sub", x, w.Reduce("ReduceMax", x, true, axes...))
	exponentials := w.Op("Exp", shifted)
	if sum := w.Reduce("ReduceSum", exponentials, true, axes...); w.c.node.Op == "LogSoftmax" {
		w.finish(w.Op("Sub", shifted, w.Op("Log", sum)))
	} else {
		w.finish(w.Op("Div", exponentials, sum))
	}
}

// logSumExp shifts by the maximum, kept finite.
func logSumExp(w writer) {
	x, axes := w.reduced()
	if x == nil || !w.dtype(x).IsFloat() {
		return
	}
	largest := math.MaxFloat32
	if w.dtype(x) == tensor.Float64 {
		largest = math.MaxFloat64
	}
	top := w.Op("Max", w.Op("Min", w.Reduce("ReduceMax", x, true, axes...), w.like(x, largest)), w.like(x, -largest))
	sum := w.Reduce("ReduceSum", w.Op("Exp", w.Op("Sub", x, top)), true, axes...)
	w.finish(w.Op("Add", w.Op("Log", sum), top))
}

// reduction returns the definition of an operator as a reduction that keeps its axes, and any function of that.
func reduction(first, last string) func(writer) {
	return func(w writer) {
		x, axes := w.reduced()
		if x == nil || last != "" && !w.dtype(x).IsFloat() {
			return
		}
		if x = w.Reduce(first, x, true, axes...); last != "" {
			x = w.Op(last, x)
		}
		w.finish(x)
	}
}

func keepingAxis(w writer) {
	if axes, keep := w.p.facts.Reduction(w.c.node); axes != nil && !keep {
		w.finish(w.With(w.c.node.Op, withoutAttr(w.c.node.Attrs, "keepdims"), w.in(0)))
	}
}

func withoutAttr(attrs []ir.Attr, names ...string) []ir.Attr {
	return slices.DeleteFunc(slices.Clone(attrs), func(a ir.Attr) bool { return slices.Contains(names, a.Name) })
}

// isTransposedWeight reports whether a matrix may be the transpose of one that is stored. A small one was folded.
func isTransposedWeight(t *term) bool {
	return t.constant && len(t.Shape) == 2 && (t.literal || t.madeBy("Transpose") != nil)
}

// The opsets from which Gemm needs no bias, and Reshape can take 0 for a size.
const optionalBiasSince, allowZeroSince = 11, 14

// byRows spells a product of x and a matrix with so many columns as one of two matrices.
func (w writer) byRows(x *ir.Value, columns ir.Dim, multiply func(rows *ir.Value) *ir.Value) {
	n, sized := columns.Int()
	switch last := w.rank(x) - 1; {
	case last == 1:
		w.is(multiply(x))
	case last >= 0 && sized && w.Opset >= allowZeroSince:
		shape := w.Concat(0, w.Slice(w.Op("Shape", x), 0, 0, last), w.Ints(n))
		w.is(w.With("Reshape", ir.Attrs("allowzero", 1), multiply(w.With("Flatten", ir.Attrs("axis", last), x)), shape))
	}
}

// matMulAsGemm reads a weight as it is stored.
func matMulAsGemm(w writer) {
	if weight := w.c.in(1); isTransposedWeight(weight) && w.Opset >= optionalBiasSince && w.p.expanding == 1 {
		stored := w.Transpose(weight.value, 1, 0)
		w.byRows(w.in(0), weight.Shape[1], func(rows *ir.Value) *ir.Value { return w.With("Gemm", ir.Attrs("transB", 1), rows, stored) })
	}
}

// biasedProduct spells the sum of a product and a vector as a Gemm.
func biasedProduct(w writer) {
	for _, operands := range orders(w.c) {
		product, bias := operands[0].find().madeBy("MatMul"), operands[1].find()
		if product == nil || !bias.constant || len(bias.Shape) != 1 || w.p.expanding > 1 {
			continue
		}
		if weight := product.in(1); len(weight.Shape) == 2 && weight.Shape[1] == bias.Shape[0] && len(product.in(0).Shape) > 2 {
			w.byRows(product.in(0).value, bias.Shape[0], func(rows *ir.Value) *ir.Value { return w.Op("Gemm", rows, weight.value, bias.value) })
		}
	}
}

func gemm(w writer) {
	flags := [2]string{"transA", "transB"}
	if w.rank(w.in(0)) != 2 || w.rank(w.in(1)) != 2 {
		return
	}
	for i, flag := range flags {
		if isTransposedWeight(w.c.in(i)) && w.p.expanding < 3 {
			operands, flipped := []*ir.Value{w.in(0), w.in(1), w.in(2)}, 1
			if operands[i] = w.Transpose(operands[i], 1, 0); w.flag(flag) {
				flipped = 0
			}
			w.is(w.With("Gemm", append(withoutAttr(w.c.node.Attrs, flag), ir.Attrs(flag, flipped)...), operands...))
		}
	}
	product := w.scaled(w.Op("MatMul", w.transposedIf(0, "transA"), w.transposedIf(1, "transB")), w.attr("alpha"))
	if w.in(2) == nil || w.attr("beta") == 0 {
		w.is(product)
	} else if bias := w.scaled(w.in(2), w.attr("beta")); product != nil && bias != nil {
		w.is(w.Op("Add", product, bias))
	}
}

// scaled returns v times a number, or nil if v's type lacks that.
func (w writer) scaled(v *ir.Value, by float32) *ir.Value {
	if by == 1 {
		return v
	} else if factor := w.exactly(v, by); factor != nil {
		return w.Op("Mul", v, factor)
	}
	return nil
}

// transposedIf returns an operand, with its last two axes swapped if an attribute asks for that.
func (w writer) transposedIf(input int, flag string) *ir.Value {
	v := w.in(input)
	if !w.flag(flag) {
		return v
	}
	perm := countTo(w.rank(v))
	slices.Reverse(perm[len(perm)-2:])
	return w.Transpose(v, perm...)
}

func countTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

// quantizedProduct is an exact product of integers, which is scaled and rounded once.
func quantizedProduct(w writer) {
	const a, aScale, aZero, b, bScale, bZero, yScale, yZero = 0, 1, 2, 3, 4, 5, 6, 7
	single := func(i int) bool { return w.c.in(i).Shape.Count() == ir.Const(1) && w.rank(w.in(i)) <= 2 }
	if !single(aScale) || !single(yScale) || !single(yZero) || w.rank(w.in(a)) < 2 || w.rank(w.in(b)) < 2 || !w.dtype(w.in(a)).IsInt() || !w.dtype(w.in(yZero)).IsInt() {
		return
	}
	multiplier := w.Op("Div", w.Op("Mul", w.wide(w.in(aScale)), w.wide(w.in(bScale))), w.wide(w.in(yScale)))
	sums := w.Cast(w.Op("MatMulInteger", w.in(a), w.in(b), w.in(aZero), w.in(bZero)), tensor.Float32)
	w.is(w.Op("QuantizeLinear", w.Op("Mul", sums, multiplier), w.Scalar(tensor.Float32, 1), w.Reshape(w.in(yZero))))
}

// blockProduct spells PopART's block-sparse product as a dense one.
func blockProduct(w writer) {
	m, valid := ops.BSMatMulOf(w.c.node)
	dtype := w.c.out(0).DType
	if !valid || w.dtype(w.in(0)) == tensor.Undefined || w.rank(w.in(0)) < 2 || w.Opset < optionalBiasSince {
		return
	}
	multiply := func(x, y *ir.Value) *ir.Value {
		if dtype == tensor.Float32 {
			x, y = w.wide(x), w.wide(y)
		}
		return w.cast(w.Op("MatMul", x, y), dtype)
	}
	var present, slots []int
	for i, has := range m.Mask {
		if slots = append(slots, 0); has {
			present = append(present, i)
			slots[i] = len(present)
		}
	}
	groups, sized := w.c.in(0).Shape[:w.rank(w.in(0))-2].Ints()
	if m.SparseResult {
		if slices.Equal(w.c.in(0).Shape[:len(groups)], w.c.in(1).Shape[:max(w.rank(w.in(1))-2, 0)]) && sized {
			grid := w.Reshape(multiply(w.in(0), w.in(1)), -1, m.BlockM, m.N/m.BlockN, m.BlockN)
			w.is(w.Gather(w.Reshape(w.Transpose(grid, 0, 2, 1, 3), -1, m.BlockM*m.BlockN), w.Ints(present...), 0))
		}
		return
	} else if !sized {
		return
	}
	blocks := w.Gather(w.Op("Pad", w.in(1), w.Ints(1, 0, 0, 0)), w.Ints(slots...), 0)
	if m.Transposed {
		blocks = w.Transpose(w.Reshape(blocks, m.Groups, m.N/m.BlockN, m.K/m.BlockK, m.BlockN, m.BlockK), 0, 2, 4, 1, 3)
	} else {
		blocks = w.Transpose(w.Reshape(blocks, m.Groups, m.K/m.BlockK, m.N/m.BlockN, m.BlockK, m.BlockN), 0, 1, 3, 2, 4)
	}
	w.is(multiply(w.in(0), w.Reshape(blocks, append(groups, m.K, m.N)...)))
}

// gatherBeforeSlice looks all indices up, where the call looks up a slice of them, as an embedding bag does.
func gatherBeforeSlice(w writer) {
	slice := w.c.in(1).madeBy("Slice")
	if slice == nil || ir.AttrOr(w.c.node, "axis", 0) != 0 || w.p.depth == 0 || !w.p.inSource {
		return
	}
	if axes, _ := slice.in(3).ints(); slices.Equal(axes, []int{0}) {
		operands := slices.Clone(slice.node.Inputs())
		operands[0] = w.Gather(w.in(0), operands[0], 0)
		w.is(w.Op("Slice", operands...))
	}
}

// wordsLookedUpFirst gives a fused embedding layer the rows of its words, in order, as its table.
func wordsLookedUpFirst(w writer) {
	const ids, words, rangeSince = 0, 2, 11
	table := w.c.in(words)
	if w.in(ids) == nil || table == nil || !table.constant || len(table.Shape) != 2 || w.Opset < rangeSince {
		return
	}
	width, _ := table.Shape[1].Int()
	operands := slices.Clone(w.c.node.Inputs())
	all := w.Op("Range", w.Scalar(tensor.Int64, 0), w.Op("Size", w.in(ids)), w.Scalar(tensor.Int64, 1))
	operands[ids] = w.Cast(w.Op("Reshape", all, w.Op("Shape", w.in(ids))), tensor.Int32)
	operands[words] = w.Reshape(w.Gather(table.value, w.in(ids), 0), -1, width)
	outputs := make([]*ir.Value, len(w.c.results))
	for i, t := range w.c.results {
		if t != nil {
			outputs[i] = w.Graph.NewValue("")
		}
	}
	w.p.interpret(w.Graph.Add(ir.NewCopier("").Blank(w.c.node), operands, outputs), operands...)
	w.is(outputs...)
}
