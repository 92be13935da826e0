package kernel

import (
	"math"
	"slices"
	"testing"
)

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

var folds = []struct {
	start float64
	step  func(acc, x float64) float64
}{
	ReduceAdd:       {0, func(acc, x float64) float64 { return acc + x }},
	ReduceSquareAdd: {0, func(acc, x float64) float64 { return acc + x*x }},
	ReduceLogAdd:    {math.Inf(-1), func(acc, x float64) float64 { return math.Log(math.Exp(acc) + math.Exp(x)) }},
	ReduceMul:       {1, func(acc, x float64) float64 { return acc * x }},
	ReduceMax:       {math.Inf(-1), func(acc, x float64) float64 { return max(acc, x) }},
	ReduceMin:       {math.Inf(1), func(acc, x float64) float64 { return min(acc, x) }},
	ReduceAnd:       {1, func(acc, x float64) float64 { return truth(acc != 0 && x != 0) }},
	ReduceOr:        {0, func(acc, x float64) float64 { return truth(acc != 0 || x != 0) }},
}

func bruteReduce[T Number](op ReduceOp, src []T, shape, axes []int) []float64 {
	size := 1
	for d, n := range shape {
		if !slices.Contains(axes, d) {
			size *= n
		}
	}
	want := slices.Repeat([]float64{folds[op].start}, size)
	for i, v := range src {
		at, step := 0, 1
		for d, n := range slices.Backward(shape) {
			if !slices.Contains(axes, d) {
				at, step = at+i%n*step, step*n
			}
			i /= n
		}
		want[at] = folds[op].step(want[at], float64(v))
	}
	return want
}

func TestReduceAlongAnyAxes(t *testing.T) {
	atEachLevel(t, func(t trial) {
		shapes := [][]int{{}, {0, 3}, {3, 0, 2}, {9000}, {2, 4200}, {300, 70}, {4200, 3}, {3, 1, 4, 5}, {2, 130, 3, 17}}
		for n := range 70 {
			shapes = append(shapes, []int{2, n})
		}
		for _, shape := range shapes {
			for subset := range 1 << len(shape) {
				size, axes := 1, []int{}
				for d, n := range shape {
					if size *= n; subset>>d&1 == 1 {
						axes = append(axes, d)
					}
				}
				for op := range ReduceOr + 1 {
					checkReduce[float32](t, op, size, shape, axes)
					checkReduce[float64](t, op, size, shape, axes)
				}
			}
		}
	})
}

func checkReduce[T float32 | float64](t trial, op ReduceOp, size int, shape, axes []int) {
	src, tolerance := random[T](t, size), 3e-6
	for i := range src {
		src[i] = 1 + src[i]/16
	}
	if op == ReduceMul {
		tolerance = 3e-5 // every factor adds to the relative error
	}
	if size > 0 && t.flip() {
		src[t.IntN(size)] = T(specials[t.IntN(5)])
	}
	want := bruteReduce(op, src, shape, axes)
	dst, serial := guarded[T](t, len(want)), guarded[T](t, len(want))
	Reduce(many, Reduction{Op: op}, dst, src, shape, axes)
	Reduce(nil, Reduction{Op: op}, serial, src, shape, axes)
	for i, got := range dst {
		if !near(float32(got), want[i], tolerance*min(math.Abs(want[i]), 1e30)) || !identical(float32(got), float32(serial[i])) {
			t.Fatalf("operator %d on %T%v along %v: element %d is %v and serially %v, want %v", op, src, shape, axes, i, got, serial[i], want[i])
		}
	}
}

