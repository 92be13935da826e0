package kernel

import "golang.org/x/sys/unix"

// preferHugePages spares a large buffer most of its page faults and TLB misses.
func preferHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
}
