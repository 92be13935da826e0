package randomgraph

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// weight is a float32 matrix that depends on no required input.
type weight struct {
	*ir.Value
	rows, columns int
}

func (g *generator) normal(scale float64, shape ...int) *tensor.Tensor {
	values := make([]float64, tensor.Count(shape))
	for i := range values {
		values[i] = scale * g.NormFloat64()
	}
	return tensor.FromValues(tensor.Float32, values, shape...)
}

func (g *generator) integers(dtype tensor.DType, lo, hi int, shape ...int) *tensor.Tensor {
	values := make([]int, tensor.Count(shape))
	for i := range values {
		values[i] = lo + g.IntN(hi-lo)
	}
	return tensor.FromValues(dtype, values, shape...)
}

// store puts a constant in one of the places that a model may have it.
func (s *scope) store(t *tensor.Tensor) *ir.Value {
	w := tensor.Constant(t)
	switch {
	case s.oneIn(4):
		return s.With("Constant", ir.Attrs("value", w))
	case s.defines != nil:
		return s.defines.parameter(s.names.Fresh("w"), t)
	case s.Model.IRVersion >= ir.SeparateInitializers && s.oneIn(2):
		return s.Weight("w", w)
	}
	v := s.Model.Graph.AddInitializer(s.names.Fresh("w"), w)
	if v.Overridable = s.Model.IRVersion >= ir.SeparateInitializers && s.oneIn(12); v.Overridable {
		s.Model.Graph.Inputs = append(s.Model.Graph.Inputs, v)
	}
	return v
}

func (s *scope) vector(length int) *ir.Value { return s.store(s.normal(0.3, length)) }

// matrix returns a weight of a shape: at times one that was used before, as it was or transposed.
func (s *scope) matrix(rows, columns int) *ir.Value {
	for _, w := range s.weights {
		if w.rows == rows && w.columns == columns && s.oneIn(2) {
			return w.Value
		}
		if w.rows == columns && w.columns == rows && s.oneIn(2) {
			return s.Transpose(w.Value, 1, 0)
		}
	}
	v := s.newMatrix(rows, columns, 1/math.Sqrt(float64(rows)))
	s.weights = append(s.weights, weight{v, rows, columns})
	return v
}

// newMatrix returns a weight in one of the forms that exporters leave. Over a third are plain, and about a
// fifth each quantized and pruned.
func (s *scope) newMatrix(rows, columns int, scale float64) *ir.Value {
	switch form := s.IntN(20); {
	case form == 0:
		return s.Transpose(s.newMatrix(columns, rows, scale), 1, 0)
	case form == 1:
		return s.Op("Identity", s.newMatrix(rows, columns, scale))
	case form == 2:
		return s.Reshape(s.store(s.normal(scale, rows*columns)), rows, columns)
	case form == 3:
		half := tensor.FromValues(tensor.Float16, tensor.Values[float32](s.normal(scale, rows*columns)), rows, columns)
		return s.Cast(s.store(half), tensor.Float32)
	case form == 4:
		return s.Op("Mul", s.newMatrix(rows, columns, scale), s.vector(columns))
	case form == 5:
		return s.Concat(1, s.newMatrix(rows, columns/2+1, scale), s.store(s.normal(scale, rows, columns-columns/2-1)))
	case form < 9 && s.opset >= 10:
		return s.quantized(rows, columns, scale)
	case form == 9 && s.opset >= 11 && s.defines == nil:
		return s.sparse(s.pruned(rows, columns, scale))
	case form < 13:
		return s.store(s.pruned(rows, columns, scale))
	}
	return s.store(s.normal(scale, rows, columns))
}

// quantized has one scale, one for each row or column, or one for each block.
func (s *scope) quantized(rows, columns int, scale float64) *ir.Value {
	dtype, most, axis, shape := tensor.Int8, 100, s.IntN(2), []int{rows, columns}
	var scales []int
	var attrs []ir.Attr
	if s.opset >= 21 && s.oneIn(2) && s.defines == nil { // ONNX Runtime passes no int4 to a function
		const block = 8
		dtype, most, scales, attrs = tensor.Int4, 7, slices.Clone(shape), ir.Attrs("axis", axis, "block_size", block)
		scales[axis] = integer.CeilDiv(scales[axis], block)
	} else if s.opset >= 13 && s.oneIn(2) {
		scales, attrs = []int{shape[axis]}, ir.Attrs("axis", axis)
	}
	return s.With("DequantizeLinear", attrs, s.store(s.integers(dtype, -most, most, shape...)),
		s.store(s.normal(2*scale/float64(most), scales...)), s.store(s.integers(dtype, -2, 2, scales...)))
}

// pruned is zero in most blocks of 8 by 8, though not in the first.
func (g *generator) pruned(rows, columns int, scale float64) *tensor.Tensor {
	t, keep := g.normal(2*scale, rows, columns), map[[2]int]bool{{}: true}
	for i := range rows * columns {
		block := [2]int{i / columns / 8, i % columns / 8}
		if _, decided := keep[block]; !decided {
			keep[block] = g.oneIn(4)
		}
		if !keep[block] {
			tensor.Data[float32](t)[i] = 0
		}
	}
	return t
}

// sparse stores a tensor as its values and their positions.
func (s *scope) sparse(t *tensor.Tensor) *ir.Value {
	var values []float32
	var positions []int64
	for i, x := range tensor.Data[float32](t) {
		if x != 0 {
			values, positions = append(values, x), append(positions, int64(i))
		}
	}
	w, err := tensor.Sparse(t.Shape(), tensor.Constant(tensor.Of(values)), tensor.Constant(tensor.Of(positions)))
	if err != nil {
		panic(err)
	}
	if s.depth == 0 && s.oneIn(2) {
		return s.With("Constant", ir.Attrs("sparse_value", w))
	}
	return s.Model.Graph.AddInitializer(s.names.Fresh("w"), w)
}
