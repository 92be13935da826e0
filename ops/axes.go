package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// none stands for no axis, position or input, as for the axis of an operand that a loop does not run along.
const none = -1

// axisOf resolves an axis that may count from the end.
func axisOf(axis, rank int) int {
	if axis < -rank || axis >= rank {
		failf("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + rank) % rank
}

// axisSet marks the given axes among rank.
func axisSet(axes []int, rank int) []bool {
	set := make([]bool, rank)
	for _, axis := range axes {
		set[axisOf(axis, rank)] = true
	}
	return set
}

// resolveAxes returns the given axes among rank in order, counted from the start.
func resolveAxes(axes []int, rank int) []int {
	set := axisSet(axes, rank)
	return slices.DeleteFunc(indexRange(0, rank), func(axis int) bool { return !set[axis] })
}

// listedAxes resolves a list of different axes, which stands for all of them if it is nil.
func listedAxes(listed []int, rank int) (axes []int) {
	if listed == nil {
		return indexRange(0, rank)
	}
	for _, axis := range listed {
		if slices.Contains(axes, axisOf(axis, rank)) {
			failf("its axes %v repeat", listed)
		}
		axes = append(axes, axisOf(axis, rank))
	}
	return axes
}

// around splits a shape into the elements before an axis, along it, and after it.
func around(shape []int, axis int) (outer, length, inner int) {
	return tensor.Count(shape[:axis]), shape[axis], tensor.Count(shape[axis+1:])
}

// reducedShape returns a shape with the given axes at 1, or without them.
func reducedShape[D any](shape []D, axes []int, keep bool, one D) []D {
	reduced := []D{}
	for axis, d := range shape {
		if !slices.Contains(axes, axis) {
			reduced = append(reduced, d)
		} else if keep {
			reduced = append(reduced, one)
		}
	}
	return reduced
}

// permuted returns the list whose item i is items[perm[i]].
func permuted[S ~[]E, E any](items S, perm []int) S {
	result := make(S, len(perm))
	for i, from := range perm {
		result[i] = items[from]
	}
	return result
}

// indexRange returns the integers from lo up to hi.
func indexRange(lo, hi int) []int {
	indices := slices.Grow([]int(nil), max(hi-lo, 0))
	for i := lo; i < hi; i++ {
		indices = append(indices, i)
	}
	return indices
}
