package compare

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ordinary is the data of a gate that was given none: values of the usual size, at the rows and lengths
// where the weights have changed most.
type ordinary struct {
	sets   []Set
	ran    [][]tensor.Value // what each gave, if that was kept
	needed []tableRow       // that differ far more than the rest, so that a verdict without them means nothing
}

// tableRow is a row of a weight of the first graph.
type tableRow struct {
	table     *ir.Value
	axis, row int
}

func (at tableRow) in(t *tableRead) bool { return t.table == at.table && t.axis == at.axis }

// ordinary generates that data, but for the sets that the check has already run. It depends on the
// graphs and the options alone, so that a tolerance that one comparison suggests passes the next. first runs the
// first graph.
func (c *check) ordinary(first eval.Program) (data ordinary, err error) {
	const longest = 4096
	var rows []tableRow
	tables := tablesRead(c.alignment)
	usual := sync.OnceValues(func() (recipe, *ops.Facts) { return c.baseUnder(nil) })
	for _, r := range c.regions {
		furthest, outliers := c.furthestRows(r, tables, usual)
		rows, data.needed = append(rows, furthest...), append(data.needed, outliers...)
	}
	for _, s := range c.standing() {
		for axis, row := range s.index {
			at := tableRow{s.weights.a, axis, row}
			if rows = append(rows, at); s.kind == damaged && slices.ContainsFunc(tables, at.in) {
				data.needed = append(data.needed, at)
			}
		}
	}
	if len(c.options.Ranges) > 0 { // the caller knows which values occur
		data.needed = nil
	}
	done := c.generated
	if len(data.needed) > 0 || slices.ContainsFunc(c.changed, ops.HasSubgraph) {
		done = nil // what those sets reached was not noted
	}
	add := func(made recipe, wanted func(*generate.Lookup) []int) {
		if made.Scale, made.seed = 1, c.options.Seed; slices.ContainsFunc(done, made.same) {
			return
		}
		if feed, outputs := c.generate(made, wanted, first); feed != nil {
			data.ran = append(data.ran, outputs)
			data.sets = append(data.sets, setOf(fmt.Sprint("generated set ", made.Sample+1), feed))
		}
	}
	sample := 0
	for ; sample < c.usualSets(); sample++ {
		add(recipe{Style: generate.Style{Sample: sample}}, c.wantedRows)
	}
	if len(data.sets)+len(done) == 0 || c.askedInVain != nil {
		return data, cmp.Or(c.askedInVain, c.refusal)
	}
	lookedUp, length := c.steerable(tables, rows)
	for range lookedUp { // each row leads in one set, which may have room for no other
		add(recipe{Style: generate.Style{Sample: sample}}, func(l *generate.Lookup) []int { return rowsOf(l.Node, tables, rows) })
		sample++
	}
	// The sequence runs along a later axis, or else along the first.
	for _, start := range []generate.Start{{Batch: 1, Length: length}, {Batch: length, Length: 1}} {
		made := recipe{Style: generate.Style{Sample: sample}, sizes: c.openSizing(nil).Open(start)}
		if length > 0 && length <= longest && c.lengthens(made, length) {
			add(made, nil)
			break
		}
	}
	return data, c.runner.Context.Err()
}

// lengthens reports whether some sizes give an input such a length, and a run that can be afforded.
func (c *check) lengthens(made recipe, length int) bool {
	facts := c.factsAt(made)
	return facts != nil && c.affords(made) && slices.ContainsFunc(c.a.Required(), func(v *ir.Value) bool {
		shape, _ := facts.Of(v).Shape.Ints()
		return slices.ContainsFunc(shape, func(size int) bool { return size >= length })
	})
}

// usualSets is enough to take both branches of a few flags.
func (c *check) usualSets() int {
	switch {
	case len(c.a.Required()) == 0:
		return 1
	case slices.ContainsFunc(c.changed, ops.HasSubgraph):
		return max(c.options.samples(), everyFlag)
	}
	return c.options.samples()
}

// steerable returns how many sets it takes for inputs to look up each of rows, and the length of a
// sequence that reaches those that no input looks up, as in a table of positions.
func (c *check) steerable(tables []*tableRead, rows []tableRow) (sets, length int) {
	const firstAndLast = 2 // which the generator adds
	lookups := generate.Lookups(c.a, c.facts(c.a))
	for _, t := range tables {
		own := rowsOf(t.node, tables, rows)
		if len(own) == 0 {
			continue
		}
		at := slices.IndexFunc(lookups, func(l *generate.Lookup) bool { return l.Node == t.node })
		if at >= 0 {
			sets = max(sets, len(own)+firstAndLast)
		} else {
			length = max(length, slices.Max(own)+1)
		}
	}
	return sets, length
}

