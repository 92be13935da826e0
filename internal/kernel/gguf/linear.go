package gguf

import (
	"encoding/binary"
	"math"
)

// The formats whose codes are evenly spaced. Those ending in K have a small scale for each group of 16 or
// 32 elements, under the block's own.

func q1Type0(b block, i int) float32 { return negatedIf(1-b.code(2, 1, i), b.half(0)) }
func q2Type0(b block, i int) float32 { return b.half(0) * float32(b.code(2, 2, i)-1) }
func q4Type0(b block, i int) float32 { return b.half(0) * float32(b.planar(2, 4, 16, i)-8) }
func q4Type1(b block, i int) float32 { return affine(b.half(0), b.planar(4, 4, 16, i), b.half(2)) }
func q5Type0(b block, i int) float32 { return b.half(0) * float32(b.fiveBits(2, i)-16) }
func q5Type1(b block, i int) float32 { return affine(b.half(0), b.fiveBits(4, i), b.half(2)) }
func q8Type0(b block, i int) float32 { return b.half(0) * b.signed(2+i) }
func q8Type1(b block, i int) float32 { return b.half(0) * b.signed(4+i) }

// fiveBits reads a list of the 32 top bits, and then one of the nibbles below them.
func (b block) fiveBits(at, i int) int { return b.code(at, 1, i)<<4 | b.planar(at+4, 4, 16, i) }

func q2K(b block, i int) float32 {
	scale, least := b.bits(i/16, 0, 4), b.bits(i/16, 4, 4)
	return affine(b.half(80)*float32(scale), b.planar(16, 2, 32, i), -float32(b.half(82)*float32(least)))
}

func q3K(b block, i int) float32 {
	scale := b.planar(104, 2, 4, i/16)<<4 | b.planar(96, 4, 8, i/16)
	code := b.planar(0, 1, 32, i)<<2 | b.planar(32, 2, 32, i)
	return b.half(108) * float32(scale-32) * float32(code-4)
}

func q4K(b block, i int) float32 { return b.inGroup(i/32, b.planar(16, 4, 32, i)) }

func q5K(b block, i int) float32 {
	return b.inGroup(i/32, b.planar(16, 1, 32, i)<<4|b.planar(48, 4, 32, i))
}

// inGroup returns the value of a code by its group's scale and least value, which have six bits each. The
// first four groups have a byte for each, and lend its top two bits to the others, which have a nibble.
func (b block) inGroup(group, code int) float32 {
	const scales, leasts, nibbles = 4, 8, 12
	j := group % 4
	scale, least := b.bits(scales+j, 0, 6), b.bits(leasts+j, 0, 6)
	if group >= 4 {
		scale = b.bits(scales+j, 6, 2)<<4 | b.bits(nibbles+j, 0, 4)
		least = b.bits(leasts+j, 6, 2)<<4 | b.bits(nibbles+j, 4, 4)
	}
	return affine(b.half(0)*float32(scale), code, -float32(b.half(2)*float32(least)))
}

func q6K(b block, i int) float32 {
	code := b.planar(128, 2, 32, i)<<4 | b.planar(0, 4, 64, i)
	return b.half(208) * b.signed(192+i/16) * float32(code-32)
}

func q8K(b block, i int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(b)) * b.signed(4+i)
}

func ternary2(b block, i int) float32 { return b.half(64) * float32(b.planar(0, 2, 32, i)-1) }

// ternary1 reads bytes as fractions of up to five digits in base 3, in vectors of 32, 16 and 4 bytes.
func ternary1(b block, i int) float32 {
	const digits = 5
	at, vector := 0, 32
	if i >= 48*digits {
		at, vector = 48, 4
	} else if i >= 32*digits {
		at, vector = 32, 16
	}
	i -= at * digits
	fraction := b[at+i%vector] * [digits]byte{1, 3, 9, 27, 81}[i/vector]
	return b.half(52) * float32(int(fraction)*3>>8-1)
}

func negatedIf(bit int, x float32) float32 {
	return math.Float32frombits(math.Float32bits(x) ^ uint32(bit)<<31)
}
