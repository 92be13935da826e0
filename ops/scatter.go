package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that write updates into a copy of a tensor. Updates to one place apply in order.
func init() {
	register(
		op{name: "Scatter", since: 9, inputs: 3, bind: bindScatterElements},
		op{name: "ScatterElements", since: 11, inputs: 3, bind: bindScatterElements},
		op{name: "ScatterND", since: 11, inputs: 3, bind: bindScatterND},
		op{name: "TensorScatter", since: 24, inputs: 2, bind: bindTensorScatter},
	)
}

// scattering returns the rules of an operator whose input number updates holds rows. places says
// how long they are, and which row of the first input each is for.
func scattering(n node, updates int, checkShapes func(c *inference), places func(c *call) (rows []int, length int)) rules {
	reduction := n.oneOf("reduction", "none", "add", "mul", "max", "min")
	r := rules{
		infer: func(c *inference) {
			sameShape(c)
			checkShapes(c)
		},
		run: func(c *call) {
			c.inferred()
			data, given := c.in(0), c.in(updates)
			mustMatch(data.DType(), given.DType())
			rows, length := places(c)
			switch dtype := data.DType(); {
			case reduction == "none":
				replaceRows(c, c.out(0).Bytes(), data.Bytes(), given.Bytes(), rows, length*dtype.Width())
			case dtype == tensor.Float64:
				scatterReduced[float64](c, reduction, given, rows, length)
			case dtype.IsFloat():
				scatterReduced[float32](c, reduction, given, rows, length)
			case dtype == tensor.Uint64:
				scatterReduced[uint64](c, reduction, given, rows, length)
			default:
				scatterReduced[int64](c, reduction, given, rows, length)
			}
		},
	}
	if reduction == "none" {
		r.moves = func(input int) bool { return input == 0 || input == updates }
	}
	return r
}

// replaceRows is scatterRows for updates that take the place of rows. It writes a long row only once.
func replaceRows(c *call, out, data, updates []byte, rows []int, length int) {
	const longRow = 256
	if length < longRow {
		scatterRows(c, out, data, updates, rows, length, func(to, from []byte) { copy(to, from) })
		return
	}
	lastUpdate := slices.Repeat([]int{none}, len(out)/length)
	for i, row := range rows {
		lastUpdate[row] = i
	}
	c.Pool.For(len(lastUpdate), rowGrain(length/4), func(lo, hi int) {
		for row := lo; row < hi; row++ {
			from := data[row*length:]
			if i := lastUpdate[row]; i != none {
				from = updates[i*length:]
			}
			copy(out[row*length:][:length], from)
		}
	})
}

// scatterRows gives each thread a part of the result, so that no two write to one row.
func scatterRows[T any](c *call, out, data, updates []T, rows []int, length int, apply func(to, from []T)) {
	if len(out) == 0 || length == 0 {
		return
	}
	total := len(out) / length
	c.Pool.For(total, max(rowGrain(length), total/c.Pool.Threads()), func(lo, hi int) {
		copy(out[lo*length:hi*length], data[lo*length:])
		for i, row := range rows {
			if row >= lo && row < hi {
				apply(out[row*length:][:length], updates[i*length:][:length])
			}
		}
	})
}

func scatterReduced[T tensor.Number](c *call, reduction string, updates *tensor.Tensor, rows []int, length int) {
	data, wide := c.in(0), tensor.DTypeOf[T]()
	out := c.alloc(wide, data.Shape()...)
	scatterRows(c, tensor.Data[T](out), elements[T](c, data), elements[T](c, updates), rows, length, func(to, from []T) {
		switch reduction {
		case "add":
			for i, v := range from {
				to[i] += v
			}
		case "mul":
			for i, v := range from {
				to[i] *= v
			}
		case "max":
			for i, v := range from {
				to[i] = max(to[i], v)
			}
		default:
			for i, v := range from {
				to[i] = min(to[i], v)
			}
		}
	})
	c.setOut(0, c.convert(out, data.DType()))
}

func bindScatterElements(n node) rules {
	axis := n.int("axis", 0)
	return scattering(n, 2, func(c *inference) {
		c.shaped(2, c.ranked(1, len(c.shape(0)), len(c.shape(0)))...)
	}, func(c *call) ([]int, int) {
		offsets, find := make([]int, c.in(1).Len()), elementOffsets(c.in(0).Shape(), c.in(1).Shape(), axis, c.indices(1))
		c.Pool.For(len(offsets), grain, func(lo, hi int) { find(lo, offsets[lo:hi]) })
		return offsets, 1
	})
}

func bindScatterND(n node) rules {
	return scattering(n, 2, func(c *inference) {
		data, indices := c.shape(0), c.ranked(1, 1, tensor.MaxRank)
		depth := size(indices[len(indices)-1])
		if depth > len(data) {
			failf("indices of shape %v do not suit data of shape %v", indices, data)
		}
		c.shaped(2, slices.Concat(indices[:len(indices)-1], data[depth:])...)
	}, func(c *call) ([]int, int) {
		data, indices := c.in(0).Shape(), c.indices(1)
		count, depth, _ := around(c.in(1).Shape(), c.in(1).Rank()-1)
		rows := make([]int, count)
		c.Pool.For(count, grain, func(lo, hi int) {
			for i := lo; i < hi; i++ {
				rows[i] = flatIndex(0, indices[i*depth:][:depth], data)
			}
		})
		return rows, tensor.Count(data[depth:])
	})
}

func bindTensorScatter(n node) rules {
	axis, circular := n.int("axis", -2), n.oneOf("mode", "linear", "circular") == "circular"
	return scattering(n, 1, func(c *inference) {
		cache := c.shape(0)
		if axisOf(axis, len(cache)) == 0 {
			failf("its axis cannot be the batch axis")
		}
		c.shaped(1, cache.With(axisOf(axis, len(cache)), ir.Unknown)...)
		c.shaped(2, cache[0])
	}, func(c *call) (rows []int, length int) {
		shape := c.in(0).Shape()
		at, starts := axisOf(axis, len(shape)), make([]int64, shape[0])
		if c.has(2) {
			starts = c.indices(2)
		}
		outer, capacity, inner := around(shape, at)
		for i := range outer {
			start, count := int(starts[i/(outer/shape[0])]), c.in(1).Shape()[at]
			if start < 0 || count > capacity || !circular && start > capacity-count {
				failf("%d updates from position %d do not fit a cache of %d", count, start, capacity)
			}
			for k := range count {
				rows = append(rows, i*capacity+(start%capacity+k)%capacity)
			}
		}
		return rows, inner
	})
}
