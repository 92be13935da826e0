package ops

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The matrix products.
func init() {
	register(
		op{name: "MatMul", since: 1, inputs: 2, bind: func(node) rules { return matMulRules(product{alpha: 1}) }},
		op{name: "Gemm", since: 6, inputs: 2, bind: func(n node) rules { return gemmRules(gemmOf(n)) }},
	)
}

// product describes alpha * A * B + beta * bias, over matrices that may be stored transposed, and whose
// leading axes broadcast. A vector is a row on the left and a column on the right.
type product struct {
	transA, transB bool
	alpha, beta    float32
	bias           *tensor.Tensor // broadcasts to the result; may be nil
	weight         *packedWeight  // if not nil, B is the same in every call
	followers      *chainRun      // or nil
}

type packedWeight struct {
	once   sync.Once
	packed *kernel.Packed
	ints   *kernel.PackedInts
}

// productAxes says which axes of the operands the loops of a product run along.
type productAxes struct {
	a, b, batch         ir.Shape
	m, aK, bK, n        int // m and n are none for a vector
	aBatch, bBatch, out ir.Shape
}

func (p product) axes(a, b ir.Shape) productAxes {
	if len(a) == 0 || len(b) == 0 {
		failf("it cannot multiply the shapes %v and %v", a, b)
	}
	x := productAxes{a: a, b: b, m: len(a) - 2, aK: len(a) - 1, bK: len(b) - 2, n: len(b) - 1}
	if p.transA && len(a) > 1 {
		x.m, x.aK = x.aK, x.m
	}
	if p.transB || len(b) == 1 {
		x.bK, x.n = x.n, x.bK
	}
	agree("the summed sizes", a[x.aK], b[x.bK])
	x.aBatch, x.bBatch = a[:max(len(a)-2, 0)], b[:max(len(b)-2, 0)]
	x.batch = broadcast(x.aBatch, x.bBatch)
	x.out = slices.Clone(x.batch)
	if x.m != none {
		x.out = append(x.out, a[x.m])
	}
	if x.n != none {
		x.out = append(x.out, b[x.n])
	}
	return x
}

func (x productAxes) flops() float64 { return 2 * count(x.out) * float64(size(x.a[x.aK])) }

// factors returns the loops of a product of the inputs a and b. The summed axis comes last.
func (x productAxes) factors(c *inference, a, b int) (factors []Factor) {
	add := func(name string, d ir.Dim, alongA, alongB, out int) {
		in := slices.Repeat([]int{none}, max(a, b)+1)
		in[a], in[b] = alongA, alongB
		factors = append(factors, c.factor(name, d, in, out))
	}
	if x.n != none {
		add("columns", x.b[x.n], none, x.n, len(x.out)-1)
	}
	if x.m != none {
		add("rows", x.a[x.m], x.m, none, len(x.batch))
	}
	for axis, d := range x.batch {
		alongA, sureA := broadcastAxis(x.aBatch, x.batch, axis)
		alongB, sureB := broadcastAxis(x.bBatch, x.batch, axis)
		if sureA && sureB {
			add("batch", d, alongA, alongB, axis)
		}
	}
	add("summed axis", agree("the summed sizes", x.a[x.aK], x.b[x.bK]), x.aK, x.bK, none)
	factors[len(factors)-1].Combine = Sum
	return factors
}

// batches is a product of actual tensors, as count products of an m×k and a k×n matrix.
type batches struct {
	a, b, out        *tensor.Tensor
	shape            []int // of the result
	count, m, n, k   int
	aStride, bStride int
	aStarts, bStarts strided.View // which matrix of each operand a product reads
	oneB             bool
}

func (p product) batches(a, b *tensor.Tensor) batches {
	x := p.axes(ir.ShapeOf(a.Shape()...), ir.ShapeOf(b.Shape()...))
	shape, _ := x.out.Ints()
	batch, aBatch, bBatch := shape[:len(x.batch)], a.Shape()[:len(x.aBatch)], b.Shape()[:len(x.bBatch)]
	s := batches{
		a: a, b: b, shape: shape, count: tensor.Count(batch), m: 1, n: 1, k: a.Shape()[x.aK], oneB: tensor.Count(bBatch) == 1,
		aStarts: strided.Dense(aBatch).Broadcast(batch), bStarts: strided.Dense(bBatch).Broadcast(batch),
	}
	if x.m != none {
		s.m = a.Shape()[x.m]
	}
	if x.n != none {
		s.n = b.Shape()[x.n]
	}
	s.aStride, s.bStride = either(p.transA, s.m, s.k), either(p.transB, s.k, s.n)
	return s
}

// stacked makes one tall product of a batch that shares its right operand.
func (s batches) stacked() batches {
	if s.oneB {
		s.m, s.count = s.m*s.count, 1
	}
	return s
}

// columnAxis returns the result's axis of columns, or none.
func (s batches) columnAxis() int { return either(s.b.Rank() > 1, len(s.shape)-1, none) }

func (s batches) offsets(i int) kernel.Offsets {
	return kernel.Offsets{A: s.aStarts.At(i) * s.m * s.k, B: s.bStarts.At(i) * s.k * s.n, C: i * s.m * s.n}
}

func matrixOf[T tensor.Number](data []T, stride int, transposed bool) kernel.Matrix[T] {
	return kernel.Matrix[T]{Data: data, Stride: stride, Transposed: transposed}
}

