package main

import . "github.com/mmcloughlin/avo/operand"

func (g *generator) windows() {
	const collect = "(dst, src []float32, pieces []Piece, rows, dstStride, srcStride int)"
	g.routine("collect1", collect, func() { g.collect(1) })
	g.routine("collect2", collect, func() { g.collect(2) })

	g.routine("SumRows", "(dst, src []float32, starts []int)", g.sumRows)

	g.routine("ByteStencil", "(sums []int32, src []byte, weights []int32, taps []int, pixels, cols, step int)", g.byteStencil)

	const stencil = "(dst, src, weights []float32, taps []int, rows, cols, srcStride int)"
	g.routine("StencilSum", stencil, func() {
		g.stencil(0, []int{8, 4, 1}, func(weight Mem) func(acc, x vector) {
			w := g.broadcast(weight)
			return func(acc, x vector) { g.addProduct(acc, w, x) }
		})
	})
	g.routine("StencilMax", stencil, func() {
		g.stencil(-infinity, []int{4, 1}, func(Mem) func(acc, x vector) {
			return func(acc, x vector) { g.VMOVUPS(g.max(acc, x), acc) }
		})
	})
}

func (g *generator) collect(step int) {
	piece, dstStride, srcStride := g.base("pieces"), g.stride("dstStride"), g.stride("srcStride")
	g.while(g.length("pieces"), 1, func() {
		to, from, rows, lanes := g.base("dst"), g.base("src"), g.integer("rows"), g.GP64()
		g.LEAQ(Mem{Base: to, Index: g.move(field(piece, "Piece_Dst")), Scale: 4}, to)
		g.LEAQ(Mem{Base: from, Index: g.move(field(piece, "Piece_Src")), Scale: 4}, from)
		g.MOVLQZX(field(piece, "Piece_Lanes"), lanes)
		wanted := g.laneMask(lanes)
		read := func() vector { return g.load(Mem{Base: from}, wanted) }
		if step == 2 {
			read = g.evenReader(from, lanes)
		}
		copyRows := func(value func() vector) {
			g.while(rows, 1, func() {
				g.store(Mem{Base: to}, value(), nil)
				g.ADDQ(dstStride, to)
				g.ADDQ(srcStride, from)
			})
		}
		g.CMPB(field(piece, "Piece_Merge"), U8(0))
		g.either(g.JEQ, func() { copyRows(read) }, func() {
			copyRows(func() vector { return g.choose(wanted, read(), g.load(Mem{Base: to}, nil)) })
		})
		g.ADDQ(U32(pieceSize), piece)
	})
}

// pieceSize is the size of simd.Piece, which that package asserts.
const pieceSize = 24

// evenReader returns a function that loads every other element into the given lanes.
func (g *generator) evenReader(from, lanes scalar) func() vector {
	elements := g.move(U32(0x55555555))
	g.PDEPQ(elements, lanes, elements)
	lower := g.laneMask(elements)
	g.SHRQ(U8(g.lanes), elements)
	upper := g.laneMask(elements)
	var evens vector
	if g.wide {
		evens = g.perLane(func(lane int) int { return 2 * lane })
	}
	return func() vector {
		return g.alternate(g.load(Mem{Base: from}, lower), g.load(Mem{Base: from, Disp: g.bytes()}, upper), evens, evenPairs)
	}
}

// What VSHUFPS takes from each four elements of its operands.
const evenPairs, oddPairs = 0x88, 0xdd

// alternate returns every other element of a and then of b. AVX-512 picks them by their indices, and
// AVX2 in pairs.
func (g *generator) alternate(a, b, indices vector, pairs uint8) vector {
	if g.wide {
		picked := g.clone(a)
		g.VPERMT2PS(b, indices, picked)
		return picked
	}
	return g.apply(g.VPERMPD, g.apply(g.VSHUFPS, a, U8(pairs), b), U8(0xd8))
}

