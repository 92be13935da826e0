package onnxio_test

import (
	"errors"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestCallsThatExpandBeyondMemoryAreAnError(t *testing.T) {
	g := must(onnxio.Parse(calls(18, 2))).Graph
	limit := tensor.MemoryLimit
	tensor.MemoryLimit = func() int { return 32 << 20 }
	defer func() { tensor.MemoryLimit = limit }()
	err := tensor.Guard(func() error {
		c := ir.NewCopier(g.Name)
		c.Interface(g)
		c.Expand(g, ir.EveryCall)
		return nil
	})
	if !errors.Is(err, tensor.ErrNoMemory) {
		t.Errorf("got the error %v", err)
	}
}
