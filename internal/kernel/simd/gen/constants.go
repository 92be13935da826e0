package main

import (
	. "github.com/mmcloughlin/avo/operand"
)

// A formula names its constants long before it uses them. In AVX2's sixteen registers that would leave room for only
// two vectors abreast. So there a constant is read from memory by the instruction that takes it, or else loaded just before.

// withLateConstants emits a formula in that way. It may use only the primitives.
func (g *generator) withLateConstants(formula func() vector) vector {
	if !g.wide {
		g.late = map[Op]uint32{}
		defer func() { g.late = nil }()
	}
	return formula()
}

func (g *generator) bits(word uint32) vector {
	if g.late == nil {
		return g.broadcast(g.table(word))
	}
	name := g.vector()
	g.late[name] = word
	return name
}

func (g *generator) isLate(operand Op) bool {
	_, late := g.late[operand]
	return late
}

// inRegister returns an operand for a place that takes no memory, and inMemory for one that does.
func (g *generator) inRegister(operand Op) Op {
	if g.isLate(operand) {
		return g.broadcast(g.table(g.late[operand]))
	}
	return operand
}

func (g *generator) inMemory(operand Op) Op {
	if g.isLate(operand) {
		return g.repeated(g.late[operand])
	}
	return operand
}