// stencil works on several rows at once, since each sum is a chain of dependent steps.
func (g *generator) stencil(start float64, heights []int, foldFor func(weight Mem) func(acc, x vector)) {
	dst, src, srcStride, dstStride, rows := g.base("dst"), g.base("src"), g.stride("srcStride"), g.stride("cols"), g.integer("rows")
	for _, abreast := range heights {
		g.while(rows, abreast, func() {
			g.each(g.integer("cols"), 1, func(c cursor) {
				acc, window, tap, weight := g.starts(abreast, start), g.GP64(), g.base("taps"), g.base("weights")
				g.LEAQ(g.at(c, src), window)
				g.while(g.length("taps"), 1, func() {
					at := g.move(Mem{Base: tap})
					g.LEAQ(Mem{Base: window, Index: at, Scale: 4}, at)
					fold := foldFor(Mem{Base: weight})
					for _, acc := range acc {
						fold(acc, g.load(Mem{Base: at}, c.tail))
						g.ADDQ(srcStride, at)
					}
					g.ADDQ(U8(8), tap)
					g.ADDQ(U8(4), weight)
				})
				to := g.move(dst)
				for _, acc := range acc {
					g.write(c, to, acc)
					g.ADDQ(dstStride, to)
				}
			})
			for range abreast {
				g.ADDQ(srcStride, src)
				g.ADDQ(dstStride, dst)
			}
		})
	}
}

// byteStencil works on several pixels at once, which share each load of weights. The upper halves of those
// meet zeros.
func (g *generator) byteStencil() {
	sums, src, step, row, pixels := g.base("sums"), g.base("src"), g.integer("step"), g.stride("cols"), g.integer("pixels")
	for _, abreast := range []int{7, 4, 1} {
		g.while(pixels, abreast, func() {
			g.wholeVectors(g.integer("cols"), 1, func(c cursor) {
				acc, tap, weights := g.starts(abreast, 0), g.base("taps"), g.base("weights")
				g.while(g.length("taps"), 1, func() {
					at, w := g.move(Mem{Base: tap}), g.read(c, weights)
					g.ADDQ(src, at)
					for _, acc := range acc {
						x := g.apply(g.VPMOVZXBD, Mem{Base: at, Index: c.index, Scale: 1})
						g.VPADDD(g.apply(g.VPMADDWD, x, w), acc, acc)
						g.ADDQ(step, at)
					}
					g.ADDQ(U8(8), tap)
					g.ADDQ(row, weights)
				})
				to := g.move(sums)
				for _, acc := range acc {
					g.write(c, to, acc)
					g.ADDQ(row, to)
				}
			})
			for range abreast {
				g.ADDQ(step, src)
				g.ADDQ(row, sums)
			}
		})
	}
}

func (g *generator) starts(n int, start float64) []vector {
	acc := make([]vector, n)
	for i := range acc {
		acc[i] = g.number(start)
	}
	return acc
}

// sumRows passes over the rows once for every four vectors, any of which may be short or empty.
func (g *generator) sumRows() {
	const abreast = 4
	dst, src, left := g.base("dst"), g.base("src"), g.length("dst")
	g.ADDQ(U32(abreast*g.lanes-1), left)
	g.while(left, abreast*g.lanes, func() {
		n, most, lanes := g.move(left), g.move(U32(abreast*g.lanes)), g.move(I32(-1))
		g.SUBQ(U32(abreast*g.lanes-1), n)
		g.CMPQ(n, most)
		g.CMOVQGT(most, n)
		g.BZHIQ(n, lanes, lanes)
		acc, start, masks := g.starts(abreast, 0), g.base("starts"), make([]mask, abreast)
		for i := range masks {
			masks[i] = g.laneMask(lanes)
			g.SHRQ(U8(g.lanes), lanes)
		}
		g.while(g.length("starts"), 1, func() {
			at := g.move(Mem{Base: start})
			for i, acc := range acc {
				g.VADDPS(g.load(Mem{Base: src, Index: at, Scale: 4, Disp: i * g.bytes()}, masks[i]), acc, acc)
			}
			g.ADDQ(U8(8), start)
		})
		for i, acc := range acc {
			g.store(Mem{Base: dst, Disp: i * g.bytes()}, acc, masks[i])
		}
		g.ADDQ(U32(abreast*g.bytes()), src)
		g.ADDQ(U32(abreast*g.bytes()), dst)
	})
}
