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

// body returns a subgraph of the node, which must take and give so many values.
func (n node) body(name string, inputs, outputs int) *ir.Graph {
	g := required[*ir.Graph](n, name)
	if inputs < len(g.Required()) || inputs > len(g.Inputs) || outputs != len(g.Outputs) {
		failf("its %s must have %d inputs and %d outputs, not %d and %d", name, inputs, outputs, len(g.Required()), len(g.Outputs))
	}
	return g
}

// only returns the element of a value that must be a tensor of one.
func only[T int | float64](what string, v tensor.Value) T {
	t := tensorOf(what, v)
	if t.Len() != 1 {
		failf("%s must be one element, not %v", what, t)
	}
	return tensor.Values[T](t)[0]
}

func tensorOf(what string, v tensor.Value) *tensor.Tensor {
	t, ok := v.(*tensor.Tensor)
	if !ok {
		failf("%s must be a tensor, not %v", what, ir.TypeOf(v))
	}
	return t
}

func holds(condition tensor.Value) bool { return only[int]("the condition", condition) != 0 }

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

func (c *inference) bodyFlops(g *ir.Graph) (flops float64) {
	for _, n := range g.Nodes {
		flops += c.facts.Flops(n)
	}
	return flops
}

// settle infers a body again and again, until what is said of the carried values holds in every
// round. It returns that, and the outputs of the last pass.
func settle(initial []Fact, pass func(carried []Fact) (next, rest []Fact)) (carried, rest []Fact) {
	carried = make([]Fact, len(initial))
	for i, f := range initial {
		carried[i].Type = f.Type
	}
	for {
		next, rest := pass(carried)
		settled := true
		for i, before := range carried {
			carried[i].Type = commonType(before.Type, next[i].Type)
			settled = settled && carried[i].String() == before.String()
		}
		if settled {
			for i, f := range carried {
				if f.Kind == ir.Optional && next[i].Kind != ir.Optional { // the body has filled it
					carried[i].Type = *f.Elem
				}
			}
			return carried, rest
		}
	}
}

// stacked returns the type of count tensors of one type, joined along a new axis.
func stacked(item ir.Type, axis int, count ir.Dim) Fact {
	if item.Shape != nil {
		item.Shape = slices.Insert(slices.Clone(item.Shape), axisOf(axis, len(item.Shape)+1), count)
	}
	return Fact{Type: item}
}

// stack joins one or more tensors of one shape along a new axis.
func (c *call) stack(items []*tensor.Tensor, axis int) *tensor.Tensor {
	at, grown := axisOf(axis, items[0].Rank()+1), make([]*tensor.Tensor, len(items))
	for i, item := range items {
		if !slices.Equal(item.Shape(), items[0].Shape()) {
			failf("it cannot stack %v on %v", item, items[0])
		}
		grown[i] = item.Reshape(slices.Insert(slices.Clone(item.Shape()), at, 1)...)
	}
	return c.eval("Concat", ir.Attrs("axis", at), grown...)
}

// rounds collects what each round of a body adds to the scan outputs.
type rounds [][]*tensor.Tensor

func (r rounds) add(values []tensor.Value) {
	for i, v := range values {
		item := tensorOf("a scan output", v)
		if len(r[i]) == cap(r[i]) { // small items escape the check on memory one by one
			afford(len(r[i]), tensorOverhead)
		}
		r[i] = append(r[i], item)
	}
}

// setFromTypes makes the outputs of a node whose body never ran. Their types can only be inferred,
// and a size that stays open is 0.
func (c *call) setFromTypes(first int) {
	facts := &Facts{of: map[*ir.Value]Fact{}}
	for _, v := range c.bound.node.Captures() {
		facts.of[v] = FactOf(c.Captured(v))
	}
	in := make([]Fact, len(c.inputs))
	for i, v := range c.inputs {
		if v != nil {
			in[i] = FactOf(v)
		}
	}
	for i, out := range c.bound.infer(in, facts).out[first:] {
		if out.Kind == ir.Sequence {
			c.setOut(first+i, &tensor.Sequence{DType: out.Elem.DType})
			continue
		}
		if out.DType == tensor.Undefined {
			failf("its body never ran, and does not declare the type of output %d", first+i)
		}
		shape := make([]int, max(len(out.Shape), 1))
		for axis, d := range out.Shape {
			if d.IsConst() {
				shape[axis] = size(d)
			}
		}
		if tensor.Count(shape) > 0 { // only the open number of rounds can have been wrong
			shape[0] = 0
		}
		c.setOut(first+i, tensor.New(out.DType, shape...))
	}
}

