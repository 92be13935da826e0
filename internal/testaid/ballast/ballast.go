// Package ballast is imported by tests that make much garbage on a small heap. It spares them most collections.
package ballast

var untouched = make([]byte, 64<<20) //nolint:unused // it only has to stay reachable

func init() { untouched[0] = 1 } // or the linker would drop it
