package tensor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
)

// entries are the elements of a sparse array that are not zero.
type entries struct {
	values *Tensor
	sorted []entry
}

// entry gives the position in the flattened array of the value of that number.
type entry struct{ position, number int }

// Sparse returns a weight that is zero but for values. Their indices are positions in the flattened
// tensor, or one row of coordinates each.
func Sparse(shape []int, values, indices *Weight) (*Weight, error) {
	if err := CheckShape(shape); err != nil {
		return nil, err
	}
	limits := []int{Count(shape)} // of the indices of one value
	if len(indices.shape) == 2 {
		limits = shape
	}
	if !indices.dtype.IsInt() || indices.Len() != values.Len()*len(limits) || values.dtype == String {
		return nil, fmt.Errorf("sparse values %v do not go with indices %v", values, indices)
	}
	sorted := make([]entry, values.Len())
	for i, index := range Values[int](indices.Load()) {
		number, limit := i/len(limits), limits[i%len(limits)]
		if index < 0 || index >= limit {
			return nil, fmt.Errorf("sparse index %d is outside shape %v", index, shape)
		}
		sorted[number] = entry{sorted[number].position*limit + index, number}
	}
	slices.SortStableFunc(sorted, func(a, b entry) int { return cmp.Compare(a.position, b.position) })
	w := newWeight(values.dtype, shape, source{sparse: &entries{values.Load(), sorted}})
	w.values, w.indices = values, indices
	return w, nil
}

// IsSparse reports whether Sparse made the weight. Its views count as dense.
func (w *Weight) IsSparse() bool { return w.values != nil }

// SparseParts returns what Sparse was given, and nils for any other weight.
func (w *Weight) SparseParts() (values, indices *Weight) { return w.values, w.indices }

// gather fills dst with the elements that v picks.
func (e *entries) gather(dst []byte, v strided.View) {
	clear(dst)
	merged, width := strided.Merge(v), e.values.dtype.Width()
	_, stride := merged[0].Row()
	strided.Runs(merged, 0, v.Count(), func(at, n int, offsets []int) {
		rest := e.sorted
		for next := 0; next < n; {
			first, _ := slices.BinarySearchFunc(rest, offsets[0]+next*stride, func(e entry, position int) int {
				return cmp.Compare(e.position, position)
			})
			if rest = rest[first:]; len(rest) == 0 {
				return
			}
			distance := rest[0].position - offsets[0]
			if next = integer.CeilDiv(distance, stride); next < n && distance%stride == 0 {
				copy(dst[(at+next)*width:], e.values.data[rest[0].number*width:][:width])
				next++
			}
		}
	})
}
