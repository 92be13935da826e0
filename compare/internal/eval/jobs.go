package eval

import (
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Release gives back the pages of a weight, where that is worth a system call.
func Release(w *tensor.Weight) {
	const worthwhile = 1 << 18 // elements
	if w.Len() >= worthwhile {
		w.Release()
	}
}

// Each runs jobs of very unequal size, handing them out one at a time.
func Each(pool *parallel.Pool, jobs int, do func(job int)) {
	var next atomic.Int64
	pool.For(min(pool.Threads(), jobs), 1, func(int, int) {
		for job := int(next.Add(1)) - 1; job < jobs; job = int(next.Add(1)) - 1 {
			do(job)
		}
	})
}
