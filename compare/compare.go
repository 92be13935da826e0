// Package compare decides whether two graphs compute the same, and finds where they part.
package compare

import (
	"context"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Repro is a divergence on its own: the nodes of each side as a graph, operands for both, and what
// each makes of them.
type Repro struct {
	A, B               *ir.Graph
	Inputs             []tensor.Value
	ResultsA, ResultsB []tensor.Value
}

// Graphs compares b with a, and changes neither. An error means bad options or inputs.
func Graphs(_ context.Context, a, b *ir.Graph, _ Options) (*Report, error) {
	if Identical(a, b) {
		return &Report{Verdict: Equal, Summary: "every node and weight is the same"}, nil
	}
	return &Report{Verdict: Undecided, Summary: "the graphs are not identical"}, nil
}
