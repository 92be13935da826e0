package ml_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on tensors are among the cases of ops/testdata/onnxruntime. These tests have the rest.

func run(t *testing.T, node string, x tensor.Value) ([]tensor.Value, error) {
	const model = `<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": %d]> g (x) => (y) { %s(x) }`
	version := 3
	if strings.Contains(node, "TreeEnsemble<") {
		version = 5
	}
	bound, err := ops.Bind(onnxtext.MustParse(fmt.Sprintf(model, version, strings.Replace(node, "= ", "= ai.onnx.ml.", 1)), nil).Graph.Nodes[0])
	if err != nil {
		return nil, err
	}
	return bound.Run(&ops.Env{Context: t.Context()}, []tensor.Value{x})
}

const stump = `nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"],
	nodes_values=[0.5,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0]`

func TestValues(t *testing.T) {
	numbers := tensor.NewDict(tensor.Of([]int64{7, 1, 2}), tensor.Of([]float32{1.5, -2.5, 4}))
	texts := tensor.NewDict(tensor.Of([]int64{2, 0}), tensor.Of([]string{"1.5", "-2"}))
	for _, c := range []struct {
		node string
		x    tensor.Value
		want *tensor.Tensor
	}{
		{`y = CastMap`, numbers, tensor.Of([]float32{-2.5, 4, 1.5}, 1, 3)},
		{`y = CastMap<cast_to="TO_INT64", map_form="SPARSE", max_map=4>`, numbers, tensor.Of([]int64{0, -2, 4, 0}, 1, 4)},
		{`y = CastMap<cast_to="TO_STRING", map_form="SPARSE", max_map=2>`, numbers, tensor.Of([]string{"0.f", "-2.500000"}, 1, 2)},
		{`y = CastMap`, texts, tensor.Of([]float32{-2, 1.5}, 1, 2)},
		{`y = DictVectorizer<int64_vocabulary=[2,5,0]>`, texts, tensor.Of([]string{"1.5", "", "-2"}, 1, 3)},
		{`y = DictVectorizer<string_vocabulary=["a","c","b","z"]>`, tensor.NewDict(tensor.Of([]string{"c", "a"}), tensor.Of([]int64{8, 4})), tensor.Of([]int64{4, 8, 0, 0}, 1, 4)},

		// Where ONNX Runtime departs from the standard's text.
		{`y = LabelEncoder<keys_int64s=[1,1], values_int64s=[3,4]>`, tensor.Of([]int64{1}), tensor.Of([]int64{4})},
		{`y = TreeEnsemble<n_targets=1, post_transform=2, tree_roots=[0], nodes_featureids=[0], nodes_modes=uint8[1] {0}, nodes_splits=float[1] {0},
			nodes_truenodeids=[0], nodes_trueleafs=[1], nodes_falsenodeids=[0], nodes_falseleafs=[1], leaf_targetids=[0], leaf_weights=float[1] {0}>`,
			tensor.Of([]float32{0}, 1, 1), tensor.Of([]float32{0.5}, 1, 1)},
		{`y = LinearRegressor<coefficients=[1.0], post_transform="LOGISTIC">`, tensor.Of([]float32{0}), tensor.Of([]float32{0.5}, 1, 1)},
		{`y = TreeEnsembleRegressor<` + stump + `, n_targets=2, base_values=[1.0,2.0], target_treeids=[0], target_nodeids=[1], target_ids=[0], target_weights=[4.0]>`,
			tensor.Of([]float32{0}), tensor.Of([]float32{5, 2}, 1, 2)},
		{`y, z = TreeEnsembleClassifier<` + stump + `, classlabels_int64s=[5,7], class_treeids=[0,0,0,0], class_nodeids=[1,1,2,2], class_ids=[0,1,0,1], class_weights=[0.8,0.2,0.3,0.7]>`,
			tensor.Of([]float32{0, 1}, 2, 1), tensor.Of([]int64{5, 7})},
	} {
		if got, err := run(t, c.node, c.x); err != nil || !got[0].(*tensor.Tensor).Identical(c.want) {
			t.Errorf("%s: %v, %v; want %v", c.node, got, err, c.want)
		}
	}
}

func TestZipMap(t *testing.T) {
	got, err := run(t, `y = ZipMap<classlabels_strings=["b","a"]>`, tensor.Of([]float32{1, 2, 3, 4}, 2, 2))
	if err != nil {
		t.Fatal(err)
	}
	if m := got[0].(*tensor.Dict); !m.Keys.Identical(tensor.Of([]string{"a", "b"})) || !m.Values.Identical(tensor.Of([]float32{2, 1, 4, 3}, 2, 2)) {
		t.Errorf("it maps %v to %v", tensor.Data[string](m.Keys), tensor.Data[float32](m.Values))
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	tree := func(old, changed string) string {
		const votes = `, n_targets=1, target_treeids=[0], target_nodeids=[1], target_ids=[0], target_weights=[4.0]`
		return "y = TreeEnsembleRegressor<" + strings.Replace(stump+votes, old, changed, 1) + ">"
	}
	for node, want := range map[string]string{
		tree("truenodeids=[1", "truenodeids=[0"):             "cycle",
		tree("truenodeids=[1", "truenodeids=[9"):             "no node 9",
		tree("nodes_nodeids=[0,1,2", "nodes_nodeids=[0,1,1"): "two nodes numbered 1",
		tree("featureids=[0", "featureids=[2"):               "read 3 features",
		tree("featureids=[0,", "featureids=["):               "differ in length",
		tree("target_ids=[0", "target_ids=[1"):               "votes for number 1",
		tree("BRANCH_LEQ", "TWIG"):                           "TWIG",
		`y = LinearRegressor<coefficients=[1.0,2.0,3.0]>`:    "numbers of features",
		`y = Scaler<offset=[1.0,2.0,3.0], scale=[1.0]>`:      "number of features",
		`y = OneHotEncoder<cats_int64s=[0], zeros=0>`:        "element 1 of its input",
		`y = ZipMap<classlabels_int64s=[1]>`:                 "columns and of labels",
		`y = Imputer`:                                        "needs one of the attributes",
	} {
		if _, err := run(t, node, tensor.Of([]float32{0, 1}, 1, 2)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", node, err, want)
		}
	}
}

// The figures are what ONNX Runtime 1.32 keeps for such a node with some hundred thousand entries.
func TestListsAreCounted(t *testing.T) {
	const entries = 1000
	list := func(item string) string { return "[" + strings.Repeat(item+",", entries-1) + item + "]" }
	for node, measured := range map[string]float64{
		"LinearRegressor<coefficients=" + list("0.5") + ">":                                                         12.0,
		"OneHotEncoder<cats_int64s=" + list("1") + ">":                                                              58.6,
		"CategoryMapper<cats_int64s=" + list("1") + ", cats_strings=" + list(`"short"`) + ">":                       272.6,
		"CategoryMapper<cats_int64s=" + list("1") + ", cats_strings=" + list(`"`+strings.Repeat("x", 45)+`"`) + ">": 528.7,
	} {
		g := onnxtext.MustParse(`<ir_version: 10, opset_import: ["ai.onnx.ml": 1]> g (x) => (y) { y = ai.onnx.ml.`+node+"(x) }", nil).Graph
		kept := float64(optest.Must(ops.Infer(g, nil)).Demand(g.Nodes[0], false).Kept) / entries
		if kept < measured || kept > 1.5*measured {
			t.Errorf("%v is said to keep %v bytes an entry, and takes %v", g.Nodes[0], kept, measured)
		}
	}
}
