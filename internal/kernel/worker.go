package kernel

import (
	"sync"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A region is computed in blocks. One block of B is packed into panels that stay in
// L2, and each strip of rows of A, read where it lies, passes over all of them. So A
// is never copied, and B is read from memory once for every blockRows rows.
var (
	blockRows  = 1024
	blockCols  = 256
	blockDepth = 256
	// A single strip of rows uses B once, so it reads B in place, streamRows rows
	// abreast, which the hardware prefetcher can follow.
	streamRows = 8
	streamCols = 4096
	thinDepth  = 1024
	aheadStep  = 128
)

// A worker is one thread's state while it computes regions of a batch.
type worker struct {
	*products
	at      Offsets
	tile    simd.Tile
	panels  []float32 // the packed block of B
	partial []float32 // sums that await the next block of k
	windows windowPlan

	inPlace    bool    // B is not packed, but for a ragged last panel
	aheadLimit uintptr // where prefetching ends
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
	switch thin := rows <= simd.TileRows && w.conv == nil; {
	case thin && w.Packed != nil:
		return panel, max(w.K, 1)
	case thin && (w.B.Transposed || cols <= panel):
		return panel, thinDepth
	case thin:
		return streamCols, streamRows
	}
	width = min(roundUp(cols, panel), blockCols)
	return width, (blockCols * blockDepth / width) &^ 15
}

func (w *worker) computeRegion(rows, cols span) {
	panel, all := cpu.PanelWidth(), span{0, w.K}
	width, depth := w.blockShape(rows.len(), cols.len())
	w.inPlace = rows.len() <= simd.TileRows && w.conv == nil && w.Packed == nil && !w.B.Transposed
	rowBlocks, colBlocks, depthBlocks := ceilDiv(rows.len(), blockRows), ceilDiv(cols.len(), width), max(ceilDiv(w.K, depth), 1)
	if w.Packed == nil {
		grow(&w.panels, width*depth)
	}
	if depthBlocks > 1 {
		grow(&w.partial, min(rows.len(), blockRows)*width)
	}
	w.tile.PartialRow = 4 * width
	// Cuts of k fall on whole blocks of a transposition.
	depthUnit := min(depth, 16)
	for i := range rowBlocks {
		b := block{rows.part(i, rowBlocks, 1), cols.part(0, colBlocks, panel), all.part(0, depthBlocks, depthUnit)}
		for j := range colBlocks {
			if w.conv != nil {
				w.windows.plan(w.conv.Axes, b.cols, depth)
			}
			for k := range depthBlocks {
				next := b
				if k+1 < depthBlocks {
					next.depth = all.part(k+1, depthBlocks, depthUnit)
				} else {
					next.cols, next.depth = cols.part(j+1, colBlocks, panel), all.part(0, depthBlocks, depthUnit)
				}
				w.computeBlock(b, next, k+1 < depthBlocks || j+1 < colBlocks)
				b = next
			}
		}
	}
}

func (w *worker) computeBlock(b, next block, hasNext bool) {
	t, width, depth := &w.tile, cpu.PanelWidth(), b.depth.len()
	t.K, t.Resume, t.Finish = depth, b.depth.lo > 0, b.depth.hi == w.K
	panels, panelStride, packedFrom := w.preparePanels(b)
	// The larger operand is the one that is likely to come from memory.
	tall := w.M > w.N && !w.A.Transposed
	w.stopPrefetch()
	if hasNext && !tall && b.rows.len() > simd.TileRows {
		w.prefetchB(next)
	}
	strips := ceilDiv(b.rows.len(), simd.TileRows)
	for s := range strips {
		rows := b.rows.part(s, strips, 1)
		if tall && s+1 < strips {
			w.prefetch(w.addressA(rows.hi, b.depth.lo), simd.TileRows, depth, w.A.Stride)
		}
		t.Rows, t.A = rows.len(), w.addressA(rows.lo, b.depth.lo)
		tiles := cpu.Tiles[(t.Rows-1)*cpu.TileVectors:]
		for j, panel := b.cols.lo, 0; j < b.cols.hi; j += width {
			t.Cols = min(width, b.cols.hi-j)
			if j < packedFrom {
				t.B, t.BStep = address(w.B.Data, w.at.B+b.depth.lo*w.B.Stride+j), 4*w.B.Stride
			} else {
				t.B, t.BStep = address(panels, panel), 4*width
				panel += panelStride
			}
			if t.Resume || !t.Finish {
				t.Partial = address(w.partial, (rows.lo-b.rows.lo)*t.PartialRow/4+j-b.cols.lo)
			}
			if t.Finish {
				w.aimOutput(rows.lo, j)
			}
			vectors := cpu.TileVectors
			if t.Cols < width {
				vectors = ceilDiv(t.Cols, cpu.Lanes)
			}
			tiles[vectors-1](t)
			if t.Ahead >= w.aheadLimit {
				w.stopPrefetch()
			}
		}
		if t.Finish && w.Activation > ActivationRelu {
			for i := rows.lo; i < rows.hi; i++ {
				w.Activation.Apply(w.C[w.at.C+i*w.CStride+b.cols.lo:][:b.cols.len()])
			}
		}
	}
}

// preparePanels returns the panels of a block of B, the distance between them, and
// the first column that they hold. Earlier columns are read in place.
func (w *worker) preparePanels(b block) (panels []float32, stride, first int) {
	width := cpu.PanelWidth()
	switch {
	case w.K == 0:
		return nil, 0, b.cols.lo
	case w.Packed != nil:
		return w.Packed.panels[b.cols.lo*w.K+b.depth.lo*width:], w.K * width, b.cols.lo
	case w.conv != nil:
		w.windows.pack(w.panels, w.B.Data[w.at.B:], b.depth)
		return w.panels, w.windows.panelStride, b.cols.lo
	case w.inPlace && b.cols.len() == wholeVectors(b.cols.len()):
		return nil, 0, b.cols.hi
	case w.inPlace:
		b.cols.lo = b.cols.hi - b.cols.len()%width
	}
	packPanels(w.panels, &w.B, w.at.B, b.depth, b.cols)
	return w.panels, b.depth.len() * width, b.cols.lo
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

// prefetch has the coming tiles fetch rows of cols elements, stride apart.
func (w *worker) prefetch(first unsafe.Pointer, rows, cols, stride int) {
	t := &w.tile
	t.AheadStep, t.AheadWidth, t.AheadStride = uintptr(aheadStep), uintptr(4*cols)+uintptr(first)%cacheLine, uintptr(4*stride)
	t.Ahead = uintptr(first) &^ (cacheLine - 1)
	t.AheadEnd, w.aheadLimit = t.Ahead+t.AheadWidth, t.Ahead+uintptr(rows)*t.AheadStride
}

// stopPrefetch parks the prefetcher on memory that is already in cache.
func (w *worker) stopPrefetch() {
	t := &w.tile
	t.Ahead, t.AheadStep = uintptr(unsafe.Pointer(t)), 0
	t.AheadEnd, w.aheadLimit = ^uintptr(0), ^uintptr(0)
}
