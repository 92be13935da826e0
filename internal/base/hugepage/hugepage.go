// Package hugepage asks the system for huge pages, where it has them.
package hugepage

// Prefer spares a large buffer that is yet to be touched most of its page faults and TLB misses. The
// buffer must begin at a page, as Go's large allocations do. It is only advice, and cannot fail.
func Prefer(buffer []byte) { advise(buffer) }
