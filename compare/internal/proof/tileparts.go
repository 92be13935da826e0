package proof

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// matchTiles looks for the calls of the source that b does on tiles.
func (p *prover) matchTiles(b *call) {
	for _, operands := range orders(b) {
		for i, t := range operands {
			if t = t.find(); t == nil || t.source || t.literal {
				continue
			}
			for _, x := range p.tilesOf(t) {
				for _, a := range x.of.users {
					if a.in(i) == x.of && p.mayBePart(b, a) {
						p.matchOperand(b, operands, a, i, x)
					}
				}
			}
		}
	}
}

func (p *prover) mayBePart(b, a *call) bool {
	return a != b && !a.nested && !a.invalid && related(a.node, b.node) && a.guard.holdsAt(p.guard) && len(a.results) == len(b.results) && a.out(0) != nil
}

// matchOperand tries the loops of a that run along an operand, of which b has the tile x.
func (p *prover) matchOperand(b *call, operands []*term, a *call, i int, x tile) {
	for _, f := range p.facts.TileFactors(a.node) {
		y, ok := x, f.Combine == ops.Independent
		switch {
		case f.Regroups && i == 0:
			fold, w, regroups := x.Regrouped(x.of.Shape, a.out(0).Shape)
			f.In, f.Out = slices.Clone(f.In), []ops.Along{{Axis: fold.Axis, Outer: 1}}
			if f.In[0] = (ops.Along{Axis: x.Axis, Outer: 1}); !regroups {
				continue
			}
			y, ok = p.through(x, w, fold)
		case f.Regroups || !f.In[i].Cuts() || f.In[i].Axis != x.Axis || f.Window != nil && (i > 0 || !x.IsPlain()):
			continue
		case f.Window != nil:
			y, ok = p.through(x, *f.Window, ops.Plain(x.Axis, f.Steps))
		}
		if ok {
			p.isTilePart(b, operands, a, f, y)
		}
	}
}

// through returns the tile that an operator with a window makes of x.
func (p *prover) through(x tile, w ops.Window, fold ops.Fold) (y tile, ok bool) {
	y = tile{Fold: fold, symbol: x.symbol, rows: p.curveOf(fold.Rows, x.symbol)}
	// A row is right if its window lies among right rows, or goes past an end that is the source's own.
	first := x.spoilt[0].times(w.Up).add(w.Before + w.Down - 1).over(w.Down)
	end := x.rows.minus(x.spoilt[1]).times(w.Up).add(w.Down - 1 - w.After).over(w.Down)
	for side, spoilt := range [2]*curve{first, y.rows.minus(end)} {
		if y.lacks[side] = x.lacks[side].times(w.Up).over(w.Down); !y.lacks[side].times(w.Down).minus(x.lacks[side].times(w.Up)).isZero() {
			return y, false
		}
		y.spoilt[side] = spoilt.max(y.lacks[side]).unlessZero(x.spoilt[side])
	}
	// Unless it is the whole, the tile must have what the padding reads, and be long enough for the operator to take it.
	right, lacking := x.rows.minus(x.spoilt[0]).minus(x.spoilt[1]), x.spoilt[0].plus(x.spoilt[1])
	short := y.length().times(-1).add(1).positive()
	if w.Least > 0 {
		short = short.plus(right.times(-1).add(w.Least).positive())
	}
	return y, eitherIsZero(short, lacking) && y.spoilt[0].minus(y.lacks[0]).atLeast(0) && y.spoilt[1].minus(y.lacks[1]).atLeast(0)
}

