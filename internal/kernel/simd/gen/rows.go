package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
)

func (g *generator) mapRow(f func(x vector) vector) {
	dst, x := g.base("dst"), g.base("x")
	g.each(g.length("dst"), g.abreast, func(c cursor) {
		g.write(c, dst, g.withLateConstants(func() vector { return f(g.read(c, x)) }))
	})
}

func (g *generator) elementwise() {
	for _, u := range g.unaries() {
		g.routine(u.name, "(dst, x []float32)", func() { g.mapRow(u.f) })
	}
	for _, b := range g.binaries() {
		g.binary(b.name, b.f)
	}
	for _, t := range g.ternaries() {
		g.routine(t.name, "(dst, x []float32, a, b float32)", func() {
			a, b := g.splat("a"), g.splat("b")
			g.mapRow(func(x vector) vector { return t.f(x, a, b) })
		})
	}
	g.routine("Fill", "(dst []float32, a float32)", func() {
		dst, a := g.base("dst"), g.splat("a")
		g.each(g.length("dst"), 1, func(c cursor) { g.write(c, dst, a) })
	})
	g.routine("Rotate", "(dst, x, y, cos, sin []float32, sign uint32)", func() {
		dst, x, y, cos, sin, sign := g.base("dst"), g.base("x"), g.base("y"), g.base("cos"), g.base("sin"), g.splat("sign")
		g.each(g.length("dst"), 1, func(c cursor) {
			g.write(c, dst, g.add(g.mul(g.read(c, x), g.read(c, cos)), g.mul(g.xor(g.read(c, y), sign), g.read(c, sin))))
		})
	})
}

// logic emits the routines that make and read booleans.
func (g *generator) logic() {
	// pairs emits a loop over two operands that may each be repeated.
	pairs := func(body func(index scalar, x, y vector)) {
		x, y, xStep, yStep := g.base("x"), g.base("y"), g.integer("xStep"), g.integer("yStep")
		g.IMUL3Q(U8(g.bytes()), xStep, xStep)
		g.IMUL3Q(U8(g.bytes()), yStep, yStep)
		g.wholeVectors(g.length("dst"), 1, func(c cursor) {
			body(c.index, g.load(Mem{Base: x}, nil), g.load(Mem{Base: y}, nil))
			g.ADDQ(xStep, x)
			g.ADDQ(yStep, y)
		})
	}
	g.routine("Select", "(dst []float32, condition []byte, x, y []float32, xStep, yStep int)", func() {
		dst, condition, zero := g.base("dst"), g.base("condition"), g.zero()
		pairs(func(index scalar, x, y vector) {
			flags := g.apply(g.VCVTDQ2PS, g.apply(g.VPMOVZXBD, Mem{Base: condition, Index: index, Scale: 1}))
			g.write(cursor{index: index}, dst, g.choose(g.compare(flags, equal, zero), y, x))
		})
	})
	for i, predicate := range []uint8{equal, less, notAbove, unequal} {
		g.routine(fmt.Sprintf("Compare[%d]", i), "(dst []byte, x, y []float32, xStep, yStep int)", func() {
			dst, zero, one := g.base("dst"), g.zero(), g.bits(1)
			pairs(func(index scalar, x, y vector) {
				g.storeNarrow(Mem{Base: dst, Index: index, Scale: 1}, g.choose(g.compare(x, predicate, y), one, zero), 1)
			})
		})
	}
}

func (g *generator) binary(name string, f func(a, b vector) vector) {
	g.routine(name+".Rows", "(dst, x, y []float32)", func() {
		dst, x, y := g.base("dst"), g.base("x"), g.base("y")
		g.each(g.length("dst"), g.abreast, func(c cursor) { g.write(c, dst, f(g.read(c, x), g.read(c, y))) })
	})
	g.routine(name+".RowScalar", "(dst, x []float32, a float32)", func() {
		a := g.splat("a")
		g.mapRow(func(x vector) vector { return f(x, a) })
	})
	g.routine(name+".ScalarRow", "(dst, x []float32, a float32)", func() {
		a := g.splat("a")
		g.mapRow(func(x vector) vector { return f(a, x) })
	})
}

