package kernel

import (
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

func randomMatrix[T Number](t trial, rows, cols int) Matrix[T] {
	m := Matrix[T]{Transposed: t.flip()}
	if m.Transposed {
		rows, cols = cols, rows
	}
	m.Stride = cols + t.IntN(3)
	m.Data = random[T](t, max((rows-1)*m.Stride+cols, 0))
	return m
}

func (m *Matrix[T]) at(i, j int) T {
	if m.Transposed {
		i, j = j, i
	}
	return m.Data[i*m.Stride+j]
}

// productShapes has every tile size, and shapes of several blocks along each loop.
func productShapes(t trial) [][3]int {
	shapes := [][3]int{
		{0, 3, 3}, {3, 0, 3}, {3, 70, 0}, {20, 70, 0}, {1, 4200, 37}, {4, 130, 1100}, {2, 9, 2100},
		{13, 600, 530}, {1100, 5, 9}, {1030, 70, 7}, {40, 20, 4200},
	}
	for n := 1; n <= 130; n++ {
		shapes = append(shapes, [3]int{n, 1, 1 + t.IntN(70)})
		shapes = append(shapes, [3]int{1 + t.IntN(6), n, 1 + t.IntN(40)}, [3]int{1 + t.IntN(20), n, 1 + t.IntN(40)})
	}
	return shapes
}

func randomGemm(t trial, m, n, k int) Gemm {
	g := Gemm{
		M: m, N: n, K: k, Alpha: float32(t.pick(2, 2, 0, -3)) / 2, CStride: n + t.IntN(3),
		A: randomMatrix[float32](t, m, k), B: randomMatrix[float32](t, k, n),
		ColBias: maybe(t, n), RowBias: maybe(t, m), Clamp: t.limits(),
	}
	g.C, g.Residual = random[float32](t, m*g.CStride), maybe(t, m*g.CStride)
	return g
}

func TestGemm(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for _, shape := range productShapes(t) {
			g := randomGemm(t, shape[0], shape[1], shape[2])
			before, residual := slices.Clone(g.C), g.Residual
			if t.IntN(4) == 0 {
				g.Residual, residual = g.C, before
			}
			g.AnyOrder = t.flip()
			g.Run(many)
			for at, got := range g.C {
				want, size := float64(before[at]), 0.0
				if i, j := at/g.CStride, at%g.CStride; j < g.N {
					want, size = 0, 3
					for k := range g.K {
						term := float64(g.Alpha) * float64(g.A.at(i, k)) * float64(g.B.at(k, j))
						want, size = want+term, size+math.Abs(term)
					}
					want = clamped(want+orZero(g.ColBias, j)+orZero(g.RowBias, i)+orZero(residual, at), g.Clamp)
				}
				if !near(got, want, 4e-7*size) {
					t.Fatalf("%v: element %d is %v, want %v", shape, at, got, want)
				}
			}
		}
	})
}

func TestGemmBitsDependOnNothingElse(t *testing.T) {
	variants := map[string]func(g Gemm){
		"threads": func(g Gemm) { g.Run(many) },
		"packed": func(g Gemm) {
			g.Packed, g.B = Pack(many, g.B, g.K, g.N), Matrix[float32]{}
			g.Run(many)
		},
		"encoded": func(g Gemm) {
			data := g.B.Data
			g.B.Data, g.B.Encoded = nil, &Encoded{recast.Slice[byte](data), 32, func(dst []float32, at int) { copy(dst, data[at:]) }}
			g.Run(many)
		},
		"row by row": func(g Gemm) {
			rows, rowBias, limits := g.M, g.RowBias, g.Clamp
			row, _ := g.A.steps()
			residual := g.Residual
			g.M, g.RowBias, g.Residual, g.Clamp = 1, nil, nil, nil
			g.RunBatch(many, rows, func(i int) Offsets { return Offsets{A: i * row, C: i * g.CStride} })
			for i := range rows {
				c := g.C[i*g.CStride:][:g.N]
				if rowBias != nil {
					Add.RowScalar(c, c, rowBias[i])
				}
				if residual != nil {
					Add.Rows(c, c, residual[i*g.CStride:])
				}
				limits.apply(c)
			}
		},
	}
	atEachLevel(t, func(t trial) {
		for _, shape := range productShapes(t) {
			g := randomGemm(t, shape[0], shape[1], shape[2])
			other, before := g, slices.Clone(g.C)
			g.Run(nil)
			for name, run := range variants {
				other.C = slices.Clone(before)
				if run(other); !slices.EqualFunc(other.C, g.C, identical) {
					t.Fatalf("%v: %s changes the result", shape, name)
				}
			}
		}
	})
}

