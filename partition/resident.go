package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// residence is where a plan keeps one state between runs. No other device reads the input, or writes the output.
// One that needs the value gets a copy.
type residence struct {
	*state
	device int     // if it is whole
	pieces *shards // of the input, if it is cut
}

// settle gives each state its place, which is where its successor is made. It is cut if that is made in shards,
// by a split that reads the input in the same shards.
func (s *stepper) settle() {
	for _, st := range s.state {
		input, output, r := st.input.Value, st.output.Value, &residence{state: st}
		s.residences[input], s.residences[output] = r, r
		maker, isSplit := s.members[output.Producer()]
		if r.device = s.plan.Home[output.Producer()].First; !isSplit {
			continue
		}
		r.device = maker.split.Shares[0].Device
		along := maker.Out(slices.Index(maker.Node.Outputs(), output))
		if !s.readsInShards(maker.split, input, along) || s.Facts.Of(input).Shape[along.Axis] != s.Facts.Of(output).Shape[along.Axis] {
			continue
		}
		s.Task, r.pieces = st.output.maker.index, &shards{Sharding: s.sharding(input, along, maker.split)}
		whole, f := s.NewWhole(input), s.formsOf(input)
		f.made = &shards{Sharding: r.pieces.Sharding}
		for part, device := range r.pieces.Devices {
			r.pieces.buffers = append(r.pieces.buffers, s.Slice(whole, r.pieces.Sharding, part, program.Host))
			f.made.buffers = append(f.made.buffers, s.Copy(r.pieces.buffers[part], device))
		}
		f.splits = append(f.splits, *r.pieces)
	}
}

func (s *stepper) readsInShards(split Split, v *ir.Value, along ops.Along) bool {
	return along.Cuts() && slices.ContainsFunc(v.Uses(), func(use ir.Use) bool {
		reader, ok := s.members[use.Node]
		return ok && reader.split.Group == split.Group && reader.In(use.Index) == along
	})
}

// resident returns all of a state's input, for a step on a device.
func (s *stepper) resident(r *residence, device int) *program.Buffer {
	v := r.input.Value
	f := s.formsOf(v)
	if r.pieces != nil {
		if f.copies == nil || s.Lockstep && on(device, f.copies) == nil {
			s.join(v, device)
			f.copies[len(f.copies)-1].Whole = false // the input keeps its name
		}
		return cmp.Or(on(device, f.copies), f.copies[0])
	}
	if f.copies == nil {
		f.copies = []*program.Buffer{s.NewWhole(v)}
	}
	if device == r.device {
		return f.copies[0]
	}
	if len(f.copies) == 1 {
		f.copies = append(f.copies, s.Copy(f.copies[0], r.device))
	}
	return f.copies[1]
}

// renew returns a state's output, and notes its pieces.
func (s *stepper) renew(r *residence) *program.Buffer {
	v, renewed := r.output.Value, program.State{Input: r.input.Value, Output: r.output.Value}
	defer func() { s.State = append(s.State, renewed) }()
	piece := func(device int, in, out *program.Buffer) {
		renewed.Pieces = append(renewed.Pieces, program.Piece{Device: device, In: in, Out: out, InPlace: r.inPlace && slices.Contains(out.Maker.In, in)})
	}
	if r.pieces == nil {
		out := s.whole(v, r.device)
		if out.Maker.Device != r.device {
			out = s.Move(program.Step{Kind: program.Copy, Device: r.device, In: []*program.Buffer{out}}, s.NewWhole(v))
		}
		piece(r.device, s.resident(r, r.device), out)
		return out
	}
	made := s.formsOf(v).made
	for part, device := range r.pieces.Devices {
		piece(device, r.pieces.buffers[part], made.buffers[part])
	}
	return s.Join(s.NewWhole(v), made.buffers, made.Sharding, program.Host)
}
