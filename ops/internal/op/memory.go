package op

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// What ONNX Runtime's CPU kernels take. ops/testdata/scratch.txt has the measurements.

// Memory is how ONNX Runtime holds an operator's operands and results, which a plan must know to fit.
type Memory struct {
	Aliases  bool // the first result lies in the memory of the first operand, unless it is an output
	Dropped  bool // the node is removed, so that not even a weight is copied
	Unfolded bool // it runs each time, even if its operands are constants
	Blocked  bool // in float32 it may run on copies of its pictures, with the channels in blocks: see Rules.Blocks
	Epilogue bool // it is fused into a blocked convolution whose result it alone reads, if its other operands are constants
	Packs    bool // its weights are replaced at load by a copy in its own order, even with lean options
	Half     bool // it has a float16 kernel. Any other operator runs on float32 copies

	// Workspace is the most of its scratch that is the same however small its operands are.
	Workspace int
}

// MemoryOf returns that of a node. One that is drawn, or that has a subgraph, is never folded.
func MemoryOf(n *ir.Node) Memory {
	var m Memory
	if record := table[opID{n.Domain, n.Op}]; record != nil {
		m = record.Memory
	}
	m.Unfolded = m.Unfolded || Random(n) || HasSubgraph(n)
	return m
}

// Footprint estimates bytes, as two amounts. Of a part of the node, the first shrinks as the first operand
// does, and the second as the first result does.
type Footprint func(c *Inference) (operand, result int)

// OperandCopies is the footprint of so many copies of the first operand.
func OperandCopies(count int) Footprint {
	return func(c *Inference) (operand, result int) { return count * c.InBytes(0), 0 }
}

// ResultCopy is the footprint of one copy of the first result.
func ResultCopy(c *Inference) (operand, result int) { return 0, c.OutBytes(0) }

// PerElement is the footprint of a table with an entry for each element of an input.
func PerElement(input, bytes int) Footprint {
	return func(c *Inference) (operand, result int) { return bytes * c.InCount(input), 0 }
}

// Taking returns the record with more scratch in its rules.
func (r Record) Taking(more Footprint) Record {
	bind := r.Bind
	r.Bind = func(n Node) Rules { return bind(n).Taking(more) }
	return r
}

// Taking returns the rules with more scratch.
func (r Rules) Taking(more Footprint) Rules {
	own := r.Scratch
	r.Scratch = func(c *Inference) (operand, result int) {
		if own != nil {
			operand, result = own(c)
		}
		a, b := more(c)
		return operand + a, result + b
	}
	return r
}

// AsEpilogue returns the record of an operator that ONNX Runtime fuses into the convolution before it.
func (r Record) AsEpilogue() Record {
	r.Memory.Epilogue = true
	return r
}

// Packing returns the record of an operator whose kernel is of little use without packing its weights.
func (r Record) Packing() Record {
	r.Memory.Packs = true
	return r
}

// InHalf returns the record of an operator for which ONNX Runtime has a float16 kernel.
func (r Record) InHalf() Record {
	r.Memory.Half = true
	return r
}

// InCount returns the number of elements in an input, or 0 if it is omitted.
func (c *Inference) InCount(i int) int {
	if !c.Has(i) {
		return 0
	}
	return Size(c.Shape(i).Count())
}

// InBytes returns the size of an input, or 0 if it is omitted.
func (c *Inference) InBytes(i int) int {
	if !c.Has(i) {
		return 0
	}
	return c.In[i].DType.StoredBytes(c.InCount(i))
}

// OutCount returns the number of elements in an output.
func (c *Inference) OutCount(i int) int { return Size(c.Out[i].Shape.Count()) }

// OutBytes returns the size of an output.
func (c *Inference) OutBytes(i int) int { return c.Out[i].DType.StoredBytes(c.OutCount(i)) }

// IsWeight reports whether an input is stored in the model, so that a kernel can prepare it at load.
func (c *Inference) IsWeight(i int) bool {
	return c.Has(i) && (c.Node.Input(i).Constant() != nil || c.weights != nil && c.weights[i])
}

func isHalf(f Fact) bool { return f.Kind == ir.Tensor && f.DType == tensor.Float16 }

// Widened reports whether ONNX Runtime runs the node on float32 copies of its float16 operands.
func (c *Inference) Widened() bool {
	m := MemoryOf(c.Node)
	return !m.Half && !m.Aliases && !HasSubgraph(c.Node) && (slices.ContainsFunc(c.In, isHalf) || slices.ContainsFunc(c.Out, isHalf))
}

// AsRun returns the node as its kernel sees it: in float32, if it is Widened.
func (c *Inference) AsRun() *Inference {
	if !c.Widened() {
		return c
	}
	wide := *c
	wide.In, wide.Out = slices.Clone(c.In), slices.Clone(c.Out)
	for _, facts := range [][]Fact{wide.In, wide.Out} {
		for i := range facts {
			if isHalf(facts[i]) {
				facts[i].DType = tensor.Float32
			}
		}
	}
	return &wide
}

// Widening returns what the float32 copies take: by how much the weights grow at load, and the scratch.
func (c *Inference) Widening() (weights, operand, result int) {
	if !c.Widened() {
		return 0, 0, 0
	}
	for i, f := range c.In {
		if size, _ := f.Size(); isHalf(f) && c.IsWeight(i) {
			weights += size
		} else if isHalf(f) {
			operand += 2 * size
		}
	}
	for _, f := range c.Out {
		if size, _ := f.Size(); isHalf(f) {
			result += size
		}
	}
	// A float16 result is made only after the operands' copies are freed.
	return weights, operand, max(result, 2*result-operand)
}

// Working returns the record with its Workspace.
func (r Record) Working(bytes int) Record {
	r.Memory.Workspace = bytes
	return r
}
