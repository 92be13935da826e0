package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The recurrent layers. recurrent_run.go takes them through a sequence, and cell.go through one step.
func init() {
	register(
		op{name: "RNN", since: 1, inputs: 3, bind: recurrentLayer(plainGates, "Tanh")},
		op{name: "GRU", since: 3, inputs: 3, bind: recurrentLayer(gruGates, "Sigmoid", "Tanh")},
		op{name: "LSTM", since: 1, inputs: 3, bind: recurrentLayer(lstmGates, "Sigmoid", "Tanh", "Tanh")},
	)
}

// The inputs of a recurrent layer.
const (
	rnnX = iota
	rnnW
	rnnR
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
	functions         [][]function
	clip              float32
	batchFirst        bool

	linearBeforeReset, coupled bool

	quantizes bool // each product first rounds its operand to 8 bits

	packed [2]packedDirection
}

func recurrentLayer(gates int, defaults ...string) func(node) rules {
	return func(n node) rules {
		r := &recurrent{
			gateCount: gates, hidden: n.int("hidden_size", 0), clip: n.float("clip", float32(math.Inf(1))), batchFirst: n.flag("layout", false),
			linearBeforeReset: n.flag("linear_before_reset", false), coupled: n.flag("input_forget", false),
			quantizes: n.Domain == vendorDomain,
		}
		direction := n.oneOf("direction", "forward", "reverse", "bidirectional")
		if r.reverse = []bool{direction == "reverse"}; direction == "bidirectional" {
			r.reverse = []bool{false, true}
		}
		names := attr(n, "activations", slices.Repeat(defaults, len(r.reverse)))
		if len(names) < len(defaults)*len(r.reverse) {
			failf("it needs %d activations for each direction", len(defaults))
		}
		r.functions = slices.Collect(slices.Chunk(gateFunctions(n, names), len(defaults)))
		return rules{
			infer: r.infer,
			run: func(c *call) {
				if c.inferred(); c.in(rnnX).DType() == tensor.Float64 {
					runRecurrent[float64](c, r)
				} else {
					runRecurrent[float32](c, r)
				}
			},
			widens: true,
			flops: func(c *inference) float64 {
				return 2 * count(c.shape(rnnX)[:2]) * (count(c.shape(rnnW)) + count(c.shape(rnnR)))
			},
			factors: r.factors,
		}
	}
}

// gateFunctions hands out activation_alpha and activation_beta in turn, to those that take them.
func gateFunctions(n node, names []string) []function {
	alphas, betas := attr[[]float32](n, "activation_alpha", nil), attr[[]float32](n, "activation_beta", nil)
	next := func(list *[]float32, otherwise float32) float32 {
		if len(*list) > 0 {
			otherwise, *list = (*list)[0], (*list)[1:]
		}
		return otherwise
	}
	functions := make([]function, len(names))
	for i, name := range names {
		switch f := &functions[i]; strings.ToLower(name) {
		case "sigmoid":
			*f = logistic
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
			f.exact = softsign
		case "softplus":
			f.exact = softplus
		default:
			failf("it has the unknown activation %q", name)
		}
	}
	return functions
}

func (r *recurrent) infer(c *inference) {
	x, directions, hidden := ir.UnknownShape(3), ir.Const(len(r.reverse)), ir.Const(r.hidden)
	if c.in[rnnX].Shape != nil {
		x = c.ranked(rnnX, 3, 3)
	}
	if r.hidden == 0 {
		hidden = c.ranked(rnnR, 3, 3)[2]
	}
	all, state, batch := ir.Shape{x[0], directions, x[1], hidden}, ir.Shape{directions, x[1], hidden}, x[1]
	if r.batchFirst {
		all, state, batch = ir.Shape{x[0], x[1], directions, hidden}, ir.Shape{x[0], directions, hidden}, x[0]
	}
	c.setShape(0, all...)
	c.setShape(1, state...)
	c.setShape(2, state...)
	width := hidden.Mul(ir.Const(r.gateCount))
	c.shaped(rnnW, directions, width, x[2])
	c.shaped(rnnR, directions, width, hidden)
	c.shaped(rnnBias, directions, width.Add(width))
	c.shaped(rnnLengths, batch)
	c.shaped(rnnHidden, state...)
	c.shaped(rnnCell, state...)
	c.shaped(rnnPeepholes, directions, hidden.Mul(ir.Const(3)))
}

func (r *recurrent) factors(c *inference) []Factor {
	axis, inAll := 1, 2
	if r.batchFirst {
		axis, inAll = 0, 0
	}
	return []Factor{c.factor("batch", c.shape(rnnX)[axis], []int{axis, none, none, none, 0, axis, axis}, inAll, axis, axis)}
}
