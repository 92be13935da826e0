package ops

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that look elements up by index.
func init() {
	register(
		op{name: "Gather", since: 1, inputs: 2, bind: bindGather},
		op{name: "GatherElements", since: 11, inputs: 2, bind: bindGatherElements},
		op{name: "GatherND", since: 11, inputs: 2, bind: bindGatherND},
	)
}

// position resolves an index that may count from the end.
func position(index int64, size int) int {
	if index < -int64(size) || index >= int64(size) {
		panic(failure{rangeError{index, size}})
	}
	return int(index) + size&int(index>>63) // adds size to a negative index, without a branch
}

// rangeError takes the place of a call of failf, so that position is inlined.
type rangeError struct {
	index int64
	size  int
}

func (e rangeError) Error() string {
	return fmt.Sprintf("index %d is out of range for a size of %d", e.index, e.size)
}

// copyRows fills the first output with rows of the first input, each of length elements. source
// fills in which input rows the output's rows are, from the row first on.
func (c *call) copyRows(length int, source func(first int, rows []int)) {
	out := c.out(0)
	if out.Len() == 0 {
		return
	}
	dst, src, width := out.Bytes(), c.in(0).Bytes(), length*out.DType().Width()
	c.Pool.For(out.Len()/length, rowGrain(length), func(lo, hi int) {
		rows := make([]int, min(hi-lo, 1024))
		for ; lo < hi; lo += len(rows) {
			rows = rows[:min(len(rows), hi-lo)]
			source(lo, rows)
			moveRows(dst[lo*width:], src, rows, width)
		}
	})
}

// moveRows copies the given rows of src, of width bytes each, one after another.
func moveRows(dst, src []byte, rows []int, width int) {
	switch width {
	case 4:
		for i, row := range rows {
			*(*[4]byte)(dst[4*i:]) = [4]byte(src[4*row:])
		}
	case 8:
		for i, row := range rows {
			*(*[8]byte)(dst[8*i:]) = [8]byte(src[8*row:])
		}
	default:
		for i, row := range rows {
			copy(dst[i*width:(i+1)*width], src[row*width:])
		}
	}
}

func bindGather(n node) rules {
	axis := n.int("axis", 0)
	return rules{
		infer: func(c *inference) {
			table := c.shape(0)
			at := axisOf(axis, len(table))
			c.setShape(0, slices.Concat(table[:at], c.shape(1), table[at+1:])...)
		},
		run: func(c *call) {
			_, size, inner := around(c.in(0).Shape(), axisOf(axis, c.in(0).Rank()))
			indices := c.indices(1)
			c.copyRows(inner, func(first int, rows []int) {
				base, next := first/len(indices)*size, first%len(indices)
				for i := range rows {
					rows[i] = base + position(indices[next], size)
					if next++; next == len(indices) {
						base, next = base+size, 0
					}
				}
			})
		},
		moves: firstInput,
		factors: func(c *inference) (factors []Factor) {
			table, indices := c.shape(0), c.shape(1)
			at := axisOf(axis, len(table))
			for i, d := range table {
				f := c.factor("columns", d, []int{i}, i)
				if i == at {
					f = c.factor("rows", d, []int{i})
					f.Combine = Select
				} else if i > at {
					f.Out[0].Axis += len(indices) - 1
				}
				factors = append(factors, f)
			}
			for i, d := range indices {
				factors = append(factors, c.factor("indices", d, []int{none, i}, at+i))
			}
			return factors
		},
	}
}

func bindGatherElements(n node) rules {
	axis := n.int("axis", 0)
	return rules{
		infer: func(c *inference) {
			c.out[0].Shape = c.shape(1)
			c.ranked(0, len(c.shape(1)), len(c.shape(1)))
		},
		run: func(c *call) {
			shape, data := c.outShape(0), c.in(0)
			last := len(shape) - 1
			if axisOf(axis, len(shape)) == last && data.DType().Width() == 4 && slices.Equal(shape[:last], data.Shape()[:last]) {
				dst, src, indices, size := tensor.Data[uint32](c.out(0)), tensor.Data[uint32](data), c.indices(1), data.Shape()[last]
				c.eachRow(c.out(0), func(row, lo, hi int) { pickFrom(dst[lo:hi], src[row*size:][:size], indices[lo:hi]) })
				return
			}
			c.copyRows(1, elementOffsets(c.in(0).Shape(), shape, axis, c.indices(1)))
		},
		moves: firstInput,
	}
}

// pickFrom is kept apart from its caller, whose variables would take its registers.
//
//go:noinline
func pickFrom(dst, row []uint32, indices []int64) {
	dst = dst[:len(indices)]
	for i, index := range indices {
		if uint64(index) < uint64(len(row)) {
			dst[i] = row[index]
		} else {
			dst[i] = row[position(index, len(row))]
		}
	}
}

// elementOffsets returns a function that fills in which elements of data, flattened, the indices of
// GatherElements or ScatterElements point at, from the index number first on.
func elementOffsets(data, shape []int, axis int, indices []int64) func(first int, offsets []int) {
	at := axisOf(axis, len(data))
	for i, d := range shape {
		if i != at && d > data[i] {
			failf("indices of shape %v reach beyond data of shape %v", shape, data)
		}
	}
	beside := strided.View{Dims: shape, Strides: strided.Dense(data).Strides}
	step := beside.Strides[at]
	beside.Strides[at] = 0
	views := strided.Merge(beside)
	_, stride := views[0].Row()
	return func(first int, offsets []int) {
		strided.Runs(views, first, first+len(offsets), func(k, n int, start []int) {
			for i := range n {
				offsets[k-first+i] = start[0] + i*stride + step*position(indices[k+i], data[at])
			}
		})
	}
}

func bindGatherND(n node) rules {
	batch := n.int("batch_dims", 0)
	return rules{
		infer: func(c *inference) {
			data, indices := c.shape(0), c.ranked(1, batch+1, tensor.MaxRank)
			depth := size(indices[len(indices)-1])
			if batch < 0 || depth < 1 || batch+depth > len(data) {
				failf("indices of shape %v do not suit data of shape %v", indices, data)
			}
			agree("the batch sizes", data[:batch].Count(), indices[:batch].Count())
			c.setShape(0, slices.Concat(indices[:len(indices)-1], data[batch+depth:])...)
		},
		run: func(c *call) {
			c.outShape(0)
			data, shape, indices := c.in(0).Shape(), c.in(1).Shape(), c.indices(1)
			depth, perBatch := shape[len(shape)-1], tensor.Count(shape[batch:len(shape)-1])
			c.copyRows(tensor.Count(data[batch+depth:]), func(first int, rows []int) {
				for i := range rows {
					k := first + i
					rows[i] = flatIndex(k/perBatch, indices[k*depth:(k+1)*depth], data[batch:])
				}
			})
		},
		moves: firstInput,
	}
}

// flatIndex continues a flattened index through the coordinates of further axes.
func flatIndex(flat int, coordinates []int64, sizes []int) int {
	for axis, index := range coordinates {
		flat = flat*sizes[axis] + position(index, sizes[axis])
	}
	return flat
}
