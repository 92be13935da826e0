package kernel

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/hugepage"
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

const largeBuffer = 128 << 10

// Aligned allocates n elements that start on a cache line.
func Aligned[T Number](n int) []T {
	size := int(unsafe.Sizeof(T(0)))
	if n*size >= largeBuffer {
		// Go gives such a buffer pages of its own. With none left over, neighbours can share a huge one.
		const goPage = 8 << 10
		s := make([]T, integer.RoundUp(n, goPage/size))
		hugepage.Prefer(recast.Slice[byte](s))
		return s[:n]
	}
	s := make([]T, n+cacheLine/size)
	skip := int(-uintptr(address(s, 0))%cacheLine) / size
	return s[skip : skip+n]
}

// grow makes a buffer hold at least n elements, of any value.
func grow(s *[]float32, n int) {
	if len(*s) < n {
		*s = Aligned[float32](n)
	}
}

// A Scratch is borrowed memory, of a power of two bytes.
type Scratch struct{ bytes []byte }

var scratches [bits.UintSize]sync.Pool

// Borrow returns n aligned elements of any value, valid until Release.
func Borrow[T Number](n int) ([]T, *Scratch) {
	class := bits.Len(uint(max(n*int(unsafe.Sizeof(T(0))), cacheLine) - 1))
	s, ok := scratches[class].Get().(*Scratch)
	if !ok {
		s = &Scratch{Aligned[byte](1 << class)}
	}
	return recast.Slice[T](s.bytes)[:n], s
}

// Release gives the memory back.
func (s *Scratch) Release() { scratches[bits.Len(uint(len(s.bytes)-1))].Put(s) }
