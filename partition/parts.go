package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// split adds the parts of a member. This is the one splitter: all that it knows of an operator is the
// factor that its record gives.
func (s *stepper) split(m member) {
	n := m.Node
	switch m.Factor.Combine {
	case ops.Independent:
		for i, made := range s.shardResults(m, false) {
			if made.Sharding != nil {
				s.formsOf(n.Output(i)).made = &made
			}
		}
	case ops.Sum:
		s.splitSum(m)
	case ops.Select:
		s.splitRows(m)
	case ops.Reduce:
		s.splitReduction(m)
	}
}

// splitDerivation makes the results of a node that computes from weights alone in shards, from shards of those.
func (s *stepper) splitDerivation(m member) { s.shardResults(m, true) }

// partSteps returns a step for each part of a member, which has its operands but no results yet.
func (s *stepper) partSteps(m member) []*program.Step {
	n, t, cut := m.Node, s.taskOf[m.Node], &program.Cut{Factor: m.Factor, Shares: m.split.Shares, Steps: m.split.Steps}
	steps, footprint := make([]*program.Step, len(cut.Shares)), t.footprint
	if slices.ContainsFunc(n.Inputs(), func(v *ir.Value) bool { return s.Facts.Of(v).Elems != nil }) {
		footprint.MoreNodes += 3 // to put the part's size into a shape that the graph computes
	}
	if m.Factor.Spare {
		footprint.MoreNodes, footprint.Scratch[1] = footprint.MoreNodes+14, footprint.Scratch[1].Plus(s.sizes.Of(n.Input(0)).Times(2))
	}
	weights := 0
	for i, v := range n.Inputs() {
		if m.In(i).Cuts() && s.derivations.isWeight(v) {
			weights += s.sizes.Of(v).Most
		}
	}
	for part, share := range cut.Shares {
		steps[part] = &program.Step{
			Kind: program.Part, Node: n, Cut: cut, Part: part, Device: share.Device, In: make([]*program.Buffer, len(n.Inputs())),
			Footprint: footprint.OfPart(m.Factor, share.Steps, cut.Steps, weights),
			Seconds:   t.seconds * float64(share.Steps) / float64(cut.Steps),
		}
	}
	for i, v := range n.Inputs() {
		var own shards
		if m.In(i).Cuts() {
			own = s.inShards(v, m.In(i), m.split)
		}
		if i == 0 {
			cut.Operand = own.Sharding
		}
		for part, step := range steps {
			if own.buffers != nil {
				step.In[i] = own.buffers[part]
			} else if part == 0 || !slices.Contains(m.Factor.Once, i) {
				step.In[i] = s.whole(v, step.Device)
			}
		}
	}
	return steps
}

// shardResults adds independent parts, and returns the shards of each output.
func (s *stepper) shardResults(m member, isDerivation bool) []shards {
	steps, results := s.partSteps(m), make([]shards, len(m.Node.Outputs()))
	for i, v := range m.Node.Outputs() {
		if v != nil {
			results[i].Sharding = s.sharding(v, m.Out(i), m.split)
		}
	}
	for part, step := range steps {
		s.leaveFlat(step, results[0].Sharding)
		step.Out = make([]*program.Buffer, len(results))
		for i, v := range m.Node.Outputs() {
			if v != nil {
				step.Out[i] = s.NewBuffer(v, s.sizes.Shard(s.sizes.Of(v), results[i].Sharding, part))
				results[i].buffers = append(results[i].buffers, step.Out[i])
			}
		}
		s.add(step, isDerivation)
	}
	for i, v := range m.Node.Outputs() {
		if v != nil {
			s.formsOf(v).splits = append(s.formsOf(v).splits, results[i])
		}
	}
	return results
}

// addEach adds the steps, gives each a new first result of extent e that is named after v, and returns those results.
func (s *stepper) addEach(steps []*program.Step, v *ir.Value, e *program.Extent) []*program.Buffer {
	made := make([]*program.Buffer, len(steps))
	for part, step := range steps {
		made[part] = s.NewBuffer(v, e)
		step.Out = append([]*program.Buffer{made[part]}, step.Out...)
		s.add(step, false)
	}
	return made
}

func partsOf(buffers []*program.Buffer, combiner string, shape ir.Shape) *parts {
	return &parts{buffers: buffers, partial: &program.Partial{Parts: buffers, Combiner: combiner, Shape: shape}}
}

