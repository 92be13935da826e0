package kernel

import (
	"math"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A folder is a reducing operator for one type.
type folder[A Number] struct {
	start   A
	row     func(x []A) A                      // folds at most blockLength elements
	columns func(dst, x []A, rows, stride int) // folds rows of x into dst
}

func isFloat[T Number]() bool { return T(1)/2 != 0 }

// limits returns the lowest and highest value of T, which for floats are infinite.
func limits[T Number]() (lowest, highest T) {
	if isFloat[T]() {
		return T(math.Inf(-1)), T(math.Inf(1))
	}
	var zero T
	if zero-1 > 0 {
		return 0, zero - 1
	}
	highest = T(uint64(1)<<(8*unsafe.Sizeof(zero)-1) - 1)
	return -highest - 1, highest
}

func folderFor[A Number](op ReduceOp) folder[A] {
	lowest, highest := limits[A]()
	f := folder[A]{start: [...]A{ReduceLogAdd: lowest, ReduceMul: 1, ReduceMax: lowest, ReduceMin: highest, ReduceAnd: 1, ReduceOr: 0}[op]}
	if vector, ok := any(&f).(*folder[float32]); ok && op < ReduceAnd {
		vectorise(vector, op)
		return f
	}
	start := f.start
	f.row = func(x []A) A { return foldRow(op, start, x) }
	f.columns = func(dst, x []A, rows, stride int) {
		for r := range rows {
			foldInto(op, dst, x[r*stride:][:len(dst)])
		}
	}
	return f
}

func vectorise(f *folder[float32], op ReduceOp) {
	fold := cpu.Folds[[...]int{simd.Add, simd.SquareAdd, simd.LogAdd, simd.Mul, simd.Max, simd.Min}[op]]
	f.row, f.columns = fold.Row, fold.Columns
	switch op {
	case ReduceSquareAdd:
		f.row = func(x []float32) float32 { return cpu.SumSquares(x, 0) }
	case ReduceLogAdd:
		f.row = logSumExp
	}
}

func logSumExp(x []float32) float32 {
	largest := cpu.Folds[simd.Max].Row(x)
	if math.IsInf(float64(largest), 0) {
		return largest
	}
	return float32(float64(largest) + math.Log(sumExp(x, largest)))
}

// foldRow and foldInto spell out the common operators, because a call for each
// element would cost several times the step itself.
func foldRow[A Number](op ReduceOp, acc A, x []A) A {
	switch op {
	case ReduceAdd:
		for _, v := range x {
			acc += v
		}
	case ReduceMax:
		for _, v := range x {
			acc = max(acc, v)
		}
	case ReduceMin:
		for _, v := range x {
			acc = min(acc, v)
		}
	default:
		for _, v := range x {
			acc = step(op, acc, v)
		}
	}
	return acc
}

func foldInto[A Number](op ReduceOp, dst, x []A) {
	switch op {
	case ReduceAdd:
		for i, v := range x {
			dst[i] += v
		}
	case ReduceMax:
		for i, v := range x {
			dst[i] = max(dst[i], v)
		}
	case ReduceMin:
		for i, v := range x {
			dst[i] = min(dst[i], v)
		}
	default:
		for i, v := range x {
			dst[i] = step(op, dst[i], v)
		}
	}
}

func step[A Number](op ReduceOp, acc, x A) A {
	switch {
	case op == ReduceSquareAdd:
		return acc + x*x
	case op == ReduceLogAdd:
		return A(simd.LogAddExp(float64(acc), float64(x)))
	case op == ReduceMul:
		return acc * x
	case op == ReduceAnd && acc != 0 && x != 0, op == ReduceOr && (acc != 0 || x != 0):
		return 1
	}
	return 0
}
