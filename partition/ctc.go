package partition

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/ctc"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

const (
	// loweringOpset brought GatherElements, ScatterElements, Range, and TopK's rule for ties.
	loweringOpset = 11

	// slicingOpset lets Slice take bounds that the graph computes.
	slicingOpset = 10
)

// Decoder says how a CTC beam search of the source is carried out.
type Decoder struct {
	Node *ir.Node

	// Lowered says that a Loop of standard operators replaces it, or each of its parts.
	Lowered bool

	// Search lays the largest part out over its device, at the shapes costed at.
	Search SearchPlan
}

// SearchPlan spreads a beam search over the units of a device.
type SearchPlan = ctc.Plan

// decoderGroups returns a group for each decoder whose batch can be cut. Its steps are equal
// fractions of the batch, whatever size that has when the model runs.
func decoderGroups(r Request, derivations *Derivations) (groups []*Group, declined []Declined) {
	for _, n := range r.Graph.Nodes {
		if !ops.IsDecoder(n) || derivations.Has(n) || !r.Passes.allows(SplitCTC) {
			continue
		}
		steps, fixed := fixedBatch(r.Facts, n)
		if !fixed {
			costed, _ := program.SearchOf(r.Sized, n)
			steps = costed.Batch
			if r.Passes.Only {
				steps = max(steps, r.Devices)
			}
		}
		switch {
		case fixed && steps < 2 && r.Passes.Only:
			declined = append(declined, Declined{n, SplitCTC, fmt.Sprintf("its batch is fixed at %d, and time cannot be cut", steps)})
		case steps < 2:
		case !fixed && r.Opset < slicingOpset:
			declined = append(declined, Declined{n, SplitCTC, fmt.Sprintf("cutting a symbolic batch needs opset %d", slicingOpset)})
		default:
			batch := ops.Factor{
				Name: "batch", Size: steps, In: []ops.Along{{Axis: 1, Outer: 1}, {Outer: 1}},
				Out: slices.Repeat([]ops.Along{{Outer: 1}}, len(n.Outputs())),
			}
			groups = append(groups, &Group{Pass: SplitCTC, Members: []Member{{Node: n, Factor: batch, Outer: 1}}, Steps: steps})
		}
	}
	return groups, declined
}

// fixedBatch returns the batch size of a decoder, if both its inputs have it as a constant.
func fixedBatch(facts *ops.Facts, n *ir.Node) (size int, fixed bool) {
	logProbs, lengths := facts.Of(n.Input(0)).Shape, facts.Of(n.Input(1)).Shape
	if logProbs == nil || lengths == nil || logProbs[1] != lengths[0] {
		return 0, false
	}
	return lengths[0].Int()
}

// ipuDecoderCycles returns the cycles that an IPU takes for a decoder.
func ipuDecoderCycles(tiles int, sized *ops.Facts, n *ir.Node) (cycles float64) {
	problem, steps := program.SearchOf(sized, n)
	if plan, err := ctc.NewPlan(problem, tiles, nil); err == nil {
		cycles = plan.Cycles(steps, target.Tile.SyncCycles)
	}
	return cycles
}

// decoders plans each decoder, given the splits of a plan. Lowering serves no goal, but is what lets
// other runtimes load the result, so it is done unless the passes leave it out.
func (r Request) decoders(splits []Split) (decoders []Decoder, declined []Declined, err error) {
	for n := range r.Graph.ReachedNodes() {
		if !ops.IsDecoder(n) {
			continue
		}
		if n.Graph() != r.Graph {
			declined = append(declined, r.declineNested(n)...)
			continue
		}
		d := Decoder{Node: n, Lowered: r.Passes.allows(LowerCTC)}
		if d.Lowered && r.Opset < loweringOpset {
			reason := fmt.Sprintf("lowering it to standard operators needs opset %d, and the model has opset %d", loweringOpset, r.Opset)
			if r.Passes.Only || r.MustLower {
				return nil, nil, fmt.Errorf("%v: %s; export the model at a newer opset, or name passes without %s", n, reason, LowerCTC)
			}
			d.Lowered, declined = false, append(declined, Declined{n, LowerCTC, reason})
		}
		if d.Search, err = ctc.NewPlan(largestPart(r.Sized, n, splits), max(r.Target.Tiles, 1), r.SortGroups); err != nil {
			return nil, nil, fmt.Errorf("%v: %w", n, err)
		}
		decoders = append(decoders, d)
	}
	return decoders, declined, nil
}

func (r Request) declineNested(decoder *ir.Node) (declined []Declined) {
	for _, pass := range []Pass{LowerCTC, SplitCTC} {
		if r.Passes.allows(pass) {
			declined = append(declined, Declined{decoder, pass, "it lies inside a subgraph or a function, which is copied as it is"})
		}
	}
	return declined
}

// largestPart sizes the largest part of a decoder, which is all of it unless it is among the splits.
func largestPart(sized *ops.Facts, decoder *ir.Node, splits []Split) ctc.Problem {
	problem, _ := program.SearchOf(sized, decoder)
	for _, split := range splits {
		if split.Members[0].Node == decoder {
			largest := slices.MaxFunc(split.Shares, func(a, b Share) int { return cmp.Compare(a.Steps, b.Steps) })
			problem.Batch = integer.CeilDiv(problem.Batch*largest.Steps, split.Steps)
		}
	}
	return problem
}
