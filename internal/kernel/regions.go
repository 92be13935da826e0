package kernel

import (
	"math"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

const (
	// productPerThread is the least number of multiply-adds that repays a thread.
	productPerThread = 1 << 18
	// productPerRegion is so many that the cold start of a region is lost in them.
	productPerRegion = 1 << 27
	// loadCost is how many multiply-adds take as long as fetching an element of B.
	loadCost = 16
)

// A products is a batch of products in progress, each cut into a grid of regions
// that threads compute independently.
type products struct {
	Gemm
	conv               *Conv // if not nil, B is the windows of an image
	offsets            func(int) Offsets
	rowParts, colParts int
	pages              pages

	// Methods bound once, to spare an allocation in every call.
	compute, dot, touch func(lo, hi int)
}

var idleProducts = sync.Pool{New: func() any {
	p := new(products)
	p.compute, p.dot, p.touch = p.computeRegions, p.computeDots, p.pages.touch
	return p
}}

func borrowProducts(g *Gemm, conv *Conv, offsets func(int) Offsets) *products {
	p := idleProducts.Get().(*products)
	p.Gemm, p.conv, p.offsets = *g, conv, offsets
	return p
}

func (p *products) release() {
	*p = products{compute: p.compute, dot: p.dot, touch: p.touch}
	idleProducts.Put(p)
}

func runProducts(pool *parallel.Pool, g *Gemm, conv *Conv, count int, offsets func(int) Offsets) {
	if g.M == 0 || g.N == 0 || count == 0 {
		return
	}
	p := borrowProducts(g, conv, offsets)
	p.mapLargerOperand(pool)
	cost := (g.M + loadCost) * integer.RoundUp(g.N, cpu.Lanes) * (g.K + loadCost)
	p.chooseGrid(regionsPerProduct(pool.Threads(), count, cost))
	regions := p.rowParts * p.colParts
	pool.For(count*regions, productPerThread*regions/cost, p.compute)
	p.release()
}

// mapLargerOperand reads a little of the operand that may be weights in a mapped file
// which nothing has read yet. Tiles would fault on the same pages from every thread,
// and the processor drops a prefetch of a page that is not mapped.
func (p *products) mapLargerOperand(pool *parallel.Pool) {
	switch at := p.offsets(0); {
	case p.K*max(p.M, p.N) < 4*faultSpan:
		return
	case p.M > p.N || p.conv != nil:
		p.pages = pagesOf(&p.A, at.A, p.M, p.K)
	case p.Packed == nil && p.B.Encoded == nil:
		p.pages = pagesOf(&p.B, at.B, p.K, p.N)
	}
	spans := integer.CeilDiv(len(p.pages.data), faultSpan)
	pool.For(spans, max(spans/pool.Threads(), 2), p.touch)
}

// regionsPerProduct gives every thread equal work, in few regions: within one, the
// next block of B is prefetched, but the first comes cold.
func regionsPerProduct(threads, count, cost int) int {
	if threads == 1 || count >= 4*threads {
		return 1
	}
	regions := 1
	for count*regions%threads != 0 {
		regions++
	}
	regions *= min(max(cost/regions/productPerRegion, 1), 4)
	return min(regions, max(cost/productPerThread, 1))
}

// chooseGrid picks the grid whose regions read the least of A and B.
func (p *products) chooseGrid(regions int) {
	least := math.MaxInt
	for rowParts := 1; rowParts <= regions; rowParts++ {
		if regions%rowParts != 0 {
			continue
		}
		colParts := regions / rowParts
		if read := integer.CeilDiv(p.M, rowParts) + integer.RoundUp(integer.CeilDiv(p.N, colParts), p.colUnit()); read < least {
			least, p.rowParts, p.colParts = read, rowParts, colParts
		}
	}
}

// colUnit is the multiple of columns at which a product may be cut.
func (p *products) colUnit() int {
	if p.Packed != nil {
		return cpu.PanelWidth()
	}
	return cpu.Lanes
}

func (p *products) computeRegions(lo, hi int) {
	w := borrowWorker(p)
	regions := p.rowParts * p.colParts
	for i := lo; i < hi; i++ {
		w.at = p.offsets(i / regions)
		p.checkBounds(w.at)
		if p.sharesPanels() {
			w.computeShare(i % regions)
			continue
		}
		rows := span{0, p.M}.part(i%regions%p.rowParts, p.rowParts, 1)
		w.computeRegion(rows, span{0, p.N}.part(i%regions/p.rowParts, p.colParts, p.colUnit()))
	}
	w.release()
}

// sharesPanels reports whether regions should end within packed panels, which are too wide to come
// out even.
func (p *products) sharesPanels() bool {
	panels := p.N / cpu.PanelWidth()
	return p.Packed != nil && p.rowParts == 1 && p.M >= 4*simd.TileRows && p.N%cpu.PanelWidth() == 0 && panels > p.colParts
}

// computeShare computes an even share of the rows of all panels: the end of one panel, some whole
// ones, and the start of another.
func (w *worker) computeShare(i int) {
	width := cpu.PanelWidth()
	share := span{0, w.N / width * w.M}.part(i, w.colParts, 1)
	first, end := integer.CeilDiv(share.lo, w.M)*width, share.hi/w.M*width
	w.computeRegion(span{0, w.M}, span{first, end})
	if row := share.lo % w.M; row > 0 {
		w.computeRegion(span{row, w.M}, span{first - width, first})
	}
	w.computeRegion(span{0, share.hi % w.M}, span{end, end + width})
}

func (p *products) checkBounds(at Offsets) {
	p.A.mustHold("A", at.A, p.M, p.K)
	if p.Packed == nil && p.conv == nil {
		p.B.mustHold("B", at.B, p.K, p.N)
	}
	p.mustHoldResult(at)
}
