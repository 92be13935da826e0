package ort

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const vendor = "com.microsoft::"

// TooNew says which of a model's versions ONNX Runtime does not load, or is empty.
func TooNew(m *ir.Model) string {
	const newestIR = 14
	newest := map[string]int{"": newestOpset, "ai.onnx.ml": 5, "com.microsoft": 1}
	if m.IRVersion > newestIR {
		return fmt.Sprintf("ONNX Runtime does not know IR version %d", m.IRVersion)
	}
	for _, opset := range m.Opsets {
		if most, known := newest[opset.Domain]; known && opset.Version > most {
			return fmt.Sprintf("ONNX Runtime does not know opset %d of the domain %q", opset.Version, opset.Domain)
		}
	}
	return ""
}

// Refusal says why ONNX Runtime does not run a node that has a meaning, or runs it to another end. It is empty for
// most nodes.
func Refusal(n *ir.Node, facts *ops.Facts) string {
	if operand := Lacks(n, facts); operand != nil {
		return fmt.Sprintf("ONNX Runtime has no kernel for %v", facts.Of(operand).DType)
	}
	for _, r := range ranks {
		for _, i := range r.inputs {
			if shape := facts.Of(n.Input(i)).Shape; shape != nil && (len(shape) < r.least || len(shape) > r.most) && slices.Contains(r.operators, n.OpName()) {
				return fmt.Sprintf("ONNX Runtime refuses %d axes in operand %d", len(shape), i)
			}
		}
	}
	if form := refusedForm(n, facts); form != "" {
		return "ONNX Runtime lacks it with " + form
	}
	return ""
}

// ranks has the operands whose number of axes ONNX Runtime insists on, though any would tell what is meant.
var ranks = []struct {
	operators   []string
	inputs      []int
	least, most int
}{
	{[]string{"ConstantOfShape"}, []int{0}, 1, 1},
	{[]string{
		"Pad", "Reshape", "Split", "Squeeze", "Tile", "TopK", vendor + "BiasGelu", vendor + "FastGelu", "ReduceL1", "ReduceL2", "ReduceLogSum",
		"ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare",
	}, []int{1}, 1, 1},
	{[]string{"Conv", "ConvTranspose", vendor + "FusedConv"}, []int{2}, 1, 1},
	{[]string{"BatchNormalization", "InstanceNormalization", "Slice"}, []int{1, 2, 3, 4}, 1, 1},
	{[]string{"CumSum"}, []int{1}, 0, 1},
	{[]string{vendor + "SkipLayerNormalization", vendor + "SkipSimplifiedLayerNormalization"}, []int{0, 1}, 2, 3},
}

// refusedForm names the attributes of a node that its kernel does not implement, or is empty.
func refusedForm(n *ir.Node, facts *ops.Facts) string {
	const countsOutputs = 18 // the opset from which a Split must
	number := func(name string) int { return ir.AttrOr(n, name, 0) }
	switch n.OpName() {
	case "Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "AveragePool", "LpPool", "MaxPool":
		return refusedWindow(n)
	case vendor + "FusedConv":
		activations := []string{"", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"}
		if name := ir.AttrOr(n, "activation", ""); !slices.Contains(activations, name) {
			return fmt.Sprintf("the activation %q", name)
		}
		return refusedWindow(n)
	case "Resize":
		return refusedResize(n, facts)
	case "GRU", "LSTM", "RNN":
		if number("layout") != 0 || number("hidden_size") == 0 {
			return "the batch first, or no hidden_size"
		}
	case "LRN":
		if number("size")%2 == 0 {
			return "an even size"
		}
	case "Split":
		if n.Opset >= countsOutputs && (n.Input(1) == nil) == (n.Attr("num_outputs") == nil) {
			return "both or neither of split and num_outputs"
		}
	case "Pad":
		pads, shape := facts.Of(n.Input(1)).Value, facts.Of(n.Input(0)).Shape
		if ir.AttrOr(n, "mode", "") == "reflect" && pads != nil && n.Input(3) == nil && pads.Len() == 2*len(shape) {
			for i, pad := range tensor.Values[int](pads) {
				if size, fixed := shape[i%len(shape)].Int(); fixed && pad >= max(size, 1) {
					return "a reflection as long as its axis"
				}
			}
		}
	case vendor + "MatMulNBits":
		if size := number("block_size"); size < 16 || bits.OnesCount(uint(size)) != 1 || !slices.Contains([]int{2, 4, 8}, ir.AttrOr(n, "bits", 4)) {
			return "these bits or this block_size"
		}
	case vendor + "GroupQueryAttention":
		if shape := facts.Of(n.Output(0)).Shape; len(shape) > 0 {
			if width, fixed := shape[len(shape)-1].Int(); fixed && width/max(number("num_heads"), 1)%8 != 0 {
				return "heads whose size is no multiple of 8"
			}
		}
	}
	return ""
}

func refusedWindow(n *ir.Node) string {
	auto, pads, kernel := ir.AttrOr(n, "auto_pad", "NOTSET"), ir.AttrOr[[]int](n, "pads", nil), ir.AttrOr[[]int](n, "kernel_shape", nil)
	pools, dilated := ops.Has(n, ops.Pools) || n.Is("LpPool"), slices.ContainsFunc(ir.AttrOr[[]int](n, "dilations", nil), func(d int) bool { return d != 1 })
	switch {
	case auto != "NOTSET" && pads != nil && !pools:
		return "both auto_pad and pads"
	case strings.HasPrefix(auto, "SAME") && dilated && !n.Is("ConvTranspose"): // a pool runs, and pads too little
		return "both auto_pad and dilations"
	}
	for i, pad := range pads {
		if pad < 0 || pools && len(kernel) > 0 && pad >= kernel[i%len(kernel)] {
			return "pads that are negative, or as long as the window"
		}
	}
	return ""
}

// refusedResize looks at the axes that are sure to be interpolated.
func refusedResize(n *ir.Node, facts *ops.Facts) string {
	mode, in, out := ir.AttrOr(n, "mode", "nearest"), facts.Of(n.Input(0)).Shape, facts.Of(n.Output(0)).Shape
	if mode == "nearest" && ir.AttrOr(n, "antialias", 0) != 0 {
		return "antialias on the nearest element"
	} else if mode == "nearest" || in == nil || len(in) != len(out) {
		return ""
	}
	kept := func(axis int) bool {
		if scales := facts.Of(n.Input(2)).Value; scales != nil && scales.Len() == len(in) {
			return tensor.Values[float64](scales)[axis] == 1
		}
		return in[axis] == out[axis] || !in[axis].IsConst() || !out[axis].IsConst()
	}
	switch rank := len(in); {
	case rank == 2, rank == 4 && kept(0) && (kept(1) || kept(3)), mode == "linear" && (rank == 3 || rank == 5 && kept(0) && kept(1)):
		return ""
	}
	return mode + " interpolation along these axes"
}