func bindLoop(n node) rules {
	carried := max(len(n.Inputs())-2, 0)
	body := n.body("body", 2+carried, 1+len(n.Outputs()))
	if len(n.Outputs()) < carried || slices.Contains(n.Inputs()[len(n.Inputs())-carried:], nil) {
		failf("each of its %d carried values needs an input and an output", carried)
	}
	// The counter and the condition are scalars, or vectors of one if the body declares them so.
	single := func(input int) []int { return slices.Repeat([]int{1}, min(len(body.Inputs[input].Type.Shape), 1)) }
	counter, flag := single(0), single(1)
	limit := func(c *inference) ir.Dim {
		if c.has(1) && c.in[1].surely(false) {
			return ir.Const(0)
		}
		if !c.has(0) || len(c.in[0].Dims()) != 1 {
			return ir.Unknown
		}
		if d := c.dims(0)[0]; d.AtLeast(0) {
			return d
		} else if d.IsConst() {
			return ir.Const(0)
		}
		return ir.Unknown
	}
	return rules{
		infer: func(c *inference) {
			initial, trips := c.in[len(c.in)-carried:], limit(c)
			pass := func(state []Fact) (next, rest []Fact) {
				going := FactOf(tensor.Scalar(true).Reshape(flag...)) // or the round would not begin
				head := []Fact{{Type: ir.Type{DType: tensor.Int64, Shape: ir.ShapeOf(counter...)}}, going}
				out, err := c.facts.graph(body, append(head, state...))
				if err != nil && trips == ir.Const(0) {
					out, err = declared(body.Outputs), nil
				}
				out = must(out, err)
				return out[1 : 1+carried], out
			}
			var final, out []Fact
			if trips == ir.Const(0) {
				_, out = pass(initial)
				final = initial
			} else if final, out = settle(initial, pass); c.has(1) && !c.in[1].surely(true) || !out[0].surely(true) {
				trips = ir.Unknown
			}
			copy(c.out, final)
			for i := carried; i < len(c.out); i++ {
				c.out[i] = stacked(out[1+i].Type, 0, trips)
			}
		},
		run: func(c *call) {
			trips, going := math.MaxInt, !c.has(1) || holds(c.inputs[1])
			if c.has(0) {
				trips = only[int]("the trip count", c.inputs[0])
			}
			state, scans := c.inputs[len(c.inputs)-carried:], make(rounds, len(c.outputs)-carried)
			// As in ONNX Runtime, the body can end the loop even if the node is given no condition.
			for i := 0; i < trips && going; i++ {
				head := []tensor.Value{tensor.Scalar(int64(i)).Reshape(counter...), tensor.Scalar(going).Reshape(flag...)}
				out := must(c.Subgraph(body, append(head, state...)))
				going, state = holds(out[0]), out[1:1+carried]
				scans.add(out[1+carried:])
			}
			copy(c.outputs, state)
			for i, items := range scans {
				if len(items) == 0 {
					c.setFromTypes(carried)
					break
				}
				c.setOut(carried+i, c.stack(items, 0))
			}
		},
		flops: func(c *inference) float64 {
			if trips, ok := limit(c).Int(); ok && trips < math.MaxInt32 { // more stands for no limit
				return float64(trips) * c.bodyFlops(body)
			}
			return c.bodyFlops(body)
		},
	}
}

func declared(values []*ir.Value) []Fact {
	facts := make([]Fact, len(values))
	for i, v := range values {
		facts[i].Type = v.Type
	}
	return facts
}
