package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// tiledMember is a node with its tiling, and the devices that it runs on.
type tiledMember struct {
	*tile.Member
	tiling Tiling
	home   Span
}

func (m tiledMember) device(part int) int { return m.home.First + part/m.tiling.Turns }

// tiles are the buffers of a value that lies in tiles.
type tiles struct {
	tiling  Tiling
	band    tile.Band
	home    Span
	buffers []*program.Buffer

	own map[bool][]*program.Buffer // without their halos, by whether the host trimmed them
}

// runTiles adds a node once for each tile, and returns the tiles of its outputs.
func (s *stepper) runTiles(m tiledMember) []*tiles {
	if m.Factor.Combine == ops.Reduce {
		return s.reduceTiles(m)
	}
	n, made := m.Node, s.newTiles(m)
	for part, step := range s.tileSteps(m) {
		rows := m.tiling.Rows(*m.Out[0], part)
		step.Tile = &program.Tile{Axis: m.Out[0].Axis, Start: rows.Start, End: rows.End, Length: m.tiling.Length(*m.Out[0], part)}
		step.Out = make([]*program.Buffer, len(made))
		for i, own := range made {
			if own != nil {
				step.Out[i] = own.buffers[part]
			}
		}
		step.Footprint = s.taskOf[n].footprint.OfTile(step.Out[0].Extent, s.sizes.Of(n.Output(0)))
		if m.Resamples() { // it holds the rows that it picks: two and their sum, and then that beside the result
			picked := s.sized(s.sizes.Of(n.Input(0)), m.Out[0].Axis, step.Tile.Length)
			most := picked.Times(3).Plus(step.Out[0].Times(-1)).Max(picked.Bytes)
			step.Scratch[0], step.MoreNodes = step.Scratch[0].Plus(most), step.MoreNodes+32
		}
		s.timeTile(step, step.Out[0], n.Output(0))
		s.add(step, false)
	}
	return made
}

// newTiles returns buffers for the outputs of a member that lie in tiles.
func (s *stepper) newTiles(m tiledMember) []*tiles {
	made := make([]*tiles, len(m.Out))
	for i, band := range m.Out {
		if band == nil {
			continue
		}
		v := m.Node.Output(i)
		made[i] = &tiles{tiling: m.tiling, band: *band, home: m.home}
		for part := range m.tiling.Parts {
			made[i].buffers = append(made[i].buffers, s.NewBuffer(v, s.sized(s.sizes.Of(v), band.Axis, m.tiling.Length(*band, part))))
		}
		s.formsOf(v).tiles = append(s.formsOf(v).tiles, made[i])
	}
	return made
}

// sized returns an extent with another length along an axis. A length is evident if a runtime can tell it from the
// graph: it is constant, or gets a name, as one along a first axis does. Tiles in turn get no name, or the runtime would
// keep each one's buffers for the next.
func (s *stepper) sized(e *program.Extent, axis int, length ir.Dim) *program.Extent {
	evident := length.IsConst() || axis == 0 && !slices.ContainsFunc(s.plan.Tilings, func(t Tiling) bool { return t.Turns > 1 })
	return memo.In(s.extents, sizedExtent{e, axis, length, evident}, func(sizedExtent) *program.Extent {
		return s.sizes.Along(e, axis, s.plan.Sizes.Each(length), evident)
	})
}

type sizedExtent struct {
	*program.Extent
	axis    int
	length  ir.Dim
	evident bool
}

// timeTile gives a step the share of its node's time that a tile has of a value. Each reads all the weights.
func (s *stepper) timeTile(step *program.Step, own *program.Buffer, v *ir.Value) {
	t := s.taskOf[step.Node]
	share := float64(own.Bytes[s.timed]) / float64(max(s.sizes.Of(v).Bytes[s.timed], 1))
	if step.Seconds = t.seconds * share; !ops.Has(t.Node, ops.Lookup) {
		step.Seconds = max(step.Seconds, min(float64(storedOf(t.needs))/s.Target.Bandwidth, t.seconds))
	}
}

// tileSteps returns a step for each tile of a member, which has its operands but no results yet.
func (s *stepper) tileSteps(m tiledMember) []*program.Step {
	n, cut, steps := m.Node, &program.Cut{Factor: m.Factor}, make([]*program.Step, m.tiling.Parts)
	for part := range steps {
		steps[part] = &program.Step{Kind: program.Part, Node: n, Cut: cut, Part: part, Device: m.device(part), In: make([]*program.Buffer, len(m.In))}
	}
	for i, v := range n.Inputs() {
		if band := m.In[i]; band != nil {
			for part, b := range s.inTiles(v, *band, m) {
				steps[part].In[i] = b
			}
		} else if !slices.Contains(m.Factor.Spelled, i) {
			for _, step := range steps {
				step.In[i] = s.whole(v, step.Device)
			}
		}
	}
	return steps
}

