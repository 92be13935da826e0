package folder

import (
	"encoding/binary"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// SparseProduct describes a block-sparse product.
type SparseProduct struct {
	Node     string `json:"node"`
	Operator string `json:"operator"`

	// Sparse is "operand" or "result". Source names the operand, or the result's mask.
	Sparse string `json:"sparse"`
	Source string `json:"source,omitempty"`

	// Shape is the groups, rows and columns of the sparse tensor as it is stored, and Block the rows
	// and columns of a block.
	Shape [3]int `json:"shape"`
	Block [2]int `json:"block"`

	Density    float64 `json:"density"`     // the share of the blocks that are present
	BlockBytes int     `json:"block_bytes"` // of a weight's present blocks and their indices

	// Time is an estimate, as a share of the dense product's.
	Time float64 `json:"estimated_time"`

	*Placement // nil in an inspection
}

// Placement says where the blocks of a product are. Use SparseProduct.BlockDevices to read it.
type Placement struct {
	Devices []int `json:"devices"`
	Traffic int   `json:"traffic_bytes"` // beside fetching the dense operand, and collecting the result

	// Mask has a bit for each block in row-major order, from the low bit of the first byte. Owners has
	// for each present block a varint, which is an index into Devices; with one device it is empty.
	Mask   []byte `json:"mask"`
	Owners []byte `json:"owners,omitempty"`
}

// NewPlacement packs owners, which has for each block an index into devices, or -1 if it is absent.
func NewPlacement(devices, owners []int, traffic int) *Placement {
	p := &Placement{Devices: devices, Traffic: traffic, Mask: make([]byte, integer.CeilDiv(len(owners), 8))}
	for i, unit := range owners {
		if unit < 0 {
			continue
		}
		p.Mask[i/8] |= 1 << (i % 8)
		if len(devices) > 1 {
			p.Owners = binary.AppendUvarint(p.Owners, uint64(unit))
		}
	}
	return p
}

// BlockDevices returns the device of each block in row-major order, or -1 for an absent one, and the
// number of blocks in a row. It returns nil for a product with no placement, or a damaged one.
func (s SparseProduct) BlockDevices() (devices []int, columns int) {
	if s.Placement == nil || min(s.Shape[0], s.Shape[1], s.Shape[2], s.Block[0], s.Block[1]) < 1 {
		return nil, 0
	}
	rows, columns := integer.CeilDiv(s.Shape[1], s.Block[0]), integer.CeilDiv(s.Shape[2], s.Block[1])
	if rows < 1 || columns < 1 || 8*len(s.Mask)/s.Shape[0]/rows < columns {
		return nil, 0
	}
	devices, owners := make([]int, s.Shape[0]*rows*columns), s.Owners
	for i := range devices {
		if s.Mask[i/8]>>(i%8)&1 == 0 {
			devices[i] = -1
			continue
		}
		unit, length := binary.Uvarint(owners) // 0 and 0 where owners is empty, as it is with one device
		if length <= 0 && len(s.Devices) > 1 || length < 0 || unit >= uint64(len(s.Devices)) {
			return nil, 0
		}
		devices[i], owners = s.Devices[unit], owners[length:]
	}
	return devices, columns
}
