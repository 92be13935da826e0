package kernel

import "github.com/onnxsplit/onnxsplit/internal/kernel/simd"

// A Lane is an operand along a row: consecutive elements, or the first one repeated.
type Lane struct {
	Data []float32
	Step int // 1 or 0
}

const widestVector = 16

// vectors returns what the assembly reads for n elements.
func (l Lane) vectors(repeated *[widestVector]float32, n int) []float32 {
	if l.Step != 0 {
		return l.Data[:n]
	}
	Fill(repeated[:], l.Data[0])
	return repeated[:]
}

// Select sets dst to x where the condition is not zero, and elsewhere to y. It changes no bit.
func Select(dst []float32, condition []byte, x, y Lane) {
	n := wholeVectors(len(dst))
	if n > 0 {
		spare := new([2][widestVector]float32)
		cpu.Select(dst[:n], condition[:n], x.vectors(&spare[0], n), y.vectors(&spare[1], n), x.Step, y.Step)
	}
	simd.Portable.Select(dst[n:], condition[n:], x.Data[n*x.Step:], y.Data[n*y.Step:], x.Step, y.Step)
}

// Relation is a comparison. Only Unlike holds of NaN.
type Relation int

// The relations that the others follow from.
const (
	Equal  Relation = simd.Equal
	Below  Relation = simd.Below
	AtMost Relation = simd.AtMost
	Unlike Relation = simd.Unlike
)

// Compare sets dst to 1 where x has the relation to y, and elsewhere to 0.
func (r Relation) Compare(dst []byte, x, y Lane) {
	n := wholeVectors(len(dst))
	if n > 0 {
		spare := new([2][widestVector]float32)
		cpu.Compare[r](dst[:n], x.vectors(&spare[0], n), y.vectors(&spare[1], n), x.Step, y.Step)
	}
	simd.Portable.Compare[r](dst[n:], x.Data[n*x.Step:], y.Data[n*y.Step:], x.Step, y.Step)
}
