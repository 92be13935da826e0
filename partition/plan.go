// Package partition decides which operators to split, how far, and where every piece goes. It
// changes no graph: package transform carries out the Plan.
package partition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/reduction"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// Request is a graph to plan for. Its Constant nodes are lifted, and it has no dead nodes.
type Request struct {
	Graph *ir.Graph
	Opset int // of ONNX's own domain

	// Facts hold for any input, and say what may be cut. Sized hold at the shapes to cost at.
	Facts, Sized *ops.Facts

	// Devices is how many there are. Zero means the fewest that the target's memory allows, or
	// without a limit as many as the pins and cuts call for.
	Devices int
	Passes  Passes
	Goal    Goal

	// Target is the kind of device. The zero value stands for target.Default.
	Target target.Target

	// Seconds are measured times that replace the target's estimates, by the name of each node's
	// first output. A node that is not among them takes none.
	Seconds map[string]float64

	// SortGroups, if given, is the number of groups in each stage of a CTC decoder's sort.
	// MustLower makes it an error, under automatic passes too, if the opset is too old to lower one.
	SortGroups []int
	MustLower  bool

	Sparse sparse.Options

	Pins []Pin
	Cuts []string // values whose readers must be on a later device than their producer

	// Layout, if not nil, is an earlier plan to apply in place of a search.
	Layout *Layout

	// Measure carries a plan out and returns its Account. With it, the planner corrects its estimates
	// and returns no plan that exceeds a device's memory.
	Measure func(*Plan) (Usage, error)

	strandsAt *ops.Facts // the shapes to choose strands at, if not Sized
	products  sparseProducts
	cuts      []*ir.Value // that Cuts names
}

// Goal is what a plan makes least.
type Goal string

const (
	// Memory, the default, is the peak of the fullest device. Within 5% of its least, traffic counts.
	Memory Goal = "memory"

	// Throughput is the time of the slowest device.
	Throughput Goal = "throughput"
)

// ParseGoal reads the name of a goal.
func ParseGoal(text string) (Goal, error) {
	goal := Goal(cmp.Or(strings.ToLower(strings.TrimSpace(text)), string(Memory)))
	if goal != Memory && goal != Throughput {
		return "", fmt.Errorf("there is no goal %q; give %s or %s", text, Memory, Throughput)
	}
	return goal, nil
}

// Plan says what runs where.
type Plan struct {
	Devices int

	// Home is the device of each node that stays whole. A node that has none, and is in no split, is
	// computed anew on each device that reads it.
	Home map[*ir.Node]int

	Splits   []Split
	Sparse   []SparseProduct
	Decoders []Decoder
	Declined []Declined

	// Links is what combining partial results across devices is costed with.
	Links reduction.Machine

	// Usage is what Request.Measure gave. Without that, it has only estimates of the peaks.
	Usage
	Seconds []float64 // by device, estimated

	Quality Quality

	// WeightsOnly says that activations had no part in the search, as an output outweighs the weights.
	WeightsOnly bool
}

// Quality says how close a plan is to the best: in bytes for Memory, in seconds for Throughput.
type Quality struct {
	Goal  Goal    `json:"goal"`
	Value float64 `json:"value"`
	Bound float64 `json:"bound"` // no plan with these passes and this many devices has less
	Gap   float64 `json:"gap"`   // the share of Value that lies above Bound
}

// Split deals the steps of a strand to devices.
type Split struct {
	*Strand
	Shares []Share // in the order of the steps, and adding up to all of them
}

// Share is a run of a strand's steps on one device.
type Share struct {
	Device int `json:"device"`
	Steps  int `json:"steps"`
}

// Declined is an operator that a pass is for, and why it stays whole.
type Declined struct {
	Node   *ir.Node
	Pass   Pass
	Reason string
}

// Pass names a rewrite.
type Pass string

// The passes.
const (
	SplitGather Pass = "split-gather"
	SplitMatMul Pass = "split-matmul"
	SplitConv   Pass = "split-conv"
	BlockSparse Pass = "block-sparse"
	SplitReduce Pass = "split-reduce"
	SplitCTC    Pass = "split-ctc"
	LowerCTC    Pass = "lower-ctc"
)

var allPasses = []Pass{SplitGather, SplitMatMul, SplitConv, BlockSparse, SplitReduce, SplitCTC, LowerCTC}

// Passes says which rewrites a plan uses. The zero value lets the planner apply those that serve
// its goal.
type Passes struct {
	// Only applies those in Named to every operator that they match, and no others.
	Only  bool
	Named []Pass
}

// ParsePasses reads "auto", "none", or names with commas between them.
func ParsePasses(text string) (Passes, error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "", "auto":
		return Passes{}, nil
	case "none":
		return Passes{Only: true}, nil
	}
	passes := Passes{Only: true}
	for _, name := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		if !slices.Contains(allPasses, Pass(name)) {
			return Passes{}, fmt.Errorf("there is no pass %q; give auto, none, or some of %v", name, allPasses)
		}
		passes.Named = append(passes.Named, Pass(name))
	}
	return passes, nil
}

// String returns what ParsePasses reads.
func (p Passes) String() string {
	if !p.Only {
		return "auto"
	}
	names := make([]string, len(p.Named))
	for i, pass := range p.Named {
		names[i] = string(pass)
	}
	return cmp.Or(strings.Join(names, ","), "none")
}

// Allows reports whether a plan may use the pass.
func (p Passes) Allows(pass Pass) bool { return !p.Only || slices.Contains(p.Named, pass) }
