package kernel

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// ReduceOp is a start value and a step that folds an element into it.
type ReduceOp int

// A reduction of nothing gives the start value. NaN propagates through all
// operators but the last two.
const (
	ReduceAdd       ReduceOp = iota // from 0
	ReduceSquareAdd                 // the sum of squares, from 0
	ReduceLogAdd                    // log(sum(exp(x))), from -Inf
	ReduceMul                       // from 1
	ReduceMax                       // from -Inf, or the lowest integer
	ReduceMin                       // from +Inf, or the highest integer
	ReduceAnd                       // 1 if no element is zero, else 0; booleans come as uint8
	ReduceOr                        // 1 if any element is not zero, else 0
)

// A Reduction is an operator and what happens to its result, in the order of the
// fields. Integers wrap around, and are truncated after a division or a scaling.
type Reduction struct {
	Op ReduceOp
	// Half, if set, says that uint16 elements are floats of that format. They are
	// accumulated in float32 and rounded once.
	Half Half
	// Mean divides by the number of elements folded.
	Mean bool
	// Scale, unless it is zero, multiplies the result. For ReduceLogAdd it is added.
	Scale float64
	// Update folds the result into what dst holds, instead of storing it. For
	// ReduceSquareAdd that is a plain sum.
	Update bool
}

// A layout locates the elements of a reduction. Output o*Inner + i is the fold over
// c < Count of src[o*OuterStride + c*Stride + i].
type layout struct {
	Outer, Count, Inner int
	OuterStride, Stride int
}

func dense(outer, count, inner int) layout {
	return layout{outer, count, inner, count * inner, inner}
}

// Reduce folds the row-major array src along the given axes, which lie in
// [0, len(shape)) in any order. With no axes, each element is folded alone.
func Reduce[T Number](pool *parallel.Pool, r Reduction, dst, src []T, shape, axes []int) {
	reduce(pool, r, dst, [][]T{src}, false, axisPasses(shape, axes))
}

// ReduceList sets dst[i] to the fold of element i of all parts, in order. One of the
// parts may be dst itself.
func ReduceList[T Number](pool *parallel.Pool, r Reduction, dst []T, parts [][]T) {
	reduce(pool, r, dst, parts, true, []layout{{Outer: 1, Count: len(parts), Inner: len(dst)}})
}

// axisPasses returns a pass for each run of neighbouring reduced axes, innermost
// first. Each pass reads the result of the one before.
func axisPasses(shape, axes []int) []layout {
	var passes []layout
	inner := 1
	for d := len(shape) - 1; d >= 0; {
		count := 1
		for ; d >= 0 && (shape[d] == 1 || slices.Contains(axes, d)); d-- {
			count *= shape[d]
		}
		if count != 1 {
			outer := 1
			for _, size := range shape[:d+1] {
				outer *= size
			}
			passes = append(passes, dense(outer, count, inner))
		}
		if d >= 0 {
			inner *= shape[d]
			d--
		}
	}
	if passes == nil {
		return []layout{dense(1, 1, inner)}
	}
	return passes
}

// reduce picks the type in which to accumulate.
func reduce[T Number](pool *parallel.Pool, r Reduction, dst []T, parts [][]T, list bool, passes []layout) {
	switch {
	case r.Half != 0:
		storage := storage[uint16, float32]{r.Half.Widen, r.Half.Narrow}
		storage.reduce(pool, r, any(dst).([]uint16), any(parts).([][]uint16), list, passes)
	case r.Op == ReduceLogAdd && !isFloat[T]():
		storage[T, float64]{cast[float64, T], truncate[T]}.reduce(pool, r, dst, parts, list, passes)
	default:
		storage[T, T]{}.reduce(pool, r, dst, parts, list, passes)
	}
}

// A storage converts between elements of type T and accumulators of type A. Its
// functions are nil if the two are the same.
type storage[T, A Number] struct {
	widen  func([]A, []T)
	narrow func([]T, []A)
}

func (s storage[T, A]) source(parts [][]T, list bool) source[A] {
	if s.widen == nil {
		return source[A]{parts: any(parts).([][]A), list: list}
	}
	return source[A]{list: list, widen: func(dst []A, part, at int) { s.widen(dst, parts[part][at:][:len(dst)]) }}
}

func (s storage[T, A]) reduce(pool *parallel.Pool, r Reduction, dst []T, parts [][]T, list bool, passes []layout) {
	count := 1
	for _, pass := range passes {
		count *= pass.Count
	}
	first, later := folderFor[A](r.Op), folderFor[A](r.Op.ofPartials())
	finish := func(at int, results, spare []A) {
		scaleResults(r, results, count)
		out := dst[at:][:len(results)]
		if r.Update && s.widen == nil {
			later.columns(results, any(out).([]A), 1, 0)
		} else if r.Update {
			s.widen(spare[:len(out)], out)
			later.columns(results, spare, 1, 0)
		}
		if s.narrow == nil {
			copy(any(out).([]A), results)
		} else {
			s.narrow(out, results)
		}
	}
	runPasses(pool, first, later, s.source(parts, list), passes, finish)
}

// ofPartials returns the operator that combines partial results of op.
func (op ReduceOp) ofPartials() ReduceOp {
	if op == ReduceSquareAdd {
		return ReduceAdd
	}
	return op
}

func scaleResults[A Number](r Reduction, results []A, count int) {
	if floats, ok := any(results).([]float32); ok && r.Mean {
		Div.RowScalar(floats, floats, float32(count))
	} else if r.Mean {
		for i, v := range results {
			switch {
			case isFloat[A]():
				results[i] = v / A(count)
			case count == 0:
			case v < 0:
				results[i] = A(int64(v) / int64(count))
			default:
				results[i] = A(uint64(v) / uint64(count))
			}
		}
	}
	if r.Scale != 0 {
		for i, v := range results {
			if r.Op == ReduceLogAdd {
				results[i] = A(float64(v) + r.Scale)
			} else {
				results[i] = saturate[A](float64(v) * r.Scale)
			}
		}
	}
}

func cast[D, S Number](dst []D, x []S) {
	for i := range dst {
		dst[i] = D(x[i])
	}
}

func truncate[T Number](dst []T, x []float64) {
	for i := range dst {
		dst[i] = saturate[T](x[i])
	}
}

// saturate converts x, which Go leaves to the processor if it is out of range.
func saturate[T Number](x float64) T {
	switch lowest, highest := limits[T](); {
	case x <= float64(lowest):
		return lowest
	case x >= float64(highest):
		return highest
	}
	return T(x)
}