func (g *generator) folds() {
	fold := func(name string, start float64, f func(a, b vector) vector) {
		g.routine("Folds["+name+"].Row", "(x []float32) float32", func() {
			g.result(g.foldRow("x", start, f, func(_ cursor, x vector) vector { return x }))
		})
		g.foldColumns(name, f)
	}
	fold("Add", 0, g.add)
	fold("Mul", 1, g.mul)
	fold("Min", infinity, g.min)
	g.foldColumns("Max", g.max)
	// The minimum has the shorter chain of instructions.
	g.routine("Folds[Max].Row", "(x []float32) float32", func() {
		g.result(g.neg(g.foldRow("x", infinity, g.min, func(_ cursor, x vector) vector { return g.neg(x) })))
	})
	g.foldColumns("SquareAdd", func(acc, x vector) vector { return g.fma(x, x, acc) })
	g.foldColumns("LogAdd", g.logAdd)

	g.routine("SumSquares", "(x []float32, a float32) float32", func() {
		a := g.splat("a")
		g.result(g.foldRow("x", 0, g.add, func(_ cursor, x vector) vector {
			distance := g.sub(x, a)
			return g.mul(distance, distance)
		}))
	})
	g.routine("SumExp", "(x []float32, a float32) float32", func() {
		a := g.splat("a")
		g.result(g.foldRow("x", 0, g.add, func(_ cursor, x vector) vector { return g.decay(g.sub(x, a)) }))
	})
	g.routine("StoreExp", "(dst, x []float32, a float32) float32", func() {
		dst, a := g.base("dst"), g.splat("a")
		g.result(g.foldRow("dst", 0, g.add, func(c cursor, x vector) vector {
			term := g.decay(g.sub(x, a))
			g.write(c, dst, term)
			return term
		}))
	})
}

// foldRow returns the fold of a term for each element of x, over the length of a slice.
func (g *generator) foldRow(length string, start float64, fold func(a, b vector) vector, term func(c cursor, x vector) vector) vector {
	acc, x := g.starts(g.abreast, start), g.base("x")
	g.each(g.length(length), g.abreast, func(c cursor) {
		v := g.withLateConstants(func() vector { return term(c, g.read(c, x)) })
		if c.tail != nil {
			v = g.choose(c.tail, v, g.number(start))
		}
		g.VMOVUPS(fold(acc[c.slot], v), acc[c.slot])
	})
	for len(acc) > 1 {
		acc = append(acc[2:], fold(acc[0], acc[1]))
	}
	return g.acrossLanes(acc[0], fold)
}

func (g *generator) result(v vector) { g.VMOVSS(v.AsX(), addressOf(g.ReturnIndex(0))) }

func (g *generator) foldColumns(name string, fold func(acc, x vector) vector) {
	g.routine("Folds["+name+"].Columns", "(dst, x []float32, rows, stride int)", func() {
		dst, x, stride := g.base("dst"), g.base("x"), g.stride("stride")
		g.CMPQ(g.integer("rows"), U8(1))
		g.either(g.JEQ, func() {
			g.each(g.length("dst"), g.abreast, func(c cursor) { g.write(c, dst, fold(g.read(c, dst), g.read(c, x))) })
		}, func() {
			g.each(g.length("dst"), 1, func(c cursor) {
				acc, row := g.read(c, dst), g.move(x)
				g.while(g.integer("rows"), 1, func() {
					g.VMOVUPS(fold(acc, g.read(c, row)), acc)
					g.ADDQ(stride, row)
				})
				g.write(c, dst, acc)
			})
		})
	})
}