// isTilePart reports whether b does a loop of a on the rows that like has of the result, and records that. The caller
// has seen to the first operand of a window or a Reshape.
func (p *prover) isTilePart(b *call, operands []*term, a *call, f ops.Factor, like tile) bool {
	results := make([]tile, len(a.results))
	for i := range results {
		var ok bool
		if a.out(i) == nil {
			continue
		} else if results[i], ok = p.tileLike(a.out(i), f.Out[i], like); !ok {
			return false
		}
	}
	part, ok := p.tilePart(b, a, f, results[0], ops.Tile{})
	if !ok {
		return false
	}
	spoilt, operands := like.spoilt, padded(operands, max(len(operands), len(part.Inputs)))
	for i, t := range operands {
		var wanted *term
		if i < len(part.Inputs) {
			wanted = p.of(part.Inputs[i])
		}
		switch t = t.find(); {
		case i == 0 && (f.Window != nil || f.Regroups):
		case wanted != nil && wanted == a.in(i) && f.In[i].Cuts():
			own, ok := p.tileLike(wanted, f.In[i], like)
			if ok {
				own, ok = p.isTile(t, own)
			}
			if !ok {
				return false
			}
			spoilt = [2]*curve{spoilt[0].max(own.spoilt[0]), spoilt[1].max(own.spoilt[1])}
		case !p.mayBe(t, wanted, nil) || t != nil && !p.is(t, wanted, nil):
			return false
		}
	}
	for i, result := range results {
		if result.spoilt = spoilt; result.of != nil {
			p.addTile(b.out(i), result)
		}
	}
	return true
}

// tileLike returns the tile of a term that lacks what another does. It is not empty unless the term is, so
// an operand of one row, which may broadcast, is whole.
func (p *prover) tileLike(t *term, along ops.Along, like tile) (own tile, ok bool) {
	if !along.Cuts() || along.Axis >= len(t.Shape) {
		return own, false
	}
	own, own.of, own.Axis = like, t, along.Axis
	if length := t.Shape[along.Axis]; like.IsPlain() {
		own.Rows, own.rows = length, p.curveOf(length, like.symbol)
	} else if !like.Length().Same(length) {
		return own, false
	}
	own.spoilt = own.lacks
	return own, own.length().minus(own.rows.min(p.tiled.constant(1))).atLeast(0)
}

// tilePart returns the part that a's record makes for a tile of its result. ok is false if b has other attributes.
func (p *prover) tilePart(b, a *call, f ops.Factor, result tile, spelled ops.Tile) (part *ops.Part, ok bool) {
	steps, isConstant := result.length().int()
	length := ir.Const(steps).Mul(result.Outer).Mul(result.Inner)
	if !isConstant && f.Spelled != nil { // b has it among its sizes, in whatever words
		sizes, _ := sizesIn(b.in(f.Spelled[0]))
		positions := result.Outer.Mul(result.Inner)
		at := slices.IndexFunc(sizes, func(d ir.Dim) bool {
			return d.Div(positions).Mul(positions).Same(d) && p.curveOf(d.Div(positions), result.symbol) == result.length()
		})
		if at < 0 {
			return nil, false
		}
		length = sizes[at]
	}
	spelled.Shape, spelled.Sizes = result.of.Shape.With(result.Axis, length), p.spellSizes
	defer func(was bool) { p.replaying = was }(p.replaying)
	part, p.replaying = p.partOf(a, loop{Factor: f}, steps), true
	part.Tile = &spelled
	p.facts.Adapt(a.node, part)
	return part, p.operatorOf(part.Node, a.node.Outputs()) == b.operator && sameMeaning(a.node, b.node)
}

// spellSizes returns a list of them.
func (p *prover) spellSizes(sizes ...ir.Dim) *ir.Value {
	return p.literal(ops.FactOfSizes(sizes)).value
}

