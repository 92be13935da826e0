package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// MatMul sets the m×n matrix c, whose rows are cStride apart, to the product of the
// m×k matrix a and the k×n matrix b. Integers wrap around. It serves the element
// types that Gemm and IntGemm do not.
func MatMul[T Number](pool *parallel.Pool, m, n, k int, a, b Matrix[T], c []T, cStride int) {
	if doubles, ok := any(c).([]float64); ok && cpu.DoubleTiles[0] != nil && m*k > 0 {
		multiplyDoubles(pool, m, n, k, any(a).(Matrix[float64]), any(b).(Matrix[float64]), doubles, cStride)
		return
	}
	const strip = 256 // columns of b that stay in cache from one row of a to the next
	aRow, aStep := a.steps()
	pool.For(m*integer.CeilDiv(n, strip), grainFor(k*min(n, strip)), func(lo, hi int) {
		for task := lo; task < hi; task++ {
			i, first := task%m, task/m*strip
			sums := c[i*cStride+first:][:min(strip, n-first)]
			clear(sums)
			if b.Transposed {
				for j := 0; j < len(sums) && k > 0; j++ {
					sums[j] = dot(b.Data[(first+j)*b.Stride:][:k], a.Data[i*aRow:], aStep)
				}
				continue
			}
			for p := range k {
				x := a.Data[i*aRow+p*aStep]
				for j, y := range b.Data[p*b.Stride+first:][:len(sums)] {
					sums[j] += x * y
				}
			}
		}
	})
}

func dot[T Number](x, y []T, yStep int) (sum T) {
	for i, v := range x {
		sum += v * y[i*yStep]
	}
	return sum
}

func multiplyDoubles(pool *parallel.Pool, m, n, k int, a, b Matrix[float64], c []float64, cStride int) {
	a.mustHold("A", 0, m, k)
	width := cpu.PanelWidth() / 2
	aRow, aStep := a.steps()
	pool.For(integer.CeilDiv(n, width), grainFor(m*k), func(lo, hi int) {
		buffer, memory := Borrow[float64]((simd.TileRows + k) * width)
		defer memory.Release()
		sums, panel := buffer[:simd.TileRows*width], buffer[simd.TileRows*width:]
		t := &simd.Tile{K: k, ARow: 8 * aRow, AStep: 8 * aStep, B: address(panel, 0), BStep: 8 * width, Partial: address(sums, 0), PartialRow: 8 * width}
		t.StopPrefetch()
		for j := lo * width; j < hi*width; j += width {
			cols := min(width, n-j)
			if cols < width {
				clear(panel)
			}
			if b.Transposed {
				transpose(panel, b.Data[j*b.Stride:], 8, cols, k, width, b.Stride)
			}
			for p := 0; p < k && !b.Transposed; p++ {
				copy(panel[p*width:][:cols], b.Data[p*b.Stride+j:])
			}
			for i := 0; i < m; i += simd.TileRows {
				t.Rows, t.A = min(simd.TileRows, m-i), address(a.Data, i*aRow)
				cpu.DoubleTiles[t.Rows-1](t)
				for r := range t.Rows {
					copy(c[(i+r)*cStride+j:][:cols], sums[r*width:])
				}
			}
		}
	})
}
