package main

import (
	"runtime"
	"runtime/debug"

	"github.com/onnxsplit/onnxsplit/internal/hugepage"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const (
	// startHeap is about what it takes to plan a model of a few thousand nodes.
	startHeap = 32 << 20

	// hugeHeap is how much of that lies on huge pages. More is faster on most runs, but far slower
	// on those where a virtual machine must first get the pages back from its host.
	hugeHeap = 8 << 20
)

// ballast is never touched, so it takes no memory. It spares planning the many collections of a
// small heap.
var ballast []byte //nolint:unused // it only has to stay reachable

// prepareHeap suits the heap to a short run, much of which would go into page faults and collections.
func prepareHeap() {
	percent := debug.SetGCPercent(-1)
	ballast = make([]byte, startHeap)
	hugepage.Prefer(make([]byte, hugeHeap))
	runtime.GC() // frees that slice, so the next allocations land on its pages
	debug.SetGCPercent(percent)
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), int64(tensor.MemoryLimit()))) // collect before the system kills
}
