package compare

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// pinpoint looks inside a failed region whose sides are built differently, as a node and its pieces
// are, or a model and its float16 form. Without a find it returns the causes given.
func (p *probes) pinpoint(f *failure, causes []cause) []cause {
	r := f.region.within([]pair{f.pair})
	if causes[0].kind != rewired || causes[0].a != f.a.Producer() || len(r.b.nodes) < 2 {
		return causes
	}
	const held = 128 << 20
	operands := f.operandsFor(r)
	inA, inB := p.inner(r.a, operands, held), p.inner(r.b, operands, 2*held)
	for _, a := range inA {
		if a.node == f.a.Producer() || !slices.ContainsFunc(r.b.nodes, func(n *ir.Node) bool { return sameOperator(n, a.node) }) {
			continue
		}
		pieces := slices.DeleteFunc(slices.Clone(inB), func(b computed) bool { return !b.mayBePieceOf(a) })
		lost := a.firstNotIn(pieces)
		if lost < 0 || len(pieces) == 0 {
			continue
		}
		c := cause{kind: rewired, a: a.node, text: fmt.Sprintf("the second model nowhere computes its element %v, which is %s",
			coordinates(lost, a.Shape()), element(a.Tensor, lost))}
		for _, b := range pieces {
			if c.b == nil && sameOperator(a.node, b.node) && !slices.ContainsFunc(inA, func(other computed) bool { return b.mayBePieceOf(other) && b.firstNotIn([]computed{other}) < 0 }) {
				if c.b = b.node; a.DType() != b.DType() {
					c.text = fmt.Sprintf("its result was %v, and is %v", a.DType(), b.DType())
				}
			}
		}
		return []cause{c}
	}
	return causes
}

// computed is the floating result of a node.
type computed struct {
	*tensor.Tensor
	node *ir.Node
}

// inner returns the floating results of a part's nodes, until they fill so many bytes or a node fails.
func (p *probes) inner(side part, operands []tensor.Value, room int) (values []computed) {
	var watch []*ir.Value
	nodes, varies := map[*ir.Value]*ir.Node{}, varying(side.Graph)
	for i, n := range side.Nodes {
		if v := n.Output(0); v != nil && varies[v] {
			watch, nodes[v] = append(watch, v), side.nodes[i]
		}
	}
	observe := func(v *ir.Value, value tensor.Value) error {
		if t, ok := value.(*tensor.Tensor); ok && rounds(t.DType()) && t.Len() > 0 && t.Rank() > 0 {
			if room -= len(t.Bytes()); room < 0 {
				return errors.New("enough")
			}
			values = append(values, computed{t.Clone(), nodes[v]})
		}
		return nil
	}
	if program, err := runtime.Compile(side.Graph, runtime.Options{Threads: p.pool.Threads(), Watch: watch, Observe: observe}); err == nil {
		_, _ = program.Run(p.ctx, feedOf(side.Graph, operands))
	}
	return values
}

func (c computed) mayBePieceOf(whole computed) bool {
	_, ok := differingAxis(whole.Shape(), c.Shape())
	return ok && c.Len() <= whole.Len()
}

// firstNotIn samples the elements, and returns one that none of the others holds, or -1.
func (c computed) firstNotIn(others []computed) int {
	const samples = 97
	head := numbers(c.Span(0, min(c.Len(), samples)))
	typical := gap{places: count(len(head))}.typical(head)
	for position := 0; position < c.Len(); position += c.Len()/samples | 1 {
		index := coordinates(position, c.Shape())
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
	axis, _ := differingAxis(c.Shape(), other.Shape())
	share := steps * min(c.DType().Epsilon(), other.DType().Epsilon(), tensor.Float32.Epsilon())
	own, theirs, at := c.line(index, axis), other.line(index, axis), index[axis]
	same := func(x, y float64) bool {
		return x == y || math.IsNaN(x) && math.IsNaN(y) || finite(x) && math.Abs(x-y) <= share*(math.Abs(x)+typical)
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
	return numbers(tensor.FromBytes(c.DType(), data, shape[axis]))
}
