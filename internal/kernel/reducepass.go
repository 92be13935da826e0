package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// A long fold is cut into chunks of a fixed length, whose results a further pass
// folds. That bounds the rounding error, and gives threads work in pieces that do not
// depend on their number.
const (
	chunkRows = 128
	// passWidth is how many results a task keeps in L1.
	passWidth = blockLength
	// shortRow is the longest row of which a whole chunk fits in L1.
	shortRow = 64
)

// A source is the input of a pass.
type source[A Number] struct {
	parts [][]A
	widen func(dst []A, part, at int) // replaces parts if they are of another type
	list  bool                        // each step of the fold is a part of its own
}

func (s *source[A]) read(buffer []A, part, at, n int) []A {
	if s.widen == nil {
		return s.parts[part][at:][:n]
	}
	s.widen(buffer[:n], part, at)
	return buffer[:n]
}

// A sink takes the results from index at on. It may change them, and spare too.
type sink[A Number] func(at int, results, spare []A)

// runPasses folds src with first, and the results of that with later.
func runPasses[A Number](pool *parallel.Pool, first, later folder[A], src source[A], passes []layout, finish sink[A]) {
	p := &pass[A]{folder: first, layout: passes[0], src: src, sink: finish, chunk: chunkRows}
	if p.Inner == 1 && p.Stride == 1 {
		p.chunk = blockLength
	}
	p.chunks = max(integer.CeilDiv(p.Count, p.chunk), 1)
	passes = passes[1:]
	if p.chunks > 1 {
		passes = append([]layout{dense(p.Outer, p.chunks, p.Inner)}, passes...)
	}
	if len(passes) == 0 {
		p.run(pool)
		return
	}
	partials, memory := Borrow[A](p.Outer * p.chunks * p.Inner)
	defer memory.Release()
	p.sink = func(at int, results, _ []A) { copy(partials[at:], results) }
	p.run(pool)
	runPasses(pool, later, later, source[A]{parts: [][]A{partials}}, passes, finish)
}

// A pass folds each chunk of a layout, giving results of shape [Outer, chunks, Inner].
type pass[A Number] struct {
	folder[A]
	layout
	chunk, chunks int
	src           source[A]
	sink          sink[A]
}

func (p *pass[A]) run(pool *parallel.Pool) {
	tasks, body := p.Outer*p.chunks*integer.CeilDiv(p.Inner, passWidth), p.foldColumns
	if p.Inner == 1 && p.Stride == 1 {
		body = p.foldRows
	}
	pool.For(tasks, grainFor(min(p.Count, p.chunk)*min(p.Inner, passWidth)/2), func(lo, hi int) {
		buffer, memory := Borrow[A](2 * passWidth)
		body(lo, hi, buffer[:passWidth], buffer[passWidth:])
		memory.Release()
	})
}

// locate returns the offset of the outer index of the i-th chunk, and its steps.
func (p *pass[A]) locate(i int) (at int, steps span) {
	if p.chunks == 1 {
		return i * p.OuterStride, span{0, p.Count}
	}
	first := i % p.chunks * p.chunk
	return i / p.chunks * p.OuterStride, span{first, min(first+p.chunk, p.Count)}
}

// foldRows folds contiguous elements, one chunk for each task.
func (p *pass[A]) foldRows(lo, hi int, results, spare []A) {
	for ; lo < hi; lo += passWidth {
		results := results[:min(passWidth, hi-lo)]
		for i := range results {
			results[i] = p.start
			if at, steps := p.locate(lo + i); steps.len() > 0 {
				results[i] = p.row(p.src.read(spare, 0, at+steps.lo, steps.len()))
			}
		}
		p.sink(lo, results, spare)
	}
}

// foldColumns folds rows into each other, passWidth columns of a chunk for each task.
func (p *pass[A]) foldColumns(lo, hi int, results, spare []A) {
	// Long rows go one by one, since memory is fastest when it is read in order.
	strips, abreast := integer.CeilDiv(p.Inner, passWidth), 1
	if p.Stride <= shortRow && !p.src.list && p.src.widen == nil {
		abreast = chunkRows
	}
	for task := lo; task < hi; task++ {
		at, steps := p.locate(task / strips)
		column := task % strips * passWidth
		results := results[:min(passWidth, p.Inner-column)]
		Repeat(results, p.start)
		for step := steps.lo; step < steps.hi; step += abreast {
			rows, part := min(abreast, steps.hi-step), 0
			if p.src.list {
				part = step
			}
			x := p.src.read(spare, part, at+step*p.Stride+column, (rows-1)*p.Stride+len(results))
			p.columns(results, x, rows, p.Stride)
		}
		p.sink(task/strips*p.Inner+column, results, spare)
	}
}
