package main

import (
	"runtime"
	"runtime/debug"

	"github.com/onnxsplit/onnxsplit/internal/hugepage"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// startHeap is about what it takes to plan a model of a few thousand nodes.
const startHeap = 32 << 20

// ballast is never touched, so it takes no memory. It spares planning the many collections of a
// small heap.
var ballast []byte //nolint:unused // it only has to stay reachable

// prepareHeap suits the heap to a short run, a fifth of which would go into page faults and collections.
func prepareHeap() {
	percent := debug.SetGCPercent(-1)
	ballast = make([]byte, startHeap)
	hugepage.Prefer(make([]byte, startHeap))
	runtime.GC() // frees that slice, so the next allocations land on its pages
	debug.SetGCPercent(percent)
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), int64(tensor.MemoryLimit()))) // collect before the system kills
}
