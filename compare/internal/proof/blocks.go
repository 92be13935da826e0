package proof

import (
	"fmt"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A block-sparse product gathers and sums its terms in an order that no selection describes. So its operand is
// given a name for each position along the summed axis, and both graphs compute on those names: that of a sum is
// the sum of its terms', and that of any other result a hash of its operands'. Values with the same names are the
// same sums of the same products, in some order, less products with zero. The hash has a new random key each time,
// so two that differ share a name with a chance of 2^-64.

// blocks is the state of that.
type blocks struct {
	hashKey
	seed  maphash.Seed
	known map[string]*term // the terms of the source, by their type and cells
	used  bool             // to show two values equal
}

// mostCells bounds the memory of the names of one value, and mostViews the choices of listed axes that it may have.
const mostCells, mostViews = 1 << 23, 4

// hashKey is drawn anew for each derivation.
type hashKey struct{ first, second uint64 }

func (k hashKey) mix(x, y uint64) uint64 {
	hi, lo := bits.Mul64(x^k.first, y^k.second)
	hi, lo = bits.Mul64(hi^k.second, lo^k.first)
	return hi ^ lo
}

// product names that of two computed values.
func (k hashKey) product(x, y uint64) uint64 {
	if x == 0 || y == 0 {
		return 0
	}
	return k.mix(min(x, y), max(x, y))
}

func (b *blocks) hash(parts ...any) uint64 { return maphash.String(b.seed, fmt.Sprintln(parts...)) }

// multiplyBlocks follows a call of the second graph on cells.
func (p *prover) multiplyBlocks(c *call) {
	if x := c.in(0); x != nil && x.source && c.node.Is("Transpose", "Reshape", "Gather", "Pad") {
		p.name(x)
	}
	for i := range c.operands {
		if t := c.in(i); t != nil && !t.source && t.cells == nil && t.madeBy("Gather", "Reshape") != nil && len(t.forms) > 0 {
			p.multiplyBlocks(t.by) // it was taken for a mere slice
		}
	}
	for _, result := range p.follow(c) {
		t := c.out(0)
		if t.source {
			return
		} else if equal := p.blocks.known[t.DType.String()+result.key()]; equal != nil && (equal.by == nil || equal.by.guard.holdsAt(p.guard)) {
			p.add(t, form{of: equal})
			p.blocks.used = true
			return
		}
		shape := make(ir.Shape, len(result.axes))
		for axis, digits := range result.axes {
			shape[axis] = lengthOf(digits)
		}
		t.cells = append(t.cells, result)
		p.setFact(t, ops.Fact{Type: ir.Type{DType: t.DType, Shape: shape}})
	}
}

// name gives cells to a value of the source, as the products that read it need them, and to all that follows from it.
func (p *prover) name(x *term) {
	if p.blocks.known == nil {
		p.blocks = blocks{hashKey: hashKey{rand.Uint64(), rand.Uint64()}, seed: maphash.MakeSeed(), known: map[string]*term{}}
	}
	if x.named || !x.DType.IsFloat() || x.Shape == nil {
		return
	}
	if x.named = true; x.madeBy("Transpose", "Reshape", "Gather", "Pad") != nil {
		p.name(x.by.in(0))
	}
	for _, isListed := range listings(x, true) {
		root, free := &cells{axes: make([][]digit, len(x.Shape)), precision: x.DType}, 0
		for axis, d := range slices.Backward(x.Shape) {
			if n, sized := d.Int(); sized && (isListed[axis] || n == 1) {
				root.axes[axis] = listed(n)
			} else {
				free++
				root.axes[axis] = []digit{{size: d, free: free}}
			}
		}
		if count := listedIn(root.axes...); count <= mostCells && !x.hasCells(root) {
			own := p.blocks.hash(x.id, spellDigits(root.axes...))
			for i := range count {
				root.ids = append(root.ids, p.blocks.mix(own, p.blocks.mix(uint64(i), own)))
			}
			p.spreadCells(x, root)
		}
	}
}

func (t *term) hasCells(like *cells) bool {
	return slices.ContainsFunc(t.cells, func(c *cells) bool { return slices.EqualFunc(c.axes, like.axes, sameDigits) })
}

// listings returns, for each product that reads x or its transpose, the axes of x that it needs listed.
func listings(x *term, transposed bool) (all [][]bool) {
	rank := len(x.Shape)
	for _, c := range x.users {
		if c.node.Is("Transpose", "Cast") && transposed && c.out(0) != nil && len(c.out(0).Shape) == rank {
			for _, later := range listings(c.out(0), false) {
				isListed := slices.Clone(later)
				for i := 0; i < rank && c.node.Is("Transpose"); i++ {
					isListed[ops.Permutation(c.node, rank)[i]] = later[i]
				}
				all = append(all, isListed)
			}
		}
		m, isBlocked := ops.BSMatMulOf(c.node)
		for side := range 2 {
			if c.in(side) != x || rank == 0 || !c.node.Is("MatMul") && (!isBlocked || m.SparseResult && !c.in(1-side).constant) {
				continue
			}
			other, isListed := c.in(1-side), slices.Repeat([]bool{true}, rank)
			summed, kept := max(rank-1-side, 0), max(rank-2+side, 0)
			switch batch := other.Shape[:max(len(other.Shape)-2, 0)]; {
			case isBlocked:
				isListed[kept] = side == 1 || m.SparseResult
			case other.constant && batch.Count() == ir.Const(1):
				clear(isListed)
				isListed[summed] = true
			case other.constant:
				isListed[kept] = false
			default: // the result is sparse, and its mask may change along the batch
				isListed[summed] = false
				if count, _ := fixedPart(c.out(0)).Int(); count > mostCells {
					clear(isListed[:max(rank-2, 0)])
				}
				if !x.Shape[kept].IsConst() {
					continue
				}
			}
			all = append(all, isListed)
		}
	}
	return all
}

// fixedPart returns the product of the constant sizes of a term.
func fixedPart(t *term) ir.Dim {
	if t == nil {
		return ir.Const(0)
	}
	return append(ir.Shape{}, slices.DeleteFunc(slices.Clone(t.Shape), func(d ir.Dim) bool { return !d.IsConst() })...).Count()
}

// spreadCells gives a term of the source cells, and follows them through its readers.
func (p *prover) spreadCells(t *term, c *cells) {
	if t.hasCells(c) || len(t.cells) >= mostViews {
		return
	}
	t.cells = append(t.cells, c)
	if key := t.DType.String() + c.key(); p.blocks.known[key] == nil {
		p.blocks.known[key] = t
	}
	for _, reader := range t.users {
		if reader.out(0) != nil && reader.out(0).cells == nil || len(t.cells) > 1 {
			for _, result := range p.follow(reader) {
				p.spreadCells(reader.out(0), result)
			}
		}
	}
}

// follow returns the cells of a call's result, for each choice of its operands' that go together.
func (p *prover) follow(c *call) (results []*cells) {
	first := slices.IndexFunc(c.operands, func(t *term) bool { return t != nil && t.find().cells != nil })
	if first < 0 || len(c.results) != 1 || c.out(0) == nil || c.invalid || c.nested || c.node.Domain != "" {
		return nil
	}
	for _, x := range c.in(first).cells {
		var result *cells
		switch n := c.node; {
		case n.Is("MatMul"):
			if result = p.multiply(c, first, x); result != nil {
				result.precision = c.out(0).DType
			}
		case n.Is("Concat"):
			result = joinCells(c, x)
		case n.Is("Cast") && (widens(c.in(0).DType, c.out(0).DType) || c.out(0).DType == x.precision):
			result = x
		case n.Is("Cast", "Where", "Trilu") || ops.Has(n, ops.Elementwise):
			result = p.mapCells(c, x)
		case first == 0:
			result = p.move(c, x)
		}
		if result != nil {
			results = append(results, result)
		}
	}
	return results
}

func joinCells(c *call, x *cells) *cells {
	axis, ok := axisOf(c.in(0), ir.AttrOr(c.node, "axis", 1))
	if !ok || !slices.Contains(c.in(0).cells, x) {
		return nil
	}
	parts := []*cells{x}
	for i := 1; i < len(c.operands); i++ {
		at := slices.IndexFunc(c.in(i).cells, func(y *cells) bool { return x.joins(y, axis) })
		if at < 0 {
			return nil
		}
		parts = append(parts, c.in(i).cells[at])
	}
	return concatenate(parts, axis)
}

// multiply handles a MatMul. One operand has the cells x.
func (p *prover) multiply(c *call, side int, x *cells) *cells {
	other := c.in(1 - side)
	if other.constant {
		w := p.content(other)
		if w == nil || !w.DType().IsFloat() {
			return nil
		}
		defer eval.Release(w)
		switch t := w.Load(); w.DType().Bits() {
		case 16:
			return weigh(p, x, side, tensor.Data[uint16](t), t.Shape(), math.MaxInt16, t.DType())
		case 32:
			return weigh(p, x, side, tensor.Data[uint32](t), t.Shape(), math.MaxInt32, t.DType())
		case 64:
			return weigh(p, x, side, tensor.Data[uint64](t), t.Shape(), math.MaxInt64, t.DType())
		}
		return nil
	}
	for _, y := range other.cells {
		result, shape := (*cells)(nil), sizesOf(y)
		switch {
		case side == 1:
		case len(x.axes) > 1 && listedIn(x.axes[len(x.axes)-1]) == 1:
			result = p.dot(x, y)
		case allListed(y.axes...):
			result = weigh(p, x, side, y.ids, shape, math.MaxUint64, tensor.Undefined)
		case allListed(x.axes...):
			result = weigh(p, y, 1, x.ids, sizesOf(x), math.MaxUint64, tensor.Undefined)
		}
		if result != nil {
			return result
		}
	}
	return nil
}

// sizesOf returns the listed positions of each axis.
func sizesOf(c *cells) (sizes []int) {
	for _, digits := range c.axes {
		sizes = append(sizes, listedIn(digits))
	}
	return sizes
}

// weigh multiplies x, which is on a side of the product, by matrices of a shape. Their elements are the bits of a
// kind of number, or names if that is Undefined, and zero unless one of magnitude is set.
func weigh[T uint16 | uint32 | uint64](p *prover, x *cells, side int, weights []T, shape []int, magnitude T, kind tensor.DType) *cells {
	rank, last := len(x.axes), len(shape)-1
	if rank == 0 || last < 1 || len(shape) > max(rank, 2) {
		return nil
	}
	axis, groups := max(rank-1-side, 0), tensor.Count(shape[:last-1])
	terms, columns := shape[last-1+side], shape[last-side]
	outer, inner := listedIn(x.axes[:axis]...), listedIn(x.axes[axis+1:]...)
	if !sameDigits(x.axes[axis], listed(terms)) || outer*columns*inner > mostCells ||
		groups != 1 && (len(shape) != rank || !allListed(x.axes[:rank-2]...) || !slices.Equal(sizesOf(x)[:rank-2], shape[:rank-2])) {
		return nil
	}
	ids, b := make([]uint64, outer*columns*inner), &p.blocks
	w := weigher[T]{hashKey: b.hashKey, salt: b.hash("weight", kind), magnitude: magnitude, named: kind == tensor.Undefined}
	var adding sync.Mutex
	inRows(p.Runner.Pool(), outer*inner, shape[last-1], shape[last], func(row, lo, hi int) {
		o, i := row/inner, row%inner
		matrix := weights[o/(outer/groups)*terms*columns:]
		from, to := x.ids[o*terms*inner+i:], ids[o*columns*inner+i:]
		if side == 1 {
			for column := lo; column < hi; column++ {
				w.add(to[column*inner:], 0, from, inner, matrix[column*terms:][:terms])
			}
			return
		}
		sums := make([]uint64, columns)
		for k := lo; k < hi; k++ {
			w.add(sums, 1, from[k*inner:], 0, matrix[k*columns:][:columns])
		}
		adding.Lock()
		defer adding.Unlock()
		for column, sum := range sums {
			to[column*inner] += sum
		}
	})
	return x.with(axis, ids, listed(columns))
}

// weigher names the products of values with weights.
type weigher[T uint16 | uint32 | uint64] struct {
	hashKey
	salt      uint64
	magnitude T
	named     bool // the weights are names themselves
}

// add adds the name of from[i*fromStep] * weights[i] to to[i*toStep], for each weight that is not zero.
func (w weigher[T]) add(to []uint64, toStep int, from []uint64, fromStep int, weights []T) {
	const together = 32 // zeros that are passed over at once
	for at := 0; at < len(weights); at += together {
		run := weights[at:min(at+together, len(weights))]
		if w.named {
			for i, weight := range run {
				to[(at+i)*toStep] += w.product(from[(at+i)*fromStep], uint64(weight))
			}
		} else if !kernel.AllZero(run) {
			w.addNumbers(to[at*toStep:], toStep, from[at*fromStep:], fromStep, run)
		}
	}
}

// addNumbers is kept apart from add, whose variables would take its registers.
//
//go:noinline
func (w weigher[T]) addNumbers(to []uint64, toStep int, from []uint64, fromStep int, weights []T) {
	key, salt, magnitude, t, f := w.hashKey, w.salt, w.magnitude, 0, 0
	for _, weight := range weights {
		if weight&magnitude != 0 {
			to[t] += key.mix(from[f], uint64(weight)+salt)
		}
		t, f = t+toStep, f+fromStep
	}
}

// inRows shares out the lines of the matrix that each of some rows meets, so that a thread reads those in one piece.
func inRows(pool *parallel.Pool, rows, lines, length int, do func(row, lo, hi int)) {
	const grain = 1 << 17
	pool.For(rows*lines, max(grain/max(length, 1), 1), func(lo, hi int) {
		for row := lo / lines; row*lines < hi; row++ {
			do(row, max(lo-row*lines, 0), min(hi-row*lines, lines))
		}
	})
}

// dot handles a product whose summed axis is free, and whose rows and columns are listed.
func (p *prover) dot(x, y *cells) *cells {
	rank := max(len(x.axes), len(y.axes))
	if min(len(x.axes), len(y.axes)) < 2 {
		return nil
	}
	left, right := slices.Concat(make([][]digit, rank-len(x.axes)), x.axes), slices.Concat(make([][]digit, rank-len(y.axes)), y.axes)
	summed := left[rank-1]
	if !sameDigits(summed, right[rank-2]) || len(summed) > 1 || len(summed) > 0 && allListed(summed) || !allListed(left[rank-2], right[rank-1]) {
		return nil
	}
	left[rank-1], right[rank-2] = nil, nil
	result, free := &cells{precision: x.precision}, map[int]bool{}
	for _, d := range summed {
		free[d.free] = true
	}
	for axis, digits := range left {
		if len(digits) == 0 {
			digits = right[axis]
		}
		if len(digits) > 1 || len(right[axis]) > 0 && !sameDigits(digits, right[axis]) || !allListed(digits) && free[digits[0].free] {
			return nil
		} else if !allListed(digits) {
			free[digits[0].free] = true
		}
		result.axes = append(result.axes, digits)
	}
	if listedIn(result.axes...) > mostCells {
		return nil
	}
	shape, sum := sizesOf(result), p.blocks.hash("dot", spellDigits(summed))
	result.ids = stretched(x.ids, sizesOf(&cells{axes: left}), shape)
	for i, id := range stretched(y.ids, sizesOf(&cells{axes: right}), shape) {
		if result.ids[i] = p.blocks.product(result.ids[i], id); len(summed) > 0 && result.ids[i] != 0 {
			result.ids[i] = p.blocks.mix(result.ids[i], sum)
		}
	}
	return result
}

// stretched returns a copy of elements that are broadcast from one shape to another.
func stretched[T any](elements []T, from, to []int) []T {
	result := make([]T, tensor.Count(to))
	if len(result) > 0 {
		strided.CopyOf(nil, result, strided.Dense(to), elements, strided.Dense(from).Broadcast(to))
	}
	return result
}

// operand is an operand of an elementwise call, at each listed position of its result.
type operand struct {
	ids    []uint64
	values []float64 // of a constant
}

// operandLike returns t as an operand beside x. ok is false unless t has x's digits, or varies only along listed axes.
func (p *prover) operandLike(t *term, x *cells) (o operand, ok bool) {
	for _, own := range t.cells {
		if slices.EqualFunc(own.axes, x.axes, sameDigits) {
			return operand{ids: own.ids}, true
		}
	}
	shape, sized := t.Shape.Ints()
	if !sized || len(shape) > len(x.axes) || !t.safe() {
		return o, false
	}
	for i, n := range shape {
		if n != 1 && (!t.constant || !sameDigits(x.axes[len(x.axes)-len(shape)+i], listed(n))) {
			return o, false
		}
	}
	if !t.constant {
		return operand{ids: slices.Repeat([]uint64{p.blocks.hash("scalar", t.id)}, len(x.ids))}, true
	}
	w := p.content(t)
	if w == nil || !w.DType().IsFloat() && w.DType() != tensor.Bool && !w.DType().IsInt() {
		return o, false
	}
	values, kind := tensor.Values[float64](w.Load()), p.blocks.hash("constant", w.DType())
	if w.DType().IsInt() && slices.ContainsFunc(values, func(x float64) bool { return math.Abs(x) >= 1<<53 }) {
		return o, false
	}
	o.values = stretched(values, shape, sizesOf(x))
	o.ids = make([]uint64, len(o.values))
	for i, value := range o.values {
		if math.Float64bits(value) != 0 {
			o.ids[i] = p.blocks.mix(math.Float64bits(value), kind)
		}
	}
	return o, true
}

// mapCells handles an elementwise call. Where a constant mask hides an element, it does not matter what that was.
func (p *prover) mapCells(c *call, x *cells) *cells {
	const broadcastsAsNumPy = 7 // opset
	if c.node.Opset < broadcastsAsNumPy || ops.Random(c.node) {
		return nil
	} else if c.node.Is("Trilu") {
		return triangle(c, x)
	}
	operands := make([]operand, len(c.operands))
	for i := range operands {
		var ok bool
		if operands[i].ids = make([]uint64, len(x.ids)); c.in(i) == nil {
			continue
		} else if operands[i], ok = p.operandLike(c.in(i), x); !ok {
			return nil
		}
	}
	result := &cells{x.axes, make([]uint64, len(x.ids)), x.precision}
	if !c.node.Is("Add", "Sum") { // partial sums are added in a wider type than their total needs
		result.precision = c.out(0).DType
	}
	omitted := make([]bool, len(operands))
	for i := range omitted {
		omitted[i] = c.in(i) == nil
	}
	sums, multiplies, chooses := c.node.Is("Add", "Sum"), c.node.Is("Mul"), c.node.Is("Where") && operands[0].values != nil
	operator := p.blocks.hash(c.operator, c.node.Opset, c.out(0).DType, omitted)
	for i := range result.ids {
		id := operator
		if sums {
			id = 0
		}
		for _, o := range operands {
			if o.values != nil && (sums && math.IsInf(o.values[i], -1) || multiplies && o.values[i] == 0) {
				id = o.ids[i]
				break
			} else if sums {
				id += o.ids[i]
			} else {
				id = p.blocks.mix(id, o.ids[i])
			}
		}
		if result.ids[i] = id; chooses && operands[0].values[i] != 0 {
			result.ids[i] = operands[1].ids[i]
		} else if chooses {
			result.ids[i] = operands[2].ids[i]
		}
	}
	return result
}

// triangle handles a Trilu.
func triangle(c *call, x *cells) *cells {
	rank, diagonal := len(x.axes), []int{0}
	if c.in(1) != nil {
		diagonal, _ = c.in(1).ints()
	}
	if rank < 2 || len(diagonal) != 1 || !allListed(x.axes[rank-2:]...) {
		return nil
	}
	result, upper := &cells{x.axes, slices.Clone(x.ids), x.precision}, ir.AttrOr(c.node, "upper", 1) != 0
	rows, columns := listedIn(x.axes[rank-2]), listedIn(x.axes[rank-1])
	for i := range result.ids {
		if above := i%columns - i/columns%rows; upper && above < diagonal[0] || !upper && above > diagonal[0] {
			result.ids[i] = 0
		}
	}
	return result
}
