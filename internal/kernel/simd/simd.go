// Package simd holds the innermost loops of package kernel, once for each
// instruction set: portable Go, AVX2, AVX-512 and NEON. The assembly is written by the
// program in the gen directory.
//
// Nothing here checks bounds. A routine's length is that of its first slice, and
// the caller vouches for the others.
package simd

//go:generate go run -C gen . ..

import (
	"os"
	"slices"
)

// A Set is one instruction set's version of every routine.
type Set struct {
	Name  string
	Lanes int // float32 elements in a vector

	// Tiles[(rows-1)*TileVectors+vectors-1] multiplies a tile of that size.
	TileVectors int
	Tiles       []func(*Tile)
	// PackingTiles[rows-1] is the widest tile, which also copies its B to Tile.Panel.
	PackingTiles [TileRows]func(*Tile)
	// Pack copies rows of src into panels of PanelWidth columns that lie
	// panelStride apart in dst. It pads the last vector with zeros.
	Pack func(dst, src []float32, rows, cols, srcStride, panelStride int)

	// Dots sets each element of dst to the dot product of x and a row, all summed in one order.
	Dots func(dst, x, rows []float32, stride int)

	// DoubleTiles[rows-1], if not nil, is the widest tile for float64. It writes Tile.Partial.
	DoubleTiles [TileRows]func(*Tile)

	// IntTiles is Tiles for words that each hold IntDepth integers, unsigned in A
	// and signed in B. They always resume and finish.
	IntDepth int
	IntTiles []func(*Tile)
	// PackInts fills len(dst)/PanelWidth rows of a panel with such words, each row
	// from IntDepth rows of src. Bytes are XORed with flip and read as signed.
	PackInts func(dst []int32, src []byte, srcStride int, flip uint32)
	// Spill, if not nil, says that the tiles sum two products in 16 bits, where they could saturate. It takes a column
	// of vectors in a panel, and moves the second byte of each such pair to a vector of its own in spills. It notes
	// the rows of those in offsets, which is as long as the column, and returns their number.
	Spill func(column, spills, offsets []int32) int
	// SubProducts sets dst to sums - a*x - b*y.
	SubProducts func(dst, sums, x, y []int32, a, b int32)
	// ByteStencil sets sums[p*cols+c] to the sum over t of weights[t*cols+c] * src[p*step+taps[t]+c]. The
	// weights must fit in 16 bits, and cols be whole vectors.
	ByteStencil func(sums []int32, src []byte, weights []int32, taps []int, pixels, cols, step int)
	// Requantize is Quantize of (sum + bias) * scale, for rows of sums as long as scales, which are whole vectors.
	Requantize func(dst []byte, sums, bias []int32, scales []float32, zero float32, flip uint32)

	collect1, collect2 func(dst, src []float32, pieces []Piece, rows, dstStride, srcStride int)
	// StencilSum sets dst[r*cols+c] to the sum over t of weights[t] *
	// src[r*srcStride+c+taps[t]], and StencilMax to the largest of those elements.
	StencilSum, StencilMax func(dst, src, weights []float32, taps []int, rows, cols, srcStride int)
	// Descents[size][stride], if not nil, convolves planes with a square window.
	Descents [8][3]func(*Descent)

	// SumRows sets dst to the sum of the rows of src that begin at starts, in order.
	SumRows func(dst, src []float32, starts []int)

	// Transposers is indexed by the base-2 logarithm of the element size.
	Transposers [4]Transposer
	// FewBytes is for bytes in fewer rows than Transposers[0] takes.
	FewBytes Transposer

	Exp, Log, Erf, Tanh, Sigmoid, Gelu, GeluTanh func(dst, x []float32)
	Softplus, Floor, Ceil, RoundEven             func(dst, x []float32)
	Sqrt, Reciprocal, Neg, Abs                   func(dst, x []float32)
	Asin, Acos, Atan, Expm1, Log1p, Softsign     func(dst, x []float32)
	Sinh, Cosh, Asinh, Acosh, Atanh              func(dst, x []float32)
	// Sin, Cos and Tan may give anything for a magnitude of LargeAngle or more.
	Sin, Cos, Tan func(dst, x []float32)
	// Threshold is x where that is over a, and elsewhere b. Shrink is x+b under -a, x-b over a, and 0 between.
	// Elu is a * (exp(x/b) - 1) where x is negative, and elsewhere x.
	Threshold, Shrink, Elu func(dst, x []float32, a, b float32)
	// HardSigmoid limits x*a + b to [0, 1], and HardSwish is x times that.
	HardSigmoid, HardSwish func(dst, x []float32, a, b float32)
	// Clamp limits x to [a, b], ScaleShift is x*a + b, and ShiftScale (x-a) * b.
	Clamp, ScaleShift, ShiftScale func(dst, x []float32, a, b float32)
	Fill                          func(dst []float32, a float32)
	Binaries                      [Leak + 1]Binary

	// Select sets dst to x where the condition is not zero, and elsewhere to y. Compare sets dst to
	// whether x has a relation to y. Both take whole vectors only, and an operand
	// whose step is 0, not 1, repeats its first vector.
	Select  func(dst []float32, condition []byte, x, y []float32, xStep, yStep int)
	Compare [Unlike + 1]func(dst []byte, x, y []float32, xStep, yStep int)
	// Rotate is x*cos + y*sin, with the bits of y XORed with sign.
	Rotate func(dst, x, y, cos, sin []float32, sign uint32)

	Folds [LogAdd + 1]Fold
	// SumSquares is the sum of (x-a)², and SumExp that of exp(x-a). StoreExp is
	// SumExp that also stores the terms. Both need x ≤ a.
	SumSquares, SumExp func(x []float32, a float32) float32
	StoreExp           func(dst, x []float32, a float32) float32

	// The conversions take whole vectors only. They are exact, so Portable can
	// finish the row.
	FromFloat16, FromBFloat16   func(dst []float32, x []uint16)
	ToFloat16, ToBFloat16       func(dst []uint16, x []float32)
	RoundFloat16, RoundBFloat16 func(dst, x []float32)
	FromInt32                   func(dst []float32, x []int32)
	// Quantize and Dequantize see bytes as unsigned after an XOR with flip.
	Quantize   func(dst []byte, x []float32, scale, zero float32, flip uint32)
	Dequantize func(dst []float32, x []byte, scale, zero float32, flip uint32)

	// DecodeCodes[bits] makes rows of a panel from rows of words, each of which has the next codes of its
	// column: (code - zero) * scale.
	DecodeCodes [9]func(dst []float32, words []uint32, scales, zeros []float32)
	// RoundBlocks, if not nil, rounds each block of x to signed bytes, which follow their scale and -middle
	// times their sum. Each vector of them is in the given order. rest, if not nil, gets what rounding left.
	RoundBlocks func(dst []byte, x, rest []float32, block int, middle int32, order *[16]int32)
	// CodeTiles[bits][rows-1], if any, adds to Tile.Partial the products of K such blocks, AStep apart, with a panel of words.
	CodeTiles [9][]func(*Tile)
}

// The operators that index Set.Binaries and Set.Folds.
const (
	Add = iota
	Sub
	Mul
	Div
	Max
	Min
	SquareAdd
	LogAdd
	And
	Or
	Xor
	Leak // x, or x*y if x is negative
)

// LargeAngle is where three floats no longer hold enough digits of π.
const LargeAngle = 1 << 15

// The relations that index Set.Compare.
const (
	Equal = iota
	Below
	AtMost
	Unlike
)

// Binary is an elementwise operator, with either operand a row or a scalar.
type Binary struct {
	Rows                 func(dst, x, y []float32)
	RowScalar, ScalarRow func(dst, x []float32, a float32)
}

// Fold is a reducing operator. Sub and Div have none, and SquareAdd and LogAdd
// leave Row to Set.SumSquares and Set.SumExp.
type Fold struct {
	Row func(x []float32) float32
	// Columns folds rows of x, at least one, into dst in order.
	Columns func(dst, x []float32, rows, stride int)
}

// Transposer transposes a strip of Rows rows and blocks*Cols columns, with strides
// in bytes. Strip is nil if the instruction set has nothing faster than a loop.
type Transposer struct {
	Rows, Cols int
	Strip      func(dst, src []byte, blocks, dstStride, srcStride int)
	// Edge, if not nil, transposes a block of at most Rows rows and as many columns.
	Edge func(dst, src []byte, rows, cols, dstStride, srcStride int)
}

// PanelWidth is the number of columns in a packed panel and in the widest tile.
func (s *Set) PanelWidth() int { return s.Lanes * s.TileVectors }

// Best returns the widest set that the processor runs. The environment variable
// ONNXSPLIT_SIMD (portable, neon, avx2, avxvnni or avx512) caps the choice.
func Best() Set {
	sets := Available()
	for _, s := range slices.Backward(sets) {
		if s.Name == os.Getenv("ONNXSPLIT_SIMD") {
			return s
		}
	}
	return sets[len(sets)-1]
}

// Available returns the sets that the processor runs, narrowest first. AVX-512
// appears without and with VNNI.
func Available() []Set { return append([]Set{Portable}, accelerated()...) }
