package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The opsets from which a form of an operator can be used.
const (
	rangeSince        = 11
	padsAsInputSince  = 11
	optionalBiasSince = 11 // of Gemm
	allowZeroSince    = 14 // of Reshape
)

// scalar returns a constant int64 of rank 0.
func scalar(b *ir.Builder, n int) *ir.Value { return b.Const(tensor.Scalar(int64(n))) }

// indices returns a constant int32 tensor.
func indices(b *ir.Builder, values []int, shape ...int) *ir.Value {
	return b.Const(tensor.FromValues(tensor.Int32, values, shape...))
}

func gatherElements(b *ir.Builder, x, positions *ir.Value, axis int) *ir.Value {
	return b.With("GatherElements", ir.Attrs("axis", axis), x, positions)
}

// countUp returns 0, 1, ... up to size. Where there is no Range, a Loop counts.
func countUp(b *ir.Builder, size *ir.Value) *ir.Value {
	if b.Opset >= rangeSince {
		return b.Op("Range", scalar(b, 0), size, scalar(b, 1))
	}
	body := &ir.Builder{Graph: &ir.Graph{Name: "count"}, Opset: b.Opset, Names: b.Names, Scope: b.Scope}
	echo := func(name string, dtype tensor.DType) *ir.Value {
		out := body.Op("Identity", body.Graph.AddInput(b.Names.Fresh(b.Scope+"/"+name), ir.TensorType(dtype)))
		out.Declare(ir.TensorType(dtype))
		return out
	}
	// A Loop of these opsets must carry something.
	round, again, carried := echo("round", tensor.Int64), echo("again", tensor.Bool), echo("carried", tensor.Int64)
	body.Graph.Outputs = []*ir.Value{again, carried, round}
	return b.Multi("Loop", ir.Attrs("body", body.Graph), 2, size, b.Const(tensor.Scalar(true)), size)[1]
}

// widen casts a half-precision value to float32.
func (r *rewriter) widen(b *ir.Builder, v *ir.Value) *ir.Value {
	if dtype := r.Facts.Of(v).DType; dtype == tensor.Float16 || dtype == tensor.BFloat16 {
		return b.Cast(v, tensor.Float32)
	}
	return v
}

// cast converts v, unless it has the type already.
func (r *rewriter) cast(b *ir.Builder, v *ir.Value, to tensor.DType) *ir.Value {
	if r.Facts.Of(v).DType == to || v.Weight != nil && v.Weight.DType() == to {
		return v
	}
	return b.Cast(v, to)
}

// pad appends zeros along an axis.
func (r *rewriter) pad(b *ir.Builder, x *ir.Value, axis, zeros int) *ir.Value {
	return r.padWith(b, x, axis, zeros, nil)
}

// padWith appends so many of a scalar, or of zeros if that is nil.
func (r *rewriter) padWith(b *ir.Builder, x *ir.Value, axis, count int, fill *tensor.Tensor) *ir.Value {
	if count == 0 {
		return x
	}
	rank := len(r.Facts.Of(x).Shape)
	pads := make([]int, 2*rank)
	switch pads[rank+axis] = count; {
	case b.Opset < padsAsInputSince && fill == nil:
		return b.With("Pad", ir.Attrs("pads", pads), x)
	case b.Opset < padsAsInputSince:
		return b.With("Pad", ir.Attrs("pads", pads, "value", tensor.Values[float32](fill)[0]), x)
	case fill == nil:
		return b.Op("Pad", x, b.Ints(pads...))
	}
	return b.Op("Pad", x, b.Ints(pads...), b.Const(fill))
}

// moved returns the permutation of so many axes that takes one to another place.
func moved(rank, from, to int) []int {
	return slices.Insert(slices.Delete(upTo(rank), from, from+1), to, from)
}

func (r *rewriter) moveAxis(b *ir.Builder, x *ir.Value, from, to int) *ir.Value {
	if from == to {
		return x
	}
	return b.Transpose(x, moved(len(r.Facts.Of(x).Shape), from, to)...)
}

// upTo returns 0, 1, ... n-1.
func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
