// Package recast views memory as elements of another type.
package recast

import "unsafe"

// Slice returns the whole Ds that the memory of s holds. Neither type may contain pointers.
func Slice[D, S any](s []S) []D {
	size := len(s) * int(unsafe.Sizeof(*new(S))) / int(unsafe.Sizeof(*new(D)))
	if size == 0 {
		return []D{} // a pointer to a D that is not all there is invalid
	}
	return unsafe.Slice((*D)(unsafe.Pointer(unsafe.SliceData(s))), size)
}