// splitSum cuts a product along its sum. Rounded parts would not add up, so those of a quantized one are
// exact integer products, and their total is scaled and rounded once.
func (s *stepper) splitSum(m member) {
	n, y := m.Node, m.Node.Output(0)
	extent, quantized := s.sizes.Of(y), n.Is("QLinearMatMul")
	if quantized {
		extent = s.sizes.As(extent, tensor.Int32)
	}
	p := partsOf(s.addEach(s.partSteps(m), y, extent), "Sum", s.Facts.Of(y).Shape)
	if quantized {
		p.finish = &program.Step{Node: n, Cut: p.buffers[0].Maker.Cut, Footprint: program.Compound(9, extent.Times(2))}
		p.whole = []*ir.Value{n.Input(1), n.Input(4), n.Input(6), n.Input(7)} // the scales, and the result's zero
	}
	s.formsOf(y).parts = p
}

// indexBuffers is how many tensors of the indices' size a lookup by rows holds at most while it works out
// whose they are.
const indexBuffers = 6

// splitRows cuts a lookup along the axis that it looks up. Each part answers every index, and one more
// lookup picks the owner's answer.
func (s *stepper) splitRows(m member) {
	n, y := m.Node, m.Node.Output(0)
	steps, indices := s.partSteps(m), s.sizes.As(s.sizes.Of(n.Input(1)), tensor.Int64).Times(indexBuffers)
	for _, step := range steps {
		step.Footprint = program.Compound(18, indices)
	}
	footprint := program.Compound(10+3*len(steps)+6*len(s.Facts.Of(n.Input(1)).Shape), indices.Plus(s.sizes.Of(y).Times(len(steps))))
	s.formsOf(y).parts = &parts{
		buffers: s.addEach(steps, y, s.sizes.Of(y)), whole: []*ir.Value{n.Input(1)},
		finish: &program.Step{Node: n, Cut: steps[0].Cut, Footprint: footprint},
	}
}

// splitReduction cuts an operator along an axis that it reduces. Each shard is reduced where it lies, and
// only those small results meet.
func (s *stepper) splitReduction(m member) {
	n, x, y, steps := m.Node, m.Node.Input(0), m.Node.Output(0), s.partSteps(m)
	axes, _ := s.Facts.Reduction(n)
	staging, shape := ops.StagingOf(n), s.Facts.Of(x).Shape
	for _, axis := range axes {
		shape = shape.With(axis, ir.Const(1))
	}
	wide := func(e *program.Extent) *program.Extent { return s.sizes.As(e, e.Wide()) }
	statistic := s.sizes.With(wide(s.sizes.Of(x)), 1, axes...)
	for _, step := range steps {
		between := statistic.Times(2).Plus(step.Scratch[0])
		if shard := step.In[0].Extent; wide(shard) != shard {
			between = between.Plus(wide(shard).Bytes)
		}
		step.Footprint = program.Compound(3, between)
	}
	finish := &program.Step{Node: n, Cut: steps[0].Cut, Footprint: program.Compound(6, statistic.Times(3))}
	switch staging.Method {
	case ops.Ranked:
		s.splitRanking(steps, finish)
		return
	case ops.Folded:
		s.formsOf(y).parts = partsOf(s.addEach(steps, y, statistic), staging.Combine, shape)
		s.formsOf(y).parts.finish = finish
		return
	}

	// With a part's own maximum instead of the overall one, a part that is masked throughout would give NaN.
	tops := s.allReduce(partsOf(s.addEach(steps, y, statistic), "Max", shape))
	exponentials := make([]*program.Step, len(steps))
	for part, step := range steps {
		shard := wide(step.In[0].Extent)
		exponentials[part] = &program.Step{
			Kind: program.Exponentiate, Node: n, Cut: step.Cut, Part: part, Device: step.Device,
			In: []*program.Buffer{step.In[0], tops[part]}, Footprint: program.Compound(6, shard.Times(3)),
		}
		if staging.Method == ops.Normalized {
			exponentials[part].Out = []*program.Buffer{s.NewBuffer(y, shard)}
		}
	}
	sums := partsOf(s.addEach(exponentials, y, statistic), "Sum", shape)
	if staging.Method == ops.LogSummed {
		finish.In, sums.finish = tops[:1], finish
		s.formsOf(y).parts = sums
		return
	}
	made := shards{Sharding: steps[0].Cut.Operand}
	for part, total := range s.allReduce(sums) {
		kept, step := exponentials[part].Out[1], *exponentials[part]
		step.Kind, step.In, step.Footprint = program.Normalize, []*program.Buffer{kept, total}, program.Compound(3, kept.Times(1))
		made.buffers = append(made.buffers, s.Move(step, s.NewBuffer(y, steps[part].In[0].Extent)))
	}
	s.formsOf(y).made, s.formsOf(y).splits = &made, append(s.formsOf(y).splits, made)
}

