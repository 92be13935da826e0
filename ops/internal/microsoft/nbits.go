package microsoft

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(vendor("MatMulNBits", 3, 6, bindMatMulNBits).InHalf().Packing().With(op.Product))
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
	inBytes           bool // its accuracy_level allows the other operand to be rounded to 8 bits
}

// packedCodes is such a weight as the kernel reads it, once it has been used.
type packedCodes struct {
	once  sync.Once
	codes *kernel.Coded
}

// codedMatrix is the tensors of such a weight.
type codedMatrix struct {
	codes, scales, zeros *tensor.Tensor // zeros may be nil
	groups               []int          // the block of each row, or nil where neighbours share one
	packed               *packedCodes   // or nil, if it may be another in the next call
}

func codeBits(bits int) int {
	if bits != 2 && bits != 4 && bits != 8 {
		op.Lackf("a code of %d bits", bits)
	}
	return bits
}

func bindMatMulNBits(n op.Node) op.Rules {
	w := &blockCodes{k: op.Required[int](n, "K"), n: op.Required[int](n, "N"), bits: codeBits(n.Int("bits", 4)), block: op.Required[int](n, "block_size")}
	w.inBytes = n.Int("accuracy_level", 0) == int8Accuracy
	packed := new(packedCodes)
	if w.k < 1 || w.n < 1 || w.block < 1 || w.block*w.bits%8 != 0 {
		op.Failf("its K, N and block_size must be positive, and a block whole bytes")
	}
	if tensor.CheckShape([]int{w.n, max(w.k, w.block)}) != nil {
		op.Failf("its K, N and block_size are too large")
	}
	axes := func(c *op.Inference) standard.ProductAxes {
		return standard.Product{}.Axes(c.Shape(0), ir.ShapeOf(w.k, w.n))
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = axes(c).Out
			if !c.Given(nbitsCodes) { // an empty weight stands for zeros
				return
			}
			if c.Has(nbitsGroups) && op.Size(c.Ranked(nbitsGroups, 1, 1)[0]) < w.k {
				op.Failf("its g_idx must have an element for each of its %d rows", w.k)
			}
			op.Agree("the bytes of the weight and those that its attributes need", c.Shape(nbitsCodes).Count(), ir.Const(w.n*w.blocks()*w.block*w.bits/8))
			op.Agree("the numbers of scales and blocks", c.Shape(nbitsScales).Count(), ir.Const(w.n*w.blocks()))
		},
		Run:     func(c *op.Call) { w.run(c, packed) },
		Scratch: w.scratch,
		Kept:    w.kept,
		Flops:   func(c *op.Inference) float64 { return axes(c).Flops() },
		Factors: func(c *op.Inference) []op.Factor {
			last := len(c.Shape(0)) - 1
			if !c.Given(nbitsCodes) {
				return op.FactorsBeside(c, last)
			}
			columns := c.Factor("columns", ir.Const(w.n), []int{op.None, 0, 0, 0, op.None, 0}, last)
			for i, along := range columns.In {
				if along.Cuts() && op.Size(c.Shape(i)[0])%w.n != 0 {
					columns.Size = 0
				}
			}
			return append([]op.Factor{columns, w.summed(c)}, op.FactorsBeside(c, last)...)
		},
		Adapt: func(p *op.Part) {
			if p.Factor.Combine == op.Sum {
				p.Node.SetAttr("K", p.Share(w.k))
			} else if p.Factor.In[nbitsCodes].Cuts() {
				p.Node.SetAttr("N", p.Steps)
			}
		},
	}
}

func (w *blockCodes) blocks() int { return integer.CeilDiv(w.k, w.block) }

// summed is the loop over K. A step is a block, or as many as have their zero points in one byte.
func (w *blockCodes) summed(c *op.Inference) op.Factor {
	step := w.block
	if c.Has(nbitsZeros) && c.In[nbitsZeros].DType == tensor.Uint8 {
		step *= 8 / w.bits
	}
	if w.k%step != 0 || c.Has(nbitsGroups) {
		return op.Factor{}
	}
	f := c.Factor("summed axis", ir.Const(w.k/step), []int{len(c.Shape(0)) - 1})
	f.Combine, f.Once = op.Sum, []int{nbitsBias}
	for i := nbitsCodes; i <= nbitsZeros; i++ {
		switch {
		case !c.Has(i):
		case len(c.Shape(i)) == 1:
			f.In[i] = op.Along{Axis: 0, Outer: w.n}
		case len(c.Shape(i)) > 1 && c.Shape(i)[0] == ir.Const(w.n) && op.Size(c.Shape(i)[1])%f.Size == 0:
			f.In[i] = op.Along{Axis: 1, Outer: 1}
		default:
			return op.Factor{}
		}
	}
	return f
}

