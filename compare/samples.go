package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sampleStart gives each generated set sizes of its own.
func sampleStart(sample int) start {
	return start{batch: 1 + sample%3, length: 3 + (13+20*sample)%29, apart: sample % 2}
}

func sampleStyle(sample int) style {
	styles := []style{{scale: 1}, {scale: 1}, {scale: 16}, {scale: 1, shift: 2}, {scale: 1, shift: -2}, {scale: 1.0 / 16}, {scale: 256}}
	s := styles[sample%len(styles)]
	s.sample = sample
	return s
}

// runGenerated runs one generated set. If the model refuses it or makes NaN of it, plainer values
// are tried.
func (c *check) runGenerated(from start, s style) {
	sizes := c.sizing(s.sample == 0)
	chosen, err := sizes.search(from)
	if err != nil {
		c.refusal = err
		return
	}
	gen := generator{ctx: c.ctx, g: c.a, seed: c.options.Seed, ranges: c.options.Ranges, wanted: c.wantedRows}
	for _, s.plain = range []bool{false, true} {
		feed, err := gen.feed(sizes.facts(chosen), s)
		if err != nil {
			c.refusal = err
			return
		}
		outputs, err := c.runBoth(feed)
		if err != nil {
			c.refusal = fmt.Errorf("the model refuses generated values for %s; give --inputs or --range (%w)", quoted(c.likelyRefused()), err)
		} else if !slices.ContainsFunc(outputs, hasNonFinite) {
			return
		}
	}
}

// likelyRefused names the inputs that are not floats, whose meaning can only be guessed; or else all.
func (c *check) likelyRefused() []string {
	var all, discrete []string
	for _, v := range c.a.Required() {
		if all = append(all, v.Name); !v.Type.DType.IsFloat() {
			discrete = append(discrete, v.Name)
		}
	}
	if len(discrete) > 0 {
		return discrete
	}
	return all
}

// sizing returns a search that keeps the sizes that the caller asked for. Unless all must be kept,
// it keeps only what the model leaves unsaid: the shape of an input without a rank.
func (c *check) sizing(all bool) *sizing {
	dims, shapes, inputs := map[string]int{}, map[string][]int{}, byName(c.a.Inputs)
	for name, v := range inputs {
		if shape, ok := c.options.Shapes[name]; ok && (all || v.Type.Shape == nil) {
			shapes[name] = shape
		} else if v.Type.Shape == nil && len(c.options.Feeds) > 0 {
			if t, ok := c.options.Feeds[0][name].(*tensor.Tensor); ok {
				shapes[name] = append([]int{}, t.Shape()...)
			}
		}
	}
	open, _ := newSizing(c.a, nil, nil)
	for name, size := range c.options.Dims {
		if all && slices.Contains(open.symbols, name) {
			dims[name] = size
		}
	}
	if s, err := newSizing(c.a, dims, shapes); err == nil {
		return s
	}
	return open // the second model fixes what was asked for
}

// otherSizes returns the facts of the first graph at small sizes that differ from the first feed's.
func (c *check) otherSizes() *ops.Facts {
	if len(c.regions) == 0 {
		return nil
	}
	first := c.sizing(false)
	if len(c.feeds) > 0 {
		first.adopt(c.feeds[0])
	}
	given, s := first.facts(nil), c.sizing(false)
	if len(c.feeds) == 0 {
		given = nil
	}
	for _, from := range []start{{batch: 2, length: 5}, {batch: 3, length: 6}} {
		chosen, err := s.search(from)
		if err != nil {
			break
		}
		repeats := false
		for name := range maps.Keys(chosen) {
			repeats = repeats || chosen[name] == first.fixed[name]
		}
		if given = s.facts(chosen); !repeats {
			break
		}
	}
	facts, _ := ops.Infer(c.a, given) // a region whose operands stay unknown sizes them itself
	return facts
}

// wantedRows returns the rows of a table that are known to differ.
func (c *check) wantedRows(l *lookup) []int {
	rows := slices.Clone(c.rows[l.node])
	table := ir.Needed([]*ir.Value{l.table}, func(v *ir.Value) bool { return c.varies[v] })
	for _, s := range c.standing() {
		for v := range table {
			if s.index != nil && c.of(v) == s.weights.a && l.axis < len(s.index) && s.weights.a.Constant().Shape()[l.axis] == l.rows {
				rows = append(rows, s.index[l.axis])
				break
			}
		}
	}
	return rows
}

// rowOf returns the row of a table in which a difference lies, or -1.
func (c *check) rowOf(at *cause) int {
	if len(at.index) > 1 {
		return at.index[len(at.index)-2]
	}
	for _, n := range c.a.Nodes {
		if len(c.rows[n]) > 0 {
			return c.rows[n][0]
		}
	}
	return -1
}

// steer looks for inputs that carry a known difference through to the outputs: the rows that differ,
// the style that showed it in its region, sequences long enough for a table of positions, other flags,
// and other magnitudes.
func (c *check) steer() error {
	const tries, longest = 12, 4096
	first := c.options.samples()
	for try := 0; try < tries && c.outputs.failed() == nil && c.unreached() != nil && c.ctx.Err() == nil; try++ {
		from := sampleStart(first + try)
		if row := c.rowOf(c.unreached()); try == 1 && row >= 0 && row < longest {
			from = start{batch: 1, length: row + 1}
		}
		s := sampleStyle(try + 1)
		s.sample = first + try
		if f := c.first; f != nil && !f.real() && f.generated.scale != 0 && try%4 == 0 {
			s = *f.generated
			s.sample += 8 * (1 + try) // other draws, with the same flags
			from = cmp.Or(s.sizes, from)
		}
		c.runGenerated(from, s)
	}
	return c.ctx.Err()
}
