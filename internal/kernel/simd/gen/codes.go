package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
)

// codes emits the routines for weights of a few bits, but for their tiles.
func (g *generator) codes() {
	for _, bits := range []int{2, 4, 8} {
		g.routine(fmt.Sprintf("DecodeCodes[%d]", bits), "(dst []float32, words []uint32, scales, zeros []float32)", func() { g.decodeCodes(bits) })
	}
	g.routine("RoundBlocks", "(dst []byte, x, rest []float32, block int, middle int32, order *[16]int32)", g.roundBlocks)
	g.codeTiles(false)
}

func (g *generator) decodeCodes(bits int) {
	dst, words, width := g.base("dst"), g.base("words"), g.tileVectors*g.lanes
	var scales, zeros []vector
	for j := range g.tileVectors {
		scales = append(scales, g.load(Mem{Base: g.base("scales"), Disp: j * g.bytes()}, nil))
		zeros = append(zeros, g.load(Mem{Base: g.base("zeros"), Disp: j * g.bytes()}, nil))
	}
	low := g.bits(1<<bits - 1)
	g.while(g.length("words"), width, func() {
		g.prefetchRow(words)
		for j := range g.tileVectors {
			word := g.load(Mem{Base: words, Disp: j * g.bytes()}, nil)
			for k := range 32 / bits {
				code := word
				if k > 0 {
					code = g.apply(g.VPSRLD, word, U8(k*bits))
				}
				if (k+1)*bits < 32 {
					code = g.and(code, low)
				}
				g.store(Mem{Base: dst, Disp: 4*k*width + j*g.bytes()}, g.mul(g.sub(g.toFloats(code), zeros[j]), scales[j]), nil)
			}
		}
		g.ADDQ(U32(4*width), words)
		g.ADDQ(U32(4*width*32/bits), dst)
	})
}

func (g *generator) roundBlocks() {
	const least = 1e-30 // its reciprocal is finite
	dst, x, rest, left := g.base("dst"), g.base("x"), g.base("rest"), g.length("x")
	order, magnitude, lowByte := g.load(Mem{Base: g.integer("order")}, nil), g.bits(1<<31-1), g.bits(0xff)
	most, middle := g.number(127), g.splat("middle")
	g.while(left, 1, func() {
		top, from := g.number(least), g.move(x)
		g.while(g.integer("block"), g.lanes, func() {
			g.VMAXPS(g.and(g.load(Mem{Base: from}, nil), magnitude), top, top)
			g.ADDQ(U8(g.bytes()), from)
		})
		top = g.acrossLanes(top, g.atLeast)
		scale, inverse, sum, header := g.div(top, most), g.div(most, top), g.zero(), g.move(dst)
		g.ADDQ(U8(8), dst)
		g.while(g.integer("block"), g.lanes, func() {
			v := g.load(Mem{Base: x}, nil)
			q := g.toInts(g.mul(v, inverse))
			g.VPSUBD(q, sum, sum)
			g.storeNarrow(Mem{Base: dst}, g.and(g.apply(g.VPERMD, order, q), lowByte), 1)
			g.TESTQ(rest, rest)
			g.unless(g.JEQ, func() {
				g.VFNMADD231PS(scale, g.toFloats(q), v)
				g.store(Mem{Base: rest}, v, nil)
				g.ADDQ(U8(g.bytes()), rest)
			})
			g.ADDQ(U8(g.bytes()), x)
			g.ADDQ(U8(g.lanes), dst)
			g.SUBQ(U8(g.lanes), left)
		})
		g.INCQ(left) // for the one that the loop takes off
		g.VMOVSS(scale.AsX(), Mem{Base: header})
		g.VMOVSS(g.apply(g.VPMULLD, g.acrossLanes(sum, g.addInts), middle).AsX(), Mem{Base: header, Disp: 4})
	})
}

// streamAhead is how many bytes of an operand that is read once are on their way from memory.
const streamAhead = 4096

// prefetchRow fetches the row of a panel that lies that far ahead.
func (g *generator) prefetchRow(row scalar) {
	for at := 0; at < g.tileVectors*g.bytes(); at += cacheLine {
		g.PREFETCHT0(Mem{Base: row, Disp: streamAhead + at})
	}
}

