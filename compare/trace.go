package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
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
			if a := c.Of(v); v != nil && c.varies[a] && a.Producer() != nil {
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
	return c.earliest != nil && c.earliest.a == at.a || slices.Contains(c.a.Outputs, at.a)
}

// traceRun raises worst, by the second graph's value, to the errors on one feed.
func (c *check) traceRun(pairs []pair, feed Feed, worst map[*ir.Value]float64) {
	inA, inB := unzip(pairs)
	held, bytes, seen := map[*ir.Value]tensor.Value{}, 0, 0
	_, _ = c.runner.Watch(c.a, inA, func(v *ir.Value, value tensor.Value) error {
		if seen++; bytes <= traceBytes/len(pairs)*seen || c.mustTrace(pair{a: v}) {
			held[v] = tensor.Clone(value)
			bytes += len(elements.Flatten(value).Bytes())
		}
		return nil
	})(feed)
	_, _ = c.runner.Watch(c.b, inB, func(v *ir.Value, value tensor.Value) error {
		if want := held[c.Of(v)]; want != nil {
			severity := 0.0
			if d := elements.Compare(want, value); d.Any() {
				severity = min(extentOf(d).severity(), 1)
			}
			worst[v] = max(worst[v], severity)
		}
		return nil
	})(feed)
}
