package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
)

const (
	tileRows  = 6
	cacheLine = 64
)

func (g *generator) products() {
	g.set("Lanes", g.lanes)
	g.set("TileVectors", g.tileVectors)
	g.tiles("Tiles", (*tile).multiplyFloats)
	for i := range tileRows {
		g.routine(fmt.Sprintf("PackingTiles[%d]", i), "(t *Tile)", func() {
			t := &tile{generator: g, args: g.integer("t"), rows: i + 1, vectors: g.tileVectors, packs: true}
			t.multiplyFloats()
		})
		g.routine(fmt.Sprintf("DoubleTiles[%d]", i), "(t *Tile)", func() {
			t := &tile{generator: g, args: g.integer("t"), rows: i + 1, vectors: g.tileVectors, double: true}
			t.start()
			t.accumulate(func(sum, a, b vector) { g.VFMADD231PD(b, a, sum) })
			t.spill()
		})
	}
	g.routine("Pack", "(dst, src []float32, rows, cols, srcStride, panelStride int)", g.pack)
	g.routine("Dots", "(dst, x, rows []float32, stride int)", g.dots)
}

func (g *generator) tiles(table string, body func(*tile)) {
	g.set(table, fmt.Sprintf("make([]func(*Tile), %d)", tileRows*g.tileVectors))
	for i := range tileRows * g.tileVectors {
		g.routine(fmt.Sprintf("%s[%d]", table, i), "(t *Tile)", func() {
			body(&tile{generator: g, args: g.integer("t"), rows: i/g.tileVectors + 1, vectors: i%g.tileVectors + 1})
		})
	}
}

// A tile emits the routine for one size of simd.Tile.
type tile struct {
	*generator
	rows, vectors int
	double        bool
	packs         bool
	repeats       bool // as Tile.More asks
	streams       bool // it waits for memory, and reads far more than Tile.Prefetch fetches
	args          scalar
	sums          [tileRows][]vector

	a                     []scalar // a pointer into A for every three rows
	aRow, aStep, b, bStep scalar
	panel, lookahead      scalar // nil unless the tile packs B
	nextB                 scalar // nil unless it takes two panels at once
}

func (t *tile) field(name string) Mem { return field(t.args, "Tile_"+name) }

// start zeroes the sums and loads the pointers.
func (t *tile) start() {
	for i := range t.rows {
		for range t.vectors {
			t.sums[i] = append(t.sums[i], t.zero())
		}
	}
	t.a, t.aRow, t.aStep = []scalar{t.move(t.field("A"))}, t.move(t.field("ARow")), t.move(t.field("AStep"))
	t.b, t.bStep = t.move(t.field("B")), t.move(t.field("BStep"))
	if t.vectors > t.tileVectors {
		t.nextB = t.move(t.field("NextB"))
	}
	if t.packs {
		t.panel, t.lookahead = t.move(t.field("Panel")), t.move(t.field("Lookahead"))
	}
	if t.rows > 3 {
		lower := t.GP64()
		t.LEAQ(Mem{Base: t.a[0], Index: t.aRow, Scale: 2}, lower)
		t.ADDQ(t.aRow, lower)
		t.a = append(t.a, lower)
	}
}

// step emits one k.
func (t *tile) step(multiplyAdd func(sum, a, b vector)) {
	b := make([]vector, t.vectors)
	for j := range b {
		from := Mem{Base: t.b, Disp: j % t.tileVectors * t.bytes()}
		if j >= t.tileVectors {
			from = from.Idx(t.nextB, 1)
		}
		b[j] = t.load(from, nil)
	}
	if t.packs {
		t.packRow(b)
	} else if t.streams {
		t.prefetchRow(t.b)
	}
	for i := range t.rows {
		from, a := t.inRow(i, 0), t.vector()
		if t.double {
			t.VBROADCASTSD(from, a)
		} else {
			t.VBROADCASTSS(from, a)
		}
		for j, sum := range t.sums[i] {
			multiplyAdd(sum, a, b[j])
		}
	}
	for _, a := range t.a {
		t.ADDQ(t.aStep, a)
	}
	t.ADDQ(t.bStep, t.b)
}

// inRow returns an address in a row of A, so many bytes on.
func (t *tile) inRow(i, bytes int) Mem {
	at := Mem{Base: t.a[i/3], Disp: bytes}
	if i%3 > 0 {
		return at.Idx(t.aRow, uint8(i%3))
	}
	return at
}

func (t *tile) packRow(b []vector) {
	for j, v := range b {
		at := j * t.bytes()
		if at%cacheLine == 0 {
			t.PREFETCHT1(Mem{Base: t.b, Index: t.lookahead, Scale: 1, Disp: at})
		}
		t.store(Mem{Base: t.panel, Disp: at}, v, nil)
	}
	t.ADDQ(U32(len(b)*t.bytes()), t.panel)
}

