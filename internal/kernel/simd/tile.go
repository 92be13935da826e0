package simd

import "unsafe"

// TileRows is the height of the tallest tile.
const TileRows = 6

// A Tile is a piece of a matrix product that fits in registers. Strides are in
// bytes. Each sum is one chain of multiply-adds in order of k.
type Tile struct {
	Rows, Cols, K int

	A           unsafe.Pointer
	ARow, AStep int            // to the next row, and to the next k
	B           unsafe.Pointer // whole vectors are read, even beyond Cols
	BStep       int
	// A packing tile copies B to Panel, and prefetches Lookahead bytes beyond each load.
	Panel     unsafe.Pointer
	Lookahead int

	// The widest tile of floats goes on through More whole panels to its right, which spares a call for each. B moves
	// on by NextB, Panel by NextPanel, and all that is laid out like C by a panel's width. It leaves More at 0.
	More, NextB, NextPanel int
	across                 int // how far C has moved on

	// A tile of codes has so many rows of words in a block, and for each block a row of scales.
	Words  int
	Scales unsafe.Pointer

	// An integer tile adds the products with Spills, unless that is nil. SpillOffsets has, for each
	// vector of columns, the number of its spills and then the k of each.
	Spills, SpillOffsets unsafe.Pointer

	// Partial holds the sums, in whole vectors, between one range of k and the next.
	Partial    unsafe.Pointer
	PartialRow int
	Resume     bool // start from Partial, not from zero
	Finish     bool // write C, not Partial

	// C = Alpha*sum + ColBias + RowBias + Residual, of which the last three may be nil.
	Scaled                     bool // whether an integer tile goes on to that, or stores its sums as int32
	Clamp                      bool // whether C is limited to [Lo, Hi]
	Alpha, Lo, Hi              float32
	ColBias, RowBias, Residual unsafe.Pointer
	ResidualRow                int
	C                          unsafe.Pointer
	CRow                       int

	// Two cache lines at ahead are prefetched for every four k. Then ahead moves on by
	// aheadStep, and at aheadEnd to the next row.
	ahead, aheadEnd, aheadLimit        uintptr
	aheadStep, aheadWidth, aheadStride uintptr
}

// Prefetch has the coming multiplications, which leave the memory bus idle, fetch
// rows of width bytes that lie stride apart.
func (t *Tile) Prefetch(first unsafe.Pointer, rows, width, stride int) {
	const cacheLine = 64
	t.aheadStep, t.aheadWidth, t.aheadStride = 2*cacheLine, uintptr(width)+uintptr(first)%cacheLine, uintptr(stride)
	t.ahead = uintptr(first) &^ (cacheLine - 1)
	t.aheadEnd, t.aheadLimit = t.ahead+t.aheadWidth, t.ahead+uintptr(rows)*t.aheadStride
}

// CheckPrefetch stops prefetching once the last row is done.
func (t *Tile) CheckPrefetch() {
	if t.ahead >= t.aheadLimit {
		t.StopPrefetch()
	}
}

// StopPrefetch parks the prefetcher on memory that is already in cache.
func (t *Tile) StopPrefetch() {
	t.ahead, t.aheadStep = uintptr(unsafe.Pointer(t)), 0
	t.aheadEnd, t.aheadLimit = ^uintptr(0), ^uintptr(0)
}

func at[T any](p unsafe.Pointer, offset int) *T { return (*T)(unsafe.Add(p, offset)) }

const (
	portableLanes   = 4
	portableVectors = 4
	portableWidth   = portableLanes * portableVectors
	portableDepth   = 2
)

// multiplyTile works on two rows and four columns at a time, which fills the
// scalar registers. An odd last row is computed twice.
func multiplyTile(t *Tile) {
	for i := 0; i < t.Rows; i += 2 {
		next := min(i+1, t.Rows-1)
		for j := 0; j < t.Cols; j += portableLanes {
			var upper, lower [portableLanes]float32
			if t.Resume {
				upper, lower = *t.partial(i, j), *t.partial(next, j)
			}
			if t.K > 0 { // otherwise A and B may be nil
				t.accumulate(&upper, &lower, i, next, j)
			}
			t.store(&upper, i, j)
			if next != i {
				t.store(&lower, next, j)
			}
		}
	}
}

// repeating adds what Tile.More asks for to a routine that does one panel.
func repeating(multiply func(*Tile)) func(*Tile) {
	return func(t *Tile) {
		for multiply(t); t.More > 0; t.More-- {
			t.moveOn()
			multiply(t)
		}
	}
}

