// Package strided walks and copies views of flat arrays. Slicing, transposing, broadcasting and
// tiling are all such views.
package strided

import (
	"iter"
	"slices"
)

// View picks elements out of a flat array. Strides count elements, and may be zero or negative.
type View struct {
	Offset        int
	Dims, Strides []int
}

// Dense returns the view of a whole row-major array.
func Dense(dims []int) View {
	strides, step := make([]int, len(dims)), 1
	for i := len(dims) - 1; i >= 0; i-- {
		strides[i] = step
		step *= dims[i]
	}
	return View{0, dims, strides}
}

// Count returns the number of elements that the view picks.
func (v View) Count() int {
	n := 1
	for _, d := range v.Dims {
		n *= d
	}
	return n
}

// End is one past the last element of a view that is not empty and has no negative stride.
func (v View) End() int {
	end := v.Offset + 1
	for i, d := range v.Dims {
		end += (d - 1) * v.Strides[i]
	}
	return end
}

// Slice keeps count positions of an axis, from start on and step apart.
func (v View) Slice(axis, start, count, step int) View {
	s := View{v.Offset + start*v.Strides[axis], slices.Clone(v.Dims), slices.Clone(v.Strides)}
	s.Dims[axis], s.Strides[axis] = count, step*v.Strides[axis]
	return s
}

// Transpose returns the view whose axis i is v's axis perm[i].
func (v View) Transpose(perm []int) View {
	t := View{v.Offset, make([]int, len(perm)), make([]int, len(perm))}
	for i, axis := range perm {
		t.Dims[i], t.Strides[i] = v.Dims[axis], v.Strides[axis]
	}
	return t
}

// Broadcast repeats the view to fill dims, as NumPy does.
func (v View) Broadcast(dims []int) View {
	b, lead := View{v.Offset, dims, make([]int, len(dims))}, len(dims)-len(v.Dims)
	for i, d := range v.Dims {
		if d != 1 {
			b.Strides[lead+i] = v.Strides[i]
		}
	}
	return b
}

// Reshape returns the same elements under other dims, if strides can express that.
func (v View) Reshape(dims []int) (View, bool) {
	r := Dense(dims)
	if r.Offset = v.Offset; v.Count() == 0 {
		return r, true
	}
	m := Merge(v)[0]
	axis, taken := len(m.Dims)-1, 1 // the new axes so far make up so much of that merged one
	for i, d := range slices.Backward(dims) {
		if taken == m.Dims[axis] && axis > 0 {
			axis, taken = axis-1, 1
		}
		r.Strides[i] = taken * m.Strides[axis]
		if taken *= d; m.Dims[axis]%taken != 0 {
			return View{}, false
		}
	}
	return r, true
}

// Merge returns views of equal dims on as few axes as all of them allow, and at least one.
func Merge(views ...View) []View {
	merged := make([]View, len(views))
	var dims []int
	for axis, d := range views[0].Dims {
		if d == 1 {
			continue
		}
		last := len(dims) - 1
		joins := last >= 0
		for i, v := range views {
			joins = joins && merged[i].Strides[last] == d*v.Strides[axis]
		}
		if joins {
			d, dims = d*dims[last], dims[:last]
		}
		for i, v := range views {
			merged[i].Strides = append(merged[i].Strides[:len(dims)], v.Strides[axis])
		}
		dims = append(dims, d)
	}
	for i, v := range views {
		merged[i].Offset, merged[i].Dims = v.Offset, dims
		if len(dims) == 0 {
			merged[i].Dims, merged[i].Strides = []int{1}, []int{1}
		}
	}
	return merged
}

// Contiguous reports whether the view's elements lie side by side, in order.
func (v View) Contiguous() bool {
	step := 1
	for axis, d := range slices.Backward(v.Dims) {
		if d != 1 && v.Strides[axis] != step {
			return false
		}
		step *= d
	}
	return true
}

// Row returns the length and stride of the last axis.
func (v View) Row() (length, stride int) { return v.Dims[len(v.Dims)-1], v.Strides[len(v.Dims)-1] }

// At returns the offset of the view's element number i.
func (v View) At(i int) int {
	offset := v.Offset
	for axis := len(v.Dims) - 1; axis >= 0 && i > 0; axis-- {
		offset += i % v.Dims[axis] * v.Strides[axis]
		i /= v.Dims[axis]
	}
	return offset
}

// Runs walks elements lo up to hi of merged views together, and calls visit for each run of n along
// the last axis: at is the number of its first element, and offsets its start in each view.
func Runs(views []View, lo, hi int, visit func(at, n int, offsets []int)) {
	if lo >= hi {
		return
	}
	dims := views[0].Dims
	last := len(dims) - 1
	state := make([]int, len(dims)+len(views))
	index, offsets := state[:len(dims)], state[len(dims):]
	for axis, rest := last, lo; axis >= 0; axis-- {
		index[axis], rest = rest%dims[axis], rest/dims[axis]
	}
	for i, v := range views {
		offsets[i] = v.At(lo)
	}
	for at := lo; at < hi; {
		step := min(dims[last]-index[last], hi-at)
		visit(at, step, offsets)
		at += step
		for axis := last; axis >= 0; axis-- { // count on, as an odometer does
			carry := index[axis]+step == dims[axis]
			if carry {
				step = -index[axis]
			}
			index[axis] += step
			for i := range views {
				offsets[i] += step * views[i].Strides[axis]
			}
			if step = 1; !carry {
				break
			}
		}
	}
}

// Span yields, in order, a few views that together pick the elements lo up to hi of a merged view.
func (v View) Span(lo, hi int) iter.Seq[View] {
	return func(yield func(View) bool) {
		for at := lo; at < hi; {
			// The largest block that begins here is a range of one axis, with all of those after it.
			axis, inner := len(v.Dims)-1, 1
			for axis > 0 && at%(inner*v.Dims[axis]) == 0 && inner*v.Dims[axis] <= hi-at {
				axis, inner = axis-1, inner*v.Dims[axis]
			}
			block := View{v.At(at), slices.Clone(v.Dims[axis:]), v.Strides[axis:]}
			block.Dims[0] = min(v.Dims[axis]-at/inner%v.Dims[axis], (hi-at)/inner)
			if at += block.Count(); !yield(block) {
				return
			}
		}
	}
}
