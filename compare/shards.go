package compare

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// shards says where the bytes of a region's new weights lie in its old ones. That covers each
// element, whether or not an input reaches it.
type shards struct {
	edges   []int // positions, along any axis, at which a piece of an old weight begins or ends
	unknown bool  // some new weight is not made of such pieces
	damage  []cause
}

// shard is a new weight, with what was found out about it.
type shard struct {
	shards
	value  *ir.Value
	reader *ir.Node
	region *region

	cut                   // if all its lines were found
	weight *tensor.Weight // as it lies in the old one
}

// cut is an axis of an old weight.
type cut struct {
	source *ir.Value
	axis   int
}

// traceShards fills in the shards of each region.
func (al *alignment) traceShards(regions []*region) {
	var all []*shard
	old := map[*region][]*ir.Value{}
	for _, r := range regions {
		old[r], _ = al.weightsOf(r.a.nodes)
		weights, readers := al.weightsOf(r.b.nodes)
		for i, v := range weights {
			if v.Graph() == al.b && v.Weight != nil && v.Weight.Len() > 1 && !isBookkeeping(v.Weight) {
				all = append(all, &shard{value: v, reader: readers[i], region: r})
			}
		}
	}
	each(al.pool, len(all), func(i int) { all[i].trace(old[all[i].region]) })
	siblings := map[cut][]*shard{}
	for _, s := range all {
		if s.source != nil && !slices.ContainsFunc(siblings[s.cut], func(other *shard) bool { return other.value == s.value }) {
			siblings[s.cut] = append(siblings[s.cut], s)
		}
	}
	for _, pieces := range siblings {
		checkCover(pieces)
	}
	for _, s := range all {
		sum := &s.region.shards
		sum.edges, sum.damage, sum.unknown = append(sum.edges, s.edges...), append(sum.damage, s.damage...), sum.unknown || s.unknown
	}
}

// checkCover finds a line of an old weight that its pieces lack, although they have as many lines as
// it does. One of them is then shifted, or repeats a line.
func checkCover(pieces []*shard) {
	const searched = 1024
	source, axis, total := pieces[0].source, pieces[0].axis, 0
	holders := make([]uint8, source.Constant().Shape()[axis])
	for _, s := range pieces {
		total += covered(s.edges)
		for run := range slices.Chunk(s.edges, 2) {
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
		if tried++; slices.ContainsFunc(pieces, func(s *shard) bool { return find(linesOf(s.weight.Load(), axis), whole, line) >= 0 }) {
			continue // the weight has that line twice
		}
		suspicion := func(s *shard) (score int) {
			lo, hi := s.edges[0], s.edges[len(s.edges)-1]
			if slices.Contains(s.edges, line) || slices.Contains(s.edges, line+1) {
				score = 2
			}
			if holders[lo] > 1 || holders[hi-1] > 1 || len(s.edges) > 2 {
				score++
			}
			return score
		}
		s := slices.MaxFunc(pieces, func(x, y *shard) int { return suspicion(x) - suspicion(y) })
		index := make([]int, len(whole.Shape()))
		index[axis] = line
		s.damage = append(s.damage, cause{kind: damaged, b: s.reader, weights: pair{source, s.value}, index: index,
			text: fmt.Sprintf("slice %d along axis %d of weight %q is missing from %q, and from its other shards", line, axis, source.Name, s.value.Name)})
		return
	}
}

// isBookkeeping reports whether a weight is likely to hold shapes, axes or bounds.
func isBookkeeping(w *tensor.Weight) bool {
	const short = 64
	return w.Len() <= short && (w.DType() == tensor.Int64 || w.DType() == tensor.Int32)
}

// weightsOf returns the weights that nodes read, each with its first reader.
func (al *alignment) weightsOf(nodes []*ir.Node) (weights []*ir.Value, readers []*ir.Node) {
	seen := map[*ir.Value]bool{}
	for _, n := range nodes {
		for _, v := range al.leaders(n.Reads()) {
			if v.Constant() != nil && !seen[v] {
				seen[v], weights, readers = true, append(weights, v), append(readers, n)
			}
		}
	}
	return weights, readers
}

// trace looks for the shard in the old weights. It is damaged if one of them has nearly all of it.
func (s *shard) trace(old []*ir.Value) {
	defer release(s.value.Weight)
	s.unknown = true
	for _, transposed := range []bool{false, true} {
		w := s.value.Weight
		if transposed && len(w.Shape()) != 2 || w.DType() == tensor.String {
			break
		} else if transposed {
			w = w.Transpose(1, 0)
		}
		for _, source := range old {
			axis, ok := differingAxis(source.Constant().Shape(), w.Shape())
			if !ok || source.Constant().DType() != w.DType() || source.Constant().Len() < w.Len() {
				continue
			}
			whole, piece := linesOf(source.Constant().Load(), axis), linesOf(w.Load(), axis)
			edges, stray, ok := locate(whole, piece)
			if ok && len(stray) == 0 {
				s.shards, s.cut, s.weight = shards{edges: edges}, cut{source, axis}, w
				return
			}
			if ok && s.damage == nil && isDamage(piece, stray) {
				s.damage = []cause{damageOf(source, s.value, s.reader, whole, piece, stray[0])}
			}
		}
	}
}

// isDamage reports whether the stray lines are a small part of a copy. Zeros say nothing, as a weight
// that was computed from another keeps them too. Nor do wide integers, which are mostly indices.
func isDamage(piece lines, stray []strayLine) bool {
	const fewest = 32
	nonzero := func(data []byte) int { return len(data) - bytes.Count(data, []byte{0}) }
	odd, all := 0, nonzero(piece.Bytes())
	for _, s := range stray {
		for outer := range piece.outer {
			odd += nonzero(piece.run(outer, s.line, 1))
		}
	}
	return all >= fewest && 3*odd <= all && (piece.DType().IsFloat() || piece.DType().Bits() <= 8)
}

func damageOf(source, v *ir.Value, reader *ir.Node, whole, piece lines, s strayLine) cause {
	outer := 0
	for bytes.Equal(whole.run(outer, s.expected, 1), piece.run(outer, s.line, 1)) {
		outer++
	}
	offset, width := commonPrefix(whole.run(outer, s.expected, 1), piece.run(outer, s.line, 1)), flatten(piece.Tensor).DType().Width()
	inWhole, inPiece := ((outer*whole.count+s.expected)*whole.width+offset)/width, ((outer*piece.count+s.line)*piece.width+offset)/width
	index := coordinates(inWhole, whole.Shape())
	return cause{kind: damaged, b: reader, weights: pair{source, v}, index: index, text: fmt.Sprintf("weight %q holds %s where %q%v is %s",
		v.Name, element(piece.Tensor, inPiece), source.Name, index, element(whole.Tensor, inWhole))}
}