func (t *Tile) moveOn() {
	right := func(p *unsafe.Pointer, used bool, bytes int) {
		if used && *p != nil {
			*p = unsafe.Add(*p, bytes)
		}
	}
	right(&t.B, true, t.NextB)
	right(&t.Panel, true, t.NextPanel)
	right(&t.Partial, t.Resume || !t.Finish, 4*portableWidth)
	for _, p := range [...]*unsafe.Pointer{&t.C, &t.ColBias, &t.Residual} {
		right(p, t.Finish, 4*portableWidth)
	}
}

// packing makes a packing tile of a routine that does one panel.
func packing(multiply func(*Tile)) func(*Tile) {
	return repeating(func(t *Tile) {
		b, step := t.B, t.BStep
		for k := range t.K {
			*at[[portableWidth]float32](t.Panel, 4*k*portableWidth) = *at[[portableWidth]float32](b, k*step)
		}
		t.B, t.BStep = t.Panel, 4*portableWidth
		multiply(t)
		t.B, t.BStep = b, step
	})
}

func (t *Tile) partial(i, j int) *[portableLanes]float32 {
	return at[[portableLanes]float32](t.Partial, i*t.PartialRow+4*j)
}

func (t *Tile) accumulate(upper, lower *[portableLanes]float32, i, next, j int) {
	u0, u1, u2, u3 := upper[0], upper[1], upper[2], upper[3]
	l0, l1, l2, l3 := lower[0], lower[1], lower[2], lower[3]
	above, below, b := unsafe.Add(t.A, i*t.ARow), unsafe.Add(t.A, next*t.ARow), unsafe.Add(t.B, 4*j)
	aStep, bStep := t.AStep, t.BStep
	for k := range t.K {
		x, y, row := *at[float32](above, k*aStep), *at[float32](below, k*aStep), at[[portableLanes]float32](b, k*bStep)
		u0, u1, u2, u3 = u0+x*row[0], u1+x*row[1], u2+x*row[2], u3+x*row[3]
		l0, l1, l2, l3 = l0+y*row[0], l1+y*row[1], l2+y*row[2], l3+y*row[3]
	}
	*upper, *lower = [...]float32{u0, u1, u2, u3}, [...]float32{l0, l1, l2, l3}
}

func (t *Tile) store(sums *[portableLanes]float32, i, first int) {
	if !t.Finish {
		*t.partial(i, first) = *sums
		return
	}
	for j := first; j < min(first+portableLanes, t.Cols); j++ {
		v := float32(sums[j-first] * t.Alpha) // the conversion forbids fusing with the bias
		if t.ColBias != nil {
			v += *at[float32](t.ColBias, 4*j)
		}
		if t.RowBias != nil {
			v += *at[float32](t.RowBias, 4*i)
		}
		if t.Residual != nil {
			v += *at[float32](t.Residual, i*t.ResidualRow+4*j)
		}
		if t.Clamp {
			v = clamp(v, t.Lo, t.Hi)
		}
		*at[float32](t.C, i*t.CRow+4*j) = v
	}
}

func pack(dst, src []float32, rows, cols, srcStride, panelStride int) {
	for r := range rows {
		row := src[r*srcStride:][:cols]
		for j := 0; j < cols; j += portableWidth {
			to := dst[j/portableWidth*panelStride+r*portableWidth:][:portableWidth]
			clear(to[copy(to, row[j:]):])
		}
	}
}

func multiplyIntTile(t *Tile) {
	for i := range t.Rows {
		sums := *at[[portableWidth]int32](t.Partial, i*t.PartialRow)
		for k := range t.K {
			a := *at[int32](t.A, i*t.ARow+k*t.AStep)
			for j, b := range at[[portableWidth]int32](t.B, k*t.BStep) {
				sums[j] += a&0xffff*int32(int16(b)) + a>>16*(b>>16)
			}
		}
		if !t.Scaled {
			copy(unsafe.Slice(at[int32](t.C, i*t.CRow), t.Cols), sums[:])
			continue
		}
		for j := 0; j < t.Cols; j += portableLanes {
			t.store(&[...]float32{float32(sums[j]), float32(sums[j+1]), float32(sums[j+2]), float32(sums[j+3])}, i, j)
		}
	}
}

func packInts(dst []int32, src []byte, srcStride int, flip uint32) {
	for i := range dst {
		from := i/portableWidth*portableDepth*srcStride + i%portableWidth
		low, high := int8(src[from]^byte(flip)), int8(src[from+srcStride]^byte(flip))
		dst[i] = int32(low)&0xffff | int32(high)<<16
	}
}

func subProducts(dst, sums, x, y []int32, a, b int32) {
	for i := range dst {
		dst[i] = sums[i] - a*x[i] - b*y[i]
	}
}

func dots(dst, x, rows []float32, stride int) {
	for j := range dst {
		var sums [portableLanes]float32
		for k, v := range rows[j*stride:][:len(x)] {
			sums[k%portableLanes] += v * x[k]
		}
		dst[j] = sums[0] + sums[2] + (sums[1] + sums[3])
	}
}
