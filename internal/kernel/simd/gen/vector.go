package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The methods here hide how AVX2 and AVX-512 differ.
type (
	vector = reg.VecVirtual
	mask   = reg.Register // an opmask for AVX-512; for AVX2, the sign bits of a vector
)

// Predicates of VCMPPS. All but unordered, unequal and notLess are false on NaN.
const (
	equal     = 0x00
	unordered = 0x03
	less      = 0x11
	notLess   = 0x15
	notAbove  = 0x12
	unequal   = 0x04
)

func (g *generator) bytes() int { return 4 * g.lanes }

func (g *generator) vector() vector {
	if g.wide {
		return g.ZMM()
	}
	return g.YMM()
}

// table returns the address of constant words.
func (g *generator) table(words ...uint32) Mem {
	key := fmt.Sprint(words)
	if _, ok := g.constants[key]; !ok {
		for g.dataSize%min(4*len(words), g.bytes()) != 0 { // a vector that is not aligned takes two loads
			g.AddDatum(g.dataSize, U32(0))
			g.dataSize += 4
		}
		g.constants[key] = g.dataSize
		for _, w := range words {
			g.AddDatum(g.dataSize, U32(w))
			g.dataSize += 4
		}
	}
	return NewDataAddr(NewStaticSymbol("constants"), g.constants[key])
}

// repeated returns the address of a constant vector.
func (g *generator) repeated(word uint32) Mem {
	return g.table(slices.Repeat([]uint32{word}, g.lanes)...)
}

func (g *generator) perLane(value func(lane int) int) vector {
	words := make([]uint32, g.lanes)
	for lane := range words {
		words[lane] = uint32(value(lane))
	}
	return g.load(g.table(words...), nil)
}

func (g *generator) broadcast(from Op) vector {
	v := g.vector()
	g.VBROADCASTSS(from, v)
	return v
}

func (g *generator) zero() vector {
	v := g.vector()
	g.VXORPS(v, v, v)
	return v
}

// load reads the lanes of m, or all if it is nil, and zeroes the others.
func (g *generator) load(from Op, m mask) vector {
	v := g.vector()
	switch {
	case m == nil:
		g.VMOVUPS(g.inMemory(from), v)
	case g.wide:
		g.VMOVUPS_Z(from, m, v)
	default:
		g.VMASKMOVPS(from, m, v)
	}
	return v
}

func (g *generator) store(to Mem, v vector, m mask) {
	switch {
	case m == nil:
		g.VMOVUPS(v, to)
	case g.wide:
		g.VMOVUPS(v, m, to)
	default:
		g.VMASKMOVPS(v, m, to)
	}
}

// storing emits stores that need no mask if a 32-bit count equals whole. That is worth a branch for AVX2, whose
// masked store takes a dozen cycles on AMD's processors.
func (g *generator) storing(count Mem, whole int, body func(partial bool)) {
	if g.wide {
		body(true)
		return
	}
	g.CMPL(count, U32(whole))
	g.either(g.JEQ, func() { body(false) }, func() { body(true) })
}

// laneMask returns the mask of the lanes whose bits are set.
func (g *generator) laneMask(bits scalar) mask {
	if g.wide {
		m := g.K()
		g.KMOVW(bits.As32(), m)
		return m
	}
	v := g.vector()
	g.VMOVD(bits.As32(), v.AsX())
	return g.apply(g.VPSLLVD, g.broadcast(v.AsX()), g.perLane(func(lane int) int { return 31 - lane }))
}

func (g *generator) firstLanes(n scalar) mask {
	bits := g.move(I32(-1))
	g.BZHIQ(n, bits, bits)
	return g.laneMask(bits)
}

func (g *generator) compare(a vector, predicate uint8, b vector) mask {
	var m mask = g.vector()
	if g.wide {
		m = g.K()
	}
	g.VCMPPS(U8(predicate), g.inMemory(b), g.inRegister(a), m)
	return m
}

func (g *generator) choose(m mask, a, b vector) vector {
	if g.wide {
		v := g.load(b, nil)
		g.VMOVUPS(a, m, v)
		return v
	}
	v := g.vector()
	g.VBLENDVPS(m, g.inMemory(a), g.inRegister(b), v)
	return v
}

