package op

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// failure carries an error out of a rule, so that rules read as straight lines. It never leaves
// this package.
type failure struct{ error }

func Failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// mismatch is the failure of two sizes that must be equal.
type mismatch struct {
	error
	gap int
}

// Differ fails because the constants a and b are not equal.
func Differ(a, b ir.Dim, format string, args ...any) {
	panic(failure{mismatch{fmt.Errorf(format, args...), Size(a) - Size(b)}})
}

// Gap returns how far apart the sizes are that an error is about, or 0 if it has another cause.
func Gap(err error) int {
	m, _ := errors.AsType[mismatch](err)
	return m.gap
}

// Check fails with err, unless that is nil.
func Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Catch turns a rule's failure into an error that names the node. Operands that no rule foresaw
// end in a bounds check, and are reported the same way.
func Catch(n *ir.Node, err *error) {
	cause := recover()
	if failed := tensor.Failure(cause); failed != nil {
		cause = failure{failed}
	}
	switch cause := cause.(type) {
	case nil:
	case failure:
		if lack := Lack(cause.error); lack != nil && (lack.Node == nil || !HasSubgraph(n) && n.Function == nil) {
			lack.Node = n // and not a node that is only a step of its kernel
		}
		*err = fmt.Errorf("%v: %w", n, cause.error)
	case unknown: // a kernel has every operand's content, so it asked for integers in vain
		*err = fmt.Errorf("%v: an operand that must hold integers does not", n)
	case runtime.Error:
		*err = fmt.Errorf("%v: its operands or attributes do not suit it (%w)", n, cause)
	default:
		*err = fmt.Errorf("%v: %v", n, cause)
	}
}

// unknown ends a rule that asked for more than is known.
type unknown struct{}

// Attempt runs a rule as far as what is known allows.
func Attempt(rule func()) {
	defer func() {
		if cause := recover(); cause != nil && cause != any(unknown{}) {
			panic(cause)
		}
	}()
	rule()
}

// MustMatch checks that two element types are the same.
func MustMatch(a, b tensor.DType) {
	if a != b {
		Failf("it mixes %v and %v", a, b)
	}
}

// Scratch returns zeros for a table whose length an operand's value sets, and so may be any.
func Scratch[T any](length int) []T {
	Afford(length, int(unsafe.Sizeof(*new(T))))
	return make([]T, length)
}

// Afford refuses to go on unless there is memory for so many items of so many bytes.
func Afford(items, bytesEach int) {
	if items < 0 || items > math.MaxInt/2/max(bytesEach, 1) {
		Failf("it cannot make a table of %d entries", items)
	}
	tensor.Afford(items * bytesEach)
}

// TensorOverhead is about what a tensor in a list takes besides its elements, for afford.
const TensorOverhead = 512
