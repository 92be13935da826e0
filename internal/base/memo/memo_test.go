package memo

import (
	"sync"
	"sync/atomic"
	"testing"
)

func TestEachKeyIsComputedOnce(t *testing.T) {
	var numbers Map[int, int]
	var calls atomic.Int32
	var fibonacci func(int) int
	fibonacci = func(n int) int {
		if calls.Add(1); n < 2 {
			return n
		}
		return numbers.Get(n-1, fibonacci) + numbers.Get(n-2, fibonacci)
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if got := numbers.Get(40, fibonacci); got != 102334155 {
				t.Errorf("got %d", got)
			}
		})
	}
	if callers.Wait(); calls.Load() != 41 {
		t.Errorf("41 keys took %d calls", calls.Load())
	}
}
