package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Point is a value that both graphs compute, and how far apart they have it when each runs from end
// to end. Unlike a Divergence, that includes what it inherits.
type Point struct {
	Position int    `json:"position"` // of Node in the second graph
	Node     Node   `json:"node"`
	Value    string `json:"value"` // by its name in the first graph

	// Error is the largest difference as a share of the value's largest magnitude, on the worst input
	// set. It is at most 1, which also stands for another shape, or a NaN on one side.
	Error float64 `json:"error"`

	// Diverges says that the value also differs when both sides read the same operands.
	Diverges bool `json:"diverges,omitempty"`
}

// A trace is thinned evenly to about so many points, whose values hold about so many bytes.
const (
	tracePoints = 400
	traceBytes  = 1 << 30
)

// trace has no say in the verdict. It leaves out what a failed run does not reach.
func (c *check) trace() []Point {
	var pairs []pair
	for _, n := range c.b.Nodes {
		for _, v := range n.Outputs() {
			if a := c.of(v); v != nil && c.varies[a] && a.Producer() != nil {
				pairs = append(pairs, pair{a, v})
			}
		}
	}
	var picked []pair
	for i, at := range pairs {
		if c.mustTrace(at) || i%(len(pairs)/tracePoints+1) == 0 {
			picked = append(picked, at)
		}
	}
	worst := map[*ir.Value]float64{}
	for _, feed := range c.feeds {
		c.traceRun(picked, feed, worst)
	}
	var points []Point
	for _, at := range picked {
		if e, ok := worst[at.b]; ok {
			n := at.b.Producer()
			points = append(points, Point{c.position[n] - len(c.a.Nodes), *nodeOf(n), at.a.Name, e, c.failures[at] != nil})
		}
	}
	return points
}

func (c *check) mustTrace(at pair) bool {
	return c.first != nil && c.first.a == at.a || slices.Contains(c.a.Outputs, at.a)
}

// traceRun raises worst, by the second graph's value, to the errors on one feed.
func (c *check) traceRun(pairs []pair, feed Feed, worst map[*ir.Value]float64) {
	watch := func(g *ir.Graph, values []*ir.Value, see func(*ir.Value, tensor.Value)) {
		observe := func(v *ir.Value, value tensor.Value) error {
			see(v, value)
			return nil
		}
		if program, err := runtime.Compile(g, runtime.Options{Threads: c.options.Threads, Watch: values, Observe: observe}); err == nil {
			_, _ = program.Run(c.ctx, feedOf(g, operandsOf(g, feed)))
		}
	}
	inA, inB := unzip(pairs)
	held, bytes, seen := map[*ir.Value]tensor.Value{}, 0, 0
	watch(c.a, inA, func(v *ir.Value, value tensor.Value) {
		if seen++; bytes <= traceBytes/len(pairs)*seen || c.mustTrace(pair{a: v}) {
			held[v] = tensor.Clone(value)
			bytes += len(flatten(value).Bytes())
		}
	})
	watch(c.b, inB, func(v *ir.Value, value tensor.Value) {
		want := held[c.of(v)]
		if want == nil {
			return
		}
		e := 0.0
		if g := newGap(want, value); !g.none() {
			f := g.errors()
			if e = f.relativeError(); f.Mismatch != "" || f.NonFinite > 0 {
				e = 1
			}
		}
		worst[v] = max(worst[v], e)
	})
}
