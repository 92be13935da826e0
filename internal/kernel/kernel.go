// Package kernel holds the numeric loops of the runtime: matrix products,
// convolution, pooling, elementwise functions, conversions and reductions. It works
// on slices and knows nothing of ONNX.
//
// These hold throughout:
//
//   - Inputs are only read, and need no alignment. Outputs need no initial value.
//   - Nothing outside the slices is touched; a slice that is too short is a panic.
//   - Functions that take a *parallel.Pool use its threads, and give the same bits
//     for any number of them. The others run on the calling goroutine.
//   - An elementwise function covers len(dst) elements, dst may be one of its
//     inputs, and a result does not depend on its position in the slice.
//
// The widest of AVX-512, AVX2 (with AVX-VNNI if it is there), NEON and portable Go is chosen at start-up. The environment
// variable ONNXSPLIT_SIMD (avx512, avxvnni, avx2, neon or portable) caps the choice. NEON is
// tested under qemu-user, and leaves packing, conversions, pooling and depthwise
// convolution to portable Go.
//
// # Rounding
//
// Each sum of a float32 product or convolution is one chain of multiply-adds in order, so
// packing, layout and cuts along rows or columns change no bit. 8-bit products are exact.
// Reductions sum blocks of a fixed size. Exp, Log, Erf, Tanh, Sin and Cos are within 2 ULP,
// the other functions within 3 (Gelu below -1 within 5e-8), and Pow within 0.501,
// except that a cube is two multiplications.
//
// A caller that allows reassociation gets Winograd's algorithm for large 3×3 convolutions
// (computed again directly if a sum is not finite), dot products for few rows or one column,
// scaled scores in fused attention, and on amd64 integer products of 4-bit and 8-bit codes.
//
// # Changing a kernel
//
// Blocking, threading and bounds checks are here, and the inner loops in package simd. A new
// one gets a field in simd.Set, a version in Portable, and a routine or a formula in simd/gen.
// The tests run every instruction set that the processor has:
//
//	go generate ./internal/kernel/simd
//	go test ./internal/kernel
//	GOARCH=arm64 go test -exec qemu-aarch64-static ./internal/kernel
package kernel

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

var cpu = simd.Best()

// Number is any integer or floating-point element type.
type Number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

const (
	cacheLine = 64
	// elementsPerThread is the least number of cheap steps that repays a second thread.
	elementsPerThread = 1 << 14
)

// grainFor returns how many items of the given cost make a range worth a thread.
func grainFor(cost int) int { return integer.CeilDiv(elementsPerThread, max(cost, 1)) }

// mustHold panics unless a slice of the given length holds rows rows of cols
// elements, stride apart. It stands in for the bounds checks that assembly lacks.
func mustHold(name string, length, rows, cols, stride int) {
	if rows == 0 || cols == 0 {
		return
	}
	overflow, last := bits.Mul64(uint64(rows-1), uint64(stride))
	if rows < 0 || cols < 0 || stride < 0 || cols > length || overflow != 0 || last > uint64(length-cols) {
		panic(fmt.Sprintf("kernel: %s has %d elements, too few for %d rows of %d with stride %d", name, length, rows, cols, stride))
	}
}

// address returns the address of s[i], or nil if s is empty.
func address[T any](s []T, i int) unsafe.Pointer {
	if len(s) == 0 {
		return nil
	}
	return unsafe.Pointer(&s[i])
}

// Repeat sets all of s to v.
func Repeat[T any](s []T, v T) {
	if len(s) == 0 {
		return
	}
	s[0] = v
	for done := 1; done < len(s); done *= 2 {
		copy(s[done:], s[:done])
	}
}
