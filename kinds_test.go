package onnxsplit_test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// kind is a model with a feature that breaks splitters. Its graph is three equal layers, x -> a,
// b -> c -> y, with middle between a and b.
type kind struct {
	middle, inputs, outputs, functions string
	irVersion, opset                   int
	weights                            onnxtext.Weights // besides w0, w1 and w2
	edit                               func(m *ir.Model)

	// fullest is the most that one of three devices may hold, as a share of the weights; by default 0.55.
	fullest float64
	check   func(t *testing.T, m *folder.Manifest, stages []*ir.Model)
}

const width = 64

func (k kind) model() *ir.Model {
	weights := onnxtext.Weights{}
	for i := range 3 {
		weights[fmt.Sprint("w", i)] = onnxtext.Random(i, width, width)
	}
	maps.Copy(weights, k.weights)
	m := onnxtext.MustParse(fmt.Sprintf(`<ir_version: %d, opset_import: ["": %d, "local": 1, "vendor": 1]>
		g (float[N,64] x %s) => (float[N,64] y %s) { a = MatMul(x, w0) %s c = MatMul(b, w1) y = MatMul(c, w2) } %s`,
		cmp.Or(k.irVersion, 8), cmp.Or(k.opset, 17), k.inputs, k.outputs, cmp.Or(k.middle, "b = Relu(a)"), k.functions), weights)
	if k.edit != nil {
		k.edit(m)
	}
	return m
}

var extra = onnxtext.Weights{"w3": onnxtext.Random(3, width, width)}

// inConstant moves an initializer of the main graph into a Constant node at the start of g.
func inConstant(m *ir.Model, name string, g *ir.Graph, attribute string) {
	at := slices.IndexFunc(m.Graph.Initializers, func(v *ir.Value) bool { return v.Name == name })
	v, nodes := m.Graph.Initializers[at], g.Nodes
	m.Graph.Initializers, g.Nodes = slices.Delete(m.Graph.Initializers, at, at+1), nil
	constant := g.NewValue(name)
	g.Add(&ir.Node{Op: "Constant", Opset: m.Opset(""), Attrs: ir.Attrs(attribute, v.Weight)}, nil, []*ir.Value{constant})
	g.Nodes = append(g.Nodes, nodes...)
	v.ReplaceUses(constant)
}

// holding gives the first function the weight w3 as a constant, in the place of its last input.
func holding(m *ir.Model) {
	body := m.Functions[0].Body
	inConstant(m, "w3", body, "value")
	last := len(body.Inputs) - 1
	body.Inputs[last].ReplaceUses(body.Nodes[0].Output(0))
	body.Inputs = body.Inputs[:last]
}

func sparseOf(w *tensor.Weight) *tensor.Weight {
	positions := make([]int64, w.Len())
	for i := range positions {
		positions[i] = int64(i)
	}
	sparse, _ := tensor.Sparse(w.Shape(), w.Reshape(w.Len()), tensor.Constant(tensor.Of(positions)))
	return sparse
}

// stagesWith counts the stages that have an operator.
func stagesWith(stages []*ir.Model, op string) (count int) {
	for _, s := range stages {
		if slices.ContainsFunc(s.Graph.Nodes, func(n *ir.Node) bool { return n.Op == op }) {
			count++
		}
	}
	return count
}

// scoresByClass is the type of a classifier's ZipMap.
var scoresByClass = ir.Type{Kind: ir.Sequence, Elem: &ir.Type{Kind: ir.Map, DType: tensor.Int64, Elem: new(ir.TensorType(tensor.Float32))}}

const layerFunction = `<domain: "local", opset_import: ["": %d]> Layer (p, w) => (q) { r = MatMul(p, w) q = %s(r) }`

