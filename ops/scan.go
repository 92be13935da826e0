package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() { register(op{name: "Scan", since: 8, bind: bindScan}) }

// scan runs a body over slices of its inputs, and carries states from each round to the next.
type scan struct {
	body                  *ir.Graph
	states                int   // so many inputs and outputs come before the scanned ones
	inAxes, outAxes       []int // of each scanned input and output
	inReverse, outReverse []int // 1 for those that go from the end
}

func bindScan(n node) rules {
	inputs, directions := n.Inputs(), "scan_input_directions"
	if n.Opset < 9 && len(inputs) > 0 { // the first input holds the lengths
		inputs, directions = inputs[1:], "directions"
	}
	scanned := required[int](n, "num_scan_inputs")
	s := scan{body: n.body("body", len(inputs), len(n.Outputs())), states: len(inputs) - scanned}
	if scanned < 1 || s.states < 0 || s.states > len(n.Outputs()) || slices.Contains(inputs, nil) {
		failf("num_scan_inputs, %d, does not suit its inputs and outputs", scanned)
	}
	results := len(n.Outputs()) - s.states
	s.inAxes, s.inReverse = n.intsOr("scan_input_axes", scanned, 0), n.intsOr(directions, scanned, 0)
	s.outAxes, s.outReverse = n.intsOr("scan_output_axes", results, 0), n.intsOr("scan_output_directions", results, 0)
	if n.Opset < 9 {
		return rules{infer: s.inferBatch, run: s.runBatch}
	}
	return rules{
		infer: func(c *inference) { copy(c.out, s.infer(c, c.in)) },
		run: func(c *call) {
			length := s.length(c.inputs)
			if copy(c.outputs, s.run(c, c.inputs, length)); length == 0 {
				c.setFromTypes(s.states)
			}
		},
		flops: func(c *inference) float64 {
			shape := c.shape(s.states)
			return float64(size(shape[axisOf(s.inAxes[0], len(shape))])) * c.bodyFlops(s.body)
		},
	}
}

// sliced returns the type of one position along an axis, and how many there are.
func sliced(whole Fact, axis int) (Fact, ir.Dim) {
	if whole.Shape == nil {
		return Fact{Type: whole.Type}, ir.Unknown
	}
	at := axisOf(axis, len(whole.Shape))
	return Fact{Type: ir.TensorType(whole.DType, slices.Delete(slices.Clone(whole.Shape), at, at+1)...)}, whole.Shape[at]
}

func (s scan) infer(c *inference, in []Fact) []Fact {
	items, length := make([]Fact, len(s.inAxes)), ir.Unknown
	for i, axis := range s.inAxes {
		item, d := sliced(in[s.states+i], axis)
		items[i], length = item, agree("the lengths of its scan inputs", length, d)
	}
	out, results := c.settle(in[:s.states], func(states []Fact) (next, rest []Fact) {
		out := c.subgraph(s.body, slices.Concat(states, items))
		return out[:s.states], out[s.states:]
	})
	for i, item := range results {
		out = append(out, stacked(item.Type, s.outAxes[i], length))
	}
	return out
}

// length returns how many positions the scanned inputs have.
func (s scan) length(inputs []tensor.Value) int {
	length := ir.Unknown
	for i, axis := range s.inAxes {
		_, d := sliced(FactOf(tensorOf("a scan input", inputs[s.states+i])), axis)
		length = agree("the lengths of its scan inputs", length, d)
	}
	return size(length)
}

// run scans the first length positions. If that is none, it returns only the states.
func (s scan) run(c *call, inputs []tensor.Value, length int) []tensor.Value {
	states, results := slices.Clone(inputs[:s.states]), make(rounds, len(s.outAxes))
	for round := range length {
		for i, axis := range s.inAxes {
			index := round
			if s.inReverse[i] != 0 {
				index = length - 1 - round
			}
			states = append(states, c.at(inputs[s.states+i].(*tensor.Tensor), axis, index))
		}
		out := must(c.Subgraph(s.body, states))
		results.add(out[s.states:])
		states = out[:s.states]
	}
	for i := 0; length > 0 && i < len(results); i++ {
		if s.outReverse[i] != 0 {
			slices.Reverse(results[i])
		}
		states = append(states, c.stack(results[i], s.outAxes[i]))
	}
	return states
}

// inferBatch is for opset 8, where every operand has a leading batch axis.
func (s scan) inferBatch(c *inference) {
	in, batch := make([]Fact, len(c.in)-1), ir.Unknown
	for i := range in {
		item, d := sliced(c.in[1+i], 0)
		in[i], batch = item, agree("the batch sizes", batch, d)
	}
	for i, item := range s.infer(c, in) {
		c.out[i] = stacked(item.Type, 0, batch)
	}
}

func (s scan) runBatch(c *call) {
	batch, outputs := c.in(1).Shape()[0], make(rounds, len(c.outputs))
	if batch == 0 {
		c.setFromTypes(0)
		return
	}
	for b := range batch {
		inputs := make([]tensor.Value, len(c.inputs)-1)
		for i := range inputs {
			inputs[i] = c.at(c.in(1+i), 0, b)
		}
		longest := s.length(inputs)
		length := longest
		if c.has(0) {
			length = c.lengths(0, longest)[b]
		}
		if length == 0 {
			failf("sequence %d is empty", b)
		}
		outputs.add(s.run(c, inputs, length))
		for _, items := range outputs[s.states:] {
			short := items[b]
			rest := tensor.New(short.DType(), slices.Concat([]int{longest - length}, short.Shape()[1:])...)
			items[b] = c.eval("Concat", ir.Attrs("axis", 0), short, rest)
		}
	}
	for i, items := range outputs {
		c.setOut(i, c.stack(items, 0))
	}
}
