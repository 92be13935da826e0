package partition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// MaxDevices is the most devices that a plan has.
const MaxDevices = 1024

// Request is a graph to plan for. Its Constant nodes are lifted, and it has no dead nodes.
type Request struct {
	Graph *ir.Graph
	Opset int // of ONNX's own domain

	// Facts hold for any input, and say what may be cut. Sized hold at the shapes to cost at.
	Facts, Sized *ops.Facts

	// Scenarios hold at each set of shapes that the plan must fit. No two are alike, and Sized is the first.
	// nil stands for Sized alone.
	Scenarios []*ops.Facts

	// Profiled hold at the shapes that Seconds were measured at. It is nil if those are unknown.
	Profiled *ops.Facts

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

	// MaxTensor, unless it is 0, is the most bytes that a stored weight may have.
	MaxTensor int

	// Folds says that the rewrite leaves no arithmetic on sizes that are constant. Lacks, if not nil, reports whether
	// the devices lack an operator, and no cut is made that is sure to need one.
	Folds bool
	Lacks func(operator string) bool

	// Taken has the names of values that were folded away. The check would take a new value of such a name for the old.
	Taken ir.Names

	Sparse sparse.Options // of block-sparse products

	State []State // which stays on its devices between runs

	Pins []Pin
	Cuts []string // values whose readers must be on a later device than their producer

	// Layout, if not nil, is an earlier plan to apply in place of a search.
	Layout *Layout
}

// Tiles returns the graph as package tile sees it. A session does not pass state through the host, so no bound
// follows from its shapes.
func (r Request) Tiles() *tile.Graph {
	inputs := slices.DeleteFunc(r.Graph.Required(), func(v *ir.Value) bool {
		return slices.ContainsFunc(r.State, func(s State) bool { return s.Input == v })
	})
	scenarios := r.Scenarios
	if scenarios == nil {
		scenarios = []*ops.Facts{r.Sized}
	}
	return tile.NewGraph(r.Graph, r.Facts, tile.NewSizes(inputs, r.Facts, scenarios))
}

// Goal is what a plan makes least.
type Goal string

const (
	// Memory, the default, is the peak of the fullest device. Within 10% of its least, stages and traffic count.
	Memory Goal = "memory"

	// Throughput is the time of the slowest device.
	Throughput Goal = "throughput"

	// Latency is the time of one run, from inputs to outputs.
	Latency Goal = "latency"
)

// ParseGoal reads the name of a goal.
func ParseGoal(text string) (Goal, error) {
	goal := Goal(cmp.Or(strings.ToLower(strings.TrimSpace(text)), string(Memory)))
	if goal != Memory && goal != Throughput && goal != Latency {
		return "", fmt.Errorf("there is no goal %q; give %s, %s or %s", text, Memory, Throughput, Latency)
	}
	return goal, nil
}
