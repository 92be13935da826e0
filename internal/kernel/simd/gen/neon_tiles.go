package main

import "fmt"

const (
	neonVectors = 4
	// The sums come first in the registers. Then follow a row of B, an element of A, and spares.
	neonB, neonA, neonSpare = tileRows * neonVectors, tileRows*neonVectors + neonVectors, neonRegisters - 2
)

// A neonTile emits the routine for one size of simd.Tile, which R0 points at.
type neonTile struct {
	*neon
	rows, vectors int
}

func (g *neon) products() {
	tiles := func(table string, body func(t neonTile)) {
		g.set(table, fmt.Sprintf("make([]func(*Tile), %d)", tileRows*neonVectors))
		for i := range tileRows * neonVectors {
			g.routine(fmt.Sprintf("%s[%d]", table, i), "(t *Tile)", 8, func() {
				g.line("MOVD t+0(FP), R0")
				body(neonTile{g, i/neonVectors + 1, i%neonVectors + 1})
			})
		}
	}
	tiles("Tiles", func(t neonTile) {
		t.eachSum(func(sum, _, _ int) { t.line("VMOVI $0, V%d.B16", sum) })
		t.ifSet("Resume", func() { t.overPartial("VLD1 (R1), %s") })
		t.accumulate("FMOVS (R%d), F%d", func(sum, a, b int) { t.encode(fmlaFirst, sum, b, a) })
		t.line("MOVBU Tile_Finish(R0), R1")
		t.unless("CBNZ R1,", func() {
			t.overPartial("VST1 %s, (R1)")
			t.line("RET")
		})
		t.finish(t.epilogue)
	})
	tiles("IntTiles", func(t neonTile) {
		t.overPartial("VLD1 (R1), %s")
		t.accumulate("VLD1R (R%d), [V%d.S4]", func(sum, a, b int) {
			t.encode(smull, neonSpare, a, b)
			t.encode(smull2, neonSpare+1, a, b)
			t.encode(addp, neonSpare, neonSpare, neonSpare+1)
			t.encode(add, sum, sum, neonSpare)
		})
		t.finish(func() {
			t.ifSet("Scaled", func() {
				t.eachSum(func(sum, _, _ int) { t.encode(scvtf, sum, sum) })
				t.epilogue()
			})
		})
	})
}

func (t neonTile) eachSum(visit func(sum, i, j int)) {
	for i := range t.rows {
		for j := range t.vectors {
			visit(i*neonVectors+j, i, j)
		}
	}
}

// list names a row's worth of registers.
func (t neonTile) list(first int) string {
	text := fmt.Sprintf("[V%d.S4", first)
	for j := 1; j < t.vectors; j++ {
		text += fmt.Sprintf(", V%d.S4", first+j)
	}
	return text + "]"
}

func (t neonTile) ifSet(flag string, body func()) {
	t.line("MOVBU Tile_%s(R0), R1", flag)
	t.unless("CBZ R1,", body)
}

// ifPresent loads a pointer into R1, and skips body if it is nil.
func (t neonTile) ifPresent(pointer string, body func()) {
	t.line("MOVD Tile_%s(R0), R1", pointer)
	t.unless("CBZ R1,", body)
}

// overRows points R1 at each row of the matrix that two fields describe.
func (t neonTile) overRows(first, stride string, visit func(sums int)) {
	t.line("MOVD Tile_%s(R0), R1", first)
	t.line("MOVD Tile_%s(R0), R2", stride)
	for i := range t.rows {
		visit(i * neonVectors)
		t.line("ADD R2, R1")
	}
}

func (t neonTile) overPartial(format string) {
	t.overRows("Partial", "PartialRow", func(sums int) { t.line(format, t.list(sums)) })
}

// accumulate emits the loop over k, with a pointer to each row of A from R8 on.
func (t neonTile) accumulate(loadA string, multiplyAdd func(sum, a, b int)) {
	const firstRow = 8
	t.overRows("A", "ARow", func(sums int) { t.line("MOVD R1, R%d", firstRow+sums/neonVectors) })
	for i, name := range []string{"B", "BStep", "AStep", "K"} {
		t.line("MOVD Tile_%s(R0), R%d", name, 1+i)
	}
	t.while("R4", 1, func() {
		t.line("VLD1.P (R1)(R2), %s", t.list(neonB))
		t.eachSum(func(sum, i, j int) {
			if j == 0 {
				t.line(loadA, firstRow+i, neonA+i%2)
				t.line("ADD R3, R%d", firstRow+i)
			}
			multiplyAdd(sum, neonA+i%2, neonB+j)
		})
	})
}

// moveRow loads or stores the columns of a row at R1. R5 holds how many lie in its last vector.
func (t neonTile) moveRow(first int, store bool) {
	move := func(instruction, register, memory string) {
		if store {
			register, memory = memory, register
		}
		t.line("%s %s, %s", instruction, memory, register)
	}
	last, ragged, done := t.vectors-1, t.newLabel(), t.newLabel()
	for j := range t.vectors {
		if j == last {
			t.line("TBZ $2, R5, %s", ragged)
		}
		move("FMOVQ", fmt.Sprint("F", first+j), fmt.Sprintf("%d(R1)", 16*j))
	}
	t.line("B %s", done)
	t.place(ragged)
	for lane := range neonLanes - 1 {
		t.line("CMP $%d, R5", lane)
		t.line("BEQ %s", done)
		t.line("ADD $%d, R1, R6", 16*last+4*lane)
		move(map[bool]string{false: "VLD1", true: "VST1"}[store], fmt.Sprintf("V%d.S[%d]", first+last, lane), "(R6)")
	}
	t.place(done)
}

func (t neonTile) finish(epilogue func()) {
	t.line("MOVD Tile_Cols(R0), R5")
	t.line("SUB $%d, R5", (t.vectors-1)*neonLanes)
	epilogue()
	t.overRows("C", "CRow", func(sums int) { t.moveRow(sums, true) })
}

func (t neonTile) epilogue() {
	splat := func(field string) {
		t.line("MOVWU Tile_%s(R0), R1", field)
		t.line("VDUP R1, V%d.S4", neonA)
	}
	splat("Alpha")
	t.eachSum(func(sum, _, _ int) { t.encode(fmul, sum, sum, neonA) })
	t.ifPresent("ColBias", func() {
		t.moveRow(neonB, false)
		t.eachSum(func(sum, _, j int) { t.encode(fadd, sum, sum, neonB+j) })
	})
	t.ifPresent("RowBias", func() {
		t.eachSum(func(sum, _, j int) {
			if j == 0 {
				t.line("VLD1R.P 4(R1), [V%d.S4]", neonA)
			}
			t.encode(fadd, sum, sum, neonA)
		})
	})
	t.ifPresent("Residual", func() {
		t.overRows("Residual", "ResidualRow", func(sums int) {
			t.moveRow(neonB, false)
			for j := range t.vectors {
				t.encode(fadd, sums+j, sums+j, neonB+j)
			}
		})
	})
	t.ifSet("Clamp", func() {
		for _, limit := range []string{"Lo", "Hi"} {
			splat(limit)
			t.eachSum(func(sum, _, _ int) {
				if limit == "Lo" {
					t.encode(fcmgt, neonSpare, neonA, sum)
				} else {
					t.encode(fcmgt, neonSpare, sum, neonA)
				}
				t.encode(bit, sum, neonA, neonSpare)
			})
		}
	})
}
