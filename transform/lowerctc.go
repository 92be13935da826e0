package transform

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/ctc"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// lowering writes a CTC decoder as a Loop over time, which searches the whole batch at once. It does
// the float32 arithmetic of package ctc in the same order, so the two agree to the bit on one runtime.
//
// Inside the Loop classes are renumbered as rows: the blank is row 0, and the others follow in order.
type lowering struct {
	ops.Decoder
	dtype  tensor.DType
	stages []ctc.Stage // of the sort, but for the last, which is always one TopK
}

// loweringOf returns nil unless n is a decoder that the plan lowers.
func (r *rewriter) loweringOf(n *ir.Node) *lowering {
	for _, d := range r.plan.Decoders {
		if d.Node == n && d.Lowered {
			logProbs := r.source.Facts.Of(n.Input(0))
			l := &lowering{Decoder: ops.DecoderOf(n), dtype: logProbs.DType}
			if logProbs.Shape != nil && logProbs.Shape[2].IsConst() { // groups are cut for one number of classes
				l.stages = d.Search.Sort[:len(d.Search.Sort)-1]
			}
			return l
		}
	}
	return nil
}

// beams is what the Loop carries. There is always a full width of them: one whose total is -Inf is
// dead, and the rest of it means nothing.
type beams struct {
	// [batch, beam]: the log probabilities of the alignments that end in a blank, of those that end in
	// the label's last symbol, and of all.
	blank, symbol, total *ir.Value

	// [batch, 1]: what those are relative to, and what a dead beam reports.
	offset, absent *ir.Value

	length, last *ir.Value // [batch, beam]
	labels       *ir.Value // [batch, beam, 1+time], from position 1, and 0 elsewhere
	startsWith   *ir.Value // [batch, beam, beam]: whether the first's label begins with the second's
}

// loopVariable is a field of beams, with what the Loop's body declares of it.
type loopVariable struct {
	name  string
	value **ir.Value
	dtype tensor.DType
	rank  int
}

func (s *beams) variables() []loopVariable {
	return []loopVariable{
		{"blank", &s.blank, tensor.Float32, 2}, {"symbol", &s.symbol, tensor.Float32, 2}, {"total", &s.total, tensor.Float32, 2},
		{"offset", &s.offset, tensor.Float32, 2}, {"absent", &s.absent, tensor.Float32, 2},
		{"length", &s.length, tensor.Int64, 2}, {"last", &s.last, tensor.Int64, 2},
		{"labels", &s.labels, tensor.Int32, 3}, {"starts_with", &s.startsWith, tensor.Bool, 3},
	}
}

// beamBuilder adds the nodes of a lowering to one graph: the outer one, or the Loop's body.
type beamBuilder struct {
	*lowering
	*ir.Builder

	// Of the outer graph: each beam's number [beam], and that of each entry's first among all [batch, 1].
	slots, firsts *ir.Value
}

// add is Decoder.Add in standard operators.
func (l *lowering) add(b *ir.Builder, logProbs, lengths *ir.Value) []*ir.Value {
	s := beamBuilder{lowering: l, Builder: b, slots: countUp(b, scalar(b, l.BeamWidth))}
	lengths = b.Cast(lengths, tensor.Int64)
	shape := b.Op("Shape", logProbs)
	s.firsts = b.Unsqueeze(b.Op("Mul", countUp(b, b.Gather(shape, scalar(b, 1), 0)), scalar(b, l.BeamWidth)), 1)
	state := s.start(b.Slice(shape, 0, 0, 1), b.Slice(shape, 0, 1, 2))

	// An empty batch takes no step.
	steps := b.Reduce("ReduceMax", b.Concat(0, lengths, b.Ints(0)), false, 0)
	inputs := []*ir.Value{steps, b.Const(tensor.Scalar(true))}
	for _, c := range state.variables() {
		inputs = append(inputs, *c.value)
	}
	outputs := b.Multi("Loop", ir.Attrs("body", s.body(logProbs, b.Unsqueeze(lengths, 1))), len(inputs)-2, inputs...)
	for i, c := range state.variables() {
		*c.value = outputs[i]
	}
	return s.results(state)
}

