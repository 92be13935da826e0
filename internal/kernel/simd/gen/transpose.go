package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
)

// A square of n registers is transposed by zipping register i with register i + n/2,
// log2(n) times over. AVX-512 zips whole registers of the larger elements. Otherwise
// zips stay within 16-byte lanes, so each lane is loaded with a square of its own.
func (g *generator) transposers() {
	g.routine("Transposers[2].Edge", "(dst, src []byte, rows, cols, dstStride, srcStride int)", g.transposeEdge)
	for log, width := range []int{1, 2, 4, 8} {
		if width == 1 && !g.wide {
			g.fewBytes() // the other needs 17 registers
			continue
		}
		rows, cols := g.bytes()/width, 16/width
		if g.wide && width >= 4 {
			cols = rows
		}
		name := fmt.Sprintf("Transposers[%d]", log)
		g.set(name+".Rows", rows)
		g.set(name+".Cols", cols)
		g.routine(name+".Strip", "(dst, src []byte, blocks, dstStride, srcStride int)", func() {
			dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.integer("dstStride"), g.integer("srcStride")
			nextStrip := g.GP64()
			g.IMUL3Q(U8(rows), srcStride, nextStrip)
			zip := g.laneZipper(log)
			if rows == cols {
				zip = g.registerZipper(width / 4)
			}
			g.while(g.integer("blocks"), 1, func() {
				for _, v := range transposed(g.loadSquares(g.move(src), srcStride, nextStrip, rows, cols), zip) {
					g.store(Mem{Base: dst}, v, nil)
					g.ADDQ(dstStride, dst)
				}
				g.ADDQ(U8(cols*width), src)
			})
		})
	}
}

// fewBytes zips pairs of rows, and then transposes two squares of those 16-bit pairs, one in each lane.
func (g *generator) fewBytes() {
	const side = 16
	g.set("FewBytes.Rows", side)
	g.set("FewBytes.Cols", side)
	g.routine("FewBytes.Strip", "(dst, src []byte, blocks, dstStride, srcStride int)", func() {
		dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.integer("dstStride"), g.integer("srcStride")
		g.while(g.integer("blocks"), 1, func() {
			from, pairs := g.move(src), make([]vector, side/2)
			for i := range pairs {
				upper, lower := g.apply(g.VPMOVZXBW, Mem{Base: from}), g.apply(g.VPMOVZXBW, Mem{Base: from, Index: srcStride, Scale: 1})
				pairs[i] = g.or(upper, g.apply(g.VPSLLW, lower, U8(8)))
				g.LEAQ(Mem{Base: from, Index: srcStride, Scale: 2}, from)
			}
			for _, v := range transposed(pairs, g.laneZipper(1)) {
				g.VMOVDQU(v.AsX(), Mem{Base: dst})
				g.VEXTRACTI128(U8(1), v, Mem{Base: dst, Index: dstStride, Scale: side / 2})
				g.ADDQ(dstStride, dst)
			}
			g.LEAQ(Mem{Base: dst, Index: dstStride, Scale: side / 2}, dst)
			g.ADDQ(U8(side), src)
		})
	})
}

func transposed(square []vector, zip func(a, b vector) []vector) []vector {
	for n, half := 1, len(square)/2; n < len(square); n *= 2 {
		var zipped []vector
		for i := range half {
			zipped = append(zipped, zip(square[i], square[i+half])...)
		}
		square = zipped
	}
	return square
}

// transposeEdge reads the last row again in place of those that are missing.
func (g *generator) transposeEdge() {
	dst, src, rows, cols := g.base("dst"), g.base("src"), g.integer("rows"), g.integer("cols")
	dstStride, srcStride, nothing := g.integer("dstStride"), g.integer("srcStride"), g.move(U32(0))
	square, inRow := make([]vector, g.lanes), g.firstLanes(cols)
	for r := range square {
		square[r] = g.load(Mem{Base: src}, inRow)
		g.CMPQ(rows, U8(r+1))
		g.CMOVQEQ(nothing, srcStride)
		g.ADDQ(srcStride, src)
	}
	square = transposed(square, g.registerZipper(1))
	inColumn, done := g.firstLanes(rows), g.newLabel("done")
	for _, v := range square {
		g.store(Mem{Base: dst}, v, inColumn)
		g.ADDQ(dstStride, dst)
		g.DECQ(cols)
		g.JEQ(done)
	}
	g.Label(string(done))
}

func (g *generator) loadSquares(from, stride, nextStrip scalar, rows, cols int) []vector {
	square := make([]vector, cols)
	for r := range rows {
		row, lane := Mem{Base: from}, U8(r/cols)
		switch v := square[r%cols]; {
		case rows == cols:
			square[r] = g.load(row, nil)
		case lane == 0 && g.wide:
			square[r] = g.apply(g.VBROADCASTF32X4, row)
		case lane == 0:
			square[r] = g.vector()
			g.VBROADCASTF128(row, square[r])
		case g.wide:
			g.VINSERTF32X4(lane, row, v, v)
		default:
			g.VINSERTF128(lane, row, v, v)
		}
		if rows == cols {
			g.PREFETCHT1(row.Idx(nextStrip, 1))
		}
		g.ADDQ(stride, from)
	}
	return square
}

func (g *generator) laneZipper(log int) func(a, b vector) []vector {
	low := []func(...Op){g.VPUNPCKLBW, g.VPUNPCKLWD, g.VPUNPCKLDQ, g.VPUNPCKLQDQ}[log]
	high := []func(...Op){g.VPUNPCKHBW, g.VPUNPCKHWD, g.VPUNPCKHDQ, g.VPUNPCKHQDQ}[log]
	return func(a, b vector) []vector { return []vector{g.apply(low, a, b), g.apply(high, a, b)} }
}

// registerZipper zips elements of the given number of 32-bit words.
func (g *generator) registerZipper(words int) func(a, b vector) []vector {
	if !g.wide {
		return func(a, b vector) []vector {
			halves, low, high := g.laneZipper(1+words)(a, b), g.vector(), g.vector()
			g.VPERM2F128(U8(0x20), halves[1], halves[0], low)
			g.VPERM2F128(U8(0x31), halves[1], halves[0], high)
			return []vector{low, high}
		}
	}
	source := func(lane int) int { return lane/words%2*g.lanes + lane/words/2*words + lane%words }
	low, high := g.perLane(source), g.perLane(func(lane int) int { return source(lane) + g.lanes/2 })
	return func(a, b vector) []vector {
		first := g.load(a, nil)
		g.VPERMT2PS(b, low, first)
		g.VPERMT2PS(b, high, a)
		return []vector{first, a}
	}
}
