package kernel

import (
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// GatheredGemm describes float32 products whose right operands are made of blocks of rows from one
// matrix, as those of a block-sparse product are. The bits are those of a Gemm on copies of the
// blocks, but the blocks go straight into the cache of the thread that multiplies them.
type GatheredGemm struct {
	M, N     int
	Block    int       // rows in a block
	B        []float32 // blocks of Block×N
	Products []GatheredProduct
	C        []float32 // an M×N matrix for each product
}

// GatheredProduct is one of those products. Without blocks, it is zero.
type GatheredProduct struct {
	A      []float32 // M rows, with a column for each row of the blocks
	Blocks []int
}

// A gatherer is one thread's state.
type gatherer struct {
	tile           simd.Tile
	panel, partial []float32
}

var idleGatherers = sync.Pool{New: func() any { return new(gatherer) }}

// Run computes the products.
func (g *GatheredGemm) Run(pool *parallel.Pool) {
	width, blocks := cpu.PanelWidth(), 0
	for _, p := range g.Products {
		blocks += len(p.Blocks)
		mustHold("A", len(p.A), g.M, len(p.Blocks)*g.Block, len(p.Blocks)*g.Block)
	}
	mustHold("C", len(g.C), len(g.Products)*g.M, g.N, g.N)
	if len(g.Products)*g.M*g.N == 0 {
		return
	}
	cost := (g.M + loadCost) * (blocks*g.Block/len(g.Products) + 1) * g.N
	pool.For(len(g.Products), integer.CeilDiv(productPerThread, cost), func(lo, hi int) {
		w := idleGatherers.Get().(*gatherer)
		grow(&w.panel, max(blockDepth, g.Block)*width)
		grow(&w.partial, g.M*width)
		w.tile = simd.Tile{AStep: 4, B: address(w.panel, 0), BStep: 4 * width, PartialRow: 4 * width, Alpha: 1, CRow: 4 * g.N}
		for i := lo; i < hi; i++ {
			w.tile.StopPrefetch()
			if i+1 < hi && len(g.Products[i+1].Blocks) > 0 { // each A is read once, and comes from memory
				next := g.Products[i+1]
				w.tile.Prefetch(address(next.A, 0), 1, 4*g.M*len(next.Blocks)*g.Block, 4)
			}
			w.multiply(g, g.Products[i], g.C[i*g.M*g.N:][:g.M*g.N])
		}
		w.tile = simd.Tile{}
		idleGatherers.Put(w)
	})
}

func (w *gatherer) multiply(g *GatheredGemm, p GatheredProduct, c []float32) {
	if len(p.Blocks) == 0 {
		clear(c)
		return
	}
	t, width, k := &w.tile, cpu.PanelWidth(), len(p.Blocks)*g.Block
	rounds, strips := integer.CeilDiv(len(p.Blocks), max(blockDepth/g.Block, 1)), integer.CeilDiv(g.M, simd.TileRows)
	for first := 0; first < g.N; first += width {
		t.ARow, t.Cols = 4*k, min(width, g.N-first)
		for round := range rounds {
			blocks := span{0, len(p.Blocks)}.part(round, rounds, 1)
			for position, block := range p.Blocks[blocks.lo:blocks.hi] {
				cpu.Pack(w.panel[position*g.Block*width:], g.B[block*g.Block*g.N:][first:g.Block*g.N], g.Block, t.Cols, g.N, 0)
			}
			t.K, t.Resume, t.Finish = blocks.len()*g.Block, round > 0, round == rounds-1
			for strip := range strips {
				rows := span{0, g.M}.part(strip, strips, 1)
				t.Rows, t.A = rows.len(), address(p.A, rows.lo*k+blocks.lo*g.Block)
				t.Partial, t.C = address(w.partial, rows.lo*width), address(c, rows.lo*g.N+first)
				tileFor(cpu.Tiles, t)(t)
				t.CheckPrefetch()
			}
		}
	}
}
