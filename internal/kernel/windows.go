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
	tap    []int // for each axis, the displacement of the current tap
}

// An outputRun is a stretch of outputs within one vector and one row of the image.
type outputRun struct{ dst, lane, length int }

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
	width, rowLength := cpu.PanelWidth(), axes[len(axes)-1].Out
	p.runs, p.starts = p.runs[:0], p.starts[:0]
	for j := 0; j < cols.len(); {
		position, lane := cols.lo+j, j%cpu.Lanes
		length := min(cpu.Lanes-lane, rowLength-position%rowLength, cols.len()-j)
		p.runs = append(p.runs, outputRun{j/width*p.panelStride + j%width - lane, lane, length})
		p.starts = append(p.starts, make([]int, len(axes))...)
		starts := p.starts[len(p.starts)-len(axes):]
		for d, a := range slices.Backward(axes) {
			starts[d] = position%a.Out*a.Stride - a.PadBegin
			position /= a.Out
		}
		j += length
	}
}

func (p *windowPlan) planTap(axes []Axis) {
	last := len(axes) - 1
	for r, run := range p.runs {
		starts, row, onImage := p.starts[r*len(axes):], 0, true
		for d := range last {
			i := starts[d] + p.tap[d]
			row, onImage = row*axes[d].In+i, onImage && i >= 0 && i < axes[d].In
		}
		x := starts[last] + p.tap[last]
		piece := simd.Piece{Src: row*axes[last].In + x - run.lane*p.step, Dst: run.dst, Merge: run.lane > 0}
		if onImage {
			piece.Lanes = laneMask(axes[last].inside(x, run.length)) << run.lane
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
