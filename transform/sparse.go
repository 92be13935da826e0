package transform

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sparseState is what the rewriter keeps for block-sparse products.
type sparseState struct {
	sparse   map[*ir.Node]partition.SparseProduct
	carried  map[*ir.Value]cut
	turnings map[turning]turned
	stored   map[bucketID]*ir.Value // so that products with one weight store it once
}

type bucketID struct {
	layout       *sparse.Layout
	unit, bucket int
}

func (r *rewriter) prepareSparse() {
	r.sparseState = sparseState{sparse: map[*ir.Node]partition.SparseProduct{}, turnings: map[turning]turned{}, stored: map[bucketID]*ir.Value{}}
	for _, p := range r.plan.Sparse {
		r.sparse[p.Node] = p
	}
	r.carried = r.findCarried()
}

// rewriteSparse rewrites a block-sparse product, or a node between two, and reports false for any other.
func (r *rewriter) rewriteSparse(n *ir.Node) bool {
	p, isProduct := r.sparse[n]
	_, carried := r.carried[n.Output(0)]
	switch {
	case isProduct && p.Kind == blocks.SparseResult:
		r.sample(p)
	case isProduct:
		r.multiplySparse(p)
	case carried:
		r.carry(n)
	}
	return isProduct || carried
}

// cutsOf returns how a product with a sparse operand turns its other operand, and its result.
func cutsOf(p partition.SparseProduct) (in, out cut) {
	m := p.Mask
	in, out = cut{p.In, m.Rows, m.Block.Rows, p.GroupAxes, m.Groups}, cut{p.Out, m.Columns, m.Block.Columns, p.GroupAxes, m.Groups}
	if p.Transposed {
		in.length, in.block, out.length, out.block = out.length, out.block, in.length, in.block
	}
	return in, out
}

// sparseProduct is a product with a sparse operand that is being rewritten.
type sparseProduct struct {
	*rewriter
	partition.SparseProduct
	in, out cut
}

// multiplySparse computes each bucket of block columns in three nodes:
//
//	Gather   the blocks of the turned operand that each column reads   [columns, length, bK, rows]
//	Reshape                                                            [columns, length*bK, rows]
//	MatMul   the columns' own blocks, [columns, bN, length*bK], by that [columns, bN, rows]
func (r *rewriter) multiplySparse(placed partition.SparseProduct) {
	p, n := sparseProduct{rewriter: r, SparseProduct: placed}, placed.Node
	p.in, p.out = cutsOf(placed)
	x := r.turn(n.Input(p.Dense), p.in, p.Devices)
	results := make([][]slab, len(p.Devices))
	for unit, buckets := range p.Layout.Buckets() {
		results[unit] = p.multiply(x.slab, unit, buckets)
	}
	_, carried := r.carried[n.Output(0)]
	join := func(device int) turned {
		y := x
		if y.slab, y.cut = p.join(results, x.value, device), p.out; carried {
			y.value = p.finish(y.value, device, func(bias *ir.Value) *ir.Value { return r.arranged(bias, y, device) })
		}
		return y
	}
	r.setTurned(n.Output(0), p.Devices[len(p.Devices)-1], join, func(y *ir.Value, device int) *ir.Value {
		if carried {
			return y
		}
		return p.finish(y, device, func(bias *ir.Value) *ir.Value { return r.whole(bias, device) })
	})
}

// operandType returns the type that a product is computed in, which differs from its operands' only
// for a BSMatMul with a wider result.
func (r *rewriter) operandType(p partition.SparseProduct) tensor.DType {
	if result := r.source.Facts.Of(p.Node.Output(0)).DType; result == tensor.Float32 {
		return result
	}
	return r.source.Facts.Of(p.Node.Input(p.Dense)).DType
}

// multiply returns the results of a unit's buckets.
func (p sparseProduct) multiply(x slab, unit int, buckets []sparse.Bucket) (results []slab) {
	kb, nb, dtype := p.in.blockCount()/p.in.groups, p.out.blockCount()/p.out.groups, p.operandType(p.SparseProduct)
	reads, columns := make([][]int, len(buckets)), make([][]int, len(buckets))
	for i, bucket := range buckets {
		for _, c := range bucket {
			columns[i] = append(columns[i], c.Group*nb+c.J)
			for _, k := range c.K {
				reads[i] = append(reads[i], c.Group*kb+k)
			}
		}
	}
	x = p.send(x, slices.Concat(reads...), p.Devices[unit], p.Node.Label())
	for i, bucket := range buckets {
		weights := p.blocksOf(bucketID{p.Layout, unit, i}, bucket)
		b := p.on(p.Devices[unit], p.Node.Label())
		gathered := b.Gather(x.value, indices(b, x.positions(reads[i]), len(reads[i])), 0)
		gathered = b.Reshape(gathered, len(bucket), len(bucket[0].K)*p.in.block, -1)
		results = append(results, slab{b.Op("MatMul", p.cast(b, weights, dtype), p.cast(b, gathered, dtype)), 0, columns[i]})
	}
	return results
}

