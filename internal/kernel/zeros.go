package kernel

import (
	"math"
	"slices"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A pruned weight has blocks of zeros, which add nothing to a sum unless they meet a NaN or an
// infinity. A packed matrix lists the rest, and products with a finite A compute only that.

// AllZero reports whether floats, given as their bits, are all 0 or -0.
func AllZero[T uint16 | uint32 | uint64](floats []T) bool {
	const lineWords = cacheLine / 8
	magnitude, words := uint64(^T(0)>>1), recast.Slice[uint64](floats)
	magnitudes := math.MaxUint64 / uint64(^T(0)) * magnitude // in each place of a word
	for ; len(words) >= lineWords; words, floats = words[lineWords:], floats[cacheLine/unsafe.Sizeof(T(0)):] {
		if (words[0]|words[1]|words[2]|words[3]|words[4]|words[5]|words[6]|words[7])&magnitudes != 0 {
			return false
		}
	}
	for _, x := range floats {
		if uint64(x)&magnitude != 0 {
			return false
		}
	}
	return true
}

// looksPruned reports whether a B that is not packed has so many zeros, in a few places, that packing it would
// pay for this one product.
func (g *Gemm) looksPruned(at Offsets) bool {
	const probes, leastSide = 32, 256
	if g.Packed != nil || g.B.Encoded != nil || g.M <= fewStrips*simd.TileRows || min(g.K, g.N) < leastSide {
		return false
	}
	g.B.mustHold("B", at.B, g.K, g.N)
	lines, run := g.B.stored(span{0, g.K}, span{0, g.N})
	for i, filled := 0, 0; i < probes; i++ {
		place := i * (i + 1) / 2 % probes // each once, and on no diagonal
		first := at.B + i*lines.hi/probes*g.B.Stride + place*(run.hi/depthUnit)/probes*depthUnit
		if !AllZero(recast.Slice[uint32](g.B.Data[first:][:depthUnit])) {
			if filled++; filled > probes/2 {
				return false
			}
		}
	}
	return true
}

// mostPacked bounds the elements that are packed for one product.
const mostPacked = 2 << 20

// runPruned packs some columns of B at a time, which finds their zeros.
func (g *Gemm) runPruned(pool *parallel.Pool, at Offsets) {
	width := integer.RoundUp(min(integer.CeilDiv(mostPacked, g.K), g.N), cpu.PanelWidth())
	panels, memory := Borrow[float32](g.K * width)
	defer memory.Release()
	_, step := g.B.steps()
	for j := 0; j < g.N; j += width {
		part, b := *g, g.B
		part.N, b.Data = min(width, g.N-j), b.Data[at.B+j*step:]
		if part.Packed = packInto(pool, panels, b, g.K, part.N); g.ColBias != nil {
			part.ColBias = g.ColBias[j:]
		}
		runProducts(pool, &part, nil, 1, func(int) Offsets { return Offsets{A: at.A, C: at.C + j, Bias: at.Bias} })
	}
}

// nonzeroRuns returns the ranges of rows in which a panel is not all zero, at least one.
func nonzeroRuns(panel []float32, depth, cols int) (runs []span) {
	width := cpu.PanelWidth()
	for k := 0; k < depth; k++ {
		if k%depthUnit == 0 && k+depthUnit <= depth && AllZero(recast.Slice[uint32](panel[k*width:][:depthUnit*width])) {
			k += depthUnit - 1
			continue
		}
		if AllZero(recast.Slice[uint32](panel[k*width:][:cols])) {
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
