//go:build linux || darwin

package kernel

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// againstFence returns n bytes that start or end at a page that cannot be read.
func againstFence(t trial, n int) []byte {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, integer.RoundUp(n+1, page)+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	inside := memory[page : len(memory)-page]
	if err := unix.Mprotect(inside, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	if t.flip() {
		return inside[:n]
	}
	return inside[len(inside)-n:]
}

// Sentinels catch stray writes. This catches stray reads, which would crash on an
// operand at the end of a mapped file.
func TestNothingIsReadOutsideSlices(t *testing.T) {
	allocate = againstFence
	defer func() { allocate = betweenSentinels }()
	for name, test := range map[string]func(*testing.T){
		"Gemm": TestGemm, "IntGemm": TestIntGemm, "CodedGemm": TestCodedGemm, "Conv": TestConv, "Pooling": TestPooling, "Transpose": TestTranspose,
		"Unary": TestUnaryIgnoresPosition, "Binary": TestBinary, "Rows": TestRows, "Half": TestHalf,
		"Integers": TestIntegerConversions, "Reduce": TestReduceAlongAnyAxes, "Resample": TestResample,
	} {
		t.Run(name, test)
	}
}
