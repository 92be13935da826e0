package onnxio_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// refused wants one line with all the given parts.
func refused(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") ||
		slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("got %v, want one line with %q", err, parts)
	}
}

func writeFile(t *testing.T, path string, data []byte) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o777))
	check(t, os.WriteFile(path, data, 0o666))
	return path
}

// withGraph returns a model's file, given its graph's fields in protobuf's text format.
func withGraph(fields string) []byte {
	var p pb.ModelProto
	if err := prototext.Unmarshal([]byte(`ir_version: 8 opset_import {version: 17} graph {`+fields+`}`), &p); err != nil {
		panic(err)
	}
	return must(proto.Marshal(&p))
}

// everything returns a model that uses each part of the format, with unknown fields throughout.
func everything(t testing.TB) []byte {
	var p pb.ModelProto
	check(t, prototext.Unmarshal(must(os.ReadFile("testdata/everything.txtpb")), &p))
	check(t, protorange.Range(p.ProtoReflect(), func(path protopath.Values) error {
		m, ok := path.Index(-1).Value.Interface().(protoreflect.Message)
		if ok && m.Descriptor().Name() != "StringStringEntryProto" {
			m.SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 999, protowire.BytesType), "future"))
		}
		return nil
	}))
	return must(proto.Marshal(&p))
}

func sameMessage(a, b []byte) bool {
	var x, y pb.ModelProto
	return proto.Unmarshal(a, &x) == nil && proto.Unmarshal(b, &y) == nil && proto.Equal(&x, &y)
}

func TestNothingIsLost(t *testing.T) {
	for name, data := range map[string][]byte{
		"everything": everything(t),
		"IR 3":       onnxtext.Bytes(`<ir_version: 3> g (float[2] w = {1, 2}, float[2] x) => (float[2] y) { y = Add(x, w) }`, nil),
	} {
		if saved := must(onnxio.Marshal(must(onnxio.Parse(data)))); !sameMessage(data, saved) {
			t.Errorf("%s changed", name)
		}
	}
}

// TestOutsideModels saves again each model under the folder in ONNXSPLIT_MODELS.
func TestOutsideModels(t *testing.T) {
	root := os.Getenv("ONNXSPLIT_MODELS")
	if root == "" {
		t.Skip("set ONNXSPLIT_MODELS to a folder of .onnx files")
	}
	check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) != ".onnx" {
			return err
		}
		t.Run(path[len(root):], func(t *testing.T) {
			m, err := onnxio.Load(path)
			check(t, err)
			defer m.Close()
			check(t, m.Graph.Verify())
			if len(m.Files) > 1 {
				t.Skip("loaded, but external data is laid out anew")
			}
			if !sameMessage(m.Files[0].Bytes(), must(onnxio.Marshal(m))) {
				t.Error("changed")
			}
		})
		return nil
	}))
}

func TestTypedFields(t *testing.T) {
	want := map[string]string{
		"float": "[1.5 -2]", "double": "[0.25]", "half": "[1 -2]", "int8": "[-128 5]", "int4": "[1 -1 7]", "uint2": "[0 1 2 3 1]",
		"bool": "[1 0]", "int64": "[-3]", "uint32": "[4.294967295e+09]", "empty": "[]", "raw": "[1]", "sparse": "[0 5 0 6]",
		"float6": "[1 -7.5 0.125 3 -1]",
	}
	for _, v := range must(onnxio.Parse(everything(t))).Graph.Initializers {
		if values, ok := want[v.Name]; ok && fmt.Sprint(tensor.Values[float64](v.Weight.Load())) == values {
			delete(want, v.Name)
		}
	}
	if len(want) > 0 {
		t.Errorf("not read as %v", want)
	}
}

func TestIR3ListsNewInitializersAsInputs(t *testing.T) {
	m := onnxtext.MustParse(`<ir_version: 3> g (float x) => (float x) {}`, nil)
	ir.NewBuilder(m.Graph, 8).Ints(1, 2)
	if g := must(onnxio.Parse(must(onnxio.Marshal(m)))).Graph; len(g.Inputs) != 2 || g.Inputs[1].Type.String() != "int64[2]" {
		t.Errorf("inputs %v", g.Inputs)
	}
}

func TestSubgraphThatReturnsAnOuterValue(t *testing.T) {
	m := onnxtext.MustParse(`g (float x) => (float x_2) { x_2 = If(x) <then_branch = g () => (float x) {}> }`, nil)
	out := m.Graph.Nodes[0].Attr("then_branch").(*ir.Graph).Outputs[0]
	if out.Name != "x_3" || !out.Producer().Is("Identity") || out.Producer().Input(0) != m.Graph.Inputs[0] {
		t.Errorf("it returns %q of %v", out.Name, out.Producer())
	}
}

func nestedIfs(depth int) []byte {
	return onnxtext.Bytes("g (bool c) => (y) {"+strings.Repeat("y = If(c) <then_branch = g () => (y) {", depth)+
		"y = Not(c)"+strings.Repeat("}>", depth)+"}", nil)
}

// calls returns a model of functions that each call the next so many times.
func calls(depth, times int) []byte {
	text := "g (x) => (y0) { y0 = f.F0(x) }"
	for i := range depth {
		text += fmt.Sprintf(`<domain: "f"> F%d (x) => (y0) {`, i)
		for k := range times {
			text += fmt.Sprintf(" y%d = f.F%d(x)", k, i+1)
		}
		text += "}"
	}
	return onnxtext.Bytes(text, nil)
}