// start returns one empty beam for each entry.
func (s beamBuilder) start(time, batch *ir.Value) beams {
	width, one := s.Ints(s.BeamWidth), s.Ints(1)
	filled := func(value *ir.Value, dims ...*ir.Value) *ir.Value {
		return s.Op("Expand", value, s.Concat(0, slices.Insert(dims, 0, batch)...))
	}
	first := filled(s.Op("Where", s.Op("Equal", s.slots, scalar(s.Builder, 0)), s.float(0), s.impossible()), width)
	zeros := filled(scalar(s.Builder, 0), width)
	return beams{
		blank: first, symbol: filled(s.impossible(), width), total: first,
		offset: filled(s.float(0), one), absent: filled(s.impossible(), one), length: zeros, last: zeros,
		labels:     filled(s.Scalar(tensor.Int32, 0), width, s.Op("Add", time, one)),
		startsWith: filled(s.Const(tensor.Scalar(true)), width, width),
	}
}

// body returns the graph of one step.
func (s beamBuilder) body(logProbs, lengths *ir.Value) *ir.Graph {
	g := &ir.Graph{Name: "beam_search_step"}
	s.Builder = &ir.Builder{Graph: g, Opset: s.Opset, Names: s.Names, Scope: s.Scope + "/step", Outer: s.Builder}
	input := func(name string, dtype tensor.DType, rank int) *ir.Value {
		return g.AddInput(s.Names.Fresh(s.Scope+"/"+name), ir.TensorType(dtype, ir.UnknownShape(rank)...))
	}
	time, again := input("time", tensor.Int64, 0), input("again", tensor.Bool, 0)
	var state beams
	for _, c := range state.variables() {
		*c.value = input(c.name, c.dtype, c.rank)
	}
	y := s.Gather(logProbs, time, 0)
	y.Producer().Name = s.Scope + "/lengths_must_be_within_time_axis" // any runtime's error names the node
	y = s.rows(&state, y, s.Op("Less", time, lengths))
	state = s.step(state, y)
	g.Outputs = []*ir.Value{s.Op("Identity", again)}
	for _, c := range state.variables() {
		g.Outputs = append(g.Outputs, *c.value)
	}
	for i, v := range g.Outputs {
		v.Declare(g.Inputs[1+i].Type)
	}
	return g
}

// rows returns a step's log probabilities by row. Past its length an entry sees a certain blank,
// which changes no total. NaN or +Inf kills all its beams, and is noted in their state.
func (s beamBuilder) rows(state *beams, y, within *ir.Value) *ir.Value {
	if s.dtype != tensor.Float32 {
		y = s.Cast(y, tensor.Float32)
	}
	blank, others := s.Gather(y, s.Ints(s.Blank), 1), s.Slice(y, 1, s.Blank+1, math.MaxInt32)
	if s.Blank > 0 {
		others = s.Concat(1, s.Slice(y, 1, 0, s.Blank), others)
	}
	y = s.Concat(1, s.Op("Where", within, blank, s.float(0)), s.Op("Where", within, others, s.impossible()))
	finite := s.Cast(s.Op("Less", y, s.float(math.Inf(1))), tensor.Float32)
	sound := s.Cast(s.Reduce("ReduceMin", finite, true, 1), tensor.Bool)
	state.absent = s.Op("Where", sound, state.absent, s.float(math.NaN()))
	return s.Op("Where", sound, y, s.impossible())
}

