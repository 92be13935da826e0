package kernel

import (
	"sync"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A region is computed in blocks. One block of B is packed into panels that stay in
// cache, and each strip of rows of A, read where it lies, passes over all of them while
// the next block is prefetched. So A is never copied, and B comes from memory once for
// every blockRows rows.
const (
	blockRows  = 1024
	blockCols  = 128
	blockDepth = 256
	// shallowCols bounds the wider blocks of a small K, whose time goes into writing C.
	shallowCols = 512
	// longDepth suits blocks that pay for each piece of a row: of A, if that is the
	// larger operand, or of an image.
	longDepth = 512
	longCols  = 64

	// A single strip uses B once, so it takes B nearly in the order of memory: a few
	// long rows at a time, or a whole panel if B is packed, transposed or narrow.
	streamRows = 4
	streamCols = 4096
	panelDepth = 1024

	// fewStrips are too few to prefetch a block between them.
	fewStrips = 4
)

// A worker is one thread's state while it computes regions of a batch.
type worker struct {
	*products
	at      Offsets
	tile    simd.Tile
	panels  []float32 // the packed block of B
	partial []float32 // sums that await the next block of k
	windows windowPlan
}

var idleWorkers = sync.Pool{New: func() any { return new(worker) }}

// A block is a range of each of the three loops of a product.
type block struct{ rows, cols, depth span }

func (w *worker) start(p *products) {
	w.products = p
	row, step := p.A.steps()
	w.tile = simd.Tile{
		ARow: 4 * row, AStep: 4 * step, CRow: 4 * p.CStride, ResidualRow: 4 * p.CStride,
		Alpha: p.Alpha, Relu: p.Activation == ActivationRelu,
	}
}

// stop drops the references to the operands.
func (w *worker) stop() { w.products, w.tile = nil, simd.Tile{} }

func grow(s *[]float32, n int) {
	if len(*s) < n {
		*s = aligned[float32](n)
	}
}

// blockShape returns the most columns and the most k in a block of a region.
func (w *worker) blockShape(rows, cols int) (width, depth int) {
	panel := cpu.PanelWidth()
	switch oneStrip := rows <= simd.TileRows; {
	case w.conv != nil || w.M > w.N && !oneStrip:
		width, depth = longCols, longDepth
	case !oneStrip:
		width, depth = blockCols, blockDepth
	case w.Packed != nil:
		return panel, max(w.K, 1)
	case w.B.Transposed || cols <= panel:
		return panel, panelDepth
	default:
		return streamCols, streamRows
	}
	depth = min(depth, roundUp(max(w.K, 1), depthUnit))
	return min(width*max(blockDepth/2/depth, 1), shallowCols), depth
}

// depthUnit makes cuts of k fall on whole squares of a transposition.
const depthUnit = 16

func (w *worker) computeRegion(rows, cols span) {
	panel, all := cpu.PanelWidth(), span{0, w.K}
	width, depth := w.blockShape(rows.len(), cols.len())
	rowBlocks, colBlocks, depthBlocks := ceilDiv(rows.len(), blockRows), ceilDiv(cols.len(), width), max(ceilDiv(w.K, depth), 1)
	if w.Packed == nil {
		grow(&w.panels, width*depth)
	}
	if depthBlocks > 1 {
		grow(&w.partial, min(rows.len(), blockRows)*width)
	}
	w.tile.PartialRow = 4 * width
	unit := min(depth, depthUnit)
	for i := range rowBlocks {
		b := block{rows.part(i, rowBlocks, 1), cols.part(0, colBlocks, panel), all.part(0, depthBlocks, unit)}
		for j := range colBlocks {
			if w.conv != nil {
				w.windows.plan(w.conv.Axes, b.cols, depth)
			}
			for k := range depthBlocks {
				next := b
				if k+1 < depthBlocks {
					next.depth = all.part(k+1, depthBlocks, unit)
				} else {
					next.cols, next.depth = cols.part(j+1, colBlocks, panel), all.part(0, depthBlocks, unit)
				}
				w.computeBlock(b, next, k+1 < depthBlocks || j+1 < colBlocks)
				b = next
			}
		}
	}
}

func (w *worker) computeBlock(b, next block, hasNext bool) {
	t := &w.tile
	t.K, t.Resume, t.Finish = b.depth.len(), b.depth.lo > 0, b.depth.hi == w.K
	panels := w.preparePanels(b)
	strips := ceilDiv(b.rows.len(), simd.TileRows)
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
		if !w.B.Transposed {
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
	t.A = w.addressA(row, b.depth.lo)
	tiles := cpu.Tiles[(t.Rows-1)*cpu.TileVectors:]
	for j, panel := 0, 0; j < cols; j, panel = j+width, panel+panels.stride {
		t.Cols, t.B, t.BStep = min(width, cols-j), address(panels.data, panel), 4*width
		if t.Resume || !t.Finish {
			t.Partial = address(w.partial, (row-b.rows.lo)*t.PartialRow/4+j)
		}
		if t.Finish {
			w.aimOutput(row, b.cols.lo+j)
		}
		switch {
		case j < panels.unpacked:
			if t.Panel = t.B; t.Rows == b.rows.len() {
				t.Panel = address(panels.data, 0) // nothing will read it, so keep it in L1
			}
			t.B, t.BStep = address(w.B.Data, w.at.B+b.depth.lo*w.B.Stride+b.cols.lo+j), 4*w.B.Stride
			cpu.PackingTiles[t.Rows-1](t)
		case t.Cols == width:
			tiles[cpu.TileVectors-1](t)
		default:
			tiles[(t.Cols-1)/cpu.Lanes](t)
		}
		t.CheckPrefetch()
	}
	if t.Finish && w.Activation > ActivationRelu {
		for i := row; i < row+t.Rows; i++ {
			w.Activation.Apply(w.C[w.at.C+i*w.CStride+b.cols.lo:][:cols])
		}
	}
}

func (w *worker) addressA(i, k int) unsafe.Pointer {
	if w.K == 0 {
		return nil
	}
	row, step := w.A.steps()
	return address(w.A.Data, w.at.A+i*row+k*step)
}

// aimOutput points the tile at row i and column j of C and of what is added to it.
func (w *worker) aimOutput(i, j int) {
	t, at := &w.tile, w.at.C+i*w.CStride+j
	t.C, t.Residual = address(w.C, at), address(w.Residual, at)
	t.ColBias, t.RowBias = address(w.ColBias, w.at.Bias+j), address(w.RowBias, w.at.Bias+i)
}

func (w *worker) prefetchB(b block) {
	width, depth := cpu.PanelWidth(), b.depth.len()
	switch {
	case w.conv != nil || depth == 0:
	case w.Packed != nil:
		first := address(w.Packed.panels, b.cols.lo*w.K+b.depth.lo*width)
		w.prefetch(first, ceilDiv(b.cols.len(), width), depth*width, w.K*width)
	case w.B.Transposed:
		w.prefetch(address(w.B.Data, w.at.B+b.cols.lo*w.B.Stride+b.depth.lo), b.cols.len(), depth, w.B.Stride)
	default:
		w.prefetch(address(w.B.Data, w.at.B+b.depth.lo*w.B.Stride+b.cols.lo), depth, b.cols.len(), w.B.Stride)
	}
}

func (w *worker) prefetch(first unsafe.Pointer, rows, cols, stride int) {
	w.tile.Prefetch(first, rows, 4*cols, 4*stride)
}