func (g *generator) conversions() {
	g.conversion("FromFloat16", "(dst []float32, x []uint16)", 4, 2, func(to, from Mem) {
		g.store(to, g.apply(g.VCVTPH2PS, from), nil)
	})
	g.conversion("ToFloat16", "(dst []uint16, x []float32)", 2, 4, func(to, from Mem) {
		g.VCVTPS2PH(U8(0), g.load(from, nil), to)
	})
	g.conversion("FromBFloat16", "(dst []float32, x []uint16)", 4, 2, func(to, from Mem) {
		g.store(to, g.apply(g.VPSLLD, g.apply(g.VPMOVZXWD, from), U8(16)), nil)
	})
	g.conversion("ToBFloat16", "(dst []uint16, x []float32)", 2, 4, func(to, from Mem) {
		g.storeNarrow(to, g.toBFloat16(g.load(from, nil)), 2)
	})
	g.conversion("RoundBFloat16", "(dst, x []float32)", 4, 4, func(to, from Mem) {
		g.store(to, g.apply(g.VPSLLD, g.toBFloat16(g.load(from, nil)), U8(16)), nil)
	})
	g.conversion("RoundFloat16", "(dst, x []float32)", 4, 4, func(to, from Mem) {
		halves := g.XMM()
		if g.wide {
			halves = g.YMM()
		}
		g.VCVTPS2PH(U8(0), g.load(from, nil), halves)
		g.store(to, g.apply(g.VCVTPH2PS, halves), nil)
	})
	g.conversion("FromInt32", "(dst []float32, x []int32)", 4, 4, func(to, from Mem) {
		g.store(to, g.apply(g.VCVTDQ2PS, g.load(from, nil)), nil)
	})
	g.routine("Quantize", "(dst []byte, x []float32, scale, zero float32, flip uint32)", func() {
		dst, x, scale, store := g.base("dst"), g.base("x"), g.splat("scale"), g.codeStorer()
		g.wholeVectors(g.length("dst"), 1, func(c cursor) { store(dst, c, g.div(g.read(c, x), scale)) })
	})
	g.routine("Requantize", "(dst []byte, sums, bias []int32, scales []float32, zero float32, flip uint32)", func() {
		dst, sums, bias, scales, left, store := g.base("dst"), g.base("sums"), g.base("bias"), g.base("scales"), g.length("dst"), g.codeStorer()
		g.while(left, 1, func() {
			cols := g.wholeVectors(g.length("scales"), 1, func(c cursor) {
				store(dst, c, g.mul(g.toFloats(g.addInts(g.read(c, sums), g.read(c, bias))), g.read(c, scales)))
			})
			g.ADDQ(cols, dst)
			g.LEAQ(Mem{Base: sums, Index: cols, Scale: 4}, sums)
			g.SUBQ(cols, left)
			g.INCQ(left) // for the one that the loop takes off
		})
	})
	g.conversion("Dequantize", "(dst []float32, x []byte, scale, zero float32, flip uint32)", 4, 1, func(to, from Mem) {
		q := g.apply(g.VCVTDQ2PS, g.xor(g.apply(g.VPMOVZXBD, from), g.splat("flip")))
		g.store(to, g.mul(g.sub(q, g.splat("zero")), g.splat("scale")), nil)
	})
}

// codeStorer returns a function that rounds a vector to bytes, by the parameters zero and flip.
func (g *generator) codeStorer() func(dst scalar, c cursor, x vector) {
	zero := g.splat("zero")
	least, most, whole, flip := g.neg(zero), g.sub(g.number(255), zero), g.toInts(zero), g.splat("flip")
	return func(dst scalar, c cursor, x vector) {
		q := g.toInts(g.atMost(g.apply(g.VMAXPS, x, least), most)) // the first also replaces NaN
		g.storeNarrow(Mem{Base: dst, Index: c.index, Scale: 1}, g.xor(g.addInts(q, whole), flip), 1)
	}
}

// toBFloat16 rounds each lane into its lower half.
func (g *generator) toBFloat16(x vector) vector {
	odd := g.and(g.apply(g.VPSRLD, x, U8(16)), g.bits(1))
	rounded := g.apply(g.VPADDD, g.apply(g.VPADDD, x, g.bits(0x7fff)), odd)
	rounded = g.choose(g.compare(x, unordered, x), g.or(x, g.bits(1<<22)), rounded)
	return g.apply(g.VPSRLD, rounded, U8(16))
}

func (g *generator) conversion(name, signature string, dstWidth, srcWidth uint8, body func(to, from Mem)) {
	g.routine(name, signature, func() {
		dst, x := g.base("dst"), g.base("x")
		g.wholeVectors(g.length("dst"), 1, func(c cursor) {
			body(Mem{Base: dst, Index: c.index, Scale: dstWidth}, Mem{Base: x, Index: c.index, Scale: srcWidth})
		})
	})
}

// storeNarrow stores lanes that fit in one or two unsigned bytes.
func (g *generator) storeNarrow(to Mem, v vector, width int) {
	if g.wide {
		[]func(...Op){1: g.VPMOVDB, 2: g.VPMOVDW}[width](v, to)
		return
	}
	x := g.XMM()
	g.VEXTRACTI128(U8(1), v, x)
	g.VPACKUSDW(x, v.AsX(), x)
	if width == 2 {
		g.VMOVDQU(x, to)
		return
	}
	g.VPACKUSWB(x, x, x)
	g.VMOVQ(x, to)
}
