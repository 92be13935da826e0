package kernel

import (
	"math/bits"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// computeBlock multiplies one block, and meanwhile prefetches the next.
func (w *worker) computeBlock(b, next block, hasNext bool) {
	t := &w.tile
	t.K, t.Resume, t.Finish = b.depth.len(), b.depth.lo > w.summed.lo, b.depth.hi == w.summed.hi
	panels := w.preparePanels(b)
	strips := integer.CeilDiv(b.rows.len(), simd.TileRows)
	// The larger operand is the one that is likely to come from memory.
	tall := w.M > w.N && !w.A.Transposed
	t.StopPrefetch()
	t.Lookahead = 0
	switch {
	case !hasNext || tall:
	case strips <= fewStrips && panels.unpacked > 0:
		t.Lookahead = 4 * ((next.depth.lo-b.depth.lo)*w.B.Stride + next.cols.lo - b.cols.lo)
	case strips > 1:
		w.prefetchB(next)
	}
	// Strips differ by one row at most, since a tile of few rows is slow.
	height, taller := b.rows.len()/strips, b.rows.len()%strips
	for s, row := 0, b.rows.lo; s < strips; s, row = s+1, row+t.Rows {
		if t.Rows = height; s < taller {
			t.Rows++
		}
		if tall && s+1 < strips {
			w.prefetch(w.addressA(row+t.Rows, b.depth.lo), simd.TileRows, t.K, w.A.Stride)
		}
		w.computeStrip(&b, row, &panels)
		panels.unpacked = 0
	}
}

// Rows that lie a multiple of cacheWay elements apart, as the planes of a large picture do, push each other out of the
// second cache. They are packed one after another, and not down the columns of a tile.
const cacheWay = 16 << 10

// A panelSet is a block of B.
type panelSet struct {
	data   []float32
	stride int // between panels
	// unpacked is how many columns are left for the first strip of rows to pack.
	unpacked int
}

func (w *worker) preparePanels(b block) panelSet {
	width := cpu.PanelWidth()
	p := panelSet{data: w.panels, stride: b.depth.len() * width}
	switch {
	case w.K == 0:
	case w.Packed != nil:
		p.data, p.stride = w.Packed.panels[b.cols.lo*w.K+b.depth.lo*width:], w.K*width
	case w.conv != nil:
		w.windows.pack(p.data, w.B.Data[w.at.B:], b.depth)
		p.stride = w.windows.panelStride
	default:
		if !w.B.Transposed && w.B.Encoded == nil && w.B.Stride%cacheWay != 0 {
			p.unpacked = b.cols.len() &^ (width - 1)
		}
		if p.unpacked < b.cols.len() {
			packPanels(p.data[p.unpacked*b.depth.len():], &w.B, w.at.B, b.depth, span{b.cols.lo + p.unpacked, b.cols.hi})
		}
	}
	return p
}

// computeStrip runs the tiles of the strip that starts at the given row.
func (w *worker) computeStrip(b *block, row int, panels *panelSet) {
	t, width, cols := &w.tile, cpu.PanelWidth(), b.cols.len()
	shift := bits.TrailingZeros(uint(width)) // a division would take as long as a shallow tile
	t.A = w.addressA(row, b.depth.lo)
	for j := 0; j < cols; {
		// One call takes the panels that are to be packed, one the other whole ones, and one the rest.
		packs, end := j < panels.unpacked, cols&^(width-1)
		if packs {
			end = panels.unpacked
		} else if j == end {
			end = cols
		}
		t.Cols, t.More = min(width, cols-j), (end-j-1)>>shift
		t.B, t.BStep, t.NextB, t.NextPanel = address(panels.data, j>>shift*panels.stride), 4*width, 4*panels.stride, 0
		if t.Resume || !t.Finish {
			t.Partial = address(w.partial, (row-b.rows.lo)*t.PartialRow/4+j)
		}
		if t.Finish {
			w.aim(t, &w.at, row, b.cols.lo+j)
		}
		if packs {
			if t.Panel = t.B; t.Rows < b.rows.len() { // otherwise nothing will read the panels, so one stays in L1 for all
				t.NextPanel = t.NextB
			}
			t.B, t.BStep, t.NextB = address(w.B.Data, w.at.B+b.depth.lo*w.B.Stride+b.cols.lo), 4*w.B.Stride, 4*width
			cpu.PackingTiles[t.Rows-1](t)
		} else {
			tileFor(cpu.Tiles, t)(t)
		}
		t.CheckPrefetch()
		j = end
	}
}

func (w *worker) addressA(i, k int) unsafe.Pointer {
	if w.K == 0 {
		return nil
	}
	row, step := w.A.steps()
	return address(w.A.Data, w.at.A+i*row+k*step)
}

func (w *worker) prefetchB(b block) {
	width, depth := cpu.PanelWidth(), b.depth.len()
	switch {
	case w.conv != nil || depth == 0:
	case w.Packed != nil:
		first := address(w.Packed.panels, b.cols.lo*w.K+b.depth.lo*width)
		w.prefetch(first, integer.CeilDiv(b.cols.len(), width), depth*width, w.K*width)
	default:
		lines, run := w.B.stored(b.depth, b.cols)
		first := w.at.B + lines.lo*w.B.Stride + run.lo
		if e := w.B.Encoded; e != nil {
			w.tile.Prefetch(address(e.Data, first*e.Bits/8), lines.len(), run.len()*e.Bits/8, w.B.Stride*e.Bits/8)
		} else {
			w.prefetch(address(w.B.Data, first), lines.len(), run.len(), w.B.Stride)
		}
	}
}

func (w *worker) prefetch(first unsafe.Pointer, rows, cols, stride int) {
	w.tile.Prefetch(first, rows, 4*cols, 4*stride)
}