// unpacked gives each code a byte of its own, and keeps the first n of each row.
func unpacked(packed *tensor.Tensor, bits, n int) *tensor.Tensor {
	last := packed.Rank() - 1
	width := packed.Shape()[last]
	if width != integer.CeilDiv(n*bits, 8) {
		op.Failf("%v does not hold rows of %d codes of %d bits", packed, n, bits)
	}
	dtype := map[int]tensor.DType{2: tensor.Uint2, 4: tensor.Uint4, 8: tensor.Uint8}[bits]
	codes := op.Must(tensor.Stored(dtype, append(slices.Clone(packed.Shape()[:last]), width*8/bits), packed.Bytes(), nil)).Slice(last, 0, n).Load()
	return tensor.FromBytes(tensor.Uint8, codes.Bytes(), codes.Shape()...)
}

func codeAt(packed []byte, bits, i int) byte {
	return packed[i*bits>>3] >> (i * bits & 7) & (1<<bits - 1)
}

func (w *blockCodes) run(c *op.Call, packed *packedCodes) {
	out := c.NewTensor(tensor.Float32, c.OutShape(0)...)
	b := codedMatrix{codes: c.In(nbitsCodes), scales: c.In(nbitsScales), zeros: c.In(nbitsZeros)}
	if c.AreReused(nbitsCodes, nbitsScales, nbitsZeros) {
		b.packed = packed
	}
	if b.codes.Len() == 0 {
		clear(out.Bytes())
	} else {
		if c.Has(nbitsGroups) {
			b.groups = tensor.Values[int](c.In(nbitsGroups))[:w.k]
			if slices.Min(b.groups) < 0 || slices.Max(b.groups) >= w.blocks() {
				op.Failf("its g_idx must be from 0 to %d", w.blocks()-1)
			}
		}
		w.multiply(c, out, c.Widened(c.In(0)), b)
	}
	c.SetOut(0, c.Convert(standard.Update(c, out, standard.Plus, c.Widened(c.In(nbitsBias))), c.In(0).DType()))
}

// multiply decodes the weight a piece at a time, so that it is never held as floats.
func (w *blockCodes) multiply(c *op.Call, out, x *tensor.Tensor, b codedMatrix) {
	g := kernel.Gemm{M: x.Len() / w.k, N: w.n, K: w.k, Alpha: 1, A: standard.MatrixOf(op.Floats(x), w.k, false), C: op.Floats(out), CStride: w.n, AnyOrder: c.Reassociate}
	if b.groups != nil || !kernel.WholeWords(w.block, w.bits) {
		g.B = kernel.Matrix[float32]{Encoded: w.encoded(w.coded(c, b), b.groups), Stride: w.blocks() * w.block, Transposed: true}
		g.Run(c.Pool)
		return
	}
	coded := kernel.CodedGemm{Gemm: g, InBytes: w.inBytes}
	if b.packed != nil {
		b.packed.once.Do(func() { b.packed.codes = w.coded(c, b).Pack(c.Pool) })
		coded.Weight = b.packed.codes
	}
	if coded.Weight == nil {
		coded.Weight = w.coded(c, b)
	}
	coded.Run(c.Pool)
}

// coded returns the weight as the kernel takes it.
func (w *blockCodes) coded(c *op.Call, b codedMatrix) *kernel.Coded {
	coded := &kernel.Coded{K: w.k, N: w.n, Bits: w.bits, Block: w.block, Codes: tensor.Data[uint8](b.codes), Scales: op.Floats(c.Widened(b.scales))}
	if b.zeros == nil {
		return coded
	}
	width := w.blocks()
	if b.zeros.DType() == tensor.Uint8 {
		width, coded.ZeroCodes = w.zeroBytes(), b.zeros.Bytes()
	} else {
		coded.Zeros = op.Elements[float32](c, b.zeros)
	}
	if b.zeros.Len() != w.n*width {
		op.Failf("its zero points %v do not suit %d columns of %d blocks", b.zeros, w.n, w.blocks())
	}
	return coded
}

// zeroBytes is how many hold the zero points of a column, if those are codes.
func (w *blockCodes) zeroBytes() int { return integer.CeilDiv(w.blocks()*w.bits, 8) }

// encoded is for the rare weights that the kernel does not take, which are decoded code by code.
func (w *blockCodes) encoded(b *kernel.Coded, groups []int) *kernel.Encoded {
	blocks := w.blocks()
	return &kernel.Encoded{Data: b.Codes, Bits: w.bits, Decode: func(dst []float32, at int) {
		column, first := at/(blocks*w.block), at%(blocks*w.block)
		for i := range dst {
			block, zero := (first+i)/w.block, float32(int(1)<<(w.bits-1))
			if groups != nil {
				block = groups[first+i]
			}
			if b.Zeros != nil {
				zero = b.Zeros[column*blocks+block]
			} else if b.ZeroCodes != nil {
				zero = float32(codeAt(b.ZeroCodes[column*w.zeroBytes():], w.bits, block))
			}
			dst[i] = (float32(codeAt(b.Codes, w.bits, at+i)) - zero) * b.Scales[column*blocks+block]
		}
	}}
}
