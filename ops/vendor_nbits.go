package ops

import (
	"encoding/binary"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	register(vendor("MatMulNBits", 3, 6, bindMatMulNBits, "K", "N", "bits", "block_size", "accuracy_level"))
}

// The inputs of MatMulNBits after the left operand.
const (
	nbitsCodes = iota + 1
	nbitsScales
	nbitsZeros
	nbitsGroups
	nbitsBias
)

// blockCodes describes a k×n weight that is stored by columns, as codes of a few bits with a scale
// and a zero point for each block of a column.
type blockCodes struct {
	k, n, bits, block int
	spread            [256]uint32 // the codes in a byte, a byte each
}

// bindMatMulNBits computes in float32, which meets every accuracy_level.
func bindMatMulNBits(n node) rules {
	w := &blockCodes{k: required[int](n, "K"), n: required[int](n, "N"), bits: n.int("bits", 4), block: required[int](n, "block_size")}
	if n.refuseInputs(nbitsGroups); w.bits != 2 && w.bits != 4 && w.bits != 8 {
		failf("codes of %d bits are not implemented", w.bits)
	}
	if w.k < 1 || w.n < 1 || w.block < 1 || w.block*w.bits%8 != 0 {
		failf("its K, N and block_size must be positive, and a block whole bytes")
	}
	if tensor.CheckShape([]int{w.n, max(w.k, w.block)}) != nil {
		failf("its K, N and block_size are too large")
	}
	for b := range w.spread {
		for i := range 8 / w.bits {
			w.spread[b] |= uint32(b>>(i*w.bits)&(1<<w.bits-1)) << (8 * i)
		}
	}
	axes := func(c *inference) productAxes { return product{}.axes(c.shape(0), ir.ShapeOf(w.k, w.n)) }
	return rules{
		infer: func(c *inference) {
			c.out[0].Shape = axes(c).out
			agree("the bytes of the weight and those that its attributes need", c.shape(nbitsCodes).Count(), ir.Const(w.n*w.blocks()*w.block*w.bits/8))
			agree("the numbers of scales and blocks", c.shape(nbitsScales).Count(), ir.Const(w.n*w.blocks()))
		},
		run:    w.multiply,
		widens: true,
		flops:  func(c *inference) float64 { return axes(c).flops() },
		factors: func(c *inference) []Factor {
			last := len(c.shape(0)) - 1
			columns := c.factor("columns", ir.Const(w.n), []int{none, 0, 0, 0, none, 0}, last)
			for i, along := range columns.In {
				if along.Cuts() && size(c.shape(i)[0])%w.n != 0 {
					columns.Size = 0
				}
			}
			return append([]Factor{columns, w.summed(c)}, factorsBeside(c, last)...)
		},
		adapt: func(p *Part) {
			if p.Factor.Combine == Sum {
				p.Node.SetAttr("K", p.share(w.k))
			} else if p.Factor.In[nbitsCodes].Cuts() {
				p.Node.SetAttr("N", p.Steps)
			}
		},
	}
}

func (w *blockCodes) blocks() int { return integer.CeilDiv(w.k, w.block) }

// summed is the loop over K. A step is a block, or as many as have their zero points in one byte.
func (w *blockCodes) summed(c *inference) Factor {
	step := w.block
	if c.has(nbitsZeros) && c.in[nbitsZeros].DType == tensor.Uint8 {
		step *= 8 / w.bits
	}
	if w.k%step != 0 {
		return Factor{}
	}
	f := c.factor("summed axis", ir.Const(w.k/step), []int{len(c.shape(0)) - 1})
	f.Combine, f.Once = Sum, []int{nbitsBias}
	for i := nbitsCodes; i <= nbitsZeros; i++ {
		switch {
		case !c.has(i):
		case len(c.shape(i)) == 1:
			f.In[i] = Along{Axis: 0, Outer: w.n}
		case len(c.shape(i)) > 1 && c.shape(i)[0] == ir.Const(w.n) && size(c.shape(i)[1])%f.Size == 0:
			f.In[i] = Along{Axis: 1, Outer: 1}
		default:
			return Factor{}
		}
	}
	return f
}