// overMatrix visits each sum with its place in the matrix that two fields describe.
func (t *tile) overMatrix(first, stride string, visit func(sum vector, at Mem, j int)) {
	row := t.firstColumn(first)
	for i := range t.rows {
		if i > 0 {
			t.ADDQ(t.field(stride), row)
		}
		for j, sum := range t.sums[i] {
			visit(sum, Mem{Base: row, Disp: j * t.bytes()}, j)
		}
	}
}

// firstColumn loads a pointer to something that is laid out like C.
func (t *tile) firstColumn(name string) scalar {
	first := t.move(t.field(name))
	if t.repeats {
		t.ADDQ(t.field("across"), first)
	}
	return first
}

func (t *tile) resume() {
	t.overMatrix("Partial", "PartialRow", func(sum vector, at Mem, _ int) { t.VMOVUPS(at, sum) })
}

func (t *tile) spill() {
	t.overMatrix("Partial", "PartialRow", func(sum vector, at Mem, _ int) { t.store(at, sum, nil) })
}

func (t *tile) ifSet(flag string, body func()) {
	t.CMPB(t.field(flag), U8(0))
	t.unless(t.JEQ, body)
}

func (t *tile) ifPresent(pointer string, body func()) {
	t.CMPQ(t.field(pointer), U8(0))
	t.unless(t.JEQ, body)
}

func (t *tile) multiplyFloats() {
	if t.repeats = t.vectors == t.tileVectors; !t.repeats {
		t.multiplyPanel()
		return
	}
	panel, done := t.newLabel("panel"), t.newLabel("done")
	t.Label(string(panel))
	// So few rows wait for memory, which delivers more to two streams than to one.
	if t.rows <= 2 && !t.packs {
		t.ifPresent("More", func() {
			pair := &tile{generator: t.generator, args: t.args, rows: t.rows, vectors: 2 * t.vectors, repeats: true}
			pair.multiplyPanel()
			t.moveOn()
			t.JMP(done)
		})
	}
	t.multiplyPanel()
	t.Label(string(done))
	t.ifPresent("More", func() {
		t.moveOn()
		t.JMP(panel)
	})
	t.MOVQ(U32(0), t.field("across"))
}

// moveOn turns to the next panel, and does what Tile.CheckPrefetch does.
func (t *tile) moveOn() {
	t.DECQ(t.field("More"))
	t.ADDQ(U32(t.vectors*t.bytes()), t.field("across"))
	t.ADDQ(t.move(t.field("NextB")), t.field("B"))
	if t.packs {
		t.ADDQ(t.move(t.field("NextPanel")), t.field("Panel"))
	}
	t.CMPQ(t.move(t.field("ahead")), t.field("aheadLimit"))
	t.unless(t.JCS, func() {
		t.MOVQ(t.args, t.field("ahead"))
		t.MOVQ(U32(0), t.field("aheadStep"))
		t.MOVQ(I32(-1), t.field("aheadEnd"))
		t.MOVQ(I32(-1), t.field("aheadLimit"))
	})
}

func (t *tile) multiplyPanel() {
	t.start()
	t.ifSet("Resume", t.resume)
	t.accumulate(func(sum, a, b vector) { t.addProduct(sum, a, b) })
	t.CMPB(t.field("Finish"), U8(0))
	t.either(t.JEQ, t.spill, func() {
		masks := t.columnMasks()
		t.epilogue(masks)
		t.output(masks)
	})
}

// accumulate emits the loop over k.
func (t *tile) accumulate(multiplyAdd func(sum, a, b vector)) {
	step := func() { t.step(multiplyAdd) }
	k, ahead, end := t.move(t.field("K")), t.move(t.field("ahead")), t.move(t.field("aheadEnd"))
	t.while(k, 4, func() {
		t.PREFETCHT1(Mem{Base: ahead})
		step()
		step()
		t.PREFETCHT1(Mem{Base: ahead, Disp: cacheLine})
		step()
		step()
		t.advancePrefetch(ahead, end)
	})
	t.MOVQ(ahead, t.field("ahead"))
	t.MOVQ(end, t.field("aheadEnd"))
	t.while(k, 1, step)
}

// advancePrefetch has no branch, since one at the end of each row would often be mispredicted.
func (t *tile) advancePrefetch(ahead, end scalar) {
	t.ADDQ(t.field("aheadStep"), ahead)
	nextEnd := t.move(end)
	t.ADDQ(t.field("aheadStride"), nextEnd)
	nextRow := t.move(nextEnd)
	t.SUBQ(t.field("aheadWidth"), nextRow)
	t.CMPQ(ahead, end)
	t.CMOVQCC(nextRow, ahead)
	t.CMOVQCC(nextEnd, end)
}

