package main

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/onnxsplit/onnxsplit/internal/base/hugepage"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// startHeap is about what planning and checking a model of a few thousand nodes allocate.
const startHeap = 64 << 20

// ballast is never touched, so it takes no memory. It spares planning the many collections of a
// small heap.
var ballast []byte //nolint:unused // it only has to stay reachable

// prepareHeap suits the heap to a short run, much of which would go into page faults and collections.
func prepareHeap() {
	// Collect before the system kills or refuses. Under ulimit the heap's gaps and the threads count too.
	limit := min(int(min(debug.SetMemoryLimit(-1), math.MaxInt)), tensor.MemoryLimit(), max(roomToMap()/4*3, startHeap))
	start := min(startHeap, limit/32) // the ballast counts against the limit, and under ulimit -v takes the files' room
	percent := debug.SetGCPercent(-1)
	ballast = make([]byte, start)
	hugepage.Prefer(make([]byte, 2*start)) // the heap soon grows past its first goal
	runtime.GC()                           // frees that slice, so the next allocations land on its pages
	debug.SetGCPercent(percent)
	debug.SetMemoryLimit(int64(limit))
}

// watchHeap returns a context that ends when the heap has outgrown limit. Tensors are refused before they
// are made; this is for all else, such as a planner's tables, before a control group kills without a word.
func watchHeap(ctx context.Context, limit int) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}} // as of the last collection; near the limit those never rest
		for ctx.Err() == nil {
			time.Sleep(20 * time.Millisecond)
			if metrics.Read(live); live[0].Value.Uint64() > uint64(limit) {
				cancel(fmt.Errorf("%w: the work needs over %s; use smaller inputs, or a machine or container with more memory",
					tensor.ErrNoMemory, size(limit)))
			}
		}
	}()
	return ctx
}
