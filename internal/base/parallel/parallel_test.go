package parallel

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestForCoversEachIndexOnce(t *testing.T) {
	for _, p := range []*Pool{nil, New(1), New(2), New(7)} {
		for _, n := range []int{0, 1, 2, 17, 1000} {
			for _, grain := range []int{0, 1, 5, 2000} {
				seen := make([]int, n)
				p.For(n, grain, func(lo, hi int) {
					if hi-lo < min(grain, n) {
						t.Errorf("n=%d: range [%d,%d) is below the grain %d", n, lo, hi, grain)
					}
					for i := lo; i < hi; i++ {
						seen[i]++
					}
				})
				for i, times := range seen {
					if times != 1 {
						t.Fatalf("n=%d grain=%d: index %d ran %d times", n, grain, i, times)
					}
				}
			}
		}
	}
}

func TestForNestedAndConcurrent(t *testing.T) {
	p := New(4)
	var total atomic.Int64
	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() {
			p.For(40, 1, func(lo, hi int) {
				for range hi - lo {
					p.For(100, 1, func(lo, hi int) { total.Add(int64(hi - lo)) })
				}
			})
		})
	}
	callers.Wait()
	if got := total.Load(); got != 5*40*100 {
		t.Errorf("ran %d indices, want %d", got, 5*40*100)
	}
}

func TestHelperPanicReachesCaller(t *testing.T) {
	defer func() {
		if r := recover(); r != "boom" {
			t.Errorf("recovered %v, want boom", r)
		}
	}()
	helperRan := make(chan struct{})
	New(2).For(2, 1, func(lo, _ int) {
		if lo == 0 {
			<-helperRan
			return
		}
		close(helperRan)
		panic("boom")
	})
}

func TestIdleHelpersExit(t *testing.T) {
	p := New(4)
	p.For(100, 1, func(int, int) {})
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		p.mu.Lock()
		left := p.helpers
		p.mu.Unlock()
		if left == 0 {
			return
		}
	}
	t.Error("helpers are still running")
}

func BenchmarkFor(b *testing.B) {
	p := New(0)
	for b.Loop() {
		p.For(p.Threads(), 1, func(int, int) {})
	}
}
