package kernel

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

var specials = []float32{
	0, float32(math.Copysign(0, -1)), inf, -inf, nan, 1, -1, 0.5, 1e-45, -1e-45, 1e-39, -1e-39, 1.2e-38, 1e-20,
	math.MaxFloat32, -math.MaxFloat32, 88.72, 88.73, -87.4, -103.9, -104.1, math.Pi, math.Pi / 2, 1e6, -1e22,
}

// arguments returns the special values, numbers of every magnitude, and many in the
// range where the functions bend.
func arguments(t trial, n int) []float32 {
	x := guarded[float32](t, n)
	for i := copy(x, specials); i < n; i++ {
		x[i] = float32((2*t.Float64() - 1) * float64(t.pick(1, 2, 5, 16, 110, 50000)))
		if i%4 == 0 {
			x[i] = math.Float32frombits(t.Uint32())
		}
	}
	return x
}

// ulps returns the error of got in units of the last place of want.
func ulps(got float32, want float64) float64 {
	rounded := float32(want)
	if identical(got, rounded) {
		return 0
	}
	if math.IsNaN(float64(got)-want) || math.Signbit(float64(got)) != math.Signbit(want) {
		return math.Inf(1)
	}
	return math.Abs(float64(got)-want) / math.Ldexp(1, max(math.Ilogb(want), -126)-23)
}

var unaries = []struct {
	name  string
	f     func(dst, x []float32)
	exact func(float64) float64
	ulps  float64
	// from is where the bound starts to hold. Below, the function has all but
	// vanished, and the error is measured against its value there.
	from float64
}{
	{"Exp", Exp, math.Exp, 1.5, 0},
	{"Log", Log, math.Log, 1.5, 0},
	{"Erf", Erf, math.Erf, 2, 0},
	{"Tanh", Tanh, math.Tanh, 2, 0},
	{"Sigmoid", Sigmoid, sigmoid, 3, 0},
	{"Softplus", Softplus, func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }, 3, 0},
	{"Floor", Floor, math.Floor, 0, 0},
	{"Ceil", Ceil, math.Ceil, 0, 0},
	{"RoundEven", RoundEven, math.RoundToEven, 0, 0},
	{"Gelu", Gelu, func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) }, 3, -1},
	{"GeluTanh", GeluTanh, func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) }, 3, -1},

	{"Sin", Sin, math.Sin, 2, 0},
	{"Cos", Cos, math.Cos, 2, 0},
	{"Tan", Tan, math.Tan, 3, 0},
	{"Asin", Asin, math.Asin, 3, 0},
	{"Acos", Acos, math.Acos, 3, 0},
	{"Atan", Atan, math.Atan, 3, 0},
	{"Sinh", Sinh, math.Sinh, 3, 0},
	{"Cosh", Cosh, math.Cosh, 3, 0},
	{"Asinh", Asinh, math.Asinh, 3, 0},
	{"Acosh", Acosh, math.Acosh, 3, 0},
	{"Atanh", Atanh, math.Atanh, 3, 0},
	{"Expm1", Expm1, math.Expm1, 3, 0},
	{"Log1p", Log1p, math.Log1p, 3, 0},
	{"Softsign", Softsign, func(x float64) float64 { return x / (1 + math.Abs(x)) }, 2, 0},
	{"Elu", func(dst, x []float32) { Elu(dst, x, 2, 0.5) }, func(x float64) float64 { return either(x < 0, 2*math.Expm1(2*x), x) }, 3, 0},
	{"Threshold", func(dst, x []float32) { Threshold(dst, x, 0.5, -3) }, func(x float64) float64 { return either(x > 0.5, x, -3) }, 0, 0},
	{"Shrink", func(dst, x []float32) { Shrink(dst, x, 1, 0.25) }, func(x float64) float64 {
		return either(math.Abs(x) > 1, x-math.Copysign(0.25, x), 0)
	}, 0, 0},
	{"Sqrt", Sqrt, math.Sqrt, 0, 0},
	{"Reciprocal", Reciprocal, func(x float64) float64 { return 1 / x }, 0, 0},
	{"Neg", Neg, func(x float64) float64 { return -x }, 0, 0},
	{"Abs", Abs, math.Abs, 0, 0},
	{"Relu", Relu, func(x float64) float64 { return clamp(x, 0, math.Inf(1)) }, 0, 0},
	{"Clamp", func(dst, x []float32) { Clamp(dst, x, -2, 3) }, func(x float64) float64 { return clamp(x, -2, 3) }, 0, 0},
	{"HardSigmoid", func(dst, x []float32) { HardSigmoid(dst, x, 0.25, 0.5) }, func(x float64) float64 { return min(max(x/4+0.5, 0), 1) }, 0, 0},
	{"HardSwish", func(dst, x []float32) { HardSwish(dst, x, 0.25, 0.5) }, func(x float64) float64 { return x * float64(float32(min(max(x/4+0.5, 0), 1))) }, 0, 0},
	{"ScaleShift", func(dst, x []float32) { ScaleShift(dst, x, 0.5, 3) }, func(x float64) float64 { return x/2 + 3 }, 0, 0},
}

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func clamp(x, lo, hi float64) float64 {
	if x < lo {
		return lo
	}
	return min(x, hi)
}

