package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

// Coded is a K×N weight that is stored by columns, as codes of 2, 4 or 8 bits, the low ones first. Each
// block of a column has a scale and a zero point, and the last one is padded.
type Coded struct {
	K, N, Bits, Block int

	Codes  []byte
	Scales []float32

	// The zero points are numbers, or codes of which each column starts a byte. With neither, they are the middle code.
	Zeros     []float32
	ZeroCodes []byte

	panels []float32 // once packed, they stand for all the slices above
	skewed bool      // it has zero points
	most   float32   // the largest magnitude of a scale
}

// WholeWords reports whether blocks of so many codes are whole 32-bit words, as those of a Coded must be.
func WholeWords(block, bits int) bool { return block*bits%32 == 0 }

func (b *Coded) blocks() int    { return integer.CeilDiv(b.K, b.Block) }
func (b *Coded) perWord() int   { return 32 / b.Bits }
func (b *Coded) words() int     { return b.blocks() * b.Block / b.perWord() } // in a column
func (b *Coded) middle() int    { return 1 << (b.Bits - 1) }
func (b *Coded) hasZeros() bool { return b.skewed || b.Zeros != nil || b.ZeroCodes != nil }

func (b *Coded) largestScale() float32 {
	if b.panels != nil {
		return b.most
	}
	return magnitude(b.Scales[:b.N*b.blocks()])
}

// magnitude returns the largest of x.
func magnitude(x []float32) float32 {
	lo, hi := MinMax(x)
	return max(-lo, hi)
}

// A codePanel is the columns of one tile, transposed word by word so that each lies in a lane.
type codePanel struct {
	words  []uint32
	scales []float32

	// With zero points: those, and what each block's codes stand for at the middle one.
	zeros, offsets []float32
}

func (b *Coded) panelSize() int {
	if b.hasZeros() {
		return (b.words() + 3*b.blocks()) * cpu.PanelWidth()
	}
	return (b.words() + b.blocks()) * cpu.PanelWidth()
}

func (b *Coded) panelIn(memory []float32) codePanel {
	words, table := b.words()*cpu.PanelWidth(), b.blocks()*cpu.PanelWidth()
	p := codePanel{words: recast.Slice[uint32](memory[:words]), scales: memory[words:][:table]}
	if b.hasZeros() {
		p.zeros, p.offsets = memory[words+table:][:table], memory[words+2*table:][:table]
	}
	return p
}

// Pack returns a copy of b in the order in which products read it, which takes no more memory.
func (b *Coded) Pack(pool *parallel.Pool) *Coded {
	size, panels := b.panelSize(), integer.CeilDiv(b.N, cpu.PanelWidth())
	packed := &Coded{K: b.K, N: b.N, Bits: b.Bits, Block: b.Block, panels: Aligned[float32](panels * size), skewed: b.hasZeros(), most: b.largestScale()}
	pool.For(panels, grainFor(size), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			b.panel(i, packed.panels[i*size:][:size])
		}
	})
	return packed
}

// panel returns panel i. Unless b is packed, it makes that in the given memory.
func (b *Coded) panel(i int, memory []float32) codePanel {
	if b.panels != nil {
		return b.panelIn(b.panels[i*b.panelSize():])
	}
	p, width, blocks := b.panelIn(memory), cpu.PanelWidth(), b.blocks()
	first, n := i*width, min(width, b.N-i*width)
	if n < width {
		clear(memory)
	}
	transpose(p.words, recast.Slice[uint32](b.Codes[4*first*b.words():]), 4, n, b.words(), width, b.words())
	transpose(p.scales, b.Scales[first*blocks:], 4, n, blocks, width, blocks)
	switch {
	case b.Zeros != nil:
		transpose(p.zeros, b.Zeros[first*blocks:], 4, n, blocks, width, blocks)
	case b.ZeroCodes != nil:
		stride := integer.CeilDiv(blocks*b.Bits, 8)
		for j := range n {
			codes := b.ZeroCodes[(first+j)*stride:][:stride]
			for block := range blocks {
				p.zeros[block*width+j] = float32(codes[block*b.Bits>>3] >> (block * b.Bits & 7) & (1<<b.Bits - 1))
			}
		}
	default:
		return p
	}
	Sub.ScalarRow(p.offsets, float32(b.middle()), p.zeros)
	Mul.Rows(p.offsets, p.offsets, p.scales)
	return p
}
