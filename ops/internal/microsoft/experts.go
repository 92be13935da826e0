package microsoft

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The mixtures of experts. Each expert is a small network, and each token goes through the few that its router prefers.
func init() {
	op.Register(vendor("MoE", 3, 8, bindMoE).With(op.Product|op.Mixture), vendor("QMoE", 4, 15, bindQMoE).InHalf().Packing().With(op.Product|op.Mixture))
}

const routerScores = 1

// projection is one layer of all experts: the inputs that hold its matrices, each with a row for each of its
// results, and how they are coded. An input that the operator lacks is op.None.
type projection struct {
	weights, bias, scales, zeros int
	bits, block                  int       // 0 for real numbers, and for one scale a row
	inBytes                      bool      // as in blockCodes
	packed                       *sync.Map // by expert, the *packedCodes of those that were chosen so far
}

func has(c *op.Inference, input int) bool { return input != op.None && c.Has(input) }

// inputs lists those that the operator has for the layer.
func (p projection) inputs() []int {
	return slices.DeleteFunc([]int{p.weights, p.bias, p.scales, p.zeros}, func(i int) bool { return i == op.None })
}

// perElement is how many weights an element of the input holds.
func (p projection) perElement() int { return 8 / cmp.Or(p.bits, 8) }

// check holds the operands to so many experts, each with a matrix of the given size.
func (p projection) check(c *op.Inference, experts ir.Dim, rows, columns int) {
	packed := func(count int) int { return integer.CeilDiv(count, p.perElement()) }
	shaped := func(input int, sizes ...int) { c.Shaped(input, append(ir.Shape{experts}, ir.ShapeOf(sizes...)...)...) }
	if columns < 1 || columns%p.perElement() != 0 || columns%cmp.Or(p.block, 1) != 0 {
		op.Failf("a row of %d weights is not made of whole bytes and blocks", columns)
	}
	shaped(p.weights, rows, packed(columns))
	shaped(p.bias, rows)
	switch {
	case p.bits == 0:
	case p.block == 0:
		shaped(p.scales, rows)
		shaped(p.zeros, packed(rows))
	default:
		shaped(p.scales, rows, columns/p.block)
		shaped(p.zeros, rows, packed(columns/p.block))
	}
}

// apply returns what one expert makes of some rows, in float32.
func (p projection) apply(c *op.Call, expert int, x *tensor.Tensor) *tensor.Tensor {
	of := func(input int) *tensor.Tensor {
		if !c.Has(input) {
			return nil
		}
		shape := c.In(input).Shape()[1:]
		return c.In(input).Span(expert*tensor.Count(shape), (expert+1)*tensor.Count(shape)).Reshape(shape...)
	}
	if p.bits == 0 {
		return standard.Multiply(c, standard.Product{TransB: true, Alpha: 1, Beta: 1, Bias: of(p.bias)}, x, of(p.weights))
	}
	k, n, zeros := x.Shape()[1], of(p.weights).Shape()[0], of(p.zeros)
	w := blockCodes{k: k, n: n, bits: p.bits, block: cmp.Or(p.block, k), inBytes: p.inBytes}
	if zeros != nil && p.block == 0 { // packed along the rows
		zeros = c.Convert(unpacked(zeros, p.bits, n), tensor.Float32)
	}
	y := c.NewTensor(tensor.Float32, x.Shape()[0], n)
	b := codedMatrix{codes: of(p.weights), scales: of(p.scales), zeros: zeros}
	if c.AreReused(p.weights, p.scales, p.zeros) {
		packed, _ := p.packed.LoadOrStore(expert, new(packedCodes))
		b.packed = packed.(*packedCodes)
	}
	w.multiply(c, y, x, b)
	return standard.Update(c, y, standard.Plus, c.Widened(of(p.bias)))
}

// mixture holds the attributes of MoE and QMoE.
type mixture struct {
	up, down projection
	beside   *projection // a third layer, as wide as up, by which the activation is multiplied; or nil
	chosen   int         // experts for each token
	shares   int         // the input that weighs the chosen ones in place of the softmax of their scores, or op.None
	rescaled bool        // the weights of the chosen ones add up to 1

	activation         string
	alpha, beta, limit float32 // of swiglu
	fusion             int     // how up holds a gate and the layer that it opens
}

// The values of swiglu_fusion.
const (
	unfused = iota
	interleaved
	halves
)