func TestUnaryAccuracy(t *testing.T) {
	atEachLevel(t, func(t trial) {
		x := arguments(t, 200_000)
		dst := guarded[float32](t, len(x))
		for _, u := range unaries {
			u.f(dst, x)
			worst, at := 0.0, 0
			for i, got := range dst {
				want := u.exact(float64(x[i]))
				e := ulps(got, want)
				if u.from != 0 && float64(x[i]) < u.from && !math.IsNaN(want) {
					e = math.Abs(float64(got)-want) / math.Ldexp(1, math.Ilogb(u.exact(u.from))-23)
				}
				if !(e <= worst) {
					worst, at = e, i
				}
			}
			t.Logf("%s: %.2f ulp at %v", u.name, worst, x[at])
			if !(worst <= u.ulps) {
				t.Errorf("%s(%v) = %v, want %v", u.name, x[at], dst[at], u.exact(float64(x[at])))
			}
		}
	})
}

func TestUnaryIgnoresPosition(t *testing.T) {
	atEachLevel(t, func(t trial) {
		x := arguments(t, 160)
		want := make([]float32, len(x))
		for _, u := range unaries {
			u.f(want, x)
			for n := range len(x) - 20 {
				first, dst := t.IntN(20), guarded[float32](t, n)
				copy(dst, x[first:])
				if u.f(dst, dst); !slices.EqualFunc(dst, want[first:][:n], identical) {
					t.Fatalf("%s differs on %d elements from %d", u.name, n, first)
				}
			}
		}
	})
}

func TestBinary(t *testing.T) {
	exact := map[Binary]func(x, y float32) float32{
		Add:  func(x, y float32) float32 { return x + y },
		Sub:  func(x, y float32) float32 { return x - y },
		Mul:  func(x, y float32) float32 { return x * y },
		Div:  func(x, y float32) float32 { return x / y },
		Max:  func(x, y float32) float32 { return max(x, y) },
		Min:  func(x, y float32) float32 { return min(x, y) },
		Leak: func(x, y float32) float32 { return either(x < 0, x*y, x) },
	}
	atEachLevel(t, func(t trial) {
		for _, op := range slices.Sorted(maps.Keys(exact)) {
			for n := range 150 {
				x, y, s := arguments(t, n), arguments(t, n), specials[n%len(specials)]
				t.Shuffle(n, func(i, j int) { y[i], y[j] = y[j], y[i] })
				rows, right, left := guarded[float32](t, n), guarded[float32](t, n), guarded[float32](t, n)
				op.Rows(rows, x, y)
				op.RowScalar(right, x, s)
				op.ScalarRow(left, s, x)
				for i, f := 0, exact[op]; i < n; i++ {
					if !identical(rows[i], f(x[i], y[i])) || !identical(right[i], f(x[i], s)) || !identical(left[i], f(s, x[i])) {
						t.Fatalf("operator %d is wrong on %v with %v or %v", op, x[i], y[i], s)
					}
				}
			}
		}
	})
}

