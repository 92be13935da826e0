package shards

import (
	"bytes"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/tensor"
)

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

// find returns the first line of in that equals line j of other, or -1.
func find(in, other lines, j int) int {
	first, data := other.run(0, j, 1)[0], in.Bytes()
	for i := range in.count {
		if data[i*in.width] == first && common(in, other, i, j, 1) == 1 {
			return i
		}
	}
	return -1
}

// unlike counts the bytes in which line i of whole differs from line j of piece.
func unlike(whole, piece lines, i, j int) (n int) {
	for outer := range piece.outer {
		other := piece.run(outer, j, 1)
		for k, b := range whole.run(outer, i, 1) {
			if b != other[k] {
				n++
			}
		}
	}
	return n
}

// strayLine is a line of a piece that its whole lacks, with the line there that it should be.
type strayLine struct{ line, expected int }

// locate finds the lines of piece in whole, as runs that go from one of edges to the next.
// It gives up if they are scattered, or too many are stray.
func locate(whole, piece lines) (edges []int, stray []strayLine, ok bool) {
	const mostRuns, mostStray = 256, 16
	if piece.count == 1 && whole.count > 1 && find(whole, piece, 0) < 0 { // it has no neighbour to tell its place
		nearest := slices.MinFunc(elements.Positions(whole.count), func(i, k int) int { return unlike(whole, piece, i, 0) - unlike(whole, piece, k, 0) })
		return nil, []strayLine{{0, nearest}}, true
	}
	shift := 0
	for j := 0; j < piece.count; {
		i := j + shift
		if i >= whole.count || common(whole, piece, i, j, 1) == 0 {
			i = find(whole, piece, j)
		}
		if i < 0 {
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