// multiply returns the product. That of 16-bit floats is computed and returned as float32.
func (c *call) multiply(p product, a, b *tensor.Tensor) *tensor.Tensor {
	s := p.batches(c.widened(a), b)
	if !p.transA {
		s = s.stacked()
	}
	s.out = c.alloc(s.a.DType(), s.shape...)
	bias := c.scaled(c.widened(p.bias), p.beta)
	switch {
	case s.out.Len() == 0:
	case s.a.DType() != tensor.Float32:
		loopsOf(s.a).multiply(c, p, s)
		s.out = c.scaled(s.out, p.alpha)
	case bias != nil && bias.Rank() > 0 && bias.Len() == s.n && bias.Shape()[bias.Rank()-1] == s.n:
		c.multiplyFloats(p, s, p.followers.extend(epilogue{scale: p.alpha, bias: floats(bias)}, s.shape, s.columnAxis()))
		return s.out
	case bias != nil:
		c.multiplyFloats(p, s, epilogue{scale: p.alpha})
	default:
		c.multiplyFloats(p, s, p.followers.extend(epilogue{scale: p.alpha}, s.shape, s.columnAxis()))
	}
	return c.update(s.out, plus, bias)
}

// scaled returns x times a factor, which need not be whole where x is.
func (c *call) scaled(x *tensor.Tensor, factor float32) *tensor.Tensor {
	switch {
	case x == nil || factor == 1:
		return x
	case x.DType().IsInt():
		return c.convert(c.scaled(c.convert(x, tensor.Float64), factor), x.DType())
	}
	return c.combine(x, times, scalarLike(x, float64(factor)))
}

func (c *call) multiplyFloats(p product, s batches, e epilogue) {
	g := e.product(floats(s.out), s.n)
	g.M, g.N, g.K, g.A = s.m, s.n, s.k, matrixOf(floats(s.a), s.aStride, p.transA)
	right := func() kernel.Matrix[float32] {
		if half := halfOf(s.b.DType()); half != 0 {
			return kernel.Matrix[float32]{Encoded: half.Encode(tensor.Data[uint16](s.b)), Stride: s.bStride, Transposed: p.transB}
		}
		return matrixOf(floats(c.widened(s.b)), s.bStride, p.transB)
	}
	if p.weight != nil && s.oneB {
		p.weight.once.Do(func() { p.weight.packed = kernel.Pack(c.Pool, right(), s.k, s.n) })
		g.Packed = p.weight.packed
	}
	if g.Packed == nil {
		g.B = right()
	}
	g.RunBatch(c.Pool, s.count, s.offsets)
}

func (numbers[T]) multiply(c *call, p product, s batches) {
	a, b, out := tensor.Data[T](s.a), tensor.Data[T](s.b), tensor.Data[T](s.out)
	for i := range s.count {
		at := s.offsets(i)
		kernel.MatMul(c.Pool, s.m, s.n, s.k, matrixOf(a[at.A:], s.aStride, p.transA), matrixOf(b[at.B:], s.bStride, p.transB), out[at.C:], s.n)
	}
}

// matMulRules returns the rules of a product of the first two inputs, plus the third.
func matMulRules(p product) rules {
	weight := new(packedWeight)
	axes := func(c *inference) productAxes { return p.axes(c.shape(0), c.shape(1)) }
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = c.sharedType(0, 1, 2)
			c.out[0].Shape = axes(c).out
		},
		run: func(c *call) {
			p, dtype := p, c.inferred().out[0].DType
			p.weight, p.followers = either(c.reused(1), weight, nil), c.followers
			p.bias = either(p.beta != 0, c.in(2), nil)
			c.setOut(0, c.convert(c.multiply(p, c.in(0), c.in(1)), dtype))
		},
		flops:   func(c *inference) float64 { return axes(c).flops() },
		factors: func(c *inference) []Factor { return axes(c).factors(c, 0, 1) },
	}
}

func gemmOf(n node) product {
	return product{transA: n.flag("transA", false), transB: n.flag("transB", false), alpha: n.float("alpha", 1), beta: n.float("beta", 1)}
}

func gemmRules(p product) rules {
	r := matMulRules(p)
	infer, factors := r.infer, r.factors
	r.infer = func(c *inference) {
		c.out[0].Shape = ir.UnknownShape(2)
		infer(c)
		c.ranked(0, 2, 2)
		if c.ranked(1, 2, 2); c.has(2) {
			mustStretch(c.shape(2), c.out[0].Shape)
		}
	}
	r.factors = func(c *inference) (kept []Factor) {
		for _, f := range factors(c) {
			if c.has(2) && f.Combine == Sum {
				f.Once = []int{2}
			} else if c.has(2) && !c.cutWith(&f, 2, c.out[0].Shape, f.Out[0]) {
				continue
			}
			kept = append(kept, f)
		}
		return kept
	}
	return r
}

// cutWith makes a loop run along an input that broadcasts to a shape, as it runs along that shape.
// It reports false if only running would tell whether the input is repeated there.
func (c *inference) cutWith(f *Factor, input int, shape ir.Shape, along Along) bool {
	if !c.has(input) || !along.Cuts() {
		return true
	}
	at, sure := broadcastAxis(c.shape(input), shape, along.Axis)
	if at != none {
		f.In[input] = Along{Axis: at, Outer: along.Outer}
	}
	return sure
}
