package op

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/schema"
)

// Traits is a set of facts that hold of every node of an operator. Other packages ask for these, and
// keep no lists of names.
type Traits uint32

// The kind of work, which decides what pass may cut a node.
const (
	Lookup      Traits = 1 << iota // it reads rows of a table
	Product                        // of matrices, alone or as its first step
	Mixture                        // of experts, which is a Product too
	Convolution                    // also a transposed one
	Reduction                      // it reduces, normalises or ranks along axes that may be cut

	// What becomes of the elements.

	Elementwise // each element follows from the operands' at its place, and has the first operand's type
	KeepsRank   // the first result has the rank and the type of the first operand
	Converts    // the result is the first operand in another type
	Quantizes   // it rounds the first operand to codes
	Rearranges  // the result has each element of the first operand once
	Selects     // each element of the results is one of the first operand's
	Exact       // it rounds nothing in another way: it joins, pads, or gives positions
	Pools       // each element lies between the least and the greatest of the first operand's
	KeepsLevel  // the result reaches a number about where the first operand does
	NonNegative // no element of the result is
	Accumulates // its sums are longer than its shapes show

	// Where it changes its behaviour, which a test has to aim at.

	Compares    // the result turns on which operand, or which of Record.Bounds, is the greater
	Clamps      // it is a Clip, with some bounds
	Ranks       // the result turns on the order of the first operand's elements
	Kinks       // it has a kink or a step at Record.Bounds, or else at 0
	Bends       // it turns round 0
	Rounds      // it has a step at each whole number
	Saturates   // it gives exactly 0 or 1 for ordinary numbers
	Singular    // it is ill-behaved near 0, so that an epsilon usually goes with it
	TestsFinite // it tells NaN or infinity from other numbers

	// How it treats sizes.

	Steered    // other integers among its operands, as axes or sizes, mean the same or show in any run
	ReadsShape // and none of the elements
)

// With returns the record with more traits.
func (r Record) With(traits Traits) Record {
	r.Traits |= traits
	return r
}

// Has reports whether a node's operator has any of some traits. A nil node has none.
func Has(n *ir.Node, traits Traits) bool { return describe(n).Traits&traits != 0 }

var noRecord Record

// describe is recordOf for a question that has an answer for every node.
func describe(n *ir.Node) *Record {
	if n == nil {
		return &noRecord
	}
	return cmp.Or(recordOf(n), &noRecord)
}

// Bounded returns the record with the attributes that hold its thresholds.
func (r Record) Bounded(attributes ...string) Record {
	r.Bounds = attributes
	return r
}

// Bounds returns the thresholds that a node has in its attributes, or by their defaults.
func Bounds(n *ir.Node) (bounds []float64) {
	for _, name := range describe(n).Bounds {
		if declared := schema.Of(n).Attribute(name); declared != nil {
			if x, ok := cmp.Or(n.Attr(name), declared.Default).(float32); ok {
				bounds = append(bounds, float64(x))
			}
		}
	}
	return bounds
}

// SizedBy returns the record with the inputs whose content decides the size of its result.
func (r Record) SizedBy(inputs ...int) Record {
	r.Sizers = inputs
	return r
}

// Sizers returns the inputs of a node whose content decides the size of its result.
func Sizers(n *ir.Node) (inputs []*ir.Value) {
	for _, i := range describe(n).Sizers {
		if n.Input(i) != nil {
			inputs = append(inputs, n.Input(i))
		}
	}
	return inputs
}

// Index is an input of integers that must stay within an axis of another input.
type Index struct {
	Input, Table int
	Axis         int
	AxisAttr     string // if the node has this attribute, that is the axis
	Lengths      bool   // they count elements, and so may equal the axis's size
}

// Indexing returns the record with its indices.
func (r Record) Indexing(indices ...Index) Record {
	r.Indices = indices
	return r
}

// Indices returns those of a node, each with the node's own axis.
func Indices(n *ir.Node) (indices []Index) {
	for _, index := range describe(n).Indices {
		index.Axis = ir.AttrOr(n, index.AxisAttr, index.Axis)
		indices = append(indices, index)
	}
	return indices
}

// Renewal is an output that is meant to be an input of the same node in the next run, as a cache is.
type Renewal struct {
	Input, Output int
	InPlace       bool // ONNX Runtime's kernels take one buffer for both
}

// Renewing returns the record with state: each pair of numbers is an input and the output that succeeds it.
func (r Record) Renewing(pairs ...int) Record {
	r.Renews = nil
	for pair := range slices.Chunk(pairs, 2) {
		r.Renews = append(r.Renews, Renewal{Input: pair[0], Output: pair[1]})
	}
	return r
}

// RenewingInPlace is Renewing for an operator that takes one buffer for both.
func (r Record) RenewingInPlace(pairs ...int) Record {
	r = r.Renewing(pairs...)
	for i := range r.Renews {
		r.Renews[i].InPlace = true
	}
	return r
}

// Renewals returns those whose input a node has.
func Renewals(n *ir.Node) []Renewal {
	return slices.DeleteFunc(slices.Clone(describe(n).Renews), func(r Renewal) bool { return n.Input(r.Input) == nil })
}
