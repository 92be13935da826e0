package kernel

import (
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A region is computed in blocks. One block of B is packed into panels that stay in
// cache, and each strip of rows of A, read where it lies, passes over all of them while
// the next block is prefetched. So A is never copied, and B comes from memory once for
// every blockRows rows.
const (
	blockRows  = 1024
	blockCols  = 64
	blockDepth = 128
	// shallowCols bounds the wider blocks of a small K, whose time goes into writing C.
	shallowCols = 512
	// wideBlock is so many elements that they and the next block stay in the second cache.
	wideBlock = 32 << 10
	// longDepth suits blocks that pay for each piece of a row: of A, if that is the
	// larger operand, or of an image.
	longDepth = 512

	// A single strip uses B once, so it takes B nearly in the order of memory: a few long
	// rows at a time, or as many short ones as make one of those, or whole panels if B is packed or transposed.
	streamRows = 4
	streamCols = 4096
	panelDepth = 1024

	// reportedCols make a run that is worth a call of Conv.Then.
	reportedCols = 1024

	// fewStrips are too few to prefetch a block between them.
	fewStrips = 4
)

// A worker is one thread's state while it computes regions of a batch.
type worker struct {
	*products
	at      Offsets
	summed  span // the range of k that the blocks of the current columns cover
	tile    simd.Tile
	panels  []float32 // the packed block of B
	partial []float32 // sums that await the next block of k
	windows windowPlan
}

var idleWorkers = sync.Pool{New: func() any { return new(worker) }}

// A block is a range of each of the three loops of a product.
type block struct{ rows, cols, depth span }

func borrowWorker(p *products) *worker {
	w := idleWorkers.Get().(*worker)
	w.products = p
	row, step := p.A.steps()
	w.tile = p.blankTile()
	w.tile.ARow, w.tile.AStep = 4*row, 4*step
	return w
}

func (w *worker) release() {
	w.products, w.tile = nil, simd.Tile{}
	idleWorkers.Put(w)
}

// blockShape returns the most columns and the most k in a block of a region.
func (w *worker) blockShape(rows, cols int) (width, depth int) {
	panel := cpu.PanelWidth()
	switch oneStrip := rows <= simd.TileRows; {
	case w.conv != nil && cols > max(w.M, 2*blockCols): // the image comes from memory, in runs as long as the block is wide
		return 2 * blockCols, min(longDepth/2, integer.RoundUp(max(w.K, 1), depthUnit))
	case w.conv != nil || w.M > w.N && !oneStrip:
		depth = longDepth
	case !oneStrip && panel < blockCols && w.Packed == nil && !w.B.Transposed: // narrow tiles would read B a line at a time
		depth = min(2*blockDepth, integer.RoundUp(max(w.K, 1), depthUnit))
		return min(wideBlock/depth&^(blockCols-1), shallowCols), depth
	case !oneStrip && panel < blockCols && w.K > blockDepth: // a narrow tile needs a long sum to repay its call
		return 2 * panel, min(panelDepth, integer.RoundUp(w.K, depthUnit))
	case !oneStrip:
		depth = blockDepth
	case w.Packed != nil:
		return shallowCols, max(w.K, 1)
	case w.B.Transposed || cols <= panel:
		return panel, panelDepth
	default:
		width = min(integer.RoundUp(cols, panel), streamCols)
		return width, max(streamCols/width&^(depthUnit-1), streamRows)
	}
	depth = min(depth, integer.RoundUp(max(w.K, 1), depthUnit))
	return min(blockCols*max(blockDepth/depth, 1), shallowCols), depth
}

// depthUnit makes cuts of k fall on whole squares of a transposition.
const depthUnit = 16

func (w *worker) computeRegion(rows, cols span) {
	if rows.len() <= 0 || cols.len() <= 0 {
		return
	}
	panel, all := cpu.PanelWidth(), span{0, w.K}
	width, depth := w.blockShape(rows.len(), cols.len())
	rowBlocks, colBlocks, depthBlocks := integer.CeilDiv(rows.len(), blockRows), integer.CeilDiv(cols.len(), width), max(integer.CeilDiv(w.K, depth), 1)
	if w.Packed == nil {
		grow(&w.panels, width*depth)
	}
	if depthBlocks > 1 {
		grow(&w.partial, min(rows.len(), blockRows)*width)
	}
	unit := min(depth, depthUnit)
	for i := range rowBlocks {
		b := block{rows.part(i, rowBlocks, 1), cols.part(0, colBlocks, panel), all.part(0, depthBlocks, unit)}
		if w.skipsZeros(b.rows) {
			w.computeNonzero(b.rows, cols)
			continue
		}
		w.summed, w.tile.PartialRow = all, 4*width
		for j, reported := 0, cols.lo; j < colBlocks; j++ {
			end := b.cols.hi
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
			if w.finished != nil && (end-reported >= reportedCols || end == cols.hi) {
				w.finished(Runs{w.at.C + b.rows.lo*w.CStride + reported, b.rows.len(), end - reported, w.CStride})
				reported = end
			}
		}
	}
}
