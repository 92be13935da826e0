package ops

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Deduce declares the element types and ranks that inference loses at an operator that is not Known,
// where they follow from what comes after it: the input of a last layer has the rank of the model's
// output. It guesses nothing. Values that it declares can pass between stages.
func Deduce(g *ir.Graph) {
	lacking := false
	for n := range g.AllNodes() {
		lacking = lacking || !Known(n)
	}
	if !lacking {
		return
	}
	facts, err := Infer(g, nil)
	if err != nil {
		return // the caller meets it too
	}
	d := deduction{}
	for v := range g.Values() {
		fact := facts.Of(v)
		if d[v] = (&bounds{fact.DType, 0, tensor.MaxRank}); fact.Shape != nil {
			d[v].least, d[v].most = len(fact.Shape), len(fact.Shape)
		}
	}
	for range 2 { // what is found backwards may tell of later values, and the other way round
		for _, n := range g.Nodes {
			d.relate(n)
		}
		for _, n := range slices.Backward(g.Nodes) {
			d.relate(n)
		}
	}
	for v, b := range d {
		if fact := facts.Of(v); v.Producer() != nil && fact.Kind == ir.Tensor && !fact.Declarable() && b.least == b.most && b.dtype != tensor.Undefined {
			if v.Type.DType = b.dtype; v.Type.Shape == nil {
				v.Type.Shape = ir.UnknownShape(b.least)
			}
		}
	}
}

// bounds is what must hold of a value's element type and rank.
type bounds struct {
	dtype       tensor.DType
	least, most int
}

type deduction map[*ir.Value]*bounds

// peers returns inputs of the first output's element type, the highest of whose ranks is its rank.
func (d deduction) peers(n *ir.Node) []*ir.Value {
	switch {
	case len(n.Inputs()) == 0:
	case n.Is("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Concat") && n.Opset >= 7:
		return n.Inputs()
	case n.Is("Abs", "Neg", "Sqrt", "Exp", "Log", "Erf", "Reciprocal", "Clip", "Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu",
		"Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Mish", "Softplus", "Softsign", "Tanh", "Identity", "Dropout", "Softmax", "LogSoftmax",
		"LayerNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization", "Transpose", "Slice", "Split", "Pad",
		"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Gemm"):
		return n.Inputs()[:1]
	case n.Is("MatMul"): // a matrix leaves the other operand's rank as it is
		for i, v := range n.Inputs() {
			if b := d[v]; len(n.Inputs()) == 2 && b != nil && b.least == 2 && b.most == 2 {
				return []*ir.Value{n.Input(1 - i)}
			}
		}
	}
	return nil
}

func (d deduction) relate(n *ir.Node) {
	peers, out := d.peers(n), d[n.Output(0)]
	if len(peers) == 0 || out == nil || slices.Contains(peers, nil) {
		return
	}
	var reaching []*bounds // those that may have the output's rank
	most := 0
	for _, v := range peers {
		out.dtype, out.least, most = cmp.Or(out.dtype, d[v].dtype), max(out.least, d[v].least), max(most, d[v].most)
	}
	out.most = min(out.most, most)
	for _, v := range peers {
		in := d[v]
		if in.dtype, in.most = cmp.Or(in.dtype, out.dtype), min(in.most, out.most); in.most >= out.least {
			reaching = append(reaching, in)
		}
	}
	if len(reaching) == 1 {
		reaching[0].least = out.least
	}
}
