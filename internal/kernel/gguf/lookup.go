package gguf

import (
	"math"
	"math/bits"

	"github.com/x448/float16"
)

// The formats whose codes stand for entries of a table: single values, or runs of four or eight.

var (
	// doubledFloat4 is twice the values of float4e2m1, so its scales are halved. It has no negative zero.
	doubledFloat4 = [16]float32{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

	nonLinear = [16]float32{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
)

func mxfp4(b block, i int) float32 {
	return float32(math.Ldexp(1, int(b[0])-128)) * doubledFloat4[b.planar(1, 4, 16, i)]
}

// nvfp4 has a float8e4m3fn scale for each 16 elements. Its sign is ignored, and positive NaN is 0.
func nvfp4(b block, i int) float32 {
	var scale float32
	if code := b[i/16]; code != 0x7f { // as a float16, whose exponent has a bias of 15 and not of 7
		scale = float16.Frombits(uint16(code&0x7f)<<7).Float32() * 0x1p7
	}
	return scale * doubledFloat4[b.planar(4, 4, 8, i)]
}

func iq4NL(b block, i int) float32 { return b.half(0) * nonLinear[b.planar(2, 4, 16, i)] }

func iq4XS(b block, i int) float32 {
	scale := b.code(2, 2, i/32)<<4 | b.code(4, 4, i/32)
	return b.half(0) * float32(scale-32) * nonLinear[b.planar(8, 4, 16, i)]
}

// codebook is a list of runs, whose elements are codes for a few levels.
type codebook struct {
	run, bits int
	levels    []float32
	codes     block
}

// at returns element i of a block, whose run is the given entry.
func (c *codebook) at(entry, i int) float32 {
	return c.levels[c.codes.code(0, c.bits, entry*c.run+i%c.run)]
}

// evenSign returns the sign of element i from those of seven in its eight. The last makes their number even.
func evenSign(seven, i int) int { return (seven | bits.OnesCount(uint(seven))%2<<7) >> (i % 8) & 1 }

// signsAndScale reads the word of 32 elements, which has seven signs for each eight and then a scale.
func (b block) signsAndScale(at, i int) (sign, scale int) {
	return evenSign(b.code(at, 7, i%32/8), i), b.bits(at, 28, 4)
}

// oddScale returns the block's scale times an odd number of steps.
func (b block) oddScale(code int, step float32) float32 { return b.half(0) * float32(2*code+1) * step }

func iq2XXS(b block, i int) float32 {
	group := 2 + i/32*8
	sign, scale := b.signsAndScale(group+4, i)
	return negatedIf(sign, b.oddScale(scale, 1.0/8)*iq2XXSBook.at(b.code(group, 8, i%32/8), i))
}

func iq2XS(b block, i int) float32 {
	word := 2 + i/8*2
	return negatedIf(evenSign(b.bits(word, 9, 7), i), b.oddScale(b.code(66, 4, i/16), 1.0/8)*iq2XSBook.at(b.bits(word, 0, 9), i))
}

func iq2S(b block, i int) float32 {
	entry := b.code(66, 2, i/8)<<8 | b.code(2, 8, i/8)
	return negatedIf(b.code(34, 1, i), b.oddScale(b.code(74, 4, i/16), 1.0/8)*iq2SBook.at(entry, i))
}

func iq3XXS(b block, i int) float32 {
	sign, scale := b.signsAndScale(66+i/32*4, i)
	return negatedIf(sign, b.oddScale(scale, 1.0/4)*iq3XXSBook.at(b.code(2, 8, i/4), i))
}

func iq3S(b block, i int) float32 {
	entry := b.code(66, 1, i/4)<<8 | b.code(2, 8, i/4)
	return negatedIf(b.code(74, 1, i), b.oddScale(b.code(106, 4, i/32), 1)*iq3SBook.at(entry, i))
}

// shiftedTernary returns -1, 0 or 1, moved an eighth up or down.
func shiftedTernary(entry, down, i int) float32 { return iq1Book.at(entry, i) + negatedIf(down, 1.0/8) }

func iq1S(b block, i int) float32 {
	word := 34 + i/32*2
	entry := b.code(word, 3, i%32/8)<<8 | b.code(2, 8, i/8)
	return b.oddScale(b.bits(word, 12, 3), 1) * shiftedTernary(entry, b.bits(word, 15, 1), i)
}

// iq1M has four words of four small scales each, whose top nibbles make up the block's scale.
func iq1M(b block, i int) float32 {
	const words = 48
	var whole int
	for word := range 4 {
		whole |= b.bits(words+2*word, 12, 4) << (4 * word)
	}
	nibble, scale := b.code(32, 4, i/8), b.code(words+i/64*2, 3, i%64/16)
	return float16.Frombits(uint16(whole)).Float32() * float32(2*scale+1) * shiftedTernary(nibble&7<<8|b.code(0, 8, i/8), nibble>>3, i)
}
