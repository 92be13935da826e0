package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on sequences. A kernel never changes the items of a sequence.
func init() {
	register(
		op{name: "SequenceEmpty", since: 11, bind: bindSequenceEmpty},
		op{name: "SequenceConstruct", since: 11, inputs: 1, bind: is(sequenceConstructRules)},
		op{name: "SequenceInsert", since: 11, inputs: 2, bind: is(sequenceInsertRules)},
		op{name: "SequenceErase", since: 11, inputs: 1, bind: is(sequenceEraseRules)},
		op{name: "SequenceAt", since: 11, inputs: 2, bind: is(rules{
			infer: func(c *inference) { c.out[0].Type = c.item(0) },
			run:   func(c *call) { c.setOut(0, c.sequence(0).Items[c.place(1, len(c.sequence(0).Items))]) },
			flops: free,
		})},
		op{name: "SequenceLength", since: 11, inputs: 1, bind: is(rules{
			infer: func(c *inference) { c.out[0].Type = ir.TensorType(tensor.Int64) },
			run:   func(c *call) { c.setOut(0, tensor.Scalar(int64(len(c.sequence(0).Items)))) },
		})},
		op{name: "SplitToSequence", since: 11, inputs: 1, bind: bindSplitToSequence},
		op{name: "ConcatFromSequence", since: 11, inputs: 1, bind: bindConcatFromSequence},
		op{name: "SequenceMap", since: 17, inputs: 1, bind: bindSequenceMap},
	)
}

func sequenceOf(item ir.Type) Fact { return Fact{Type: ir.Type{Kind: ir.Sequence, Elem: &item}} }

// item returns what holds of every item of an input that is a sequence.
func (c *inference) item(i int) ir.Type {
	if c.in[i].Kind != ir.Sequence {
		return ir.Type{}
	}
	return *c.in[i].Elem
}

func (c *call) sequence(i int) *tensor.Sequence {
	s, ok := c.inputs[i].(*tensor.Sequence)
	if !ok {
		failf("input %d is a %v, not a sequence", i, ir.TypeOf(c.inputs[i]))
	}
	return s
}

// place returns the item that an input points at, among so many.
func (c *call) place(input, length int) int {
	return position(int64(only[int]("the position", c.inputs[input])), length)
}

func newSequence(dtype tensor.DType, items []*tensor.Tensor) *tensor.Sequence {
	for _, item := range items {
		if item.DType() != dtype {
			failf("a sequence of %v cannot hold %v", dtype, item)
		}
	}
	return &tensor.Sequence{DType: dtype, Items: items}
}

func bindSequenceEmpty(n node) rules {
	dtype := n.dtype("dtype", tensor.Float32)
	return rules{
		infer: func(c *inference) { c.out[0] = sequenceOf(ir.Type{DType: dtype}) },
		run:   func(c *call) { c.setOut(0, newSequence(dtype, nil)) },
	}
}

var sequenceConstructRules = rules{
	infer: func(c *inference) {
		item := c.in[0].Type
		for _, in := range c.in[1:] {
			item = commonType(item, in.Type)
		}
		c.out[0] = sequenceOf(item)
	},
	run: func(c *call) {
		items := make([]*tensor.Tensor, len(c.inputs))
		for i, in := range c.inputs {
			items[i] = tensorOf("an item", in)
		}
		c.setOut(0, newSequence(items[0].DType(), items))
	},
	flops: free,
}

var sequenceInsertRules = rules{
	infer: func(c *inference) { c.out[0] = sequenceOf(commonType(c.item(0), c.in[1].Type)) },
	run: func(c *call) {
		s := c.sequence(0)
		at := len(s.Items)
		if c.has(2) && only[int]("the position", c.inputs[2]) != at {
			at = c.place(2, at)
		}
		c.setOut(0, newSequence(s.DType, slices.Insert(slices.Clip(s.Items), at, c.in(1))))
	},
	flops: free,
}

var sequenceEraseRules = rules{
	infer: func(c *inference) { c.out[0] = sequenceOf(c.item(0)) },
	run: func(c *call) {
		s, index := c.sequence(0), -1
		if c.has(1) {
			index = only[int]("the position", c.inputs[1])
		}
		at := position(int64(index), len(s.Items))
		c.setOut(0, newSequence(s.DType, slices.Concat(s.Items[:at], s.Items[at+1:])))
	},
}

