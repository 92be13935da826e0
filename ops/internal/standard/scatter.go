package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that write updates into a copy of a tensor. Updates to one place apply in order.
func init() {
	op.Register(
		op.Record{Name: "Scatter", Since: 9, Revised: []int{11}, Inputs: 3, Bind: bindScatterElements}.Taking(op.PerElement(1, offsetBytes)).InHalf(),
		op.Record{Name: "ScatterElements", Since: 11, Inputs: 3, Bind: bindScatterElements}.Taking(op.PerElement(1, offsetBytes)).InHalf().
			Indexing(alongAxis),
		op.Record{Name: "ScatterND", Since: 11, Inputs: 3, Bind: bindScatterND}.Taking(tupleScratch).InHalf(),
		op.Record{Name: "TensorScatter", Since: 24, Inputs: 2, Bind: bindTensorScatter}.InHalf().RenewingInPlace(0, 0),
	)
}

// scattering returns the rules of an operator whose input number updates holds rows. places says
// how long they are, and which row of the first input each is for.
func scattering(n op.Node, updates int, checkShapes func(c *op.Inference), places func(c *op.Call) (rows []int, length int)) op.Rules {
	reductions := []string{"none", "add", "mul", "max", "min"}
	if n.Opset >= 29 {
		reductions = append(reductions, "mean")
	}
	reduction := n.OneOf("reduction", reductions...)
	r := op.Rules{
		Infer: func(c *op.Inference) {
			op.SameShape(c)
			checkShapes(c)
		},
		Run: func(c *op.Call) {
			c.Inferred()
			data, given := c.In(0), c.In(updates)
			op.MustMatch(data.DType(), given.DType())
			rows, length := places(c)
			switch dtype := data.DType(); {
			case reduction == "none":
				replaceRows(c, c.Out(0).Bytes(), data.Bytes(), given.Bytes(), rows, length*dtype.Width())
			case reduction == "mean":
				scatterMean(c, given, rows, length)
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
		r.Moves = func(input int) bool { return input == 0 || input == updates }
	}
	return r
}

// replaceRows is scatterRows for updates that take the place of rows. It writes a long row only once.
func replaceRows(c *op.Call, out, data, updates []byte, rows []int, length int) {
	const longRow = 256
	if length < longRow {
		scatterRows(c, out, data, updates, rows, length, func(to, from []byte) { copy(to, from) })
		return
	}
	lastUpdate := slices.Repeat([]int{op.None}, len(out)/length)
	for i, row := range rows {
		lastUpdate[row] = i
	}
	c.Pool.For(len(lastUpdate), op.RowGrain(length/4), func(lo, hi int) {
		for row := lo; row < hi; row++ {
			from := data[row*length:]
			if i := lastUpdate[row]; i != op.None {
				from = updates[i*length:]
			}
			copy(out[row*length:][:length], from)
		}
	})
}

// scatterRows gives each thread a part of the result, so that no two write to one row.
func scatterRows[T any](c *op.Call, out, data, updates []T, rows []int, length int, apply func(to, from []T)) {
	if len(out) == 0 || length == 0 {
		return
	}
	total := len(out) / length
	c.Pool.For(total, max(op.RowGrain(length), total/c.Pool.Threads()), func(lo, hi int) {
		copy(out[lo*length:hi*length], data[lo*length:])
		for i, row := range rows {
			if row >= lo && row < hi {
				apply(out[row*length:][:length], updates[i*length:][:length])
			}
		}
	})
}

func scatterReduced[T tensor.Number](c *op.Call, reduction string, updates *tensor.Tensor, rows []int, length int) {
	data, wide := c.In(0), tensor.DTypeOf[T]()
	out := c.NewTensor(wide, data.Shape()...)
	scatterRows(c, tensor.Data[T](out), op.Elements[T](c, data), op.Elements[T](c, updates), rows, length, func(to, from []T) {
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
	c.SetOut(0, c.Convert(out, data.DType()))
}

// scatterMean gives each element the mean of itself and its updates. That of integers is rounded down.
func scatterMean(c *op.Call, updates *tensor.Tensor, rows []int, length int) {
	switch dtype := updates.DType(); {
	case dtype.IsFloat():
		averageRows(c, updates, rows, length, func(x, _ float64) (whole, rest float64) { return 0, x })
	case dtype.IsSigned():
		averageRows(c, updates, rows, length, func(x, count int64) (whole, rest int64) {
			return x/count - op.Either[int64](x%count < 0, 1, 0), (x%count + count) % count
		})
	case dtype.IsInt():
		averageRows(c, updates, rows, length, func(x, count uint64) (whole, rest uint64) { return x / count, x % count })
	default:
		op.Lackf("the mean of %v", dtype)
	}
}

// averageRows sums the quotients and the rests of each term by their number apart, so that integers do not overflow.
func averageRows[T float64 | int64 | uint64](c *op.Call, updates *tensor.Tensor, rows []int, length int, divide func(x, count T) (whole, rest T)) {
	data, terms := op.Elements[T](c, c.In(0)), op.Elements[T](c, updates)
	counts := slices.Repeat([]T{1}, len(data)/length)
	for _, row := range rows {
		counts[row]++
	}
	means, rests := op.Scratch[T](len(data)), op.Scratch[T](len(data))
	for i, x := range data {
		means[i], rests[i] = divide(x, counts[i/length])
	}
	for i, x := range terms {
		row := rows[i/length]
		whole, rest := divide(x, counts[row])
		means[row*length+i%length] += whole
		rests[row*length+i%length] += rest
	}
	for i, rest := range rests {
		means[i] += rest / counts[i/length]
	}
	tensor.WriteFrom(c.Out(0), means, true)
}

func bindScatterElements(n op.Node) op.Rules {
	axis := n.Int("axis", 0)
	return scattering(n, 2, func(c *op.Inference) {
		c.Shaped(2, c.Ranked(1, len(c.Shape(0)), len(c.Shape(0)))...)
	}, func(c *op.Call) ([]int, int) {
		offsets, find := make([]int, c.In(1).Len()), elementOffsets(c.In(0).Shape(), c.In(1).Shape(), axis, c.Indices(1))
		c.Pool.For(len(offsets), op.Grain, func(lo, hi int) { find(lo, offsets[lo:hi]) })
		return offsets, 1
	})
}

func bindScatterND(n op.Node) op.Rules {
	r := scattering(n, 2, func(c *op.Inference) {
		data, indices := c.Shape(0), c.Ranked(1, 1, tensor.MaxRank)
		depth := op.Size(indices[len(indices)-1])
		if depth > len(data) {
			op.Failf("indices of shape %v do not suit data of shape %v", indices, data)
		}
		c.Shaped(2, slices.Concat(indices[:len(indices)-1], data[depth:])...)
	}, func(c *op.Call) ([]int, int) {
		data, indices := c.In(0).Shape(), c.Indices(1)
		count, depth, _ := op.Around(c.In(1).Shape(), c.In(1).Rank()-1)
		rows := make([]int, count)
		c.Pool.For(count, op.Grain, func(lo, hi int) {
			for i := lo; i < hi; i++ {
				rows[i] = flatIndex(0, indices[i*depth:][:depth], data)
			}
		})
		return rows, tensor.Count(data[depth:])
	})
	r.Factors, r.Adapt = scatterNDFactors, adaptScatterND
	return r
}

func bindTensorScatter(n op.Node) op.Rules {
	axis, circular := n.Int("axis", -2), n.OneOf("mode", "linear", "circular") == "circular"
	return scattering(n, 1, func(c *op.Inference) {
		cache := c.Shape(0)
		if op.AxisOf(axis, len(cache)) == 0 {
			op.Failf("its axis cannot be the batch axis")
		}
		c.Shaped(1, cache.With(op.AxisOf(axis, len(cache)), ir.Unknown)...)
		c.Shaped(2, cache[0])
	}, func(c *op.Call) (rows []int, length int) {
		shape := c.In(0).Shape()
		at, starts := op.AxisOf(axis, len(shape)), make([]int64, shape[0])
		if c.Has(2) {
			starts = c.Indices(2)
		}
		outer, capacity, inner := op.Around(shape, at)
		for i := range outer {
			start, count := int(starts[i/(outer/shape[0])]), c.In(1).Shape()[at]
			if start < 0 || count > capacity || !circular && start > capacity-count {
				op.Failf("%d updates from position %d do not fit a cache of %d", count, start, capacity)
			}
			for k := range count {
				rows = append(rows, i*capacity+(start%capacity+k)%capacity)
			}
		}
		return rows, inner
	})
}
