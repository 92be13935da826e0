package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

type feed = map[string]tensor.Value

func graphOf(text string) *ir.Graph { return onnxtext.MustParse(text, nil).Graph }

func compile(text string, options runtime.Options) *runtime.Program {
	return must(runtime.Compile(graphOf(text), options))
}

func floats(values ...float32) *tensor.Tensor { return tensor.Of(values) }

// tensors lists outputs, with the items of a sequence in its place.
func tensors(outputs []tensor.Value) (all []*tensor.Tensor) {
	for _, output := range outputs {
		if sequence, ok := output.(*tensor.Sequence); ok {
			all = append(all, sequence.Items...)
		} else {
			all = append(all, output.(*tensor.Tensor))
		}
	}
	return all
}

func show(outputs []tensor.Value) string {
	var texts []string
	for _, t := range tensors(outputs) {
		texts = append(texts, fmt.Sprint(tensor.Values[float32](t)))
	}
	return strings.Join(texts, " ")
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

// network is large enough for every operator in it to use threads.
func network() *ir.Graph {
	return onnxtext.MustParse(`g (float[1,8,48,48] x) => (y) <
		float[4] scales = {1, 1, 2, 2}, int64[8] pads = {0,0,1,1,0,0,1,1}, int64[3] steps = {8, -1, 98}, int64 trips = {2}
	> {
		big = Resize<mode = "linear">(x, , scales)
		padded = Pad<mode = "reflect">(big, pads)
		series = Reshape(padded, steps)
		, state = LSTM<direction = "bidirectional">(series, w, r)
		y = Loop(trips, , state) <body = b (int64 i, bool go, h) => (go, next) { p = MatMul(h, m) next = Softmax(p) }>
	}`, onnxtext.Weights{"w": onnxtext.Random(1, 2, 256, 98), "r": onnxtext.Random(2, 2, 256, 64), "m": onnxtext.Random(3, 64, 64)}).Graph
}

func TestRunsAreIndependentOfThreadsAndEachOther(t *testing.T) {
	shared := must(runtime.Compile(network(), runtime.Options{Threads: 3, Prepare: true}))
	var runs sync.WaitGroup
	for seed := range 6 {
		runs.Go(func() {
			inputs := feed{"x": onnxtext.Random(seed, 1, 8, 48, 48)}
			want := must(must(runtime.Compile(network(), runtime.Options{Threads: 1})).Run(t.Context(), inputs))
			for range 2 {
				if got := must(shared.Run(t.Context(), inputs)); !tensors(got)[0].Identical(tensors(want)[0]) {
					t.Errorf("input %d gave other bits on a shared program with threads", seed)
				}
			}
		})
	}
	runs.Wait()
}

// Each graph keeps a value only through something else, and then computes enough to reuse its memory.
func TestMemoryIsNotReusedTooEarly(t *testing.T) {
	for name, keep := range map[string][2]string{
		"view":     {`k = Unsqueeze(a, zero)`, `z = Squeeze(k, zero)`},
		"slice":    {`k = Slice(a, zero, two)`, `z = Identity(k)`},
		"sequence": {`k = SequenceConstruct(a)`, `z = SequenceAt(k, zero)`},
		"split":    {`k = SplitToSequence(a)`, `z = ConcatFromSequence<axis = 0>(k)`},
		"optional": {`k = Optional(a)`, `z = OptionalGetElement(k)`},
		"capture":  {``, `z = If(yes) <then_branch = t () => (r) { r = Identity(a) }, else_branch = e () => (x) {}>`},
		"branch":   {`k = If(yes) <then_branch = t () => (a) {}, else_branch = e () => (x) {}>`, `z = Identity(k)`},
		"carried":  {`k = Loop(two, , a) <body = b (i, go, v) => (go, v) {}>`, `z = Identity(k)`},
		"swapped": {`j, k = Loop(two, , x, a) <body = b (i, go, u, v) => (go, v, w) { w = Neg(u) }>`,
			`z = Neg(k)`},
		"nested": {`k = If(yes) <else_branch = e () => (s) { s = SequenceEmpty() }, then_branch = t () => (s) {
			s = If(yes) <then_branch = u () => (r) { r = SequenceConstruct(a) }, else_branch = v () => (r) { r = SequenceEmpty() }>
		}>`, `z = SequenceAt(k, zero)`},
	} {
		program := compile(`g (float[2] x) => (z, d) <int64[1] zero = {0}, int64[1] two = {2}, bool yes = {1}> {
			a = Add(x, x) `+keep[0]+` b = Mul(x, x) c = Sub(x, b) d = Add(b, c) `+keep[1]+` }`, runtime.Options{})
		first := must(program.Run(t.Context(), feed{"x": floats(3, 5)}))
		must(program.Run(t.Context(), feed{"x": floats(7, 9)}))
		if got := show(first); got != "[6 10] [3 5]" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestOutputsAreTheCallersOwn(t *testing.T) {
	program := compile(`g (float[2] x) => (x, w, same, sum, view, list, picked) <float[2] w = {1, 2}, bool yes = {1}> {
		same = Identity(w)
		sum = Add(x, w)
		view = Identity(sum)
		list = SequenceConstruct(x, w, sum)
		picked = If(yes) <then_branch = t () => (w) {}, else_branch = e () => (x) {}>
	}`, runtime.Options{Prepare: true})
	inputs := feed{"x": floats(3, 5)}
	for range 2 {
		var got []string
		for _, output := range tensors(must(program.Run(t.Context(), inputs))) {
			got = append(got, fmt.Sprint(tensor.Data[float32](output)))
			clear(output.Bytes())
		}
		if want := "[3 5] [1 2] [1 2] [4 7] [4 7] [3 5] [1 2] [4 7] [1 2]"; strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestCancellingEndsAnEndlessLoop(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	rounds := 0
	tick := func(_ context.Context, _ *ir.Node, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
		if rounds++; rounds == 100 {
			cancel()
		}
		return inputs, nil
	}
	program := compile(`g (float[1] x) => (y) { y = Loop(, , x) <body = b (i, go, v) => (go, w) { w = Tick(v) }> }`,
		runtime.Options{Operators: map[string]runtime.Operator{"Tick": tick}})
	if _, err := program.Run(ctx, feed{"x": floats(1)}); !errors.Is(err, context.Canceled) || rounds != 100 {
		t.Errorf("after %d rounds the error is %v", rounds, err)
	}
}

func TestFunctions(t *testing.T) {
	program := compile(`<opset_import: ["": 17, "f": 1]>
		g (float[2] x) => (given, byDefault, nested, open, shut) <float top = {1}> {
			given = f.Leak<slope = 0.25>(x)
			byDefault = f.Leak(x)
			nested = f.Twice<rate = 0.25>(x)
			open = f.Cap(x)
			shut = f.Cap(x, top)
		}
		<domain: "f"> Leak <slope: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
		<domain: "f"> Cap (p, limit) => (q) { q = Clip(p, , limit) }
		<domain: "f", opset_import: ["": 17, "f": 1]> Twice <rate> (p) => (q) {
			two = Constant<value_int = 2>()
			q = Loop(two, , p) <body = b (i, go, v) => (go, w) { w = f.Leak<slope: float = @rate>(v) }>
		}`, runtime.Options{})
	if got := show(must(program.Run(t.Context(), feed{"x": floats(-16, 2)}))); got != "[-4 2] [-8 2] [-1 2] [-16 2] [-16 1]" {
		t.Errorf("got %s", got)
	}
}

func TestSparseAndOverridableWeights(t *testing.T) {
	model := onnxtext.MustParse(`g (float[3] x = {1, 2, 3}) => (y) <float[3] w = {0, 0, 0}, bool yes = {1}> {
		y = If(yes) <then_branch = t () => (r) { r = Add(x, w) }, else_branch = e () => (w) {}>
	}`, nil)
	w := model.Graph.Initializers[1]
	w.Weight = must(tensor.Sparse([]int{3}, tensor.Constant(floats(10)), tensor.Constant(tensor.Of([]int64{1}))))
	program := must(runtime.Compile(must(onnxio.Parse(must(onnxio.Marshal(model)))).Graph, runtime.Options{Prepare: true}))
	for want, inputs := range map[string]feed{"[1 12 3]": nil, "[4 15 6]": {"x": floats(4, 5, 6)}} {
		if got := show(must(program.Run(t.Context(), inputs))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestMissingOperatorsAreAllReported(t *testing.T) {
	_, err := runtime.Compile(graphOf(`<opset_import: ["": 17, "f": 1, "v": 2]>
		g (bool c) => (y) {
			a = v.First(c)
			b = Mine(a)
			y = If(c) <then_branch = t () => (r) { r = Second(b) }, else_branch = e () => (r) { r = f.F(b) }>
		}
		<domain: "f"> F (p) => (q) { q = Gelu(p) }`),
		runtime.Options{Operators: map[string]runtime.Operator{"Mine": returning(nil)}})
	unsupported, ok := errors.AsType[*runtime.UnsupportedError](err)
	if want := []string{"Gelu (opset 17)", "Second (opset 17)", "v::First (opset 2)"}; !ok || !slices.Equal(unsupported.Operators, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func returning(err error, results ...*tensor.Tensor) runtime.Operator {
	return func(context.Context, *ir.Node, []*tensor.Tensor) ([]*tensor.Tensor, error) { return results, err }
}

func TestCustomOperators(t *testing.T) {
	run := func(op runtime.Operator) ([]tensor.Value, error) {
		options := runtime.Options{Operators: map[string]runtime.Operator{"Transpose": op}}
		return compile(`g () => (y) <float[1,2] w = {1, 2}> { y = Transpose(w) }`, options).Run(t.Context(), nil)
	}
	if got := show(must(run(returning(nil, floats(9))))); got != "[9]" {
		t.Errorf("the built-in operator ran, and gave %s", got)
	}
	_, err := run(returning(nil))
	wantError(t, err, "did not return output 0")
	if _, err := run(returning(errors.ErrUnsupported)); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got the error %v", err)
	}
}

func TestWatch(t *testing.T) {
	g := graphOf(`g (float[1] x) => (y) <float[1] w = {10}> { a = Add(x, w) unused = Neg(a) y = Mul(a, a) }`)
	var seen []string
	var verdict error
	program := must(runtime.Compile(g, runtime.Options{
		Watch: slices.Collect(g.Values()),
		Observe: func(v *ir.Value, value tensor.Value) error {
			seen = append(seen, v.Name+show([]tensor.Value{value}))
			return verdict
		},
	}))
	must(program.Run(t.Context(), feed{"x": floats(1)}))
	if got := strings.Join(seen, " "); got != "x[1] w[10] a[11] unused[-11] y[121]" {
		t.Errorf("saw %s", got)
	}
	seen, verdict = nil, errors.New("enough")
	if _, err := program.Run(t.Context(), feed{"x": floats(1)}); !errors.Is(err, verdict) || len(seen) != 1 {
		t.Errorf("saw %v, with the error %v", seen, err)
	}
	_, err := runtime.Compile(network(), runtime.Options{Watch: g.Outputs})
	wantError(t, err, `to watch "y"`)
}

func TestDraws(t *testing.T) {
	const text = `g () => (y) <int64 two = {2}> {
		y = Loop(two, ) <body = b (i, go) => (go, r) { r = RandomNormal<shape = [1]>() }>
	}`
	draw := func(g *ir.Graph, seed uint64) []float32 {
		return tensor.Data[float32](tensors(must(must(runtime.Compile(g, runtime.Options{Seed: seed})).Run(t.Context(), nil)))[0])
	}
	first, named := draw(graphOf(text), 1), graphOf(text)
	named.MakeNamesUnique()
	if again, other := draw(named, 1), draw(named, 2); first[0] == first[1] || !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("one seed drew %v and %v, and another %v", first, again, other)
	}
}

func TestBadRuns(t *testing.T) {
	program := compile(`g (int64[2] size) => (y) { y = ConstantOfShape(size) }`, runtime.Options{})
	for want, inputs := range map[string]feed{
		`input "size", a int64[2], is missing`: nil,
		`no input "x"; it takes "size"`:        {"x": floats(1)},
		"must be int64[2], not float32[2]":     {"size": floats(1, 2)},
		"not enough memory":                    {"size": tensor.Of([]int64{1 << 25, 1 << 25})},
	} {
		_, err := program.Run(t.Context(), inputs)
		wantError(t, err, want)
	}
}

func TestAHugeSizeIsRefusedBeforeAKernelMakesItsTables(t *testing.T) {
	for _, node := range []string{`Resize(x, "", "", size)`, `Resize<mode="linear">(x, "", "", size)`} {
		program := compile(`g (float[2] x, int64[1] size) => (y) { y = `+node+` }`, runtime.Options{})
		_, err := program.Run(t.Context(), feed{"x": floats(1, 2), "size": tensor.Of([]int64{1 << 40})})
		wantError(t, err, "not enough memory")
		_, err = program.Run(t.Context(), feed{"x": floats(1, 2), "size": tensor.Of([]int64{-5})})
		wantError(t, err, "negative dimension")
	}
}

func TestRunAfterTheFileHasShrunk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	if err := onnxio.Write(onnxtext.MustParse(`g () => (w) {}`, onnxtext.Weights{"w": onnxtext.Random(1, 1<<16)}), path); err != nil {
		t.Fatal(err)
	}
	model := must(onnxio.Load(path))
	program := must(runtime.Compile(model.Graph, runtime.Options{}))
	defer model.Close()
	if err := os.Truncate(path, 0); err != nil {
		t.Skip("this system protects a mapped file:", err)
	}
	_, err := program.Run(t.Context(), nil)
	wantError(t, err, "a weight cannot be read")
}

func TestTheOutputsOfABranchAreRecycled(t *testing.T) {
	g := onnxtext.MustParse(`g (bool flag, float[4096] x) => (float[4096] y, float[4096] z) {
		y, w = If(flag)<then_branch = a () => (p, p) { p = Neg(x) }, else_branch = b () => (q, r) { q = Identity(x) r = Abs(x) }>
		v = Exp(w) z = Add(v, w) }`, nil).Graph
	program, err := runtime.Compile(g, runtime.Options{Prepare: true})
	if err != nil {
		t.Fatal(err)
	}
	x, places := tensor.Of(slices.Repeat([]float32{2}, 4096)), map[*float32]bool{}
	for _, flag := range []bool{true, false, true, true, true, true, true, true} {
		outputs, err := program.Run(t.Context(), map[string]tensor.Value{"flag": tensor.Scalar(flag), "x": x})
		if err != nil {
			t.Fatal(err)
		}
		y, z, want := tensor.Data[float32](outputs[0].(*tensor.Tensor)), tensor.Data[float32](outputs[1].(*tensor.Tensor)), map[bool]float64{true: -2, false: 2}[flag]
		if float64(y[9]) != want || math.Abs(float64(z[9])-math.Exp(want)-want) > 1e-5 || &y[0] == &tensor.Data[float32](x)[0] {
			t.Fatalf("with %v: got %v and %v", flag, y[9], z[9])
		}
		places[&y[0]] = true
		program.Recycle(outputs)
	}
	if len(places) > 5 {
		t.Errorf("the output lay in %d places", len(places))
	}
}