// blocksOf returns the left operand of a bucket's MatMul. A weight is not read until it is written.
func (p sparseProduct) blocksOf(id bucketID, bucket sparse.Bucket) *ir.Value {
	w, shape := p.Weight(), []int{len(bucket), p.out.block, len(bucket[0].K) * p.in.block}
	if w == nil {
		return p.gatherBlocks(id.unit, bucket, shape)
	}
	if p.stored[id] == nil {
		p.stored[id] = p.b.Weight(fmt.Sprintf("%s/part%d/blocks%d", p.Source.Name, id.unit, id.bucket), p.Layout.Blocks(bucket))
	}
	return p.stored[id]
}

// gatherBlocks picks a bucket's blocks from the right operand of a BSMatMul that the graph computes.
func (p sparseProduct) gatherBlocks(unit int, bucket sparse.Bucket, shape []int) *ir.Value {
	var rows []int
	for _, c := range bucket {
		for _, k := range c.K {
			rows = append(rows, p.Rank(p.Index(c.Group, k, c.J)))
		}
	}
	device, block := p.Devices[unit], p.Mask.Block
	all := p.send(inOrder(p.whole(p.Source, device), 0, len(p.Present())), rows, device, p.Node.Label())
	b := p.on(device, p.Node.Label())
	picked := b.Reshape(all.take(b, rows).value, len(bucket), -1, block.Rows, block.Columns)
	if p.Transposed {
		return b.Reshape(b.Transpose(picked, 0, 2, 1, 3), shape...)
	}
	return b.Reshape(b.Transpose(picked, 0, 3, 1, 2), shape...)
}

// join brings every block column to a device, in no particular order. x is the turned operand.
func (p sparseProduct) join(results [][]slab, x *ir.Value, device int) slab {
	pieces := results[0]
	if len(results) > 1 {
		pieces = p.sumShared(results, device)
	}
	b := p.on(device, p.Node.Label())
	if len(pieces) == 0 {
		nothing := p.cast(b, b.Slice(b.Slice(x, 0, 0, 0), 1, 0, 0), p.operandType(p.SparseProduct))
		pieces = []slab{{value: p.pad(b, nothing, 1, p.out.block)}}
	}
	// The columns that have no block are zeros, which the smallest piece takes on.
	made, smallest := make([]bool, p.out.blockCount()), &pieces[0]
	for i, piece := range pieces {
		for _, column := range piece.blocks {
			made[column] = true
		}
		if len(piece.blocks) < len(smallest.blocks) {
			smallest = &pieces[i]
		}
	}
	empty := slices.DeleteFunc(upTo(len(made)), func(column int) bool { return made[column] })
	*smallest = slab{p.pad(b, smallest.value, 0, len(empty)), 0, slices.Concat(smallest.blocks, empty)}
	return concat(b, pieces)
}

// sumShared returns the columns of several units. Those that the same units have parts of are
// combined together.
func (p sparseProduct) sumShared(results [][]slab, device int) (pieces []slab) {
	own, units := make([]slab, len(results)), make([][]int, p.out.blockCount())
	for unit, buckets := range results {
		if len(buckets) > 0 {
			own[unit] = concat(p.on(p.Devices[unit], p.Node.Label()), buckets)
		}
		for _, column := range own[unit].blocks {
			units[column] = append(units[column], unit)
		}
	}
	piece := map[string]int{}
	for unit := range own {
		for _, column := range own[unit].blocks {
			if key := fmt.Sprint(units[column]); units[column][0] == unit {
				if _, ok := piece[key]; !ok {
					piece[key], pieces = len(pieces), append(pieces, slab{})
				}
				pieces[piece[key]].blocks = append(pieces[piece[key]].blocks, column)
			}
		}
	}
	for i, s := range pieces {
		var partials []*ir.Value
		for _, unit := range units[s.blocks[0]] {
			partials = append(partials, own[unit].take(p.on(p.Devices[unit], p.Node.Label()), s.blocks).value)
		}
		if pieces[i].value = partials[0]; len(partials) > 1 {
			pieces[i].value = p.combine(p.Node.Output(0).Name, "Sum", partials, device)
		}
	}
	return pieces
}

// biasOf returns what a Gemm adds, or nil.
func biasOf(n *ir.Node) *ir.Value {
	if !n.Is("Gemm") || ir.AttrOr[float32](n, "beta", 1) == 0 {
		return nil
	}
	return n.Input(2)
}

// finish applies a Gemm's alpha and bias, and gives the result its type.
func (p sparseProduct) finish(y *ir.Value, device int, fetch func(bias *ir.Value) *ir.Value) *ir.Value {
	n, bias := p.Node, biasOf(p.Node)
	if bias != nil {
		bias = fetch(bias)
	}
	b, dtype := p.on(device, n.Label()), p.source.Facts.Of(n.Output(0)).DType
	scaled := func(v *ir.Value, attribute string) *ir.Value {
		if factor := ir.AttrOr[float32](n, attribute, 1); factor != 1 && n.Is("Gemm") {
			return b.Op("Mul", v, b.Scalar(dtype, float64(factor)))
		}
		return v
	}
	if y = scaled(p.cast(b, y, dtype), "alpha"); bias != nil {
		y = b.Op("Add", y, scaled(bias, "beta"))
	}
	return y
}
