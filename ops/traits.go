package ops

import (
	"iter"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
)

// Traits is a set of facts that hold of every node of an operator. Its record states them.
type Traits = op.Traits

// The kind of work, which decides what pass may cut a node.
const (
	Lookup      = op.Lookup  // it reads rows of a table
	Product     = op.Product // of matrices, alone or as its first step
	Mixture     = op.Mixture
	Convolution = op.Convolution // also a transposed one
	Reduction   = op.Reduction   // it reduces, normalises or ranks along axes that may be cut
)

// What becomes of the elements.
const (
	Elementwise = op.Elementwise // each element follows from the operands' at its place, and has the first operand's type
	KeepsRank   = op.KeepsRank   // the first result has the rank and the type of the first operand
	Converts    = op.Converts    // the result is the first operand in another type
	Quantizes   = op.Quantizes   // it rounds the first operand to codes
	Rearranges  = op.Rearranges  // the result has each element of the first operand once
	Pools       = op.Pools       // each element lies between the least and the greatest of the first operand's
	KeepsLevel  = op.KeepsLevel  // the result reaches a number about where the first operand does
	NonNegative = op.NonNegative // no element of the result is
	Accumulates = op.Accumulates // its sums are longer than its shapes show

	Selects = op.Rearranges | op.Selects         // each element of the results is one of the first operand's
	Exact   = Selects | op.Exact | op.ReadsShape // it rounds nothing
)

// Where an operator changes its behaviour, which a test has to aim at.
const (
	Compares    = op.Compares    // the result turns on which operand, or which of Bounds, is the greater
	Clamps      = op.Clamps      // it is a Clip, with some bounds
	Ranks       = op.Ranks       // the result turns on the order of the first operand's elements
	Kinks       = op.Kinks       // it has a kink or a step at Bounds, or else at 0
	Bends       = op.Bends       // it turns round 0
	Rounds      = op.Rounds      // it has a step at each whole number
	Saturates   = op.Saturates   // it gives exactly 0 or 1 for ordinary numbers
	Singular    = op.Singular    // it is ill-behaved near 0, so that an epsilon usually goes with it
	TestsFinite = op.TestsFinite // it tells NaN or infinity from other numbers
)

// How an operator treats sizes.
const (
	Steered    = op.Steered    // other integers among its operands, as axes or sizes, mean the same or show in any run
	ReadsShape = op.ReadsShape // and none of the elements
)

// Has reports whether a node's operator has any of some traits. A nil node has none.
func Has(n *ir.Node, traits Traits) bool { return op.Has(n, traits) }

// HasSubgraph reports whether a node has a body or branches.
func HasSubgraph(n *ir.Node) bool { return op.HasSubgraph(n) }

// Bounds returns the thresholds that a node has in its attributes, or by their defaults.
func Bounds(n *ir.Node) []float64 { return op.Bounds(n) }

// Probes yields rows for the first operand of a node, such as a forest, that together meet each test in its attributes
// from both sides. A row that is too short repeats. It is nil for most operators.
func Probes(n *ir.Node) iter.Seq[[]float64] {
	bound, err := op.Bind(n)
	if err != nil {
		return nil
	}
	return bound.Rules.Probes
}

// Sizers returns the inputs of a node whose content decides the size of its result.
func Sizers(n *ir.Node) []*ir.Value { return op.Sizers(n) }

// Index is an input of integers that must stay within an axis of another input.
type Index = op.Index

// Indices returns those of a node.
func Indices(n *ir.Node) []Index { return op.Indices(n) }

// Renewal is an output that is meant to be an input of the same node in the next run, as a cache is.
type Renewal = op.Renewal

// Renewals returns those of a node.
func Renewals(n *ir.Node) []Renewal { return op.Renewals(n) }