// unpack gives each code a byte of its own.
func (w *blockCodes) unpack(packed []byte) []byte {
	perByte := 8 / w.bits
	buffer := make([]byte, len(packed)*perByte+4)
	for i, b := range packed {
		binary.LittleEndian.PutUint32(buffer[i*perByte:], w.spread[b])
	}
	return buffer[:len(packed)*perByte]
}

// zeroPoints returns those of all blocks, and the distance from one column's to the next.
func (w *blockCodes) zeroPoints(c *call) (zeros []float32, stride int) {
	given, stride := c.in(nbitsZeros), w.blocks()
	if given == nil {
		return slices.Repeat([]float32{float32(int(1) << (w.bits - 1))}, stride), 0
	}
	if given.DType() == tensor.Uint8 { // packed, and each column's start a new byte
		given, stride = tensor.Of(w.unpack(given.Bytes())), (stride*w.bits+7)/8*8/w.bits
	}
	if given.Len() != w.n*stride {
		failf("its zero points %v do not suit %d columns of %d blocks", c.in(nbitsZeros), w.n, w.blocks())
	}
	return floats(c.convert(given, tensor.Float32)), stride
}

// multiply decodes the weight a block at a time, so that it is never held as floats.
func (w *blockCodes) multiply(c *call) {
	out, a := c.out(0), floats(c.in(0))
	g := kernel.Gemm{M: len(a) / w.k, N: w.n, K: w.k, Alpha: 1, A: matrixOf(a, w.k, false), C: floats(out), CStride: w.n}
	// A few rows cannot repay decoding the weight into memory.
	if c.Reassociate && g.M <= 4 && w.bits == 4 && w.block%kernel.NibbleUnit == 0 && w.k%w.block == 0 {
		w.multiplyRows(c, g.C, a)
	} else {
		g.B = kernel.Matrix[float32]{Encoded: w.encoded(c), Stride: w.blocks() * w.block, Transposed: true}
		g.Run(c.Pool)
	}
	c.update(out, plus, c.in(nbitsBias))
}

func (w *blockCodes) multiplyRows(c *call, dst, a []float32) {
	packed, scales, blocks := tensor.Data[uint8](c.in(nbitsCodes)), floats(c.in(nbitsScales)), w.blocks()
	zeros, zeroStride := w.zeroPoints(c)
	c.Pool.For(w.n, rowGrain(len(a)/4), func(lo, hi int) {
		for j := lo; j < hi; j++ {
			for i := 0; i*w.k < len(a); i++ {
				dst[i*w.n+j] = kernel.DotNibbles(a[i*w.k:][:w.k], packed[j*w.k/2:], scales[j*blocks:], zeros[j*zeroStride:], w.block)
			}
		}
	})
}

func (w *blockCodes) encoded(c *call) *kernel.Encoded {
	packed, scales, blocks := tensor.Data[uint8](c.in(nbitsCodes)), floats(c.in(nbitsScales)), w.blocks()
	allZeros, zeroStride := w.zeroPoints(c)
	return &kernel.Encoded{Data: packed, Bits: w.bits, Decode: func(dst []float32, at int) {
		column := at / (blocks * w.block)
		for len(dst) > 0 {
			block, n := at/w.block, min(len(dst), w.block-at%w.block)
			codes, zeros := packed[at*w.bits/8:], allZeros[column*zeroStride+block-column*blocks:]
			switch {
			case w.bits == 4 && n%kernel.NibbleUnit == 0 && at%2 == 0:
				length := n
				if n == w.block {
					n *= len(dst) / n
				}
				kernel.DequantizeNibbles(dst[:n], codes, scales[block:], zeros, length)
			case w.bits == 8 && zeros[0] == float32(uint8(zeros[0])):
				kernel.Dequantize(dst[:n], codes, scales[block], uint8(zeros[0]))
			default:
				for i := range n {
					bit := (at + i) * w.bits
					dst[i] = (float32(packed[bit/8]>>(bit%8)&(1<<w.bits-1)) - zeros[0]) * scales[block]
				}
			}
			dst, at = dst[n:], at+n
		}
	}}
}
