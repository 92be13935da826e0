package proof

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// tile says that a term has the rows of a term of the source, less some at each end. Near an end that is not the
// source's own, an operator's padding spoils rows, so the tile is right only further in.
type tile struct {
	of *term
	ops.Fold
	symbol string // that the rows depend on, or ""
	rows   *curve

	// These count rows from each end of the whole: those that the tile lacks, and those that it lacks or has wrong.
	lacks, spoilt [2]*curve
}

func (t tile) length() *curve { return t.rows.minus(t.lacks[0]).minus(t.lacks[1]) }

// isRight reports whether no row of the tile is spoilt.
func (t tile) isRight() bool {
	return eitherIsZero(t.length(), t.spoilt[0].minus(t.lacks[0]).positive().plus(t.spoilt[1].minus(t.lacks[1]).positive()))
}

// tiling is what the prover keeps for tiles.
type tiling struct {
	curves
	scales map[string]*scale
	tiles  map[*term][]tile
	tried  map[*call]bool
	spelt  map[*term]bool // whose statistics have their definitions
	loops  map[foldOf]int
}

// scale has the curves of one symbol. They begin at the least size that the source may take: below it, one of
// the source's values would have a negative length.
type scale struct {
	own   *curve
	known map[ir.Dim]*curve
}

func (p *prover) tiling() *tiling {
	if p.tiled == nil {
		p.tiled = &tiling{
			curves{map[string]*curve{}, map[operation]*curve{}},
			map[string]*scale{}, map[*term][]tile{}, map[*call]bool{}, map[*term]bool{}, map[foldOf]int{},
		}
	}
	return p.tiled
}

func (p *prover) curveOf(d ir.Dim, symbol string) *curve {
	all := p.tiling()
	if all.scales[symbol] == nil {
		all.scales[symbol] = &scale{all.of([]int{p.leastSize(symbol)}, 1, 1), map[ir.Dim]*curve{}}
	}
	return all.curveOf(d, symbol, all.scales[symbol].own, all.scales[symbol].known)
}

func (p *prover) leastSize(symbol string) (least int) {
	if symbol == "" {
		return 0
	}
	own, known, seen := p.tiled.of([]int{0}, 1, 1), map[ir.Dim]*curve{}, map[ir.Dim]bool{}
	for _, n := range p.Source.Nodes {
		for _, v := range n.Outputs() {
			for _, d := range p.shapeOf(v) {
				if !seen[d] && !d.AtLeast(0) {
					length := p.tiled.curveOf(d, symbol, own, known)
					for length != nil && length.at(least) < 0 && least < longestCurve {
						least++
					}
				}
				seen[d] = true
			}
		}
	}
	return least
}

func (p *prover) shapeOf(v *ir.Value) ir.Shape {
	if t := p.of(v); t != nil {
		return t.Shape
	}
	return nil
}

// wholeTile returns a term of the source as a tile of itself.
func (p *prover) wholeTile(t *term, fold ops.Fold) (whole tile, ok bool) {
	zero := p.tiling().constant(0)
	whole = tile{of: t, Fold: fold, lacks: [2]*curve{zero, zero}, spoilt: [2]*curve{zero, zero}}
	if symbols := fold.Rows.Symbols(); len(symbols) == 1 {
		whole.symbol = symbols[0]
	}
	whole.rows = p.curveOf(fold.Rows, whole.symbol)
	return whole, whole.rows.atLeast(0)
}

// foldsOf returns the ways in which an axis may be rows: all of it, or each size that it is a product of.
func foldsOf(axis int, length ir.Dim) []ops.Fold {
	if len(length.Symbols()) < 2 {
		return []ops.Fold{ops.Plain(axis, length)}
	}
	const anySize = 1 << 16
	var folds []ops.Fold
	for _, symbol := range length.Symbols() {
		_, inner := length.Replace(func(name string) ir.Dim {
			if name == symbol {
				return ir.Const(anySize)
			}
			return ir.Symbol(name)
		}).Factored()
		if fold := (ops.Fold{Axis: axis, Outer: ir.Const(1), Rows: length.Div(inner), Inner: inner}); fold.Length().Same(length) {
			folds = append(folds, fold)
		}
	}
	return folds
}

// tilesOf returns the tiles that a term is, which are worked out only when another rule has failed.
func (p *prover) tilesOf(t *term) (tiles []tile) {
	if t = t.find(); t == nil {
		return nil
	}
	if t.by != nil && !t.source {
		p.deriveTiles(t.by)
		t = t.find()
	}
	for axis := 0; axis < len(t.Shape) && (t.source || t.constant); axis++ {
		for _, fold := range foldsOf(axis, t.Shape[axis]) {
			if whole, ok := p.wholeTile(t, fold); ok {
				tiles = append(tiles, whole)
			}
		}
	}
	tiles = append(tiles, p.tiling().tiles[t]...)
	for _, f := range t.forms {
		if shard, ok := p.asTile(f); ok && !slices.Contains(tiles, shard) {
			tiles = append(tiles, shard)
		}
	}
	for _, each := range tiles {
		p.spellStatistics(each.of)
	}
	return tiles
}

// asTile returns a form as a tile, if it is one fixed stretch of one axis. Windows take only tiles.
func (p *prover) asTile(f form) (shard tile, ok bool) {
	if f.partial != nil || len(f.at) != 1 || len(f.at[0].spans) != 1 || !f.at[0].spans.constant() {
		return shard, false
	}
	axis, stretch := f.at[0].axis, f.at[0].spans[0]
	if shard, ok = p.wholeTile(f.of, ops.Plain(axis, f.of.Shape[axis])); !ok || !shard.Rows.IsConst() {
		return shard, false
	}
	return p.within(shard, stretch.lo, stretch.hi, ir.Const(1))
}

