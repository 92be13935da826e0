// Package gguf decodes the blocks of GGML's quantization formats, as ONNX's DequantizePacked defines them.
package gguf

import (
	"encoding/binary"

	"github.com/x448/float16"
)

// Format is a way to hold a block of so many elements in so many bytes.
type Format struct {
	Elements, Bytes int

	element func(b block, i int) float32
}

// Formats holds every format under its name in GGML, in lower case.
var Formats = map[string]Format{
	"q1_0": {128, 18, q1Type0}, "q2_0": {64, 18, q2Type0},
	"q4_0": {32, 18, q4Type0}, "q4_1": {32, 20, q4Type1},
	"q5_0": {32, 22, q5Type0}, "q5_1": {32, 24, q5Type1},
	"q8_0": {32, 34, q8Type0}, "q8_1": {32, 36, q8Type1},

	"q2_k": {256, 84, q2K}, "q3_k": {256, 110, q3K}, "q4_k": {256, 144, q4K},
	"q5_k": {256, 176, q5K}, "q6_k": {256, 210, q6K}, "q8_k": {256, 292, q8K},

	"tq1_0": {256, 54, ternary1}, "tq2_0": {256, 66, ternary2},
	"mxfp4": {32, 17, mxfp4}, "nvfp4": {64, 36, nvfp4},

	"iq1_s": {256, 50, iq1S}, "iq1_m": {256, 56, iq1M},
	"iq2_xxs": {256, 66, iq2XXS}, "iq2_xs": {256, 74, iq2XS}, "iq2_s": {256, 82, iq2S},
	"iq3_xxs": {256, 98, iq3XXS}, "iq3_s": {256, 110, iq3S},
	"iq4_nl": {32, 18, iq4NL}, "iq4_xs": {256, 136, iq4XS},
}

// Decode fills dst, which holds whole blocks, from the first blocks of packed.
func (f Format) Decode(dst []float32, packed []byte) {
	for ; len(dst) > 0; dst, packed = dst[f.Elements:], packed[f.Bytes:] {
		for i := range dst[:f.Elements] {
			dst[i] = f.element(packed[:f.Bytes], i)
		}
	}
}

// block is the bytes of one block. Its methods read the field that begins at a byte.
type block []byte

func (b block) half(at int) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(b[at:])).Float32()
}

func (b block) signed(at int) float32 { return float32(int8(b[at])) }

// bits returns so many bits, at most 9, from the one numbered first on. Bits count from the lowest of each byte.
func (b block) bits(at, first, count int) int {
	at, first = at+first/8, first%8
	field := int(b[at])
	if first+count > 8 {
		field |= int(b[at+1]) << 8
	}
	return field >> first & (1<<count - 1)
}

// code returns code i of a list whose codes of so many bits follow each other.
func (b block) code(at, bits, i int) int { return b.bits(at, i*bits, bits) }

// planar returns code i of a list that is laid out for vectors of so many bytes: the first codes are the
// lowest bits of each of those bytes, the next ones the bits above, and when they are full another vector begins.
func (b block) planar(at, bits, vector, i int) int {
	plane, planes := i/vector, 8/bits
	return b.bits(at+plane/planes*vector+i%vector, plane%planes*bits, bits)
}

// affine returns scale*code + offset. The product is rounded, also where a processor could fuse the two.
func affine(scale float32, code int, offset float32) float32 {
	return float32(scale*float32(code)) + offset
}
