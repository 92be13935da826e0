package simd

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// The assembly steps through pieces by this size.
var _ [24]byte = [unsafe.Sizeof(Piece{})]byte{}

func accelerated() []Set {
	// x/sys/cpu has no flag for F16C, which came before AVX2 on every processor.
	x := &cpu.X86
	if !x.HasAVX2 || !x.HasFMA || !x.HasBMI2 {
		return nil
	}
	s := Set{Name: "avx2"}
	s.useAVX2()
	sets := []Set{s}
	if narrow := s; x.HasAVXVNNI {
		narrow.Name = "avxvnni"
		narrow.useAVXVNNI()
		sets = append(sets, narrow)
	}
	if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL {
		s.Name = "avx512"
		s.useAVX512()
		sets = append(sets, s)
		if x.HasAVX512VNNI {
			s.useVNNI()
			sets = append(sets, s)
		}
	}
	return sets
}
