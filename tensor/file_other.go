//go:build !linux

package tensor

// release leaves it to the system to drop the pages of a mapped file.
func (*File) release([]byte) {}
