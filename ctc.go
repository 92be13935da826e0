package onnxsplit

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// CTCDecode asks for a CTC beam search to be appended to a model that ends in logits. The model gains
// the outputs ctc_log_probs, ctc_lengths and ctc_labels. Each entry is decoded at full length.
type CTCDecode struct {
	// Output names the logits, which are [batch, time, classes], or with TimeMajor [time, batch, classes].
	Output    string
	TimeMajor bool

	// Decoder has no useful zero value: start from ops.DefaultDecoder.
	ops.Decoder
}

// appendTo gives the model's graph the decoder. The model's opsets stay as they are.
func (d CTCDecode) appendTo(model *ir.Model) error {
	g := model.Graph
	at := slices.IndexFunc(g.Outputs, func(v *ir.Value) bool { return v.Name == d.Output })
	if at < 0 {
		var names []string
		for _, v := range g.Outputs {
			names = append(names, v.Name)
		}
		return fmt.Errorf("the model has no output %q to decode; its outputs are %q", d.Output, names)
	}
	facts, err := ops.Infer(g, nil)
	if err != nil {
		return err
	}
	logits := g.Outputs[at]
	if t := facts.Declarable(logits); !t.DType.IsFloat() || len(t.Shape) != 3 {
		return fmt.Errorf("output %q is %v, and decoding takes floating-point logits [batch,time,classes]", d.Output, t)
	}
	b, first := ir.NewBuilder(g, model.Opset("")), len(g.Nodes)
	b.Scope = "ctc"
	results := d.add(b, logits, facts.Of(logits).DType)
	for _, n := range g.Nodes[first:] {
		if err := facts.Update(n); err != nil {
			return err
		}
	}
	batch, time := d.sizes(logits, facts)
	for i, name := range []string{"ctc_log_probs", "ctc_lengths", "ctc_labels"} {
		inferred := facts.Of(results[i])
		dims := []ir.Dim{batch, ir.Const(d.TopPaths), time}[:len(inferred.Shape)]
		results[i].Name, results[i].Type = b.Names.Fresh(name), ir.TensorType(inferred.DType, dims...)
	}
	g.Outputs = append(g.Outputs, results...)
	return nil
}

// sizes returns the batch and time dimensions of the logits. Their declaration may have names for sizes
// that inference can only make up.
func (d CTCDecode) sizes(logits *ir.Value, facts *ops.Facts) (batch, time ir.Dim) {
	shape, declared := facts.Declarable(logits).Shape, logits.Type.Shape
	for axis := range shape {
		if len(declared) == len(shape) && shape[axis] == ir.Unknown && !declared[axis].IsConst() {
			shape[axis] = declared[axis]
		}
	}
	if d.TimeMajor {
		return shape[1], shape[0]
	}
	return shape[0], shape[1]
}

// add appends the nodes that turn logits into the decoder's operands, and the decoder.
func (d CTCDecode) add(b *ir.Builder, logits *ir.Value, dtype tensor.DType) []*ir.Value {
	if dtype != tensor.Float32 {
		logits = b.Cast(logits, tensor.Float32)
	}
	logProbs := b.With("LogSoftmax", ir.Attrs("axis", 2), logits)
	if !d.TimeMajor {
		logProbs = b.Transpose(logProbs, 1, 0, 2)
	}
	shape := b.Op("Shape", logProbs)
	time, batch := b.Slice(shape, 0, 0, 1), b.Slice(shape, 0, 1, 2)
	lengths := b.Op("Tile", time, batch)
	return d.Add(b, logProbs, b.Cast(lengths, tensor.Uint32))
}

// importDecoder makes the model import the decoder's domain if its graph has a decoder.
func importDecoder(model *ir.Model, g *ir.Graph) {
	if model.Opset(ops.DecoderDomain) == 0 && slices.ContainsFunc(g.Nodes, ops.IsDecoder) {
		model.Opsets = append(slices.Clip(model.Opsets), ir.Opset{Domain: ops.DecoderDomain, Version: 1})
	}
}
