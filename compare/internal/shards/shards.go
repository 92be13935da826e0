// Package shards finds the bytes of new weights in the old ones that they were cut from. That checks
// each element, whether or not an input reaches it.
package shards

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Weights are those that one change reads before and after. The new ones were cut from the old, if
// from any.
type Weights struct {
	Old, New []*ir.Value
}

// Origin is what was found out about some new weights.
type Origin struct {
	Edges   []int       // positions, along any axis, at which a piece of an old weight begins or ends
	Unknown []*ir.Value // the new weights that are not made of such pieces
	Damage  []Damage
}

// Complete reports whether every new weight was found.
func (o Origin) Complete() bool { return len(o.Unknown) == 0 }

// Damage is a new weight that is a copy but for a few elements.
type Damage struct {
	Old, New *ir.Value
	Index    []int // in Old
	Text     string
}

// shard is one new weight.
type shard struct {
	Origin
	value  *ir.Value
	change int // its position among the arguments of Trace

	cut                   // if all its lines were found
	weight *tensor.Weight // as it lies in the old one
}

// cut is an axis of an old weight.
type cut struct {
	source *ir.Value
	axis   int
}

// Trace returns the origin of the new weights of each change.
func Trace(pool *parallel.Pool, changes []Weights) []Origin {
	var all []*shard
	for i, change := range changes {
		for _, v := range change.New {
			if v.Weight != nil && v.Weight.Len() > 1 && !IsBookkeeping(v.Weight) {
				all = append(all, &shard{value: v, change: i})
			}
		}
	}
	pool.Each(len(all), func(i int) { all[i].trace(changes[all[i].change].Old) })
	siblings := map[cut][]*shard{}
	for _, s := range all {
		if s.source != nil && !slices.ContainsFunc(siblings[s.cut], func(other *shard) bool { return other.value == s.value }) {
			siblings[s.cut] = append(siblings[s.cut], s)
		}
	}
	for _, pieces := range siblings {
		checkCover(pieces)
	}
	origins := make([]Origin, len(changes))
	for _, s := range all {
		sum := &origins[s.change]
		sum.Edges = append(sum.Edges, s.Edges...)
		sum.Damage = append(sum.Damage, s.Damage...)
		sum.Unknown = append(sum.Unknown, s.Unknown...)
	}
	return origins
}

// IsBookkeeping reports whether a weight is likely to hold shapes, axes or bounds.
func IsBookkeeping(w *tensor.Weight) bool {
	const short = 64
	return w.Len() <= short && (w.DType() == tensor.Int64 || w.DType() == tensor.Int32)
}

// trace looks for the shard in the old weights. It is damaged if one of them has nearly all of it.
func (s *shard) trace(old []*ir.Value) {
	defer eval.Release(s.value.Weight)
	s.Unknown = []*ir.Value{s.value}
	for _, transposed := range []bool{false, true} {
		w := s.value.Weight
		if transposed && len(w.Shape()) != 2 || w.DType() == tensor.String {
			break
		} else if transposed {
			w = w.Transpose(1, 0)
		}
		for _, source := range old {
			axis, ok := elements.DifferingAxis(source.Constant().Shape(), w.Shape())
			if !ok || source.Constant().DType() != w.DType() || source.Constant().Len() < w.Len() {
				continue
			}
			whole, piece := linesOf(source.Constant().Load(), axis), linesOf(w.Load(), axis)
			edges, stray, ok := locate(whole, piece)
			if ok && len(stray) == 0 {
				s.Origin, s.cut, s.weight = Origin{Edges: edges}, cut{source, axis}, w
				return
			}
			if ok && s.Damage == nil && isDamage(whole, piece, stray) {
				s.Damage = []Damage{damageOf(source, s.value, whole, piece, stray[0])}
			}
		}
	}
}

// isDamage reports whether the stray lines are a small part of a copy, or are themselves nearly copies. Zeros say
// nothing, as a weight that was computed from another keeps them too. Nor do wide integers, which are mostly indices.
func isDamage(whole, piece lines, stray []strayLine) bool {
	const fewest = 32
	nonzero := func(data []byte) int { return len(data) - bytes.Count(data, []byte{0}) }
	odd, wrong, all := 0, 0, nonzero(piece.Bytes())
	for _, s := range stray {
		wrong += unlike(whole, piece, s.expected, s.line)
		for outer := range piece.outer {
			odd += nonzero(piece.run(outer, s.line, 1))
		}
	}
	few := 3*odd <= all || 8*wrong <= odd // scaling by a power of two changes a byte in 4
	return all >= fewest && few && (piece.DType().IsFloat() || piece.DType().Bits() <= 8)
}

// damageOf describes the first element in which a stray line differs from the one that it should be.
func damageOf(source, v *ir.Value, whole, piece lines, s strayLine) Damage {
	outer := 0
	for bytes.Equal(whole.run(outer, s.expected, 1), piece.run(outer, s.line, 1)) {
		outer++
	}
	offset := commonPrefix(whole.run(outer, s.expected, 1), piece.run(outer, s.line, 1))
	position := func(l lines, line int) int {
		return ((outer*l.count+line)*l.width + offset) / elements.Flatten(l.Tensor).DType().Width()
	}
	inWhole, inPiece := position(whole, s.expected), position(piece, s.line)
	index := elements.Index(inWhole, whole.Shape())
	return Damage{source, v, index, fmt.Sprintf("weight %q holds %s where %q%v is %s",
		v.Name, elements.Text(piece.Tensor, inPiece), source.Name, index, elements.Text(whole.Tensor, inWhole))}
}

// checkCover finds a line of an old weight that its pieces lack, although they have as many lines as
// it does. One of them is then shifted, or repeats a line.
func checkCover(pieces []*shard) {
	const searched = 1024
	source, axis, total := pieces[0].source, pieces[0].axis, 0
	holders := make([]uint8, source.Constant().Shape()[axis]) // of each line: none, one or more
	for _, s := range pieces {
		total += covered(s.Edges)
		for run := range slices.Chunk(s.Edges, 2) {
			for line := run[0]; line < run[1]; line++ {
				holders[line] = min(holders[line]+1, 2)
			}
		}
	}
	if total != len(holders) || !slices.Contains(holders, 0) {
		return
	}
	whole, tried := linesOf(source.Constant().Load(), axis), 0
	for line := 0; line < total && tried < searched; line++ {
		if holders[line] > 0 {
			continue
		}
		tried++
		if slices.ContainsFunc(pieces, func(s *shard) bool { return find(linesOf(s.weight.Load(), axis), whole, line) >= 0 }) {
			continue // the weight has that line twice
		}
		s := slices.MaxFunc(pieces, func(x, y *shard) int { return x.blame(line, holders) - y.blame(line, holders) })
		index := make([]int, len(whole.Shape()))
		index[axis] = line
		s.Damage = append(s.Damage, Damage{source, s.value, index, fmt.Sprintf(
			"slice %d along axis %d of weight %q is missing from %q, and from its other shards", line, axis, source.Name, s.value.Name)})
		return
	}
}

// blame is highest for the shard that most likely lost a line: it borders on it, and overlaps another
// or is not one run.
func (s *shard) blame(line int, holders []uint8) (score int) {
	if slices.Contains(s.Edges, line) || slices.Contains(s.Edges, line+1) {
		score = 2
	}
	if lo, hi := s.Edges[0], s.Edges[len(s.Edges)-1]; holders[lo] > 1 || holders[hi-1] > 1 || len(s.Edges) > 2 {
		score++
	}
	return score
}
