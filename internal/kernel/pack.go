package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// Packed is a constant right operand, in the order in which products read it.
type Packed struct {
	k, n   int
	panels []float32
	runs   [][]span // if it is mostly zero, the rows of each panel that are not
}

// Pack copies the k×n matrix b. A product packs as it goes at little cost, so this
// pays only for a matrix that is used many times.
func Pack(pool *parallel.Pool, b Matrix[float32], k, n int) *Packed {
	return packInto(pool, Aligned[float32](k*integer.RoundUp(n, cpu.PanelWidth())), b, k, n)
}

func packInto(pool *parallel.Pool, panels []float32, b Matrix[float32], k, n int) *Packed {
	b.mustHold("B", 0, k, n)
	width, together := cpu.PanelWidth(), 2*blockCols // columns, of which a row is worth fetching from memory
	p := &Packed{k, n, panels, make([][]span, integer.CeilDiv(n, width))}
	pool.For(integer.CeilDiv(n, together), grainFor(k*together), func(lo, hi int) {
		for first := lo * together; first < hi*together; first += together {
			end := min(first+together, n)
			packPanels(panels[first*k:], &b, 0, span{0, k}, span{first, end})
			for j := first; j < end; j += width {
				p.runs[j/width] = nonzeroRuns(panels[j*k:], k, min(width, n-j))
			}
		}
	})
	if !p.mostlyZero() {
		p.runs = nil
	}
	return p
}

// columns returns the part of p that has the given columns, the first of which starts a panel.
func (p *Packed) columns(cols span) *Packed {
	part := &Packed{k: p.k, n: cols.len(), panels: p.panels[cols.lo*p.k:]}
	if p.runs != nil {
		part.runs = p.runs[cols.lo/cpu.PanelWidth():]
	}
	return part
}

// noLanes makes Collect store vectors of zeros.
var noLanes = []simd.Piece{{}}

// packPanels copies the given rows and columns of b, which starts at offset, into
// consecutive panels.
func packPanels(dst []float32, b *Matrix[float32], offset int, rows, cols span) {
	width, depth := cpu.PanelWidth(), rows.len()
	if depth == 0 {
		return
	}
	if b.Encoded != nil {
		packDecoded(dst, b, offset, rows, cols)
		return
	}
	if !b.Transposed {
		cpu.Pack(dst, b.Data[offset+rows.lo*b.Stride+cols.lo:], depth, cols.len(), b.Stride, depth*width)
		return
	}
	for j := cols.lo; j < cols.hi; j += width {
		panel, n := dst[(j-cols.lo)*depth:][:depth*width], min(width, cols.hi-j)
		if whole := wholeVectors(n); whole < n {
			// Stale denormals in the spare lanes would slow the product.
			cpu.Collect(panel[whole:], panel, noLanes, depth, width, width, 1)
		}
		transpose(panel, b.Data[offset+j*b.Stride+rows.lo:], 4, n, depth, width, b.Stride)
	}
}
