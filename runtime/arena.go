package runtime

import (
	"math/bits"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// arena recycles the memory of values that are no longer needed. The last buffer freed is the next
// one used, while it is still in the cache.
type arena struct {
	free map[int][]*buffer // by capacity
	held int               // bytes that were asked for and not yet released
	lent []*buffer         // those that the outputs of the last run lie in
}

// buffer is memory that slots share, as a tensor and its reshaped view do.
type buffer struct {
	data  []byte
	size  int // that was asked for
	users int
	kept  bool // something outside the slots may hold it, so it is left to the garbage collector
}

const cacheLine = 64

// get returns a buffer of at least size bytes, with one user.
func (a *arena) get(size int) *buffer {
	// Four capacities to each power of two waste at most a fifth.
	step := max(1<<max(bits.Len(uint(size))-3, 0), cacheLine)
	capacity := integer.RoundUp(max(size, 1), step)
	a.held += size
	if free := a.free[capacity]; len(free) > 0 {
		b := free[len(free)-1]
		a.free[capacity], b.size, b.users = free[:len(free)-1], size, 1
		return b
	}
	tensor.Afford(capacity)
	return &buffer{data: kernel.Aligned[byte](capacity), size: size, users: 1}
}

// release gives up one use of a buffer, which may be nil.
func (a *arena) release(b *buffer) {
	if b == nil {
		return
	}
	if b.users--; b.users == 0 {
		a.held -= b.size
	}
	if b.users == 0 && !b.kept {
		if a.free == nil {
			a.free = map[int][]*buffer{}
		}
		a.free[len(b.data)] = append(a.free[len(b.data)], b)
	}
}

// takeBack frees the buffer that an output was lent, if it was.
func (a *arena) takeBack(output []byte) {
	for _, b := range a.lent {
		if b.kept && b.holds(output) {
			b.kept, b.size, b.users = false, 0, 1
			a.release(b)
		}
	}
}

func (b *buffer) holds(data []byte) bool {
	return b != nil && len(data) > 0 && address(data)-address(b.data) < uintptr(len(b.data))
}

func address(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }
