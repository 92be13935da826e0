package standard

import (
	"math"
	"math/bits"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The longer formulas for what ONNX Runtime's kernels take. ops/testdata/scratch.txt holds each to a measurement.

const (
	offsetBytes = 8 // an entry in a table of positions
	wideBytes   = 4 // a float32, or an int32 sum

	// Channels come in blocks of a vector register. The narrower admits more nodes, and the wider pads more.
	narrowBlock, wideBlock = 8, 16
)

func countOf(shape ir.Shape) int { return op.Size(shape.Count()) }

func wholeBlocks(channels ir.Dim) int {
	return integer.CeilDiv(op.Size(channels), wideBlock) * wideBlock
}

func blockedBytes(picture ir.Shape) int {
	return wideBytes * op.Size(picture[0]) * wholeBlocks(picture[1]) * countOf(picture[2:])
}

func isPicture(f op.Fact) bool { return f.DType == tensor.Float32 && len(f.Shape) == 4 }

func blockOf(wide bool) int { return op.Either(wide, wideBlock, narrowBlock) }

func poolBlocks(c *op.Inference, wide bool) (operand, result int) {
	if !isPicture(c.In[0]) || len(c.Out) > 1 || op.Size(c.Shape(0)[1])%blockOf(wide) != 0 {
		return 0, 0
	}
	return c.InBytes(0), c.OutBytes(0)
}

// blocked reports whether a Conv runs with the channels in blocks, and whether it reads its picture so too.
func (v convolution) blocked(c *op.Inference, wide bool) (writes, reads bool) {
	if !isPicture(c.In[0]) || !c.IsWeight(v.weight) {
		return false, false
	}
	const alignment = 4 // of the channels that can be padded to a block
	filters, depth := op.Size(c.Shape(v.weight)[0]), op.Size(c.Shape(v.weight)[1])
	switch {
	case v.groups == 1 && depth < wideBlock:
		return true, false
	case v.groups == 1:
		return depth%alignment == 0, depth%alignment == 0
	case depth == 1 && filters == v.groups:
		writes = filters%alignment == 0
	default:
		writes = depth%blockOf(wide) == 0 && filters/v.groups%blockOf(wide) == 0
	}
	return writes, writes
}

func (v convolution) blocks(c *op.Inference, wide bool) (operand, result int) {
	writes, reads := v.blocked(c, wide)
	if reads {
		operand = blockedBytes(c.Shape(0))
	}
	if writes {
		result = blockedBytes(c.Out[0].Shape)
	}
	return operand, result
}

// filterPadding is what blocked filters take beyond the stored ones, which they replace.
func (v convolution) filterPadding(c *op.Inference) int {
	writes, reads := v.blocked(c, false)
	if !writes {
		return 0
	}
	w := c.Shape(v.weight)
	depth := op.Either(reads && v.groups == 1, wholeBlocks(w[1]), op.Size(w[1]))
	return wideBytes*wholeBlocks(w[0])*depth*countOf(w[2:]) - c.InBytes(v.weight)
}

// columns is the size of the matrix of all windows of one sample and group, or 0 if that is the picture itself.
func (v convolution) columns(c *op.Inference) int {
	w, out := c.Shape(v.weight), c.Out[0].Shape
	if countOf(w[2:]) == 1 && slices.Equal(c.Shape(0)[2:], out[2:]) {
		return 0
	}
	return c.In[0].DType.Width() * countOf(w[1:]) * countOf(out[2:])
}

// scratch is that of a Conv, or of the QLinearConv that one on dequantized values may be fused into.
func (v convolution) scratch(c *op.Inference) (operand, result int) {
	if isDequantized(c.Node.Input(0)) {
		operand = v.codeWindows(c) / c.In[0].DType.Width()
	}
	return max(operand, v.floatScratch(c)), 0
}

// floatScratch is little up to three axes, where a few windows are expanded at a time, unless the filters outnumber them.
func (v convolution) floatScratch(c *op.Inference) int {
	out := c.Out[0].Shape
	blocked, reads := v.blocked(c, false)
	if blocked && !reads && op.Size(c.Shape(v.weight)[1]) >= narrowBlock { // a CPU with narrow blocks copies the picture
		return c.InBytes(0)
	}
	if blocked || len(out) <= 5 && op.Size(out[1])/v.groups <= countOf(out[2:]) {
		return 0
	}
	return v.columns(c)
}

// isDequantized also looks through the nodes that ONNX Runtime moves a DequantizeLinear past.
func isDequantized(v *ir.Value) bool {
	for v != nil && (op.Has(v.Producer(), op.Rearranges|op.Selects) || v.Producer().Is("MaxPool")) {
		v = v.Producer().Input(0)
	}
	return v != nil && v.Producer().Is("DequantizeLinear")
}

// codeWindows is what a QLinearConv takes for one sample's windows. A depthwise one points at their elements.
func (v convolution) codeWindows(c *op.Inference) int {
	w := c.Shape(v.weight)
	return v.columns(c) * op.Either(op.Size(w[1]) == 1 && op.Size(w[0]) == v.groups, offsetBytes, 1)
}

func (v convolution) integerScratch(c *op.Inference) (operand, result int) { return v.columns(c), 0 }

// quantizedScratch is that of a QLinearConv: its picture and filters with the channels last, and one sample's
// windows and sums.
func (v convolution) quantizedScratch(c *op.Inference) (operand, result int) {
	operand = c.InBytes(0) + v.codeWindows(c)
	return operand, max(wideBytes*countOf(c.Out[0].Shape[1:])+c.InBytes(v.weight), c.OutBytes(0)-operand)
}

// transposedScratch is the windows of one sample and group, before they are added up.
func transposedScratch(c *op.Inference) (operand, result int) {
	return 0, c.In[0].DType.Width() * countOf(c.Shape(1)[1:]) * countOf(c.Shape(0)[2:])
}

// deformedScratch is the windows of one sample, and where each of their taps lies.
func deformedScratch(c *op.Inference) (operand, result int) {
	const perCoordinate = 16
	x, windows := c.Shape(0), countOf(c.Shape(2)[2:])
	return c.In[0].DType.Width()*op.Size(x[1])*countOf(c.Shape(1)[2:])*windows + perCoordinate*countOf(c.Shape(2)[1:]), 0
}

// batchScratch is so many bytes for each product of a batch. One right operand for all makes them a single product.
func batchScratch(x ProductAxes, each int) (operand, result int) {
	if countOf(x.bBatch) == 1 {
		return 0, 0
	}
	return 0, each * countOf(x.batch)
}

// What describes a product of a batch: three offsets, and the arguments of its kernel.
const (
	doubleProductBytes    = 3 * offsetBytes
	floatProductBytes     = 88
	integerProductBytes   = 120
	quantizedProductBytes = 176
)

// SumsScratch is the int32 sums of a quantized product.
func SumsScratch(c *op.Inference) (operand, result int) { return 0, wideBytes * c.OutCount(0) }

// BiasScratch is the sum that a Gelu is applied to, if it has a bias or the Add before it may be fused into it.
func BiasScratch(c *op.Inference) (operand, result int) {
	x := c.Node.Input(0)
	return 0, op.Either(c.Has(1) || x != nil && x.Producer().Is("Add"), c.OutBytes(0), 0)
}

// variadicScratch is the running total of more than two operands.
func variadicScratch(c *op.Inference) (operand, result int) {
	return 0, op.Either(len(c.In) > 2, c.OutBytes(0), 0)
}

// whereScratch is each choice, blanked where the condition does not pick it.
func whereScratch(c *op.Inference) (operand, result int) {
	for _, choice := range []int{1, 2} {
		result += c.In[choice].DType.Width() * countOf(op.Broadcast(c.Shape(0), c.Shape(choice)))
	}
	return 0, result
}

// expandScratch is an offset for each run of elements that is copied whole.
func expandScratch(c *op.Inference) (operand, result int) {
	in, out := c.Shape(0), c.Out[0].Shape
	for len(in) > 0 && len(out) > 0 && in[len(in)-1] == out[len(out)-1] {
		in, out = in[:len(in)-1], out[:len(out)-1]
	}
	return offsetBytes * countOf(in), 0
}

// tupleScratch is an offset for each tuple of indices in the second input.
func tupleScratch(c *op.Inference) (operand, result int) {
	indices := c.Ranked(1, 1, tensor.MaxRank)
	return 0, offsetBytes * countOf(indices[:len(indices)-1])
}

// nonZeroScratch is the coordinates before they are transposed, if no element is zero.
func nonZeroScratch(c *op.Inference) (operand, result int) {
	return offsetBytes * len(c.Shape(0)) * c.InCount(0), 0
}

// uniqueEntryBytes is what Unique's tree and lists take for an element that has no equal.
const uniqueEntryBytes = 128

// topKScratch is the positions of one line, which are sorted unless k is small enough for a heap.
func topKScratch(length, k int) int {
	const heapExponent = 0.725
	if k < 4 || math.Log2(float64(k)) < heapExponent*math.Log2(float64(length)) {
		return offsetBytes * k
	}
	return offsetBytes * length
}

// responseScratch is LRN's scales, and the squares of one sample with channels of zeros round them.
func responseScratch(c *op.Inference) (operand, result int) {
	x := c.Ranked(0, 2, tensor.MaxRank)
	width, _ := c.Node.Attr("size").(int)
	return c.InBytes(0) + c.In[0].DType.Width()*(op.Size(x[1])+width)*countOf(x[2:]), 0
}

// cropScratch is CenterCropPad's operand, padded and not yet cropped.
func cropScratch(c *op.Inference) (operand, result int) {
	result = c.In[0].DType.Width()
	for axis, d := range c.Out[0].Shape {
		result *= max(op.Size(d), op.Size(c.Shape(0)[axis]))
	}
	return 0, result
}

// gridSampleScratch is the neighbours and weights of each point of one sample, in two dimensions only.
func gridSampleScratch(c *op.Inference) (operand, result int) {
	const perCoordinate = 32
	if len(c.Shape(1)) != 4 {
		return 0, 0
	}
	return 0, perCoordinate * countOf(c.Shape(1)[1:])
}

// affineGridScratch is four copies of one sample's points.
func affineGridScratch(c *op.Inference) (operand, result int) {
	return 0, 4 * c.OutBytes(0) / max(op.Size(c.Shape(0)[0]), 1)
}

// scratch is the twiddle factors, or five lines of a padded convolution where the length is no power of two.
func (d dft) scratch(c *op.Inference) (operand, result int) {
	_, length := d.layout(c)
	n, complexBytes := op.Size(length), 2*c.In[0].DType.Width()
	if n&(n-1) == 0 {
		return complexBytes * n, 0
	}
	return 5 * complexBytes << bits.Len(uint(2*n-1)), 0
}

// scratch is a table for each axis. Antialiasing adds one sample after each axis but the last that it resizes, and the
// cubic mode the rows of one plane in hash tables.
func (r *resize) scratch(c *op.Inference) (operand, result int) {
	const entryBytes = 44
	in, out := c.Shape(0), c.Out[0].Shape
	if len(out) != len(in) {
		return 0, 0
	}
	for axis := range out {
		result += op.Size(out[axis]) * r.positionBytes(len(out), op.Size(in[axis]), op.Size(out[axis]))
	}
	if len(in) < 2 {
		return 0, result
	}
	if r.antialias {
		for axis := len(in) - 1; axis > op.Either(len(in) > 3, 2, len(in)-2); axis-- {
			result += c.In[0].DType.Width() * countOf(in[op.Either(len(in) > 3, 1, 0):axis]) * countOf(out[axis:])
		}
	} else if r.mode == "cubic" {
		result += entryBytes * max(op.Size(in[len(in)-2]), 4) * op.Size(out[len(out)-1])
	}
	return 0, result
}

// positionBytes is what the table of an axis has for each position of the result: its sources, and their weights.
func (r *resize) positionBytes(rank, in, out int) int {
	switch {
	case r.antialias:
		reach := integer.CeilDiv(op.Either(r.mode == "cubic", 2, 1)*max(in, out), max(out, 1))
		return 2*offsetBytes + wideBytes*(2*reach+2)
	case r.mode == "nearest":
		return offsetBytes
	case r.mode == "cubic":
		return 56
	}
	return op.Either(rank%2 == 0, 20, 28) // an odd rank takes the kernel for volumes
}

// scratch is the most that one product takes with the transposed copies of its operands and its result.
func (e contraction) scratch(c *op.Inference) (operand, result int) {
	appearance := slices.Concat(e.terms...)
	inOrder := func(labels []label, groups ...[]label) bool {
		var sorted []label
		for _, group := range groups {
			sorted = append(sorted, slices.SortedFunc(slices.Values(group), func(a, b label) int {
				return slices.Index(appearance, a) - slices.Index(appearance, b)
			})...)
		}
		return slices.Equal(labels, sorted)
	}
	has, width := e.terms[0], c.In[0].DType.Width()
	result = c.OutBytes(0)
	for i := 1; i < len(e.terms); i++ {
		batch, rows, summed, columns := e.step(has, i)
		asItIs := inOrder(has, batch, rows, summed) && !slices.Contains(e.shape(has), ir.Const(1)) // such an axis is moved to the end
		left := op.Either(i == 1 && asItIs, 0, op.Either(i == 1, 1, 2)) * width * countOf(e.shape(has))
		right := op.Either(inOrder(e.terms[i], batch, summed, columns), 1, 2) * c.InBytes(i)
		has = slices.Concat(batch, rows, columns)
		product := op.Either(i == len(e.terms)-1 && inOrder(e.result, batch, rows, columns), 1, 2) * width * countOf(e.shape(has))
		if left+right+product > operand+result {
			operand, result = left, right+product
		}
	}
	return operand, result
}

// scratch is the gates of all steps, and a reversed copy of the sequence and its results for a backward direction.
func (r *recurrent) scratch(c *op.Inference) (operand, result int) {
	hidden := op.Size(c.Ranked(RnnR, 3, 3)[op.Either(r.quantizes, 1, 2)])
	states := c.In[rnnX].DType.Width() * countOf(c.Shape(rnnX)[:2]) * hidden
	if r.gateCount == plainGates {
		return states * op.Either(c.Node.Output(0) == nil, 1+len(r.reverse), 1), 0
	}
	operand = len(r.reverse) * r.gateCount * states
	if slices.Contains(r.reverse, true) {
		operand += c.InBytes(rnnX) + states
	}
	return operand + op.Either(r.quantizes, c.InCount(rnnX), 0), 0
}

// ScoreCount returns the number of scores, of all samples and heads.
func (h AttentionShapes) ScoreCount() int { return countOf(h.scores()) }

// WidenedHead is the size of one head's keys in float32, which a float16 kernel makes for each product.
func (h AttentionShapes) WidenedHead() int { return wideBytes * countOf(h.K[2:]) }

// scratch is all scores, and the mask as numbers unless it can be added as it is.
func (a attention) scratch(c *op.Inference, h AttentionShapes) (operand, result int) {
	width, plane := c.In[0].DType.Width(), countOf(h.scores()[2:])
	operand = width * h.ScoreCount()
	if a.before != unbounded || a.after != unbounded || c.Has(attentionMask) && c.In[attentionMask].DType == tensor.Bool {
		operand += width * max(c.InCount(attentionMask), plane)
	}
	if c.In[0].DType == tensor.Float16 {
		operand += wideBytes*(plane+2*countOf(h.Q[2:])) + h.WidenedHead()
	}
	return operand, 0
}
