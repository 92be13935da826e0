package transform

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
)

// blockingsOf returns how a product with a sparse operand cuts its other operand, and its result, into blocks.
func blockingsOf(p partition.SparseProduct) (in, out blocking) {
	m := p.Mask
	in = blocking{along: p.In, length: m.Rows, block: m.Block.Rows, groupAxes: p.GroupAxes, groups: m.Groups}
	out = blocking{along: p.Out, length: m.Columns, block: m.Block.Columns, groupAxes: p.GroupAxes, groups: m.Groups}
	if p.Transposed {
		in.length, in.block, out.length, out.block = out.length, out.block, in.length, in.block
	}
	return in, out
}

// sparseProduct is a product with a sparse operand that is being rewritten.
type sparseProduct struct {
	*rewriter
	partition.SparseProduct
	in, out blocking
}

func (r *rewriter) withBlockings(placed partition.SparseProduct) sparseProduct {
	p := sparseProduct{rewriter: r, SparseProduct: placed}
	p.in, p.out = blockingsOf(placed)
	return p
}

// finish joins the units' results.
func (p sparseProduct) finish(s *program.Step) []*ir.Value {
	n, x := p.Node, p.parts[s.In[0]].operand
	y := blockMajor{p.join(p.blockListsOf(s), x.value, s.Device), p.out, x.sizes, x.sizesAxis}
	if p.isCarried(n) {
		y.value = p.finishProduct(n, y.value, p.arranged(s, biasOf(n), y), s.Device)
		p.blockMajor[s.Out[0]] = y
		return []*ir.Value{p.fromBlockMajor(n.Output(0), y, s.Device)} // which is pruned if all readers take it block-major
	}
	return []*ir.Value{p.finishProduct(n, p.fromBlockMajor(n.Output(0), y, s.Device), p.value(wholeIn(s, biasOf(n))), s.Device)}
}

// multiply computes each bucket of a unit's block columns in three nodes:
//
//	Gather   the operand's blocks that each column reads                 [columns*length, bK, rows]
//	Reshape                                                              [columns, length*bK, rows]
//	MatMul   the columns' own blocks, [columns, bN, length*bK], by that  [columns, bN, rows]
//
// A block is bK by bN, and each column of the bucket has length blocks.
func (p sparseProduct) multiply(s *program.Step) sparsePart {
	unit, made := s.Part, sparsePart{operand: p.toBlockMajor(s.In[p.Dense], p.in, p.Devices)}
	if p.buckets[p.Layout] == nil {
		p.buckets[p.Layout] = p.Layout.Buckets()
	}
	buckets := p.buckets[p.Layout][unit]
	reads, columns := make([][]int, len(buckets)), make([][]int, len(buckets))
	for i, bucket := range buckets {
		for _, c := range bucket {
			columns[i] = append(columns[i], c.Group*p.out.perGroup()+c.J)
			for _, k := range c.K {
				reads[i] = append(reads[i], c.Group*p.in.perGroup()+int(k))
			}
		}
	}
	device, dtype := p.Devices[unit], p.operandType(p.SparseProduct)
	x := p.send(made.operand.blockList, slices.Concat(reads...), device, p.Node.Label())
	for i, bucket := range buckets {
		var weights *ir.Value
		if p.Weight() != nil {
			weights = p.storedBlocks(unit, buckets)[i]
		} else {
			weights = p.gatherBlocks(p.value(s.In[1-p.Dense]), device, bucket)
		}
		b := p.on(device, p.Node.Label())
		gathered := b.Gather(x.value, indices(b, x.positions(reads[i]), len(reads[i])), 0)
		gathered = b.Reshape(gathered, len(bucket), bucket.Length()*p.in.block, -1)
		product := b.Op("MatMul", p.cast(b, weights, dtype), p.cast(b, gathered, dtype))
		made.blockLists = append(made.blockLists, blockList{value: product, blocks: columns[i]})
	}
	return made
}

