package standard

import (
	"math"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The recurrent layers. recurrent_run.go takes them through a sequence, and cell.go through one step.
func init() {
	op.Register(
		op.Record{Name: "RNN", Since: 1, Inputs: 3, Bind: RecurrentLayer(plainGates, "Tanh")}.
			With(op.Accumulates).Indexing(SequenceLengths).Renewing(5, 1),
		op.Record{Name: "GRU", Since: 1, Inputs: 3, Bind: RecurrentLayer(gruGates, "Sigmoid", "Tanh")}.
			With(op.Accumulates).Indexing(SequenceLengths).Renewing(5, 1),
		op.Record{Name: "LSTM", Since: 1, Inputs: 3, Bind: RecurrentLayer(LstmGates, "Sigmoid", "Tanh", "Tanh")}.
			With(op.Accumulates).Indexing(SequenceLengths).Renewing(5, 1, 6, 2),
	)
}

// SequenceLengths is the input of a recurrent layer that gives the steps of each entry.
var SequenceLengths = op.Index{Input: 4, AxisAttr: "layout", Lengths: true}

// The inputs of a recurrent layer.
const (
	rnnX = iota
	RnnW
	RnnR
	rnnBias
	rnnLengths
	rnnHidden
	rnnCell
	rnnPeepholes
)

// recurrent holds the attributes of a layer.
type recurrent struct {
	gateCount, hidden int    // hidden is 0 if only the weights tell
	reverse           []bool // by direction
	functions         [][]Function
	clip              float32
	batchFirst        bool

	linearBeforeReset, coupled bool

	quantizes bool // each product first rounds its operand to 8 bits

	packed [2]packedDirection
}

func RecurrentLayer(gates int, defaults ...string) func(op.Node) op.Rules {
	return func(n op.Node) op.Rules {
		r := &recurrent{
			gateCount: gates, hidden: n.Int("hidden_size", 0), clip: n.Float("clip", float32(math.Inf(1))), batchFirst: n.Flag("layout", false),
			linearBeforeReset: n.Flag("linear_before_reset", false), coupled: n.Flag("input_forget", false),
			quantizes: n.Domain == op.MicrosoftDomain,
		}
		direction := n.OneOf("direction", "forward", "reverse", "bidirectional")
		if r.reverse = []bool{direction == "reverse"}; direction == "bidirectional" {
			r.reverse = []bool{false, true}
		}
		names := op.AttrOr(n, "activations", slices.Repeat(defaults, len(r.reverse)))
		if len(names) < len(defaults)*len(r.reverse) {
			op.Failf("it needs %d activations for each direction", len(defaults))
		}
		r.functions = slices.Collect(slices.Chunk(gateFunctions(n, names), len(defaults)))
		return op.Rules{
			Infer: r.infer,
			Run: func(c *op.Call) {
				if c.Inferred(); c.In(rnnX).DType() == tensor.Float64 {
					runRecurrent[float64](c, r)
				} else {
					runRecurrent[float32](c, r)
				}
			},
			Widens: true,
			Flops: func(c *op.Inference) float64 {
				return 2 * op.Count(c.Shape(rnnX)[:2]) * (op.Count(c.Shape(RnnW)) + op.Count(c.Shape(RnnR)))
			},
			Scratch: r.scratch,
			Factors: r.factors,
		}
	}
}

// gateFunctions hands out activation_alpha and activation_beta in turn, to those that take them.
func gateFunctions(n op.Node, names []string) []Function {
	alphas, betas := op.AttrOr[[]float32](n, "activation_alpha", nil), op.AttrOr[[]float32](n, "activation_beta", nil)
	next := func(list *[]float32, otherwise float32) float32 {
		if len(*list) > 0 {
			otherwise, *list = (*list)[0], (*list)[1:]
		}
		return otherwise
	}
	functions := make([]Function, len(names))
	for i, name := range names {
		switch f := &functions[i]; strings.ToLower(name) {
		case "sigmoid":
			*f = Logistic
		case "tanh":
			*f = hyperbolicTangent
		case "relu":
			*f = rectifier
		case "affine":
			a, b := float64(next(&alphas, 1)), float64(next(&betas, 0))
			f.exact = func(x float64) float64 { return a*x + b }
		case "leakyrelu":
			*f = leakyRelu(next(&alphas, 0.01))
		case "thresholdedrelu":
			*f = thresholdedRelu(next(&alphas, 1))
		case "scaledtanh":
			a, b := float64(next(&alphas, 1)), float64(next(&betas, 1))
			f.exact = func(x float64) float64 { return a * math.Tanh(b*x) }
		case "hardsigmoid":
			*f = hardSigmoid(next(&alphas, 0.2), next(&betas, 0.5))
		case "elu":
			*f = exponentialUnit(1, next(&alphas, 1), 1)
		case "softsign":
			*f = softsign
		case "softplus":
			f.exact = softplus
		default:
			op.Failf("it has the unknown activation %q", name)
		}
	}
	return functions
}

func (r *recurrent) infer(c *op.Inference) {
	x, directions, hidden := ir.UnknownShape(3), ir.Const(len(r.reverse)), ir.Const(r.hidden)
	if c.In[rnnX].Shape != nil {
		x = c.Ranked(rnnX, 3, 3)
	}
	if r.hidden == 0 {
		hidden = c.Ranked(RnnR, 3, 3)[2]
	}
	all, state, batch := ir.Shape{x[0], directions, x[1], hidden}, ir.Shape{directions, x[1], hidden}, x[1]
	if r.batchFirst {
		all, state, batch = ir.Shape{x[0], x[1], directions, hidden}, ir.Shape{x[0], directions, hidden}, x[0]
	}
	c.SetShape(0, all...)
	c.SetShape(1, state...)
	c.SetShape(2, state...)
	width := hidden.Mul(ir.Const(r.gateCount))
	c.Shaped(RnnW, directions, width, x[2])
	c.Shaped(RnnR, directions, width, hidden)
	c.Shaped(rnnBias, directions, width.Add(width))
	c.Shaped(rnnLengths, batch)
	c.Shaped(rnnHidden, state...)
	c.Shaped(rnnCell, state...)
	c.Shaped(rnnPeepholes, directions, hidden.Mul(ir.Const(3)))
}

func (r *recurrent) factors(c *op.Inference) []op.Factor {
	axis, inAll := 1, 2
	if r.batchFirst {
		axis, inAll = 0, 0
	}
	return []op.Factor{c.Factor("batch", c.Shape(rnnX)[axis], []int{axis, op.None, op.None, op.None, 0, axis, axis}, inAll, axis, axis)}
}
