package tensor

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// release takes the pages under part, a slice of f, out of the process's resident set.
// Reading them again maps them again, so this is only advice and its failure is harmless.
func (f *File) release(part []byte) {
	start := int(uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(f.data))))
	if !f.kept.Load() && len(part) > 0 && start >= 0 && start < len(f.data) {
		_ = unix.Madvise(f.data[start&^(os.Getpagesize()-1):start+len(part)], unix.MADV_DONTNEED)
	}
}
