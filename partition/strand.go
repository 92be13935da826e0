package partition

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Strand is a set of nodes that are cut together along one loop, so that the pieces of a value go
// from node to node without being joined: an attention block by heads, a pair of MatMuls by their
// hidden width, a table with the output layer that is tied to it.
type Strand struct {
	Pass    Pass
	Members []Member // in the graph's order

	// Steps is the number of equal slices of the loop. Any run of them can be a part.
	Steps int

	// Weights are the constants that are cut with the strand, each with how.
	Weights []CutWeight
}

// CutWeight is a constant and how a strand runs along it.
type CutWeight struct {
	Value *ir.Value
	Along ops.Along
}

// Member is a node of a strand.
type Member struct {
	Node   *ir.Node
	Factor ops.Factor

	// Outer is how many runs of the strand's loop the factor is: 3 for the columns of a fused QKV.
	// Lead is as in ops.Along.
	Outer, Lead int
}

// In returns how the strand runs along an input.
func (m Member) In(i int) ops.Along { return m.along(m.Factor.In[i]) }

// Out returns how the strand runs along an output.
func (m Member) Out(i int) ops.Along { return m.along(m.Factor.Out[i]) }

func (m Member) along(a ops.Along) ops.Along {
	if !a.Cuts() {
		return a
	}
	return ops.Along{Axis: a.Axis, Outer: a.Outer * m.Outer, Lead: a.Lead + m.Lead}
}

// Valid reports whether the factor has steps in so many runs. Unequal runs do not nest with others.
func (m Member) Valid() bool {
	nests := func(a ops.Along) bool { return a.Lead > 0 && m.Outer > 1 || m.Lead > 0 && a.Outer > 1 }
	return m.Factor.Size%m.Outer == 0 && m.steps() > 1 && !slices.ContainsFunc(m.Factor.In, nests) && !slices.ContainsFunc(m.Factor.Out, nests)
}

func (m Member) steps() int { return m.Factor.Size / m.Outer }

