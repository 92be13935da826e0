package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The recurrent layers. cell.go has their arithmetic.
func init() {
	register(
		op{name: "RNN", since: 1, inputs: 3, bind: recurrentLayer(1, "Tanh")},
		op{name: "GRU", since: 3, inputs: 3, bind: recurrentLayer(3, "Sigmoid", "Tanh")},
		op{name: "LSTM", since: 1, inputs: 3, bind: recurrentLayer(4, "Sigmoid", "Tanh", "Tanh")},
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
	gates, hidden int    // hidden is 0 if only the weights tell
	reverse       []bool // by direction
	functions     [][]function
	clip          float32
	batchFirst    bool

	linearBeforeReset, coupled bool

	quantizes bool // each product first rounds its operand to 8 bits
}

func recurrentLayer(gates int, defaults ...string) func(node) rules {
	return func(n node) rules {
		r := &recurrent{
			gates: gates, hidden: n.int("hidden_size", 0), clip: n.float("clip", float32(math.Inf(1))), batchFirst: n.flag("layout", false),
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
			f.exact = leakyRelu(next(&alphas, 0.01)).exact // its fast form does not work in place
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
	width := hidden.Mul(ir.Const(r.gates))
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

func runRecurrent[T float32 | float64](c *call, r *recurrent) {
	shape, hidden, directions := c.in(rnnX).Shape(), c.in(rnnR).Shape()[2], len(r.reverse)
	steps, batch, width := shape[0], shape[1], r.gates*hidden
	// These give the row of X, of Y and of a state.
	xRow := func(t, b int) int { return t*batch + b }
	yRow := func(t, d, b int) int { return (t*directions+d)*batch + b }
	stateRow := func(d, b int) int { return d*batch + b }
	if r.batchFirst {
		steps, batch = batch, steps
		xRow = func(t, b int) int { return b*steps + t }
		yRow = func(t, d, b int) int { return xRow(t, b)*directions + d }
		stateRow = func(d, b int) int { return b*directions + d }
	}
	afford(batch, 8*(1+width))
	lengths := slices.Repeat([]int{steps}, batch)
	if c.has(rnnLengths) {
		lengths = c.lengths(rnnLengths, steps)
	}
	var in [rnnPeepholes + 1][]T
	for i := range in {
		in[i] = elements[T](c, c.in(i))
	}
	var out [3][]T
	for i := range c.outputs {
		if c.wants(i) {
			out[i] = tensor.Data[T](c.out(i))
			clear(out[i])
		}
	}
	projected := tensor.Data[T](c.alloc(tensor.DTypeOf[T](), directions, steps*batch, width))
	c.Pool.For(directions, 1, func(first, end int) {
		for d := first; d < end; d++ {
			of := func(all []T) []T { return all[d*len(all)/directions:][:len(all)/directions] }
			inputs, cells := of(projected), newCells(c, r, d, steps, batch, hidden, of(in[rnnR]), of(in[rnnBias]), of(in[rnnPeepholes]))
			multiplier(c, r, of(in[rnnW]), width, shape[2], 1)(inputs, in[rnnX], steps*batch, cells.inputBias)
			states := [][]T{cells.h, cells.c}
			for i, initial := range in[rnnHidden : rnnCell+1] {
				for b := 0; initial != nil && b < batch; b++ {
					copy(states[i][b*hidden:][:hidden], initial[stateRow(d, b)*hidden:])
				}
			}
			for step := range steps {
				if err := c.Context.Err(); err != nil {
					panic(failure{err})
				}
				time := func(b int) int {
					if r.reverse[d] {
						return lengths[b] - 1 - step
					}
					return step
				}
				cells.advance(func(b int) []T {
					if step >= lengths[b] {
						return nil
					}
					return inputs[xRow(time(b), b)*width:][:width]
				})
				for b := 0; out[0] != nil && b < batch; b++ {
					if step < lengths[b] {
						copy(out[0][yRow(time(b), d, b)*hidden:], cells.h[b*hidden:][:hidden])
					}
				}
			}
			for i, final := range out[1:] {
				for b := 0; final != nil && b < batch; b++ {
					if lengths[b] > 0 {
						copy(final[stateRow(d, b)*hidden:], states[i][b*hidden:][:hidden])
					}
				}
			}
		}
	})
}
