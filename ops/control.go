package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that choose or repeat a subgraph.
func init() {
	register(
		op{name: "If", since: 1, inputs: 1, bind: bindIf},
		op{name: "Loop", since: 1, bind: bindLoop},
	)
}

// surely reports whether a condition is known to be as given.
func (f Fact) surely(want bool) bool { return f.Value != nil && holds(f.Value) == want }

func bindIf(n node) rules {
	then, otherwise := n.body("then_branch", 0, len(n.Outputs())), n.body("else_branch", 0, len(n.Outputs()))
	return rules{
		infer: func(c *inference) {
			// A branch whose shapes do not work out cannot be the one that a run takes.
			a, errA := c.facts.graph(then, nil)
			b, errB := c.facts.graph(otherwise, nil)
			switch {
			case c.in[0].surely(true), errB != nil && !c.in[0].surely(false) && understood(otherwise):
				copy(c.out, must(a, errA))
			case c.in[0].surely(false), errA != nil && understood(then):
				copy(c.out, must(b, errB))
			default:
				a, b = must(a, errA), must(b, errB)
				for i := range c.out {
					c.out[i] = Fact{Type: commonType(a[i].Type, b[i].Type)}
				}
			}
		},
		run: func(c *call) {
			branch := otherwise
			if holds(c.inputs[0]) {
				branch = then
			}
			copy(c.outputs, must(c.Subgraph(branch, nil)))
		},
		flops: func(c *inference) (flops float64) {
			if !c.in[0].surely(false) {
				flops = c.bodyFlops(then)
			}
			if !c.in[0].surely(true) {
				flops = max(flops, c.bodyFlops(otherwise))
			}
			return flops
		},
	}
}

// understood reports whether no node of g has attributes that are refused. Another runtime may well
// run such a node.
func understood(g *ir.Graph) bool {
	for n := range g.AllNodes() {
		if _, err := Bind(n); err != nil && Known(n) {
			return false
		}
	}
	return true
}

// The inputs of a Loop before the carried values.
const (
	loopTrips = iota
	loopCondition
)

// loop is a Loop. Its body takes a counter, a condition and the carried values. It gives a condition,
// the carried values and a row of each scan output.
type loop struct {
	body    *ir.Graph
	carried int

	// The counter and the condition are scalars, or vectors of one if the body declares them so.
	counterShape, conditionShape []int
}

func bindLoop(n node) rules {
	carried := max(len(n.Inputs())-2, 0)
	body := n.body("body", 2+carried, 1+len(n.Outputs()))
	if len(n.Outputs()) < carried || slices.Contains(n.Inputs()[len(n.Inputs())-carried:], nil) {
		failf("each of its %d carried values needs an input and an output", carried)
	}
	shapeOf := func(input int) []int { return slices.Repeat([]int{1}, min(len(body.Inputs[input].Type.Shape), 1)) }
	l := loop{body, carried, shapeOf(0), shapeOf(1)}
	return rules{infer: l.infer, run: l.run, flops: l.flops}
}

// mostTrips returns how often the body runs unless it ends the loop itself.
func (loop) mostTrips(c *inference) ir.Dim {
	if c.has(loopCondition) && c.in[loopCondition].surely(false) {
		return ir.Const(0)
	}
	if !c.has(loopTrips) || len(c.in[loopTrips].Dims()) != 1 {
		return ir.Unknown
	}
	switch trips := c.dims(loopTrips)[0]; {
	case trips.AtLeast(0):
		return trips
	case trips.IsConst():
		return ir.Const(0)
	}
	return ir.Unknown
}

// inferRound infers the body once, and returns the facts of all its outputs.
func (l loop) inferRound(c *inference, carried []Fact) ([]Fact, error) {
	counter := Fact{Type: ir.Type{DType: tensor.Int64, Shape: ir.ShapeOf(l.counterShape...)}}
	going := FactOf(tensor.Scalar(true).Reshape(l.conditionShape...)) // or the round would not begin
	return c.facts.graph(l.body, append([]Fact{counter, going}, carried...))
}

func (l loop) infer(c *inference) {
	carried, trips := c.in[len(c.in)-l.carried:], l.mostTrips(c)
	var results []Fact // of the body
	if trips == ir.Const(0) {
		var err error
		if results, err = l.inferRound(c, carried); err != nil { // a body that never runs need not work out
			results = declared(l.body.Outputs)
		}
	} else {
		carried, results = c.settle(carried, func(before []Fact) (next, all []Fact) {
			all = must(l.inferRound(c, before))
			return all[1 : 1+l.carried], all
		})
		if c.has(loopCondition) && !c.in[loopCondition].surely(true) || !results[0].surely(true) {
			trips = ir.Unknown
		}
	}
	copy(c.out, carried)
	for i := l.carried; i < len(c.out); i++ {
		c.out[i] = stacked(results[1+i].Type, 0, trips)
	}
}

func (l loop) run(c *call) {
	trips, going := math.MaxInt, !c.has(loopCondition) || holds(c.inputs[loopCondition])
	if c.has(loopTrips) {
		trips = only[int]("the trip count", c.inputs[loopTrips])
	}
	carried, scans := c.inputs[len(c.inputs)-l.carried:], make(rounds, len(c.outputs)-l.carried)
	// As in ONNX Runtime, the body can end the loop even if the node is given no condition.
	for i := 0; i < trips && going; i++ {
		counter, condition := tensor.Scalar(int64(i)).Reshape(l.counterShape...), tensor.Scalar(going).Reshape(l.conditionShape...)
		results := must(c.Subgraph(l.body, append([]tensor.Value{counter, condition}, carried...)))
		going, carried = holds(results[0]), results[1:1+l.carried]
		scans.add(results[1+l.carried:])
	}
	copy(c.outputs, carried)
	for i, items := range scans {
		if len(items) == 0 {
			c.setFromTypes(l.carried)
			return
		}
		c.setOut(l.carried+i, c.stack(items, 0))
	}
}

func (l loop) flops(c *inference) float64 {
	if trips, ok := l.mostTrips(c).Int(); ok && trips < math.MaxInt32 { // more stands for no limit
		return float64(trips) * c.bodyFlops(l.body)
	}
	return c.bodyFlops(l.body)
}

// declared returns the types that a file gives some values.
func declared(values []*ir.Value) []Fact {
	facts := make([]Fact, len(values))
	for i, v := range values {
		facts[i].Type = v.Type
	}
	return facts
}
