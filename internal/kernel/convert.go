package kernel

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// Half is a 16-bit floating-point format, stored as uint16.
type Half int

// The zero Half is no format.
const (
	Float16 Half = iota + 1
	BFloat16
)

// Widen converts x to float32, exactly.
func (h Half) Widen(dst []float32, x []uint16) {
	if h == Float16 {
		convert(dst, x, cpu.FromFloat16, simd.Portable.FromFloat16)
	} else {
		convert(dst, x, cpu.FromBFloat16, simd.Portable.FromBFloat16)
	}
}

// Narrow rounds x to the nearest value of the format, ties to even.
func (h Half) Narrow(dst []uint16, x []float32) {
	if h == Float16 {
		convert(dst, x, cpu.ToFloat16, simd.Portable.ToFloat16)
	} else {
		convert(dst, x, cpu.ToBFloat16, simd.Portable.ToBFloat16)
	}
}

// Round replaces each element by the nearest value of the format.
func (h Half) Round(x []float32) {
	n := wholeVectors(len(x))
	if h == Float16 {
		cpu.RoundFloat16(x[:n], x)
		simd.Portable.RoundFloat16(x[n:], x[n:])
	} else {
		cpu.RoundBFloat16(x[:n], x)
		simd.Portable.RoundBFloat16(x[n:], x[n:])
	}
}

// Int32ToFloat32 rounds x to the nearest float32, ties to even.
func Int32ToFloat32(dst []float32, x []int32) {
	convert(dst, x, cpu.FromInt32, simd.Portable.FromInt32)
}

func convert[D, S any](dst []D, x []S, vectors, rest func([]D, []S)) {
	n := wholeVectors(len(dst))
	vectors(dst[:n], x[:n])
	rest(dst[n:], x[n:len(dst)])
}

func wholeVectors(n int) int { return n &^ (cpu.Lanes - 1) }

// Byte is an 8-bit integer.
type Byte interface{ int8 | uint8 }

// unsignedFlip returns the mask whose XOR maps Q onto 0..255 in order.
func unsignedFlip[Q Byte]() byte {
	if ^Q(0) < 0 {
		return 0x80
	}
	return 0
}

// Quantize sets dst to x/scale rounded half to even, plus zero, saturated. NaN
// becomes the lowest value.
func Quantize[Q Byte](dst []Q, x []float32, scale float32, zero Q) {
	flip, bytes, n := unsignedFlip[Q](), recast.Slice[byte](dst), wholeVectors(len(dst))
	cpu.Quantize(bytes[:n], x[:n], scale, float32(byte(zero)^flip), uint32(flip))
	simd.Portable.Quantize(bytes[n:], x[n:len(dst)], scale, float32(byte(zero)^flip), uint32(flip))
}

// Dequantize sets dst to (x-zero) * scale.
func Dequantize[Q Byte](dst []float32, x []Q, scale float32, zero Q) {
	flip, bytes, n := unsignedFlip[Q](), recast.Slice[byte](x), wholeVectors(len(dst))
	cpu.Dequantize(dst[:n], bytes[:n], scale, float32(byte(zero)^flip), uint32(flip))
	simd.Portable.Dequantize(dst[n:], bytes[n:len(dst)], scale, float32(byte(zero)^flip), uint32(flip))
}

// flipBytes XORs each byte with flip.
func flipBytes(x []byte, flip byte) {
	if flip == 0 {
		return
	}
	words := recast.Slice[float32](x)
	Xor.RowScalar(words, words, math.Float32frombits(0x01010101*uint32(flip)))
	for i := 4 * len(words); i < len(x); i++ {
		x[i] ^= flip
	}
}