func mixtureOf(n op.Node, up, down, beside projection) mixture {
	m := mixture{
		up: up, down: down, chosen: n.Int("k", 1), shares: op.None, rescaled: n.Flag("normalize_routing_weights", false),
		activation: n.OneOf("activation_type", "relu", "relu2", "gelu", "silu", "swiglu", "geglu", "identity"), fusion: n.Int("swiglu_fusion", unfused),
		alpha: n.Float("activation_alpha", 1), beta: n.Float("activation_beta", 0), limit: n.Float("swiglu_limit", float32(math.Inf(1))),
	}
	if n.RequireInputs(down.weights); m.chosen < 1 {
		op.Failf("its k must be positive, not %d", m.chosen)
	}
	if m.activation != "swiglu" && m.activation != "geglu" {
		m.fusion = unfused
	} else if third := n.Input(beside.weights) != nil; m.fusion < unfused || m.fusion > halves || third != (m.fusion == unfused) {
		op.Lackf("a swiglu_fusion of %d %s a third layer", m.fusion, op.Either(third, "with", "without"))
	}
	if n.Input(beside.weights) == nil {
		n.RefuseInputs(beside.inputs()...)
	} else if m.beside = &beside; m.activation != "swiglu" && m.activation != "silu" {
		op.Lackf("a third layer with %s", m.activation)
	}
	return m
}

// layers returns the projections that read the tokens.
func (m mixture) layers() []projection {
	if m.beside == nil {
		return []projection{m.up}
	}
	return []projection{m.up, *m.beside}
}

// inner returns an expert's inner layer for some rows, after its activation.
func (m mixture) inner(c *op.Call, expert int, x *tensor.Tensor) *tensor.Tensor {
	gate := m.up.apply(c, expert, x)
	var line *tensor.Tensor
	switch width := gate.Shape()[1] / 2; {
	case m.beside != nil:
		line = m.beside.apply(c, expert, x)
	case m.fusion == interleaved:
		gate, line = c.Pick(gate, op.ViewOf(gate).Slice(1, 0, width, 2)), c.Pick(gate, op.ViewOf(gate).Slice(1, 1, width, 2))
	case m.fusion == halves:
		gate, line = c.Pick(gate, op.ViewOf(gate).Slice(1, 0, width, 1)), c.Pick(gate, op.ViewOf(gate).Slice(1, width, width, 1))
	}
	switch m.activation {
	case "relu", "relu2":
		if gate = c.Eval("Relu", nil, gate); m.activation == "relu2" {
			line = gate
		}
	case "gelu", "geglu":
		gate = standard.Apply(c, standard.GeluTanh, gate)
	case "silu":
		gate = standard.Apply(c, standard.Swish(1), gate)
	case "swiglu":
		gates, lines := op.Floats(gate), op.Floats(line)
		kernel.Min.RowScalar(gates, gates, m.limit)
		kernel.Clamp(lines, lines, -m.limit, m.limit)
		kernel.Add.RowScalar(lines, lines, m.beta)
		gate = standard.Apply(c, standard.Swish(m.alpha), gate)
	}
	return standard.Update(c, gate, standard.Times, line)
}

func bindMoE(n op.Node) op.Rules {
	layer := func(weights int) projection {
		return projection{weights: weights, bias: weights + 1, scales: op.None, zeros: op.None}
	}
	return mixtureOf(n, layer(2), layer(4), layer(6)).rules()
}

func bindQMoE(n op.Node) op.Rules {
	const routerWeights = 14
	if n.OneOf("quant_type", "int"); n.Int("weights_prepacked", -1) > 0 {
		op.Lackf("a weight that is packed for a GPU")
	}
	bits, block := n.Int("expert_weight_bits", 4), n.Int("block_size", 0)
	inBytes := n.Int("accuracy_level", 0) == int8Accuracy && block > 0
	layer := func(name string, weights, zeros int) projection {
		return projection{
			weights: weights, scales: weights + 1, bias: weights + 2, zeros: zeros,
			bits: codeBits(n.Int(name+"_expert_weight_bits", bits)), block: block, inBytes: inBytes, packed: new(sync.Map),
		}
	}
	up, down, beside := layer("fc1", 2, 11), layer("fc2", 5, 12), layer("fc3", 8, 13)
	if n.Input(beside.weights) != nil {
		n.RequireInputs(beside.scales)
	}
	if n.RequireInputs(up.scales, down.scales); block < 0 || block%4 != 0 {
		op.Failf("its block_size cannot be %d", block)
	}
	m := mixtureOf(n, up, down, beside)
	if n.Input(routerWeights) != nil {
		m.shares = routerWeights
	} else {
		m.rescaled = true // on a CPU, ONNX Runtime takes the softmax of the chosen scores whatever the attribute says
	}
	return m.rules()
}

// sizes returns the widths of a token and of an expert's inner layer, before and after its activation.
func (m mixture) sizes(c *op.Inference) (hidden, wide, inner int) {
	x, down := c.Ranked(0, 2, 3), c.Ranked(m.down.weights, 3, 3)
	hidden, inner = op.Size(down[1]), op.Size(down[2])*m.down.perElement()
	if width, ok := x[len(x)-1].Int(); ok && width != hidden && width == inner {
		op.Lackf("the old order of the axes of its weights")
	}
	return hidden, inner * op.Either(m.fusion == unfused, 1, 2), inner
}

func tokensOf(x ir.Shape) ir.Dim { return x[:len(x)-1].Count() }