func TestReduceListScaleAndUpdate(t *testing.T) {
	ln := func(x float64) float32 { return float32(math.Log(x)) }
	cases := []struct {
		Reduction
		parts     []float32
		old, want float32
	}{
		{Reduction{Op: ReduceAdd, Scale: 2, Update: true}, []float32{1, 2}, 10, 16},
		{Reduction{Op: ReduceAdd, Mean: true}, []float32{1, 2}, 10, 1.5},
		{Reduction{Op: ReduceSquareAdd, Update: true}, []float32{3, 4}, 10, 35},
		{Reduction{Op: ReduceSquareAdd}, slices.Repeat([]float32{2}, 300), 0, 1200},
		{Reduction{Op: ReduceLogAdd, Scale: math.Ln2, Update: true}, []float32{ln(1), ln(2)}, ln(4), ln(10)},
		{Reduction{Op: ReduceLogAdd}, []float32{-inf, -inf}, 0, -inf},
		{Reduction{Op: ReduceLogAdd}, []float32{inf, inf}, 0, inf},
		{Reduction{Op: ReduceLogAdd}, []float32{-1e5, -inf}, 0, -1e5},
		{Reduction{Op: ReduceLogAdd}, []float32{inf, nan}, 0, nan},
		{Reduction{Op: ReduceMax}, []float32{-inf}, 0, -inf},
		{Reduction{Op: ReduceMax, Update: true}, []float32{1, 2}, 3, 3},
		{Reduction{Op: ReduceMin}, []float32{1, nan, 0}, 0, nan},
		{Reduction{Op: ReduceMul}, nil, 0, 1},
	}
	atEachLevel(t, func(t trial) {
		for _, c := range cases {
			var parts [][]float32
			var spaced []float32
			for _, v := range c.parts {
				parts, spaced = append(parts, slices.Repeat([]float32{v}, 21)), append(spaced, v, nan)
			}
			dst := slices.Repeat([]float32{c.old}, 23)
			ReduceList(many, c.Reduction, dst[:21], parts)
			reduce(many, c.Reduction, dst[21:], [][]float32{spaced}, false, []layout{{Outer: 1, Count: len(parts), Inner: 1, Stride: 2}})
			Reduce(many, c.Reduction, dst[22:], c.parts, []int{len(parts)}, []int{0})
			for i, got := range dst {
				if !near(got, float64(c.want), 5e-7) {
					t.Fatalf("%+v: element %d is %v", c, i, got)
				}
			}
		}
	})
}

func TestReduceIntegers(t *testing.T) {
	const big = 1<<60 + 1
	cases := []struct {
		Reduction
		src  []int64
		want int64
	}{
		{Reduction{Op: ReduceAdd, Mean: true}, []int64{big, big, big}, big},
		{Reduction{Op: ReduceAdd, Mean: true}, []int64{-3, -4}, -3},
		{Reduction{Op: ReduceMax}, nil, math.MinInt64},
		{Reduction{Op: ReduceMin}, nil, math.MaxInt64},
		{Reduction{Op: ReduceLogAdd}, []int64{5, 5, 5}, 6},
	}
	for _, c := range cases {
		dst := []int64{99}
		if Reduce(nil, c.Reduction, dst, c.src, []int{len(c.src)}, []int{0}); dst[0] != c.want {
			t.Errorf("%+v gives %d", c, dst[0])
		}
	}
}

func TestLongSumsStayAccurate(t *testing.T) {
	atEachLevel(t, func(t trial) {
		const n, one, sixThousand = 1 << 20, 0x3c00, 0x6ddc
		tenths, ones := slices.Repeat([]float32{0.1}, 2*n), slices.Repeat([]uint16{one}, 2*3000)
		for axis := range 2 {
			sums, halves := make([]float32, 2), []uint16{0x69dc, 0x69dc} // 3000
			Reduce(many, Reduction{}, sums, tenths, []int{n, 2, n}[axis:][:2], []int{axis})
			if want := n * float64(tenths[0]); !near(sums[1], want, 3e-6*want) {
				t.Errorf("axis %d: the sum is %v, want %v", axis, sums[1], want)
			}
			// A float16 accumulator would stop at 2048.
			Reduce(many, Reduction{Half: Float16, Update: true}, halves, ones, []int{3000, 2, 3000}[axis:][:2], []int{axis})
			if halves[1] != sixThousand {
				t.Errorf("axis %d: the float16 sum is %#x, want %#x", axis, halves[1], sixThousand)
			}
		}
	})
}
