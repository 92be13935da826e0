package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// turned is an activation as a sparse product reads and makes it: [blocks, block, rows]. One axis is
// cut into blocks and comes first, and the rows are all the other axes together. A block is then one
// run of memory, which runtimes gather far faster than a few elements from each row.
type turned struct {
	slab
	cut

	// sizes is the result of a Shape, which has the activation's other axes and one more at sizesAxis.
	sizes     *ir.Value
	sizesAxis int
}

// cut says how an activation is turned. Its first groupAxes stay in front, and count whole matrices.
type cut struct{ along, length, block, groupAxes, groups int }

func (c cut) blockCount() int { return c.groups * integer.CeilDiv(c.length, c.block) }

// padding is what the last block has beyond the length.
func (c cut) padding() int { return integer.CeilDiv(c.length, c.block)*c.block - c.length }

// turning is an activation that was turned for a device.
type turning struct {
	value  *ir.Value
	device int
	cut
}

// turn returns an activation of the source for a product on the given devices. Products that read it
// alike, as those of Q, K and V do, share the work.
func (r *rewriter) turn(v *ir.Value, c cut, devices []int) turned {
	if own, ok := r.carried[v]; ok && own == c {
		return r.of(v).turned(devices[0])
	}
	x, b := r.operandFor(v, devices)
	key := turning{x, r.device, c}
	if t, done := r.turnings[key]; done {
		return t
	}
	t := turned{cut: c, sizes: b.Op("Shape", x), sizesAxis: c.along}
	if x = r.moveAxis(b, x, c.along, c.groupAxes); c.padding() > 0 {
		x = r.pad(b, b.Reshape(x, c.groups, c.length, -1), 1, c.padding())
	}
	t.slab = inOrder(b.Reshape(x, c.blockCount(), c.block, -1), 0, c.blockCount())
	r.turnings[key] = t
	return t
}

// operandFor returns all of v, and the builder set to where it is best cut into blocks for a product on
// the given devices: if those are several, where it lies.
func (r *rewriter) operandFor(v *ir.Value, devices []int) (*ir.Value, *ir.Builder) {
	if len(devices) > 1 {
		return r.beside(v, devices[0])
	}
	return r.whole(v, devices[0]), r.on(devices[0], v.Name)
}

// setTurned records that v is made in the turned form, by join on the first device that needs it.
// finish completes the whole value, and may be nil.
func (r *rewriter) setTurned(v *ir.Value, last int, join func(device int) turned, finish func(whole *ir.Value, device int) *ir.Value) {
	f := r.of(v)
	var joined *turned
	f.lastDevice, f.turned = last, func(device int) turned {
		if joined == nil {
			joined = new(join(device))
		}
		return *joined
	}
	f.pending = func(device int) *ir.Value {
		whole := r.turnBack(v, f.turned(device), device)
		if finish == nil {
			return whole
		}
		return finish(whole, device)
	}
}

// turnBack gives a turned activation the shape of v.
func (r *rewriter) turnBack(v *ir.Value, t turned, device int) *ir.Value {
	shape, b := r.source.Facts.Of(v).Shape, r.on(device, v.Name)
	var target, fromSizes []int
	symbolic := 0
	for _, axis := range moved(len(shape), t.along, t.groupAxes) {
		size, fixed := shape[axis].Int()
		position := slices.Index(moved(len(shape), t.along, 0), axis)
		switch position = moved(len(shape), t.sizesAxis, 0)[position]; {
		case axis == t.along:
			size, position = t.length+t.padding(), len(shape)
		case !fixed:
			size, symbolic = -1, symbolic+1
		}
		target, fromSizes = append(target, size), append(fromSizes, position)
	}
	var x *ir.Value
	if all := upTo(t.blockCount()); symbolic < 2 {
		x = b.Reshape(t.take(b, all).value, target...)
	} else if sizes := b.Gather(b.Concat(0, t.sizes, b.Ints(t.length+t.padding())), b.Ints(fromSizes...), 0); b.Opset >= 14 {
		x = b.With("Reshape", ir.Attrs("allowzero", 1), t.take(b, all).value, sizes)
	} else {
		x = b.Op("Reshape", withEmptyAxes(b, t.slab, len(shape)-1), sizes)
	}
	if t.padding() > 0 {
		x = b.Slice(x, t.groupAxes, 0, t.length)
	}
	return r.moveAxis(b, x, t.groupAxes, t.along)
}

// withEmptyAxes puts the blocks of a turned slab in order, and after the first axis so many more: of
// size 0 if it has no rows, and otherwise 1. Before opset 14, a Reshape takes a size of 0 to mean
// that of its input, which has to be 0 as well.
func withEmptyAxes(b *ir.Builder, s slab, axes int) *ir.Value {
	rows := b.Gather(b.Op("Shape", s.value), b.Ints(slices.Repeat([]int{2}, axes)...), 0)
	repeats := b.Concat(0, b.Ints(1), b.Cast(b.Cast(rows, tensor.Bool), tensor.Int64))
	order := indices(b, s.positions(upTo(len(s.blocks))), append([]int{len(s.blocks)}, slices.Repeat([]int{1}, axes)...)...)
	return b.Gather(s.value, b.Op("Tile", order, repeats), 0)
}
