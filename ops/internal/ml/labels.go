package ml

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that look categories up.
func init() {
	op.Register(
		indexedLists.keeping(record("CategoryMapper", bindCategoryMapper)),
		indexedLists.keeping(record("LabelEncoder", bindLabelEncoder)),
		indexedLists.keeping(record("OneHotEncoder", bindOneHotEncoder)),
	)
}

// index finds keys in a list. Of equal ones it finds the last.
type index struct {
	dtype   tensor.DType
	texts   map[string]int
	numbers map[int64]int
	length  int
}

func indexOf(keys *tensor.Tensor) index {
	if keys.DType() == tensor.String {
		return index{keys.DType(), placesOf(tensor.Data[string](keys)), nil, keys.Len()}
	}
	return index{keys.DType(), nil, placesOf(numberKeys(keys)), keys.Len()}
}

// numberKeys are equal where the numbers are, or are both NaN.
func numberKeys(t *tensor.Tensor) []int64 {
	if !t.DType().IsFloat() {
		return tensor.Values[int64](t)
	}
	keys := make([]int64, t.Len())
	for i, v := range tensor.Values[float64](t) {
		keys[i] = int64(math.Float64bits(op.Either(math.IsNaN(v), math.NaN(), v+0))) // -0 + 0 is 0
	}
	return keys
}

func placesOf[K comparable](keys []K) map[K]int {
	places := make(map[K]int, len(keys))
	for i, key := range keys {
		places[key] = i
	}
	return places
}

// find returns the position of each key, or the length of the list if it is not there.
func (x index) find(c *op.Call, keys *tensor.Tensor) *tensor.Tensor {
	op.MustMatch(x.dtype, keys.DType())
	found := c.NewTensor(tensor.Int64, keys.Shape()...)
	if x.dtype == tensor.String {
		lookUp(c, tensor.Data[int64](found), x.texts, tensor.Data[string](keys), x.length)
	} else {
		lookUp(c, tensor.Data[int64](found), x.numbers, numberKeys(keys), x.length)
	}
	return found
}

func lookUp[K comparable](c *op.Call, found []int64, places map[K]int, keys []K, otherwise int) {
	const cost = 16 // of a lookup, in arithmetic on elements
	c.Pool.For(len(keys), op.RowGrain(cost), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			place, ok := places[keys[i]]
			found[i] = int64(op.Either(ok, place, otherwise))
		}
	})
}

// appended returns a list with one more element.
func appended(list, last *tensor.Tensor) *tensor.Tensor {
	if op.MustMatch(list.DType(), last.DType()); last.Len() != 1 {
		op.Failf("its default must be one element, not %v", last)
	}
	if list.DType() == tensor.String {
		return tensor.Of(slices.Concat(tensor.Data[string](list), tensor.Data[string](last)))
	}
	longer := tensor.New(list.DType(), list.Len()+1)
	copy(longer.Bytes()[copy(longer.Bytes(), list.Bytes()):], last.Bytes())
	return longer
}

// encoder turns keys into values.
type encoder struct {
	keys   index
	values *tensor.Tensor // and last, that of any other key
}

func encoderOf(n op.Node, keys, values *tensor.Tensor) encoder {
	sameLengths("keys and values", keys.Len(), values.Len())
	otherwise := optionalList(n, "default_tensor")
	text, fraction, whole := n.Text("default_string", "_Unused"), n.Float("default_float", float32(math.Copysign(0, -1))), n.Int("default_int64", -1)
	switch dtype := values.DType(); {
	case otherwise != nil:
	case dtype == tensor.String:
		otherwise = tensor.Scalar(text)
	case dtype.IsFloat():
		otherwise = tensor.FromValues(dtype, []float32{fraction})
	default:
		otherwise = tensor.FromValues(dtype, []int{whole})
	}
	return encoder{indexOf(keys), appended(values, otherwise)}
}

// encoderRules returns the rules of a node whose input's type chooses its encoder. That is nil if it cannot tell yet.
func encoderRules(choose func(input tensor.DType) *encoder) op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			if c.Out[0].Shape = c.In[0].Shape; choose(c.In[0].DType) != nil {
				c.SetDType(0, choose(c.In[0].DType).values.DType())
			}
		},
		Run: func(c *op.Call) {
			e := choose(c.In(0).DType())
			c.SetOut(0, c.Eval("Gather", nil, e.values, e.keys.find(c, c.In(0))))
		},
		Factors: op.ElementwiseFactors,
	}
}

// bothWays turns strings into their integers, or integers into their strings.
func bothWays(n op.Node, strings, integers *tensor.Tensor) op.Rules {
	forward, backward := encoderOf(n, strings, integers), encoderOf(n, integers, strings)
	return encoderRules(func(input tensor.DType) *encoder {
		if input == tensor.Undefined {
			return nil
		}
		return op.Either(input == tensor.String, &forward, &backward)
	})
}

func bindCategoryMapper(n op.Node) op.Rules {
	return bothWays(n, listOf(n, "cats_strings"), listOf(n, "cats_int64s"))
}

func bindLabelEncoder(n op.Node) op.Rules {
	if n.Opset < 2 {
		classes := listOf(n, "classes_strings")
		return bothWays(n, classes, op.Positions(0, classes.Shape()))
	}
	list := func(of string) *tensor.Tensor {
		return listOf(n, of+"_strings", of+"_floats", of+"_int64s", of+"_tensor")
	}
	e := encoderOf(n, list("keys"), list("values"))
	return encoderRules(func(tensor.DType) *encoder { return &e })
}

func bindOneHotEncoder(n op.Node) op.Rules {
	categories, lenient := indexOf(listOf(n, "cats_strings", "cats_int64s")), n.Flag("zeros", true)
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetDType(0, tensor.Float32)
			c.Out[0].Shape = slices.Concat(c.Shape(0), ir.ShapeOf(categories.length))
		},
		Run: func(c *op.Call) {
			x, out := c.In(0), op.Floats(c.Out(0))
			if x.DType() != tensor.String {
				x = c.Convert(x, tensor.Int64)
			}
			clear(out)
			for i, place := range tensor.Values[int](categories.find(c, x)) {
				if place < categories.length {
					out[i*categories.length+place] = 1
				} else if !lenient {
					op.Failf("element %d of its input is none of its categories, and its attribute zeros is 0", i)
				}
			}
		},
		Factors: func(c *op.Inference) []op.Factor { return op.FactorsBeside(c) },
	}
}
