package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/reduction"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Reduction records how one set of partial results is combined.
type Reduction struct {
	Value    string `json:"value"`
	Operator string `json:"operator"`
	Partials int    `json:"partials"`
	Device   int    `json:"device"`
	reduction.Plan
}

// setPartials records that v is op over partials, and then finish, which may be nil.
func (r *rewriter) setPartials(v *ir.Value, op string, partials []*ir.Value, finish func(b *ir.Builder, total *ir.Value) *ir.Value) {
	f := r.setPending(v, r.deviceOf(partials[len(partials)-1]), func(device int) *ir.Value {
		total := r.combine(v.Name, op, partials, device)
		if finish == nil {
			return total
		}
		return finish(r.on(device, v.Name), total)
	})
	if finish == nil {
		f.sample = partials[0]
	}
}

// combine makes op, which is Sum, Mul, Max or Min, of partials of one shape on a device, in the way
// that the reduction planner finds cheapest.
func (r *rewriter) combine(name, op string, partials []*ir.Value, device int) *ir.Value {
	c := combination{r, name, op, r.Facts.Of(partials[0]).DType}
	return c.reduce(partials, device)
}

// combination is one call of combine.
type combination struct {
	*rewriter
	name, op string
	result   tensor.DType
}

func (c combination) reduce(partials []*ir.Value, device int) *ir.Value {
	axis, length := longestAxis(c.Facts.Of(partials[0]).Shape)
	elements, known := c.Sized.Of(partials[0]).Shape.Count().Int()
	if !known || elements < length {
		elements = length
	}
	plan := c.plan.Links.Decide(reduction.Problem{
		Partials: len(partials), Elements: elements, AtDestination: elements, Units: len(partials),
		PartialBytes: c.Facts.Of(partials[0]).DType.Width(), ResultBytes: c.result.Width(), IsSum: c.op == "Sum",
	})
	if plan.Method == reduction.Balanced && length < 2 { // only an axis of constant size can be sliced
		plan.Method = reduction.Destination
	}
	c.Reductions = append(c.Reductions, Reduction{c.name, c.op, len(partials), device, plan})

	var reduced []*ir.Value // slices of the result along the axis
	switch plan.Method {
	case reduction.Destination:
		return c.narrow(c.fold(partials, device))
	case reduction.Balanced:
		units := min(len(partials), length)
		for i := range units {
			own := c.sliceEach(partials, axis, span{length * i / units, length * (i + 1) / units}, length)
			reduced = append(reduced, c.narrow(c.fold(own, c.deviceOf(partials[i]))))
		}
	case reduction.Staged:
		for i, interval := range plan.Stage {
			// The planner counts elements; slices are whole positions of the axis.
			s := span{interval.Offset * length / elements, (interval.Offset + interval.Width) * length / elements}
			if s.start < s.end {
				fewer := c.foldGroups(c.sliceEach(partials, axis, s, length), interval.Groups, i)
				reduced = append(reduced, c.reduce(fewer, device))
			}
		}
	}
	return c.on(device, c.name).Concat(axis, reduced...)
}

// longestAxis returns the longest axis of constant size. Without one, the length is 1.
func longestAxis(shape ir.Shape) (axis, length int) {
	length = 1
	for i, d := range shape {
		if n, ok := d.Int(); ok && n > length {
			axis, length = i, n
		}
	}
	return axis, length
}

// sliceEach slices each partial where it lies, along an axis of the given length.
func (c combination) sliceEach(partials []*ir.Value, axis int, s span, length int) []*ir.Value {
	if s.end-s.start == length {
		return partials
	}
	pieces := make([]*ir.Value, len(partials))
	for i, partial := range partials {
		pieces[i] = c.on(c.deviceOf(partial), c.name).Slice(partial, axis, s.start, s.end)
	}
	return pieces
}

// foldGroups reduces runs of partials, each on the device of one of them. turn picks which, so that
// the slices of a stage land on different devices.
func (c combination) foldGroups(partials []*ir.Value, groups, turn int) []*ir.Value {
	folded := make([]*ir.Value, groups)
	for i := range folded {
		group := partials[len(partials)*i/groups : len(partials)*(i+1)/groups]
		folded[i] = c.fold(group, c.deviceOf(group[turn%len(group)]))
	}
	return folded
}

// fold applies the operator on one device. Half-precision values travel as they are, and are
// combined in float32.
func (c combination) fold(partials []*ir.Value, device int) *ir.Value {
	b, wide := c.on(device, c.name), make([]*ir.Value, len(partials))
	for i, partial := range partials {
		wide[i] = c.widen(b, partial)
	}
	op := c.op
	if op == "Sum" && !c.result.IsFloat() {
		op = "Add" // Sum takes only floats
	}
	if op != "Add" && op != "Mul" {
		return b.Op(op, wide...)
	}
	total := wide[0]
	for _, next := range wide[1:] {
		total = b.Op(op, total, next)
	}
	return total
}

// narrow casts what fold gave back to the type of the result.
func (c combination) narrow(v *ir.Value) *ir.Value {
	return c.cast(c.on(c.deviceOf(v), c.name), v, c.result)
}
