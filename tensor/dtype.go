// Package tensor holds element types, dense tensors, and weights as lazy views of files.
package tensor

import "fmt"

// DType is an element type, numbered as in ONNX.
type DType int32

// The element types of ONNX IR 14.
const (
	Undefined DType = iota
	Float32
	Uint8
	Int8
	Uint16
	Int16
	Int32
	Int64
	String
	Bool
	Float16
	Float64
	Uint32
	Uint64
	Complex64
	Complex128
	BFloat16
	Float8E4M3FN
	Float8E4M3FNUZ
	Float8E5M2
	Float8E5M2FNUZ
	Uint4
	Int4
	Float4E2M1
	Float8E8M0
	Uint2
	Int2
	Float6E2M3
	Float6E3M2
)

type class uint8

const (
	other class = iota
	signed
	unsigned
	floating
)

type dtypeInfo struct {
	name     string
	bits     int
	class    class
	mantissa int // stored fraction bits of a floating type
}

var dtypes = [...]dtypeInfo{
	Undefined:      {name: "undefined"},
	Float32:        {"float32", 32, floating, 23},
	Uint8:          {"uint8", 8, unsigned, 0},
	Int8:           {"int8", 8, signed, 0},
	Uint16:         {"uint16", 16, unsigned, 0},
	Int16:          {"int16", 16, signed, 0},
	Int32:          {"int32", 32, signed, 0},
	Int64:          {"int64", 64, signed, 0},
	String:         {name: "string"},
	Bool:           {"bool", 8, other, 0},
	Float16:        {"float16", 16, floating, 10},
	Float64:        {"float64", 64, floating, 52},
	Uint32:         {"uint32", 32, unsigned, 0},
	Uint64:         {"uint64", 64, unsigned, 0},
	Complex64:      {"complex64", 64, other, 0},
	Complex128:     {"complex128", 128, other, 0},
	BFloat16:       {"bfloat16", 16, floating, 7},
	Float8E4M3FN:   {"float8e4m3fn", 8, floating, 3},
	Float8E4M3FNUZ: {"float8e4m3fnuz", 8, floating, 3},
	Float8E5M2:     {"float8e5m2", 8, floating, 2},
	Float8E5M2FNUZ: {"float8e5m2fnuz", 8, floating, 2},
	Uint4:          {"uint4", 4, unsigned, 0},
	Int4:           {"int4", 4, signed, 0},
	Float4E2M1:     {"float4e2m1", 4, floating, 1},
	Float8E8M0:     {"float8e8m0", 8, floating, 0},
	Uint2:          {"uint2", 2, unsigned, 0},
	Int2:           {"int2", 2, signed, 0},
	Float6E2M3:     {"float6e2m3", 6, floating, 3},
	Float6E3M2:     {"float6e3m2", 6, floating, 2},
}

// Valid reports whether d is a type that this package knows.
func (d DType) Valid() bool { return d > Undefined && int(d) < len(dtypes) }

func (d DType) info() dtypeInfo {
	if d == Undefined || d.Valid() {
		return dtypes[d]
	}
	return dtypeInfo{name: fmt.Sprintf("type %d", int32(d))}
}

func (d DType) String() string { return d.info().name }

// Bits is the size of an element in a file. It is 0 for strings.
func (d DType) Bits() int {
	if uint(d) < uint(len(dtypes)) { // every kernel asks, and info is too long to be inlined
		return dtypes[d].bits
	}
	return 0
}

// Width is the bytes of an element in a Tensor, where packed types take a byte each.
func (d DType) Width() int { return (d.Bits() + 7) / 8 }

// Packed reports whether a file gives an element of d less than a byte.
func (d DType) Packed() bool { return d.Bits()%8 != 0 }

// StoredBytes is the size of n elements in a file.
func (d DType) StoredBytes(n int) int { return n/8*d.Bits() + (n%8*d.Bits()+7)/8 }

// IsFloat reports whether d is a real floating-point type.
func (d DType) IsFloat() bool { return d.info().class == floating }

// IsInt reports whether d is an integer type, signed or not.
func (d DType) IsInt() bool { return d.IsSigned() || d.info().class == unsigned }

// IsSigned reports whether d is a signed integer type.
func (d DType) IsSigned() bool { return d.info().class == signed }

// Epsilon is the distance from 1 to the next value of a floating type, and 0 for other types.
func (d DType) Epsilon() float64 {
	if !d.IsFloat() {
		return 0
	}
	return 1 / float64(uint64(1)<<d.info().mantissa)
}
