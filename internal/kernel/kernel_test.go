package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

var (
	inf  = float32(math.Inf(1))
	nan  = float32(math.NaN())
	many = parallel.New(3)
)

// A trial is a test at one instruction set, with seeded random numbers.
type trial struct {
	*testing.T
	*rand.Rand
}

func atEachLevel(t *testing.T, test func(t trial)) {
	defer func(best simd.Set) { cpu = best }(cpu)
	for _, cpu = range simd.Available() {
		t.Run(cpu.Name, func(t *testing.T) { test(trial{t, rand.New(rand.NewPCG(1, 2))}) })
	}
}

func (t trial) pick(choices ...int) int { return choices[t.IntN(len(choices))] }
func (t trial) flip() bool              { return t.IntN(2) == 0 }

// guarded returns n elements of junk whose surroundings must not be touched.
func guarded[T Number](t trial, n int) []T {
	return recast.Slice[T](allocate(t, n*int(unsafe.Sizeof(T(0)))))
}

var allocate = betweenSentinels

// betweenSentinels returns n bytes at an odd address, and checks their margins when
// the test ends.
func betweenSentinels(t trial, n int) []byte {
	const margin, junk = 129, 0xfb
	memory := slices.Repeat([]byte{junk}, n+2*margin)
	t.Cleanup(func() {
		for i := range margin {
			if memory[i] != junk || memory[len(memory)-1-i] != junk {
				t.Fatalf("wrote outside a slice of %d bytes", n)
			}
		}
	})
	return memory[margin : len(memory)-margin]
}

// random returns floats in [-1, 1), or integers of any value.
func random[T Number](t trial, n int) []T {
	s := guarded[T](t, n)
	for i := range s {
		if isFloat[T]() {
			s[i] = T(2*t.Float64() - 1)
		} else {
			s[i] = T(t.Uint64())
		}
	}
	return s
}

// maybe returns random(t, n) half of the time, and otherwise nil.
func maybe(t trial, n int) []float32 {
	if t.flip() {
		return nil
	}
	return random[float32](t, n)
}

func orZero(s []float32, i int) float64 {
	if s == nil {
		return 0
	}
	return float64(s[i])
}

// identical is equality of bits, except that all NaNs are alike.
func identical(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}

func near(got float32, want, tolerance float64) bool {
	return identical(got, float32(want)) || math.Abs(float64(got)-want) <= tolerance
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func (t trial) limits() *Limits { return []*Limits{nil, {0, inf}, {-0.5, 0.25}}[t.IntN(3)] }

func clamped(x float64, l *Limits) float64 {
	if l == nil {
		return x
	}
	return min(max(x, float64(l.Lo)), float64(l.Hi))
}

func TestEnvironmentCapsTheLevel(t *testing.T) {
	for _, set := range simd.Available() {
		t.Setenv("ONNXSPLIT_SIMD", set.Name)
		if got := simd.Best().Name; got != set.Name {
			t.Errorf("got %s, want %s", got, set.Name)
		}
	}
}

func TestTranspose(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for range 300 {
			width, rows, cols := t.pick(1, 2, 4, 8), t.IntN(140), t.IntN(t.pick(40, 40, 300))
			srcStride, dstStride := cols+t.IntN(3), rows+t.IntN(3)
			src, dst := random[byte](t, rows*srcStride*width), random[byte](t, cols*dstStride*width)
			want := slices.Clone(dst)
			for r := range rows {
				for c := range cols {
					copy(want[(c*dstStride+r)*width:][:width], src[(r*srcStride+c)*width:])
				}
			}
			if Transpose(dst, src, width, rows, cols, dstStride, srcStride); !slices.Equal(dst, want) {
				t.Fatalf("%d×%d of width %d is wrong", rows, cols, width)
			}
		}
	})
}