// rowsOf returns those of some rows that a node may read.
func rowsOf(n *ir.Node, tables []*tableRead, rows []tableRow) (own []int) {
	for _, at := range rows {
		if slices.ContainsFunc(tables, func(t *tableRead) bool { return t.node == n && at.in(t) }) && !slices.Contains(own, at.row) {
			own = append(own, at.row)
		}
	}
	return own
}

// furthestRows runs a region on the rows of its tables, and returns for each table the row on which
// its sides are furthest apart. The outliers among them are far worse than other rows.
func (c *check) furthestRows(r *region, tables []*tableRead, usual func() (recipe, *ops.Facts)) (furthest, outliers []tableRow) {
	const farWorse, others = 10, 64
	if !r.a.has(ops.Lookup) {
		return nil, nil
	}
	s := c.newSearch(r)
	var facts *ops.Facts
	s.base, facts = usual()
	for w := range s.sweepers(facts) {
		rows := s.rowsToRead(w.lookup.Rows, w.flopsPerRow, true)
		row, distance := w.furthest(rows)
		own := slices.IndexFunc(tables, func(t *tableRead) bool { return t.node == w.node })
		if distance == 0 || own < 0 {
			continue
		}
		at := tableRow{tables[own].table, w.lookup.Axis, row}
		furthest = append(furthest, at)
		spread := map[int]bool{}
		for i := range others {
			spread[w.lookup.Rows*i/others] = true
		}
		if delete(spread, row); len(spread) > 0 && distance > farWorse*w.distance(slices.Sorted(maps.Keys(spread))) {
			outliers = append(outliers, at)
		}
	}
	return furthest, outliers
}

// furthest returns the row on which the sides are furthest apart, and by how much.
func (w sweeper) furthest(rows []int) (row int, distance float64) {
	for size := manyRows; ; size = (len(rows) + 1) / 2 {
		var worst []int
		distance = 0
		for chunk := range slices.Chunk(rows, size) {
			if d := w.distance(chunk); d > distance {
				worst, distance = chunk, d
			}
		}
		if rows = worst; len(rows) <= 1 {
			return cmp.Or(rows...), distance
		}
	}
}

// distance is the largest difference in the region's results on some rows.
func (w sweeper) distance(rows []int) (distance float64) {
	if w.indices.Len() == 0 || w.runner.Context.Err() != nil {
		return 0
	}
	if long := w.lengthened(len(rows)); long != nil {
		if distance, ok := w.distanceOn(w.with(long, rows)); ok {
			return distance
		}
	}
	for part := range slices.Chunk(rows, w.indices.Len()) {
		d, _ := w.distanceOn(w.with(w.indices.Shape(), part))
		distance = max(distance, d)
	}
	return distance
}

// distanceOn is not ok if a side refuses the operands. If only the second does, it is infinite.
func (w sweeper) distanceOn(operands Feed) (distance float64, ok bool) {
	var want, got []tensor.Value
	var err error
	if want, err = w.region.a.run(operands); err != nil {
		return 0, false
	}
	if got, err = w.region.b.run(operands); err != nil {
		return math.Inf(1), false
	}
	for i := range want {
		distance = max(distance, elements.NoiseOf(want[i], got[i]).Largest)
	}
	return distance, true
}

// suggest makes the tolerance of each output one that a gate would pass. Without given inputs, that
// gate runs sets that this check may not have.
func (c *check) suggest(outputs []Output) {
	if !c.outputs.moved() {
		return
	}
	void := c.void
	if len(c.sets) == 0 {
		more, ok := c.runOrdinary()
		for i := range outputs {
			if !ok {
				outputs[i].Passes = nil
			} else if len(more.tallies) > 0 {
				outputs[i].Passes = looser(outputs[i].Passes, more.tallies[i].total.Passes)
				void = void || more.tallies[i].voidOn != ""
			}
		}
	}
	for i := range outputs {
		if void || outputs[i].Elements == 0 && c.outputs.unmeasured(i) != "" {
			outputs[i].Passes = nil
		}
	}
}

// runOrdinary is not ok if a gate on generated inputs could not pass at any tolerance.
func (c *check) runOrdinary() (_ *outputs, ok bool) {
	reach := newReach(c.alignment)
	data, err := c.ordinary(c.runner.Compile(reach.probed))
	if err != nil {
		return nil, false
	}
	exact := *c.sides
	exact.options.Exact = true // only the figures are wanted, and no judge of rounding
	more, err := exact.runSets(c.runner, data, reach, func(int, int) {})
	return more, err == nil && reach.missed(data.needed) == ""
}
