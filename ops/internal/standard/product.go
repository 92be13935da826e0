package standard

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The matrix products.
func init() {
	op.Register(
		op.Record{Name: "MatMul", Since: 1, Inputs: 2, Bind: func(op.Node) op.Rules { return MatMulRules(Product{Alpha: 1}) }}.With(op.Product),
		op.Record{Name: "Gemm", Since: 1, Inputs: 2, Bind: func(n op.Node) op.Rules { return GemmRules(GemmOf(n)) }}.With(op.Product|op.KeepsRank),
	)
}

// Product describes alpha * A * B + beta * bias, over matrices that may be stored transposed, and whose
// leading axes broadcast. A vector is a row on the left and a column on the right.
type Product struct {
	TransA, TransB bool
	Alpha, Beta    float32
	Bias           *tensor.Tensor // broadcasts to the result; may be nil
	Weight         *PackedWeight  // if not nil, B is the same in every call
	Picked         *Picked        // or nil
	followers      op.Followers   // or nil
}

// Picked says that an operand is a stack, from which a batch of matrices is picked.
type Picked struct {
	Side            int
	Batch, Matrices []int
}

type PackedWeight struct {
	once   sync.Once
	packed *kernel.Packed
	ints   *kernel.PackedInts
}

// ProductAxes says which axes of the operands the loops of a product run along.
type ProductAxes struct {
	a, b, batch         ir.Shape
	m, aK, bK, n        int // m and n are none for a vector
	aBatch, bBatch, Out ir.Shape
}

func (p Product) Axes(a, b ir.Shape) ProductAxes {
	if len(a) == 0 || len(b) == 0 {
		op.Failf("it cannot multiply the shapes %v and %v", a, b)
	}
	x := ProductAxes{a: a, b: b, m: len(a) - 2, aK: len(a) - 1, bK: len(b) - 2, n: len(b) - 1}
	if p.TransA && len(a) > 1 {
		x.m, x.aK = x.aK, x.m
	}
	if p.TransB || len(b) == 1 {
		x.bK, x.n = x.n, x.bK
	}
	op.Agree("the summed sizes", a[x.aK], b[x.bK])
	x.aBatch, x.bBatch = a[:max(len(a)-2, 0)], b[:max(len(b)-2, 0)]
	x.batch = op.Broadcast(x.aBatch, x.bBatch)
	x.Out = slices.Clone(x.batch)
	if x.m != op.None {
		x.Out = append(x.Out, a[x.m])
	}
	if x.n != op.None {
		x.Out = append(x.Out, b[x.n])
	}
	return x
}

func (x ProductAxes) Flops() float64 { return 2 * op.Count(x.Out) * float64(op.Size(x.a[x.aK])) }

// factors returns the loops of a product of the inputs a and b. The summed axis comes last.
func (x ProductAxes) factors(c *op.Inference, a, b int) (factors []op.Factor) {
	add := func(name string, d ir.Dim, alongA, alongB, out int) {
		in := slices.Repeat([]int{op.None}, max(a, b)+1)
		in[a], in[b] = alongA, alongB
		factors = append(factors, c.Factor(name, d, in, out))
	}
	if x.n != op.None {
		add("columns", x.b[x.n], op.None, x.n, len(x.Out)-1)
	}
	if x.m != op.None {
		add("rows", x.a[x.m], x.m, op.None, len(x.batch))
	}
	for axis, d := range x.batch {
		add("batch", d, op.BroadcastAxis(x.aBatch, x.batch, axis), op.BroadcastAxis(x.bBatch, x.batch, axis), axis)
	}
	add("summed axis", op.Agree("the summed sizes", x.a[x.aK], x.b[x.bK]), x.aK, x.bK, op.None)
	factors[len(factors)-1].Combine = op.Sum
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
	picked           [2][]int // the matrix of a stack that each of those is, or nil
}

