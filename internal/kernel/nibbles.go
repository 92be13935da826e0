package kernel

// NibbleUnit divides the blocks of DequantizeNibbles.
const NibbleUnit = 16

// DequantizeNibbles sets each of the whole blocks of dst to (code-zero) * scale. A byte of x holds two
// codes, the low one first.
func DequantizeNibbles(dst []float32, x []byte, scales, zeros []float32, block int) {
	blocks := nibbleBlocks(len(dst), block)
	cpu.FromNibbles(dst, x[:len(dst)/2], scales[:blocks], zeros[:blocks], block)
}

// DotNibbles returns the dot product of y and what DequantizeNibbles would give, summed in any order.
func DotNibbles(y []float32, x []byte, scales, zeros []float32, block int) float32 {
	blocks := nibbleBlocks(len(y), block)
	return cpu.DotNibbles(y, x[:len(y)/2], scales[:blocks], zeros[:blocks], block)
}

func nibbleBlocks(n, block int) int {
	if block < 1 || block%NibbleUnit != 0 || n%block != 0 {
		panic("kernel: codes of four bits come in whole blocks of a multiple of 16")
	}
	return n / block
}