// step returns the beams after one more step.
func (s beamBuilder) step(old beams, y *ir.Value) beams {
	width := scalar(s.Builder, s.BeamWidth)

	// Extend each beam by each row. Repeating its last symbol takes a blank in between.
	repeat := s.pick(y, old.last)
	table := s.Op("Add", s.Unsqueeze(y, 2), s.Unsqueeze(old.total, 1))
	table = s.flatten(s.put(table, s.Unsqueeze(old.last, 1), s.Unsqueeze(s.Op("Add", repeat, old.blank), 1), 1), 1)

	// Copy each beam, and move into it the extension of its parent that has the same label. One without
	// a parent points at its own place in row 0, which the copies are about to take.
	parent, found := s.parents(old)
	twin := s.Op("Where", found, s.Op("Add", s.Op("Mul", old.last, width), parent), s.slots)
	blank := s.Op("Add", old.total, s.Slice(y, 1, 0, 1))
	symbol := s.logAdd(s.Op("Add", old.symbol, repeat), s.Op("Where", found, s.pick(table, twin), s.impossible()))
	table = s.put(table, twin, s.Op("Expand", s.impossible(), s.Op("Shape", twin)), 1)
	candidates := s.Concat(1, s.logAdd(blank, symbol), s.Slice(table, 1, s.BeamWidth, math.MaxInt32))

	// Keep the best, relative to the very best.
	scores, chosen := s.best(candidates, s.stages)
	row := s.Op("Div", chosen, width)
	from, extended := s.Op("Sub", chosen, s.Op("Mul", row, width)), s.Cast(row, tensor.Bool)
	shift := s.finite(s.Slice(scores, 1, 0, 1))
	next := beams{
		blank:  s.Op("Sub", s.Op("Where", extended, s.impossible(), s.pick(blank, from)), shift),
		symbol: s.Op("Sub", s.Op("Where", extended, scores, s.pick(symbol, from)), shift),
		total:  s.Op("Sub", scores, shift), offset: s.Op("Add", old.offset, shift), absent: old.absent,
		length: s.Op("Add", s.pick(old.length, from), s.Cast(extended, tensor.Int64)),
		last:   s.Op("Where", extended, row, s.pick(old.last, from)),
	}
	s.extendLabels(&next, old, from)
	return next
}

// parents finds for each live beam the live one, if any, whose label is its own less the last symbol.
func (s beamBuilder) parents(state beams) (parent, found *ir.Value) {
	live := s.live(state.total)
	shorter := s.Op("Equal", s.Unsqueeze(s.Op("Sub", state.length, scalar(s.Builder, 1)), 2), s.Unsqueeze(state.length, 1))
	is := s.Cast(s.Op("And", s.Op("And", state.startsWith, shorter), s.Unsqueeze(live, 1)), tensor.Float32)
	found = s.Op("And", s.Cast(s.Reduce("ReduceMax", is, false, 2), tensor.Bool), live)
	return s.With("ArgMax", ir.Attrs("axis", 2, "keepdims", 0), is), found
}

// extendLabels gives next its labels, from the beams of old that it comes from. One label begins with another
// if that held of their sources and it has the other's last symbol in place. That is exact, where a
// hash would not be, and spares comparing whole labels.
func (s beamBuilder) extendLabels(next *beams, old beams, from *ir.Value) {
	among := s.Op("Add", from, s.firsts)
	inherit := func(v *ir.Value) *ir.Value { return s.Gather(s.flatten(v, 2), among, 0) }
	across := func(v, at *ir.Value) *ir.Value {
		return gatherElements(s.Builder, v, s.Op("Expand", s.Unsqueeze(at, 1), s.Ints(1, s.BeamWidth, 1)), 2)
	}
	last := s.Cast(next.last, tensor.Int32)
	next.labels = s.put(inherit(old.labels), s.Unsqueeze(next.length, 2), s.Unsqueeze(last, 2), 2)
	inPlace := s.Op("Equal", across(next.labels, next.length), s.Unsqueeze(last, 1))
	next.startsWith = s.Op("And", across(inherit(old.startsWith), from), inPlace)
}

