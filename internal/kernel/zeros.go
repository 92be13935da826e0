package kernel

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A pruned weight has blocks of zeros, which add nothing to a sum unless they meet a NaN or an
// infinity. A packed matrix lists the rest, and products with a finite A compute only that.

// nonzeroRuns returns the ranges of rows in which a panel is not all zero, at least one.
func nonzeroRuns(panel []float32, depth, cols int) (runs []span) {
	width := cpu.PanelWidth()
	for k := range depth {
		if !slices.ContainsFunc(panel[k*width:][:cols], func(x float32) bool { return x != 0 }) {
			continue
		}
		if last := len(runs) - 1; last >= 0 && k-runs[last].hi < depthUnit && k-runs[last].lo < blockDepth {
			runs[last].hi = k + 1
		} else {
			runs = append(runs, span{k, k + 1})
		}
	}
	if runs == nil {
		return []span{{}}
	}
	return runs
}

// mostlyZero reports whether skipping saves well over what starting each run costs.
func (p *Packed) mostlyZero() bool {
	cost := 0
	for _, run := range slices.Concat(p.runs...) {
		cost += run.len() + depthUnit/2
	}
	return 4*cost < 3*p.k*len(p.runs)
}

// skipsZeros reports whether the given rows of the product may leave out the zeros of B.
func (w *worker) skipsZeros(rows span) bool {
	if w.Packed == nil || w.Packed.runs == nil {
		return false
	}
	lines, run := w.A.stored(rows, span{0, w.K})
	for i := lines.lo; i < lines.hi; i++ {
		if !allFinite(w.A.Data[w.at.A+i*w.A.Stride:][run.lo:run.hi]) {
			return false
		}
	}
	return true
}

// allFinite may also say no where the sum of x overflows.
func allFinite(x []float32) bool {
	return math.Abs(float64(cpu.Folds[simd.Add].Row(x))) <= math.MaxFloat32
}

func (w *worker) computeNonzero(rows, cols span) {
	width := cpu.PanelWidth()
	grow(&w.partial, rows.len()*width)
	w.tile.PartialRow = 4 * width
	var b block
	started := false
	for j := cols.lo; j < cols.hi; j += width {
		runs := w.Packed.runs[j/width]
		for _, run := range runs {
			next := block{rows, span{j, min(j+width, cols.hi)}, run}
			if started {
				w.computeBlock(b, next, true)
			}
			b, started, w.summed = next, true, span{runs[0].lo, runs[len(runs)-1].hi}
		}
	}
	w.computeBlock(b, b, false)
}
