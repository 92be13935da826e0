// Package partition decides which operators to split, how far, and where every piece goes. It
// changes no graph: package transform carries out the Plan.
package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/reduction"
)

// Request is a graph to plan for. Its Constant nodes are lifted, and it has no dead nodes.
type Request struct {
	Graph *ir.Graph

	// Facts hold for any input, and say what may be cut. Sized hold at the shapes to cost at.
	Facts, Sized *ops.Facts

	Devices int
	Passes  Passes
}

// Plan says what runs where.
type Plan struct {
	Devices int

	// Home is the device of each node that stays whole. A node that has none, and is in no split, is
	// computed anew on each device that reads it.
	Home map[*ir.Node]int

	Splits   []Split
	Declined []Declined

	// Links is what combining partial results across devices is costed with.
	Links reduction.Machine
}

// Split deals the steps of a strand to devices.
type Split struct {
	*Strand
	Shares []Share // in the order of the steps, and adding up to all of them
}

// Share is a run of a strand's steps on one device.
type Share struct{ Device, Steps int }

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
	SplitReduce Pass = "split-reduce"
)

var allPasses = []Pass{SplitGather, SplitMatMul, SplitConv, SplitReduce}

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

// Allows reports whether a plan may use the pass.
func (p Passes) Allows(pass Pass) bool { return !p.Only || slices.Contains(p.Named, pass) }

// Decide makes a plan.
func Decide(_ context.Context, r Request) (*Plan, error) {
	plan := &Plan{Devices: r.Devices, Home: map[*ir.Node]int{}, Links: reduction.Machine{VectorBytes: 8 * 1472, ExchangeBytes: 241, SyncCycles: 2650}}
	views := FindViews(r.Graph, r.Facts)
	strands, declined := Strands(r, views)
	plan.Declined = declined
	split := map[*ir.Node]bool{}
	for _, s := range strands {
		parts := min(r.Devices, s.Steps)
		shares := make([]Share, parts)
		for i := range shares {
			shares[i] = Share{i, s.Steps*(i+1)/parts - s.Steps*i/parts}
		}
		plan.Splits = append(plan.Splits, Split{s, shares})
		for _, m := range s.Members {
			split[m.Node] = true
		}
	}
	for _, n := range r.Graph.Nodes {
		if !split[n] && !views.Has(n) {
			plan.Home[n] = 0
		}
	}
	return plan, nil
}