func (p Product) batches(a, b *tensor.Tensor) batches {
	shapes, picked := [2][]int{a.Shape(), b.Shape()}, [2][]int{}
	if from := p.Picked; from != nil {
		shapes[from.Side], picked[from.Side] = slices.Concat(from.Batch, shapes[from.Side][1:]), from.Matrices
	}
	x := p.Axes(ir.ShapeOf(shapes[0]...), ir.ShapeOf(shapes[1]...))
	shape, _ := x.Out.Ints()
	batch, aBatch, bBatch := shape[:len(x.batch)], shapes[0][:len(x.aBatch)], shapes[1][:len(x.bBatch)]
	s := batches{
		a: a, b: b, shape: shape, count: tensor.Count(batch), m: 1, n: 1, k: shapes[0][x.aK], oneB: tensor.Count(bBatch) == 1, picked: picked,
		aStarts: strided.Dense(aBatch).Broadcast(batch), bStarts: strided.Dense(bBatch).Broadcast(batch),
	}
	if x.m != op.None {
		s.m = shapes[0][x.m]
	}
	if x.n != op.None {
		s.n = shapes[1][x.n]
	}
	s.aStride, s.bStride = op.Either(p.TransA, s.m, s.k), op.Either(p.TransB, s.k, s.n)
	return s
}

// stacked makes one tall product of a batch that shares its right operand.
func (s batches) stacked() batches {
	if s.oneB && s.picked[0] == nil {
		s.m, s.count = s.m*s.count, 1
	}
	return s
}

// columnAxis returns the result's axis of columns, or none.
func (s batches) columnAxis() int { return op.Either(s.b.Rank() > 1, len(s.shape)-1, op.None) }

func (s batches) offsets(i int) kernel.Offsets {
	at := [2]int{s.aStarts.At(i), s.bStarts.At(i)}
	for side, picked := range s.picked {
		if picked != nil {
			at[side] = picked[at[side]]
		}
	}
	return kernel.Offsets{A: at[0] * s.m * s.k, B: at[1] * s.k * s.n, C: i * s.m * s.n}
}

func MatrixOf[T tensor.Number](data []T, stride int, transposed bool) kernel.Matrix[T] {
	return kernel.Matrix[T]{Data: data, Stride: stride, Transposed: transposed}
}

// Multiply returns the product. That of 16-bit floats is computed and returned as float32.
func Multiply(c *op.Call, p Product, a, b *tensor.Tensor) *tensor.Tensor {
	s := p.batches(c.Widened(a), b)
	if !p.TransA {
		s = s.stacked()
	}
	s.out = c.NewTensor(s.a.DType(), s.shape...)
	bias := Scaled(c, c.Widened(p.Bias), p.Beta)
	switch {
	case s.out.Len() == 0:
	case s.a.DType() != tensor.Float32:
		loopsOf(s.a).multiply(c, p, s)
		s.out = Scaled(c, s.out, p.Alpha)
	case bias != nil && bias.Rank() > 0 && bias.Len() == s.n && bias.Shape()[bias.Rank()-1] == s.n:
		multiplyFloats(c, p, s, op.Epilogue{Scale: p.Alpha, Bias: op.Floats(bias)}.FollowedBy(p.followers, s.shape, s.columnAxis()))
		return s.out
	case bias != nil:
		multiplyFloats(c, p, s, op.Epilogue{Scale: p.Alpha})
	default:
		multiplyFloats(c, p, s, op.Epilogue{Scale: p.Alpha}.FollowedBy(p.followers, s.shape, s.columnAxis()))
	}
	return Update(c, s.out, Plus, bias)
}

// Scaled returns x times a factor, which need not be whole where x is.
func Scaled(c *op.Call, x *tensor.Tensor, factor float32) *tensor.Tensor {
	switch {
	case x == nil || factor == 1:
		return x
	case x.DType().IsInt():
		return c.Convert(Scaled(c, c.Convert(x, tensor.Float64), factor), x.DType())
	}
	return Combine(c, x, Times, op.ScalarLike(x, float64(factor)))
}