// addTile records one, and that t is the whole if it is.
func (p *prover) addTile(t *term, found tile) {
	if t == nil || !found.length().atLeast(0) || !found.lacks[0].atLeast(0) || !found.lacks[1].atLeast(0) || found.spoilt[0] == nil || found.spoilt[1] == nil {
		return
	}
	if found.of = found.of.find(); found.lacks[0].isZero() && found.lacks[1].isZero() && found.isRight() {
		p.add(t, form{of: found.of})
	} else if known := p.tiled.tiles[t]; len(known) < mostForms && !slices.Contains(known, found) {
		p.tiled.tiles[t], t.tiled = append(known, found), true
		if len(known) == 0 && !t.source && !t.constant && !t.literal && len(t.Shape) == len(found.of.Shape) {
			// Inference makes up a symbol for each size that it cannot tell, and across the cut those are the source's.
			p.setFact(t, ops.Fact{Type: ir.Type{DType: t.DType, Shape: found.of.Shape.With(found.Axis, t.Shape[found.Axis])}})
		}
	}
}

// deriveTiles applies the rules of tiles to a call of the second graph.
func (p *prover) deriveTiles(c *call) {
	if p.replaying || c.invalid || c.nested || c.out(0) == nil || p.tiling().tried[c] || ops.Random(c.node) {
		return
	}
	p.tiled.tried[c] = true
	switch {
	case c.node.Is("Slice"):
		for _, x := range p.tilesOf(c.in(0)) {
			if trimmed, ok := p.trimmed(x, c); ok {
				p.addTile(c.out(0), trimmed)
			}
		}
	case c.node.Is("Concat"):
		p.joinTiles(c)
	case c.node.Is("Resize"):
		p.resample(c)
	}
	p.matchTiles(c)
	p.summarize(c)
}

// boundsOf returns those of a Slice that takes one stretch of one axis.
func boundsOf(c *call) (axis int, start, end ir.Dim, ok bool) {
	var lists [4][]ir.Dim
	for i, name := range []string{"starts", "ends", "axes", ""} {
		if lists[i], ok = ir.ShapeOf(ir.AttrOr[[]int](c.node, name, nil)...), true; c.in(i+1) != nil {
			lists[i], ok = sizesIn(c.in(i + 1))
		}
		if !ok || len(lists[i]) > 1 || i < 2 && len(lists[i]) == 0 {
			return 0, start, end, false
		}
	}
	if len(lists[2]) == 1 {
		axis, ok = lists[2][0].Int()
	}
	axis, exists := axisOf(c.in(0), axis)
	return axis, lists[0][0], lists[1][0], ok && exists && (len(lists[3]) == 0 || lists[3][0] == ir.Const(1))
}

// trimmed returns what a Slice leaves of a tile.
func (p *prover) trimmed(x tile, slice *call) (tile, bool) {
	axis, start, end, ok := boundsOf(slice)
	if !ok || axis != x.Axis || x.Interleaved() {
		return x, false
	}
	return p.within(x, start, end, x.Inner)
}

// within returns the rows of a tile between two positions, of which each row has so many.
func (p *prover) within(x tile, start, end, positions ir.Dim) (tile, bool) {
	length := x.length()
	row := func(bound ir.Dim) *curve {
		if bound.AtLeast(math.MaxInt32) {
			return length
		}
		if rows := bound.Div(positions); rows.Mul(positions).Same(bound) && p.curveOf(rows, x.symbol).atLeast(0) {
			return p.curveOf(rows, x.symbol).min(length)
		}
		return nil
	}
	first, last := row(start), row(end)
	x.lacks = [2]*curve{x.lacks[0].plus(first), x.lacks[1].plus(length.minus(last.max(first)))}
	x.spoilt = [2]*curve{x.spoilt[0].max(x.lacks[0]), x.spoilt[1].max(x.lacks[1])}
	return x, x.length() != nil
}

// joinTiles handles a Concat of right rows that follow each other. A piece that is empty may lie anywhere.
func (p *prover) joinTiles(c *call) {
	axis, ok := axisOf(c.in(0), ir.AttrOr(c.node, "axis", 1))
	for _, first := range p.tilesOf(c.in(0)) {
		if !ok || first.Axis != axis || first.Interleaved() {
			continue
		}
		var pieces []tile
		for i := range c.operands {
			tiles := p.tilesOf(c.in(i))
			if at := slices.IndexFunc(tiles, func(t tile) bool { return t.of == first.of && t.Fold == first.Fold && t.isRight() }); at >= 0 {
				pieces = append(pieces, tiles[at])
			}
		}
		for anchor := range pieces {
			if joined, ok := endToEnd(pieces, anchor); ok && len(pieces) == len(c.operands) {
				p.addTile(c.out(0), joined)
				break
			}
		}
	}
}

// endToEnd returns the tile that some pieces make, if they all lie as one of them says.
func endToEnd(pieces []tile, anchor int) (joined tile, ok bool) {
	joined, start := pieces[anchor], pieces[anchor].lacks[0]
	for _, piece := range pieces[:anchor] {
		start = start.minus(piece.length())
	}
	end := start
	for _, piece := range pieces {
		if gap := piece.lacks[0].minus(end); !eitherIsZero(piece.length(), gap.max(gap.times(-1))) {
			return joined, false
		}
		end = end.plus(piece.length())
	}
	joined.lacks = [2]*curve{start, joined.rows.minus(end)}
	joined.spoilt = joined.lacks
	return joined, true
}
