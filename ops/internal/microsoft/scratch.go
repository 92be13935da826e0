package microsoft

import (
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// What ONNX Runtime's kernels take for its own operators. ops/testdata/scratch.txt holds each formula to a measurement.

const (
	floatBytes = 4

	// flashTile is what attention takes where it goes through the scores a tile at a time: about a level 2 cache.
	flashTile = 1 << 20
)

// skipNormScratch is the float32 copies of the two operands and the results, which the float16 kernel makes itself.
func skipNormScratch(c *op.Inference) (operand, result int) {
	if c.In[0].DType != tensor.Float16 {
		return 0, 0
	}
	return floatBytes * c.InCount(0) * op.Either(c.Node.Output(3) == nil, 3, 4), 0
}

// qGemmScratch is the operands that are transposed first, and the sums unless the result can hold them.
func qGemmScratch(c *op.Inference) (operand, result int) {
	if c.Out[0].DType != tensor.Float32 {
		_, result = standard.SumsScratch(c)
	}
	n := op.Node{Node: c.Node}
	return op.Either(n.Flag("transA", false), c.InBytes(0), 0), result + op.Either(n.Flag("transB", false), c.InBytes(3), 0)
}

// scratch is the queries, keys and values by head, the result by head, all scores, and a mask that spans them.
func (a vendorAttention) scratch(c *op.Inference, h standard.AttentionShapes, qkv, mask int) (operand, result int) {
	scores := floatBytes * h.ScoreCount()
	if a.causal || c.Has(mask) && len(c.Shape(mask)) > 2 {
		scores += scores / a.heads
	}
	return 0, floatBytes*(qkv+c.OutCount(0)) + scores
}

// scratch is the queries, keys and values by head, and once more if they are rotated. Only plain float32
// attention does without all scores at once.
func (g groupQuery) scratch(c *op.Inference) (operand, result int) {
	result = c.InBytes(0) + c.InBytes(1) + c.InBytes(2)
	if g.rotary {
		result += c.InBytes(0) + c.InBytes(1)
	}
	half := c.In[0].DType == tensor.Float16
	if g.sliding { // the cache with the step after it
		result += c.InBytes(groupPastKey) + c.InBytes(groupPastValue) + c.InBytes(1) + c.InBytes(2)
	}
	if !half && g.causal && c.Node.Output(3) == nil && g.limit == 0 && !g.smooth && !c.Has(groupSinks) {
		return 0, result + flashTile
	}
	h := g.operands(c)
	if !h.K[2].IsConst() || g.sliding { // the total length is data, and at most this
		keys := h.Q[2]
		if c.Has(groupPastKey) {
			keys = keys.Add(c.Shape(groupPastKey)[2])
		}
		h.K = h.K.With(2, keys)
	}
	if result += floatBytes * h.ScoreCount(); half {
		result += floatBytes*c.OutCount(0) + h.WidenedHead()
	}
	return 0, result
}

// int8Accuracy is the accuracy_level at which MatMulNBits rounds its left operand to 8 bits.
const int8Accuracy = 4

// packed reports whether the codes are multiplied as they are, and whether by 8-bit integers.
func (w *blockCodes) packed(c *op.Inference) (packed, inBytes bool) {
	if !c.IsWeight(nbitsCodes) || c.Has(nbitsGroups) || c.Has(nbitsZeros) && c.In[nbitsZeros].DType != tensor.Uint8 {
		return false, false
	}
	return w.inBytes || w.bits == 4, w.inBytes
}

// blockBytes is a scale and a sum, for each block of an operand that is multiplied as 8-bit integers.
const blockBytes = 2 * floatBytes

func (w *blockCodes) scratch(c *op.Inference) (operand, result int) {
	const stripe = 32 // the columns that are decoded at a time
	packed, inBytes := w.packed(c)
	if inBytes {
		return c.InCount(0) / w.k * w.blocks() * (w.block + blockBytes), 0
	}
	if c.In[0].DType == tensor.Float16 {
		operand, result = floatBytes*c.InCount(0), op.Either(packed, 0, floatBytes*c.OutCount(0))
	}
	return operand, result + floatBytes*w.k*op.Either(packed, stripe, w.n)
}

func (w *blockCodes) kept(c *op.Inference) int {
	packed, inBytes := w.packed(c)
	return w.n * w.blocks() * (op.Either(inBytes, blockBytes, 0) + op.Either(packed && c.In[0].DType == tensor.Float16, floatBytes, 0))
}

// scratch is copies of the tokens and an expert's inner layer, for the case that all tokens choose one expert. Codes
// that are not multiplied as they are add one expert's matrices in float32.
func (m mixture) scratch(c *op.Inference) (operand, result int) {
	hidden, wide, inner := m.sizes(c)
	wide *= len(m.layers())
	copies := 4
	if m.up.bits > 0 {
		copies = op.Either(c.In[0].DType == tensor.Float32, 3, 5)
	}
	operand = floatBytes * c.InCount(0) / hidden * (copies*hidden + wide + inner)
	if m.up.bits > 0 && !m.packed(c) {
		result = floatBytes * hidden * (wide + inner)
	} else if m.packed(c) && m.inBytes(c) {
		operand += c.InCount(0) / hidden * max(hidden, inner) / m.up.block * (m.up.block + blockBytes)
	}
	return operand, result
}

// packed reports whether the experts' codes are multiplied as MatMulNBits does it.
func (m mixture) packed(c *op.Inference) bool {
	return m.up.block > 0 && m.up.bits == m.down.bits && c.IsWeight(m.up.weights) && c.IsWeight(m.down.weights)
}

// inBytes reports whether packed codes are multiplied by 8-bit integers.
func (m mixture) inBytes(c *op.Inference) bool {
	return m.up.bits == 8 || m.up.inBytes
}

func (m mixture) kept(c *op.Inference) (bytes int) {
	for _, p := range append(m.layers(), m.down) {
		switch weights := c.InCount(p.weights) * p.perElement(); {
		case m.packed(c):
			scalesCopied := p.bits == 2 || c.In[0].DType != tensor.Float32
			bytes += weights / p.block * (op.Either(m.inBytes(c), blockBytes, 0) + op.Either(scalesCopied, floatBytes, 0))
		case p.bits == 4 && c.IsWeight(p.weights): // a byte for each code, and without zero points a packed copy with scales
			bytes += weights/2 + op.Either(c.Has(p.zeros), 0, weights*5/8)
		}
	}
	return bytes
}