// PassOf returns the pass that splits a node's operator, or "".
func PassOf(n *ir.Node) Pass {
	switch {
	case n.Is("Gather"), ops.IsVendor(n, "GatherBlockQuantized"):
		return SplitGather
	case n.Is("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul", "Einsum"),
		ops.IsVendor(n, "MatMulNBits", "FusedMatMul", "FusedGemm", "QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "Attention", "QAttention"):
		return SplitMatMul
	case n.Is("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"), ops.IsVendor(n, "FusedConv"):
		return SplitConv
	case n.Is("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "TopK", "ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax",
		"ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"):
		return SplitReduce
	case ops.IsDecoder(n):
		return SplitCTC
	}
	return ""
}

// Strands finds the strands that the request's passes allow, no two with a node in common, and the
// operators that those passes are for but cannot split.
//
// It goes through the operators with a weight in the graph's order, and keeps for each the cut that
// needs the least traffic. So a product is cut by columns when a later one can then be cut along its
// sum, which is Megatron's scheme.
func Strands(r Request, views *Views) (strands []*Strand, declined []Declined) {
	f := newFinder(r, views)
	strands, declined = decoderStrands(r, views)
	strands = append(strands, r.products.strands...)
	for n := range r.products.of {
		f.taken[n] = true
	}
	reasons := map[*ir.Node]string{}
	for _, n := range r.Graph.Nodes {
		if !f.isSeed(n) || f.taken[n] {
			continue
		}
		if best := f.best(n); best != nil {
			s := best.strand()
			strands = append(strands, s)
			for _, m := range s.Members {
				f.taken[m.Node] = true
			}
			maps.Copy(reasons, best.refused)
		} else {
			reasons[n] = "no loop of constant size runs along its weight as that is stored"
			for _, m := range f.starts(n) {
				reasons[n] = cmp.Or(m.Obstacle(f.Facts), reasons[n])
			}
		}
	}
	for n := range r.Graph.AllNodes() {
		if n.Function != nil && n.Graph() == r.Graph && views.HidesWeight(n) && r.Passes.Allows(SplitMatMul) {
			declined = append(declined, Declined{n, SplitMatMul, "its function is placed as a whole, or needs another opset than the model's"})
		}
		if reason := cmp.Or(reasons[n], f.whyNoSeed(n)); reason != "" && !f.taken[n] && r.Passes.Allows(PassOf(n)) {
			declined = append(declined, Declined{n, PassOf(n), reason})
		}
	}
	return strands, declined
}

// weightOf returns the input of an operator that holds its largest weight, or -1.
func (f *finder) weightOf(n *ir.Node) int {
	operands, largest := len(n.Inputs()), -1
	switch PassOf(n) {
	case SplitGather:
		operands = 1
	case SplitReduce, SplitCTC, "":
		operands = 0
	}
	for i, v := range n.Inputs()[:operands] {
		bias := i == 2 && n.Is("Gemm", "Conv", "ConvTranspose")
		if f.views.IsWeight(v) && !bias && (largest < 0 || f.bytes(v) > f.bytes(n.Input(largest))) {
			largest = i
		}
	}
	return largest
}

// isSeed reports whether a strand may start at n. A reduction follows a cut made for a weight,
// unless its pass is the only one asked for.
func (f *finder) isSeed(n *ir.Node) bool {
	if pass := PassOf(n); pass == "" || !f.Passes.Allows(pass) || f.views.Has(n) {
		return false
	} else if pass == SplitReduce {
		return slices.Equal(f.Passes.Named, []Pass{SplitReduce})
	}
	return f.weightOf(n) >= 0
}

// whyNoSeed says why an operator with a weight worth mentioning starts no strand.
func (f *finder) whyNoSeed(n *ir.Node) string {
	switch pass := PassOf(n); {
	case pass == SplitReduce || pass == SplitCTC || f.views.Has(n):
		return ""
	case pass == "":
		return f.whyNoPass(n)
	}
	for _, v := range n.Inputs() {
		switch {
		case v == nil || v.Weight == nil || v.Weight.Size() < smallBytes:
		case v.Overridable:
			return fmt.Sprintf("its weight %q is also an input of the model, which a caller may override; --freeze makes it a constant", v.Name)
		case n.Graph() != f.Graph:
			return fmt.Sprintf("it lies inside %v, which runs on one device", n.Graph().Owner())
		}
	}
	if f.Passes.Only && PassOf(n) != SplitGather && n.Graph() == f.Graph && f.weightOf(n) < 0 {
		return "none of its operands is a weight, and no cut reaches it"
	}
	return ""
}

// whyNoPass speaks of an operator that no pass is for, if it has a weight of half a device's share.
func (f *finder) whyNoPass(n *ir.Node) string {
	for _, v := range n.Inputs() {
		if v != nil && n.Function == nil && n.Graph() == f.Graph && f.bytes(v) >= max(smallBytes, f.totalBytes/f.Devices/2) {
			return fmt.Sprintf("no pass is for this operator, and no cut reaches its weight %q", v.Name)
		}
	}
	return ""
}

// Obstacle says why the parts of a member cannot be combined in standard operators at its opset, or
// returns "".
func (m Member) Obstacle(facts *ops.Facts) string {
	if m.Factor.Combine == ops.Independent {
		return ""
	}
	n, dtype := m.Node, facts.Of(m.Node.Input(0)).DType
	ranks := n.Is("ArgMax", "ArgMin", "TopK")
	switch {
	case m.Factor.Combine == ops.Sum:
		return ""
	case (ranks || m.Factor.Combine == ops.Select) && m.In(0).Outer > 1:
		return "the parts of its axis interleave"
	case m.Factor.Combine == ops.Select && n.Opset >= 7:
		return ""
	case n.Opset < 8:
		return "combining its parts takes operators that broadcast, which needs opset 8"
	case PassOf(n) != SplitReduce:
		return "it has no staged form"
	case ranks && n.Opset < 11:
		return "merging the parts' indices takes GatherElements, which needs opset 11"
	case n.Is("TopK") && facts.Of(n.Input(1)).Value == nil:
		return "its k is not a constant"
	case n.Is("TopK") && ir.AttrOr(n, "sorted", 1) == 0:
		return "with sorted=0, stages would give its results in another order"
	case ranks || dtype.IsFloat():
		return ""
	case dtype != tensor.Int32 && dtype != tensor.Int64 || n.Is("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
		return fmt.Sprintf("stages would round differently, or lack an operator, in %v", dtype)
	case n.Is("ReduceMax", "ReduceMin") && n.Opset < 12:
		return "Max and Min take integers from opset 12"
	}
	return ""
}
