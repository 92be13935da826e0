package compare

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// pinpoint looks inside a failed region whose sides are built differently, as a node and its pieces
// are, or a model and its float16 form. Without a find it returns the causes given.
func pinpoint(f *failure, causes []cause) []cause {
	const heldBytes = 128 << 20
	r := f.region.cut([]pair{f.pair})
	if causes[0].kind != rewired || causes[0].a != f.a.Producer() || len(r.b.nodes) < 2 {
		return causes
	}
	inA, inB := r.inner(r.a, f.operands, heldBytes), r.inner(r.b, f.operands, 2*heldBytes)
	for _, a := range inA {
		if a.node == f.a.Producer() || !slices.ContainsFunc(r.b.nodes, func(n *ir.Node) bool { return twins.SameOperator(n, a.node) }) {
			continue
		}
		pieces := slices.DeleteFunc(slices.Clone(inB), func(b computed) bool { return !b.mayBePieceOf(a) })
		if lost := a.firstNotIn(pieces); lost >= 0 && len(pieces) > 0 {
			return []cause{a.loss(lost, pieces, inA)}
		}
	}
	return causes
}

// loss describes an element that none of the pieces holds. It blames the first piece from the same
// operator that is itself not to be found among the first side's values.
func (c computed) loss(position int, pieces, firstSide []computed) cause {
	lost := cause{kind: rewired, a: c.node, text: fmt.Sprintf("the second model nowhere computes its element %v, which is %s",
		elements.Index(position, c.Shape()), elements.Text(c.Tensor, position))}
	for _, piece := range pieces {
		holdsIt := func(whole computed) bool { return piece.mayBePieceOf(whole) && piece.firstNotIn([]computed{whole}) < 0 }
		if twins.SameOperator(c.node, piece.node) && !slices.ContainsFunc(firstSide, holdsIt) {
			if lost.b = piece.node; c.DType() != piece.DType() {
				lost.text = fmt.Sprintf("its result was %v, and is %v", c.DType(), piece.DType())
			}
			break
		}
	}
	return lost
}

// computed is the floating result of a node.
type computed struct {
	*tensor.Tensor
	node *ir.Node
}

// inner returns the floating results of a side's nodes, until they fill so many bytes or a node fails.
func (r *region) inner(side side, operands Feed, room int) (values []computed) {
	var watch []*ir.Value
	nodes, varies := map[*ir.Value]*ir.Node{}, eval.Varying(side.Graph)
	for i, n := range side.Nodes {
		if v := n.Output(0); v != nil && varies[v] {
			watch, nodes[v] = append(watch, v), side.nodes[i]
		}
	}
	observe := func(v *ir.Value, value tensor.Value) error {
		if t, ok := value.(*tensor.Tensor); ok && elements.Rounds(t.DType()) && t.Len() > 0 && t.Rank() > 0 {
			if room -= len(t.Bytes()); room < 0 {
				return errors.New("enough")
			}
			values = append(values, computed{t.Clone(), nodes[v]})
		}
		return nil
	}
	_, _ = r.runner.Watch(side.Graph, watch, observe)(operands)
	return values
}

func (c computed) mayBePieceOf(whole computed) bool {
	_, ok := elements.DifferingAxis(whole.Shape(), c.Shape())
	return ok && c.Len() <= whole.Len()
}

// firstNotIn samples the elements, and returns one that none of the others holds, or -1.
func (c computed) firstNotIn(others []computed) int {
	const samples = 97
	head := elements.Floats(c.Span(0, min(c.Len(), samples)))
	typical := elements.Median(head, elements.Positions(len(head)))
	for position := 0; position < c.Len(); position += c.Len()/samples | 1 {
		index := elements.Index(position, c.Shape())
		at := slices.IndexFunc(others, func(other computed) bool { return other.holds(c, index, typical) })
		if at < 0 {
			return position
		}
		others = slices.Concat(others[at:at+1], others[:at], others[at+1:]) // it is likely to hold the next too
	}
	return -1
}

// holds reports whether c has an element of other, anywhere along the one axis on which their shapes
// differ. Its neighbours on one side must match too, or any zero would do for any other.
func (c computed) holds(other computed, index []int, typical float64) bool {
	const steps, neighbours = 256, 2
	axis, _ := elements.DifferingAxis(c.Shape(), other.Shape())
	share := steps * min(c.DType().Epsilon(), other.DType().Epsilon(), tensor.Float32.Epsilon())
	own, theirs, at := c.line(index, axis), other.line(index, axis), index[axis]
	same := func(x, y float64) bool {
		return x == y || math.IsNaN(x) && math.IsNaN(y) || elements.Finite(x) && math.Abs(x-y) <= share*(math.Abs(x)+typical)
	}
	if len(own) == len(theirs) {
		return same(theirs[at], own[at])
	}
	more := min(neighbours, (min(len(own), len(theirs))-1)/2)
	for _, lo := range []int{at, at - more} {
		for k := 0; lo >= 0 && lo+more < len(theirs) && k+more < len(own); k++ {
			if slices.EqualFunc(theirs[lo:lo+more+1], own[k:k+more+1], same) {
				return true
			}
		}
	}
	return false
}

// line returns the elements along an axis through an index.
func (c computed) line(index []int, axis int) []float64 {
	shape, width, first := c.Shape(), c.DType().Width(), 0
	for k, size := range shape {
		if first *= size; k != axis {
			first += index[k]
		}
	}
	data, step := make([]byte, 0, shape[axis]*width), tensor.Count(shape[axis+1:])
	for i := range shape[axis] {
		data = append(data, c.Bytes()[(first+i*step)*width:][:width]...)
	}
	return elements.Floats(tensor.FromBytes(c.DType(), data, shape[axis]))
}
