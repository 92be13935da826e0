package tensor

import (
	"fmt"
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
		for i, v := range values {
			t.data[i] = extend(byte(int64(v)), t.dtype.Bits(), t.dtype.IsSigned())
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

// minifloat describes a floating type of at most 16 bits by its codes without the sign bit.
type minifloat struct {
	sign, mantissa, bias int
	largest              int // the code of the largest finite value
	inf, nan             int // 0 where the type has none
}

func minifloatOf(dtype DType) minifloat {
	m := dtype.info().mantissa
	switch dtype {
	case Float16:
		return minifloat{0x8000, m, 15, 0x7bff, 0x7c00, 0x7e00}
	case BFloat16:
		return minifloat{0x8000, m, 127, 0x7f7f, 0x7f80, 0x7fc0}
	case Float8E4M3FN:
		return minifloat{0x80, m, 7, 0x7e, 0, 0x7f}
	case Float8E4M3FNUZ:
		return minifloat{0x80, m, 8, 0x7f, 0, 0x80}
	case Float8E5M2:
		return minifloat{0x80, m, 15, 0x7b, 0x7c, 0x7e}
	case Float8E5M2FNUZ:
		return minifloat{0x80, m, 16, 0x7f, 0, 0x80}
	case Float4E2M1:
		return minifloat{0x8, m, 1, 0x7, 0, 0}
	case Float8E8M0:
		return minifloat{0, m, 127, 0xfe, 0, 0xff}
	}
	panic(fmt.Sprintf("tensor: %v elements are not real numbers", dtype))
}

func (f minifloat) decode(bits int) float64 {
	code := bits &^ f.sign
	exponent, fraction := code>>f.mantissa, code&(1<<f.mantissa-1)
	var v float64
	switch {
	case f.inf != 0 && code == f.inf:
		v = math.Inf(1)
	case code > f.largest || f.nan != 0 && bits == f.nan:
		return math.NaN()
	case exponent == 0 && f.mantissa > 0:
		v = math.Ldexp(float64(fraction), 1-f.bias-f.mantissa)
	default:
		v = math.Ldexp(float64(fraction|1<<f.mantissa), exponent-f.bias-f.mantissa)
	}
	if bits&f.sign != 0 {
		return -v
	}
	return v
}

func (f minifloat) encode(v float64, saturate bool) int {
	sign := 0
	if math.Signbit(v) {
		sign = f.sign
	}
	if math.IsNaN(v) {
		if f.nan == 0 {
			return f.sign // negative zero, as the tests of the standard expect
		}
		return sign | f.nan
	}
	code := f.largest + 1
	if magnitude := math.Abs(v); magnitude == 0 {
		code = 0
	} else if !math.IsInf(v, 0) {
		lowest := min(f.mantissa, 1) // a type without fraction bits has no subnormals
		exponent := max(math.Ilogb(magnitude)+f.bias, lowest)
		steps := int(math.RoundToEven(math.Ldexp(magnitude, f.mantissa+f.bias-exponent)))
		code = max((exponent-1)<<f.mantissa+steps, 0)
	}
	switch {
	case code == 0 && f.nan == f.sign: // these types spend negative zero on NaN
		return 0
	case f.mantissa == 0 && !saturate && math.Abs(v) < f.decode(0): // this type has no zero
		return f.nan
	case code <= f.largest:
		return sign | code
	case saturate || f.nan == 0:
		return sign | f.largest
	case f.inf != 0:
		return sign | f.inf
	}
	return sign | f.nan
}
