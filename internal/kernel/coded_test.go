package kernel

import (
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// randomCoded returns a coded weight, and the same as floats.
func randomCoded(t trial, k, n int) (*Coded, Matrix[float32]) {
	b := &Coded{K: k, N: n, Bits: t.pick(2, 4, 4, 8), Block: t.pick(16, 32, 32, 48, 256)}
	blocks := integer.CeilDiv(k, b.Block)
	zeroBytes := integer.CeilDiv(blocks*b.Bits, 8)
	b.Codes, b.Scales = random[byte](t, n*blocks*b.Block*b.Bits/8), random[float32](t, n*blocks)
	switch t.IntN(3) {
	case 0:
		b.Zeros = random[float32](t, n*blocks)
	case 1:
		b.ZeroCodes = random[byte](t, n*zeroBytes)
	}
	code := func(codes []byte, i int) float32 {
		return float32(int(codes[i*b.Bits/8]) >> (i * b.Bits % 8) % (1 << b.Bits))
	}
	plain := Matrix[float32]{Data: make([]float32, k*n), Stride: n}
	for at := range plain.Data {
		i, j := at/n, at%n
		zero := float32(int(1) << b.Bits / 2)
		if b.Zeros != nil {
			zero = b.Zeros[j*blocks+i/b.Block]
		} else if b.ZeroCodes != nil {
			zero = code(b.ZeroCodes[j*zeroBytes:], i/b.Block)
		}
		plain.Data[at] = (code(b.Codes, j*blocks*b.Block+i) - zero) * b.Scales[j*blocks+i/b.Block]
	}
	return b, plain
}

func TestCodedGemm(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for range 150 {
			m, n, k := t.pick(1, 1, 2, 3, 4, 5, 13, 80, 250), 1+t.IntN(150), 1+t.IntN(t.pick(70, 400))
			if m > 13 {
				n = 1 + n/2
			}
			want := randomGemm(t, m, n, k)
			var g CodedGemm
			want.A = Matrix[float32]{Data: random[float32](t, m*(k+1)), Stride: k + 1}
			if t.IntN(10) == 0 {
				want.A.Data[t.IntN(k)] = inf
			}
			g.Weight, want.B = randomCoded(t, k, n)
			g.Gemm, g.InBytes = want, t.flip()
			g.AnyOrder = t.IntN(3) > 0
			before := slices.Clone(want.C)
			g.C = append(guarded[float32](t, len(before))[:0], before...)
			want.Run(nil)
			g.Run(nil)

			// Each element of A is off by at most half a step of its block.
			step := 0.0
			if g.AnyOrder {
				step = map[bool]float64{true: 0.5 / 127, false: 1e-6}[g.InBytes]
			}
			for at, got := range g.C {
				size := 0.0
				for i := 0; i < k && at%g.CStride < n; i++ {
					size += math.Abs(float64(want.B.at(i, at%g.CStride))) + 1e-3*float64(int(1)<<g.Weight.Bits)
				}
				if !near(got, float64(want.C[at]), 1.5*step*size) {
					t.Fatalf("%d×%d×%d in %d bits by %d: element %d is %v, want %v", m, n, k, g.Weight.Bits, g.Weight.Block, at, got, want.C[at])
				}
			}
			other := g
			other.Weight, other.C = g.Weight.Pack(many), before
			if other.Run(many); !slices.EqualFunc(other.C, g.C, identical) {
				t.Fatalf("%d×%d×%d: packing or threads change the result", m, n, k)
			}
		}
	})
}

// Bytes hold a block to a share of its largest element, which is too little if that one meets a weight of 0.
func TestSmallElementsBesideLargeOnesAreNotLost(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for _, scales := range [][2]float32{{1, 1}, {1e4, 1}, {1e7, 1}, {1e-36, 1e-36}} {
			const k, n = 64, 20
			w := &Coded{K: k, N: n, Bits: 4, Block: 32, Codes: random[byte](t, n*k/2), Scales: random[float32](t, 2*n)}
			for i := range w.Codes {
				w.Codes[i] = w.Codes[i]&0xf0 | 8
			}
			x := random[float32](t, k)
			for i := range x {
				x[i] *= scales[i%2]
			}
			want := CodedGemm{Gemm: Gemm{M: 1, Alpha: 1, A: Matrix[float32]{Data: x, Stride: k}, C: make([]float32, n), CStride: n}, Weight: w}
			got := want
			got.AnyOrder, got.C = true, make([]float32, n)
			want.Run(nil)
			got.Run(nil)
			for j := range n {
				if !near(got.C[j], float64(want.C[j]), 1e-5*float64(magnitude(want.C))) {
					t.Fatalf("at scales of %v, element %d is %v, want %v", scales, j, got.C[j], want.C[j])
				}
			}
		}
	})
}

// Rounding errors could hide a wrong code. Whole numbers up to 127 are not rounded.
func TestBytesMeetTheirOwnCodes(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for range 60 {
			m, n, k := 1+t.IntN(14), 1+t.IntN(70), 1+t.IntN(300)
			want := Gemm{M: m, N: n, K: k, Alpha: 1, A: Matrix[float32]{Data: make([]float32, m*k), Stride: k}, C: make([]float32, m*n), CStride: n}
			g := CodedGemm{InBytes: true}
			g.Weight, want.B = randomCoded(t, k, n)
			for i := range want.A.Data {
				if want.A.Data[i] = float32(t.IntN(255) - 127); i%k%16 == 0 {
					want.A.Data[i] = 127
				}
			}
			g.Gemm = want
			g.AnyOrder, g.C = true, make([]float32, m*n)
			want.Run(nil)
			g.Run(nil)
			for at, got := range g.C {
				if !near(got, float64(want.C[at]), 2e-5*float64(k<<g.Weight.Bits)) {
					t.Fatalf("%d×%d×%d in %d bits: element %d is %v, want %v", m, n, k, g.Weight.Bits, at, got, want.C[at])
				}
			}
		}
	})
}