func TestRows(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for n := 1; n < 20000; n += 1 + n/140*n {
			x, scale, bias := random[float32](t, n), random[float32](t, n), random[float32](t, n)
			ScaleShift(x, x, 4, -100)
			var mean, variance, squares, exps float64
			for _, v := range x {
				mean, squares, exps = mean+float64(v)/float64(n), squares+float64(v)*float64(v)/float64(n), exps+math.Exp(float64(v))
			}
			for _, v := range x {
				variance += (float64(v) - mean) * (float64(v) - mean) / float64(n)
			}
			dst := guarded[float32](t, n)
			check := func(name string, tolerance float64, want func(i int, x float64) float64) {
				for i, got := range dst {
					if w := want(i, float64(x[i])); !near(got, w, tolerance) {
						t.Fatalf("%s of %d: element %d is %v, want %v", name, n, i, got, w)
					}
				}
			}
			Softmax(dst, x)
			check("Softmax", 4e-7*min(1, 10/float64(n)), func(_ int, x float64) float64 { return math.Exp(x) / exps })
			LogSoftmax(dst, x)
			check("LogSoftmax", 2e-6, func(_ int, x float64) float64 { return x - math.Log(exps) })
			LayerNorm(dst, x, scale, bias, 0.5)
			check("LayerNorm", 2e-5, func(i int, x float64) float64 {
				return (x-mean)/math.Sqrt(variance+0.5)*float64(scale[i]) + float64(bias[i])
			})
			RMSNorm(dst, x, scale, 0.5)
			check("RMSNorm", 4e-7, func(i int, x float64) float64 { return x / math.Sqrt(squares+0.5) * float64(scale[i]) })
			if lo, hi := MinMax(x); lo != slices.Min(x) || hi != slices.Max(x) {
				t.Fatalf("MinMax of %d is %v, %v", n, lo, hi)
			}
		}
		masked := []float32{-inf, 3, -math.MaxFloat32, 3}
		if Softmax(masked, masked); !slices.Equal(masked, []float32{0, 0.5, 0, 0.5}) {
			t.Errorf("a masked Softmax is %v", masked)
		}
		nearlySure, want := []float32{-18, 0, -18}, -math.Log1p(2*math.Exp(-18))
		if LogSoftmax(nearlySure, nearlySure); math.Abs(float64(nearlySure[1])/want-1) > 1e-6 {
			t.Errorf("the logarithm of a probability near 1 is %v, want %v", nearlySure[1], want)
		}
	})
}

func TestRowsOfSeveralOperands(t *testing.T) {
	relations := map[Relation]func(x, y float32) bool{
		Equal: func(x, y float32) bool { return x == y }, Unlike: func(x, y float32) bool { return x != y },
		Below: func(x, y float32) bool { return x < y }, AtMost: func(x, y float32) bool { return x <= y },
	}
	atEachLevel(t, func(t trial) {
		for n := 1; n < 150; n++ {
			x, y, dst, flags := Lane{random[float32](t, n), t.IntN(2)}, Lane{random[float32](t, n), t.IntN(2)}, guarded[float32](t, n), guarded[byte](t, n)
			check := func(name string, want func(i int) float32) {
				for i, got := range dst {
					if !identical(got, want(i)) {
						t.Fatalf("%s of %d: element %d is %v, want %v", name, n, i, got, want(i))
					}
				}
			}
			Rotate(dst, x.Data, y.Data, y.Data, x.Data, false)
			check("Rotate", func(i int) float32 { return 2 * (x.Data[i] * y.Data[i]) })
			Rotate(dst, x.Data, y.Data, x.Data, y.Data, true)
			check("Rotate backwards", func(i int) float32 { return float32(x.Data[i]*x.Data[i]) - float32(y.Data[i]*y.Data[i]) })
			for op, f := range map[Binary]func(x, y byte) byte{
				And: func(x, y byte) byte { return x & y }, Or: func(x, y byte) byte { return x | y }, Xor: func(x, y byte) byte { return x ^ y },
			} {
				a, b := random[byte](t, n), random[byte](t, n)
				for i := range op.Bytes(flags, a, b) {
					if flags[i] != f(a[i], b[i]) {
						t.Fatalf("operator %d on %d bytes: byte %d is %d", op, n, i, flags[i])
					}
				}
			}
			table := random[float32](t, 3*n)
			SumRows(dst, table, []int{2 * n, 0, 2 * n})
			check("SumRows", func(i int) float32 { return table[2*n+i] + table[i] + table[2*n+i] })
			x.Data[t.IntN(n)], x.Data[t.IntN(n)] = nan, y.Data[0]
			for relation, holds := range relations {
				relation.Compare(flags, x, y)
				Select(dst, flags, Lane{table, x.Step}, y)
				check("Compare and Select", func(i int) float32 {
					if holds(x.Data[i*x.Step], y.Data[i*y.Step]) {
						return table[i*x.Step]
					}
					return y.Data[i*y.Step]
				})
			}
		}
	})
}

func TestPowIsTheNearestFloat(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	special := []float32{0, 1, -1, 2, -2, 0.5, 10, 7, 1e-40, 3e38, 1.0001, 1000, inf, -inf, nan}
	for i := range 200000 {
		x, y := float32(math.Exp(10*r.NormFloat64())), float32(3*r.NormFloat64())
		if i < len(special)*len(special) {
			x, y = special[i/len(special)], special[i%len(special)]
		}
		row := make([]float32, 1+i%1000/999*150)
		Pow(row, Lane{[]float32{x}, 0}, Lane{[]float32{y}, 0})
		got, want := row[len(row)-1], math.Pow(float64(x), float64(y))
		if !near(got, want, 0.501*math.Ldexp(1, max(math.Ilogb(want), -126)-23)) {
			t.Fatalf("%v to the %v is %v, want %v", x, y, got, want)
		}
	}
}