// storedBlocks returns the part of a weight that each of a unit's buckets multiplies by.
func (p sparseProduct) storedBlocks(unit int, buckets []sparse.Bucket) []*ir.Value {
	key := layoutUnit{p.Layout, unit}
	if p.stored[key] == nil {
		for i, w := range p.Layout.Pack(buckets) {
			name := fmt.Sprintf("%s/blocks%d", partName(p.Source.Name, unit), i)
			p.stored[key] = append(p.stored[key], p.b.Weight(name, w))
		}
	}
	return p.stored[key]
}

// gatherBlocks picks a bucket's blocks from the right operand of a BSMatMul that the graph computes.
func (p sparseProduct) gatherBlocks(packed *ir.Value, device int, bucket sparse.Bucket) *ir.Value {
	var rows []int
	for _, c := range bucket {
		for _, k := range c.K {
			rows = append(rows, p.Rank(p.Index(c.Group, int(k), c.J)))
		}
	}
	block, shape := p.Mask.Block, []int{len(bucket), p.out.block, bucket.Length() * p.in.block}
	all := p.send(inOrder(packed, 0, p.Count()), rows, device, p.Node.Label())
	b := p.on(device, p.Node.Label())
	picked := b.Reshape(all.take(b, rows).value, len(bucket), -1, block.Rows, block.Columns)
	if p.Transposed {
		return b.Reshape(b.Transpose(picked, 0, 2, 1, 3), shape...)
	}
	return b.Reshape(b.Transpose(picked, 0, 3, 1, 2), shape...)
}

// join brings every block column to a device, in no particular order. x is the block-major operand.
func (p sparseProduct) join(results [][]blockList, x *ir.Value, device int) blockList {
	pieces := results[0]
	if len(results) > 1 {
		pieces = p.sumShared(results, device)
	}
	b := p.on(device, p.Node.Label())
	if len(pieces) == 0 { // a blockList of no blocks still tells how many rows there are
		nothing := p.cast(b, b.Slice(b.Slice(x, 0, 0, 0), 1, 0, 0), p.operandType(p.SparseProduct))
		pieces = []blockList{{value: p.pad(b, nothing, 1, p.out.block)}}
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
	*smallest = blockList{p.pad(b, smallest.value, 0, len(empty)), 0, slices.Concat(smallest.blocks, empty)}
	return concat(b, pieces)
}

// sumShared returns the columns of several units. Those that the same units have parts of are
// combined together.
func (p sparseProduct) sumShared(results [][]blockList, device int) (pieces []blockList) {
	own, units := make([]blockList, len(results)), make([][]int, p.out.blockCount())
	for unit, buckets := range results {
		if len(buckets) > 0 {
			own[unit] = concat(p.on(p.Devices[unit], p.Node.Label()), buckets)
		}
		for _, column := range own[unit].blocks {
			units[column] = append(units[column], unit)
		}
	}
	pieces = sharedAlike(own, units)
	for i, s := range pieces {
		var partials []*ir.Value
		for _, unit := range units[s.blocks[0]] {
			partials = append(partials, own[unit].take(p.on(p.Devices[unit], p.Node.Label()), s.blocks).value)
		}
		pieces[i].value = partials[0]
		if len(partials) > 1 {
			pieces[i].value = p.sum(p.Node.Output(0), partials, device)
		}
	}
	return pieces
}

// sharedAlike returns a blockList, with no value yet, for each set of units that share columns. own has each
// unit's columns, and units each column's units.
func sharedAlike(own []blockList, units [][]int) (pieces []blockList) {
	pieceOf := map[string]int{}
	for unit := range own {
		for _, column := range own[unit].blocks {
			if units[column][0] != unit {
				continue
			}
			key := fmt.Sprint(units[column])
			if _, ok := pieceOf[key]; !ok {
				pieceOf[key], pieces = len(pieces), append(pieces, blockList{})
			}
			piece := &pieces[pieceOf[key]]
			piece.blocks = append(piece.blocks, column)
		}
	}
	return pieces
}