// inTiles returns a value as a member needs it.
func (s *stepper) inTiles(v *ir.Value, band tile.Band, reader tiledMember) []*program.Buffer {
	f, t := s.formsOf(v), reader.tiling
	isOwn := s.isRecomputed(v) || v.Producer() == nil
	for _, known := range f.tiles {
		if known.tiling == t && known.band.Serves(band) && (known.home == reader.home || !isOwn) {
			return known.buffers
		}
	}
	if isOwn && v.Producer() != nil && !s.derivations.Has(v.Producer()) && s.sizes.Of(v).Most > smallBytes {
		if maker := s.tiles.Backwards(v, band); maker != nil {
			return s.runTiles(tiledMember{maker, t, reader.home})[0].buffers
		}
	}
	wanted := &tiles{tiling: t, band: band, home: reader.home}
	for part := range t.Parts {
		if made := f.tiled; made != nil && made.tiling == t && made.band.CutAxis == band.CutAxis {
			wanted.buffers = append(wanted.buffers, s.renewHalo(made, band, part, reader.device(part)))
			continue
		}
		device := reader.device(part)
		whole := s.whole(v, device)
		if whole.Maker != nil {
			device = whole.Maker.Device
		} else if s.isLargePort(v) {
			device = program.Host
		}
		wanted.buffers = append(wanted.buffers, s.trim(whole, band.CutAxis, t.Rows(band, part), t.Length(band, part), device))
	}
	f.tiles = append(f.tiles, wanted)
	return wanted.buffers
}

// renewHalo makes a tile with another halo. Rows are sliced where they lie, so that only they travel.
func (s *stepper) renewHalo(made *tiles, band tile.Band, part, device int) *program.Buffer {
	var pieces []*program.Buffer
	for _, source := range made.tiling.Sources(made.band, band, part) {
		pieces = append(pieces, s.trimTile(made, source.Part, source.Stretch, made.buffers[source.Part].Maker.Device))
	}
	if len(pieces) == 1 {
		return pieces[0]
	}
	v := pieces[0].Value
	return s.Join(s.NewBuffer(v, s.sized(s.sizes.Of(v), band.Axis, made.tiling.Length(band, part))), pieces, along(band.Axis), device)
}

func along(axis int) *program.Sharding {
	return &program.Sharding{Along: ops.Along{Axis: axis, Outer: 1}}
}

// trimTile takes some rows of a tile, counted from its first.
func (s *stepper) trimTile(made *tiles, part int, rows tile.Stretch, device int) *program.Buffer {
	all, end := made.tiling.Rows(made.band, part), rows.End
	count := all.End.Sub(all.Start)
	if end == tile.ToTheEnd {
		end = count
	}
	if rows.Start == ir.Const(0) && end == count {
		return made.buffers[part]
	}
	return s.trim(made.buffers[part], made.band.CutAxis, rows, end.Sub(rows.Start).Mul(made.band.Inner), device)
}

// trim takes some rows of a buffer, which have the given length.
func (s *stepper) trim(b *program.Buffer, l tile.CutAxis, rows tile.Stretch, length ir.Dim, device int) *program.Buffer {
	if rows.Start = rows.Start.Mul(l.Inner); rows.End != tile.ToTheEnd {
		rows.End = rows.End.Mul(l.Inner)
	}
	step := program.Step{Kind: program.Trim, Device: device, In: []*program.Buffer{b}, Tile: &program.Tile{Axis: l.Axis, Start: rows.Start, End: rows.End}}
	return s.Move(step, s.NewBuffer(b.Value, s.sized(b.Extent, l.Axis, length)))
}

// joinTiles adds a whole copy of a value that was made in tiles. The host trims those of an output itself, which
// spares each device a copy.
func (s *stepper) joinTiles(v *ir.Value, made *tiles, device int) *program.Buffer {
	if made.own == nil {
		made.own = map[bool][]*program.Buffer{}
	}
	own := memo.In(made.own, device == program.Host, func(byHost bool) (own []*program.Buffer) {
		for part, b := range made.buffers {
			at := b.Maker.Device
			if byHost {
				at = program.Host
			}
			own = append(own, s.trimTile(made, part, made.tiling.Own(made.band, part), at))
		}
		return own
	})
	return s.Join(s.NewWhole(v), own, along(made.band.Axis), device)
}

// shapeOfTile does the work of a Shape node on one tile of its operand.
func (s *stepper) shapeOfTile(n *ir.Node, made *tiles, device int) {
	part := max(slices.Index(made.buffers, on(device, made.buffers)), 0)
	own := made.buffers[part]
	step := program.Step{Kind: program.ShapeOf, Node: n, Part: part, Device: own.Maker.Device, In: []*program.Buffer{own}, Footprint: s.sizes.Footprint(n)}
	step.Tile, step.MoreNodes = &program.Tile{Axis: made.band.Axis}, 0
	s.Move(step, s.results(n)...)
}

// isSlicedByHost reports whether v is an input of the model of which devices get tiles.
func (s *stepper) isSlicedByHost(v *ir.Value) bool {
	return v.Producer() == nil && s.isLargePort(v) && slices.ContainsFunc(v.Uses(), func(use ir.Use) bool {
		m, ok := s.tiledMembers[use.Node]
		return ok && m.In[use.Index] != nil
	})
}
