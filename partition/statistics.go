package partition

import (
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// The most nodes that the steps of a tile become.
const summaryNodes, deviationNodes, standardNodes = 7, 10, 13

// reduceTiles adds an operator that takes statistics along the axis of its tiles. Each tile gives those of its own
// rows, and only these meet. A normalization takes two rounds, as a variance from sums of squares would be lost
// beside a large mean.
func (s *stepper) reduceTiles(m tiledMember) []*tiles {
	n, x, y, band := m.Node, m.Node.Input(0), m.Node.Output(0), *m.In[0]
	axes, _ := s.Facts.Reduction(n)
	staging, standard, shape := ops.StagingOf(n), s.Facts.Standardization(n), s.Facts.Of(x).Shape
	for _, axis := range axes {
		shape = shape.With(axis, ir.Const(1))
	}
	wide := func(e *program.Extent) *program.Extent { return s.sizes.As(e, e.Wide()) }
	statistic := s.sizes.With(wide(s.sizes.Of(x)), 1, axes...)
	if standard.Groups > 0 {
		shape, statistic = shape.With(1, ir.Const(standard.Groups)), s.sizes.With(statistic, standard.Groups, 1)
	}
	steps := s.tileSteps(m)
	// round adds a step for each tile, which makes so many copies of it.
	round := func(kind program.Kind, nodes, copies int, in func(part int) []*program.Buffer, out func(part int) *program.Buffer) (made []*program.Buffer) {
		for part, whole := range steps {
			own, rows, step := whole.In[0], m.tiling.Own(band, part), *whole
			all := m.tiling.Rows(band, part)
			step.Tile = &program.Tile{Axis: band.Axis, Start: rows.Start, End: rows.End, Length: all.End.Sub(all.Start), Outer: band.Outer, Inner: band.Inner}
			between := wide(own.Extent).Times(copies)
			if kind != program.Standardize && len(axes) == 1 && band.IsPlain() { // the own rows are sliced first, and padded
				between = wide(own.Extent).Times(2)
			}
			if wide(own.Extent) != own.Extent {
				between = between.Plus(wide(own.Extent).Bytes)
			}
			step.Kind, step.In, step.Out, step.Footprint = kind, in(part), []*program.Buffer{out(part)}, program.Compound(nodes, between)
			s.timeTile(&step, own, x)
			s.add(&step, false)
			made = append(made, step.Out[0])
		}
		return made
	}
	newStatistic := func(int) *program.Buffer { return s.NewBuffer(y, statistic) }
	tile := func(part int) []*program.Buffer { return steps[part].In[:1] }
	if staging.Method == ops.Folded {
		p := partsOf(round(program.Summarize, summaryNodes, 0, tile, newStatistic), staging.Combine, shape)
		p.finish = &program.Step{Node: n, Cut: steps[0].Cut, Tile: new(program.Tile), Footprint: program.Compound(4, statistic.Times(3))}
		s.formsOf(y).parts = p
		return nil
	}
	sums := make([]*program.Buffer, len(steps))
	if standard.Centres {
		sums = s.allReduce(partsOf(round(program.Summarize, summaryNodes, 0, tile, newStatistic), "Sum", shape))
	}
	withSum := func(part int) []*program.Buffer { return []*program.Buffer{steps[part].In[0], sums[part]} }
	squares := s.allReduce(partsOf(round(program.Deviate, deviationNodes, 1, withSum, newStatistic), "Sum", shape))
	made := s.newTiles(m)
	round(program.Standardize, standardNodes, 1, func(part int) []*program.Buffer {
		return append(append(withSum(part), squares[part]), steps[part].In[1:]...)
	}, func(part int) *program.Buffer { return made[0].buffers[part] })
	return made
}
