package tensor

import (
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// Values returns a copy of t's elements converted to T, for any real or boolean element type.
func Values[T Number | int](t *Tensor) []T {
	Afford(t.Len() * int(unsafe.Sizeof(T(0))))
	values := make([]T, t.Len())
	ReadInto(values, t)
	return values
}

// ReadInto is Values into a slice of the caller's.
func ReadInto[T Number | int](dst []T, t *Tensor) {
	switch t.dtype {
	case Float32:
		convert(dst, Data[float32](t))
	case Float64:
		convert(dst, Data[float64](t))
	case Int8, Int4, Int2:
		convert(dst, Data[int8](t))
	case Int16:
		convert(dst, Data[int16](t))
	case Int32:
		convert(dst, Data[int32](t))
	case Int64:
		convert(dst, Data[int64](t))
	case Uint8, Uint4, Uint2:
		convert(dst, Data[uint8](t))
	case Bool:
		for i, b := range t.data {
			dst[i] = T(min(b, 1))
		}
	case Uint16:
		convert(dst, Data[uint16](t))
	case Uint32:
		convert(dst, Data[uint32](t))
	case Uint64:
		convert(dst, Data[uint64](t))
	case Float16:
		for i, bits := range Data[uint16](t) {
			dst[i] = T(float16.Frombits(bits).Float32())
		}
	case BFloat16:
		for i, bits := range Data[uint16](t) {
			dst[i] = T(math.Float32frombits(uint32(bits) << 16))
		}
	default:
		format := minifloatOf(t.dtype)
		for i, bits := range t.data {
			dst[i] = T(format.decode(int(bits)))
		}
	}
}

// FromValues returns a tensor of any real or boolean element type that holds values.
func FromValues[T Number | int](dtype DType, values []T, shape ...int) *Tensor {
	t := New(dtype, shape...)
	WriteFrom(t, values, true)
	return t
}

// WriteFrom stores values in t as ONNX's Cast does: floats round to nearest even and integers wrap.
// With saturate, a value beyond the range of an 8-bit float becomes the largest finite one.
func WriteFrom[T Number | int](t *Tensor, values []T, saturate bool) {
	switch t.dtype {
	case Float32:
		convert(Data[float32](t), values)
	case Float64:
		convert(Data[float64](t), values)
	case Int8, Uint8:
		wrap(t.data, values)
	case Int16, Uint16:
		wrap(Data[uint16](t), values)
	case Int32, Uint32:
		wrap(Data[uint32](t), values)
	case Int64:
		convert(Data[int64](t), values)
	case Uint64:
		convert(Data[uint64](t), values)
	case Int4, Uint4, Int2, Uint2:
		bits, signed := t.dtype.Bits(), t.dtype.IsSigned()
		for i, v := range values {
			t.data[i] = extend(byte(int64(v)), bits, signed)
		}
	case Bool:
		flags := Data[bool](t)
		for i, v := range values {
			flags[i] = v != 0
		}
	case Float16, BFloat16:
		format, halves := minifloatOf(t.dtype), Data[uint16](t)
		for i, v := range values {
			halves[i] = uint16(format.encode(float64(v), false))
		}
	default:
		format := minifloatOf(t.dtype)
		for i, v := range values {
			t.data[i] = byte(format.encode(float64(v), saturate))
		}
	}
}

func convert[D, S Number | int](dst []D, src []S) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] = D(v)
	}
}

// wrap goes through int64, as Go leaves other conversions of a float out of range to the processor.
func wrap[D Integer, S Number | int](dst []D, src []S) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] = D(int64(v))
	}
}

// extend widens the low bits of b, an element of a packed type, to a byte.
func extend(b byte, bits int, signed bool) byte {
	spare := 8 - bits
	if signed {
		return byte(int8(b<<spare) >> spare)
	}
	return b << spare >> spare
}