// columnMasks returns the lanes of each vector that lie in C.
func (t *tile) columnMasks() []mask {
	masks := make([]mask, t.vectors)
	if t.nextB != nil { // both panels are whole
		return masks
	}
	last := t.move(t.field("Cols"))
	t.SUBQ(U32((t.vectors-1)*t.lanes), last)
	masks[t.vectors-1] = t.firstLanes(last)
	return masks
}

func (t *tile) epilogue(masks []mask) {
	update := func(instruction func(...Op), operand vector, sums ...[]vector) {
		for _, row := range sums {
			for _, sum := range row {
				instruction(sum, operand, sum)
			}
		}
	}
	update(t.VMULPS, t.broadcast(t.field("Alpha")), t.sums[:]...)
	t.ifPresent("ColBias", func() {
		bias := t.firstColumn("ColBias")
		for j := range t.vectors {
			v := t.load(Mem{Base: bias, Disp: j * t.bytes()}, masks[j])
			for i := range t.rows {
				t.VADDPS(v, t.sums[i][j], t.sums[i][j])
			}
		}
	})
	t.ifPresent("RowBias", func() {
		bias := t.move(t.field("RowBias"))
		for i := range t.rows {
			update(t.VADDPS, t.broadcast(Mem{Base: bias, Disp: 4 * i}), t.sums[i])
		}
	})
	t.ifPresent("Residual", func() {
		t.overMatrix("Residual", "ResidualRow", func(sum vector, at Mem, j int) { t.VADDPS(t.load(at, masks[j]), sum, sum) })
	})
	t.ifSet("Clamp", func() {
		update(t.VMAXPS, t.broadcast(t.field("Lo")), t.sums[:]...)
		update(t.VMINPS, t.broadcast(t.field("Hi")), t.sums[:]...)
	})
}

func (t *tile) output(masks []mask) {
	t.storing(t.field("Cols"), min(t.vectors, t.tileVectors)*t.lanes, func(partial bool) {
		lanes := make([]mask, t.vectors)
		if partial {
			lanes = masks
		}
		t.overMatrix("C", "CRow", func(sum vector, at Mem, j int) { t.store(at, sum, lanes[j]) })
	})
}

func (g *generator) pack() {
	dst, src, cols := g.base("dst"), g.base("src"), g.integer("cols")
	srcStride, panelStride, width := g.stride("srcStride"), g.stride("panelStride"), g.tileVectors*g.lanes
	g.while(g.integer("rows"), 1, func() {
		to, from, left := g.move(dst), g.move(src), g.move(cols)
		g.while(left, width, func() {
			for j := range g.tileVectors {
				g.store(Mem{Base: to, Disp: j * g.bytes()}, g.load(Mem{Base: from, Disp: j * g.bytes()}, nil), nil)
			}
			g.ADDQ(U32(4*width), from)
			g.ADDQ(panelStride, to)
		})
		g.each(left, 1, func(c cursor) { g.store(g.at(c, to), g.read(c, from), nil) })
		g.ADDQ(srcStride, src)
		g.ADDQ(U32(4*width), dst)
	})
}

// dots takes four rows at a time, and then each of the others as four alike, so that all are summed in one order.
func (g *generator) dots() {
	const together = 4
	dst, x, rows, left := g.base("dst"), g.base("x"), g.base("rows"), g.length("dst")
	group := func(stride scalar, count int, store func(sums vector)) {
		g.while(left, count, func() {
			from, sums := []scalar{rows}, []vector{g.zero()}
			for range together - 1 {
				next := g.move(from[len(from)-1])
				g.ADDQ(stride, next)
				from, sums = append(from, next), append(sums, g.zero())
			}
			g.each(g.length("x"), 1, func(c cursor) {
				v := g.read(c, x)
				for i, row := range from {
					ahead := g.at(c, row)
					ahead.Disp += streamAhead
					g.PREFETCHT0(ahead)
					g.addProduct(sums[i], v, g.read(c, row))
				}
			})
			pair := func(low, high func(...Op), a, b vector) vector { return g.add(g.apply(low, a, b), g.apply(high, a, b)) }
			all := pair(g.VUNPCKLPD, g.VUNPCKHPD, pair(g.VUNPCKLPS, g.VUNPCKHPS, sums[0], sums[1]), pair(g.VUNPCKLPS, g.VUNPCKHPS, sums[2], sums[3]))
			store(g.acrossQuarters(all, g.add))
			g.ADDQ(U8(4*count), dst)
			g.LEAQ(Mem{Base: rows, Index: g.stride("stride"), Scale: uint8(count)}, rows)
		})
	}
	group(g.stride("stride"), together, func(sums vector) { g.VMOVUPS(sums.AsX(), Mem{Base: dst}) })
	group(g.move(U32(0)), 1, func(sums vector) { g.VMOVSS(sums.AsX(), Mem{Base: dst}) })
}
