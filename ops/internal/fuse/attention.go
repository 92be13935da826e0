package fuse

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// writtenAttention is MatMul(Softmax(chain(MatMul(q, k))), v), and perhaps a Transpose of that. It
// holds the scores of a few rows at a time, and reads and writes the heads where they lie.
type writtenAttention struct {
	q, k   scaledRoute
	v      route
	scores *chain
	axis   int          // of the Softmax
	cast   tensor.DType // of the weights after it, or Undefined
	blank  *float32     // if not nil, takes the place of weights that are NaN
	perm   []int        // of the result, or nil
}

func matchAttention(m *match, root *ir.Node) fusedKernel {
	a, mix := &writtenAttention{}, root
	if root.Is("Transpose") {
		mix, a.perm = m.take(root.Input(0), "MatMul"), ir.AttrOr(root, "perm", []int{})
	}
	if !mix.Is("MatMul") || mix.Input(1) == nil {
		return nil
	}
	weights := mix.Input(0)
	for cast := m.take(weights, "Cast"); cast != nil; cast = m.take(weights, "Cast") {
		to := standard.TargetType(op.Node{Node: cast})
		if a.cast != tensor.Undefined && a.cast != to && to != tensor.Float32 {
			return nil
		} else if a.cast == tensor.Undefined {
			a.cast = to
		}
		weights = cast.Input(0)
	}
	if guard := m.take(weights, "Where"); guard != nil {
		test, blank := m.take(guard.Input(0), "IsNaN"), guard.Input(1).Constant()
		if weights = guard.Input(2); test == nil || test.Input(0) != weights || blank == nil || blank.Len() != 1 || len(blank.Shape()) > 2 || !blank.DType().IsFloat() {
			return nil
		}
		a.blank = &tensor.Values[float32](blank.Load())[0]
	}
	weigh := m.take(weights, "Softmax")
	if weigh == nil || m.private(weigh.Input(0)) == nil {
		return nil
	}
	m.taken = append(m.taken, weigh.Input(0).Producer())
	if a.scores = m.chain(weigh.Input(0).Producer(), "MatMul"); a.scores == nil || a.scores.head == nil {
		return nil
	}
	a.axis = ir.AttrOr(weigh, "axis", op.Either(weigh.Opset < 13, 1, -1))
	a.q, a.k, a.v = m.scaledRoute(a.scores.head.Input(0)), m.scaledRoute(a.scores.head.Input(1)), m.route(mix.Input(1))
	return a.run
}

// A scaledRoute may end in a Mul by one number, as when an exporter shares the scale between queries and keys.
type scaledRoute struct {
	route
	factor int // the input, or op.None
}

func (m *match) scaledRoute(v *ir.Value) scaledRoute {
	if mul := m.private(v); mul.Is("Mul") && len(v.Uses()) == 1 {
		for i, operand := range mul.Inputs() {
			if m.available(operand).Is("Transpose", "Reshape") && len(mul.Inputs()) == 2 {
				m.take(v, "Mul")
				return scaledRoute{m.route(operand), m.input(mul.Input(1 - i))}
			}
		}
	}
	return scaledRoute{m.route(v), op.None}
}

// follow returns the operand, and what the product has yet to be scaled by for it.
func (r scaledRoute) follow(c *op.Call) (x viewed, scale float32) {
	if x = follow(c, r.route); r.factor == op.None {
		return x, 1
	}
	factor := c.In(r.factor)
	switch {
	case factor.Len() != 1 || factor.Rank() > len(x.shape):
		return wholeOf(c.Eval("Mul", nil, gatheredOf(c, x).data, factor)), 1
	case c.Reassociate && factor.DType() == tensor.Float32 && x.data.DType() == tensor.Float32:
		return x, op.Floats(factor)[0]
	case x.data.Len() > x.view.Count():
		x = gatheredOf(c, x)
	}
	x.data = c.Eval("Mul", nil, x.data, factor.Reshape())
	return x, 1
}

// stack is a batch of float32 matrices, each with a stride of 1 along one axis.
type stack struct {
	kernel.Matrix[float32]
	starts     strided.View
	rows, cols int
}

