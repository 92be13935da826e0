package graphcore

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel/ctc"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The domain and name of PopART's CTC beam search, which standard ONNX lacks.
const (
	DecoderDomain = "ai.graphcore"
	decoderName   = "CtcBeamSearchDecoder"
)

func init() {
	op.Register(op.Record{Domain: DecoderDomain, Name: decoderName, Since: 1, Inputs: 2, Bind: bindDecoder}.Indexing(op.Index{Input: 1}))
}

// Decoder holds the attributes of a CTC beam search.
type Decoder struct{ Blank, BeamWidth, TopPaths int }

// DefaultDecoder has the attributes that a node may leave out.
var DefaultDecoder = Decoder{Blank: 0, BeamWidth: 100, TopPaths: 1}

// IsDecoder reports whether n is a CTC beam search.
func IsDecoder(n *ir.Node) bool {
	return n.Domain == DecoderDomain && n.Op == decoderName && op.Known(n)
}

// DecoderOf returns the attributes of a CTC beam search that was inferred, and so is valid.
func DecoderOf(n *ir.Node) Decoder {
	d, attrs := DefaultDecoder, op.Node{Node: n}
	return Decoder{attrs.Int("blank", d.Blank), attrs.Int("beam_width", d.BeamWidth), attrs.Int("top_paths", d.TopPaths)}
}

// Add appends the decoder for log probabilities [time, batch, classes] and uint32 lengths [batch].
// It returns the paths' log probabilities, their lengths and their labels.
func (d Decoder) Add(b *ir.Builder, logProbs, lengths *ir.Value) []*ir.Value {
	attrs := ir.Attrs("blank", d.Blank, "beam_width", d.BeamWidth, "top_paths", d.TopPaths)
	return b.Add(&ir.Node{Domain: DecoderDomain, Op: decoderName, Opset: 1, Attrs: attrs}, 3, logProbs, lengths)
}

func bindDecoder(n op.Node) op.Rules {
	n.Uses("blank", "beam_width", "top_paths")
	d := DecoderOf(n.Node)
	switch {
	case len(n.Inputs()) > 2 || len(n.Outputs()) > 3:
		op.Failf("it has 2 inputs and 3 outputs, not %d and %d", len(n.Inputs()), len(n.Outputs()))
	case d.BeamWidth < 1:
		op.Failf("beam_width is %d, and must be at least 1", d.BeamWidth)
	case d.TopPaths < 1 || d.TopPaths > d.BeamWidth:
		op.Failf("top_paths is %d, and must be from 1 to beam_width, which is %d", d.TopPaths, d.BeamWidth)
	case d.Blank < 0:
		op.Failf("blank is %d, and must be a class, counted from 0", d.Blank)
	}
	return op.Rules{
		Infer:  d.infer,
		Run:    d.run,
		Widens: true,
		// Each candidate of each step takes a sum and a comparison.
		Flops: func(c *op.Inference) float64 { return 2 * op.Count(c.Shape(0)) * float64(d.BeamWidth) },
	}
}

func (d Decoder) infer(c *op.Inference) {
	c.SetDType(1, tensor.Uint32)
	c.SetDType(2, tensor.Uint32)
	if t := c.In[0].DType; t != tensor.Float32 && t != tensor.Float16 && t != tensor.Undefined {
		op.Failf("its log probabilities must be float32 or float16, not %v", t)
	}
	if t := c.In[1].DType; t != tensor.Uint32 && t != tensor.Undefined {
		op.Failf("its lengths must be uint32, not %v", t)
	}
	shape, lengths := ir.UnknownShape(3), ir.UnknownShape(1)
	op.Attempt(func() { shape = c.Shape(0) })
	op.Attempt(func() { lengths = c.Shape(1) })
	if len(shape) != 3 || len(lengths) != 1 {
		op.Failf("it takes log probabilities [time,batch,classes] and lengths [batch], not %v and %v", shape, lengths)
	}
	if classes, ok := shape[2].Int(); ok {
		if d.Blank >= classes {
			op.Failf("blank is %d, but there are only %d classes, counted from 0", d.Blank, classes)
		}
		op.Must(ctc.NewPlan(ctc.Problem{Classes: classes, Width: d.BeamWidth}, 1, nil))
	}
	batch, paths := op.Agree("the batch sizes of its log probabilities and lengths", shape[1], lengths[0]), ir.Const(d.TopPaths)
	c.SetShape(0, batch, paths)
	c.SetShape(1, batch, paths)
	c.SetShape(2, batch, paths, shape[0])
}

func (d Decoder) run(c *op.Call) {
	batch, shape := c.OutShape(0)[0], c.In(0).Shape()
	results := []*tensor.Tensor{
		c.NewTensor(tensor.Float32, batch, d.TopPaths), c.NewTensor(tensor.Uint32, batch, d.TopPaths), c.NewTensor(tensor.Uint32, batch, d.TopPaths, shape[0]),
	}
	plan := op.Must(ctc.NewPlan(ctc.Problem{Batch: batch, Classes: shape[2], Width: d.BeamWidth}, c.Pool.Threads(), nil))
	in := ctc.Input{LogProbs: op.Floats(c.In(0)), Lengths: tensor.Data[uint32](c.In(1)), Time: shape[0], Blank: d.Blank}
	out := ctc.Output{Paths: d.TopPaths, LogProbs: op.Floats(results[0]), Lengths: tensor.Data[uint32](results[1]), Labels: tensor.Data[uint32](results[2])}
	op.Check(plan.Decode(c.Context, c.Pool, in, out))
	for i, t := range results {
		c.SetOut(i, t)
	}
}
