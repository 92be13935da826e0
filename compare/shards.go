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

// traceShards fills in the shards of each region.
func (al *alignment) traceShards(regions []*region) {
	type job struct {
		region *region
		weight *ir.Value
		reader *ir.Node
		old    []*ir.Value
		found  shards
	}
	var jobs []job
	for _, r := range regions {
		old, _ := al.weightsOf(r.a.nodes)
		weights, readers := al.weightsOf(r.b.nodes)
		for i, v := range weights {
			if v.Graph() == al.b && v.Weight.Len() > 1 && !isBookkeeping(v.Weight) {
				jobs = append(jobs, job{region: r, weight: v, reader: readers[i], old: old})
			}
		}
	}
	each(al.pool, len(jobs), func(i int) { jobs[i].found = trace(jobs[i].weight, jobs[i].reader, jobs[i].old) })
	for _, j := range jobs {
		s := &j.region.shards
		s.edges, s.damage = append(s.edges, j.found.edges...), append(s.damage, j.found.damage...)
		s.unknown = s.unknown || j.found.unknown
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

// trace looks for a weight in the old ones. It is damaged if one of them has nearly all of it.
func trace(v *ir.Value, reader *ir.Node, old []*ir.Value) shards {
	defer release(v.Weight)
	result := shards{unknown: true}
	for _, transposed := range []bool{false, true} {
		w := v.Weight
		if transposed && len(w.Shape()) != 2 || w.DType() == tensor.String {
			break
		} else if transposed {
			w = w.Transpose(1, 0)
		}
		for _, source := range old {
			axis, ok := cutAxis(source.Weight, w)
			if !ok {
				continue
			}
			whole, piece := linesOf(source.Weight.Load(), axis), linesOf(w.Load(), axis)
			edges, stray, ok := locate(whole, piece)
			if ok && len(stray) == 0 {
				return shards{edges: edges}
			}
			if ok && result.damage == nil && isDamage(piece, stray) {
				result.damage = []cause{damageOf(source, v, reader, whole, piece, stray[0])}
			}
		}
	}
	return result
}

// cutAxis returns the one axis along which piece may be cut from whole.
func cutAxis(whole, piece *tensor.Weight) (axis int, ok bool) {
	if whole.DType() != piece.DType() || len(whole.Shape()) != len(piece.Shape()) || whole.Len() < piece.Len() {
		return 0, false
	}
	shorter := 0
	for i, size := range piece.Shape() {
		if size != whole.Shape()[i] {
			axis, shorter = i, shorter+1
		}
	}
	return axis, shorter <= 1
}

// lines is a tensor seen as its slices along one axis. A line is outer runs of width bytes.
type lines struct {
	*tensor.Tensor
	outer, count, width int
}

func linesOf(t *tensor.Tensor, axis int) lines {
	shape := t.Shape()
	return lines{t, tensor.Count(shape[:axis]), shape[axis], tensor.Count(shape[axis+1:]) * t.DType().Width()}
}

func (l lines) run(outer, line, lines int) []byte {
	return l.Bytes()[(outer*l.count+line)*l.width:][:lines*l.width]
}

// common returns how many lines, up to limit, are the same from line i of whole and j of piece on.
func common(whole, piece lines, i, j, limit int) int {
	limit = min(limit, whole.count-i, piece.count-j)
	for outer := 0; outer < piece.outer && limit > 0; outer++ {
		if x, y := whole.run(outer, i, limit), piece.run(outer, j, limit); !bytes.Equal(x, y) {
			limit = commonPrefix(x, y) / piece.width
		}
	}
	return limit
}

func commonPrefix(x, y []byte) (n int) {
	const block = 4096
	for n+block <= len(x) && bytes.Equal(x[n:n+block], y[n:n+block]) {
		n += block
	}
	for n < len(x) && x[n] == y[n] {
		n++
	}
	return n
}

// strayLine is a line of a piece that its whole lacks, with the line there that it should be.
type strayLine struct{ line, expected int }

// locate finds the lines of piece in whole. It gives up if they are scattered, or too many are stray.
func locate(whole, piece lines) (edges []int, stray []strayLine, ok bool) {
	const mostRuns, mostStray = 256, 16
	shift := 0
	for j := 0; j < piece.count; {
		i := j + shift
		if i >= whole.count || common(whole, piece, i, j, 1) == 0 {
			first := piece.run(0, j, 1)[0]
			for i = 0; i < whole.count && (whole.Bytes()[i*whole.width] != first || common(whole, piece, i, j, 1) == 0); {
				i++
			}
		}
		if i == whole.count {
			stray = append(stray, strayLine{j, j + shift})
			if j++; len(stray) > mostStray || len(stray) > 2 && edges == nil {
				return nil, nil, false
			}
			continue
		}
		if shift = i - j; edges == nil {
			for k := range stray {
				stray[k].expected += shift
			}
		}
		n := common(whole, piece, i, j, piece.count)
		if j, edges = j+n, append(edges, i, i+n); len(edges) > 2*mostRuns {
			return nil, nil, false
		}
	}
	stray = slices.DeleteFunc(stray, func(s strayLine) bool { return s.expected < 0 || s.expected >= whole.count }) // padding
	return edges, stray, edges != nil && covered(edges)+len(stray) == piece.count
}

func covered(edges []int) (lines int) {
	for run := range slices.Chunk(edges, 2) {
		lines += run[1] - run[0]
	}
	return lines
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
	return all >= fewest && odd > 0 && 3*odd <= all && (piece.DType().IsFloat() || piece.DType().Bits() <= 8)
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
