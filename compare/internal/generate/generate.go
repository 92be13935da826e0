// Package generate makes inputs that a graph accepts: sizes that pass its shape inference, indices
// within its tables, and masks and positions that mean something.
package generate

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Style says what sort of values a set of inputs has.
type Style struct {
	Sample       int     // sets differ by it
	Scale, Shift float64 // of the floats, which are normal
	Plain        bool    // floats are small and positive, and other integers 1: few models refuse that

	Marks    []float64 // if any, the numbers take these values in turn
	Integers bool      // the marks are for those alone
	Mixed    bool      // each number takes any of them instead
	Word     string    // if not empty, every text

	// Odd, if not empty, is an input that is drawn as in the next set, and padded. Masks, positions and counts are
	// otherwise all alike.
	Odd string

	// Mask, if not empty, is the first row of each mask as zeros and ones, stretched to its length. The other
	// rows are ones. Other integers take the pattern too: with a mark where it has 0, if there is one.
	Mask      string
	LaterRows bool // have the pattern, and the first does not

	// Bias, if not empty, is such a pattern for all rows of the inputs that are added to scores. Its zeros become Low.
	Bias string
	Low  float64
}

// StyleOf varies the magnitudes from one numbered set to the next, after two usual ones.
func StyleOf(sample int) Style {
	styles := []Style{{Scale: 1}, {Scale: 1}, {Scale: 16}, {Scale: 1, Shift: 2}, {Scale: 1, Shift: -2}, {Scale: 1.0 / 16}, {Scale: 256}}
	s := styles[sample%len(styles)]
	s.Sample = sample
	return s
}

// Range is the values from Lo to Hi, both included.
type Range struct{ Lo, Hi float64 }

// Has reports whether x lies in the range.
func (r Range) Has(x float64) bool { return r.Lo <= x && x <= r.Hi }

// Generator makes inputs for a graph.
type Generator struct {
	Runner eval.Runner
	Graph  *ir.Graph
	Seed   uint64
	Ranges map[string]Range // by input
	Inner  map[string]bool  // the inputs whose names mean nothing, as those of values from within a model

	// Wanted returns rows that a lookup should read. It may be nil.
	Wanted func(*Lookup) []int
}

// Feed returns a value for each required input, of the type given. Those whose facts have a value keep it.
func (gen Generator) Feed(given map[string]ops.Fact, s Style) (eval.Feed, error) {
	given = maps.Clone(given)
	for name, count := range ops.Counts(gen.Graph, given) {
		if _, bounded := gen.Ranges[name]; !bounded {
			given[name] = count
		}
	}
	facts, _ := ops.Infer(gen.Graph, given) // running reports the error, if it matters
	d := &drawer{Style: harmless(s, gen.Graph, facts), Rand: rand.New(rand.NewPCG(gen.Seed, uint64(s.Sample))), vocabulary: vocabularyOf(gen.Graph)}
	feed := eval.Feed{}
	for _, v := range gen.Graph.Required() {
		fact, ok := given[v.Name]
		if fact.Value != nil {
			feed[v.Name] = fact.Value
		} else if feed[v.Name] = d.of(v.Name).value(gen.telling(v), fact.Type); !ok || feed[v.Name] == nil {
			return nil, fmt.Errorf("input %q, a %v, cannot be generated; give it with --inputs, or its shape with --shape", v.Name, v.Type)
		}
	}
	lookups := slices.DeleteFunc(Lookups(gen.Graph, facts), func(l *Lookup) bool {
		_, isTensor := feed[l.Input.Name].(*tensor.Tensor)
		return !isTensor || given[l.Input.Name].Value != nil
	})
	gen.follow(lookups, feed)
	decidesSize := sizeSources(gen.Graph)
	for _, v := range gen.Graph.Required() {
		t, isTensor := feed[v.Name].(*tensor.Tensor)
		readers := slices.DeleteFunc(slices.Clone(lookups), func(l *Lookup) bool { return l.Input != v })
		switch r, bounded := gen.Ranges[v.Name]; {
		case !isTensor:
		case given[v.Name].Value != nil && !bounded:
		case len(readers) > 0 && !IsMask(gen.telling(v), ir.TypeOf(t)):
			if !bounded {
				r = Range{math.MinInt32, math.MaxInt32}
			} else {
				t = d.between("", t, r)
			}
			feed[v.Name] = d.padded(d.indices(t, readers, gen.Wanted, r), r)
		case bounded:
			feed[v.Name] = d.between(gen.telling(v), t, r)
		case s.Bias != "" && IsBias(v):
			feed[v.Name] = s.lowered(t)
		case decidesSize[v] && t.DType().IsFloat() && t.Len() <= maxSettings:
			feed[v.Name] = d.between("", t, Range{0.75, 1.25})
		}
	}
	return feed, nil
}

// telling returns the name of an input, as far as that tells what it holds.
func (gen Generator) telling(v *ir.Value) string {
	if gen.Inner[v.Name] {
		return ""
	}
	return v.Name
}

// maxSettings is the most elements of an input that holds settings rather than data.
const maxSettings = 4

// sizeSources returns the values whose content decides the size of another. A setting among them, such
// as a voice's speed, is kept near 1: one far from that makes a run endless.
func sizeSources(g *ir.Graph) map[*ir.Value]bool {
	return sourcesOf(slices.Values(g.Nodes), "Reshape", "Resize", "Split", "Upsample")
}

// DecidesCost reports whether the content of an input may decide how long g runs or how much it makes.
func DecidesCost(g *ir.Graph, input *ir.Value) bool {
	return sourcesOf(g.AllNodes(), "Loop", "OneHot", "Pad", "Resize", "Upsample")[input]
}

// sourcesOf returns the values whose content goes into the Sizers of some nodes, or into what some operators read
// beside their data. A Loop may end by anything.
func sourcesOf(nodes iter.Seq[*ir.Node], operators ...string) map[*ir.Value]bool {
	var sizes []*ir.Value
	for n := range nodes {
		if sizes = append(sizes, ops.Sizers(n)...); n.Is("Loop") && n.Is(operators...) {
			sizes = append(sizes, n.Reads()...)
		} else if n.Is(operators...) && len(n.Inputs()) > 0 {
			sizes = append(sizes, n.Inputs()[1:]...)
		}
	}
	omitted := func(v *ir.Value) bool { return v == nil }
	return ir.Needed(slices.DeleteFunc(sizes, omitted), func(v *ir.Value) bool { return ops.Has(v.Producer(), ops.ReadsShape) })
}

// harmless leaves out the large numbers, if the values of its inputs decide how long g runs or how much
// it makes.
func harmless(s Style, g *ir.Graph, facts *ops.Facts) Style {
	const largest = 256
	if s.Integers && len(s.Marks) == 1 && !slices.ContainsFunc(g.Inputs, func(v *ir.Value) bool { return facts.Of(v).DType.IsInt() && DecidesCost(g, v) }) {
		return s // one key or length
	}
	for n := range g.AllNodes() {
		if _, sized := facts.Of(n.Output(0)).Shape.Ints(); !sized || n.Is("Loop") {
			s.Scale, s.Shift = min(s.Scale, largest), min(max(s.Shift, -largest), largest)
			s.Marks = slices.DeleteFunc(slices.Clone(s.Marks), func(x float64) bool { return math.Abs(x) > largest })
			break
		}
	}
	return s
}
