// Package popart knows which models Graphcore's PopART loads. The facts are from its last source, of September 2023.
package popart

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
)

const oldestOpset, newestOpset = 6, 11

// implemented has the operators of ONNX's own domain that PopART registers, evaluates as it loads a model, or
// rewrites into others.
var implemented = strings.Fields(`
	Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat
	Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace Div Dropout Elu Equal Erf Exp Expand Flatten
	Floor GRU Gather Gemm GlobalAveragePool GlobalMaxPool Greater HardSigmoid Identity If InstanceNormalization IsInf IsNaN
	LRN LSTM LeakyRelu Less Log LogSoftmax Loop MatMul Max MaxPool Mean Min Mod Mul Neg Not OneHot Or PRelu Pad Pow RNN
	RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceL1 ReduceL2 ReduceLogSum
	ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RoiAlign Round
	Scan Scatter ScatterElements Selu Shape Shrink Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign SpaceToDepth Split
	Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where`)

// Lacks reports whether PopART lacks an operator of ONNX's own domain.
func Lacks(operator string) bool { return !slices.Contains(implemented, operator) }

// Obstacles says what keeps PopART from loading g, which is a split of source.
func Obstacles(source *ir.Model, g *ir.Graph) (obstacles []string) {
	if opset := source.Opset(""); opset < oldestOpset || opset > newestOpset {
		obstacles = append(obstacles, fmt.Sprintf("PopART takes opsets %d to %d, and the model has %d; convert the source", oldestOpset, newestOpset, opset))
	}
	if at := slices.IndexFunc(g.Required(), func(v *ir.Value) bool { return !v.Type.Shape.Count().IsConst() }); at >= 0 {
		obstacles = append(obstacles, fmt.Sprintf("PopART needs the sizes of input %q; --static writes them into the model", g.Required()[at].Name))
	}
	given := lacking(source.Graph)
	var own, added []string
	for _, operator := range lacking(g) {
		if slices.Contains(given, operator) {
			own = append(own, operator)
		} else {
			added = append(added, operator)
		}
	}
	if own != nil {
		obstacles = append(obstacles, "PopART lacks the model's "+strings.Join(own, ", "))
	}
	if added != nil {
		obstacles = append(obstacles, fmt.Sprintf("PopART lacks %s, which the rewrites added; --passes chooses among those", strings.Join(added, ", ")))
	}
	return obstacles
}

// lacking lists the operators of g that are neither implemented nor in Graphcore's own domain.
func lacking(g *ir.Graph) []string {
	names := map[string]bool{}
	for n := range g.AllNodes() {
		if n.Function != nil || n.Domain != "ai.graphcore" && (n.Domain != "" || Lacks(n.Op)) {
			names[n.OpName()] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}