func bindSplitToSequence(n node) rules {
	axis, dropsAxis := n.int("axis", 0), n.Input(1) == nil && !n.flag("keepdims", true)
	return rules{
		infer: func(c *inference) {
			c.out[0] = sequenceOf(ir.Type{DType: c.in[0].DType})
			at := axisOf(axis, len(c.shape(0)))
			shape := c.shape(0).With(at, either(c.has(1), ir.Unknown, ir.Const(1)))
			if dropsAxis {
				shape = slices.Delete(shape, at, at+1)
			}
			c.out[0].Elem.Shape = shape
		},
		run: func(c *call) {
			in := c.in(0)
			at := axisOf(axis, in.Rank())
			var items []*tensor.Tensor
			if sizes := itemSizes(c, in.Shape()[at]); len(sizes) > 0 {
				items = c.evalMulti("Split", ir.Attrs("axis", at), len(sizes), in, int64s(sizes...))
			}
			for i := 0; dropsAxis && i < len(items); i++ {
				items[i] = items[i].Reshape(slices.Delete(slices.Clone(in.Shape()), at, at+1)...)
			}
			c.setOut(0, newSequence(in.DType(), items))
		},
		flops: free,
	}
}

// itemSizes returns what SplitToSequence cuts an axis into. Its second input lists that, or is the
// size of all items but the last.
func itemSizes(c *call, whole int) (sizes []int) {
	if c.has(1) && c.in(1).Rank() > 0 {
		return tensor.Values[int](c.in(1))
	}
	each := optional(c, 1, 1)
	if each < 1 {
		failf("it cannot split into parts of %d", each)
	}
	afford(whole/each, tensorOverhead)
	for ; whole > 0; whole -= each {
		sizes = append(sizes, min(each, whole))
	}
	return sizes
}

func bindConcatFromSequence(n node) rules {
	axis, stacks := required[int](n, "axis"), n.flag("new_axis", false)
	return rules{
		infer: func(c *inference) {
			item := c.item(0)
			if c.out[0].Type = item; stacks {
				c.out[0] = stacked(item, axis, ir.Unknown)
			} else if item.Shape != nil {
				c.out[0].Shape = item.Shape.With(axisOf(axis, len(item.Shape)), ir.Unknown)
			}
		},
		run: func(c *call) {
			switch items := c.sequence(0).Items; {
			case len(items) == 0:
				failf("its sequence is empty")
			case stacks:
				c.setOut(0, c.stack(items, axis))
			default:
				c.setOut(0, c.eval("Concat", ir.Attrs("axis", axis), items...))
			}
		},
		flops: free,
	}
}

func bindSequenceMap(n node) rules {
	body := n.body("body", len(n.Inputs()), len(n.Outputs()))
	return rules{
		infer: func(c *inference) {
			in := slices.Clone(c.in)
			for i := range in {
				if in[i].Kind == ir.Sequence {
					in[i] = Fact{Type: c.item(i)}
				}
			}
			for i, item := range c.mappedItems(body, in) {
				c.out[i] = sequenceOf(item)
			}
		},
		run: func(c *call) { mapSequences(c, body) },
	}
}

// mappedItems returns what holds of each output of body, whichever items it is given.
func (c *inference) mappedItems(body *ir.Graph, in []Fact) []ir.Type {
	repeats := &c.facts.repeats
	repeats.enter()
	defer repeats.leave()
	first := c.subgraph(body, in)
	items := make([]ir.Type, len(first))
	if repeats.spent() {
		for i, f := range first {
			items[i] = shapeless(f.Type)
		}
		return items
	}
	// A size that may differ between items gets another symbol in each pass.
	repeats.count++
	for i, second := range c.subgraph(body, in) {
		items[i] = commonType(first[i].Type, second.Type)
	}
	return items
}

// mapSequences runs body on each item of the inputs that are sequences, and the other inputs whole.
func mapSequences(c *call, body *ir.Graph) {
	length, results := len(c.sequence(0).Items), make(rounds, len(c.outputs))
	for _, in := range c.inputs {
		if s, ok := in.(*tensor.Sequence); ok && len(s.Items) != length {
			failf("its sequences have %d and %d items", length, len(s.Items))
		}
	}
	if length == 0 {
		c.setFromTypes(0)
		return
	}
	for k := range length {
		inputs := slices.Clone(c.inputs)
		for i, in := range inputs {
			if s, ok := in.(*tensor.Sequence); ok {
				inputs[i] = s.Items[k]
			}
		}
		results.add(must(c.Subgraph(body, inputs)))
	}
	for i, items := range results {
		c.setOut(i, newSequence(items[0].DType(), items))
	}
}
