package proof

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// normalize gives the results of a new call the terms that any other way to compute them has.
func (p *prover) normalize(c *call) {
	safe := !slices.ContainsFunc(c.operands, func(t *term) bool { return !t.find().safe() })
	for _, t := range c.results {
		if t == nil {
			continue
		}
		if safe && (t.Value != nil || t.Elems != nil && !slices.Contains(t.Elems, ir.Unknown)) {
			t.same = p.literal(t.Fact)
		}
	}
	t, x := c.results[0], c.in(0)
	if c.node.Is("Slice", "Split") {
		for i, at := range p.selections(c) {
			if t := c.results[i]; t.same == nil && len(at) == 0 {
				t.same = x
			} else if t.same == nil {
				p.share(t, fmt.Sprint("slice ", x.id, at))
			}
		}
	}
	if t == nil || t.same != nil {
		return
	}
	switch {
	case reshapes(c.node) && t.Shape != nil && c.in(1).safe():
		p.normalReshape(t, x)
	case c.node.Is("Transpose") && x.Shape != nil:
		p.normalTranspose(t, x)
	case c.node.Is("Cast") && x.DType == t.DType && t.DType != tensor.Undefined:
		t.same = x
	case c.node.Is("Cast") && x.madeBy("Cast") != nil && x.by.in(0).DType == t.DType && widens(t.DType, x.DType):
		t.same = x.by.in(0)
	case c.node.Is("Mul", "Div") && isOne(c.in(1)):
		t.same = x
	case c.node.Is("Mul") && isOne(x):
		t.same = c.in(1)
	case c.node.Is("Dropout") && !ops.Random(c.node):
		t.same = x
	}
}

func isOne(t *term) bool {
	return t != nil && t.Value != nil && t.Value.Rank() == 0 && t.DType.IsFloat() && tensor.Values[float64](t.Value)[0] == 1
}

// share lets t be the earlier term that has its key, if that is in force.
func (p *prover) share(t *term, key string) {
	for _, known := range p.normal[key] {
		if known.by.guard.holdsAt(p.guard) {
			t.same = known.find()
			return
		}
	}
	p.normal[key] = append(p.normal[key], t)
}

// widens reports whether to has every number of the floating type from, and more.
func widens(from, to tensor.DType) bool {
	half := from == tensor.Float16 || from == tensor.BFloat16
	return half && to == tensor.Float32 || (half || from == tensor.Float32) && to == tensor.Float64
}

// reshapes reports whether a node keeps the elements and their order.
func reshapes(n *ir.Node) bool { return n.Is("Reshape", "Flatten", "Squeeze", "Unsqueeze") }

// normalReshape knows a reshaped value by its shape, and by what the chain of reshapes began with.
func (p *prover) normalReshape(t, x *term) {
	for x.by != nil && reshapes(x.by.node) && x.Shape != nil && x.by.in(0).Shape != nil &&
		(x.source || x.by.in(1).safe() && x.Shape.Count().Same(x.by.in(0).Shape.Count())) {
		x = x.by.in(0)
	}
	if sameShape(x.Shape, t.Shape) {
		t.same = x
		return
	}
	p.share(t, fmt.Sprint("reshape ", x.id, " ", spell(t.Shape)))
}

func (p *prover) normalTranspose(t, x *term) {
	perm := slices.Clone(ops.Permutation(t.by.node, len(x.Shape)))
	for x.madeBy("Transpose") != nil && x.by.in(0).Shape != nil && !x.by.invalid {
		inner := ops.Permutation(x.by.node, len(perm))
		for i, axis := range perm {
			perm[i] = inner[axis]
		}
		x = x.by.in(0)
	}
	if slices.IsSorted(perm) {
		t.same = x
		return
	}
	p.share(t, fmt.Sprint("transpose ", x.id, perm))
}

// sizesIn returns the content of a literal of integers.
func sizesIn(t *term) (sizes []ir.Dim, ok bool) {
	if t == nil || !t.literal || !t.DType.IsInt() {
		return nil, false
	}
	return slices.Clone(t.Dims()), true
}
