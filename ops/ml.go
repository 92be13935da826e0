package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Some operators of classical machine learning.
func init() {
	const ml = "ai.onnx.ml"
	register(
		op{domain: ml, name: "ArrayFeatureExtractor", since: 1, inputs: 2, bind: is(featureExtractorRules)},
		op{domain: ml, name: "Binarizer", since: 1, inputs: 1, bind: bindBinarizer},
		op{domain: ml, name: "LabelEncoder", since: 2, inputs: 1, bind: bindLabelEncoder},
		op{domain: ml, name: "TreeEnsemble", since: 5, inputs: 1, bind: bindTreeEnsemble},
	)
}

var featureExtractorRules = rules{
	infer: func(c *inference) {
		shape := c.ranked(0, 1, tensor.MaxRank)
		if len(shape) == 1 {
			shape = ir.ShapeOf(1, 1)
		}
		c.out[0].Shape = shape.With(len(shape)-1, c.in[1].Shape.Count())
	},
	run: func(c *call) {
		c.setOut(0, c.eval("Gather", ir.Attrs("axis", -1), c.in(0), c.in(1)).Reshape(c.outShape(0)...))
	},
}

func bindBinarizer(n node) rules {
	threshold := float64(n.float("threshold", 0))
	return rules{
		infer: sameShape,
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				for i, v := range c.doubles(0) {
					if v > threshold {
						out[i] = 1
					}
				}
			})
		},
	}
}

// labelList returns the list that a LabelEncoder has in one of the attributes that begin with prefix.
func labelList(n node, prefix string) *tensor.Tensor {
	switch {
	case n.Attr(prefix+"strings") != nil:
		return tensor.Of(required[[]string](n, prefix+"strings"))
	case n.Attr(prefix+"floats") != nil:
		return tensor.Of(required[[]float32](n, prefix+"floats"))
	case n.Attr(prefix+"int64s") != nil:
		return int64s(n.ints(prefix + "int64s")...)
	}
	return required[*tensor.Weight](n, prefix+"tensor").Load()
}

func bindLabelEncoder(n node) rules {
	keys, values, places := labelList(n, "keys_"), labelList(n, "values_"), map[string]int64{}
	if keys.Len() != values.Len() {
		failf("it has %d keys and %d values", keys.Len(), values.Len())
	}
	for i, key := range keysOf(keys) {
		places[key] = int64(i + 1)
	}
	var otherwise *tensor.Tensor
	switch dtype := values.DType(); {
	case n.Attr("default_tensor") != nil:
		otherwise = required[*tensor.Weight](n, "default_tensor").Load()
	case dtype == tensor.String:
		otherwise = tensor.Scalar(n.string("default_string", "_Unused"))
	case dtype.IsFloat():
		otherwise = tensor.FromValues(dtype, []float32{n.float("default_float", float32(math.Copysign(0, -1)))})
	default:
		otherwise = tensor.FromValues(dtype, []int{n.int("default_int64", -1)})
	}
	return rules{
		infer: func(c *inference) { c.out[0].Type = ir.Type{DType: values.DType(), Shape: c.in[0].Shape} },
		run: func(c *call) {
			found := tensor.New(tensor.Int64, c.in(0).Shape()...)
			for i, key := range keysOf(c.in(0)) {
				tensor.Data[int64](found)[i] = places[key]
			}
			c.setOut(0, c.eval("Gather", nil, c.eval("Concat", ir.Attrs("axis", 0), otherwise.Reshape(1), values), found))
		},
	}
}

// forest holds the inner nodes of a TreeEnsemble. Index 0 of next and isLeaf is the false branch.
type forest struct {
	features, missingIsTrue []int
	modes, splits           []float64
	members                 map[int][]float64
	next, isLeaf            [2][]int
}

func (n node) doubles(name string) []float64 {
	return tensor.Values[float64](required[*tensor.Weight](n, name).Load())
}

func forestOf(n node) *forest {
	const isMember = 6
	f := &forest{features: n.ints("nodes_featureids"), modes: n.doubles("nodes_modes"), splits: n.doubles("nodes_splits"), members: map[int][]float64{}}
	f.missingIsTrue = n.intsOr("nodes_missing_value_tracks_true", len(f.modes), 0)
	for i, branch := range []string{"nodes_false", "nodes_true"} {
		f.next[i], f.isLeaf[i] = required[[]int](n, branch+"nodeids"), required[[]int](n, branch+"leafs")
	}
	var rest []float64
	if slices.Contains(f.modes, isMember) {
		rest = append(n.doubles("membership_values"), math.NaN())
	}
	for i, mode := range f.modes {
		if mode == isMember {
			end := slices.IndexFunc(rest, math.IsNaN)
			f.members[i], rest = rest[:end], rest[end+1:]
		}
	}
	return f
}

func (f *forest) leaf(at int, features []float64) int {
	for range f.modes {
		x, split, branch := features[f.features[at]], f.splits[at], 0
		outcomes := [...]bool{x <= split, x < split, x >= split, x > split, x == split, x != split, slices.Contains(f.members[at], x)}
		if outcomes[int(f.modes[at])] || math.IsNaN(x) && f.missingIsTrue[at] != 0 {
			branch = 1
		}
		if f.isLeaf[branch][at] != 0 {
			return f.next[branch][at]
		}
		at = f.next[branch][at]
	}
	failf("one of its trees has a cycle")
	return 0
}

func bindTreeEnsemble(n node) rules {
	const average, sum, least, greatest = 0, 1, 2, 3
	f, roots, targets := forestOf(n), required[[]int](n, "tree_roots"), n.positive("n_targets")
	leafTargets, leafWeights := required[[]int](n, "leaf_targetids"), n.doubles("leaf_weights")
	aggregate := n.int("aggregate_function", sum)
	transform, known := map[int]string{0: "Identity", 1: "Softmax", 2: "Sigmoid"}[n.int("post_transform", 0)]
	if !known || aggregate < average || aggregate > greatest {
		failf("its post_transform or aggregate_function is not implemented")
	}
	return rules{
		infer: func(c *inference) { c.setShape(0, c.ranked(0, 2, 2)[0], ir.Const(targets)) },
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				in, width, reached := c.doubles(0), c.in(0).Shape()[1], make([]bool, len(out))
				for row := range len(out) / targets {
					for _, root := range roots {
						leaf := f.leaf(root, in[row*width:][:width])
						at, weight := row*targets+position(int64(leafTargets[leaf]), targets), leafWeights[leaf]
						switch {
						case aggregate == average:
							out[at] += weight / float64(len(roots))
						case aggregate == sum:
							out[at] += weight
						case !reached[at] || (aggregate == least) == (weight < out[at]):
							out[at], reached[at] = weight, true
						}
					}
				}
			})
			c.setOut(0, c.eval(transform, nil, c.out(0)))
		},
	}
}
