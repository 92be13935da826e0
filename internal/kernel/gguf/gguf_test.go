package gguf

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"testing"
)

// reference holds the CRC-32 of what the reference implementation in onnx 1.24 makes of the test's blocks,
// with every NaN as 0x7fc00000.
var reference = map[string]uint32{
	"iq1_m": 0x74be0c4b, "iq1_s": 0x6f278d0e, "iq2_s": 0x757ec268, "iq2_xs": 0xa0893457, "iq2_xxs": 0x62f8fe4e,
	"iq3_s": 0x1064c38e, "iq3_xxs": 0x6fcec539, "iq4_nl": 0xe5fdd3bd, "iq4_xs": 0xf42823c9, "mxfp4": 0x6527c021,
	"nvfp4": 0xabed8781, "q1_0": 0x91ddb597, "q2_0": 0xb573f80c, "q2_k": 0x766131d8, "q3_k": 0xc1bcace9,
	"q4_0": 0x88e652be, "q4_1": 0x21295603, "q4_k": 0x252df48a, "q5_0": 0x91e35926, "q5_1": 0x19353b76,
	"q5_k": 0xe55486a0, "q6_k": 0x747a6f62, "q8_0": 0x5dc6f227, "q8_1": 0x3602ea8a, "q8_k": 0xe2b1402c,
	"tq1_0": 0xbc83bb4a, "tq2_0": 0x20f8e2d4,
}

func TestRandomBlocksDecodeAsInTheReference(t *testing.T) {
	const blocks = 1024 // which reach every entry of the codebooks
	for name, f := range Formats {
		packed, state := make([]byte, blocks*f.Bytes), uint64(1)
		for i := range packed {
			state = state*6364136223846793005 + 1442695040888963407
			packed[i] = byte(state >> 56)
		}
		values := make([]float32, blocks*f.Elements)
		f.Decode(values, packed)
		var bytes []byte
		for _, v := range values {
			bits := math.Float32bits(v)
			if math.IsNaN(float64(v)) {
				bits = 0x7fc00000
			}
			bytes = binary.LittleEndian.AppendUint32(bytes, bits)
		}
		if got := crc32.ChecksumIEEE(bytes); got != reference[name] {
			t.Errorf("%s: the values have the checksum %#x, want %#x", name, got, reference[name])
		}
	}
	if len(Formats) != len(reference) {
		t.Errorf("%d formats, want %d", len(Formats), len(reference))
	}
}
