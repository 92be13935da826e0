package hugepage

import "golang.org/x/sys/unix"

func advise(buffer []byte) { _ = unix.Madvise(buffer, unix.MADV_HUGEPAGE) }
