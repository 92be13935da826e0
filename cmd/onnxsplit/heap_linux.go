package main

import "golang.org/x/sys/unix"

// preferHugePages is only advice, so its failure is harmless.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
