package folder

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/internal/verify"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Write writes the models and the weights into dir, on all processors, and meanwhile verifies each
// model. The manifest, which waits for the verdict, is written by itself. progress is called from one goroutine at a time.
//
// If opens is not nil, it is called as soon as Open can be, while the weights that stay as they are still have to be
// copied. Those are then read back, for Confirm.
func (c *Contents) Write(ctx context.Context, dir string, progress func(done, total int), opens func()) error {
	w := &writer{dir: dir, progress: progress, files: map[string]Digest{}}
	for _, data := range c.data {
		w.total += data.Size()
	}
	progress(0, w.total)
	w.group, w.ctx = errgroup.WithContext(ctx)
	w.group.SetLimit(2 * runtime.GOMAXPROCS(0)) // more than the processors, so that files of unequal size still end together
	models := c.models
	if models == nil {
		models = []*Contents{c}
	}
	first := []func() error{func() error { return c.writeCarried(dir) }}
	for _, model := range models {
		first = append(first, model.verify, w.model(model.Manifest.Model, model.whole, c.data))
		for i, s := range model.Manifest.Stages {
			first = append(first, w.model(s.File, model.stages[i], c.dataOf(s.Device)))
		}
	}
	var begins, finishes []func() error
	for _, data := range c.data {
		if data.Size() > 0 {
			begin, finish := w.data(data, opens != nil)
			begins, finishes = append(begins, begin), append(finishes, finish)
		}
	}
	w.start(append(begins, first...), opens)
	w.start(finishes, nil)
	err := w.group.Wait()
	c.Manifest.Files = w.files
	for _, part := range c.Manifest.Parts {
		part.Files = map[string]Digest{}
		for _, name := range part.modelsAndData() {
			part.Files[name] = w.files[name]
		}
	}
	return err
}

// writer is one call of Write.
type writer struct {
	ctx   context.Context
	dir   string
	group *errgroup.Group

	turn        sync.Mutex // for the rest
	files       map[string]Digest
	progress    func(done, total int)
	done, total int
}

// start starts jobs in order, and calls then, if not nil, when all of them have succeeded.
func (w *writer) start(jobs []func() error, then func()) {
	var left atomic.Int64
	left.Store(int64(len(jobs)))
	for _, job := range jobs {
		w.group.Go(func() error {
			err := tensor.Guard(job)
			if err == nil && left.Add(-1) == 0 && then != nil {
				then()
			}
			return err
		})
	}
}

func (w *writer) model(name string, model *ir.Model, data []*onnxio.DataFile) func() error {
	return func() error {
		text, err := onnxio.Marshal(model, data...)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		w.record(name, digest(text))
		return outfile.Write(filepath.Join(w.dir, name), text)
	}
}

func (w *writer) data(f *onnxio.DataFile, readBack bool) (begin, finish func() error) {
	begin = sync.OnceValue(func() error { return f.Begin(w.ctx, w.dir, w.grown) })
	return begin, func() error {
		if err := begin(); err != nil {
			return err
		}
		err := f.Finish(w.ctx, w.dir, readBack, w.grown)
		w.record(f.Name, newDigest(f.Size(), f.CRC32()))
		return err
	}
}

func (w *writer) record(name string, d Digest) {
	w.turn.Lock()
	defer w.turn.Unlock()
	w.files[name] = d
}

func (w *writer) grown(bytes int) {
	w.turn.Lock()
	defer w.turn.Unlock()
	w.done += bytes
	w.progress(w.done, w.total)
}

func (c *Contents) verify() error {
	stages := make([]verify.File, len(c.stages))
	for i, model := range c.stages {
		stages[i] = verify.File{Name: c.Manifest.Stages[i].File, Model: model}
	}
	return verify.Split(c.source, verify.File{Name: c.Manifest.Model, Model: c.whole}, stages)
}