func TestGemmAllocatesNothing(t *testing.T) {
	atEachLevel(t, func(t trial) {
		g := randomGemm(t, 20, 100, 300)
		// The race detector makes pools drop some of what they are given.
		least := math.Inf(1)
		for range 20 {
			least = min(least, testing.AllocsPerRun(1, func() { g.Run(nil) }))
		}
		if least > 0 {
			t.Errorf("%v allocations", least)
		}
	})
}

func TestGemmRejectsShortSlices(t *testing.T) {
	for i := range 6 {
		s := make([]float32, 4)
		g := Gemm{M: 2, N: 2, K: 2, A: Matrix[float32]{Data: s, Stride: 2}, B: Matrix[float32]{Data: s, Stride: 2, Transposed: true}, CStride: 2}
		g.C, g.Residual, g.ColBias, g.RowBias = make([]float32, 4), s, s[:2], s[:2]
		short := []*[]float32{&g.A.Data, &g.B.Data, &g.C, &g.Residual, &g.ColBias, &g.RowBias}[i]
		*short = (*short)[1:]
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("operand %d: no panic", i)
				}
			}()
			g.Run(nil)
		}()
	}
}

func TestMatMul(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for _, shape := range productShapes(t)[:20] {
			checkMatMul[int64](t, shape[0], shape[1], shape[2])
			checkMatMul[float64](t, shape[0], shape[1], shape[2])
		}
	})
}

func checkMatMul[T int64 | float64](t trial, m, n, k int) {
	a, b, c := randomMatrix[T](t, m, k), randomMatrix[T](t, k, n), guarded[T](t, m*n)
	MatMul(many, m, n, k, a, b, c, n)
	for at, got := range c {
		var want T
		for p := range k {
			want += a.at(at/n, p) * b.at(p, at%n)
		}
		if !(math.Abs(float64(got-want)) < 1e-11) {
			t.Fatalf("%d×%d×%d: element %d is %v, want %v", m, n, k, at, got, want)
		}
	}
}

func TestIntGemm(t *testing.T) {
	checks := []func(t trial, m, n, k int){
		checkIntGemm[uint8, int8], checkIntGemm[uint8, uint8], checkIntGemm[int8, int8], checkIntGemm[int8, uint8],
	}
	atEachLevel(t, func(t trial) {
		for i, shape := range productShapes(t) {
			checks[i%len(checks)](t, shape[0], shape[1], shape[2])
		}
	})
}

// Two products with 255 pass 16 bits once their weights sum to 129.
func TestNoPairOfWeightsSaturates(t *testing.T) {
	const n = 1 << 16
	b := make([]int8, 2*n)
	for j := range n {
		b[j], b[n+j] = int8(j), int8(j>>8)
	}
	atEachLevel(t, func(t trial) {
		g := IntGemm[uint8, int8]{
			M: 1, N: n, K: 2, A: Matrix[uint8]{Data: []uint8{255, 255}, Stride: 2}, B: Matrix[int8]{Data: b, Stride: n}, C: make([]int32, n), CStride: n,
		}
		g.Run(many)
		for j, got := range g.C {
			if want := 255 * (int32(b[j]) + int32(b[n+j])); got != want {
				t.Fatalf("255 * (%d + %d) is %d", b[j], b[n+j], got)
			}
		}
	})
}

