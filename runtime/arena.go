package runtime

import (
	"math/bits"
	"slices"
	"sync"
	"unsafe"
	"weak"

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

	shared *commons // or nil
}

// commons has the large buffers that the runs of unprepared programs have freed, until the next collection. Such a
// program mostly runs once, and touching new memory takes longer than most operators do.
type commons struct {
	lock sync.Mutex
	free []weak.Pointer[buffer] // the last freed comes last
}

var unprepared commons

// Of a buffer in the commons, at least leastShared bytes and 1/mostWaste of its capacity are used.
const leastShared, mostWaste = 1 << 20, 6

func (c *commons) put(b *buffer) bool {
	if c == nil || len(b.data) < leastShared {
		return false
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	c.free = append(c.free, weak.Make(b))
	return true
}

// take returns the smallest buffer that suits a capacity, or nil.
func (c *commons) take(capacity int) (best *buffer) {
	if c == nil || capacity < leastShared {
		return nil
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	for _, free := range c.free {
		if b := free.Value(); b != nil && len(b.data) >= capacity && len(b.data) <= mostWaste*capacity && (best == nil || len(b.data) <= len(best.data)) {
			best = b
		}
	}
	c.free = slices.DeleteFunc(c.free, func(free weak.Pointer[buffer]) bool { return free.Value() == nil || free.Value() == best })
	return best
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
	if b := a.shared.take(capacity); b != nil {
		b.size, b.users = size, 1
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
	if b.users == 0 && !b.kept && !a.shared.put(b) {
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
