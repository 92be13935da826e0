package kernel

import (
	"math/bits"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A Matrix is an operand of a product. Element (i, j) is Data[i*Stride+j], or
// Data[j*Stride+i] if it is Transposed.
type Matrix[T Number] struct {
	Data       []T
	Stride     int
	Transposed bool
	Encoded    *Encoded // if not nil, stands for Data; only the B of a Gemm may have it
}

// stored returns which stored rows a block has, and which elements of each.
func (m *Matrix[T]) stored(rows, cols span) (lines, run span) {
	if m.Transposed {
		return cols, rows
	}
	return rows, cols
}

// steps returns the distances to the next row and to the next column.
func (m *Matrix[T]) steps() (row, col int) {
	if m.Transposed {
		return 1, m.Stride
	}
	return m.Stride, 1
}

func (m *Matrix[T]) mustHold(name string, offset, rows, cols int) {
	if m.Transposed {
		rows, cols = cols, rows
	}
	length := len(m.Data)
	if m.Encoded != nil {
		length = 8 * len(m.Encoded.Data) / m.Encoded.Bits
	}
	mustHold(name, length-offset, rows, cols, m.Stride)
}

// Gemm describes the float32 product
//
//	C = Clamp(Alpha*A*B + ColBias + RowBias + Residual)
//
// of an M×K and a K×N matrix. Each sum is one chain of multiply-adds in order of k,
// and the terms after it are rounded one by one from the left. So the bits do not
// depend on packing, on layout, or on how a product is cut along M or N.
type Gemm struct {
	M, N, K int
	Alpha   float32 // 1 for a plain product; there is no default
	A, B    Matrix[float32]
	Packed  *Packed // if not nil, stands for B

	C       []float32
	CStride int

	ColBias []float32 // N elements, or nil
	RowBias []float32 // M elements, or nil
	// Residual is laid out like C, or nil. To accumulate into C, pass C itself.
	Residual []float32
	Clamp    *Limits // or nil

	// AnyOrder allows sums in another order, where that is faster for the shapes and the layout.
	AnyOrder bool

	finished func(Runs) // as Conv.Then
}

// Offsets says where one product of a batch starts in each slice of a Gemm, in
// elements. C applies to Residual too, and Bias to both biases.
type Offsets struct{ A, B, C, Bias int }

// Run computes the product.
func (g *Gemm) Run(pool *parallel.Pool) {
	g.RunBatch(pool, 1, func(int) Offsets { return Offsets{} })
}

// RunBatch computes count products of the same shape, on threads across the batch
// or within each product. A packed B is shared by all. It calls offsets from any
// thread, in any order.
func (g *Gemm) RunBatch(pool *parallel.Pool, count int, offsets func(i int) Offsets) {
	if g.Packed != nil && (g.Packed.k != g.K || g.Packed.n != g.N) {
		panic("kernel: the packed matrix has another shape than the product")
	}
	switch {
	case g.runAsDots(pool, count, offsets):
	case count == 1 && g.looksPruned(offsets(0)):
		g.runPruned(pool, offsets(0))
	default:
		runProducts(pool, g, nil, count, offsets)
	}
}

// blankTile returns a tile that finishes as the product does.
func (g *Gemm) blankTile() simd.Tile {
	t := simd.Tile{CRow: 4 * g.CStride, ResidualRow: 4 * g.CStride, Alpha: g.Alpha, Clamp: g.Clamp != nil}
	if t.Clamp {
		t.Lo, t.Hi = g.Clamp.Lo, g.Clamp.Hi
	}
	return t
}

// aim points a tile at row i and column j of C and of what is added to it.
func (g *Gemm) aim(t *simd.Tile, at *Offsets, i, j int) {
	c := at.C + i*g.CStride + j
	t.C, t.Residual = address(g.C, c), address(g.Residual, c)
	t.ColBias, t.RowBias = address(g.ColBias, at.Bias+j), address(g.RowBias, at.Bias+i)
}

// mustHoldResult checks the bounds of all that aim points at.
func (g *Gemm) mustHoldResult(at Offsets) {
	mustHold("C", len(g.C)-at.C, g.M, g.N, g.CStride)
	if g.Residual != nil {
		mustHold("the residual", len(g.Residual)-at.C, g.M, g.N, g.CStride)
	}
	if g.ColBias != nil {
		mustHold("the column bias", len(g.ColBias)-at.Bias, 1, g.N, 0)
	}
	if g.RowBias != nil {
		mustHold("the row bias", len(g.RowBias)-at.Bias, 1, g.M, 0)
	}
}

// tileFor returns the routine for the size of t.
func tileFor(routines []func(*simd.Tile), t *simd.Tile) func(*simd.Tile) {
	return routines[(t.Rows-1)*cpu.TileVectors+(t.Cols-1)>>bits.TrailingZeros(uint(cpu.Lanes))]
}