func (g *generator) codeTiles(vnni bool) {
	rows := 3 // without VNNI, the products of bytes need registers of their own
	if vnni {
		rows = tileRows
	}
	for _, bits := range []int{2, 4, 8} {
		if bits == 2 && (!vnni || !g.wide) { // a word's codes would meet two vectors of A
			continue
		}
		g.set(fmt.Sprintf("CodeTiles[%d]", bits), fmt.Sprintf("make([]func(*Tile), %d)", rows))
		for i := range rows {
			g.routine(fmt.Sprintf("CodeTiles[%d][%d]", bits, i), "(t *Tile)", func() {
				t := &tile{generator: g, args: g.integer("t"), rows: i + 1, vectors: g.tileVectors}
				t.multiplyCodes(bits, vnni)
			})
		}
	}
}

func (t *tile) multiplyCodes(bits int, vnni bool) {
	t.start()
	scales, low := t.move(t.field("Scales")), Op(t.repeated(0x01010101*(1<<min(bits, 4)-1)))
	if t.wide || !vnni { // there is a register for it
		low = t.load(low, nil)
	}
	word := func() { t.wordInHalves(bits, low) }
	if vnni {
		word = func() { t.wordAtOnce(bits, low) }
	}
	advance := func(bytes int) {
		for _, a := range t.a {
			t.ADDQ(U8(bytes), a)
		}
	}
	t.while(t.move(t.field("K")), 1, func() {
		for i := range t.rows {
			for _, sum := range t.sums[i] {
				t.VBROADCASTSS(t.inRow(i, 4), sum)
			}
		}
		advance(8)
		t.while(t.move(t.field("Words")), 1, func() {
			t.prefetchRow(t.b)
			word()
			advance(32 / bits)
			t.ADDQ(U32(t.vectors*t.bytes()), t.b)
		})
		t.addBlock(scales)
	})
}

// addBlock scales a block's sums, and adds them to Partial. AStep leads back to the header of the block.
func (t *tile) addBlock(scales scalar) {
	for _, a := range t.a {
		t.SUBQ(t.aStep, a)
	}
	var own []vector
	for j := range t.vectors {
		if at := j * t.bytes(); at%cacheLine == 0 {
			t.PREFETCHT0(Mem{Base: scales, Disp: streamAhead/4 + at})
		}
		own = append(own, t.load(Mem{Base: scales, Disp: j * t.bytes()}, nil))
	}
	partial := t.move(t.field("Partial"))
	for i := range t.rows {
		scale := t.broadcast(t.inRow(i, 0))
		for j, sum := range t.sums[i] {
			at := Mem{Base: partial, Disp: (i*t.vectors + j) * t.bytes()}
			t.VCVTDQ2PS(sum, sum)
			t.VMULPS(scale, sum, sum)
			t.VFMADD213PS(at, own[j], sum)
			t.store(at, sum, nil)
		}
	}
	for _, a := range t.a {
		t.ADDQ(t.aStep, a)
	}
	t.ADDQ(U32(t.vectors*t.bytes()), scales)
}

// fields returns some bits of each byte of a row of words: those that low has, after a shift.
func (t *tile) fields(shift int, low Op) (codes []vector) {
	for j := range t.vectors {
		v := t.load(Mem{Base: t.b, Disp: j * t.bytes()}, nil)
		if shift > 0 {
			v = t.apply(t.VPSRLD, v, U8(shift))
		}
		codes = append(codes, t.apply(t.VANDPS, v, low))
	}
	return codes
}

func (t *tile) wordAtOnce(bits int, low Op) {
	for part := range 8 / bits {
		var codes []vector
		if bits < 8 {
			codes = t.fields(part*bits, low)
		}
		for j := len(codes); j < t.vectors; j++ {
			codes = append(codes, t.load(Mem{Base: t.b, Disp: j * t.bytes()}, nil))
		}
		for i := range t.rows {
			a := t.broadcast(t.inRow(i, 4*part))
			for j, sum := range t.sums[i] {
				t.VPDPBUSD(a, codes[j], sum)
			}
		}
	}
}

// wordInHalves takes a byte as two codes of four bits, whose products cannot saturate.
func (t *tile) wordInHalves(bits int, low Op) {
	lows, highs := t.fields(0, low), t.fields(4, low)
	for i := range t.rows {
		first := t.broadcast(t.inRow(i, 0))
		second := first
		if bits == 4 {
			second = t.broadcast(t.inRow(i, 4))
		}
		for j, sum := range t.sums[i] {
			x, y := t.apply(t.VPMADDUBSW, lows[j], first), t.apply(t.VPMADDUBSW, highs[j], second)
			if bits == 4 {
				x = t.apply(t.VPADDW, x, y)
			} else {
				t.VPADDD(t.apply(t.VPMADDWD, y, t.repeated(16<<16|16)), sum, sum)
			}
			t.VPADDD(t.apply(t.VPMADDWD, x, t.repeated(1<<16|1)), sum, sum)
		}
	}
}
