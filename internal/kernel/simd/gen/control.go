package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A scalar is a general-purpose register.
type scalar = reg.GPVirtual

func addressOf(c gotypes.Component) Mem {
	resolved, err := c.Resolve()
	check(err)
	return resolved.Addr
}

func (g *generator) move(from Op) scalar {
	r := g.GP64()
	g.MOVQ(from, r)
	return r
}

func (g *generator) base(slice string) scalar   { return g.move(addressOf(g.Param(slice).Base())) }
func (g *generator) length(slice string) scalar { return g.move(addressOf(g.Param(slice).Len())) }
func (g *generator) integer(name string) scalar { return g.move(addressOf(g.Param(name))) }
func (g *generator) splat(name string) vector   { return g.broadcast(addressOf(g.Param(name))) }

// stride loads a count of 32-bit elements as bytes.
func (g *generator) stride(name string) scalar {
	r := g.integer(name)
	g.SHLQ(U8(2), r)
	return r
}

// field refers to a field of a Go struct by the name that go_asm.h gives it.
func field(pointer scalar, name string) Mem { return Mem{Symbol: Symbol{Name: name}, Base: pointer} }

func (g *generator) newLabel(purpose string) LabelRef {
	g.labels++
	return LabelRef(fmt.Sprint(purpose, g.labels))
}

// unless emits body, which the given jump skips.
func (g *generator) unless(jump func(Op), body func()) {
	skip := g.newLabel("skip")
	jump(skip)
	body()
	g.Label(string(skip))
}

// either emits two alternatives, of which the jump selects the first.
func (g *generator) either(jump func(Op), taken, otherwise func()) {
	end := g.newLabel("end")
	g.unless(jump, func() {
		otherwise()
		g.JMP(end)
	})
	taken()
	g.Label(string(end))
}

// while repeats body as long as left is at least step, and takes step off each time.
func (g *generator) while(left scalar, step int, body func()) {
	g.CMPQ(left, U32(step))
	g.unless(g.JLT, func() {
		loop := g.newLabel("loop")
		g.Label(string(loop))
		body()
		g.SUBQ(U32(step), left)
		g.CMPQ(left, U32(step))
		g.JGE(loop)
	})
}

// A cursor is one vector's place in a loop over 32-bit elements.
type cursor struct {
	index scalar
	slot  int  // which vector of an unrolled iteration
	tail  mask // the lanes that exist, or nil for all
}

func (g *generator) at(c cursor, base scalar) Mem {
	return Mem{Base: base, Index: c.index, Scale: 4, Disp: c.slot * g.bytes()}
}

func (g *generator) read(c cursor, base scalar) vector     { return g.load(g.at(c, base), c.tail) }
func (g *generator) write(c cursor, base scalar, v vector) { g.store(g.at(c, base), v, c.tail) }

// mostAbreast vectors at once hide the latency of a chain of multiply-adds.
const mostAbreast = 4

// chooseAbreast sets how many vectors the loops of a routine work on at once: as many as its registers allow.
func (g *generator) chooseAbreast(emit func()) {
	context, constants, size, labels := g.Context, g.constants, g.dataSize, g.labels
	defer func() { g.Context, g.constants, g.dataSize, g.labels = context, constants, size, labels }()
	for g.abreast = mostAbreast; g.abreast > 1; g.abreast-- {
		g.Context, g.constants, g.dataSize = newContext(), map[string]int{}, 0
		emit()
		if _, err := g.compile(); err == nil {
			return
		}
	}
}

// interleave emits n independent copies of the same straight code, an instruction
// of each in turn. One long chain of dependent instructions fills the scheduler
// before the processor gets to see the next.
func (g *generator) interleave(n int, body func(i int)) {
	file, err := g.Result()
	check(err)
	function := file.Sections[len(file.Sections)-1].(*ir.Function)
	start := len(function.Nodes)
	for i := range n {
		body(i)
	}
	code := slices.Clone(function.Nodes[start:])
	for i := range code {
		function.Nodes[start+i] = code[i%n*len(code)/n+i/n]
	}
}

// wholeVectors emits body for each whole vector of n elements, and leaves the rest in n.
func (g *generator) wholeVectors(n scalar, unroll int, body func(c cursor)) (index scalar) {
	index = g.move(U32(0))
	loop := func(slots int) {
		g.while(n, slots*g.lanes, func() {
			g.interleave(slots, func(slot int) { body(cursor{index: index, slot: slot}) })
			g.ADDQ(U32(slots*g.lanes), index)
		})
	}
	if unroll > 1 {
		loop(unroll)
	}
	loop(1)
	return index
}

// each emits body for n elements. The tail takes the same arithmetic under a mask.
func (g *generator) each(n scalar, unroll int, body func(c cursor)) {
	index := g.wholeVectors(n, unroll, body)
	g.TESTQ(n, n)
	g.unless(g.JEQ, func() { body(cursor{index: index, tail: g.firstLanes(n)}) })
}