// isTile reports whether t is a tile that lacks what wanted does, and returns that. Where t does not say so, it works
// backwards: a tile of an Expand looks the same wherever it lies.
func (p *prover) isTile(t *term, wanted tile) (tile, bool) {
	const deepest = 32
	find := func() (tile, bool) {
		tiles := p.tilesOf(t)
		at := slices.IndexFunc(tiles, func(x tile) bool {
			return x.of == wanted.of && x.Fold == wanted.Fold && x.lacks == wanted.lacks && x.symbol == wanted.symbol
		})
		if at < 0 {
			return wanted, false
		}
		return tiles[at], true
	}
	if found, ok := find(); ok || t == nil {
		return found, ok
	}
	front, fixedFront := wanted.lacks[0].int()
	length, fixedLength := wanted.length().int()
	if fixedFront && fixedLength && wanted.IsPlain() && p.is(t, wanted.of, selection{}.with(wanted.Axis, between(front, front+length), wanted.Rows)) {
		return wanted, true
	}
	b, a := t.by, wanted.of.by
	if b == nil || a == nil || b.invalid || t.output != wanted.of.output || !p.mayBePart(b, a) || p.backwards >= deepest {
		return wanted, false
	}
	p.backwards++
	defer func() { p.backwards-- }()
	for _, f := range p.facts.TileFactors(a.node) {
		if f.Regroups {
			p.regroupBackwards(b, a, wanted)
		} else if along := f.Out[t.output]; !f.TilesOnly && f.Combine == ops.Independent && along.Cuts() && along.Axis == wanted.Axis &&
			slices.ContainsFunc(orders(b), func(operands []*term) bool { return p.isTilePart(b, operands, a, f, wanted) }) {
			break
		}
	}
	return find()
}

// regroupBackwards looks for the tile of its operand that b, a Reshape, would need to make the wanted one. The
// rule that goes forwards then decides.
func (p *prover) regroupBackwards(b, a *call, wanted tile) {
	fold, w, ok := wanted.Regrouped(wanted.of.Shape, a.in(0).Shape)
	if !ok {
		return
	}
	wanted.spoilt = wanted.lacks
	if wanted, ok = p.through(wanted, w, fold); !ok {
		return
	}
	wanted.of = a.in(0)
	if x, ok := p.isTile(b.in(0), wanted); ok {
		p.matchOperand(b, b.operands, a, 0, x)
	}
}

// resample tries b as the last node of a tile that picks its rows from the whole of an operand. The record
// spells that from the tile's bounds, which are those of a Slice on the way.
func (p *prover) resample(b *call) {
	x, slice := b.in(0), sliceBehind(p.kept[b.name], 12)
	for x != nil && !x.source && x.madeBy("Add", "Mul", "Gather") != nil {
		x = x.by.in(0)
	}
	if x == nil || x == b.in(0) || !x.source || slice == nil || len(slice.Inputs()) != 3 {
		return
	}
	starts, _ := sizesIn(p.of(slice.Input(1)))
	ends, _ := sizesIn(p.of(slice.Input(2)))
	for _, a := range x.users {
		if !p.mayBePart(b, a) || len(starts) != 1 || len(ends) != 1 {
			continue
		}
		for _, f := range p.facts.TileFactors(a.node) {
			whole, ok := p.wholeTile(a.out(0), ops.Plain(f.Out[0].Axis, f.Steps))
			if !ok || f.In[0].Cuts() {
				continue
			}
			y, ok := p.within(whole, starts[0], ends[0], ir.Const(1))
			if !ok || !y.length().minus(y.rows.min(p.tiled.constant(1))).atLeast(0) {
				continue
			}
			part, ok := p.tilePart(b, a, f, y, ops.Tile{Start: starts[0], End: ends[0]})
			if ok && slices.EqualFunc(padded(b.operands, len(part.Inputs)), part.Inputs, func(t *term, v *ir.Value) bool { return t.find() == p.of(v) }) {
				y.spoilt = y.lacks
				p.addTile(b.out(0), y)
			}
		}
	}
}

// sliceBehind returns the Slice that the indices of the first Gather behind a node come from, or nil.
func sliceBehind(n *ir.Node, depth int) *ir.Node {
	switch {
	case n == nil || depth == 0:
		return nil
	case n.Is("Slice"):
		return n
	case n.Is("Gather"):
		return sliceBehind(n.Input(1).Producer(), depth-1)
	}
	return sliceBehind(n.Input(0).Producer(), depth-1)
}
