package compare

import (
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Verdict is the answer to whether two graphs compute the same.
type Verdict string

// The verdicts. Undecided means that neither of the others could be shown.
const (
	Equal     Verdict = "equal"
	Different Verdict = "different"
	Undecided Verdict = "undecided"
)

// Basis is what a verdict rests on.
type Basis string

// The bases of a verdict.
const (
	Proof Basis = "proof" // every change is proved over the reals, for all inputs and sizes
	Test  Basis = "test"  // a search over all valid inputs for a difference beyond rounding
	Data  Basis = "data"  // the outputs on the input sets, held against the caller's limits
)

// NoNoise is the SQNR of equal values, in dB. Its negative is that of values that cannot be compared.
const NoNoise = elements.NoNoise

// Report is a verdict with its evidence. The same graphs and options give the same report, and all
// its numbers are finite.
type Report struct {
	Verdict Verdict `json:"verdict"`
	Summary string  `json:"summary"` // one line that gives the reason, without the verdict
	Basis   Basis   `json:"basis"`

	// Generated says that a gate made its own inputs. Unreached lists the changes that its inputs did not get to.
	Generated bool     `json:"generated_inputs,omitempty"`
	Unreached []string `json:"unreached,omitempty"`

	// LeftOut lists the valid inputs that a verdict of Equal does not cover, unless it is a gate's or a split's.
	LeftOut []string `json:"left_out,omitempty"`

	InputSets    int `json:"input_sets"`    // on which the first graph ran from end to end
	SameNodes    int `json:"same_nodes"`    // of the second graph, that have a twin in the first
	ChangedNodes int `json:"changed_nodes"` // the rest of them
	Regions      int `json:"regions"`       // the groups of changed nodes, each checked on its own

	// Rounding is set if the graphs differ by rounding somewhere.
	Rounding *Rounding `json:"rounding,omitempty"`

	// Divergence is the first place where the graphs part, if one was found. In a gate it is the
	// first of Layers.
	Divergence *Divergence `json:"divergence,omitempty"`

	// Witness is the input on which they part, unless that is an ordinary one or one of the caller's.
	Witness *Witness `json:"witness,omitempty"`

	// Outputs has the figures of running both graphs from end to end, over all input sets.
	// The check of a split needs no such run.
	Outputs []Output `json:"outputs,omitempty"`

	// Layers has the changed nodes, the one with the largest error of its own first. They were measured
	// on RankedOn of the input sets.
	Layers   []Layer `json:"layers,omitempty"`
	RankedOn int     `json:"ranked_on,omitempty"`

	// Sets has the figures of each input set, if Options.Trace asks for that.
	Sets []SetFigures `json:"sets,omitempty"`

	// Trace follows the error through the second graph, if Options.Trace asks for that.
	Trace []Point `json:"trace,omitempty"`

	MissingOperators []string `json:"missing_operators,omitempty"`
	Notes            []string `json:"notes,omitempty"`
}

// Witness is an input in words.
type Witness struct {
	Input     string `json:"input"`                 // such as "with left padding, at padded positions only"
	LeftOutBy string `json:"left_out_by,omitempty"` // the flags that keep the search from it, if any can
}

func (w Witness) String() string {
	if w.LeftOutBy == "" {
		return w.Input
	}
	return w.Input + ", which " + w.LeftOutBy + " leaves out"
}

// Layer is a node of the first graph that the second computes otherwise. Its figures are SQNRs in dB.
type Layer struct {
	Node     string `json:"node"`
	Op       string `json:"op"`
	Position int    `json:"position"` // in the first graph

	SQNR      float64 `json:"sqnr_db"`           // of its result, on the operands that the first graph computed
	Inherited float64 `json:"inherited_sqnr_db"` // of its worst operand, as the second graph computes that
	Total     float64 `json:"total_sqnr_db"`     // of its result, as the second graph computes that
}

// SetFigures are the least over the outputs on one input set.
type SetFigures struct {
	Name   string  `json:"name"`
	Pass   bool    `json:"pass"`
	Cosine float64 `json:"cosine"`
	SQNR   float64 `json:"sqnr_db"`
}

// Rounding describes the differences that lie within their allowance.
type Rounding struct {
	StartsAt Node    `json:"starts_at"`
	Largest  float64 `json:"largest"` // error of a region, as a share of its result's largest magnitude
}

// Node names a node.
type Node struct {
	Name string `json:"name"`
	Op   string `json:"op"`
}

// Divergence is a place where the graphs differ in themselves, and not by what they inherit.
type Divergence struct {
	A      *Node    `json:"a,omitempty"`
	B      *Node    `json:"b,omitempty"`
	Causes []string `json:"causes,omitempty"` // the operator, attributes or weights that differ

	// Value is the result, by its name in the first graph, that differs when both sides read the same
	// operands, and Figures say by how much. They are empty if only the graphs' text shows a difference.
	Value   string   `json:"value,omitempty"`
	Figures *Figures `json:"figures,omitempty"`

	// Generated says that those operands were made up for the region, not computed by the first graph.
	Generated bool `json:"generated_operands,omitempty"`

	Others int    `json:"others"` // how many other results also differ in themselves
	Repro  *Repro `json:"-"`
}

// Output has the figures of one output over all input sets: the sum of each count, the largest error, and
// the least cosine and SQNR. Its type, mismatch and worst element are those of WorstSet.
type Output struct {
	Name     string `json:"name"`
	Pass     bool   `json:"pass"`
	WorstSet string `json:"worst_set"`
	Figures
}

// Figures measure how far a value b is from a value a. The errors cover the places where both are
// finite.
type Figures struct {
	Type     string `json:"type"`
	Mismatch string `json:"mismatch,omitempty"` // of type or shape, or the failure of the second graph

	Elements  int `json:"elements"`
	Differing int `json:"differing"`  // in their bits
	NonFinite int `json:"non_finite"` // places where a NaN or an infinity is not matched

	Scale  float64 `json:"scale"`   // the largest |a|
	MaxAbs float64 `json:"max_abs"` // the largest |a-b|
	MaxRel float64 `json:"max_rel"` // the largest |a-b|/|a| where a is not 0
	ULPs   float64 `json:"ulps"`    // the largest |a-b| in steps of the element type
	Cosine float64 `json:"cosine"`
	SQNR   float64 `json:"sqnr_db"` // 10 log10 of the sum of a² over that of (a-b)²

	// Top1 is the share of the Rows along the last axis whose largest element both have in one place. Of
	// labels, which are not floats, each element is a row, and must be the same.
	Top1 float64 `json:"top1"`
	Rows int     `json:"rows"`

	// TopK is the share of the K largest elements along the last axis that both agree on.
	TopK float64 `json:"top_k"`
	K    int     `json:"k"`

	// Passes is a tolerance that b would meet, if there is one.
	Passes *Tolerance `json:"passes,omitempty"`
	Worst  *Element   `json:"worst,omitempty"`
}

// Element is one place in two tensors. The values are text, as they may be NaN or strings.
type Element struct {
	Index []int  `json:"index"`
	A     string `json:"a"`
	B     string `json:"b"`
}

// Tolerance accepts b where |a-b| <= Abs + Rel*|a|, as NumPy's allclose does.
type Tolerance struct {
	Rel float64 `json:"rtol"`
	Abs float64 `json:"atol"`
}

// Feed is one set of inputs, by name.
type Feed = map[string]tensor.Value
