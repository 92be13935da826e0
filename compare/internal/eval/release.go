package eval

import (
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Release gives back the pages of a weight, where that is worth a system call.
func Release(w *tensor.Weight) {
	const worthwhile = 1 << 18 // elements
	if w.Len() >= worthwhile {
		w.Release()
	}
}
