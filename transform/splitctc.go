package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// splitDecoder gives each share of a CTC decoder's batch a decoder of its own.
func (r *rewriter) splitDecoder(m member) {
	n, operands := m.Node, r.fractions
	if _, fixed := partition.FixedBatch(r.source.Facts, n); fixed {
		operands = r.operands
	}
	decode := ops.DecoderOf(n).Add
	if l := r.loweringOf(n); l != nil {
		decode = l.add
	}
	var results [3][]*ir.Value // by output and part
	for part, in := range operands(m) {
		for i, v := range decode(r.onPart(m, part), in[0], in[1]) {
			results[i] = append(results[i], v)
		}
	}
	lastDevice := m.split.Shares[len(m.split.Shares)-1].Device
	for i, v := range n.Outputs() {
		if v != nil {
			r.setPending(v, lastDevice, func(device int) *ir.Value { return r.on(device, v.Name).Concat(0, results[i]...) })
		}
	}
}

// fractions is operands for a loop whose size only a run tells. Bounds round up, so that when there
// are more parts than elements, the first part is not among the empty ones.
func (r *rewriter) fractions(m member) [][]*ir.Value {
	operands, steps := make([][]*ir.Value, len(m.split.Shares)), m.split.Steps
	for i, v := range m.Node.Inputs() {
		whole, b := r.beside(v, m.split.Shares[0].Device)
		axis := b.Ints(m.In(i).Axis)
		size, start, done := b.Gather(b.Op("Shape", whole), axis, 0), b.Ints(0), 0
		for part, share := range m.split.Shares {
			done += share.Steps
			end := b.Op("Div", b.Op("Add", b.Op("Mul", size, b.Ints(done)), b.Ints(steps-1)), b.Ints(steps))
			operands[part], start = append(operands[part], b.Op("Slice", whole, start, end, axis)), end
		}
	}
	return operands
}