// best returns a beam's width of the highest scores of each entry, and their positions. Groups stay in
// order and TopK gives ties to the earlier, so the stages change nothing and padding is never chosen.
func (s beamBuilder) best(scores *ir.Value, stages []ctc.Stage) (values, positions *ir.Value) {
	topK := func(x *ir.Value) []*ir.Value { return s.Multi("TopK", nil, 2, x, s.Ints(s.BeamWidth)) }
	if len(stages) == 0 {
		top := topK(scores)
		return top[0], top[1]
	}
	stage := stages[0]
	if short := stage.Groups*stage.Size - stage.Candidates; short > 0 {
		scores = s.Op("Pad", scores, s.Ints(0, 0, 0, short), s.impossible())
	}
	starts := make([]int64, stage.Groups)
	for group := range starts {
		starts[group] = int64(group * stage.Size)
	}
	top := topK(s.Reshape(scores, 0, stage.Groups, stage.Size))
	values, positions = s.best(s.flatten(top[0], 1), stages[1:])
	return values, s.pick(s.flatten(s.Op("Add", top[1], s.Const(tensor.Of(starts, stage.Groups, 1))), 1), positions)
}

// results returns the decoder's outputs.
func (s beamBuilder) results(state beams) []*ir.Value {
	top := func(v *ir.Value) *ir.Value { return s.Slice(v, 1, 0, s.TopPaths) }
	total := top(state.total)
	live := s.live(total)
	logProbs := s.Op("Where", live, s.Op("Add", total, state.offset), state.absent)
	if s.dtype != tensor.Float32 {
		logProbs = s.Cast(logProbs, s.dtype)
	}
	zero := s.Scalar(tensor.Int32, 0)
	labels := s.Op("Where", s.Unsqueeze(live, 2), s.Slice(top(state.labels), 2, 1, math.MaxInt), zero)
	if s.Blank > 0 { // from rows back to classes
		moved := s.Op("And", s.Op("Greater", labels, zero), s.Op("Less", labels, s.Scalar(tensor.Int32, float64(s.Blank+1))))
		labels = s.Op("Sub", labels, s.Cast(moved, tensor.Int32))
	}
	lengths := s.Op("Where", live, top(state.length), scalar(s.Builder, 0))
	return []*ir.Value{logProbs, s.Cast(lengths, tensor.Uint32), s.Cast(labels, tensor.Uint32)}
}

func (s beamBuilder) logAdd(a, b *ir.Value) *ir.Value {
	high := s.Op("Max", a, b)
	gap := s.Op("Sub", s.Op("Min", a, b), s.finite(high))
	return s.Op("Add", high, s.Op("Log", s.Op("Add", s.Op("Exp", gap), s.float(1))))
}

// finite makes x safe to subtract from -Inf.
func (s beamBuilder) finite(x *ir.Value) *ir.Value { return s.Op("Max", x, s.float(-math.MaxFloat32)) }

func (s beamBuilder) float(value float64) *ir.Value  { return s.Scalar(tensor.Float32, value) }
func (s beamBuilder) impossible() *ir.Value          { return s.float(math.Inf(-1)) }
func (s beamBuilder) live(total *ir.Value) *ir.Value { return s.Op("Greater", total, s.impossible()) }

func (s beamBuilder) flatten(x *ir.Value, axis int) *ir.Value {
	return s.With("Flatten", ir.Attrs("axis", axis), x)
}

// pick looks each entry's positions up in its own row of x.
func (s beamBuilder) pick(x, positions *ir.Value) *ir.Value {
	return gatherElements(s.Builder, x, positions, 1)
}

// put returns x with values at some positions along an axis.
func (s beamBuilder) put(x, positions, values *ir.Value, axis int) *ir.Value {
	return s.With("ScatterElements", ir.Attrs("axis", axis), x, positions, values)
}
