package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/operand"
)

// intProducts emits the routines for words of four bytes. Without VNNI, two products are summed in 16 bits first.
func (g *generator) intProducts(vnni bool) {
	multiplyAdd := func(sum, a, b vector) { g.VPDPBUSD(b, a, sum) }
	if vnni {
		g.set("Spill", "nil")
	} else {
		multiplyAdd = func(sum, a, b vector) {
			pairs := g.apply(g.VPMADDUBSW, a, b)
			g.VPMADDWD(g.repeated(1<<16|1), pairs, pairs)
			g.VPADDD(pairs, sum, sum)
		}
		g.set("IntDepth", 4)
		g.routine("PackInts", "(dst []int32, src []byte, srcStride int, flip uint32)", g.packInts)
		g.routine("Spill", "(column, spills, offsets []int32) int", g.spillPairs)
		g.routine("SubProducts", "(dst, sums, x, y []int32, a, b int32)", g.subProducts)
	}
	g.tiles("IntTiles", func(t *tile) {
		t.streams = t.rows <= 2 && t.vectors == g.tileVectors
		t.start()
		t.resume()
		if !vnni {
			t.addSpills(multiplyAdd)
		}
		t.accumulate(multiplyAdd)
		masks := t.columnMasks()
		t.ifSet("Scaled", func() {
			for _, sum := range slices.Concat(t.sums[:]...) {
				g.VCVTDQ2PS(sum, sum)
			}
			t.epilogue(masks)
		})
		t.output(masks)
	})
}

func (t *tile) addSpills(multiplyAdd func(sum, a, b vector)) {
	t.ifPresent("Spills", func() {
		spills, offsets, first := t.move(t.field("Spills")), t.move(t.field("SpillOffsets")), t.a
		defer func() { t.a = first }()
		next := func() scalar {
			n := t.GP64()
			t.MOVLQZX(Mem{Base: offsets}, n)
			t.ADDQ(U8(4), offsets)
			return n
		}
		for j := range t.vectors {
			t.while(next(), 1, func() {
				offset, b := next(), t.load(Mem{Base: spills}, nil)
				t.a = nil
				for _, a := range first {
					t.a = append(t.a, t.GP64())
					t.LEAQ(Mem{Base: a, Index: offset, Scale: 4}, t.a[len(t.a)-1])
				}
				for i := range t.rows {
					multiplyAdd(t.sums[i][j], t.broadcast(t.inRow(i, 0)), b)
				}
				t.ADDQ(U8(t.bytes()), spills)
			})
		}
	})
}

// spillPairs has no branch for a row, since one would be mispredicted: it always stores, and moves on if it must.
func (g *generator) spillPairs() {
	column, spills, offsets := g.base("column"), g.base("spills"), g.base("offsets")
	ones, most, second := g.bits(0x01010101), g.bits(128<<16|128), g.bits(0xff00ff00)
	row, count := g.move(U32(0)), g.move(U32(0))
	g.while(g.length("offsets"), 1, func() {
		words := g.load(Mem{Base: column}, nil)
		room := g.apply(g.VPSUBW, most, g.apply(g.VPABSW, g.apply(g.VPMADDUBSW, ones, words)))
		spilled := g.and(g.and(g.apply(g.VPSRAW, room, U8(15)), second), words)
		g.store(Mem{Base: column}, g.xor(words, spilled), nil)
		at, some := g.GP64(), g.move(U32(0))
		g.IMUL3Q(U8(g.bytes()), count, at)
		g.store(Mem{Base: spills, Index: at, Scale: 1}, spilled, nil)
		g.MOVL(row.As32(), Mem{Base: offsets, Index: count, Scale: 4})
		if g.wide {
			lanes := g.K()
			g.VPTESTMD(spilled, spilled, lanes)
			g.KORTESTW(lanes, lanes)
		} else {
			g.VPTEST(spilled, spilled)
		}
		g.SETNE(some.As8())
		g.ADDQ(some, count)
		g.INCQ(row)
		g.ADDQ(U32(g.tileVectors*g.bytes()), column)
	})
	g.Store(count, g.ReturnIndex(0))
}

func (g *generator) packInts() {
	dst, src, stride, flip := g.base("dst"), g.base("src"), g.integer("srcStride"), g.splat("flip")
	g.while(g.length("dst"), g.tileVectors*g.lanes, func() {
		words := make([]vector, g.tileVectors)
		for k := range 4 {
			for j := range words {
				v := g.xor(g.apply(g.VPMOVZXBD, Mem{Base: src, Disp: j * g.lanes}), flip)
				if k == 0 {
					words[j] = v
				} else {
					words[j] = g.or(words[j], g.apply(g.VPSLLD, v, U8(8*k)))
				}
			}
			g.ADDQ(stride, src)
		}
		for j, v := range words {
			g.store(Mem{Base: dst, Disp: j * g.bytes()}, v, nil)
		}
		g.ADDQ(U32(g.tileVectors*g.bytes()), dst)
	})
}

func (g *generator) subProducts() {
	dst, sums, x, y, a, b := g.base("dst"), g.base("sums"), g.base("x"), g.base("y"), g.splat("a"), g.splat("b")
	g.each(g.length("dst"), 1, func(c cursor) {
		products := g.apply(g.VPADDD, g.apply(g.VPMULLD, a, g.read(c, x)), g.apply(g.VPMULLD, b, g.read(c, y)))
		g.write(c, dst, g.apply(g.VPSUBD, g.read(c, sums), products))
	})
}
