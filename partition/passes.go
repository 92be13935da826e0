package partition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Pass names a rewrite.
type Pass string

// The passes.
const (
	SplitGather   Pass = "split-gather"
	SplitMatMul   Pass = "split-matmul"
	SplitConv     Pass = "split-conv"
	SplitExperts  Pass = "split-experts"
	SplitBatch    Pass = "split-batch"
	SplitSequence Pass = "split-sequence"
	SplitSpace    Pass = "split-space"
	BlockSparse   Pass = "block-sparse"
	SplitReduce   Pass = "split-reduce"
	SplitCTC      Pass = "split-ctc"
	LowerCTC      Pass = "lower-ctc"
)

var allPasses = []Pass{SplitGather, SplitMatMul, SplitConv, SplitExperts, SplitBatch, SplitSequence, SplitSpace, BlockSparse, SplitReduce, SplitCTC, LowerCTC}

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

// allows reports whether a plan may use the pass.
func (p Passes) allows(pass Pass) bool { return !p.Only || slices.Contains(p.Named, pass) }

func (p Passes) names(pass Pass) bool { return slices.Contains(p.Named, pass) }

// cuts reports whether a plan may cut any operator.
func (p Passes) cuts() bool {
	return !p.Only || slices.ContainsFunc(p.Named, func(pass Pass) bool { return pass != LowerCTC })
}

// tiles reports whether a plan may cut activations.
func (p Passes) tiles() bool {
	return p.allows(SplitBatch) || p.allows(SplitSequence) || p.allows(SplitSpace)
}

// passOf returns the pass that splits a node's operator, or "".
func passOf(n *ir.Node) Pass {
	switch {
	case ops.Has(n, ops.Lookup):
		return SplitGather
	case ops.Has(n, ops.Product):
		return SplitMatMul
	case ops.Has(n, ops.Convolution):
		return SplitConv
	case ops.Has(n, ops.Reduction):
		return SplitReduce
	case ops.IsDecoder(n):
		return SplitCTC
	}
	return ""
}
