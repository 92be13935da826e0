package simd

import (
	"math"
	"slices"
)

// Portable is the set written in Go, which every processor runs.
var Portable = Set{
	Name:         "portable",
	Lanes:        portableLanes,
	TileVectors:  portableVectors,
	Tiles:        slices.Repeat([]func(*Tile){repeating(multiplyTile)}, TileRows*portableVectors),
	PackingTiles: ([TileRows]func(*Tile))(slices.Repeat([]func(*Tile){packing(multiplyTile)}, TileRows)),
	Pack:         pack,
	Dots:         dots,
	IntDepth:     portableDepth,
	IntTiles:     slices.Repeat([]func(*Tile){multiplyIntTile}, TileRows*portableVectors),
	PackInts:     packInts,
	SubProducts:  subProducts,
	ByteStencil:  byteStencil,
	Requantize:   requantize,
	StencilSum:   stencilSum,
	SumRows:      sumRows,
	StencilMax:   stencilMax,

	Exp:         unary(math.Exp),
	Log:         unary(math.Log),
	Erf:         unary(math.Erf),
	Tanh:        unary(math.Tanh),
	Sigmoid:     unary(sigmoid),
	Gelu:        unary(func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }),
	GeluTanh:    unary(func(x float64) float64 { return x * sigmoid(2*math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x)) }),
	Sqrt:        unary(math.Sqrt),
	Reciprocal:  unary(func(x float64) float64 { return 1 / x }),
	Floor:       unary(math.Floor),
	Ceil:        unary(math.Ceil),
	RoundEven:   unary(math.RoundToEven),
	Softplus:    unary(func(x float64) float64 { return LogAddExp(x, 0) }),
	Neg:         unary(func(x float64) float64 { return -x }),
	Abs:         unary(math.Abs),
	Sin:         unary(math.Sin),
	Cos:         unary(math.Cos),
	Tan:         unary(math.Tan),
	Asin:        unary(math.Asin),
	Acos:        unary(math.Acos),
	Atan:        unary(math.Atan),
	Expm1:       unary(math.Expm1),
	Log1p:       unary(math.Log1p),
	Sinh:        unary(math.Sinh),
	Cosh:        unary(math.Cosh),
	Asinh:       unary(math.Asinh),
	Acosh:       unary(math.Acosh),
	Atanh:       unary(math.Atanh),
	Softsign:    unary(func(x float64) float64 { return x / (1 + math.Abs(x)) }),
	Threshold:   ternary(threshold),
	Shrink:      ternary(shrink),
	Elu:         ternary(elu),
	Clamp:       ternary(clamp),
	HardSigmoid: ternary(func(x, a, b float32) float32 { return clamp(x*a+b, 0, 1) }),
	HardSwish:   ternary(func(x, a, b float32) float32 { return x * clamp(x*a+b, 0, 1) }),
	ScaleShift:  ternary(func(x, a, b float32) float32 { return x*a + b }),
	ShiftScale:  ternary(func(x, a, b float32) float32 { return (x - a) * b }),
	Select:      choose,
	Compare: [...]func(dst []byte, x, y []float32, xStep, yStep int){
		Equal:  compare(func(x, y float32) bool { return x == y }),
		Below:  compare(func(x, y float32) bool { return x < y }),
		AtMost: compare(func(x, y float32) bool { return x <= y }),
		Unlike: compare(func(x, y float32) bool { return x != y }),
	},
	Fill:   fill,
	Rotate: rotate,
	Binaries: [...]Binary{
		Add:  binary(add),
		Sub:  binary(func(x, y float32) float32 { return x - y }),
		Mul:  binary(mul),
		Div:  binary(func(x, y float32) float32 { return x / y }),
		Max:  binary(larger),
		Min:  binary(smaller),
		And:  bitwise(func(x, y uint32) uint32 { return x & y }),
		Or:   bitwise(func(x, y uint32) uint32 { return x | y }),
		Xor:  bitwise(func(x, y uint32) uint32 { return x ^ y }),
		Leak: binary(leak),
	},
	Folds: [...]Fold{
		Add:       {func(x []float32) float32 { return sum(x, func(v float64) float64 { return v }) }, columns(add)},
		Mul:       {row(1, mul), columns(mul)},
		Max:       {row(float32(math.Inf(-1)), larger), columns(larger)},
		Min:       {row(float32(math.Inf(1)), smaller), columns(smaller)},
		SquareAdd: {nil, columns(func(acc, x float32) float32 { return acc + x*x })},
		LogAdd:    {nil, columns(func(x, y float32) float32 { return float32(LogAddExp(float64(x), float64(y))) })},
	},
	SumSquares: func(x []float32, a float32) float32 {
		return sum(x, func(v float64) float64 { return (v - float64(a)) * (v - float64(a)) })
	},
	SumExp: func(x []float32, a float32) float32 {
		return sum(x, func(v float64) float64 { return math.Exp(v - float64(a)) })
	},
	StoreExp: storeExp,

	FromFloat16:   convert(fromFloat16),
	ToFloat16:     convert(toFloat16),
	FromBFloat16:  convert(fromBFloat16),
	ToBFloat16:    convert(toBFloat16),
	RoundFloat16:  convert(func(x float32) float32 { return fromFloat16(toFloat16(x)) }),
	RoundBFloat16: convert(func(x float32) float32 { return fromBFloat16(toBFloat16(x)) }),
	FromInt32:     convert(func(x int32) float32 { return float32(x) }),
	Quantize:      quantize,
	Dequantize:    dequantize,
	DecodeCodes:   [...]func(dst []float32, words []uint32, scales, zeros []float32){2: decodeCodes(2), 4: decodeCodes(4), 8: decodeCodes(8)},
}

