package tensor

import (
	"bytes"
	"fmt"
	"slices"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

// Value is what flows along an edge of a graph: a *Tensor, a *Sequence, a *Dict or None.
// An optional that holds something is that thing.
type Value interface{ isValue() }

// Sequence is a list of tensors of one element type.
type Sequence struct {
	DType DType
	Items []*Tensor
}

// None is an optional that holds nothing.
type None struct{}

func (*Tensor) isValue()   {}
func (*Sequence) isValue() {}
func (*Dict) isValue()     {}
func (None) isValue()      {}

// Tensor is a dense array in row-major order. Tensors share their shapes and elements freely, and
// the elements may be a read-only part of a file: only whoever made one may write to it.
type Tensor struct {
	dtype   DType
	shape   []int
	data    []byte
	strings []string
}

// Number lists the Go types of real elements.
type Number interface {
	float32 | float64 | Integer
}

// Integer lists the Go types of integer elements.
type Integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// Element lists the Go types that a tensor's elements can be seen as.
type Element interface {
	Number | bool | complex64 | complex128 | string
}

// New returns a tensor of zeros. It panics as Afford does.
func New(dtype DType, shape ...int) *Tensor {
	t := &Tensor{dtype: dtype, shape: shape}
	if dtype == String {
		Afford(Count(shape) * int(unsafe.Sizeof("")))
		t.strings = make([]string, Count(shape))
	} else {
		size := Count(shape) * dtype.Width()
		Afford(size)
		t.data = recast.Slice[byte](make([]uint64, (size+7)/8))[:size] // words, for their alignment
	}
	return t
}

// FromBytes returns a tensor over data, which holds DType.Width bytes an element.
func FromBytes(dtype DType, data []byte, shape ...int) *Tensor {
	size := Count(shape) * dtype.Width()
	if len(data) != size || dtype == String {
		panic(fmt.Sprintf("tensor: %d bytes do not make %v%v", len(data), dtype, shape))
	}
	return &Tensor{dtype: dtype, shape: shape, data: data[:size:size]}
}

// Of returns a tensor over values. Without a shape it is a vector.
func Of[T Element](values []T, shape ...int) *Tensor {
	t := &Tensor{dtype: DTypeOf[T](), shape: []int{len(values)}}
	if strings, ok := any(values).([]string); ok {
		t.strings = strings
	} else {
		t.data = recast.Slice[byte](values)
	}
	if len(shape) == 0 {
		return t
	}
	return t.Reshape(shape...)
}

// Scalar returns a tensor of rank 0.
func Scalar[T Element](value T) *Tensor { return Of([]T{value}).Reshape() }

// Data returns t's own elements as Ts. Any T of the right width will do, so that float16 is read
// as uint16, and code that only moves elements needs one case a width.
func Data[T Element](t *Tensor) []T {
	var zero T
	_, asStrings := any(zero).(string)
	if asStrings && t.dtype == String {
		return any(t.strings).([]T)
	}
	if asStrings || int(unsafe.Sizeof(zero)) != t.dtype.Width() {
		panic(fmt.Sprintf("tensor: %v elements cannot be read as %T", t.dtype, zero))
	}
	return recast.Slice[T](t.data)
}

// DTypeOf returns the element type that T stands for.
func DTypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case float32:
		return Float32
	case float64:
		return Float64
	case int8:
		return Int8
	case int16:
		return Int16
	case int32:
		return Int32
	case int64:
		return Int64
	case uint8:
		return Uint8
	case uint16:
		return Uint16
	case uint32:
		return Uint32
	case uint64:
		return Uint64
	case bool:
		return Bool
	case complex64:
		return Complex64
	case complex128:
		return Complex128
	}
	return String
}

// DType returns the element type.
func (t *Tensor) DType() DType { return t.dtype }

// Shape returns the dimensions, which the caller must not change.
func (t *Tensor) Shape() []int { return t.shape }

// Rank returns the number of dimensions.
func (t *Tensor) Rank() int { return len(t.shape) }

// Len returns the number of elements.
func (t *Tensor) Len() int { return Count(t.shape) }

// Bytes returns t's own elements as bytes, and nil for strings.
func (t *Tensor) Bytes() []byte { return t.data }

// Reshape returns the same elements under another shape.
func (t *Tensor) Reshape(shape ...int) *Tensor {
	if Count(shape) != t.Len() {
		panic(fmt.Sprintf("tensor: cannot reshape %v to %v", t.shape, shape))
	}
	return &Tensor{dtype: t.dtype, shape: shape, data: t.data, strings: t.strings}
}

// Span returns the elements from lo up to hi of the flattened tensor, as a vector that shares them.
func (t *Tensor) Span(lo, hi int) *Tensor {
	if t.dtype == String {
		return Of(t.strings[lo:hi:hi])
	}
	width := t.dtype.Width()
	return FromBytes(t.dtype, t.data[lo*width:hi*width], hi-lo)
}

// Clone returns a copy that shares no elements with t.
func (t *Tensor) Clone() *Tensor {
	return &Tensor{dtype: t.dtype, shape: t.shape, data: bytes.Clone(t.data), strings: slices.Clone(t.strings)}
}

// Clone returns a copy of any value, which may be nil, that shares no elements with it.
func Clone(value Value) Value {
	switch v := value.(type) {
	case *Tensor:
		return v.Clone()
	case *Sequence:
		items := make([]*Tensor, len(v.Items))
		for i, item := range v.Items {
			items[i] = item.Clone()
		}
		return &Sequence{DType: v.DType, Items: items}
	case *Dict:
		return &Dict{v.Keys.Clone(), v.Values.Clone()}
	}
	return value
}

// Identical reports whether two tensors have the same type, shape and bits.
func (t *Tensor) Identical(u *Tensor) bool {
	return t.dtype == u.dtype && slices.Equal(t.shape, u.shape) &&
		bytes.Equal(t.data, u.data) && slices.Equal(t.strings, u.strings)
}

// String gives the type and shape, as in float32[2 3].
func (t *Tensor) String() string { return fmt.Sprintf("%v%v", t.dtype, t.shape) }

// Raw returns the elements laid out as ONNX's raw_data, which packs types of under 8 bits.
func (t *Tensor) Raw() []byte {
	if !t.dtype.Packed() {
		return t.data
	}
	bits := t.dtype.Bits()
	packed := make([]byte, t.dtype.StoredBytes(len(t.data)))
	for i, b := range t.data {
		code := uint16(b&(1<<bits-1)) << (i * bits % 8)
		packed[i*bits/8] |= byte(code)
		if rest := byte(code >> 8); rest != 0 {
			packed[i*bits/8+1] = rest
		}
	}
	return packed
}
