package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// slab is a tensor that has blocks along one axis, in any order.
type slab struct {
	value  *ir.Value
	axis   int
	blocks []int // the number of the block at each position
}

// inOrder returns the slab of a value that has all its blocks, in their order.
func inOrder(v *ir.Value, axis, blocks int) slab { return slab{v, axis, upTo(blocks)} }

// positions returns where the slab has the given blocks.
func (s slab) positions(blocks []int) []int {
	at := make(map[int]int, len(s.blocks))
	for position, block := range s.blocks {
		at[block] = position
	}
	positions := make([]int, len(blocks))
	for i, block := range blocks {
		positions[i] = at[block]
	}
	return positions
}

// take returns a slab of just the given blocks.
func (s slab) take(b *ir.Builder, blocks []int) slab {
	if slices.Equal(blocks, s.blocks) {
		return s
	}
	return slab{b.Gather(s.value, indices(b, s.positions(blocks), len(blocks)), s.axis), s.axis, blocks}
}

// send returns a slab for a device that needs some blocks. They are picked where the slab lies, so
// that no others travel.
func (r *rewriter) send(s slab, blocks []int, device int, scope string) slab {
	home, computed := r.Device[s.value.Producer()]
	needed := slices.Compact(slices.Sorted(slices.Values(blocks)))
	if !computed || home == device || len(needed) == len(s.blocks) {
		return s
	}
	return s.take(r.on(home, scope), needed)
}

// concat joins slabs.
func concat(b *ir.Builder, slabs []slab) slab {
	joined, values := slab{axis: slabs[0].axis}, make([]*ir.Value, len(slabs))
	for i, s := range slabs {
		values[i], joined.blocks = s.value, append(joined.blocks, s.blocks...)
	}
	joined.value = b.Concat(joined.axis, values...)
	return joined
}
