package kernel

import "runtime"

// faultSpan is how many elements Linux maps at one page fault in a file: 64 KiB.
const faultSpan = 1 << 14

// pages is the memory of a matrix, in which the first width of every stride elements
// belong to it.
type pages struct {
	data          []float32
	width, stride int
}

func pagesOf(m *Matrix[float32], offset, rows, cols int) pages {
	m.mustHold("an operand", offset, rows, cols)
	if m.Transposed {
		rows, cols = cols, rows
	}
	return pages{m.Data[offset:][:(rows-1)*m.Stride+cols], cols, max(m.Stride, cols)}
}

func (p *pages) touch(lo, hi int) {
	var sum float32
	for i := lo * faultSpan; i < hi*faultSpan; i += faultSpan {
		sum += p.data[i-max(i%p.stride+1-p.width, 0)]
	}
	runtime.KeepAlive(sum)
}
