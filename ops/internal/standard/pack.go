package standard

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/gguf"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that go between codes and the words that they are packed into.
func init() {
	op.Register(
		op.Record{Name: "Pack", Since: 29, Inputs: 1, Bind: bindPack},
		op.Record{Name: "Unpack", Since: 29, Inputs: 2, Bind: bindUnpack},
		op.Record{Name: "DequantizePacked", Since: 29, Inputs: 1, Bind: bindDequantizePacked},
	)
}

// packing makes each group of codes the digits of one number, and lays those end to end from the lowest bit on.
type packing struct {
	axis         int
	radix        uint64
	group, width int // the digits and the bits of a number
}

func packingOf(n op.Node) packing {
	p := packing{axis: n.Int("axis", -1), group: 1}
	switch byBits := n.Attr("bits") != nil; {
	case byBits == (n.Attr("radix") != nil), byBits == (n.Attr("group_size") != nil):
		op.Failf("it needs either bits, or radix and group_size")
	case byBits:
		p.radix = 1 << min(n.Positive("bits"), 32)
	default:
		p.radix, p.group = uint64(n.Positive("radix")), n.Positive("group_size")
	}
	if p.radix < 2 || p.radix > 256 {
		op.Failf("its codes must have from 2 to 256 values")
	}
	numbers := uint64(1)
	for range p.group {
		if numbers > math.MaxInt64/p.radix {
			op.Failf("%d digits in base %d do not fit an int64", p.group, p.radix)
		}
		numbers *= p.radix
	}
	p.width = bits.Len64(numbers - 1)
	return p
}

// words returns how many of a type hold so many codes.
func (p packing) words(codes ir.Dim, word tensor.DType) ir.Dim {
	if word != tensor.Uint8 && word != tensor.Uint32 && word != tensor.Undefined {
		op.Failf("its words must be uint8 or uint32, not %v", word)
	}
	n, ok := codes.Int()
	if !ok || word == tensor.Undefined {
		return ir.Unknown
	} else if n < 0 || n > math.MaxInt/p.width {
		op.Failf("it cannot have %d codes in a row", n)
	}
	return ir.Const(integer.CeilDiv(integer.CeilDiv(n, p.group)*p.width, word.Bits()))
}

// rules completes an operator that makes each row of bytes along the axis from the input's, starting from zeros.
func (p packing) rules(dtype tensor.DType, length func(c *op.Inference, in ir.Dim) ir.Dim, row func(dst, src []byte)) op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = dtype
			x := c.Shape(0)
			at := op.AxisOf(p.axis, len(x))
			c.Out[0].Shape = x.With(at, length(c, x[at]))
		},
		Run: func(c *op.Call) {
			shape := slices.Clone(c.OutShape(0))
			at, last := op.AxisOf(p.axis, len(shape)), len(shape)-1
			shape[at], shape[last] = shape[last], shape[at]
			x, out := c.SwapLast(c.In(0), at), c.NewTensor(dtype, shape...)
			clear(out.Bytes())
			from := x.Shape()[last] * x.DType().Width()
			c.EachRow(out, func(i, lo, hi int) { row(out.Span(lo, hi).Bytes(), x.Bytes()[i*from:][:from]) })
			c.SetOut(0, c.SwapLast(out, at))
		},
		Factors: func(c *op.Inference) []op.Factor { return op.FactorsBeside(c, p.axis) },
	}
}

func bindPack(n op.Node) op.Rules {
	p, word := packingOf(n), n.DType("output_type", tensor.Uint8)
	return p.rules(word, func(c *op.Inference, codes ir.Dim) ir.Dim {
		op.MustMatch(cmp.Or(c.In[0].DType, tensor.Uint8), tensor.Uint8)
		return p.words(codes, word)
	}, p.pack)
}

func (p packing) pack(packed, codes []byte) {
	for bit := 0; len(codes) > 0; bit += p.width {
		var number uint64
		digits := codes[:min(p.group, len(codes))]
		for _, digit := range slices.Backward(digits) {
			number = number*p.radix + uint64(digit)%p.radix
		}
		packed[bit/8] |= byte(number << (bit % 8))
		for at, rest := bit/8+1, number>>(8-bit%8); rest != 0; at, rest = at+1, rest>>8 {
			packed[at] = byte(rest)
		}
		codes = codes[len(digits):]
	}
}

func bindUnpack(n op.Node) op.Rules {
	p := packingOf(n)
	return p.rules(tensor.Uint8, func(c *op.Inference, words ir.Dim) ir.Dim {
		op.Agree("the words that it has and those that its count needs", words, p.words(c.Single(1), c.In[0].DType))
		return c.Single(1)
	}, p.unpack)
}

func (p packing) unpack(codes, packed []byte) {
	for bit := 0; len(codes) > 0; bit += p.width {
		number := uint64(packed[bit/8]) >> (bit % 8)
		for read := 8 - bit%8; read < p.width; read += 8 {
			number |= uint64(packed[(bit+read)/8]) << read
		}
		number &= 1<<p.width - 1
		digits := codes[:min(p.group, len(codes))]
		for i := range digits {
			digits[i], number = byte(number%p.radix), number/p.radix
		}
		codes = codes[len(digits):]
	}
}

func bindDequantizePacked(n op.Node) op.Rules {
	formats := map[string]gguf.Format{}
	for name, format := range gguf.Formats {
		formats["gguf:"+name] = format
	}
	format, shape := op.Choice(n, "format", "", formats), op.Required[[]int](n, "shape")
	dtype := n.DType("output_dtype", tensor.Float32)
	op.Check(tensor.CheckShape(shape))
	if len(shape) == 0 || shape[len(shape)-1]%format.Elements != 0 {
		op.Failf("its shape %v does not end in whole blocks of %d", shape, format.Elements)
	}
	blocks := tensor.Count(shape) / format.Elements
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Type = ir.Type{DType: dtype, Shape: ir.ShapeOf(shape...)}
			c.Shaped(0, ir.Const(blocks*format.Bytes))
		},
		Run: func(c *op.Call) {
			op.MustMatch(c.In(0).DType(), tensor.Uint8)
			y := c.NewTensor(tensor.Float32, c.OutShape(0)...)
			values, packed := op.Floats(y), c.In(0).Bytes()
			c.Pool.For(blocks, op.RowGrain(format.Elements), func(lo, hi int) {
				format.Decode(values[lo*format.Elements:hi*format.Elements], packed[lo*format.Bytes:])
			})
			c.SetOut(0, c.Convert(y, dtype))
		},
		Factors: func(c *op.Inference) []op.Factor {
			return []op.Factor{c.Factor(op.AxisName(0), ir.Const(op.Either(len(shape) == 1, blocks, shape[0])), []int{0}, 0)}
		},
		Adapt: func(p *op.Part) { p.Node.SetAttr("shape", slices.Concat([]int{p.Share(shape[0])}, shape[1:])) },
	}
}
