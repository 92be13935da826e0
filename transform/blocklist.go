package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// blockList is a tensor that has blocks along one axis, in any order.
type blockList struct {
	value  *ir.Value
	axis   int
	blocks []int // the number of the block at each position
}

// inOrder returns the blockList of a value that has all its blocks, in their order.
func inOrder(v *ir.Value, axis, blocks int) blockList { return blockList{v, axis, upTo(blocks)} }

// positions returns where the blockList has the given blocks.
func (s blockList) positions(blocks []int) []int {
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

// take returns a blockList of just the given blocks.
func (s blockList) take(b *ir.Builder, blocks []int) blockList {
	if slices.Equal(blocks, s.blocks) {
		return s
	}
	return blockList{b.Gather(s.value, indices(b, s.positions(blocks), len(blocks)), s.axis), s.axis, blocks}
}

// send returns a blockList for a device that needs some blocks. They are picked where the blockList lies, so
// that no others travel.
func (r *rewriter) send(s blockList, blocks []int, device int, scope string) blockList {
	home, computed := r.Device[s.value.Producer()]
	needed := slices.Compact(slices.Sorted(slices.Values(blocks)))
	if !computed || home == device || len(needed) == len(s.blocks) {
		return s
	}
	return s.take(r.on(home, scope), needed)
}

// concat joins blockLists.
func concat(b *ir.Builder, blockLists []blockList) blockList {
	joined, values := blockList{axis: blockLists[0].axis}, make([]*ir.Value, len(blockLists))
	for i, s := range blockLists {
		values[i], joined.blocks = s.value, append(joined.blocks, s.blocks...)
	}
	joined.value = b.Concat(joined.axis, values...)
	return joined
}
