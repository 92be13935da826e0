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
		g.dots(pool, count, offsets)
	default:
		return false
	}
	return true
}

func (g *Gemm) dots(pool *parallel.Pool, count int, offsets func(int) Offsets) {
	p := borrowProducts(g, nil, offsets)
	pool.For(count*integer.CeilDiv(g.N, cpu.PanelWidth()), grainFor(cpu.PanelWidth()*g.K), p.dot)
	p.release()
}

// computeDots takes a range of the panels of all products.
func (p *products) computeDots(lo, hi int) {
	w, width := borrowWorker(p), cpu.PanelWidth()
	panels := integer.CeilDiv(p.N, width)
	grow(&w.partial, p.M*width)
	clear(w.partial[:p.M*width])
	for task := lo; task < hi; task++ {
		j := task % panels * width
		if task == lo || j == 0 {
			w.at = p.offsets(task / panels)
			p.checkBounds(w.at)
		}
		cols := span{j, min(j+width, p.N)}
		for i := range p.M {
			cpu.Dots(w.partial[i*width:][:cols.len()], p.A.Data[w.at.A+i*p.A.Stride:][:p.K], p.B.Data[w.at.B+j*p.B.Stride:], p.B.Stride)
		}
		p.finish(&w.tile, w.partial, &w.at, span{0, p.M}, cols)
	}
	w.release()
}

// finish makes a tile of C from its sums, which lie in rows as wide as a panel.
func (g *Gemm) finish(t *simd.Tile, sums []float32, at *Offsets, rows, cols span) {
	t.Rows, t.Cols, t.K, t.Resume, t.Finish = rows.len(), cols.len(), 0, true, true
	t.Partial, t.PartialRow = address(sums, 0), 4*cpu.PanelWidth()
	g.aim(t, at, rows.lo, cols.lo)
	tileFor(cpu.Tiles, t)(t)
}