func (m mixture) rules() op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			op.SameShape(c)
			hidden, wide, inner := m.sizes(c)
			x, experts := c.Shape(0), c.Shape(m.down.weights)[0]
			op.Agree("the widths of its input and of its experts' results", x[len(x)-1], ir.Const(hidden))
			for _, p := range m.layers() {
				p.check(c, experts, wide, hidden)
			}
			m.down.check(c, experts, hidden, inner)
			if c.Shaped(routerScores, tokensOf(x), experts); m.shares != op.None {
				c.Shaped(m.shares, tokensOf(x), experts)
			}
			if op.Size(experts) < m.chosen {
				op.Failf("it cannot choose %d of %v experts", m.chosen, experts)
			}
		},
		Run: m.run,
		Flops: func(c *op.Inference) float64 {
			_, wide, inner := m.sizes(c)
			return 2 * op.Count(c.Shape(0)) * float64(m.chosen) * float64(wide*len(m.layers())+inner)
		},
		Scratch: m.scratch,
		Kept:    m.kept,
		Factors: m.factors,
	}
}

// factors are the tokens, and the inner layer of every expert, over whose parts the result is a sum.
func (m mixture) factors(c *op.Inference) []op.Factor {
	tokens := c.Factor("tokens", c.Shape(0)[0], []int{0, 0}, 0)
	if m.shares != op.None {
		tokens.In[m.shares] = tokens.In[routerScores]
	}
	step := cmp.Or(m.down.block, m.down.perElement())
	if m.down.block > 0 && has(c, m.down.zeros) {
		step *= m.down.perElement() // whole bytes of zero points
	}
	for _, p := range m.layers() {
		if p.block == 0 && has(c, p.zeros) {
			step = max(step, p.perElement())
		}
	}
	_, _, inner := m.sizes(c)
	if inner%step != 0 {
		return []op.Factor{tokens}
	}
	sum := c.Factor("inner units", ir.Const(inner/step), nil)
	along := func(axis, runs int, inputs ...int) {
		for _, i := range inputs {
			if has(c, i) {
				sum.In[i] = op.Along{Axis: axis, Outer: runs}
			}
		}
	}
	for _, p := range m.layers() {
		along(1, op.Either(m.fusion == halves, 2, 1), p.inputs()...)
	}
	if along(2, 1, m.down.weights); m.down.block > 0 {
		along(2, 1, m.down.scales, m.down.zeros)
	}
	if sum.Combine = op.Sum; c.Has(m.down.bias) {
		sum.Once = []int{m.down.bias}
	}
	return []op.Factor{sum, tokens}
}

// load is the tokens that go through one expert, and how much its result counts for each.
type load struct {
	tokens  []int
	weights []float32
}

// route returns the load of each expert. Of equal scores it prefers the last, as ONNX Runtime does.
func (m mixture) route(c *op.Call) []load {
	experts, scores := c.In(routerScores).Shape()[1], c.Convert(c.In(routerScores), tensor.Float32)
	var shares []float32
	if m.shares != op.None {
		shares = op.Elements[float32](c, c.In(m.shares))
	} else {
		shares = op.Floats(standard.Softmax(c, scores))
	}
	loads, order := make([]load, experts), op.IndexRange(0, experts)
	for token := range scores.Shape()[0] {
		row, weights := op.Floats(scores)[token*experts:], shares[token*experts:]
		slices.SortFunc(order, func(i, j int) int { return cmp.Or(cmp.Compare(row[j], row[i]), j-i) })
		var total float32
		for _, e := range order[:m.chosen] {
			total += weights[e]
		}
		for _, e := range order[:m.chosen] {
			loads[e].tokens = append(loads[e].tokens, token)
			loads[e].weights = append(loads[e].weights, weights[e]/op.Either(m.rescaled && total != 0, total, 1))
		}
	}
	return loads
}

// run widens only the weights of the experts that some token chose.
func (m mixture) run(c *op.Call) {
	hidden, _, _ := m.sizes(c.Inferred())
	x, out := c.Convert(c.In(0), tensor.Float32).Reshape(c.In(0).Len()/hidden, hidden), c.NewTensor(tensor.Float32, c.OutShape(0)...)
	clear(out.Bytes())
	for expert, l := range m.route(c) {
		if len(l.tokens) == 0 {
			continue
		}
		chosen := c.NewTensor(tensor.Float32, len(l.tokens), hidden)
		for i, token := range l.tokens {
			copy(op.Floats(chosen)[i*hidden:][:hidden], op.Floats(x)[token*hidden:])
		}
		y := op.Floats(m.down.apply(c, expert, m.inner(c, expert, chosen)))
		for i, token := range l.tokens {
			sum, own := op.Floats(out)[token*hidden:][:hidden], y[i*hidden:][:hidden]
			kernel.Mul.RowScalar(own, own, l.weights[i])
			kernel.Add.Rows(sum, sum, own)
		}
	}
	c.SetOut(0, c.Convert(out, c.In(0).DType()))
}
