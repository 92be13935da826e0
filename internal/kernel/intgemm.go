package kernel

import (
	"encoding/binary"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// IntGemm describes the exact product C = (A - AZero) * (B - BZero) of an M×K and a
// K×N matrix of 8-bit integers. No step saturates; sums wrap around at 32 bits.
type IntGemm[TA, TB Byte] struct {
	M, N, K int
	A       Matrix[TA]
	B       Matrix[TB]
	AZero   []TA        // none, one, or one for each row
	BZero   []TB        // none, one, or one for each column
	Packed  *PackedInts // if not nil, stands for B

	C       []int32
	CStride int
	// Scaled, if not nil, takes the place of C: the sums become float32, and end as those of that
	// product would. Its operands are not used.
	Scaled *Gemm
}

// PackedInts is a constant right operand: each panel, after the sums of its columns.
type PackedInts struct {
	panels []int32
	spills []spills // of each panel
}

// spills are the bytes that were taken out of a panel, so that no sum saturates: see simd.Set.Spill. Weights have few.
type spills struct{ words, offsets []int32 }

// spill takes them out of the first n columns of some rows, and reuses the memory of s.
func (s *spills) spill(rows []int32, n int) {
	width := cpu.PanelWidth()
	depth := len(rows) / width
	s.words, s.offsets = s.words[:0], s.offsets[:0]
	for j := 0; j < n && depth > 0 && cpu.Spill != nil; j += cpu.Lanes {
		words, offsets := slices.Grow(s.words, depth*cpu.Lanes), slices.Grow(s.offsets, 1+depth)
		count := cpu.Spill(rows[j:], words[len(words):cap(words)], offsets[len(offsets)+1:len(offsets)+1+depth])
		offsets = append(offsets, int32(count))
		s.words, s.offsets = words[:len(words)+count*cpu.Lanes], offsets[:len(offsets)+count]
	}
}

// words is the length of a row of A as the tiles read it.
func (g *IntGemm[TA, TB]) words() int { return integer.RoundUp(g.K, 8) / cpu.IntDepth }

func (g *IntGemm[TA, TB]) panelSize() int { return (1 + g.words()) * cpu.PanelWidth() }

// Pack copies B, for later products with the same one.
func (g *IntGemm[TA, TB]) Pack(pool *parallel.Pool) *PackedInts {
	g.B.mustHold("B", 0, g.K, g.N)
	width, size, ones := cpu.PanelWidth(), g.panelSize(), g.ones()
	panels := integer.CeilDiv(g.N, width)
	p := &PackedInts{Aligned[int32](panels * size), make([]spills, panels)}
	pool.For(panels, grainFor(size), func(lo, hi int) {
		var s spills
		for i := lo; i < hi; i++ {
			g.packPanel(p.panels[i*size:][:size], &s, i*width, ones)
			p.spills[i] = spills{slices.Clone(s.words), slices.Clone(s.offsets)}
		}
	})
	return p
}

// ones returns the row of A whose products are the sums of the columns of B.
func (g *IntGemm[TA, TB]) ones() []int32 {
	row, words := make([]byte, integer.RoundUp(g.K, 8)), make([]int32, g.words())
	Repeat(row[:g.K], 1)
	packIntRow(recast.Slice[byte](words), row, 0)
	return words
}

// Run computes the product.
//
// The tiles multiply unsigned by signed bytes, so an operand of the other kind is
// shifted by 128, and its zero point with it. Each sum starts from the zero points' terms:
//
//	Σ(a-za)(b-zb) = Σab - za*Σb - zb*(Σa - K*za)
func (g *IntGemm[TA, TB]) Run(pool *parallel.Pool) {
	if g.M == 0 || g.N == 0 {
		return
	}
	result := g.Scaled
	if result == nil {
		result = &Gemm{C: recast.Slice[float32](g.C), CStride: g.CStride}
	}
	result.M, result.N = g.M, g.N
	result.mustHoldResult(Offsets{})
	g.A.mustHold("A", 0, g.M, g.K)
	a := intRows{words: g.words(), alike: len(g.AZero) <= 1}
	if g.Packed == nil {
		g.B.mustHold("B", 0, g.K, g.N)
		a.ones = g.ones()
	}
	for j := range max(len(g.BZero), 1) {
		a.alike = a.alike && g.signedZero(j) == 0
	}
	buffer, memory := Borrow[int32](g.M * (a.words + 2))
	defer memory.Release()
	a.zeros, a.sums, a.rows = buffer[:g.M], buffer[g.M:2*g.M], buffer[2*g.M:]
	if a.alike && unsignedFlip[TA]() == 0 && !g.A.Transposed && g.A.Stride == g.K && g.K == 4*a.words {
		a.rows, a.zeros[0] = recast.Slice[int32](g.A.Data), int32(zeroPoint(g.AZero, 0))
	} else {
		pool.For(g.M, grainFor(g.K/4), func(lo, hi int) { g.packRows(&a, lo, hi) })
	}
	width := cpu.PanelWidth()
	panels := integer.CeilDiv(g.N, width)
	// Few ranges, since the first panel of each is not prefetched.
	pool.For(panels, max(grainFor((g.M+loadCost)*g.K), panels/pool.Threads()), func(lo, hi int) {
		g.computePanels(&a, result, span{lo * width, min(hi*width, g.N)})
	})
}

// intRows is A as the tiles read it.
type intRows struct {
	words       int // in a row
	rows, ones  []int32
	zeros, sums []int32 // za and Σa - K*za
	alike       bool    // all rows start from the same terms, as there is one za and zb is 0
}

func (g *IntGemm[TA, TB]) signedZero(j int) int32 {
	return int32(int8(zeroPoint(g.BZero, j) ^ unsignedFlip[TB]() ^ 0x80))
}

func zeroPoint[Q Byte](zeros []Q, i int) byte {
	switch len(zeros) {
	case 0:
		return 0
	case 1:
		return byte(zeros[0])
	}
	return byte(zeros[i])
}

func (g *IntGemm[TA, TB]) packRows(a *intRows, lo, hi int) {
	flip, data := unsignedFlip[TA](), recast.Slice[byte](g.A.Data)
	row, memory := Borrow[byte](a.words * cpu.IntDepth)
	defer memory.Release()
	Repeat(row[g.K:], flip) // zero once flipped, which cancels whatever pads B
	for i := lo; i < hi; i++ {
		switch {
		case g.K == 0:
		case g.A.Transposed:
			transpose(row, data[i:], 1, g.K, 1, 0, g.A.Stride)
		default:
			copy(row[:g.K], data[i*g.A.Stride:])
		}
		a.zeros[i] = int32(zeroPoint(g.AZero, i) ^ flip)
		a.sums[i] = packIntRow(recast.Slice[byte](a.rows[i*a.words:]), row, flip) - int32(g.K)*a.zeros[i]
	}
}

// packIntRow flips the bytes of row, eight at a time, stores them as the tiles read
// them, and returns their sum.
func packIntRow(dst, row []byte, flip byte) (sum int32) {
	const evenBytes = 0x00ff00ff00ff00ff
	spread := func(x uint64) uint64 {
		x = (x | x<<16) & 0x0000ffff0000ffff
		return (x | x<<8) & evenBytes
	}
	for i := 0; i < len(row); i += 8 {
		x := binary.LittleEndian.Uint64(row[i:]) ^ uint64(flip)*0x0101010101010101
		sum += int32((x&evenBytes + x>>8&evenBytes) * 0x0001000100010001 >> 48)
		if cpu.IntDepth == 4 {
			binary.LittleEndian.PutUint64(dst[i:], x)
		} else {
			binary.LittleEndian.PutUint64(dst[2*i:], spread(x&0xffffffff))
			binary.LittleEndian.PutUint64(dst[2*i+8:], spread(x>>32))
		}
	}
	return sum
}

func (g *IntGemm[TA, TB]) computePanels(a *intRows, result *Gemm, cols span) {
	width, size := cpu.PanelWidth(), g.panelSize()
	buffer, memory := Borrow[int32]((2+simd.TileRows)*width + size)
	defer memory.Release()
	nothing, colZeros, starts, panel := buffer[:width], buffer[width:2*width], buffer[2*width:], buffer[(2+simd.TileRows)*width:]
	clear(nothing)
	clear(colZeros)
	t := new(result.blankTile())
	t.K, t.ARow, t.AStep, t.BStep = a.words, 4*a.words, 4, 4*width
	t.Partial, t.Finish, t.Scaled = address(starts, 0), true, g.Scaled != nil
	if !a.alike {
		t.PartialRow = 4 * width
	}
	strips := integer.CeilDiv(g.M, simd.TileRows)
	var s spills
	for j := cols.lo; j < cols.hi; j += width {
		if g.Packed != nil {
			panel, s = g.Packed.panels[j/width*size:][:size], g.Packed.spills[j/width]
		} else {
			g.packPanel(panel, &s, j, a.ones)
		}
		t.Spills, t.SpillOffsets = address(s.words, 0), address(s.offsets, 0)
		t.Cols, t.B = min(width, cols.hi-j), address(panel[width:], 0)
		for c := 0; c < t.Cols && !a.alike; c++ {
			colZeros[c] = g.signedZero(j + c)
		}
		g.prefetchPanel(t, span{j + width, min(j+2*width, cols.hi)})
		for strip := range strips {
			rows := span{0, g.M}.part(strip, strips, 1)
			for i := rows.lo; i < rows.hi && (i == 0 || !a.alike); i++ {
				cpu.SubProducts(starts[(i-rows.lo)*width:][:width], nothing, panel, colZeros, a.zeros[i], a.sums[i])
			}
			t.Rows, t.A = rows.len(), address(a.rows, rows.lo*a.words)
			result.aim(t, &Offsets{}, rows.lo, j)
			tileFor(cpu.IntTiles, t)(t)
			t.CheckPrefetch()
		}
	}
}

func (g *IntGemm[TA, TB]) prefetchPanel(t *simd.Tile, cols span) {
	switch {
	case cols.len() <= 0 || g.K == 0:
		t.StopPrefetch()
	case g.Packed != nil:
		size := g.panelSize()
		t.Prefetch(address(g.Packed.panels, cols.lo/cpu.PanelWidth()*size), 1, 4*size, 4*size)
	case g.B.Transposed:
		t.Prefetch(address(g.B.Data, cols.lo*g.B.Stride), cols.len(), g.K, g.B.Stride)
	default:
		t.Prefetch(address(g.B.Data, cols.lo), g.K, cols.len(), g.B.Stride)
	}
}

// packPanel packs the columns of B from first on, after their sums.
func (g *IntGemm[TA, TB]) packPanel(panel []int32, s *spills, first int, ones []int32) {
	width := cpu.PanelWidth()
	g.packColumns(panel[width:], first, min(width, g.N-first), unsignedFlip[TB]()^0x80)
	clear(panel[:width])
	sums := address(panel, 0)
	t := &simd.Tile{
		Rows: 1, Cols: width, K: len(ones), A: address(ones, 0), AStep: 4,
		B: address(panel[width:], 0), BStep: 4 * width, Partial: sums, C: sums,
	}
	t.StopPrefetch()
	tileFor(cpu.IntTiles, t)(t)
	s.spill(panel[width:g.panelSize()], min(width, g.N-first))
}

// packColumns packs n columns of B. What is transposed or ragged is first copied to a
// full rectangle, whose spare bytes never reach the result.
func (g *IntGemm[TA, TB]) packColumns(panel []int32, first, n int, flip byte) {
	width, data, done := cpu.PanelWidth(), recast.Slice[byte](g.B.Data), 0
	if !g.B.Transposed && n == width && g.K >= cpu.IntDepth {
		done = g.K - g.K%cpu.IntDepth
		cpu.PackInts(panel[:done/cpu.IntDepth*width], data[first:], g.B.Stride, uint32(flip))
	}
	if done == g.K {
		return
	}
	rest, memory := Borrow[byte](integer.RoundUp(g.K-done, cpu.IntDepth) * width)
	defer memory.Release()
	if g.B.Transposed {
		transpose(rest, data[first*g.B.Stride:], 1, n, g.K, width, g.B.Stride)
	} else {
		for k := done; k < g.K; k++ {
			copy(rest[(k-done)*width:][:n], data[k*g.B.Stride+first:])
		}
	}
	cpu.PackInts(panel[done/cpu.IntDepth*width:][:len(rest)/cpu.IntDepth], rest, width, uint32(flip))
}