func checkIntGemm[TA, TB Byte](t trial, m, n, k int) {
	g := IntGemm[TA, TB]{
		M: m, N: n, K: k, A: randomMatrix[TA](t, m, k), B: randomMatrix[TB](t, k, n),
		AZero: random[TA](t, t.pick(0, 1, m)), BZero: random[TB](t, t.pick(0, 1, n)), C: guarded[int32](t, m*n), CStride: n,
	}
	if t.flip() {
		g.Packed = g.Pack(many)
	}
	g.Run(many)
	scaled := g
	scaled.Scaled = &Gemm{Alpha: 0.25, C: guarded[float32](t, m*n), CStride: n, ColBias: random[float32](t, n)}
	scaled.Run(nil)
	aZero, bZero := slices.Concat(slices.Repeat(g.AZero, m), make([]TA, m)), slices.Concat(slices.Repeat(g.BZero, n), make([]TB, n))
	for at, got := range g.C {
		var want int32
		for i, j, p := at/n, at%n, 0; p < k; p++ {
			want += (int32(g.A.at(i, p)) - int32(aZero[i])) * (int32(g.B.at(p, j)) - int32(bZero[j]))
		}
		if got != want || scaled.Scaled.C[at] != float32(want)/4+scaled.Scaled.ColBias[at%n] {
			t.Fatalf("%T %d×%d×%d: element %d is %v, want %v", g, m, n, k, at, got, want)
		}
	}
}

func TestSkippingZerosChangesNoBit(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for round := range 12 {
			g := randomGemm(t, t.pick(1, 30, 50), t.pick(100, 320, 448), 400)
			if round == 1 && cpu.Lanes > 4 { // more than is packed at once
				g = randomGemm(t, 30, mostPacked/256+70, 256)
			}
			bRow, bCol := g.B.steps()
			for k := range g.K {
				for j := range g.N {
					if (k/20+j/64)%6 > 0 || j/64 == 1 {
						g.B.Data[k*bRow+j*bCol] = 0
					}
				}
			}
			if round%3 == 0 {
				g.A.Data[0] = inf
			}
			skipping, once := g, g
			skipping.C, once.C, skipping.Packed = slices.Clone(g.C), slices.Clone(g.C), Pack(many, g.B, g.K, g.N)
			runProducts(nil, &g, nil, 1, func(int) Offsets { return Offsets{} })
			if once.Run(many); once.looksPruned(Offsets{}) != (g.M > 1 && g.N > 100) || !slices.EqualFunc(once.C, g.C, identical) {
				t.Fatalf("%d×%d×%d: the zeros are not found without packing, or the result differs", g.M, g.N, g.K)
			}
			if skipping.Run(many); skipping.Packed.runs == nil || !slices.EqualFunc(skipping.C, g.C, identical) {
				t.Fatalf("%d×%d×%d: the zeros are not skipped, or the result differs", g.M, g.N, g.K)
			}
		}
	})
}

func TestAllZeroSeesEachBitButTheSign(t *testing.T) {
	t.Run("16", mustSeeEachBit[uint16])
	t.Run("32", mustSeeEachBit[uint32])
	t.Run("64", mustSeeEachBit[uint64])
}

func mustSeeEachBit[T uint16 | uint32 | uint64](t *testing.T) {
	sign := ^(^T(0) >> 1)
	for n := range 70 {
		floats := slices.Repeat([]T{sign}, n)
		for i := range floats {
			for bit := T(1); bit != 0; bit <<= 1 {
				if floats[i] = bit; AllZero(floats) != (bit == sign) {
					t.Fatalf("with %#x at %d of %d", bit, i, n)
				}
			}
		}
	}
}
