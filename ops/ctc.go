package ops

import (
	"github.com/onnxsplit/onnxsplit/internal/ctc"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The domain and name of PopART's CTC beam search, which standard ONNX lacks.
const (
	DecoderDomain = "ai.graphcore"
	decoderName   = "CtcBeamSearchDecoder"
)

func init() {
	register(op{domain: DecoderDomain, name: decoderName, since: 1, inputs: 2, bind: bindDecoder})
}

// Decoder holds the attributes of a CTC beam search.
type Decoder struct{ Blank, BeamWidth, TopPaths int }

// DefaultDecoder has the attributes that a node may leave out.
var DefaultDecoder = Decoder{Blank: 0, BeamWidth: 100, TopPaths: 1}

// IsDecoder reports whether n is a CTC beam search.
func IsDecoder(n *ir.Node) bool { return n.Domain == DecoderDomain && n.Op == decoderName && Known(n) }

// DecoderOf returns the attributes of a CTC beam search that was inferred, and so is valid.
func DecoderOf(n *ir.Node) Decoder {
	d, attrs := DefaultDecoder, node{Node: n}
	return Decoder{attrs.int("blank", d.Blank), attrs.int("beam_width", d.BeamWidth), attrs.int("top_paths", d.TopPaths)}
}

// Add appends the decoder for log probabilities [time, batch, classes] and uint32 lengths [batch].
// It returns the paths' log probabilities, their lengths and their labels.
func (d Decoder) Add(b *ir.Builder, logProbs, lengths *ir.Value) []*ir.Value {
	attrs := ir.Attrs("blank", d.Blank, "beam_width", d.BeamWidth, "top_paths", d.TopPaths)
	return b.Add(&ir.Node{Domain: DecoderDomain, Op: decoderName, Opset: 1, Attrs: attrs}, 3, logProbs, lengths)
}

func bindDecoder(n node) rules {
	d := DecoderOf(n.Node)
	switch {
	case len(n.Inputs()) > 2 || len(n.Outputs()) > 3:
		failf("it has 2 inputs and 3 outputs, not %d and %d", len(n.Inputs()), len(n.Outputs()))
	case d.BeamWidth < 1:
		failf("beam_width is %d, and must be at least 1", d.BeamWidth)
	case d.TopPaths < 1 || d.TopPaths > d.BeamWidth:
		failf("top_paths is %d, and must be from 1 to beam_width, which is %d", d.TopPaths, d.BeamWidth)
	case d.Blank < 0:
		failf("blank is %d, and must be a class, counted from 0", d.Blank)
	}
	return rules{
		infer:  d.infer,
		run:    d.run,
		widens: true,
		// Each candidate of each step takes a sum and a comparison.
		flops: func(c *inference) float64 { return 2 * count(c.shape(0)) * float64(d.BeamWidth) },
	}
}

func (d Decoder) infer(c *inference) {
	c.setDType(1, tensor.Uint32)
	c.setDType(2, tensor.Uint32)
	if t := c.in[0].DType; t != tensor.Float32 && t != tensor.Float16 && t != tensor.Undefined {
		failf("its log probabilities must be float32 or float16, not %v", t)
	}
	if t := c.in[1].DType; t != tensor.Uint32 && t != tensor.Undefined {
		failf("its lengths must be uint32, not %v", t)
	}
	shape, lengths := ir.UnknownShape(3), ir.UnknownShape(1)
	attempt(func() { shape = c.shape(0) })
	attempt(func() { lengths = c.shape(1) })
	if len(shape) != 3 || len(lengths) != 1 {
		failf("it takes log probabilities [time,batch,classes] and lengths [batch], not %v and %v", shape, lengths)
	}
	if classes, ok := shape[2].Int(); ok {
		if d.Blank >= classes {
			failf("blank is %d, but there are only %d classes, counted from 0", d.Blank, classes)
		}
		must(ctc.NewPlan(ctc.Problem{Classes: classes, Width: d.BeamWidth}, 1, nil))
	}
	batch, paths := agree("the batch sizes of its log probabilities and lengths", shape[1], lengths[0]), ir.Const(d.TopPaths)
	c.setShape(0, batch, paths)
	c.setShape(1, batch, paths)
	c.setShape(2, batch, paths, shape[0])
}

func (d Decoder) run(c *call) {
	batch, shape := c.outShape(0)[0], c.in(0).Shape()
	results := []*tensor.Tensor{
		c.alloc(tensor.Float32, batch, d.TopPaths), c.alloc(tensor.Uint32, batch, d.TopPaths), c.alloc(tensor.Uint32, batch, d.TopPaths, shape[0]),
	}
	plan := must(ctc.NewPlan(ctc.Problem{Batch: batch, Classes: shape[2], Width: d.BeamWidth}, c.Pool.Threads(), nil))
	in := ctc.Input{LogProbs: floats(c.in(0)), Lengths: tensor.Data[uint32](c.in(1)), Time: shape[0], Blank: d.Blank}
	out := ctc.Output{Paths: d.TopPaths, LogProbs: floats(results[0]), Lengths: tensor.Data[uint32](results[1]), Labels: tensor.Data[uint32](results[2])}
	check(plan.Decode(c.Context, c.Pool, in, out))
	for i, t := range results {
		c.setOut(i, t)
	}
}
