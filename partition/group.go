package partition

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Group is a set of nodes that are cut together along one loop, so that the pieces of a value go
// from node to node without being joined: an attention block by heads, a pair of MatMuls by their
// hidden width, a table with the output layer that is tied to it.
type Group struct {
	Pass    Pass
	Members []Member // in the graph's order

	// Steps is the number of equal slices of the loop. Any consecutive ones can be a part.
	Steps int

	// Weights are the constants that are cut with the group, each with how.
	Weights []CutWeight
}

// CutWeight is a constant and how a group runs along it.
type CutWeight struct {
	Value *ir.Value
	Along ops.Along
}

// Member is a node of a group.
type Member struct {
	Node   *ir.Node
	Factor ops.Factor

	// Outer is how many runs of the group's loop the factor is: 3 for the columns of a fused QKV.
	// Lead is as in ops.Along.
	Outer, Lead int
}

// In returns how the group runs along an input.
func (m Member) In(i int) ops.Along { return m.along(m.Factor.In[i]) }

// Out returns how the group runs along an output.
func (m Member) Out(i int) ops.Along { return m.along(m.Factor.Out[i]) }

func (m Member) along(a ops.Along) ops.Along {
	if !a.Cuts() {
		return a
	}
	return ops.Along{Axis: a.Axis, Outer: a.Outer * m.Outer, Lead: a.Lead + m.Lead}
}

// Valid reports whether the factor divides into Outer runs of at least two steps each. Unequal runs (Lead) do not nest
// with other runs.
func (m Member) Valid() bool {
	nests := func(a ops.Along) bool { return a.Lead > 0 && m.Outer > 1 || m.Lead > 0 && a.Outer > 1 }
	return m.Factor.Size%m.Outer == 0 && m.steps() > 1 && (!m.Factor.Spare || m.Outer == 1) &&
		!slices.ContainsFunc(m.Factor.In, nests) && !slices.ContainsFunc(m.Factor.Out, nests)
}

func (m Member) steps() int { return m.Factor.Size / m.Outer }

// Obstacle says why the parts of a member cannot be combined in standard operators at its opset, or
// returns "".
func (m Member) Obstacle(facts *ops.Facts) string {
	if m.Factor.Combine == ops.Independent {
		return ""
	}
	n, dtype := m.Node, facts.Of(m.Node.Input(0)).DType
	staging := ops.StagingOf(n)
	ranks := staging.Method == ops.Ranked
	switch {
	case m.Factor.Combine == ops.Sum:
		return ""
	case (ranks || m.Factor.Combine == ops.Select) && m.In(0).Outer > 1:
		return "the parts of its axis interleave"
	case m.Factor.Combine == ops.Select && n.Opset >= 7:
		return ""
	case n.Opset < 8:
		return "combining its parts takes operators that broadcast, which needs opset 8"
	case staging.Method == 0:
		return "it has no staged form"
	case ranks && n.Opset < 11:
		return "merging the parts' indices takes GatherElements, which needs opset 11"
	case n.Is("TopK") && facts.Of(n.Input(1)).Value == nil:
		return "its k is not a constant"
	case n.Is("TopK") && ir.AttrOr(n, "sorted", 1) == 0:
		return "with sorted=0, stages would give its results in another order"
	case ranks || dtype.IsFloat():
		return ""
	case dtype != tensor.Int32 && dtype != tensor.Int64 || staging.Method != ops.Folded || staging.Last != "" || staging.Part == "ReduceMean":
		return fmt.Sprintf("stages would round differently, or lack an operator, in %v", dtype)
	case (staging.Combine == "Max" || staging.Combine == "Min") && n.Opset < 12:
		return "Max and Min take integers from opset 12"
	}
	return ""
}

// factorCache asks for the factors of each node once.
type factorCache struct {
	facts *ops.Facts
	known memo.Map[*ir.Node, []ops.Factor]
}

func (c *factorCache) of(n *ir.Node) []ops.Factor { return c.known.Get(n, c.facts.Factors) }

// producing returns how the producer of v is cut, into independent parts, so that v is cut along.
func (c *factorCache) producing(v *ir.Value, along ops.Along) (Member, bool) {
	n := v.Producer()
	output := slices.Index(n.Outputs(), v)
	for _, f := range c.of(n) {
		if m, ok := match(n, f, f.Out[output], along); ok && f.Combine == ops.Independent {
			return m, true
		}
	}
	return Member{}, false
}

// match returns the member that cuts an operand as wanted, given that the factor f runs along that operand as own.
func match(n *ir.Node, f ops.Factor, own, wanted ops.Along) (Member, bool) {
	if !own.Cuts() || !wanted.Cuts() || own.Axis != wanted.Axis || wanted.Outer%own.Outer != 0 || own.Lead > 0 && own != wanted {
		return Member{}, false
	}
	m := Member{Node: n, Factor: f, Outer: wanted.Outer / own.Outer, Lead: wanted.Lead - own.Lead}
	return m, m.Valid()
}