var kinds = map[string]kind{
	"captures at depth, with names used again": {inputs: ", bool p", weights: extra, middle: `b = If(p) <
		then_branch = g () => (float[N,64] o) { o = If(p) <
			then_branch = g () => (float[N,64] c) { c = MatMul(a, w3) }, else_branch = g () => (float[N,64] c) { c = Neg(x) }> },
		else_branch = g () => (float[N,64] o) { o = Mul(a, x) }>`},
	"a constant in a loop": {weights: onnxtext.Weights{"w3": extra["w3"], "n": tensor.Scalar(int64(2))},
		middle: `b = Loop(n, "", a) <body = g (int64 i, bool go, float[N,64] s) => (bool on, float[N,64] u) { on = Identity(go) u = MatMul(s, w3) }>`,
		edit:   func(m *ir.Model) { inConstant(m, "w3", m.Graph.Nodes[1].Attr("body").(*ir.Graph), "value") }},
	"a vendor operator without types": {middle: "b = vendor.Magic(a)"},
	"a vendor operator in the default domain": {middle: "b = Magic<level=3>(a)", check: func(t *testing.T, _ *folder.Manifest, stages []*ir.Model) {
		if stagesWith(stages, "Magic") != 1 {
			t.Error("it was not carried through")
		}
	}},
	"a rank that cannot be known": {weights: extra, fullest: 0.51, middle: `u = vendor.Magic(a) v = MatMul(a, w3) w = vendor.Other(u, v) b = Add(w, a)`},
	"nested functions with attributes": {middle: "b = local.Outer<slope=0.5>(a)", functions: `
		<domain: "local", opset_import: ["": 17, "local": 1]> Outer <slope> (p) => (q) { r = local.Inner<slope:float=@slope>(p) q = Add(r, p) }
		<domain: "local", opset_import: ["": 17]> Inner <slope> (p) => (q) { q = LeakyRelu<alpha:float=@slope>(p) }`,
		check: func(t *testing.T, _ *folder.Manifest, stages []*ir.Model) {
			for _, s := range stages {
				if want := 2 * stagesWith([]*ir.Model{s}, "Outer"); len(s.Functions) != want {
					t.Errorf("%s has %d functions, want %d", s.Graph.Name, len(s.Functions), want)
				}
			}
		}},
	"a function that is given a large weight": {middle: "h = MatMul(a, wide) b = local.Layer(h, tall)", functions: fmt.Sprintf(layerFunction, 16, "Tanh"),
		weights: onnxtext.Weights{"wide": onnxtext.Random(4, width, 1024), "tall": onnxtext.Random(5, 1024, width)}, fullest: 0.4},
	"a function that holds a weight, called twice": {middle: "h = local.Layer(a) b = local.Layer(h)", weights: extra,
		functions: fmt.Sprintf(layerFunction, 17, "Tanh"), edit: holding},
	"a function whose opset gives it another meaning": {middle: "b = local.Layer(a)", weights: extra,
		functions: fmt.Sprintf(layerFunction, 12, "Softmax"), edit: holding,
		check: func(t *testing.T, m *folder.Manifest, stages []*ir.Model) {
			if stagesWith(stages, "Layer") != 1 || !slices.ContainsFunc(m.Declined, func(d folder.Declined) bool { return strings.Contains(d.Reason, "opset") }) {
				t.Errorf("the call was opened, or no reason given: %v", m.Declined)
			}
		}},
	"weights in Constant nodes": {edit: func(m *ir.Model) {
		for _, name := range []string{"w0", "w1", "w2"} {
			inConstant(m, name, m.Graph, "value")
		}
	}},
	"sparse initializers and constants": {edit: func(m *ir.Model) {
		for _, v := range m.Graph.Initializers {
			v.Weight = sparseOf(v.Weight)
		}
		inConstant(m, "w1", m.Graph, "sparse_value")
	}, check: func(t *testing.T, _ *folder.Manifest, stages []*ir.Model) {
		for _, s := range stages { // the checker refuses the one, and ONNX Runtime returns the other as sparse
			for v := range s.Graph.Values() {
				if w := v.Constant(); w != nil && w.IsSparse() && (v.Weight != nil || slices.Contains(s.Graph.Outputs, v)) {
					t.Errorf("%s has %q as a sparse initializer or output", s.Graph.Name, v.Name)
				}
			}
		}
	}},
	"a weight shared through Identity and Transpose": {middle: "i = Identity(w0) t = Transpose(i) b = MatMul(a, t)"},
	"a quantized weight": {middle: "w = DequantizeLinear(q, s) b = MatMul(a, w)",
		weights: onnxtext.Weights{"q": tensor.FromValues(tensor.Int8, slices.Repeat([]int{3, -1, 4, 1, -5, 9, 2, -6}, 512), width, width), "s": tensor.Scalar(float32(0.01))}},
	"omitted inputs and outputs":               {middle: `d = Clip(a, "", top) b, "" = Dropout(d)`, weights: onnxtext.Weights{"top": tensor.Scalar(float32(0.1))}},
	"names like those that are made up":        {middle: `[n] "a/part0" = Relu(a) [n] "w1/part0" = Neg("a/part0") ["c/part0"] const = Neg("w1/part0") b = Relu(const)`},
	"outputs that are inputs, weights or cuts": {inputs: ", float[2] unused", outputs: ", float[N,64] b, float[N,64] x, float[3] k", weights: onnxtext.Weights{"k": onnxtext.Random(0, 3)}},
	"a sequence and an optional that are held": {middle: `s = SequenceConstruct(a, x) o = Optional(a) h = MatMul(a, w3)
		all = SequenceInsert(s, h) last = SequenceAt(all, end) first = OptionalGetElement(o) b = Add(last, first)`,
		weights: onnxtext.Weights{"w3": extra["w3"], "end": tensor.Scalar(int64(-1))}},
	"a sequence of maps": {middle: "b = Relu(a) m = vendor.Zip(a) z = vendor.Join(m, y)", outputs: ", z, m",
		edit: func(m *ir.Model) {
			m.Graph.Outputs[1].Declare(ir.TensorType(tensor.Float32, ir.Const(1)))
			m.Graph.Outputs[2].Declare(scoresByClass)
		}, check: func(t *testing.T, _ *folder.Manifest, stages []*ir.Model) {
			for _, s := range stages {
				for _, v := range slices.Concat(s.Graph.Inputs, s.Graph.Outputs) {
					if v.Name == "m" && v.Type.String() != scoresByClass.String() {
						t.Errorf("%s declares it as %v", s.Graph.Name, v.Type)
					}
				}
			}
		}},
	"a very deep graph": {middle: func() string {
		var chain strings.Builder
		for i := range 5000 {
			fmt.Fprintf(&chain, "n%d = Neg(n%d) ", i+1, i)
		}
		return "n0 = Relu(a) " + chain.String() + "b = Relu(n5000)"
	}()},
	"a random value that two devices read": {middle: "r = RandomUniform<shape=[64]>() b = Add(a, r) late = MatMul(b, w2) z = Sub(late, r)", outputs: ", float[N,64] z",
		check: func(t *testing.T, _ *folder.Manifest, stages []*ir.Model) {
			if count := stagesWith(stages, "RandomUniform"); count != 1 {
				t.Errorf("it is drawn in %d stages", count)
			}
		}},
	"a shape that depends on data": {middle: "m = ReduceMax<axes=[1], keepdims=0>(a) keep = Greater(m, low) b = Compress<axis=0>(a, keep)",
		weights: onnxtext.Weights{"low": tensor.Scalar(float32(0))},
		check: func(t *testing.T, m *folder.Manifest, _ []*ir.Model) {
			if len(m.Plan.Assumed) == 0 {
				t.Error("the manifest does not say what size was assumed")
			}
		}},
	"IR 3": {irVersion: 3, opset: 7},
}