func stackOf(data []float32, view strided.View) (s stack, ok bool) {
	at := len(view.Dims) - 2
	s = stack{starts: strided.View{Offset: view.Offset, Dims: view.Dims[:at], Strides: view.Strides[:at]}, rows: view.Dims[at], cols: view.Dims[at+1]}
	transposed := view.Strides[at+1] != 1 && s.cols > 1
	s.Matrix = standard.MatrixOf(data, view.Strides[op.Either(transposed, at+1, at)], transposed)
	return s, s.Stride >= 0 && (!transposed || view.Strides[at] == 1 || s.rows == 1)
}

// matricesOf returns those of x for each index of a batch.
func matricesOf(c *op.Call, x viewed, batch []int) stack {
	if at := len(x.shape) - 2; !slices.Equal(x.shape[:at], batch) {
		x = regularOf(c, x)
		x.shape = slices.Concat(batch, x.shape[at:])
		x.view = x.view.Broadcast(x.shape)
	}
	s, ok := stackOf(nil, x.view)
	if !ok || x.data.DType() != tensor.Float32 && x.data.Len() > x.view.Count() {
		return matricesOf(c, gatheredOf(c, x), batch)
	}
	s.Data = op.Floats(c.Widened(x.data))
	return s
}

// from returns matrix i from a row on.
func (s *stack) from(i, row int) kernel.Matrix[float32] {
	return standard.MatrixOf(s.Data[s.starts.At(i)+row*op.Either(s.Transposed, 1, s.Stride):], s.Stride, s.Transposed)
}

func (a *writtenAttention) run(c *op.Call) *tensor.Tensor {
	q, qScale := a.q.follow(c)
	k, kScale := a.k.follow(c)
	v := follow(c, a.v)
	dtype := q.data.DType()
	if min(len(q.shape), len(k.shape), len(v.shape)) < 2 || k.data.DType() != dtype || dtype != tensor.Float32 && op.HalfOf(dtype) == 0 {
		return nil
	}
	scores, _ := standard.Product{}.Axes(ir.ShapeOf(q.shape...), ir.ShapeOf(k.shape...)).Out.Ints()
	shape, _ := standard.Product{}.Axes(ir.ShapeOf(scores...), ir.ShapeOf(v.shape...)).Out.Ints()
	rank := len(scores)
	if op.AxisOf(a.axis, rank) != rank-1 || !slices.Equal(shape[:len(shape)-1], scores[:rank-1]) || q.view.Count() == 0 || v.view.Count() == 0 {
		return nil
	}
	r := a.scores.start(c)
	r.values[r.at] = chainValue{dtype: dtype, shape: scores}
	w := weighting{scale: qScale * kScale, blank: a.blank, before: op.HalfOf(dtype), after: op.HalfOf(v.data.DType())}
	if dtype == tensor.Float32 {
		if scale := r.absorbOperand("Mul", func(t *tensor.Tensor) bool { return t.Len() == 1 && t.Rank() <= rank }); scale != nil {
			w.scale, r.values[r.at].shape = w.scale*scale[0], scores
		}
	}
	pending, weights := r.pending(), r.values[r.result()]
	if !slices.Equal(weights.shape, scores) || op.Either(a.cast == tensor.Undefined, weights.dtype, a.cast) != v.data.DType() ||
		weights.dtype != tensor.Float32 && weights.dtype != v.data.DType() || v.data.DType() != dtype {
		return nil
	}
	if len(pending) > 0 {
		if w.links = r.plan(pending); w.links == nil {
			return nil
		}
	}
	out, view := transposedResult(c, shape, a.perm)
	result, ok := stackOf(op.Floats(out), view)
	if !ok || result.Transposed {
		return nil
	}
	batch := scores[:rank-2]
	w.attend(c, result, matricesOf(c, q, batch), matricesOf(c, k, batch), matricesOf(c, v, batch))
	return c.Convert(out, dtype)
}

