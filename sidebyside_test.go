package onnxsplit

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func openWithHostStages(t *testing.T) (*ir.Model, opened) {
	t.Helper()
	dir := t.TempDir()
	source, contents := withHostStages()
	succeed(t, contents.Write(t.Context(), dir, func(int, int) {}, nil), contents.Manifest.Write(dir))
	split, err := openIntact(dir)
	succeed(t, err)
	t.Cleanup(func() { split.Close() })
	return source, split
}

func TestStagesSideBySideGiveTheSourcesBits(t *testing.T) {
	source, split := openWithHostStages(t)
	whole, err := runtime.Compile(source.Graph, runtime.Options{})
	succeed(t, err)
	p, err := split.compile(runtime.Options{Threads: 4, Prepare: true})
	succeed(t, err)
	if threads := each(p.(*sideBySide).stages, func(s *stage) int { return s.threads }); !slices.Equal(threads, []int{4, 2, 2, 4}) {
		t.Errorf("the stages have %v threads", threads)
	}
	for seed := range 3 {
		feed := Feed{"x": onnxtext.Random(seed, 4, 64)}
		want, err := whole.Run(t.Context(), feed)
		succeed(t, err)
		got, err := p.Run(t.Context(), feed)
		succeed(t, err)
		succeed(t, opstest.Close(got[0], want[0], 0, 0))
		p.Recycle(got)
	}
}

func TestStagesOfTwoDevicesMeetAndAFailureEndsAll(t *testing.T) {
	_, split := openWithHostStages(t)
	var arrived atomic.Int32
	met, failure := make(chan struct{}), errors.New("they met")
	product := func(context.Context, *ir.Node, []*tensor.Tensor) ([]*tensor.Tensor, error) {
		if arrived.Add(1) == 2 {
			close(met)
		}
		select {
		case <-met:
			return nil, failure
		case <-time.After(time.Minute):
			return nil, errors.New("they took turns")
		}
	}
	p, err := split.compile(runtime.Options{Threads: 2, Operators: map[string]runtime.Operator{"MatMul": product}})
	succeed(t, err)
	if _, err = p.Run(t.Context(), Feed{"x": onnxtext.Random(0, 4, 64)}); !errors.Is(err, failure) || !strings.Contains(err.Error(), "stage-0") {
		t.Errorf("got %v", err)
	}
}