func TestEveryKindOfModelSpreads(t *testing.T) {
	for name, k := range kinds {
		for _, passes := range []string{"auto", "split-gather,split-matmul,split-conv,block-sparse,split-reduce"} {
			t.Run(name+"/"+passes[:4], func(t *testing.T) {
				path, dir := filepath.Join(t.TempDir(), "model.onnx"), t.TempDir()
				must(t, onnxio.Save(t.Context(), k.model(), path))
				source := load(t, path)
				m, err := onnxsplit.Split(t.Context(), path, dir, onnxsplit.SplitOptions{Devices: 3, Passes: passes})
				must(t, err)
				whole := load(t, dir, m.Model)
				want := fmt.Sprint(source.IRVersion, folder.Ports(source.Graph.Required()), folder.Ports(source.Graph.Outputs))
				if got := fmt.Sprint(whole.IRVersion, m.Inputs, m.Outputs); got != want {
					t.Errorf("the interface is %s, want %s", got, want)
				}
				var stages []*ir.Model
				for _, s := range m.Stages {
					stages = append(stages, load(t, dir, s.File))
				}
				checkSpread(t, source, m, cmp.Or(k.fullest, 0.55))
				if k.check != nil {
					k.check(t, m, stages)
				}
			})
		}
	}
}

// checkSpread checks that each weight counts once, and that no device has too many of them.
func checkSpread(t *testing.T, source *ir.Model, m *folder.Manifest, fullest float64) {
	t.Helper()
	graphs, stored, dense := []*ir.Graph{source.Graph}, 0, 0
	for _, f := range source.Functions {
		graphs = append(graphs, f.Body)
	}
	for _, g := range graphs {
		for w := range g.Weights() {
			stored, dense = stored+w.Size(), dense+w.DType().StoredBytes(w.Len())
		}
	}
	total := 0
	for _, d := range m.Devices {
		if total += d.WeightBytes; float64(d.WeightBytes) > fullest*float64(stored) {
			t.Errorf("device %d holds %d of %d bytes", d.ID, d.WeightBytes, stored)
		}
	}
	if total < dense || total > stored*11/10 {
		t.Errorf("the devices hold %d bytes, and the source %d", total, stored)
	}
}

