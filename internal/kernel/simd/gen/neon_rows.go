package main

import (
	"fmt"
	"strings"
)

// The routines over rows keep dst in R0, x in R1, y in R2, and the length in R3.

func (g *neon) slices(names ...string) {
	for i, name := range names {
		g.line("MOVD %s_base+%d(FP), R%d", name, 24*i, map[string]int{"dst": 0, "x": 1, "y": 2}[name])
	}
	g.line("MOVD %s_len+8(FP), R3", names[0])
	g.line("MOVD $constants<>(SB), R7")
}

func (g *neon) splat(name string, offset int) vector {
	g.line("MOVWU %s+%d(FP), R4", name, offset)
	v := g.pin(g.define("VDUP R4, V%d.S4"))
	g.flush()
	return v
}

// A neonCursor reads and writes a whole vector, or else one element, which it reads into every lane.
type neonCursor struct {
	*neon
	whole bool
}

func (c neonCursor) read(pointer string) vector {
	if c.whole {
		return c.define("VLD1.P 16(" + pointer + "), [V%d.S4]")
	}
	return c.define("VLD1R.P 4(" + pointer + "), [V%d.S4]")
}

func (c neonCursor) write(v vector) vector {
	if c.whole {
		return c.use(v, "VST1.P [V%d.S4], 16(R0)")
	}
	return c.use(v, "FMOVS.P F%d, 4(R0)")
}

// each emits body for all elements. The last few take the same arithmetic one by one.
func (g *neon) each(body func(c neonCursor)) {
	g.while("R3", neonLanes, func() { body(neonCursor{g, true}) })
	g.while("R3", 1, func() { body(neonCursor{g, false}) })
}

func (g *neon) mapRow(f func(x vector) vector) {
	g.each(func(c neonCursor) { c.write(f(c.read("R1"))) })
}

func (g *neon) elementwise() {
	for _, u := range g.unaries() {
		g.routine(u.name, "(dst, x []float32)", 48, func() {
			g.slices("dst", "x")
			g.mapRow(u.f)
		})
	}
	withScalars := func(field string, names []string, f func(x vector, scalars []vector) vector) {
		g.routine(field, "(dst, x []float32, "+strings.Join(names, ", ")+" float32)", 48+4*len(names), func() {
			g.slices("dst", "x")
			var values []vector
			for i, name := range names {
				values = append(values, g.splat(name, 48+4*i))
			}
			g.mapRow(func(x vector) vector { return f(x, values) })
		})
	}
	for _, t := range g.ternaries() {
		withScalars(t.name, []string{"a", "b"}, func(x vector, s []vector) vector { return t.f(x, s[0], s[1]) })
	}
	for _, b := range g.binaries() {
		withScalars(b.name+".RowScalar", []string{"a"}, func(x vector, s []vector) vector { return b.f(x, s[0]) })
		withScalars(b.name+".ScalarRow", []string{"a"}, func(x vector, s []vector) vector { return b.f(s[0], x) })
		g.routine(b.name+".Rows", "(dst, x, y []float32)", 72, func() {
			g.slices("dst", "x", "y")
			g.each(func(c neonCursor) { c.write(b.f(c.read("R1"), c.read("R2"))) })
		})
	}
}

func (g *neon) folds() {
	fold := func(name string, start float64, f func(a, b vector) vector) {
		g.routine("Folds["+name+"].Row", "(x []float32) float32", 28, func() {
			g.slices("x")
			g.foldRow(24, start, f, func(c neonCursor) vector { return c.read("R1") })
		})
	}
	fold("Add", 0, g.add)
	fold("Min", infinity, g.min)
	fold("Max", -infinity, g.max)
	g.routine("SumSquares", "(x []float32, a float32) float32", 36, func() {
		g.slices("x")
		a := g.splat("a", 24)
		g.foldRow(32, 0, g.add, func(c neonCursor) vector {
			distance := g.sub(c.read("R1"), a)
			return g.mul(distance, distance)
		})
	})
	g.routine("StoreExp", "(dst, x []float32, a float32) float32", 60, func() {
		g.slices("dst", "x")
		a := g.splat("a", 48)
		g.foldRow(56, 0, g.add, func(c neonCursor) vector { return c.write(g.decay(g.sub(c.read("R1"), a))) })
	})
}

// foldRow folds a term for each element, and stores the result at an offset among the arguments.
func (g *neon) foldRow(result int, start float64, fold func(a, b vector) vector, term func(c neonCursor) vector) {
	acc := make([]vector, 8) // short chains, which also round less
	for i := range acc {
		acc[i] = g.pin(g.number(start))
	}
	include := func(acc, v vector) {
		next := fold(acc, v)
		g.into(acc, orr, next, next)
	}
	g.while("R3", len(acc)*neonLanes, func() {
		for _, acc := range acc {
			include(acc, term(neonCursor{g, true}))
		}
	})
	g.while("R3", neonLanes, func() { include(acc[0], term(neonCursor{g, true})) })
	for ; len(acc) > 1; acc = append(acc[2:], acc[0]) {
		include(acc[0], acc[1])
	}
	total := acc[0]
	include(total, g.apply(ext8, total, total))
	include(total, g.apply(rev64, total))
	g.while("R3", 1, func() { include(total, term(neonCursor{g, false})) })
	g.use(total, fmt.Sprintf("FMOVS F%%d, ret+%d(FP)", result))
}

func (g *neon) codes() {
	const vectors = 4 // in a row of a panel
	for _, bits := range []int{2, 4, 8} {
		g.routine(fmt.Sprintf("DecodeCodes[%d]", bits), "(dst []float32, words []uint32, scales, zeros []float32)", 96, func() {
			c := neonCursor{g, true}
			row := func(slice string) (row []vector) {
				g.line("MOVD %s(FP), R2", slice)
				for range vectors {
					row = append(row, g.pin(c.read("R2")))
				}
				g.flush()
				return row
			}
			g.slices("dst")
			g.line("MOVD words_base+24(FP), R1")
			g.line("MOVD words_len+32(FP), R3")
			scales, zeros, low := row("scales_base+48"), row("zeros_base+72"), g.pin(g.bits(1<<bits-1))
			g.while("R3", vectors*neonLanes, func() {
				var words []vector
				for range vectors {
					words = append(words, c.read("R1"))
				}
				for shift := 0; shift < 32; shift += bits {
					for j, code := range words {
						if shift > 0 {
							code = g.shiftRight(code, shift)
						}
						c.write(g.mul(g.sub(g.toFloats(g.and(code, low)), zeros[j]), scales[j]))
					}
				}
			})
		})
	}
}
