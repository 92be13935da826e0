package transform

import (
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// split puts the parts of a member on their devices. This is the one splitter: all that it knows of
// an operator is the factor that its record gives.
func (r *rewriter) split(m member) {
	n := m.Node
	switch {
	case len(m.split.Shares) == 1:
		r.place(n, m.split.Shares[0].Device)
	case ops.IsDecoder(n):
		r.splitDecoder(m)
	case m.Factor.Combine == ops.Select:
		r.splitRows(m)
	case m.Factor.Combine == ops.Reduce:
		r.splitReduction(m)
	case m.Factor.Combine == ops.Sum && n.Is("QLinearMatMul"):
		r.splitQuantizedSum(m)
	case m.Factor.Combine == ops.Sum:
		r.setPartials(n.Output(0), "Sum", r.parts(m)[0], nil)
	default:
		for i, values := range r.parts(m) {
			if v := n.Output(i); v != nil {
				r.setPieces(v, pieces{r.layoutOf(v, m.Out(i), m.split), values})
			}
		}
	}
}

// operands returns what each part of a member reads.
func (r *rewriter) operands(m member) [][]*ir.Value {
	operands := make([][]*ir.Value, len(m.split.Shares))
	for i, v := range m.Node.Inputs() {
		for part, share := range m.split.Shares {
			var operand *ir.Value // stays omitted where only the first part takes it, as a bias
			switch {
			case m.In(i).Cuts():
				operand = r.inPieces(v, m.In(i), m.split)[part]
			case part == 0 || !slices.Contains(m.Factor.Once, i):
				operand = r.whole(v, share.Device)
			case m.Node.Is("Gemm") && m.Node.Opset < optionalBiasSince:
				operand = r.b.Scalar(r.source.Facts.Of(v).DType, 0)
			}
			operands[part] = append(operands[part], operand)
		}
	}
	return operands
}

// parts emits a member's operator once for each share, and returns the results by output and part.
func (r *rewriter) parts(m member) [][]*ir.Value {
	n := m.Node
	results := make([][]*ir.Value, len(n.Outputs()))
	for part, inputs := range r.operands(m) {
		share := m.split.Shares[part]
		p := &ops.Part{
			Builder: r.onPart(m, part), Node: ir.NewCopier("").Blank(n), Inputs: inputs,
			Factor: m.Factor, Steps: m.Factor.Size / m.split.Steps * share.Steps,
		}
		r.source.Facts.Adapt(n, p)
		for len(p.Inputs) > 0 && p.Inputs[len(p.Inputs)-1] == nil {
			p.Inputs = p.Inputs[:len(p.Inputs)-1]
		}
		outputs := make([]*ir.Value, len(results))
		for i, v := range n.Outputs() {
			if v != nil {
				outputs[i] = r.Graph.NewValue(r.b.Names.Fresh(partName(v.Name, part)))
			}
			results[i] = append(results[i], outputs[i])
		}
		p.Node.Name = r.b.Scope
		r.added(r.Graph.Add(p.Node, p.Inputs, outputs))
	}
	return results
}

// onPart returns the builder, set to add the nodes of one part of a member.
func (r *rewriter) onPart(m member, part int) *ir.Builder {
	return r.on(m.split.Shares[part].Device, partName(m.Node.Label(), part))
}

func partName(name string, part int) string { return name + "/part" + strconv.Itoa(part) }