func load(t *testing.T, path ...string) *ir.Model {
	t.Helper()
	m, err := onnxio.Load(filepath.Join(path...))
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

func TestAWeightThatIsAnInputIsSplitOnlyIfFrozen(t *testing.T) {
	model := kind{inputs: ", float[64,64] w0, float[64,64] w1, float[64,64] w2"}.model()
	for _, freeze := range []bool{false, true} {
		m, err := onnxsplit.SplitModel(t.Context(), model, t.TempDir(), onnxsplit.SplitOptions{Devices: 2, Passes: "split-matmul", Freeze: freeze})
		must(t, err)
		if offered := len(m.Declined) > 0 && strings.Contains(m.Declined[0].Reason, "--freeze"); offered == freeze || len(m.Shards) > 0 != freeze {
			t.Errorf("with Freeze %v: %d shards, declined %v", freeze, len(m.Shards), m.Declined)
		}
	}
}

func TestCutsBetweenQuantizedLayersPassTheIntegers(t *testing.T) {
	layers, weights := "", onnxtext.Weights{"s": tensor.Scalar(float32(0.05))}
	for i := range 3 {
		layers += fmt.Sprintf("q%[1]d = QuantizeLinear(x%[1]d, s) d%[1]d = DequantizeLinear(q%[1]d, s) x%[2]d = MatMul(d%[1]d, w%[1]d) ", i, i+1)
		weights[fmt.Sprint("w", i)] = onnxtext.Random(i, width, width)
	}
	model := onnxtext.MustParse("g (float[8,64] x0) => (float[8,64] x3) { "+layers+"}", weights)
	m, err := onnxsplit.SplitModel(t.Context(), model, t.TempDir(), onnxsplit.SplitOptions{Devices: 3, Passes: "none"})
	must(t, err)
	checkSpread(t, model, m, 0.34)
	for _, s := range m.Stages {
		for _, port := range s.Outputs {
			if port.Name != "x3" && !strings.HasPrefix(port.Name, "q") {
				t.Errorf("%s passes on %s, which is not quantized", s.File, port.Name)
			}
		}
	}
}

func TestAnUnknownRankIsGivenAsTheReason(t *testing.T) {
	m, err := onnxsplit.SplitModel(t.Context(), kind{middle: "u = vendor.Magic(a) v = MatMul(u, w3) b = vendor.Other(v)", weights: extra}.model(), "",
		onnxsplit.SplitOptions{Devices: 2, Passes: "split-matmul", DryRun: true})
	must(t, err)
	if !slices.ContainsFunc(m.Declined, func(d folder.Declined) bool { return strings.Contains(d.Reason, "the rank of u is unknown") }) {
		t.Errorf("declined: %v", m.Declined)
	}
}

// twoSumsALayer splits a transformer as Megatron does.
func twoSumsALayer(t *testing.T, model *ir.Model, layers int) {
	t.Helper()
	m, err := onnxsplit.SplitModel(t.Context(), model, "", onnxsplit.SplitOptions{Devices: 4, Passes: "split-matmul", DryRun: true})
	must(t, err)
	if len(m.Reductions) != 2*layers {
		t.Errorf("%d layers take %d sums: %v", layers, len(m.Reductions), m.Reductions)
	}
}

func TestATransformerCostsTwoSumsALayer(t *testing.T) { twoSumsALayer(t, example(t, "transformer"), 3) }

func TestBERTCostsTwoSumsALayer(t *testing.T) {
	zoo := os.Getenv("ONNXSPLIT_ZOO")
	if zoo == "" {
		t.Skip("ONNXSPLIT_ZOO does not name a folder with bert-base/model.onnx")
	}
	twoSumsALayer(t, load(t, zoo, "bert-base", "model.onnx"), 12)
}

func TestAProfileCostsTheNodesOfAnOpenedCall(t *testing.T) {
	dir := t.TempDir()
	path, costs := filepath.Join(dir, "model.onnx"), filepath.Join(dir, "costs.json")
	must(t, onnxio.Save(t.Context(), kinds["a function that is given a large weight"].model(), path))
	inputs := []string{writeFeed(t, filepath.Join(dir, "x.npz"), onnxsplit.Feed{"x": onnxtext.Random(0, 2, width)})}
	_, err := onnxsplit.Run(t.Context(), path, onnxsplit.RunOptions{Inputs: inputs, Profile: costs})
	must(t, err)
	_, err = onnxsplit.Split(t.Context(), path, "", onnxsplit.SplitOptions{Devices: 2, Goal: "throughput", Costs: costs, DryRun: true})
	must(t, err)
}
