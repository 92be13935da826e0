package op

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Part is one piece of a node that is being cut along a factor.
type Part struct {
	Builder *ir.Builder
	Node    *ir.Node    // a copy of the whole node, in no graph yet
	Inputs  []*ir.Value // the pieces that it will read
	Factor  Factor
	Steps   int // how many of the factor's steps are this part's
	First   int // the first of them, where they are one stretch
	Tile    *Tile

	// Then, which Adapt may set, makes the part's first result from the operator's.
	Then func(*ir.Value) *ir.Value

	Whole *Inference
}

// Share returns the part's share of an amount that grows with the loop.
func (p *Part) Share(amount int) int { return amount / p.Factor.Size * p.Steps }

// SetTarget puts the part's size into an input that spells out the shape of the first output.
func (p *Part) SetTarget(input int) {
	if p.Tile != nil {
		p.Inputs[input] = p.Tile.Sizes(p.Tile.Shape...)
		return
	}
	out, b := p.Whole.Out[0].Shape, p.Builder
	target, axis := p.Whole.Dims(input), p.Factor.Out[0].Axis
	at, length := axis-len(out)+len(target), p.Share(Size(out[axis]))
	if at < 0 {
		return
	}
	if sizes, ok := target.With(at, ir.Const(length)).Ints(); ok {
		p.Inputs[input] = b.Ints(sizes...)
		return
	}
	pieces := []*ir.Value{b.Ints(length)}
	if at > 0 {
		pieces = slices.Insert(pieces, 0, b.Slice(p.Inputs[input], 0, 0, at))
	}
	if at+1 < len(target) {
		pieces = append(pieces, b.Slice(p.Inputs[input], 0, at+1, len(target)))
	}
	p.Inputs[input] = b.Concat(0, pieces...)
}

// SetList gives the part integers that are an attribute before the opset since, and an input from
// then on.
func (p *Part) SetList(name string, input, since int, values ...int) {
	if p.Node.Opset < since {
		p.Node.SetAttr(name, values)
		return
	}
	p.Inputs = append(p.Inputs, make([]*ir.Value, max(input+1-len(p.Inputs), 0))...)
	p.Inputs[input] = p.Builder.Ints(values...)
}
