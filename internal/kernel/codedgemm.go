package kernel

import (
	"encoding/binary"
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// CodedGemm is a Gemm whose B is coded, and whose A is not transposed. Unless AnyOrder is set, it has the bits
// of a product with the decoded weight.
type CodedGemm struct {
	Gemm
	Weight *Coded

	// InBytes, with AnyOrder, allows each block of A to be rounded to 8 bits.
	InBytes bool
}

const (
	// planes is how many bytes it takes to hold a block of A about as well as float32 does. Each is what the
	// ones before it left.
	planes = 3

	// Few rows are multiplied as such bytes, as they cannot repay decoding the weight. With VNNI three products
	// of bytes take hardly longer than one of floats.
	fewRows, fewRowsVNNI = 4, 24

	// longestBlock keeps the sum of a block's products within an int32.
	longestBlock = 1 << 15

	// headerBytes come before each block of rounded A: its scale, and the sum to start from.
	headerBytes = 8

	// codedRows is the most rows that pass over a panel before the next, so that A stays in the second cache.
	codedRows = 240
)

// Run computes the product.
func (g CodedGemm) Run(pool *parallel.Pool) {
	if g.N, g.K = g.Weight.N, g.Weight.K; g.M == 0 || g.N == 0 {
		return
	}
	g.A.mustHold("A", 0, g.M, g.K)
	g.mustHoldResult(Offsets{})
	if each := g.bytesEach(); each > 0 {
		a := g.round(pool, each)
		defer a.memory.Release()
		if g.multiply(pool, a); each == 1 || g.lostNothing(a) {
			return
		}
	}
	g.multiply(pool, nil)
}

// lostNothing reports whether the rounding of A was too fine to show in C. It shows where the large elements of a
// block meet no weight, and leave the result to small ones.
func (g *CodedGemm) lostNothing(a *roundedRows) bool {
	// The estimate takes every weight as the largest, so the error is some tens of times less.
	const share = 1e-4
	b := g.Weight
	largest := float64(b.largestScale()) * float64(b.middle())
	for i := range g.M {
		squares, last := 0.0, a.bytes[((i+1)*a.each-1)*a.stride:][:a.stride]
		for at := 0; at < len(last); at += headerBytes + b.Block {
			step := float64(math.Float32frombits(binary.LittleEndian.Uint32(last[at:])))
			squares += step * step * float64(b.Block)
		}
		if !(math.Abs(float64(g.Alpha))*largest*math.Sqrt(squares) < share*float64(magnitude(g.C[i*g.CStride:][:g.N]))) {
			return false
		}
	}
	return true
}

// multiply takes A as it is if a is nil.
func (g *CodedGemm) multiply(pool *parallel.Pool, a *roundedRows) {
	b, width := g.Weight, cpu.PanelWidth()
	panels, parts := integer.CeilDiv(g.N, width), integer.CeilDiv(g.M, codedRows)
	if a != nil && panels%pool.Threads() != 0 && g.M >= 4*simd.TileRows*pool.Threads() {
		parts = integer.RoundUp(parts, pool.Threads())
	}
	cost := (g.M/parts + loadCost) * g.K * width / 16
	pool.For(parts*panels, max(grainFor(cost/4), parts*panels/pool.Threads()/4), func(lo, hi int) {
		spare := 0
		if b.panels == nil {
			spare = b.panelSize()
		}
		buffer, memory := Borrow[float32](spare + (codedRows+blockDepth+1)*width)
		defer memory.Release()
		t := new(g.blankTile())
		t.StopPrefetch()
		for task := lo; task < hi; task++ {
			i := task % panels
			p, rows, cols := b.panel(i, buffer[:spare]), span{0, g.M}.part(task/panels, parts, 1), span{i * width, min((i+1)*width, g.N)}
			if a != nil {
				g.multiplyBytes(t, a, p, rows, cols, buffer[spare:])
			} else {
				g.multiplyDecoded(t, p, rows, cols, buffer[spare:])
			}
		}
	})
}

// bytesEach returns in how many bytes an element of A is to be held, or 0 to leave it as it is.
func (g *CodedGemm) bytesEach() int {
	b := g.Weight
	if !g.AnyOrder || cpu.CodeTiles[b.Bits] == nil || b.Block%cpu.Lanes != 0 || b.Block > longestBlock {
		return 0
	}
	each, vnni := planes, cpu.IntDepth == 4 && cpu.Spill == nil
	if g.InBytes && (b.Bits == 4 || vnni || g.M <= fewRows) { // without VNNI, 8-bit codes are no faster than floats
		each = 1
	} else if g.M > fewRows && !vnni || g.M > fewRowsVNNI || g.Residual != nil { // which a second try may find overwritten
		return 0
	}
	for i := range g.M {
		if !allFinite(g.A.Data[i*g.A.Stride:][:g.K]) {
			return 0
		}
	}
	return each
}

// multiplyDecoded decodes as much of a panel at a time as stays in the first cache.
func (g *CodedGemm) multiplyDecoded(t *simd.Tile, p codePanel, rows, cols span, buffer []float32) {
	b, width := g.Weight, cpu.PanelWidth()
	decoded, middle, partial := buffer[:blockDepth*width], buffer[blockDepth*width:][:width], buffer[(blockDepth+1)*width:]
	Fill(middle, float32(b.middle()))
	strips := integer.CeilDiv(rows.len(), simd.TileRows)
	t.Cols, t.ARow, t.AStep, t.B, t.BStep, t.PartialRow = cols.len(), 4*g.A.Stride, 4, address(decoded, 0), 4*width, 4*width
	for first := 0; first < g.K; first += blockDepth {
		end := min(first+blockDepth, g.K)
		for k := first; k < end; {
			block, zeros := k/b.Block, middle
			if p.zeros != nil {
				zeros = p.zeros[block*width:]
			}
			next := min((block+1)*b.Block, first+blockDepth)
			cpu.DecodeCodes[b.Bits](decoded[(k-first)*width:], p.words[k*b.Bits/32*width:next*b.Bits/32*width], p.scales[block*width:], zeros)
			k = next
		}
		t.K, t.Resume, t.Finish = end-first, first > 0, end == g.K
		for s := range strips {
			strip := rows.part(s, strips, 1)
			t.Rows, t.A, t.Partial = strip.len(), address(g.A.Data, strip.lo*g.A.Stride+first), address(partial, (strip.lo-rows.lo)*width)
			if t.Finish {
				g.aim(t, &Offsets{}, strip.lo, cols.lo)
			}
			tileFor(cpu.Tiles, t)(t)
		}
	}
}

// roundedRows is A as code tiles read it: each of its rows as one or more rows of bytes that add up to it.
type roundedRows struct {
	bytes        []byte
	each, stride int
	sums         []float32 // of each block of those rows, if the weight has zero points
	memory       *Scratch
}

// The order in which a word's codes meet the elements of A: the lowest of each byte come first.
var codeOrders = [...]*[16]int32{
	2: {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15},
	4: {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15},
	8: {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
}

func (g *CodedGemm) round(pool *parallel.Pool, each int) *roundedRows {
	b, blocks := g.Weight, g.Weight.blocks()
	a := &roundedRows{each: each, stride: blocks * (headerBytes + b.Block)}
	all, memory := Borrow[byte](g.M * each * (a.stride + 4*blocks))
	a.bytes, a.sums, a.memory = all[:g.M*each*a.stride], recast.Slice[float32](all[g.M*each*a.stride:]), memory
	pool.For(g.M, grainFor(g.K), func(lo, hi int) {
		own, memory := Borrow[float32](blocks * b.Block)
		defer memory.Release()
		for i := lo; i < hi; i++ {
			x, rest := g.A.Data[i*g.A.Stride:][:g.K], own
			if g.K < len(own) {
				clear(own[copy(own, x):])
				x = own
			}
			for row := i * each; row < (i+1)*each; row, x = row+1, own {
				if row+1 == (i+1)*each {
					rest = nil
				}
				cpu.RoundBlocks(a.bytes[row*a.stride:], x, rest, b.Block, int32(b.middle()), codeOrders[b.Bits])
				for block := 0; block < blocks && b.hasZeros(); block++ {
					header := a.bytes[row*a.stride+block*(headerBytes+b.Block):]
					scale, start := math.Float32frombits(binary.LittleEndian.Uint32(header)), int32(binary.LittleEndian.Uint32(header[4:]))
					a.sums[row*blocks+block] = scale * float32(-start>>(b.Bits-1))
				}
			}
		}
	})
	return a
}

// multiplyBytes takes the codes less the middle one. What other zero points add to that is a small product of floats.
func (g *CodedGemm) multiplyBytes(t *simd.Tile, a *roundedRows, p codePanel, rows, cols span, sums []float32) {
	b, width, tiles := g.Weight, cpu.PanelWidth(), cpu.CodeTiles[g.Weight.Bits]
	blocks, strips := b.blocks(), integer.CeilDiv(rows.len(), len(tiles)/a.each)
	for s := range strips {
		strip := rows.part(s, strips, 1)
		t.Rows, t.Cols, t.K, t.Partial, t.PartialRow = strip.len()*a.each, width, blocks, address(sums, 0), 4*width
		if p.offsets == nil {
			clear(sums[:t.Rows*width])
		} else {
			t.A, t.ARow, t.AStep, t.B, t.BStep = address(a.sums, strip.lo*a.each*blocks), 4*blocks, 4, address(p.offsets, 0), 4*width
			t.Resume, t.Finish = false, false
			tileFor(cpu.Tiles, t)(t)
		}
		t.A, t.ARow, t.AStep = address(a.bytes, strip.lo*a.each*a.stride), a.stride, headerBytes+b.Block
		t.B, t.Scales, t.Words = address(p.words, 0), address(p.scales, 0), b.Block/b.perWord()
		tiles[t.Rows-1](t)
		for i := 0; i < strip.len() && a.each > 1; i++ {
			parts := sums[i*a.each*width:]
			cpu.Folds[simd.Add].Columns(parts[:width], parts[width:], a.each-1, width)
			copy(sums[i*width:][:width], parts)
		}
		g.finish(t, sums, &Offsets{}, strip, cols)
	}
}
