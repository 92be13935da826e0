package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// blockMajor is an activation as a sparse product reads and makes it: [blocks, block, rows]. One axis is
// cut into blocks and comes first, and the rows are all the other axes together. A block is then one
// run of memory, which runtimes gather far faster than a few elements from each row.
type blockMajor struct {
	blockList
	blocking

	// sizes is the Shape of the activation that was converted first. Apart from sizesAxis, which was cut
	// there, it gives this one's other axes in their order.
	sizes     *ir.Value
	sizesAxis int
}

// blocking says how an activation is cut into blocks.
type blocking struct {
	along, length, block int // the axis that is cut, its size, and the size of a block
	groupAxes, groups    int // the leading axes that stay in front, and the matrices that they count
}

func (c blocking) perGroup() int   { return integer.CeilDiv(c.length, c.block) }
func (c blocking) blockCount() int { return c.groups * c.perGroup() }

// padding is what the last block has beyond the length.
func (c blocking) padding() int { return c.perGroup()*c.block - c.length }

// conversion is an activation that was made block-major for a device.
type conversion struct {
	value  *ir.Value
	device int
	blocking
}

// toBlockMajor converts an activation of the source for a product on the given devices. Products that read it
// alike, as those of Q, K and V do, share the work.
func (r *rewriter) toBlockMajor(operand *program.Buffer, c blocking, devices []int) blockMajor {
	if t, carried := r.blockMajor[operand]; carried && t.blocking == c {
		return t
	}
	x, b := r.operandFor(operand, devices)
	key := conversion{x, r.device, c}
	if t, done := r.conversions[key]; done {
		return t
	}
	t := blockMajor{blocking: c, sizes: b.Op("Shape", x), sizesAxis: c.along}
	x = r.moveAxis(b, x, c.along, c.groupAxes)
	if c.padding() > 0 {
		x = r.pad(b, b.Reshape(x, c.groups, c.length, -1), 1, c.padding())
	}
	t.blockList = inOrder(b.Reshape(x, c.blockCount(), c.block, -1), 0, c.blockCount())
	r.conversions[key] = t
	return t
}

// fromBlockMajor gives a block-major activation the shape of v.
func (r *rewriter) fromBlockMajor(v *ir.Value, t blockMajor, device int) *ir.Value {
	b := r.on(device, v.Name)
	x := t.unfold(b, r.source.Facts.Of(v).Shape)
	if t.padding() > 0 {
		x = b.Slice(x, t.groupAxes, 0, t.length)
	}
	return r.moveAxis(b, x, t.groupAxes, t.along)
}

// unfold puts the blocks in order and restores the axes of a shape. The cut axis keeps its padding, and
// its place after the groups.
func (t blockMajor) unfold(b *ir.Builder, shape ir.Shape) *ir.Value {
	rank, padded, all := len(shape), t.length+t.padding(), upTo(t.blockCount())
	axes := moved(rank, t.along, t.groupAxes)
	target, symbolic := make([]int, rank), 0
	for i, axis := range axes {
		switch size, fixed := shape[axis].Int(); {
		case axis == t.along:
			target[i] = padded
		case fixed:
			target[i] = size
		default:
			target[i] = -1
			symbolic++
		}
	}
	if symbolic <= 1 {
		return b.Reshape(t.take(b, all).value, target...)
	}

	// A Reshape works out one size only, so the graph looks them all up.
	sizeAt := make([]int, rank) // by axis, where its size is in t.sizes, with the padded length appended
	recorded := moved(rank, t.sizesAxis, 0)
	for i, axis := range moved(rank, t.along, 0) {
		sizeAt[axis] = recorded[i]
	}
	sizeAt[t.along] = rank
	for i, axis := range axes {
		target[i] = sizeAt[axis]
	}
	sizes := b.Gather(b.Concat(0, t.sizes, b.Ints(padded)), b.Ints(target...), 0)
	if b.Opset < allowZeroSince {
		return b.Op("Reshape", withEmptyAxes(b, t.blockList, rank-1), sizes)
	}
	return b.With("Reshape", ir.Attrs("allowzero", 1), t.take(b, all).value, sizes)
}

// withEmptyAxes puts the blocks of a block-major activation in order, and inserts so many axes after the first: of
// size 0 if it has no rows, and otherwise 1. Before opset 14, a Reshape reads a size of 0 as "that of the input's
// axis", so that axis has to be 0 as well.
func withEmptyAxes(b *ir.Builder, s blockList, axes int) *ir.Value {
	rows := b.Gather(b.Op("Shape", s.value), b.Ints(slices.Repeat([]int{2}, axes)...), 0)
	repeats := b.Concat(0, b.Ints(1), b.Cast(b.Cast(rows, tensor.Bool), tensor.Int64))
	shape := append([]int{len(s.blocks)}, slices.Repeat([]int{1}, axes)...)
	order := indices(b, s.positions(upTo(len(s.blocks))), shape...)
	return b.Gather(s.value, b.Op("Tile", order, repeats), 0)
}