// apply emits an instruction with its operands in Intel's order.
func (g *generator) apply(instruction func(...Op), a Op, b ...Op) vector {
	v := g.vector()
	if len(b) == 1 {
		b[0] = g.inMemory(b[0])
	}
	instruction(append(b, g.inRegister(a), v)...)
	return v
}

func (g *generator) add(a, b vector) vector { return g.apply(g.VADDPS, a, b) }
func (g *generator) sub(a, b vector) vector { return g.apply(g.VSUBPS, a, b) }
func (g *generator) mul(a, b vector) vector { return g.apply(g.VMULPS, a, b) }
func (g *generator) div(a, b vector) vector { return g.apply(g.VDIVPS, a, b) }
func (g *generator) and(a, b vector) vector { return g.apply(g.VANDPS, a, b) }
func (g *generator) or(a, b vector) vector  { return g.apply(g.VORPS, a, b) }
func (g *generator) xor(a, b vector) vector { return g.apply(g.VXORPS, a, b) }

func (g *generator) clone(x vector) vector             { return g.load(x, nil) }
func (g *generator) sqrt(x vector) vector              { return g.apply(g.VSQRTPS, x) }
func (g *generator) addInts(a, b vector) vector        { return g.apply(g.VPADDD, a, b) }
func (g *generator) subInts(a, b vector) vector        { return g.apply(g.VPSUBD, a, b) }
func (g *generator) shiftLeft(x vector, n int) vector  { return g.apply(g.VPSLLD, x, U8(n)) }
func (g *generator) shiftRight(x vector, n int) vector { return g.apply(g.VPSRAD, x, U8(n)) }
func (g *generator) toInts(x vector) vector            { return g.apply(g.VCVTPS2DQ, x) }
func (g *generator) toFloats(x vector) vector          { return g.apply(g.VCVTDQ2PS, x) }
func (g *generator) atMost(x, limit vector) vector     { return g.apply(g.VMINPS, limit, x) }
func (g *generator) atLeast(x, limit vector) vector    { return g.apply(g.VMAXPS, limit, x) }

// min and max ask both ways round.
func (g *generator) min(a, b vector) vector { return g.or(g.atMost(a, b), g.atMost(b, a)) }
func (g *generator) max(a, b vector) vector {
	return g.choose(g.compare(a, unordered, b), g.number(math.NaN()), g.and(g.atLeast(a, b), g.atLeast(b, a)))
}

func (g *generator) addProduct(sum, a, b vector) vector {
	if g.isLate(a) {
		a, b = b, a
	}
	if !g.isLate(sum) {
		g.VFMADD231PS(g.inMemory(b), g.inRegister(a), sum)
		return sum
	}
	if g.isLate(b) {
		a, b = b, a
	}
	result := g.clone(a)
	g.VFMADD213PS(g.inMemory(sum), g.inRegister(b), result)
	return result
}

func (g *generator) scale(x, n vector) vector {
	if g.wide {
		return g.apply(g.VSCALEFPS, x, n)
	}
	return g.scaleByHalves(x, n)
}

func (g *generator) round(x vector, mode rounding) vector {
	const quietly = 8
	if g.wide {
		return g.apply(g.VRNDSCALEPS, x, U8(mode|quietly))
	}
	v := g.vector()
	g.VROUNDPS(U8(mode|quietly), x, v)
	return v
}

// acrossLanes folds the lanes of v into each of them.
func (g *generator) acrossLanes(v vector, fold func(a, b vector) vector) vector {
	v = g.acrossQuarters(v, fold)
	v = fold(v, g.apply(g.VPERMILPS, v, U8(0x4e)))
	return fold(v, g.apply(g.VPERMILPS, v, U8(0xb1)))
}

// acrossQuarters folds the runs of four lanes into each of them.
func (g *generator) acrossQuarters(v vector, fold func(a, b vector) vector) vector {
	if !g.wide {
		return fold(v, g.apply(g.VPERMPD, v, U8(0x4e)))
	}
	v = fold(v, g.apply(g.VSHUFF32X4, v, U8(0x4e), v))
	return fold(v, g.apply(g.VSHUFF32X4, v, U8(0xb1), v))
}
