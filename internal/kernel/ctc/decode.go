package ctc

import (
	"context"
	"fmt"
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// Input is a batch to decode.
type Input struct {
	LogProbs []float32 // [Time, batch, classes]
	Lengths  []uint32  // [batch]
	Time     int
	Blank    int
}

// Output takes the best Paths labels of each entry, best first.
//
// Where fewer labels than that are possible, the rest are empty with a log probability of -Inf. All
// are empty, with NaN, for an entry that has NaN or +Inf within its length.
type Output struct {
	Paths    int
	LogProbs []float32 // [batch, Paths]
	Lengths  []uint32  // [batch, Paths]
	Labels   []uint32  // [batch, Paths, Time], padded with 0
}

// Decode searches a batch. The results depend neither on the plan's units and groups nor on the pool.
func (p Plan) Decode(ctx context.Context, pool *parallel.Pool, in Input, out Output) error {
	for entry, length := range in.Lengths {
		if uint64(length) > uint64(in.Time) {
			return fmt.Errorf("lengths[%d] is %d, but the time axis has %d steps", entry, length, in.Time)
		}
	}
	pool.For(p.Partitions, 1, func(lo, hi int) {
		s := newSearch(p, in.Blank, pool)
		for partition := lo; partition < hi; partition++ {
			for entry := partition; entry < p.Batch; entry += p.Partitions {
				s.decode(ctx, in, out, entry)
			}
		}
	})
	return ctx.Err()
}

// decode searches one entry of the batch.
func (s *search) decode(ctx context.Context, in Input, out Output, entry int) {
	s.reset()
	absent := impossible
	for t := 0; t < int(in.Lengths[entry]) && ctx.Err() == nil; t++ {
		if !s.step(in.LogProbs[(t*s.Batch+entry)*s.Classes:][:s.Classes]) {
			s.beams, absent = s.beams[:0], float32(math.NaN())
			break
		}
	}
	for path := range out.Paths {
		at := entry*out.Paths + path
		labels := out.Labels[at*in.Time:][:in.Time]
		clear(labels)
		out.LogProbs[at], out.Lengths[at] = absent, 0
		if path < len(s.beams) {
			out.LogProbs[at] = s.beams[path].total + s.offset
			out.Lengths[at] = uint32(s.labels.spell(labels, s.beams[path].label))
		}
	}
}