// allReduce returns the total of some partial results for the device of each.
func (s *stepper) allReduce(p *parts) []*program.Buffer {
	totals := make([]*program.Buffer, len(p.buffers))
	for part, b := range p.buffers {
		switch {
		case part > 0 && (!s.Lockstep || b.Maker.Device == p.buffers[part-1].Maker.Device):
			totals[part] = totals[part-1]
		default:
			totals[part] = s.Total(p.partial, b.Maker.Device)
		}
	}
	return totals
}

// splitRanking cuts a TopK, ArgMax or ArgMin. Each part names its best candidates and their indices, among which the node's results are chosen.
func (s *stepper) splitRanking(steps []*program.Step, finish *program.Step) {
	n, sharding, k := finish.Node, finish.Cut.Operand, 1
	if n.Is("TopK") {
		k = tensor.Values[int](s.Facts.Of(n.Input(1)).Value)[0]
	}
	p, between := &parts{finish: finish}, program.Amount(nil)
	for part, step := range steps {
		values := s.sizes.With(step.In[0].Extent, min(k, sharding.Length(part)), sharding.Axis)
		indices := s.sizes.As(values, tensor.Int64)
		step.Out = []*program.Buffer{s.NewBuffer(n.Input(0), values), s.NewBuffer(n.Input(0), indices)}
		step.Scratch[1], between = indices.Bytes, between.Plus(values.Bytes).Plus(indices.Times(2))
		s.add(step, false)
		p.buffers = append(p.buffers, step.Out...)
	}
	finish.Footprint = program.Compound(7, between)
	for _, v := range n.Outputs() {
		if v != nil {
			s.formsOf(v).parts = p
		}
	}
}

// blockNodes is about how many nodes a device's blocks of a product become.
const blockNodes = 24

// multiplyBlocks adds a block-sparse product. Which blocks a share has is settled only for the plan that is
// chosen, so a part is taken to make its share of the result.
func (s *stepper) multiplyBlocks(p *sparse.Product, shares []Share) {
	n, y, standIn := p.Node, p.Node.Output(0), s.products.standIn[p.Pattern]
	cut, result := &program.Cut{Shares: shares, Steps: sparseSteps}, s.sizes.Of(y)
	sharding := program.NewSharding(ops.Along{Outer: 1}, sparseSteps, shares, sparseSteps)
	made := &parts{finish: &program.Step{Node: n, Cut: cut, Footprint: program.Compound(blockNodes, result.Times(2))}}
	if f := s.formsOf(standIn); standIn != nil && f.in(sharding) == nil {
		stored := shards{Sharding: sharding}
		for part := range shares {
			stored.buffers = append(stored.buffers, s.shard(standIn, sharding, part))
		}
		f.splits = append(f.splits, stored)
	}
	for part, share := range shares {
		step := &program.Step{
			Kind: program.Part, Node: n, Cut: cut, Part: part, Device: share.Device,
			Seconds: s.taskOf[n].seconds * float64(share.Steps) / sparseSteps,
		}
		var operands program.Amount
		for i, v := range n.Inputs()[:2] {
			if standIn != nil && i != p.Dense {
				step.In = append(step.In, s.formsOf(standIn).in(sharding)[part])
			} else {
				step.In, operands = append(step.In, s.whole(v, shares[0].Device)), operands.Plus(s.sizes.Of(v).Bytes)
			}
		}
		step.Footprint = program.Compound(blockNodes, operands.Scaled(2, 1)) // transposed, and gathered
		made.buffers = append(made.buffers, s.addEach([]*program.Step{step}, y, s.sizes.Scaled(result, p.Out, share.Steps, sparseSteps))...)
	}
	if n.Is("Gemm") && n.Input(2) != nil {
		made.whole = []*ir.Value{n.Input(2)}
	}
	s.formsOf(y).parts = made
}
