package tensor

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"github.com/edsrzf/mmap-go"
)

// ErrUnreadable is the error of reading a weight that is no longer there.
var ErrUnreadable = errors.New("a weight cannot be read: its file has changed, or its model was closed")

// ErrNoMemory is the error of asking for more memory than there is.
var ErrNoMemory = errors.New("not enough memory")

// Guard calls work, which reads weights or makes tensors on the calling goroutine. What would end the
// process is an error instead: ErrUnreadable or ErrNoMemory.
func Guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			if err = Failure(cause); err == nil {
				panic(cause)
			}
		}
	}()
	return work()
}

// Failure returns the error that Guard makes of a panic, or nil if it lets that one pass.
func Failure(cause any) error {
	if _, fault := cause.(interface{ Addr() uintptr }); fault {
		return ErrUnreadable
	}
	if err, ok := cause.(error); ok && errors.Is(err, ErrNoMemory) {
		return err
	}
	return nil
}

// MemoryLimit returns the bytes that the heap may grow to: nine tenths of the machine's memory, or of
// the limit of the process's control group.
var MemoryLimit = sync.OnceValue(func() int {
	limit := uint64(math.MaxInt)
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if bytes, err := provider(); err == nil {
			limit = min(limit, bytes)
		}
	}
	return int(limit / 10 * 9)
})

// Looking at the heap takes time, so it is done once an interval of bytes, and slight sizes are not counted.
const slight, interval = 4 << 10, 32 << 20

// unchecked counts the bytes that were afforded since the heap was last looked at.
var unchecked atomic.Int64

// Afford panics with ErrNoMemory if so many more bytes do not fit beside the heap. Go's allocator
// would end the process, or the system would kill it once the bytes are touched.
func Afford(bytes int) {
	if bytes < slight || unchecked.Add(int64(bytes)) < interval {
		return
	}
	unchecked.Store(0)
	if fits(bytes) {
		return
	}
	runtime.GC()
	if !fits(bytes) {
		used, _ := heapBytes()
		size := func(bytes int) string { return humanize.IBytes(uint64(bytes)) }
		panic(fmt.Errorf("%w for %s more, with %s in use; use smaller inputs, or a machine or container with more memory",
			ErrNoMemory, size(bytes), size(used)))
	}
}

// heapBytes returns how much of the heap holds objects, and how much of it can be used again.
func heapBytes() (used, spare int) {
	const prefix = "/memory/classes/heap/"
	samples := []metrics.Sample{{Name: prefix + "objects:bytes"}, {Name: prefix + "free:bytes"}, {Name: prefix + "released:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64() + samples[2].Value.Uint64())
}

func fits(bytes int) bool {
	used, spare := heapBytes()
	switch {
	case bytes > MemoryLimit()-used:
		return false
	case bytes+interval < spare: // it must last until the next look
		return true
	}
	// Only the system knows of other limits, such as that of ulimit -v. Go grows its heap in large steps.
	const step = 128 << 20
	trial, err := mmap.MapRegion(nil, bytes+step, mmap.COPY, mmap.ANON, 0)
	if err == nil {
		_ = trial.Unmap()
	}
	return err == nil
}
