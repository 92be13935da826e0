package fuse

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const (
	tileLength = 1024
	// shortRun is the least length of a broadcast operand's runs at which tiles are cut to fit them.
	// Shorter ones are collected into whole tiles.
	shortRun = 192
)

// tiling is the links of a chain as loops over tiles of float32.
type tiling struct {
	shape  []int
	half   kernel.Half // of the result
	period int         // no tile crosses a multiple of it
	head   int
	loads  []tileLoad
	steps  []tileStep
	values int
}

type tileStep struct {
	loop  op.RowLoop
	args  []int
	to    int
	round kernel.Half
}

// tileLoad reads an operand that exists whole.
type tileLoad struct {
	to        int
	from      *tensor.Tensor
	floats    []float32 // its elements, if they need no conversion
	view      strided.View
	run, step int
}

func (p *tiling) add(s tileStep, values []chainValue) {
	p.steps, p.values = append(p.steps, s), len(values)
	for _, arg := range s.args {
		t := values[arg].whole
		if t == nil || slices.ContainsFunc(p.loads, func(l tileLoad) bool { return l.to == arg }) {
			continue
		}
		l := tileLoad{to: arg, from: t, run: tensor.Count(p.shape), step: op.Either(t.Len() == 1, 0, 1)}
		if t.Len() > 1 && t.Len() < l.run {
			l.view = strided.Merge(op.ViewOf(t).Broadcast(p.shape))[0]
			l.run, l.step = l.view.Row()
		}
		if t.DType() == tensor.Float32 {
			l.floats = op.Floats(t)
		}
		if p.loads = append(p.loads, l); l.run >= shortRun {
			p.period = min(p.period, l.run)
		}
	}
}

// run computes the elements from lo up to hi into dst, or into halves if that is not nil. The head's
// value, unless it exists whole, is what dst holds.
func (p *tiling) run(lo, hi int, dst []float32, halves []uint16) {
	b := p.borrow()
	defer b.release()
	p.runIn(b, lo, hi, dst, halves)
}

// runEach does that for some runs of a whole result.
func (p *tiling) runEach(runs kernel.Runs, whole []float32) {
	b := p.borrow()
	defer b.release()
	for i := range runs.Count {
		lo := runs.First + i*runs.Stride
		p.runIn(b, lo, lo+runs.Length, whole[lo:lo+runs.Length], nil)
	}
}

// tileBuffers is what one thread works in.
type tileBuffers struct {
	memory []float32          // a tile for each load and each step
	lanes  []op.Lane[float32] // one for each value, and then for the operands of a step
}

var idleTileBuffers = sync.Pool{New: func() any { return new(tileBuffers) }}

func (p *tiling) borrow() *tileBuffers {
	const mostOperands = 3
	b := idleTileBuffers.Get().(*tileBuffers)
	if n := (len(p.loads) + len(p.steps)) * tileLength; len(b.memory) < n {
		b.memory = kernel.Aligned[float32](n)
	}
	b.lanes = slices.Grow(b.lanes[:0], p.values+mostOperands)[:p.values+mostOperands]
	return b
}

func (b *tileBuffers) release() {
	clear(b.lanes)
	idleTileBuffers.Put(b)
}

func (p *tiling) runIn(b *tileBuffers, lo, hi int, dst []float32, halves []uint16) {
	memory, lanes := b.memory, b.lanes
	for at := lo; at < hi; {
		n, free := min(tileLength, hi-at, p.period-at%p.period), memory
		if dst != nil {
			lanes[p.head] = op.Lane[float32]{Data: dst[at-lo:], Step: 1}
		}
		for i := range p.loads {
			lanes[p.loads[i].to], free = p.loads[i].read(free[:n], at), free[tileLength:]
		}
		for i := range p.steps {
			s, in, out, last := &p.steps[i], lanes[p.values:p.values], free[i*tileLength:][:n], i == len(p.steps)-1
			for _, arg := range s.args {
				in = append(in, lanes[arg])
			}
			direct := last && halves == nil && !slices.Contains(s.args, p.head)
			if direct {
				out = dst[at-lo:][:n]
			}
			s.loop(out, in)
			if lanes[s.to] = (op.Lane[float32]{Data: out, Step: 1}); last && halves != nil {
				p.half.Narrow(halves[at-lo:][:n], out)
				continue
			}
			if s.round != 0 {
				s.round.Round(out)
			}
			if last && !direct {
				copy(dst[at-lo:], out)
			}
		}
		at += n
	}
}

// read returns the operand along a tile, which it puts in the buffer if it must.
func (l *tileLoad) read(buffer []float32, at int) op.Lane[float32] {
	offset := at * l.step
	if l.view.Dims != nil {
		if at%l.run+len(buffer) > l.run {
			l.collect(buffer, at)
			return op.Lane[float32]{Data: buffer, Step: 1}
		}
		offset = l.view.At(at)
	}
	if l.floats != nil {
		return op.Lane[float32]{Data: l.floats[offset:], Step: l.step}
	}
	l.convert(op.Either(l.step == 0, buffer[:1], buffer), offset)
	return op.Lane[float32]{Data: buffer, Step: l.step}
}

func (l *tileLoad) collect(buffer []float32, first int) {
	strided.Runs([]strided.View{l.view}, first, first+len(buffer), func(at, n int, offsets []int) {
		run := buffer[at-first:][:n]
		if l.convert(op.Either(l.step == 0, run[:1], run), offsets[0]); l.step == 0 {
			kernel.Fill(run, run[0])
		}
	})
}

func (l *tileLoad) convert(dst []float32, offset int) {
	switch dtype := l.from.DType(); dtype {
	case tensor.Float32:
		copy(dst, l.floats[offset:])
	case tensor.Int32:
		kernel.Int32ToFloat32(dst, tensor.Data[int32](l.from)[offset:])
	default:
		op.HalfOf(dtype).Widen(dst, tensor.Data[uint16](l.from)[offset:])
	}
}
