package strided

import (
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
)

// grainBytes is the least that is worth another thread.
const grainBytes = 32 << 10

// Copy copies the elements of src that from picks to those of dst that to picks. The views have the
// same dims, and an element takes width bytes: 1, 2, 4, 8 or 16.
func Copy(pool *parallel.Pool, width int, dst []byte, to View, src []byte, from View) {
	switch width {
	case 1:
		CopyOf(pool, dst, to, src, from)
	case 2:
		CopyOf(pool, as[uint16](dst), to, as[uint16](src), from)
	case 4:
		CopyOf(pool, as[uint32](dst), to, as[uint32](src), from)
	case 8:
		CopyOf(pool, as[uint64](dst), to, as[uint64](src), from)
	default:
		CopyOf(pool, as[[2]uint64](dst), to, as[[2]uint64](src), from)
	}
}

func as[T any](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(*new(T))))
}

// CopyOf is Copy for elements of any type.
func CopyOf[T any](pool *parallel.Pool, dst []T, to View, src []T, from View) {
	views := Merge(to, from)
	_, dstStride := views[0].Row()
	_, srcStride := views[1].Row()
	pool.For(from.Count(), grainBytes/int(unsafe.Sizeof(*new(T))), func(lo, hi int) {
		Runs(views, lo, hi, func(_, n int, offsets []int) {
			d, s := offsets[0], offsets[1]
			if dstStride == 1 && srcStride == 1 {
				copy(dst[d:d+n], src[s:s+n])
				return
			}
			for range n {
				dst[d] = src[s]
				d, s = d+dstStride, s+srcStride
			}
		})
	})
}
