package runtime_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// fuzzGraphs fuzzes with the models that load. The seeds are tiny, so that most changes hit an
// attribute, a size or an operator's name.
func fuzzGraphs(f *testing.F, test func(t *testing.T, g *ir.Graph)) {
	for _, nodes := range []string{
		`t = Transpose<perm=[0,1,3,2]>(x) m = MatMul(x, t) y = Softmax<axis=-1>(m)`,
		`c = Conv<pads=[1,0,1,0], strides=[1,2], dilations=[1,1], group=1>(x, x) y = Relu(c)`,
		`s = Constant<value_ints=[2,1,3,3]>() w = Expand(one, s) y = Conv<group=2, pads=[1,1,1,1], strides=[2,2]>(x, w)`,
		`s = Constant<value_ints=[1,4,1]>() w = Expand(one, s) v = Constant<value_ints=[4,-1,1]>() r = Reshape(x, v) y, h = LSTM<clip=2.0>(r, w, w)`,
		`y = ConvTranspose<group=1, output_padding=[0,0], strides=[2,1]>(x, x)`,
		`p, at = MaxPool<kernel_shape=[2,2], ceil_mode=1>(x) y = AveragePool<kernel_shape=[1,2], pads=[0,1,0,1]>(p)`,
		`s = Shape<start=1>(x) g = Gather<axis=0>(s, two) c = Concat<axis=0>(g, rest) y = Reshape(x, c)`,
		`s = Slice(x, two, four, two, two) u = Unsqueeze(s, two) y = Squeeze(u, two)`,
		`p = Pad<mode="reflect">(x, two, "", rest) y = Tile(p, four)`,
		`r = ReduceSum<keepdims=0>(x, two) v, i = TopK<axis=2>(r, rest) y = GatherElements<axis=2>(r, i)`,
		`a, b = Split<axis=3, num_outputs=2>(x) l = Less(a, b) y = Where(l, a, b)`,
		`e = Expand(two, four) i = Cast<to=6>(e) y = CumSum<reverse=1>(i, n)`,
		`f = Flatten<axis=2>(x) g = Gemm<transB=1, alpha=0.5>(f, f, one) y = Einsum<equation="ij,jk->ki">(g, f)`,
		`y = Resize<mode="linear", axes=[2,3]>(x, "", "", two)`,
		`q = QuantizeLinear<axis=1>(x, one) d = DequantizeLinear(q, one) y = LayerNormalization<axis=3>(d, one)`,
		`s = SplitToSequence<axis=2, keepdims=0>(x) y = ConcatFromSequence<axis=0, new_axis=1>(s)`,
		`at = NonZero(x) t = Transpose(at) g = GatherND(x, t) y = ScatterND<reduction="add">(x, t, g)`,
		`c = Cast<to=9>(n) y = If(c) <then_branch = g () => (float[] a) { a = Neg(x) }, else_branch = g () => (float[] b) { b = Add(x, one) }>`,
		`y, all = Loop(n, "", x) <body = g (int64 i, bool go, float[] s) => (bool on, float[] u, int64 k) { on = Identity(go) u = Mul(s, x) k = Neg(i) }>`,
	} {
		f.Add(onnxtext.Bytes(fmt.Sprintf(`<opset_import: ["": 19]> g (float[2,2,N,4] x) => (float[] y)
			<int64[2] two = {1, 2}, int64[2] four = {3, 4}, int64[1] rest = {2}, int64 n = {1}, float one = {1}> { %s }`, nodes), nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := onnxio.Parse(data); err == nil {
			test(t, m.Graph)
		}
	})
}

// FuzzInfer checks that inference, and the questions that the planner puts, take any graph.
func FuzzInfer(f *testing.F) {
	fuzzGraphs(f, func(t *testing.T, g *ir.Graph) {
		ops.Deduce(g)
		facts, err := ops.Infer(g, nil)
		if err != nil {
			return
		}
		for _, n := range g.Nodes {
			facts.Flops(n)
			for _, factor := range facts.Factors(n) {
				if factor.Size < 2 || len(factor.In) != len(n.Inputs()) || len(factor.Out) != len(n.Outputs()) {
					t.Errorf("%v has the factor %+v", n, factor)
				}
			}
		}
	})
}

// FuzzRun checks that a small graph gives an error or results, and the same on any number of threads,
// prepared or not.
func FuzzRun(f *testing.F) {
	// A value that smallFeed cannot foresee, as in a Loop, is refused before filling it takes seconds.
	limit := tensor.MemoryLimit
	tensor.MemoryLimit = func() int { return 1 << 30 }
	f.Cleanup(func() { tensor.MemoryLimit = limit })
	fuzzGraphs(f, func(t *testing.T, g *ir.Graph) {
		feed, ok := smallFeed(g)
		if !ok {
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second) // a Loop need not end
		defer cancel()
		plain := runs(ctx, g, runtime.Options{Threads: 1}, feed, 1)
		if len(plain) == 0 {
			return
		}
		for _, outputs := range runs(ctx, g, runtime.Options{Threads: 3, Prepare: true}, feed, 3) {
			for i, output := range plain[0] {
				if first, ok := output.(*tensor.Tensor); ok && !first.Identical(outputs[i].(*tensor.Tensor)) {
					t.Errorf("output %d depends on the threads, or on preparing", i)
				}
			}
		}
	})
}

// runs returns the outputs of each run before the first error.
func runs(ctx context.Context, g *ir.Graph, options runtime.Options, feed map[string]tensor.Value, times int) (results [][]tensor.Value) {
	program, err := runtime.Compile(g, options)
	for err == nil && len(results) < times {
		var outputs []tensor.Value
		if outputs, err = program.Run(ctx, feed); err == nil {
			results = append(results, outputs)
		}
	}
	return results
}

// smallFeed makes inputs for g, unless they or what follows from them would be large.
func smallFeed(g *ir.Graph) (feed map[string]tensor.Value, ok bool) {
	const small = 1 << 16
	large := func(shape []int) bool { return tensor.CheckShape(shape) != nil || tensor.Count(shape) > small }
	feed, given := map[string]tensor.Value{}, map[string]ops.Fact{}
	for _, v := range g.Required() {
		var shape []int
		for _, d := range v.Type.Shape {
			size, _ := d.At(func(string) int { return 3 }).Int()
			shape = append(shape, size)
		}
		if dtype := v.Type.DType; large(shape) || !dtype.IsFloat() && !dtype.IsInt() {
			return nil, false
		}
		feed[v.Name] = tensor.FromValues(v.Type.DType, tensor.Values[float32](onnxtext.Random(0, tensor.Count(shape))), shape...)
		given[v.Name] = ops.FactOf(feed[v.Name])
	}
	facts, _ := ops.Infer(g, given)
	return feed, !slices.ContainsFunc(slices.Collect(g.Values()), func(v *ir.Value) bool {
		shape, _ := facts.Of(v).Shape.Ints()
		return large(shape)
	})
}
