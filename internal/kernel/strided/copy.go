package strided

import (
	"slices"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
)

const (
	// grainBytes is the least that is worth another thread, and the most in a tile.
	grainBytes = 32 << 10

	// shortRun is the length under which a loop along an axis costs more to start than to run.
	shortRun = 8

	// tileRows rows, however far apart, stay in the cache while their columns are copied in turn.
	tileRows = 128
)

// Copy copies the elements of src that from picks to those of dst that to picks, in any order. The
// views have the same dims, and an element takes width bytes: 1, 2, 4, 8 or 16.
func Copy(pool *parallel.Pool, width int, dst []byte, to View, src []byte, from View) {
	views := Merge(to, from)
	if rows, cols, ok := crossing(views); ok && width <= 8 {
		dstStride, srcStride := views[0].Strides[rows], views[1].Strides[cols]
		eachTile(pool, views, width, rows, cols, tileRows, 4*tileRows/width, func(d, s, height, length int) {
			kernel.Transpose(dst[d*width:], src[s*width:], width, length, height, dstStride, srcStride)
		})
		return
	}
	switch width {
	case 1:
		copyMerged(pool, dst, src, views)
	case 2:
		copyMerged(pool, recast.Slice[uint16](dst), recast.Slice[uint16](src), views)
	case 4:
		copyMerged(pool, recast.Slice[uint32](dst), recast.Slice[uint32](src), views)
	case 8:
		copyMerged(pool, recast.Slice[uint64](dst), recast.Slice[uint64](src), views)
	default:
		copyMerged(pool, recast.Slice[[2]uint64](dst), recast.Slice[[2]uint64](src), views)
	}
}

// CopyOf is Copy for elements of any type.
func CopyOf[T any](pool *parallel.Pool, dst []T, to View, src []T, from View) {
	copyMerged(pool, dst, src, Merge(to, from))
}

// crossing finds the axes along which the source and the destination are contiguous, if they differ
// and make a plane that kernel.Transpose does well.
func crossing(views []View) (rows, cols int, ok bool) {
	to, from := views[0], views[1]
	rows, cols = slices.Index(from.Strides, 1), slices.Index(to.Strides, 1)
	return rows, cols, rows >= 0 && cols >= 0 && rows != cols &&
		min(to.Dims[rows], to.Dims[cols]) >= shortRun && to.Strides[rows] > 0 && from.Strides[cols] > 0
}

func copyMerged[T any](pool *parallel.Pool, dst, src []T, views []View) {
	width, dims := int(unsafe.Sizeof(*new(T))), views[0].Dims
	cols := len(dims) - 1
	dstStep, srcStep := views[0].Strides[cols], views[1].Strides[cols]
	if cols == 0 {
		pool.For(dims[0], grainBytes/width, func(lo, hi int) {
			copyPlane(dst, src, walk{views[0].At(lo), 0, dstStep}, walk{views[1].At(lo), 0, srcStep}, 1, hi-lo)
		})
		return
	}
	rows := cols - 1 // or a longer axis, if these two make a tiny plane
	for axis := rows - 1; axis >= 0 && dims[rows]*dims[cols] < shortRun*shortRun; axis-- {
		if dims[axis] > dims[rows] {
			rows = axis
		}
	}
	length := max(min(dims[cols], grainBytes/width), 1)
	dstRow, srcRow := views[0].Strides[rows], views[1].Strides[rows]
	eachTile(pool, views, width, rows, cols, min(grainBytes/width/length, tileRows), length, func(d, s, height, length int) {
		copyPlane(dst, src, walk{d, dstRow, dstStep}, walk{s, srcRow, srcStep}, height, length)
	})
}

// eachTile cuts two axes of a pair of merged views into tiles of at most height by length, and
// calls visit with each tile's offsets and size.
func eachTile(pool *parallel.Pool, views []View, width, rows, cols, height, length int, visit func(d, s, height, length int)) {
	dims := views[0].Dims
	if len(dims) == 2 && dims[rows] <= height && dims[cols] <= length && views[0].Count() > 0 {
		visit(views[0].Offset, views[1].Offset, dims[rows], dims[cols])
		return
	}
	// Two further views count the rows and the columns, which the last tiles may be short of.
	grid := []View{views[0], views[1], counter(dims, rows), counter(dims, cols)}
	for i, v := range grid {
		grid[i] = v.Slice(rows, 0, integer.CeilDiv(dims[rows], height), height).Slice(cols, 0, integer.CeilDiv(dims[cols], length), length)
	}
	grid = Merge(grid...)
	tileBytes := max(min(height, dims[rows])*min(length, dims[cols])*width, 1)
	pool.For(grid[0].Count(), grainBytes/tileBytes, func(lo, hi int) {
		Runs(grid, lo, hi, func(_, n int, offsets []int) {
			for i := range n {
				at := func(view int) int { return offsets[view] + i*grid[view].Strides[len(grid[view].Strides)-1] }
				visit(at(0), at(1), min(height, dims[rows]-at(2)), min(length, dims[cols]-at(3)))
			}
		})
	})
}

// counter returns the view whose offsets are the positions along one axis.
func counter(dims []int, axis int) View {
	v := View{0, dims, make([]int, len(dims))}
	v.Strides[axis] = 1
	return v
}

// walk is a view of two axes.
type walk struct{ offset, row, step int }

// copyPlane copies rows by cols elements, in columns if the rows are short.
func copyPlane[T any](dst, src []T, to, from walk, rows, cols int) {
	if cols < shortRun && cols < rows {
		to.row, to.step, from.row, from.step, rows, cols = to.step, to.row, from.step, from.row, cols, rows
	}
	for r := range rows {
		d, s := to.offset+r*to.row, from.offset+r*from.row
		if to.step == 1 && from.step == 1 {
			copy(dst[d:d+cols], src[s:s+cols])
			continue
		}
		if to.step == 1 && from.step == 0 && cols >= shortRun*shortRun {
			kernel.Repeat(dst[d:d+cols], src[s])
			continue
		}
		if to.step == 1 && from.step > 1 {
			gather(dst[d:d+cols], src[s:], from.step)
			continue
		}
		for range cols {
			dst[d] = src[s]
			d, s = d+to.step, s+from.step
		}
	}
}

// gather is kept apart from its caller, whose variables would take its registers.
//
//go:noinline
func gather[T any](dst, src []T, step int) {
	for i := range dst {
		dst[i] = src[i*step]
	}
}
