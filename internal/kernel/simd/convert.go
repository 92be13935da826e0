package simd

import "math"

// As in hardware, a NaN keeps the top of its payload and becomes quiet.

func fromFloat16(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	var bits uint32
	switch {
	case rest > 0x7c00:
		bits = 0x7fc00000 | rest<<13
	case rest == 0x7c00:
		bits = 0x7f800000
	case rest < 0x400:
		bits = math.Float32bits(float32(rest) * 0x1p-24)
	default:
		bits = rest<<13 + (127-15)<<23
	}
	return math.Float32frombits(sign | bits)
}

func toFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, rest := uint16(bits>>16)&0x8000, bits&0x7fffffff
	switch size := math.Float32frombits(rest); {
	case rest > 0x7f800000:
		return sign | 0x7e00 | uint16(rest>>13)&0x3ff
	case size >= 65520:
		return sign | 0x7c00
	case size < 0x1p-14:
		return sign | uint16(math.RoundToEven(float64(size)*0x1p24))
	}
	return sign | uint16(shiftToEven(rest-(127-15)<<23, 13))
}

func toBFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&0x7fffffff > 0x7f800000 {
		return uint16(bits>>16) | 0x40
	}
	return uint16(shiftToEven(bits, 16))
}

// shiftToEven divides by 2^n and rounds to the nearest integer, ties to even.
func shiftToEven(x uint32, n uint) uint32 { return (x + 1<<(n-1) - 1 + x>>n&1) >> n }

func quantize(dst []byte, x []float32, scale, zero float32, flip uint32) {
	for i := range dst {
		dst[i] = code(x[i]/scale, zero) ^ byte(flip)
	}
}

func code(x, zero float32) byte {
	if v := math.RoundToEven(float64(x)) + float64(zero); v > 0 {
		return byte(min(v, 255))
	}
	return 0
}

func requantize(dst []byte, sums, bias []int32, scales []float32, zero float32, flip uint32) {
	for row := 0; row < len(dst); row += len(scales) {
		for j, scale := range scales {
			dst[row+j] = code(float32(sums[row+j]+bias[j])*scale, zero) ^ byte(flip)
		}
	}
}

func dequantize(dst []float32, x []byte, scale, zero float32, flip uint32) {
	for i := range dst {
		dst[i] = (float32(x[i]^byte(flip)) - zero) * scale
	}
}

func fromBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

func decodeCodes(bits int) func(dst []float32, words []uint32, scales, zeros []float32) {
	return func(dst []float32, words []uint32, scales, zeros []float32) {
		scale, zero, low := (*[portableWidth]float32)(scales), (*[portableWidth]float32)(zeros), uint32(1)<<bits-1
		for ; len(words) > 0; words = words[portableWidth:] {
			for shift := 0; shift < 32; shift, dst = shift+bits, dst[portableWidth:] {
				row := (*[portableWidth]float32)(dst)
				for j, word := range (*[portableWidth]uint32)(words) {
					row[j] = (float32(int32(word>>(shift&31)&low)) - zero[j]) * scale[j]
				}
			}
		}
	}
}
