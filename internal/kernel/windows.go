package kernel

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A windowPlan packs panels straight from an image. The matrix that it stands for
// has a column for each output position and a row for each channel and tap. Where a
// tap reads is the same in every channel, so that is worked out once.
type windowPlan struct {
	pieces      []simd.Piece
	firstPiece  []int // of each tap, and then the end
	plane, step int   // distances between channels, and between neighbouring outputs
	panelStride int

	runs   []outputRun
	starts []int // for each run and axis, the input position of its first tap
	at     []int // for each axis, the output at which the next run starts
	tap    []int // for each axis, the displacement of the current tap
}

// An outputRun is a stretch of outputs within one vector and one row of the image.
type outputRun struct {
	dst, lane, length int
	src               int  // where lane 0 would read its first tap
	inner             bool // no tap of it falls on padding
}

// laneMask has a bit for each lane in s.
func laneMask(s span) uint32 { return 1<<uint(s.hi) - 1<<uint(s.lo) }

// plan prepares to pack the given columns into panels of at most depth rows.
func (p *windowPlan) plan(axes []Axis, cols span, depth int) {
	var taps int
	p.plane, _, taps = volumes(axes)
	p.step, p.panelStride = axes[len(axes)-1].Stride, depth*cpu.PanelWidth()
	p.findRuns(axes, cols)
	p.pieces, p.firstPiece = p.pieces[:0], append(p.firstPiece[:0], 0)
	p.tap = append(p.tap[:0], make([]int, len(axes))...)
	for range taps {
		p.planTap(axes)
		p.firstPiece = append(p.firstPiece, len(p.pieces))
		for d, a := range slices.Backward(axes) {
			if p.tap[d] += a.Dilation; p.tap[d] < a.Kernel*a.Dilation {
				break
			}
			p.tap[d] = 0
		}
	}
}

func (p *windowPlan) findRuns(axes []Axis, cols span) {
	width, last := cpu.PanelWidth(), len(axes)-1
	p.runs, p.starts, p.at = p.runs[:0], p.starts[:0], append(p.at[:0], make([]int, len(axes))...)
	for d, position := last, cols.lo; d >= 0; d-- {
		p.at[d], position = position%axes[d].Out, position/axes[d].Out
	}
	for j, panel := 0, 0; j < cols.len(); {
		lane := j & (cpu.Lanes - 1)
		run := outputRun{dst: panel + j&(width-1) - lane, lane: lane, length: min(cpu.Lanes-lane, axes[last].Out-p.at[last], cols.len()-j), inner: true}
		for d := range axes {
			a := &axes[d]
			start := p.at[d]*a.Stride - a.PadBegin
			end := start + (a.Kernel-1)*a.Dilation
			if d == last {
				end += (run.length - 1) * a.Stride
			}
			p.starts, run.src, run.inner = append(p.starts, start), run.src*a.In+start, run.inner && start >= 0 && end < a.In
		}
		run.src -= lane * p.step
		p.runs, p.at[last] = append(p.runs, run), p.at[last]+run.length
		for d := last; d > 0 && p.at[d] == axes[d].Out; d-- {
			p.at[d], p.at[d-1] = 0, p.at[d-1]+1
		}
		if j += run.length; j&(width-1) == 0 {
			panel += p.panelStride
		}
	}
}

// lanesOnImage returns the lanes of a run in which the current tap does not fall on padding.
func (p *windowPlan) lanesOnImage(axes []Axis, r int) uint32 {
	last, starts := len(axes)-1, p.starts[r*len(axes):]
	for d := range last {
		if i := starts[d] + p.tap[d]; i < 0 || i >= axes[d].In {
			return 0
		}
	}
	return laneMask(axes[last].inside(starts[last]+p.tap[last], p.runs[r].length)) << p.runs[r].lane
}

func (p *windowPlan) planTap(axes []Axis) {
	offset := 0
	for d := range axes {
		offset = offset*axes[d].In + p.tap[d]
	}
	for r := range p.runs {
		run := &p.runs[r]
		piece := simd.Piece{Src: run.src + offset, Dst: run.dst, Lanes: (1<<(run.length&31) - 1) << (run.lane & 31), Merge: run.lane > 0}
		if !run.inner {
			piece.Lanes = p.lanesOnImage(axes, r)
		}
		if piece.Merge {
			// Where padding keeps the image's width, all rows of a vector are one load.
			previous := &p.pieces[len(p.pieces)-1]
			if previous.Lanes == 0 {
				previous.Src = piece.Src
			}
			if piece.Lanes == 0 || previous.Src == piece.Src {
				previous.Lanes |= piece.Lanes
				continue
			}
		}
		p.pieces = append(p.pieces, piece)
	}
}

// pack fills panels with the given rows of the matrix.
func (p *windowPlan) pack(panels, image []float32, rows span) {
	// Planes of a power of two share their sets of the cache. So few stay in it from the first tap to the last.
	const channels = 8
	width, taps := cpu.PanelWidth(), len(p.firstPiece)-1
	for lo := rows.lo; lo < rows.hi; lo += channels * taps {
		hi := min(lo+channels*taps, rows.hi)
		for k := lo; k < min(lo+taps, hi); k++ {
			channel, tap := k/taps, k%taps
			pieces := p.pieces[p.firstPiece[tap]:p.firstPiece[tap+1]]
			cpu.Collect(panels[(k-rows.lo)*width:], image[channel*p.plane:], pieces, integer.CeilDiv(hi-k, taps), taps*width, p.plane, p.step)
		}
	}
}
