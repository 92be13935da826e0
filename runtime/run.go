package runtime

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// run is one call of Program.Run.
type run struct {
	*Program
	ctx   context.Context
	arena *arena
	draws map[uint64]uint64 // how often each random step has run, by its seed
}

// frame is one pass through a routine.
type frame struct {
	*run
	*routine
	values  []tensor.Value
	buffers []*buffer // by slot: the arena's memory that the value lies in, or nil

	current   *step
	allocated []*buffer // by the current step
}

// routine runs code. heir, if not nil, is the frame whose current step takes over the memory of the outputs.
func (r *run) routine(code *routine, arguments []tensor.Value, heir *frame) ([]tensor.Value, error) {
	f := &frame{run: r, routine: code, values: make([]tensor.Value, code.slots), buffers: make([]*buffer, code.slots)}
	if len(arguments) != len(code.inputs) {
		return nil, fmt.Errorf("a subgraph takes %d values, and is given %d", len(code.inputs), len(arguments))
	}
	for i, slot := range code.inputs {
		f.values[slot] = arguments[i]
	}
	if err := f.observeGiven(); err != nil {
		return nil, err
	}
	env := &ops.Env{Context: r.ctx, Pool: r.pool, Alloc: f.alloc, Subgraph: f.subgraph, Captured: f.captured, Reassociate: r.options.Reassociate}
	for i := range code.steps {
		if err := f.step(&code.steps[i], env); err != nil {
			return nil, err
		}
	}
	outputs := f.read(code.outputs)
	for i, slot := range code.outputs {
		if b := f.buffers[slot]; b != nil && heir != nil {
			b.users++
			heir.allocated = append(heir.allocated, b)
		} else if b != nil && !b.kept && b.users == 1 {
			if b.kept = true; code == r.main && r.options.Prepare {
				r.arena.lent = append(r.arena.lent, b)
			}
		} else if code == r.main || b != nil { // it may lie in a weight, an input or another output
			outputs[i] = tensor.Clone(outputs[i])
		}
	}
	for _, b := range f.buffers {
		r.arena.release(b)
	}
	return outputs, r.ctx.Err()
}

// observeGiven reports the watched values that no step computes.
func (f *frame) observeGiven() error {
	for slot := 0; len(f.watched) > 0 && slot < f.slots; slot++ {
		if f.values[slot] != nil || f.constants[slot] != nil {
			if err := f.observe(slot); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *frame) observe(slot int) error {
	for _, v := range f.watched[slot] {
		if err := f.options.Observe(v, f.read([]int{slot})[0]); err != nil {
			return err
		}
	}
	return nil
}

func (f *frame) read(slots []int) []tensor.Value {
	values := make([]tensor.Value, len(slots))
	for i, slot := range slots {
		if slot == omitted {
			continue
		}
		if values[i] = f.values[slot]; values[i] == nil && f.constants[slot] != nil {
			values[i] = f.constants[slot]()
		}
	}
	return values
}

func (f *frame) step(s *step, env *ops.Env) error {
	if err := f.ctx.Err(); err != nil {
		return err
	}
	f.current, f.allocated, env.Reused, env.Seed = s, f.allocated[:0], s.reused, f.nextSeed(s)
	var start time.Time
	traced := f.options.Trace != nil && f.routine == f.main
	if traced {
		start = time.Now()
	}
	outputs, err := s.compute(env, f.read(s.inputs))
	if err != nil {
		return err
	}
	for i, slot := range s.outputs {
		if slot == omitted {
			continue
		}
		f.store(slot, outputs[i])
		if err := f.observe(slot); err != nil {
			return err
		}
	}
	for _, b := range f.allocated {
		f.arena.release(b)
	}
	if traced {
		f.options.Trace(s.node, time.Since(start), f.arena.held)
	}
	for _, slot := range s.last {
		f.arena.release(f.buffers[slot])
		f.values[slot], f.buffers[slot] = nil, nil
	}
	return nil
}

// nextSeed lets a random node in a loop draw anew in each round.
func (r *run) nextSeed(s *step) uint64 {
	if s.seed == 0 {
		return 0
	}
	if r.draws == nil {
		r.draws = map[uint64]uint64{}
	}
	r.draws[s.seed]++
	return s.seed + r.draws[s.seed]
}

func (f *frame) alloc(size int) []byte {
	b := f.arena.get(size)
	f.allocated = append(f.allocated, b)
	return b.data[:size]
}

// store fills a slot with an output of the current step, which may lie in memory that the step
// allocated, or in anything that it read.
func (f *frame) store(slot int, value tensor.Value) {
	f.values[slot] = value
	t, isTensor := value.(*tensor.Tensor)
	claim := func(b *buffer) bool {
		if !isTensor && b != nil {
			b.kept = true
		} else if isTensor && b.holds(t.Bytes()) {
			f.buffers[slot] = b
			b.users++
			return true
		}
		return false
	}
	if !slices.ContainsFunc(f.allocated, claim) {
		_ = slices.ContainsFunc(f.current.reads, func(read int) bool { return claim(f.buffers[read]) })
	}
}

func (f *frame) subgraph(g *ir.Graph, inputs []tensor.Value) ([]tensor.Value, error) {
	sub := f.current.subgraphs[g]
	// A subgraph of IR 3 lists its initializers as inputs too, after the real ones.
	defaults := make([]tensor.Value, max(min(len(g.Inputs)-len(inputs), len(g.Initializers)), 0))
	var heir *frame
	if f.current.node.Is("If") { // a loop's step would hold what each round made until it ends
		heir = f
	}
	return f.run.routine(sub.routine, slices.Concat(inputs, defaults, f.read(sub.captures)), heir)
}

func (f *frame) captured(v *ir.Value) tensor.Value {
	i := slices.Index(f.current.node.Reads(), v)
	return f.read(f.current.reads[i : i+1])[0]
}
