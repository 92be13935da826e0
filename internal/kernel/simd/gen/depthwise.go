package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
)

func (g *generator) depthwise() {
	for _, window := range []struct{ size, stride int }{{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}} {
		g.routine(fmt.Sprintf("Descents[%d][%d]", window.size, window.stride), "(d *Descent)", func() {
			d := &descent{generator: g, size: window.size, step: window.stride, args: g.integer("d")}
			d.planes()
		})
	}
}

// A descent emits the routine of simd.Descent for one size and stride of window.
type descent struct {
	*generator
	size, step int
	args       scalar

	masks   []func() mask   // of the loads of a row, in order
	weights []func() vector // of the current plane
	evens   vector          // for stride 2 with AVX-512, the elements that even taps pick
	odds    vector

	src, y scalar   // the next input row, and its index
	sums   []vector // of the output rows that have begun, topmost first
}

func (d *descent) field(name string) Mem { return field(d.args, "Descent_"+name) }

// heldIf computes a value now, if there is a register to hold it, and otherwise at each use.
func heldIf[T any](room bool, compute func() T) func() T {
	if !room {
		return compute
	}
	value := compute()
	return func() T { return value }
}

func (d *descent) laneMaskAt(from Mem) mask {
	lanes := d.GP64()
	d.MOVLQZX(from, lanes)
	return d.laneMask(lanes)
}

func (d *descent) planes() {
	loads := (d.size + d.step - 1) / d.step * d.step
	masks := d.GP64()
	d.LEAQ(d.field("Loads"), masks)
	for i := range loads {
		d.masks = append(d.masks, heldIf(loads <= 6, func() mask { return d.laneMaskAt(Mem{Base: masks, Disp: 4 * i}) }))
	}
	if d.wide && d.step == 2 {
		d.evens, d.odds = d.perLane(func(lane int) int { return 2 * lane }), d.perLane(func(lane int) int { return 2*lane + 1 })
	}
	stored := d.laneMaskAt(d.field("Stored"))
	src, dst, weights, bias := d.move(d.field("Src")), d.move(d.field("Dst")), d.move(d.field("Weights")), d.move(d.field("Bias"))
	d.ADDQ(d.field("Start"), src)
	d.while(d.move(d.field("Planes")), 1, func() {
		for i := range d.size * d.size {
			d.weights = append(d.weights, heldIf(d.wide && d.size == 3, func() vector { return d.broadcast(Mem{Base: weights, Disp: 4 * i}) }))
		}
		d.src, d.y = d.move(src), d.move(d.field("Top"))
		d.plane(d.move(dst), Mem{Base: bias}, stored)
		d.ADDQ(d.field("SrcPlane"), src)
		d.ADDQ(d.field("DstPlane"), dst)
		d.ADDQ(U32(4*d.size*d.size), weights)
		d.ADDQ(d.field("BiasStep"), bias)
	})
}

// plane first reads all but the last rows of the top window. Each round then completes one.
func (d *descent) plane(dst scalar, bias Mem, stored mask) {
	for range (d.size + d.step - 1) / d.step {
		d.sums = append(d.sums, d.zero())
	}
	for row := range d.size - d.step {
		d.addRow(row)
	}
	d.while(d.move(d.field("Rows")), 1, func() {
		for row := d.size - d.step; row < d.size; row++ {
			d.addRow(row)
		}
		result := d.add(d.sums[0], d.broadcast(bias))
		result = d.atMost(d.atLeast(result, d.broadcast(d.field("Lo"))), d.broadcast(d.field("Hi")))
		d.storing(d.field("Stored"), 1<<d.lanes-1, func(partial bool) {
			if partial {
				d.store(Mem{Base: dst}, result, stored)
			} else {
				d.store(Mem{Base: dst}, result, nil)
			}
		})
		d.PREFETCHT1(Mem{Base: dst, Index: d.move(d.field("DstAhead")), Scale: 1})
		d.ADDQ(d.field("DstRow"), dst)
		last := len(d.sums) - 1
		for i := range last {
			d.VMOVUPS(d.sums[i+1], d.sums[i])
		}
		d.VXORPS(d.sums[last], d.sums[last], d.sums[last])
	})
}

// addRow adds the next input row, which is the given row of the topmost window, to all that it is in.
func (d *descent) addRow(row int) {
	from := d.move(d.field("Zeros"))
	d.CMPQ(d.y, d.field("Height"))
	d.CMOVQCS(d.src, from) // unsigned, so that a row above the plane is outside too
	ahead := d.move(d.field("SrcAhead"))
	for i := range d.step {
		d.PREFETCHT1(Mem{Base: d.src, Index: ahead, Scale: 1, Disp: i * d.bytes()})
	}
	d.INCQ(d.y)
	d.ADDQ(d.field("SrcRow"), d.src)
	addTap := func(tap int, x vector) {
		for i, sum := range d.sums {
			if y := row - i*d.step; y >= 0 {
				d.addProduct(sum, d.weights[y*d.size+tap](), x)
			}
		}
	}
	for tap := 0; tap < d.size; tap += d.step {
		first := d.load(Mem{Base: from, Disp: 4 * tap}, d.masks[tap]())
		if d.step == 1 {
			addTap(tap, first)
			continue
		}
		second := d.load(Mem{Base: from, Disp: 4*tap + d.bytes()}, d.masks[tap+1]())
		if addTap(tap, d.alternate(first, second, d.evens, evenPairs)); tap+1 < d.size {
			addTap(tap+1, d.alternate(first, second, d.odds, oddPairs))
		}
	}
}