func multiplyFloats(c *op.Call, p Product, s batches, e op.Epilogue) {
	g := e.Product(op.Floats(s.out), s.n)
	g.M, g.N, g.K, g.A = s.m, s.n, s.k, MatrixOf(op.Floats(s.a), s.aStride, p.TransA)
	g.AnyOrder = c.Reassociate
	right := func() kernel.Matrix[float32] {
		if half := op.HalfOf(s.b.DType()); half != 0 {
			return kernel.Matrix[float32]{Encoded: half.Encode(tensor.Data[uint16](s.b)), Stride: s.bStride, Transposed: p.TransB}
		}
		return MatrixOf(op.Floats(c.Widened(s.b)), s.bStride, p.TransB)
	}
	if p.Weight != nil && s.oneB {
		p.Weight.once.Do(func() { p.Weight.packed = kernel.Pack(c.Pool, right(), s.k, s.n) })
		g.Packed = p.Weight.packed
	}
	if g.Packed == nil {
		g.B = right()
	}
	g.RunBatch(c.Pool, s.count, s.offsets)
}

func (numbers[T]) multiply(c *op.Call, p Product, s batches) {
	a, b, out := tensor.Data[T](s.a), tensor.Data[T](s.b), tensor.Data[T](s.out)
	for i := range s.count {
		at := s.offsets(i)
		kernel.MatMul(c.Pool, s.m, s.n, s.k, MatrixOf(a[at.A:], s.aStride, p.TransA), MatrixOf(b[at.B:], s.bStride, p.TransB), out[at.C:], s.n)
	}
}

// MatMulRules returns the rules of a product of the first two inputs, plus the third.
func MatMulRules(p Product) op.Rules {
	weight := new(PackedWeight)
	axes := func(c *op.Inference) ProductAxes { return p.Axes(c.Shape(0), c.Shape(1)) }
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = c.SharedType(0, 1, 2)
			c.Out[0].Shape = axes(c).Out
		},
		Run: func(c *op.Call) {
			p, dtype := p, c.Inferred().Out[0].DType
			p.Weight, p.followers = op.Either(c.IsReused(1), weight, nil), c.Followers
			p.Bias = op.Either(p.Beta != 0, c.In(2), nil)
			c.SetOut(0, c.Convert(Multiply(c, p, c.In(0), c.In(1)), dtype))
		},
		Flops:   func(c *op.Inference) float64 { return axes(c).Flops() },
		Factors: func(c *op.Inference) []op.Factor { return axes(c).factors(c, 0, 1) },
		Scratch: func(c *op.Inference) (int, int) {
			return batchScratch(axes(c), op.Either(c.In[0].DType == tensor.Float32, floatProductBytes, doubleProductBytes))
		},
	}
}

func GemmOf(n op.Node) Product {
	return Product{TransA: n.Flag("transA", false), TransB: n.Flag("transB", false), Alpha: n.Float("alpha", 1), Beta: n.Float("beta", 1)}
}

func GemmRules(p Product) op.Rules {
	r := MatMulRules(p)
	infer, factors := r.Infer, r.Factors
	r.Infer = func(c *op.Inference) {
		anyRank := c.Node.Opset >= 29 // of A
		if !anyRank {
			c.Out[0].Shape = ir.UnknownShape(2)
		}
		if infer(c); !anyRank {
			c.Ranked(0, 2, 2)
		}
		if c.Ranked(1, 2, 2); c.Has(2) {
			op.MustStretch(c.Shape(2), c.Out[0].Shape)
		}
	}
	r.Factors = func(c *op.Inference) (kept []op.Factor) {
		for _, f := range factors(c) {
			if c.Has(2) && f.Combine == op.Sum {
				f.Once = []int{2}
			}
			c.CutWith(&f, 2, c.Out[0].Shape, f.Out[0])
			kept = append(kept, f)
		}
		return kept
	}
	return r
}
