package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that look elements up by index.
func init() {
	op.Register(
		op.Record{Name: "Gather", Since: 1, Inputs: 2, Bind: bindGather}.InHalf().With(op.Lookup|op.Selects|op.Steered).Indexing(alongAxis),
		op.Record{Name: "GatherElements", Since: 11, Inputs: 2, Bind: bindGatherElements}.InHalf().With(op.Selects).Indexing(alongAxis),
		op.Record{Name: "GatherND", Since: 11, Inputs: 2, Bind: bindGatherND}.Taking(tupleScratch).InHalf().With(op.Lookup|op.Selects),
	)
}

var alongAxis = op.Index{Input: 1, AxisAttr: "axis"}

// copyRows fills the first output with rows of the first input, each of length elements. source
// fills in which input rows the output's rows are, from the row first on.
func copyRows(c *op.Call, length int, source func(first int, rows []int)) {
	out := c.Out(0)
	if out.Len() == 0 {
		return
	}
	dst, src, width := out.Bytes(), c.In(0).Bytes(), length*out.DType().Width()
	c.Pool.For(out.Len()/length, op.RowGrain(length), func(lo, hi int) {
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

func bindGather(n op.Node) op.Rules {
	axis := n.Int("axis", 0)
	return op.Rules{
		Infer: func(c *op.Inference) {
			table := c.Shape(0)
			at := op.AxisOf(axis, len(table))
			c.SetShape(0, slices.Concat(table[:at], c.Shape(1), table[at+1:])...)
		},
		Run: func(c *op.Call) {
			_, size, inner := op.Around(c.In(0).Shape(), op.AxisOf(axis, c.In(0).Rank()))
			indices := c.Indices(1)
			copyRows(c, inner, func(first int, rows []int) {
				base, next := first/len(indices)*size, first%len(indices)
				for i := range rows {
					rows[i] = base + op.Position(indices[next], size)
					if next++; next == len(indices) {
						base, next = base+size, 0
					}
				}
			})
		},
		Moves: op.FirstInput,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			table, indices := c.Shape(0), c.Shape(1)
			at := op.AxisOf(axis, len(table))
			for i, d := range table {
				f := c.Factor("columns", d, []int{i}, i)
				if i == at {
					f = c.Factor("rows", d, []int{i})
					f.Combine = op.Select
				} else if i > at {
					f.Out[0].Axis += len(indices) - 1
				}
				factors = append(factors, f)
			}
			for i, d := range indices {
				factors = append(factors, c.Factor("indices", d, []int{op.None, i}, at+i))
			}
			return factors
		},
	}
}

func bindGatherElements(n op.Node) op.Rules {
	axis := n.Int("axis", 0)
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = c.Shape(1)
			c.Ranked(0, len(c.Shape(1)), len(c.Shape(1)))
		},
		Run: func(c *op.Call) {
			shape, data := c.OutShape(0), c.In(0)
			last := len(shape) - 1
			if op.AxisOf(axis, len(shape)) == last && data.DType().Width() == 4 && slices.Equal(shape[:last], data.Shape()[:last]) {
				dst, src, indices, size := tensor.Data[uint32](c.Out(0)), tensor.Data[uint32](data), c.Indices(1), data.Shape()[last]
				c.EachRow(c.Out(0), func(row, lo, hi int) { pickFrom(dst[lo:hi], src[row*size:][:size], indices[lo:hi]) })
				return
			}
			copyRows(c, 1, elementOffsets(c.In(0).Shape(), shape, axis, c.Indices(1)))
		},
		Moves: op.FirstInput,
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
			dst[i] = row[op.Position(index, len(row))]
		}
	}
}

// elementOffsets returns a function that fills in which elements of data, flattened, the indices of
// GatherElements or ScatterElements point at, from the index number first on.
func elementOffsets(data, shape []int, axis int, indices []int64) func(first int, offsets []int) {
	at := op.AxisOf(axis, len(data))
	for i, d := range shape {
		if i != at && d > data[i] {
			op.Failf("indices of shape %v reach beyond data of shape %v", shape, data)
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
				offsets[k-first+i] = start[0] + i*stride + step*op.Position(indices[k+i], data[at])
			}
		})
	}
}

func bindGatherND(n op.Node) op.Rules {
	batch := n.Int("batch_dims", 0)
	return op.Rules{
		Infer: func(c *op.Inference) {
			data, indices := c.Shape(0), c.Ranked(1, batch+1, tensor.MaxRank)
			depth := op.Size(indices[len(indices)-1])
			if batch < 0 || depth < 1 || batch+depth > len(data) {
				op.Failf("indices of shape %v do not suit data of shape %v", indices, data)
			}
			op.Agree("the batch sizes", data[:batch].Count(), indices[:batch].Count())
			c.SetShape(0, slices.Concat(indices[:len(indices)-1], data[batch+depth:])...)
		},
		Run: func(c *op.Call) {
			c.OutShape(0)
			data, shape, indices := c.In(0).Shape(), c.In(1).Shape(), c.Indices(1)
			depth, perBatch := shape[len(shape)-1], tensor.Count(shape[batch:len(shape)-1])
			copyRows(c, tensor.Count(data[batch+depth:]), func(first int, rows []int) {
				for i := range rows {
					k := first + i
					rows[i] = flatIndex(k/perBatch, indices[k*depth:(k+1)*depth], data[batch:])
				}
			})
		},
		Moves: op.FirstInput,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			data, indices := c.Shape(0), c.Shape(1)
			looked := batch + op.Size(indices[len(indices)-1])
			for i, d := range data[looked:] {
				factors = append(factors, c.Factor("columns", d, []int{looked + i}, len(indices)-1+i))
			}
			return factors
		},
	}
}

// flatIndex continues a flattened index through the coordinates of further axes.
func flatIndex(flat int, coordinates []int64, sizes []int) int {
	for axis, index := range coordinates {
		flat = flat*sizes[axis] + op.Position(index, sizes[axis])
	}
	return flat
}
