package kernel

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// The benchmarks use GOMAXPROCS threads, which the -cpu flag sets.

func noise(n int) []float32 {
	s := Aligned[float32](n)
	for i := range min(n, 1<<12) {
		s[i] = 2*rand.Float32() - 1
	}
	for done := 1 << 12; done < n; done *= 2 {
		copy(s[done:], s[:done])
	}
	return s
}

var coldMemory []float32

// cold returns a function that gives n elements which are in no cache, as the
// weights of a model are.
func cold(n int) func() []float32 {
	if coldMemory == nil {
		coldMemory = noise(1 << 26)
	}
	i := 0
	return func() []float32 {
		i++
		return coldMemory[i%(len(coldMemory)/n)*n:][:n]
	}
}

func reportFlops(b *testing.B, multiplyAdds int) {
	b.ReportMetric(2*float64(multiplyAdds)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
}

// BenchmarkTile is the peak of one core: the largest tile, on operands in L1.
func BenchmarkTile(b *testing.B) {
	const k = 128
	width := cpu.PanelWidth()
	t := &simd.Tile{
		Rows: simd.TileRows, Cols: width, K: 32 * k, A: address(noise(32*k+simd.TileRows), 0), ARow: 4, AStep: 4,
		B: address(noise(width), 0), Partial: address(noise(width), 0),
	}
	t.StopPrefetch()
	for b.Loop() {
		cpu.Tiles[len(cpu.Tiles)-1](t)
	}
	reportFlops(b, t.Rows*t.Cols*t.K)
}

func BenchmarkGemm(b *testing.B) {
	shapes := [][3]int{{128, 768, 768}, {128, 3072, 768}, {128, 768, 3072}, {128, 50257, 768}, {128, 8192, 2048}, {128, 2048, 8192}, {1024, 768, 3072}, {1024, 3072, 768}, {2048, 2048, 4096}, {16, 3072, 768}, {1, 3072, 768}, {4, 768, 3072}}
	for _, shape := range shapes {
		for _, layout := range []string{"plain", "transposed", "packed"} {
			m, n, k := shape[0], shape[1], shape[2]
			b.Run(fmt.Sprintf("%dx%dx%d/%s", m, n, k, layout), func(b *testing.B) {
				pool, weights := parallel.New(0), cold(k*integer.RoundUp(n, cpu.PanelWidth()))
				g := Gemm{M: m, N: n, K: k, Alpha: 1, A: Matrix[float32]{Data: noise(m * k), Stride: k}, C: noise(m * n), CStride: n, ColBias: noise(n)}
				g.B.Stride = n
				switch layout {
				case "transposed":
					g.B.Stride, g.B.Transposed = k, true
				case "packed":
					g.Packed = &Packed{k: k, n: n}
				}
				for b.Loop() {
					if g.B.Data = weights(); g.Packed != nil {
						g.Packed.panels = g.B.Data
					}
					g.Run(pool)
				}
				reportFlops(b, m*n*k)
			})
		}
	}
}

func BenchmarkGemmTransposedA(b *testing.B) {
	const n = 1024
	pool := parallel.New(0)
	g := Gemm{M: n, N: n, K: n, Alpha: 1, A: Matrix[float32]{Data: noise(n * n), Stride: n, Transposed: true}, B: Matrix[float32]{Data: noise(n * n), Stride: n}, C: noise(n * n), CStride: n}
	for b.Loop() {
		g.Run(pool)
	}
	reportFlops(b, n*n*n)
}

func BenchmarkBatch(b *testing.B) {
	for _, shape := range [][5]int{{12, 128, 128, 64, 1}, {12, 128, 64, 128, 0}, {4096, 5, 5, 62, 0}, {4096, 5, 5, 62, 1}} {
		count, m, n, k, transposed := shape[0], shape[1], shape[2], shape[3], shape[4] == 1
		b.Run(fmt.Sprintf("%dx%dx%dx%d/transposed=%v", count, m, n, k, transposed), func(b *testing.B) {
			pool := parallel.New(0)
			g := Gemm{M: m, N: n, K: k, Alpha: 1, C: noise(count * m * n), CStride: n}
			g.A, g.B = Matrix[float32]{Data: noise(count * m * k), Stride: k}, Matrix[float32]{Data: noise(count * k * n), Stride: []int{n, k}[shape[4]], Transposed: transposed}
			offsets := func(i int) Offsets { return Offsets{A: i * m * k, B: i * k * n, C: i * m * n} }
			for b.Loop() {
				g.RunBatch(pool, count, offsets)
			}
			reportFlops(b, count*m*n*k)
		})
	}
}

// BenchmarkIntGemm has normal weights, whose largest is so many deviations: about 5 in a tensor, and 3.3 in a channel.
func BenchmarkIntGemm(b *testing.B) {
	const n, k = 3072, 768
	for _, deviations := range []float64{5, 3.3} {
		weights := make([]int8, n*k)
		for i := range weights {
			weights[i] = int8(min(max(rand.NormFloat64()*127/deviations, -127), 127))
		}
		for _, m := range []int{1, 128} {
			for _, packed := range []bool{false, true} {
				b.Run(fmt.Sprintf("%dx%dx%d/deviations=%v/packed=%v", m, n, k, deviations, packed), func(b *testing.B) {
					pool := parallel.New(0)
					g := IntGemm[uint8, int8]{M: m, N: n, K: k, AZero: []uint8{3}, C: make([]int32, m*n), CStride: n}
					g.A, g.B = Matrix[uint8]{Data: recast.Slice[uint8](noise(m * k / 4)), Stride: k}, Matrix[int8]{Data: weights, Stride: n}
					if packed {
						g.Packed = g.Pack(pool)
					}
					for b.Loop() {
						g.Run(pool)
					}
					reportFlops(b, m*n*k)
				})
			}
		}
	}
}

func slide(in, kernel, stride, pad int) Axis {
	return Axis{in, (in+2*pad-kernel)/stride + 1, kernel, stride, 1, pad, pad}
}

func BenchmarkConv(b *testing.B) {
	layers := []struct{ dims, in, out, groups, size, kernel, stride, pad int }{
		{2, 3, 64, 1, 224, 7, 2, 3}, {2, 64, 64, 1, 56, 3, 1, 1}, {2, 64, 256, 1, 56, 1, 1, 0}, {2, 256, 64, 1, 56, 1, 1, 0},
		{2, 128, 128, 1, 56, 3, 2, 1}, {2, 128, 128, 1, 28, 3, 1, 1}, {2, 128, 512, 1, 28, 1, 1, 0}, {2, 512, 128, 1, 28, 1, 1, 0},
		{2, 512, 1024, 1, 28, 1, 2, 0}, {2, 256, 256, 1, 14, 3, 1, 1}, {2, 256, 1024, 1, 14, 1, 1, 0}, {2, 1024, 256, 1, 14, 1, 1, 0},
		{2, 512, 512, 1, 7, 3, 1, 1}, {2, 512, 2048, 1, 7, 1, 1, 0}, {2, 2048, 512, 1, 7, 1, 1, 0},
		{2, 144, 144, 144, 56, 3, 1, 1}, {2, 96, 96, 96, 112, 3, 2, 1}, {2, 576, 576, 576, 14, 3, 1, 1},
		{2, 64, 64, 1, 256, 3, 1, 1}, {2, 32, 32, 1, 512, 3, 1, 1}, {2, 32, 3, 1, 512, 3, 1, 1}, {2, 128, 128, 1, 200, 3, 1, 1},
		{1, 1, 512, 1, 32000, 10, 5, 0}, {1, 512, 512, 1, 3199, 3, 2, 0}, {1, 768, 768, 16, 99, 128, 1, 64},
	}
	for _, l := range layers {
		b.Run(fmt.Sprintf("%dd/%dto%d/g%d/size%d/k%ds%d", l.dims, l.in, l.out, l.groups, l.size, l.kernel, l.stride), func(b *testing.B) {
			a := slide(l.size, l.kernel, l.stride, l.pad)
			c := Conv{Batch: 1, InChannels: l.in, OutChannels: l.out, Groups: l.groups, Axes: []Axis{a, a}[:l.dims], Clamp: &Limits{0, inf}}
			in, out, taps := volumes(c.Axes)
			c.X, c.Y, c.Bias = noise(l.in*in), noise(l.out*out), noise(l.out)
			pool, weights := parallel.New(0), cold(l.out*l.in/l.groups*taps)
			for b.Loop() {
				c.W = weights()
				c.Run(pool)
			}
			reportFlops(b, len(c.W)*out)
		})
	}
}

func BenchmarkMaxPool(b *testing.B) {
	pool, a, src, dst := parallel.New(0), slide(112, 3, 2, 1), noise(64*112*112), noise(64*56*56)
	for b.Loop() {
		MaxPool(pool, dst, src, 64, a, a)
	}
}

func BenchmarkRow(b *testing.B) {
	const n = 3072
	x, dst := noise(n), noise(n)
	run := func(name string, f func(dst, x []float32)) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(4 * n)
			for b.Loop() {
				f(dst, x)
			}
		})
	}
	for _, u := range unaries {
		run(u.name, u.f)
	}
	run("Softmax", Softmax)
	run("LayerNorm", func(dst, x []float32) { LayerNorm(dst, x, x, x, 1e-5) })
}

func BenchmarkTranspose(b *testing.B) {
	for _, width := range []int{1, 2, 4, 8} {
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			const rows, cols = 768, 3072
			src, dst := recast.Slice[byte](noise(rows*cols*width/4)), recast.Slice[byte](noise(rows*cols*width/4))
			b.SetBytes(int64(len(src)))
			for b.Loop() {
				Transpose(dst, src, width, rows, cols, rows, cols)
			}
		})
	}
}

func BenchmarkReduce(b *testing.B) {
	const n = 4096
	src, dst := noise(n*n), noise(n)
	for op, name := range []string{"Add", "SquareAdd", "LogAdd", "Mul", "Max", "Min"} {
		for axis := range 2 {
			b.Run(fmt.Sprintf("%s/axis%d", name, axis), func(b *testing.B) {
				pool := parallel.New(0)
				b.SetBytes(4 * n * n)
				for b.Loop() {
					Reduce(pool, Reduction{Op: ReduceOp(op)}, dst, src, []int{n, n}, []int{axis})
				}
			})
		}
	}
}
