package compare

import (
	"context"
	"fmt"
	"sync"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Set is one set of inputs, or of saved outputs, that is held only while it is needed. Read may be
// called more than once, and from any goroutine.
type Set struct {
	Name string
	Read func() (Feed, error)
}

func setOf(name string, feed Feed) Set {
	return Set{name, func() (Feed, error) { return feed, nil }}
}

// given returns the caller's input sets.
func (o Options) given() []Set {
	sets := append([]Set(nil), o.Sets...)
	for _, feed := range o.Feeds {
		sets = append(sets, setOf(fmt.Sprint("input set ", len(sets)+1), feed))
	}
	return sets
}

func (o Options) progress(done, total int) {
	if o.Progress != nil {
		o.Progress(done, total)
	}
}

// runInOrder does the jobs from 0 to n-1 on some goroutines, and hands their results to take in that order,
// up to the first error. Only a few results wait at any time.
func runInOrder[T any](ctx context.Context, n, workers int, job func(i int) (T, error), take func(i int, result T)) error {
	type outcome struct {
		result T
		err    error
	}
	const ahead = 4 // so that one long job does not idle the other workers
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait() // the jobs read weights that the caller is about to unmap
	defer cancel()
	slots := make([]chan outcome, ahead*workers)
	for i := range slots {
		slots[i] = make(chan outcome, 1)
	}
	jobs := make(chan int, len(slots))
	defer close(jobs)
	for range workers {
		running.Go(func() {
			for i := range jobs {
				var o outcome
				if o.err = ctx.Err(); o.err == nil {
					o.err = tensor.Guard(func() (err error) {
						o.result, err = job(i)
						return err
					})
				}
				slots[i%len(slots)] <- o
			}
		})
	}
	for i, next := 0, 0; i < n; i++ {
		for ; next < min(n, i+len(slots)); next++ {
			jobs <- next
		}
		o := <-slots[i%len(slots)]
		if o.err != nil {
			return o.err
		}
		take(i, o.result)
	}
	return ctx.Err()
}
