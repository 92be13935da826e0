package sparse

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// An added mask hides a score where it is at most one of these.
const (
	// absorbing is so large that a float32 under 1e22 does not change it.
	absorbing = -1e30

	// vanishing makes a Softmax give exactly 0, in a row where the mask is at least open somewhere,
	// unless the scores lie about that far apart. In float16 it is the least finite value.
	vanishing, vanishingHalf = -1e9, -65504
)

const (
	// open is the least that an added mask can be and leave a score in sight.
	open = -1e3

	// meantToHide is the most that it can be and look as if it should hide one.
	meantToHide = -1e4
)

// masking is how a node applies a mask.
type masking int

const (
	hidesZeros masking = iota
	hidesOthers
	adds
	addsForSoftmax
	keepsUpperTriangle
	keepsLowerTriangle
)

// maskUse is all that the blocks of a mask depend on. Every layer of a network has the same.
type maskUse struct {
	masking
	source   *ir.Value // nil for a triangle
	diagonal int       // at which a triangle ends

	groups               string
	rows, columns, terms int
}

// maskReading is the blocks of a mask, or else perhaps why it has none though it seems to.
type maskReading struct {
	Mask
	reason string
}

// maskUseOf returns how the only reader of scores masks them, if it may. It leaves the sizes to the caller.
func (s Search) maskUseOf(scores *ir.Value) (use maskUse, ok bool) {
	switch n := s.onlyReader(scores); {
	case n.Is("Mul"):
		return maskUse{masking: hidesZeros, source: otherOperand(scores)}, true
	case n.Is("Where") && n.Input(1) == scores:
		return maskUse{masking: hidesZeros, source: n.Input(0)}, true
	case n.Is("Where"):
		return maskUse{masking: hidesOthers, source: n.Input(0)}, true
	case n.Is("Add") && s.softmaxOfRows(n.Output(0)):
		return maskUse{masking: addsForSoftmax, source: otherOperand(scores)}, true
	case n.Is("Add"):
		return maskUse{masking: adds, source: otherOperand(scores)}, true
	case n.Is("Trilu"):
		return s.triangleOf(n)
	}
	return use, false
}

// triangleOf returns the mask of a Trilu, unless its diagonal is only known in a run.
func (s Search) triangleOf(n *ir.Node) (use maskUse, ok bool) {
	use.masking = keepsLowerTriangle
	if ir.AttrOr(n, "upper", 1) != 0 {
		use.masking = keepsUpperTriangle
	}
	if n.Input(1) == nil {
		return use, true
	}
	diagonal := s.Facts.Of(n.Input(1)).Value
	if diagonal == nil || diagonal.Len() != 1 {
		return use, false
	}
	use.diagonal = tensor.Values[int](diagonal)[0]
	return use, true
}

// softmaxOfRows reports whether all that reads v is a Softmax along its last axis.
func (s Search) softmaxOfRows(v *ir.Value) bool {
	n := s.onlyReader(v)
	if n.Is("Cast") && s.Facts.Of(n.Output(0)).DType == tensor.Float32 {
		v = n.Output(0)
		n = s.onlyReader(v)
	}
	if !n.Is("Softmax") {
		return false
	}
	axes, _ := s.Facts.Reduction(n)
	return slices.Contains(axes, len(s.Facts.Of(v).Shape)-1)
}

// readMask finds the blocks of a result that a mask leaves in sight.
func (s Search) readMask(use maskUse, groups []int) (r maskReading) {
	cost := func(b Block) float64 { return resultTime(b, use.terms) }
	if use.source == nil {
		if use.rows <= maxElements/use.columns {
			r.Mask = s.maskOf(use.triangle(), cost)
		}
		return r
	}
	mask := s.evaluate(use.source, map[*ir.Value]*tensor.Tensor{}, maxDepth)
	if mask == nil {
		return r
	}
	values := tensor.Values[float64](mask)
	blocksOf := func(hides func(float64) bool) Mask { return s.maskOf(shown(values, mask.Shape(), groups, hides), cost) }
	r.Mask = blocksOf(use.hides(mask, values))
	added := use.masking == adds || use.masking == addsForSoftmax
	if r.Present == nil && added && blocksOf(func(v float64) bool { return v <= meantToHide }).Present != nil {
		r.reason = fmt.Sprintf("its mask %q adds too little to hide every score; mask with Where or -inf", use.source.Name)
	}
	return r
}

// triangle marks the elements that a Trilu keeps.
func (use maskUse) triangle() *bitmap {
	b := newBitmap(1, use.rows, use.columns)
	for row := range use.rows {
		l := b.line(row)
		for column := range use.columns {
			if side := cmp.Compare(column-row, use.diagonal); side == 0 || (side > 0) == (use.masking == keepsUpperTriangle) {
				l.set(column)
			}
		}
	}
	return b
}

// hides returns which elements of a mask give the same result for any finite score.
func (m masking) hides(mask *tensor.Tensor, values []float64) func(float64) bool {
	if m == hidesZeros || m == hidesOthers {
		return func(v float64) bool { return (v == 0) == (m == hidesZeros) }
	}
	limit, vanishes := float64(float32(absorbing)), m == addsForSoftmax
	for row := range slices.Chunk(values, mask.Shape()[mask.Rank()-1]) {
		vanishes = vanishes && slices.Max(row) >= open
	}
	if vanishes && mask.DType() == tensor.Float16 {
		limit = vanishingHalf
	} else if vanishes {
		limit = vanishing
	}
	return func(v float64) bool { return v <= limit }
}

// shown marks the elements of each group that a mask does not hide. Where the mask changes along
// further axes, an element counts if any position of those shows it.
func shown(values []float64, shape, groups []int, hides func(float64) bool) *bitmap {
	rank := len(shape)
	rows, columns, own := shape[rank-2], shape[rank-1], shape[rank-2-len(groups):rank-2]
	b, of := newBitmap(tensor.Count(groups), rows, columns), operandOf(own, groups)
	for matrices := range slices.Chunk(values, of.Groups*rows*columns) {
		for i := range b.lines() {
			l := b.line(i)
			for column, v := range matrices[(of.Of[i/rows]*rows+i%rows)*columns:][:columns] {
				if !hides(v) {
					l.set(column)
				}
			}
		}
	}
	return b
}
