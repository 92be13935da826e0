// Package parallel spreads loops over a fixed number of threads.
//
// A network runs thousands of loops of a few microseconds each, and waking a
// thread takes longer than that. So helpers spin between loops, and exit when
// none has come for a while: an idle Pool holds no goroutine and needs no Close.
package parallel

import (
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// rangesPerThread leaves slack for a thread that starts late or runs slowly.
	rangesPerThread = 8
	// spinTime is how long a thread polls before it gives up its processor.
	spinTime = 200 * time.Microsecond
	// pollsPerYield is roughly ten microseconds of polling.
	pollsPerYield = 1 << 15
)

// A Pool runs loops on several threads. It is safe for concurrent and nested
// use. A nil *Pool runs everything on the calling goroutine.
type Pool struct {
	threads int
	hasWork atomic.Bool // whether open is non-empty, for polling without the lock

	mu      sync.Mutex
	open    []*loop // loops that may have unclaimed ranges
	helpers int     // live helper goroutines
}

// New returns a pool of the given number of threads, the caller's included.
// Zero or less means GOMAXPROCS.
func New(threads int) *Pool {
	if threads <= 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	return &Pool{threads: threads}
}

// Threads returns how many threads work on one loop, at most.
func (p *Pool) Threads() int {
	if p == nil {
		return 1
	}
	return p.threads
}

// For calls body on disjoint ranges [lo, hi) that cover [0, n), and returns when
// all are done. Each range holds at least grain indices, unless n is smaller.
// Where the cuts fall depends on the thread count, so a result must not.
//
// A panic in body is raised again in the caller. That includes a memory fault on
// a helper, as when a mapped file shrinks; to recover from one on its own
// goroutine too, the caller sets debug.SetPanicOnFault.
func (p *Pool) For(n, grain int, body func(lo, hi int)) {
	if n <= 0 {
		return
	}
	ranges := min(n/max(grain, 1), p.Threads()*rangesPerThread)
	if ranges < 2 || p.Threads() == 1 {
		body(0, n)
		return
	}
	l := loops.Get().(*loop)
	l.body, l.n, l.ranges = body, n, ranges
	l.unclaimed.Store(int64(ranges))
	l.back.Store(int64(ranges))
	p.publish(l)
	defer p.finish(l)
	// The caller works from the front and helpers from the back, so that in a chain
	// of loops a thread tends to meet the data that is already in its cache.
	for i := 0; l.claim(); i++ {
		l.run(i)
	}
}

// Each runs jobs of very unequal size, handing them out one at a time.
func (p *Pool) Each(jobs int, do func(job int)) {
	var next atomic.Int64
	p.For(min(p.Threads(), jobs), 1, func(int, int) {
		for job := int(next.Add(1)) - 1; job < jobs; job = int(next.Add(1)) - 1 {
			do(job)
		}
	})
}

// A loop is one call of For.
type loop struct {
	body      func(lo, hi int)
	n, ranges int
	unclaimed atomic.Int64
	back      atomic.Int64 // the last range that a helper took
	active    atomic.Int32 // mirrors helpers, which cannot be polled
	helpers   sync.WaitGroup
	panicked  atomic.Pointer[any]
}

var loops = sync.Pool{New: func() any { return new(loop) }}

func (l *loop) claim() bool { return l.unclaimed.Add(-1) >= 0 }

func (l *loop) run(i int) {
	size, extra := l.n/l.ranges, l.n%l.ranges
	l.body(i*size+min(i, extra), (i+1)*size+min(i+1, extra))
}

func (p *Pool) publish(l *loop) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = append(p.open, l)
	p.hasWork.Store(true)
	for ; p.helpers < min(p.threads, l.ranges)-1; p.helpers++ {
		go p.help()
	}
}

// withdraw keeps further helpers from joining l.
func (p *Pool) withdraw(l *loop) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.open, l); i >= 0 {
		p.open = slices.Delete(p.open, i, i+1)
		p.hasWork.Store(len(p.open) > 0)
	}
}

// finish waits for the helpers of l, even when the caller is panicking: they may
// be using memory that it is about to release.
func (p *Pool) finish(l *loop) {
	l.unclaimed.Store(0)
	p.withdraw(l)
	spin(func() bool { return l.active.Load() == 0 })
	l.helpers.Wait()
	panicked := l.panicked.Swap(nil)
	l.body = nil
	loops.Put(l)
	if panicked != nil {
		panic(*panicked)
	}
}

func (p *Pool) help() {
	debug.SetPanicOnFault(true)
	for {
		expired := !spin(p.hasWork.Load)
		l := p.join(expired)
		if l != nil {
			p.work(l)
		} else if expired {
			return
		}
	}
}

// join enters the oldest open loop. If there is none it returns nil, and counts
// the helper out if it is about to exit.
func (p *Pool) join(exiting bool) *loop {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.open) == 0 {
		if exiting {
			p.helpers--
		}
		return nil
	}
	l := p.open[0]
	l.active.Add(1)
	l.helpers.Add(1)
	return l
}

func (p *Pool) work(l *loop) {
	defer func() {
		if r := recover(); r != nil {
			l.unclaimed.Store(0)
			l.panicked.CompareAndSwap(nil, new(r))
		}
		p.withdraw(l)
		l.active.Add(-1)
		l.helpers.Done()
	}()
	for l.claim() {
		l.run(int(l.back.Add(-1)))
	}
}

// spin polls done for spinTime, and reports whether it came true.
func spin(done func() bool) bool {
	for start := time.Now(); time.Since(start) < spinTime; runtime.Gosched() {
		for range pollsPerYield {
			if done() {
				return true
			}
		}
	}
	return false
}
