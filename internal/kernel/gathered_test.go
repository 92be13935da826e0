package kernel

import (
	"slices"
	"testing"
)

func TestGatheredGemmHasTheBitsOfGemmOnCopies(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for range 60 {
			const blocks, count = 5, 7
			g := GatheredGemm{M: 1 + t.IntN(40), N: t.IntN(150), Block: []int{1, 3, 32, 200}[t.IntN(4)]}
			g.B, g.C = random[float32](t, blocks*g.Block*g.N), random[float32](t, count*g.M*g.N)
			want := make([]float32, len(g.C))
			for i := range count {
				var p GatheredProduct
				var copied []float32
				for range t.IntN(7) {
					block := t.IntN(blocks)
					p.Blocks, copied = append(p.Blocks, block), append(copied, g.B[block*g.Block*g.N:][:g.Block*g.N]...)
				}
				k := len(p.Blocks) * g.Block
				p.A = random[float32](t, g.M*k)
				g.Products = append(g.Products, p)
				plain := Gemm{
					M: g.M, N: g.N, K: k, Alpha: 1, A: Matrix[float32]{Data: p.A, Stride: k}, B: Matrix[float32]{Data: copied, Stride: g.N},
					C: want[i*g.M*g.N:], CStride: g.N,
				}
				plain.Run(nil)
			}
			if g.Run(many); !slices.EqualFunc(g.C, want, identical) {
				t.Fatalf("%d×%d in blocks of %d: the bits differ", g.M, g.N, g.Block)
			}
		}
	})
}
