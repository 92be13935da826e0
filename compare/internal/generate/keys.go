package generate

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// vocabulary is the keys that a graph's nodes look up. No key drawn at random would be among them.
type vocabulary struct {
	words   []string
	numbers []int
}

func vocabularyOf(g *ir.Graph) vocabulary {
	v := vocabulary{words: Words(g)}
	for n := range g.AllNodes() {
		v.numbers = append(v.numbers, Keys(n)...)
	}
	return v
}

// Words returns the texts that the nodes of g look up or hold.
func Words(g *ir.Graph) (words []string) {
	for n := range g.AllNodes() {
		for _, name := range []string{"cats_strings", "classes_strings", "keys_strings", "pool_strings", "stopwords", "string_vocabulary"} {
			words = append(words, ir.AttrOr[[]string](n, name, nil)...)
		}
		for _, w := range constantsOf(n) {
			if w.DType() == tensor.String {
				words = append(words, tensor.Data[string](w.Load())...)
			}
		}
	}
	return words
}

// Keys returns the integers that a node looks up.
func Keys(n *ir.Node) (keys []int) {
	for _, name := range []string{"cats_int64s", "int64_vocabulary", "keys_int64s", "pool_int64s"} {
		keys = append(keys, ir.AttrOr[[]int](n, name, nil)...)
	}
	if w := ir.AttrOr[*tensor.Weight](n, "keys_tensor", nil); w != nil && w.DType().IsInt() {
		keys = append(keys, tensor.Values[int](w.Load())...)
	}
	return keys
}

// constantsOf returns the weights among the operands and attributes of a node.
func constantsOf(n *ir.Node) (weights []*tensor.Weight) {
	for _, v := range n.Inputs() {
		if w := v.Constant(); w != nil {
			weights = append(weights, w)
		}
	}
	for _, a := range n.Attrs {
		weights = append(weights, a.Tensors()...)
	}
	return weights
}

// dictionary draws a map. The first set has every known key, and later ones leave some out.
func (d *drawer) dictionary(name string, t ir.Type) tensor.Value {
	if t.Elem.Kind != ir.Tensor || !t.Elem.DType.Valid() {
		return nil
	}
	var keys *tensor.Tensor
	switch t.DType {
	case tensor.String:
		keys = tensor.Of(someKeys(d, d.words, "a", "b", "c"))
	case tensor.Int64:
		numbers := someKeys(d, d.numbers, 0, 1, 2)
		keys = tensor.FromValues(tensor.Int64, numbers, len(numbers))
	default:
		return nil
	}
	return tensor.NewDict(keys, d.tensor(name, t.Elem.DType, keys.Shape()))
}

func someKeys[K any](d *drawer, known []K, otherwise ...K) []K {
	if len(known) == 0 {
		return otherwise
	}
	return slices.DeleteFunc(slices.Clone(known), func(K) bool { return d.Sample > 0 && d.IntN(4) == 0 })
}
