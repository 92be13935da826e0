package kernel

import (
	"encoding/binary"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
	"github.com/onnxsplit/onnxsplit/internal/parallel"
)

// IntGemm describes the exact product C = (A - AZero) * (B - BZero) of an M×K and a
// K×N matrix of 8-bit integers. No step saturates; sums wrap around at 32 bits.
type IntGemm[TA, TB Byte] struct {
	M, N, K int
	A       Matrix[TA]
	B       Matrix[TB]
	AZero   []TA // none, one, or one for each row
	BZero   []TB // none, one, or one for each column
	C       []int32
	CStride int
}

// Run computes the product.
//
// The tiles multiply unsigned by signed bytes, so an operand of the other kind is
// shifted by 128, and its zero point with it. The zero points come in at the end:
//
//	Σ(a-za)(b-zb) = Σab - za*Σb - zb*(Σa - K*za)
func (g *IntGemm[TA, TB]) Run(pool *parallel.Pool) {
	if g.M == 0 || g.N == 0 {
		return
	}
	g.A.mustHold("A", 0, g.M, g.K)
	g.B.mustHold("B", 0, g.K, g.N)
	mustHold("C", len(g.C), g.M, g.N, g.CStride)
	// A gets a first row of ones, whose product is Σb.
	words := ceilDiv(g.K, 8) * 8 / cpu.IntDepth
	buffer, memory := borrow[int32]((g.M+1)*words + 2*g.M)
	defer memory.release()
	a := packedInts{words: words, zeros: buffer[:g.M], sums: buffer[g.M : 2*g.M], rows: buffer[2*g.M:]}
	pool.For(g.M+1, grainFor(g.K/4), func(lo, hi int) { g.packRows(&a, lo, hi) })
	width := cpu.PanelWidth()
	panels := ceilDiv(g.N, width)
	// Few ranges, since the first panel of each is not prefetched.
	pool.For(panels, max(grainFor((g.M+loadCost)*g.K), panels/pool.Threads()), func(lo, hi int) {
		g.computePanels(&a, span{lo * width, min(hi*width, g.N)})
	})
}

// packedInts is A as the tiles read it.
type packedInts struct {
	words       int // in a row
	rows        []int32
	zeros, sums []int32 // za and Σa - K*za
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

func (g *IntGemm[TA, TB]) packRows(a *packedInts, lo, hi int) {
	flip, data := unsignedFlip[TA](), reinterpret[byte](g.A.Data)
	row, memory := borrow[byte](a.words * cpu.IntDepth)
	defer memory.release()
	fill(row[g.K:], flip) // zero once flipped, which cancels whatever pads B
	for i := lo - 1; i < hi-1; i++ {
		switch {
		case i < 0 || g.K == 0:
			fill(row[:g.K], 1^flip)
		case g.A.Transposed:
			transpose(row, data[i:], 1, g.K, 1, 0, g.A.Stride)
		default:
			copy(row[:g.K], data[i*g.A.Stride:])
		}
		sum := packIntRow(reinterpret[byte](a.rows[(i+1)*a.words:]), row, flip)
		if i >= 0 {
			a.zeros[i] = int32(zeroPoint(g.AZero, i) ^ flip)
			a.sums[i] = sum - int32(g.K)*a.zeros[i]
		}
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

var idleTiles = sync.Pool{New: func() any { return new(simd.Tile) }}

func (g *IntGemm[TA, TB]) computePanels(a *packedInts, cols span) {
	width, flip := cpu.PanelWidth(), unsignedFlip[TB]()^0x80
	buffer, memory := borrow[int32]((a.words + simd.TileRows + 2) * width)
	defer memory.release()
	colZeros, colSums, sums, panel := buffer[:width], buffer[width:2*width], buffer[2*width:], buffer[(simd.TileRows+2)*width:]
	t := idleTiles.Get().(*simd.Tile)
	defer idleTiles.Put(t)
	*t = simd.Tile{
		K: a.words, ARow: 4 * a.words, AStep: 4, B: address(panel, 0), BStep: 4 * width,
		Partial: address(sums, 0), PartialRow: 4 * width,
	}
	for j := cols.lo; j < cols.hi; j += width {
		t.Cols = min(width, cols.hi-j)
		g.packPanel(panel, j, t.Cols, flip)
		for c := range t.Cols {
			colZeros[c] = int32(int8(zeroPoint(g.BZero, j+c) ^ flip))
		}
		g.prefetchPanel(t, span{j + width, min(j+2*width, cols.hi)})
		for first := 0; first <= g.M; first += simd.TileRows {
			t.Rows, t.A = min(simd.TileRows, g.M+1-first), address(a.rows, first*a.words)
			cpu.IntTiles[(t.Rows-1)*cpu.TileVectors+ceilDiv(t.Cols, cpu.Lanes)-1](t)
			t.CheckPrefetch()
			for r := range t.Rows {
				if i := first + r - 1; i < 0 {
					copy(colSums, sums)
				} else {
					cpu.SubProducts(g.C[i*g.CStride+j:][:t.Cols], sums[r*width:], colSums, colZeros, a.zeros[i], a.sums[i])
				}
			}
		}
	}
}

func (g *IntGemm[TA, TB]) prefetchPanel(t *simd.Tile, cols span) {
	switch {
	case cols.len() <= 0 || g.K == 0:
		t.StopPrefetch()
	case g.B.Transposed:
		t.Prefetch(address(g.B.Data, cols.lo*g.B.Stride), cols.len(), g.K, g.B.Stride)
	default:
		t.Prefetch(address(g.B.Data, cols.lo), g.K, cols.len(), g.B.Stride)
	}
}

// packPanel packs n columns of B. What is transposed or ragged is first copied to a
// full rectangle, whose spare bytes never reach the result.
func (g *IntGemm[TA, TB]) packPanel(panel []int32, first, n int, flip byte) {
	width, data, done := cpu.PanelWidth(), reinterpret[byte](g.B.Data), 0
	if !g.B.Transposed && n == width && g.K >= cpu.IntDepth {
		done = g.K - g.K%cpu.IntDepth
		cpu.PackInts(panel[:done/cpu.IntDepth*width], data[first:], g.B.Stride, uint32(flip))
	}
	if done == g.K {
		return
	}
	rest, memory := borrow[byte](roundUp(g.K-done, cpu.IntDepth) * width)
	defer memory.release()
	if g.B.Transposed {
		transpose(rest, data[first*g.B.Stride:], 1, n, g.K, width, g.B.Stride)
	} else {
		for k := done; k < g.K; k++ {
			copy(rest[(k-done)*width:][:n], data[k*g.B.Stride+first:])
		}
	}
	cpu.PackInts(panel[done/cpu.IntDepth*width:][:len(rest)/cpu.IntDepth], rest, width, uint32(flip))
}