// LogAddExp returns log(exp(x) + exp(y)).
func LogAddExp(x, y float64) float64 {
	hi, lo := max(x, y), min(x, y)
	if math.IsInf(hi, 0) {
		return hi
	}
	return hi + math.Log1p(math.Exp(lo-hi))
}

func sigmoid(x float64) float64    { return 1 / (1 + math.Exp(-x)) }
func add(x, y float32) float32     { return x + y }
func mul(x, y float32) float32     { return x * y }
func larger(x, y float32) float32  { return max(x, y) }
func smaller(x, y float32) float32 { return min(x, y) }

func clamp(x, lo, hi float32) float32 {
	if x < lo {
		x = lo
	}
	if x > hi {
		x = hi
	}
	return x
}

func threshold(x, a, b float32) float32 {
	if x > a {
		return x
	}
	return b
}

func shrink(x, a, b float32) float32 {
	if x < -a {
		return x + b
	} else if x > a {
		return x - b
	}
	return 0
}

func elu(x, a, b float32) float32 {
	if x < 0 {
		return a * float32(math.Expm1(float64(x/b)))
	}
	return x
}

func leak(x, y float32) float32 {
	if x < 0 {
		return x * y
	}
	return x
}

func fill(dst []float32, a float32) {
	for i := range dst {
		dst[i] = a
	}
}

func choose(dst []float32, condition []byte, x, y []float32, xStep, yStep int) {
	for i := range dst {
		if dst[i] = y[i*yStep]; condition[i] != 0 {
			dst[i] = x[i*xStep]
		}
	}
}

func compare(holds func(x, y float32) bool) func(dst []byte, x, y []float32, xStep, yStep int) {
	return func(dst []byte, x, y []float32, xStep, yStep int) {
		for i := range dst {
			if dst[i] = 0; holds(x[i*xStep], y[i*yStep]) {
				dst[i] = 1
			}
		}
	}
}

func sumRows(dst, src []float32, starts []int) {
	clear(dst)
	for _, start := range starts {
		for i, v := range src[start:][:len(dst)] {
			dst[i] += v
		}
	}
}

func rotate(dst, x, y, cos, sin []float32, sign uint32) {
	for i := range dst {
		turned := math.Float32frombits(math.Float32bits(y[i]) ^ sign)
		dst[i] = float32(x[i]*cos[i]) + float32(turned*sin[i]) // the conversions forbid fusing
	}
}

func convert[D, S any](f func(S) D) func([]D, []S) {
	return func(dst []D, x []S) {
		for i := range dst {
			dst[i] = f(x[i])
		}
	}
}

func unary(f func(float64) float64) func(dst, x []float32) {
	return convert(func(x float32) float32 { return float32(f(float64(x))) })
}

func ternary(f func(x, a, b float32) float32) func(dst, x []float32, a, b float32) {
	return func(dst, x []float32, a, b float32) {
		for i := range dst {
			dst[i] = f(x[i], a, b)
		}
	}
}

func binary(f func(x, y float32) float32) Binary {
	return Binary{
		Rows: func(dst, x, y []float32) {
			for i := range dst {
				dst[i] = f(x[i], y[i])
			}
		},
		RowScalar: func(dst, x []float32, a float32) {
			for i := range dst {
				dst[i] = f(x[i], a)
			}
		},
		ScalarRow: func(dst, x []float32, a float32) {
			for i := range dst {
				dst[i] = f(a, x[i])
			}
		},
	}
}

func bitwise(f func(x, y uint32) uint32) Binary {
	return binary(func(x, y float32) float32 { return math.Float32frombits(f(math.Float32bits(x), math.Float32bits(y))) })
}

func row(start float32, f func(acc, x float32) float32) func([]float32) float32 {
	return func(x []float32) float32 {
		acc := start
		for _, v := range x {
			acc = f(acc, v)
		}
		return acc
	}
}

func columns(f func(acc, x float32) float32) func(dst, x []float32, rows, stride int) {
	return func(dst, x []float32, rows, stride int) {
		for r := range rows {
			for i, v := range x[r*stride:][:len(dst)] {
				dst[i] = f(dst[i], v)
			}
		}
	}
}

// sum adds in float64, where the vector sets get their accuracy from many lanes.
func sum(x []float32, term func(float64) float64) float32 {
	var total float64
	for _, v := range x {
		total += term(float64(v))
	}
	return float32(total)
}

func storeExp(dst, x []float32, a float32) float32 {
	var total float64
	for i := range dst {
		term := math.Exp(float64(x[i] - a))
		dst[i] = float32(term)
		total += term
	}
	return float32(total)
}
