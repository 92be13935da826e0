package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// Tiles want the rows of B side by side. A product of a few rows cannot repay transposing B for them,
// and one of a single column would use one lane. Both are better taken as dot products.

// runAsDots computes the products if they are of such a kind, and reports whether they were.
func (g *Gemm) runAsDots(pool *parallel.Pool, count int, offsets func(int) Offsets) bool {
	if !g.AnyOrder || g.Packed != nil || g.B.Encoded != nil || g.A.Transposed || g.K < cpu.Lanes || g.M*g.N == 0 {
		return false
	}
	switch {
	case g.N == 1 && g.CStride == 1 && (g.B.Transposed || g.B.Stride == 1):
		turned := *g
		turned.M, turned.N, turned.CStride, turned.ColBias, turned.RowBias = 1, g.M, g.M, g.RowBias, g.ColBias
		turned.A, turned.B = Matrix[float32]{Data: g.B.Data, Stride: g.K}, Matrix[float32]{Data: g.A.Data, Stride: g.A.Stride, Transposed: true}
		turned.dots(pool, count, func(i int) Offsets {
			at := offsets(i)
			at.A, at.B = at.B, at.A
			return at
		})
	case g.B.Transposed && g.M <= simd.TileRows:
		(*g).dots(pool, count, offsets)
	default:
		return false
	}
	return true
}

// dots has its own copy of the product, which would otherwise escape for all callers.
func (g Gemm) dots(pool *parallel.Pool, count int, offsets func(int) Offsets) {
	width := cpu.PanelWidth()
	panels := integer.CeilDiv(g.N, width)
	pool.For(count*panels, grainFor(width*g.K), func(lo, hi int) {
		sums, memory := Borrow[float32](g.M * width)
		defer memory.Release()
		clear(sums)
		t := new(g.blankTile())
		var at Offsets
		for task := lo; task < hi; task++ {
			j := task % panels * width
			if task == lo || j == 0 {
				at = offsets(task / panels)
				g.A.mustHold("A", at.A, g.M, g.K)
				g.B.mustHold("B", at.B, g.K, g.N)
				g.mustHoldResult(at)
			}
			cols := span{j, min(j+width, g.N)}
			for i := range g.M {
				cpu.Dots(sums[i*width:][:cols.len()], g.A.Data[at.A+i*g.A.Stride:][:g.K], g.B.Data[at.B+j*g.B.Stride:], g.B.Stride)
			}
			g.finish(t, sums, &at, span{0, g.M}, cols)
		}
	})
}

// finish makes a tile of C from its sums, which lie in rows as wide as a panel.
func (g *Gemm) finish(t *simd.Tile, sums []float32, at *Offsets, rows, cols span) {
	t.Rows, t.Cols, t.K, t.Resume, t.Finish = rows.len(), cols.len(), 0, true, true
	t.Partial, t.PartialRow = address(sums, 0), 4*cpu.PanelWidth()
	g.aim(t, at, rows.lo, cols.lo)
	tileFor(cpu.Tiles, t)(t)
}