// transposedResult allocates the Transpose of a float32 result, and returns the result's view of it.
func transposedResult(c *op.Call, shape, perm []int) (*tensor.Tensor, strided.View) {
	if perm == nil {
		perm = op.IndexRange(0, len(shape))
	}
	inverse := make([]int, len(shape))
	for axis := range inverse {
		if inverse[axis] = slices.Index(perm, axis); inverse[axis] < 0 || len(perm) != len(shape) {
			op.Failf("%v is not a permutation", perm)
		}
	}
	out := c.NewTensor(tensor.Float32, op.Permuted(shape, perm)...)
	return out, op.ViewOf(out).Transpose(inverse)
}

// weighting is how scores become weights, with the roundings of half precision on either side.
type weighting struct {
	scale         float32
	before, after kernel.Half
	blank         *float32
	links         *tiling // or nil
}

func (w *weighting) attend(c *op.Call, out, q, k, v stack) {
	// Each block of rows packs the keys again, so there are as many as the second cache can hold.
	const cached, leastRows = 96 << 10, 48
	if q.rows == 1 {
		groupQueries(&out, &q, &k, &v)
	}
	count, n := q.starts.Count(), k.cols
	blocks := integer.CeilDiv(q.rows*n, cached)
	if count*blocks < 8*c.Pool.Threads() && count*blocks%c.Pool.Threads() != 0 {
		blocks = integer.RoundUp(blocks, c.Pool.Threads())
	}
	blocks = max(min(blocks, q.rows/leastRows), 1)
	outer, inner := c.Pool, (*parallel.Pool)(nil)
	if q.rows < leastRows && count < 2*c.Pool.Threads() && count%c.Pool.Threads() != 0 { // too few heads to share evenly
		outer, inner = inner, outer
	}
	outer.For(count*blocks, op.RowGrain(q.rows/blocks*n*q.cols/16), func(lo, hi int) {
		buffer, memory := kernel.Borrow[float32]((q.rows/blocks + 1) * n)
		defer memory.Release()
		for task := lo; task < hi; task++ {
			i, first := task/blocks, task%blocks*q.rows/blocks
			rows := (task%blocks+1)*q.rows/blocks - first
			scores := buffer[:rows*n]
			g := kernel.Gemm{M: rows, N: n, K: q.cols, Alpha: w.scale, A: q.from(i, first), B: k.from(i, 0), C: scores, CStride: n, AnyOrder: c.Reassociate}
			g.Run(inner)
			w.weigh(scores, (i*q.rows+first)*n, n)
			g = kernel.Gemm{M: rows, N: v.cols, K: n, Alpha: 1, A: standard.MatrixOf(scores, n, false), B: v.from(i, 0), C: out.from(i, first).Data, CStride: out.Stride}
			g.Run(inner)
		}
	})
}

// groupQueries makes one matrix of the single queries of all heads that share their keys and values, which are
// then read once.
func groupQueries(out, q, k, v *stack) {
	last := len(k.starts.Dims) - 1
	if last < 0 || !slices.Equal(k.starts.Dims, v.starts.Dims) || k.starts.Strides[last] != 0 || v.starts.Strides[last] != 0 || q.Transposed {
		return
	}
	heads := k.starts.Dims[last]
	groups := []int{q.starts.Count() / heads, heads}
	queries, qOK := q.starts.Reshape(groups)
	results, outOK := out.starts.Reshape(groups)
	if heads == 1 || !qOK || !outOK || queries.Strides[1] < 0 {
		return
	}
	q.rows, q.Stride, q.starts = heads, queries.Strides[1], queries.Slice(1, 0, 1, 1)
	out.rows, out.Stride, out.starts = heads, results.Strides[1], results.Slice(1, 0, 1, 1)
	k.starts, v.starts = k.starts.Slice(last, 0, 1, 1), v.starts.Slice(last, 0, 1, 1)
}

// weigh works in place on rows of n scores, which are those from index first on.
func (w *weighting) weigh(scores []float32, first, n int) {
	if w.before != 0 {
		w.before.Round(scores)
	}
	if w.links != nil {
		w.links.run(first, first+len(scores), scores, nil)
	}
	for row := range slices.Chunk(scores, n) {
		// A row of weights is all NaN, or has none.
		if kernel.Softmax(row, row); w.blank != nil && math.IsNaN(float64(row[0])) {
			kernel.Fill(row, *w.blank)
		}
	}
	if w.after != 0 {
		w.after.Round(scores)
	}
}