func TestNestingWithinTheLimits(t *testing.T) {
	for _, data := range [][]byte{nestedIfs(100), calls(100, 1), calls(18, 2)} {
		check(t, must(onnxio.Parse(data)).Graph.Verify())
	}
}

func TestBadModels(t *testing.T) {
	text := func(s string) string { return string(onnxtext.Bytes(s, nil)) }
	graph := func(s string) string { return string(withGraph(s)) }
	for _, c := range []struct{ data, want string }{
		{"", "is empty"},
		{"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"},
		{"PK\x03\x04\x00\x00", "torch.onnx.export"},
		{"\x80\x02\x8a\x0a", "torch.onnx.export"},
		{"\x80\x05\x95", "torch.onnx.export"},
		{"\x02\x00\x00\x00\x00\x00\x00\x00{}", "safetensors"},
		{"\x14\x00\x00\x00ORTM", ".ort format"},
		{"GGUF\x03\x00\x00\x00", "GGUF"},
		{"<!DOCTYPE html>", "web page"},
		{"hello", "not an ONNX model"},
		{string(everything(t)[:500]), "truncated"},
		{"\x08\x08\x3a\x08\x2a\x06\x0a\x01\x80\x00\x10\x01", "damaged"}, // a packed list ends inside a number
		{string(nestedIfs(110)), "limit of 320"},
		{string(calls(101, 1)), "limit of 100"},
		{string(calls(60, 2)), "limit of 1000000 nodes"},
		{text(`g (x) => (x) {} <domain: "f"> F (x) => (y) { y = f.F(x) }`), `"F" calls itself`},
		{text(`g (x) => (y) { y = Neg(a) a = Add(x, b) b = Neg(a) }`), `cycle: Add node "a"`},
		{text(`g (x) => (y) { y = If(x) <then_branch = g () => (r) { r = Neg(y) }> }`), "cycle"},
		{text(`g (x) => (y) { y = Neg("z\n") }`), `Neg node "y"`},
		{text(`g (x) => (y) {}`), `nothing defines the output "y"`},
		{text(`g (x) => (x) { x = Neg(x) }`), `"x" is defined more than once`},
		{text(`g (float[4294967296,N,4294967296] x) => (x) {}`), `input "x": shape`},
		{graph(`input {name: ""}`), "no name"},
		{graph(`node {op_type: "A\nB" input: "z"}`), `operator "A\nB"`},
		{graph(`initializer {name: "w" data_type: 1 dims: [4294967296, 4294967296]}`), "too many elements"},
		{graph(`initializer {name: "w" data_type: 1 dims: -1}`), "negative"},
		{graph(`initializer {name: "w" data_type: 1 dims: 1000000000000 raw_data: "1234"}`), `tensor "w": float32[1000000000000] needs`},
		{graph(`initializer {name: "w" data_type: 8 dims: 1000000000000}`), "strings"},
		{graph(`initializer {name: "w" data_type: 99}`), "number 99"},
	} {
		path := writeFile(t, filepath.Join(t.TempDir(), "m.onnx"), []byte(c.data))
		_, err := onnxio.Load(path)
		refused(t, err, path, c.want, "; ") // a remedy follows the semicolon
	}
	_, err := onnxio.Load(t.TempDir())
	refused(t, err, "not a regular file")
}

func TestTestData(t *testing.T) {
	g := onnxtext.MustParse(`g (int4[3] a, seq(float[]) b, optional(float[]) c, optional(string[]) d) => () {}`, nil).Graph
	nibbles, item, text := tensor.FromValues(tensor.Int4, []int{-8, 7, 1}, 3), onnxtext.Random(1, 2, 2), tensor.Scalar("é")
	folder := t.TempDir()
	values := []tensor.Value{nibbles, &tensor.Sequence{DType: tensor.Float32, Items: []*tensor.Tensor{item}}, tensor.None{}, text}
	check(t, onnxio.WriteTestData(folder, "input", g.Inputs, values))
	got := must(onnxio.ReadTestData(folder, "input", g.Inputs))
	if !got[0].Value.(*tensor.Tensor).Identical(nibbles) || !got[1].Value.(*tensor.Sequence).Items[0].Identical(item) ||
		got[2] != (onnxio.Named{Name: "c", Value: tensor.None{}}) || !got[3].Value.(*tensor.Tensor).Identical(text) {
		t.Errorf("got %v", got)
	}
}

// FuzzParse wants whatever loads to be whole, readable, and the same after it is saved again.
func FuzzParse(f *testing.F) {
	for _, seed := range [][]byte{everything(f), nestedIfs(2), calls(2, 2)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := onnxio.Parse(data)
		if err != nil {
			refused(t, err)
			return
		}
		check(t, m.Graph.Verify())
		for w := range m.Graph.Weights() {
			if w.Fingerprint(); w.Len() < 1<<16 && !w.Identical(tensor.Constant(w.Load())) {
				t.Errorf("%v differs from its elements", w)
			}
		}
		saved := must(onnxio.Marshal(m))
		if again := must(onnxio.Marshal(must(onnxio.Parse(saved)))); string(again) != string(saved) {
			t.Error("a second save differs")
		}
		g := m.Graph.Clone()
		g.LiftConstants()
		g.Prune()
		g.MakeNamesUnique()
		check(t, g.Verify())
	})
}
