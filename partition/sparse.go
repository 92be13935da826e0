package partition

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// SparseProduct is a product that is computed block by block, on one device or on several.
type SparseProduct struct {
	*sparse.Product
	Layout  *sparse.Layout
	Devices []int // of the layout's units
}

// sparseProducts are those that every plan for a request rewrites. They are found once.
type sparseProducts struct {
	of       map[*ir.Node]*sparse.Product
	groups   []*Group
	declined []Declined
	packed   bool // some are BSMatMul nodes, which no other runtime has

	// standIn replaces a weight in the planner's accounts, by one as large as its present blocks.
	standIn map[*sparse.Pattern]*ir.Value
	saved   int // bytes of weights

	layouts map[layoutID]*sparse.Layout
}

type layoutID struct {
	pattern *sparse.Pattern
	shares  string
}

// sparseOpset is the first at which all the operators of the rewrite broadcast and have their present form.
const sparseOpset = 7

func findSparse(r Request, derivations *Derivations) sparseProducts {
	s := sparseProducts{of: map[*ir.Node]*sparse.Product{}, standIn: map[*sparse.Pattern]*ir.Value{}, layouts: map[layoutID]*sparse.Layout{}}
	if !r.Passes.allows(BlockSparse) {
		return s
	}
	// Across devices, attention is better cut by heads, which a product by blocks would interrupt.
	search := sparse.Search{
		Options: r.Sparse, Graph: r.Graph, Facts: r.Facts, Sized: r.Sized, WeightsOnly: r.Devices != 1 && !r.Passes.Only, Frugal: r.Devices != 1,
	}
	found, refusals := search.Find()
	for _, refusal := range refusals {
		s.declined = append(s.declined, Declined{refusal.Node, BlockSparse, refusal.Reason})
	}
	candidates := map[*ir.Node]*sparse.Product{}
	for _, p := range found {
		candidates[p.Node] = p
	}
	groupOf := map[*sparse.Pattern]*Group{}
	for _, p := range found {
		if reason := r.whyDense(p, candidates); reason != "" {
			s.declined = append(s.declined, Declined{p.Node, BlockSparse, reason})
		} else if p.Packed || !derivations.Has(p.Node) {
			if groupOf[p.Pattern] == nil {
				groupOf[p.Pattern] = s.newGroup(p)
			}
			s.of[p.Node], s.packed = p, s.packed || p.Packed
			groupOf[p.Pattern].Members = append(groupOf[p.Pattern].Members, sparseMember(p))
		}
	}
	s.countSaved(r)
	return s
}

// countSaved sets the weights that nothing reads any more against the blocks that replace them.
func (s *sparseProducts) countSaved(r Request) {
	gone := map[*ir.Value]bool{}
	for pattern, standIn := range s.standIn {
		s.saved -= standIn.Weight.Size()
		if !gone[pattern.Source] && !r.readsDense(pattern.Source, s.of) {
			gone[pattern.Source] = true
			s.saved += pattern.Weight().Size()
		}
	}
}

// sparseSteps are the equal parts of a product's blocks. Their number does not depend on the mask, so
// that a Layout suits a checkpoint that was pruned differently.
const sparseSteps = MaxDevices

func (s *sparseProducts) newGroup(p *sparse.Product) *Group {
	group := &Group{Pass: BlockSparse, Steps: sparseSteps}
	if size := p.StoredBytes(); p.Weight() != nil {
		s.standIn[p.Pattern] = &ir.Value{Name: p.Source.Name, Weight: tensor.Computed(tensor.Uint8, []int{size}, nil)}
		group.Weights = []CutWeight{{Value: s.standIn[p.Pattern]}}
	}
	if p.Count() > 1 {
		s.groups = append(s.groups, group)
	}
	return group
}

// sparseMember costs a product as one whose parts read all of an operand and make a piece of the result.
func sparseMember(p *sparse.Product) Member {
	return Member{Node: p.Node, Outer: 1, Factor: ops.Factor{
		Name: "blocks", Size: sparseSteps, In: make([]ops.Along, len(p.Node.Inputs())), Out: []ops.Along{{Axis: p.Out, Outer: 1}},
	}}
}

// whyDense says why a product stays as it is, or returns "". A BSMatMul is always lowered, since
// that is what lets other runtimes load the result.
func (r Request) whyDense(p *sparse.Product, products map[*ir.Node]*sparse.Product) string {
	switch {
	case r.Opset < sparseOpset:
		return fmt.Sprintf("computing it block by block needs opset %d", sparseOpset)
	case !p.Packed && r.MaxTensor > 0 && p.Weight() != nil && p.Weight().Size() > r.MaxTensor:
		return "its weight is to be cut for --max-tensor"
	case p.Packed || r.Passes.Only:
		return ""
	case r.Devices != 1 && r.readsDense(p.Source, products):
		return fmt.Sprintf("its weight %q would be stored twice, as something else reads all of it", p.Source.Name)
	case p.Time() < 1, r.Devices != 1 && r.Goal != Throughput && p.Weight() != nil && 2*p.StoredBytes() <= p.Weight().Size():
		return ""
	}
	return fmt.Sprintf("in blocks of %v it would take an estimated %.1f times as long; --passes %s rewrites it anyway", p.Mask.Block, p.Time(), BlockSparse)
}

// readsDense reports whether anything but the sparse operands of products needs a weight.
func (r Request) readsDense(weight *ir.Value, products map[*ir.Node]*sparse.Product) bool {
	return slices.Contains(r.Graph.Outputs, weight) || slices.ContainsFunc(weight.Uses(), func(use ir.Use) bool {
		if p := products[use.Node]; p != nil {
			return p.Kind != blocks.SparseOperand || use.Index != 1-p.Dense
		}
		return !use.Node.Is("Transpose", "Identity", "Cast") || use.Node.Graph() != r.Graph || r.readsDense(use.Node.Output(0), products)
	})
}

// reads returns what a node reads after the rewrite.
func (s *sparseProducts) reads(n *ir.Node) []*ir.Value {
	p := s.of[n]
	if p == nil || s.standIn[p.Pattern] == nil {
		return n.Reads()
	}
	isWeight := func(v *ir.Value) bool { return v == n.Input(1-p.Dense) }
	return append(slices.DeleteFunc(n.Reads(), isWeight), s.standIn[p.Pattern])
}

// timeFactor returns how many times as long a node takes after the rewrite.
func (s *sparseProducts) timeFactor(n *ir.Node) float64 {
	if p := s.of[n]; p != nil && !p.Packed {
		return p.Time()
	}
	return 1
}

// layOut says, in a plan, which device has each block of each product.
func (s *sparseProducts) layOut(ctx context.Context, g *ir.Graph, options sparse.Options, plan *Plan) error {
	sharesOf := map[*ir.Node][]Share{}
	for _, split := range plan.Splits {
		for _, m := range split.Members {
			sharesOf[m.Node] = split.Shares
		}
	}
	var jobs []func(context.Context) error
	for _, n := range g.Nodes {
		if s.of[n] == nil {
			continue
		}
		p, shares := SparseProduct{Product: s.of[n], Devices: []int{plan.Home[n].First}}, []float64{1}
		if sharesOf[n] != nil {
			p.Devices, shares = nil, nil
			for _, share := range sharesOf[n] {
				p.Devices, shares = append(p.Devices, share.Device), append(shares, float64(share.Steps))
			}
		}
		p.Layout = memo.In(s.layouts, layoutID{p.Pattern, fmt.Sprint(shares)}, func(layoutID) *sparse.Layout {
			layout := new(sparse.Layout)
			jobs = append(jobs, func(ctx context.Context) (err error) {
				if *layout, err = p.Lay(ctx, shares); err != nil {
					return fmt.Errorf("%v: %w", n, err)
				}
				return nil
			})
			return layout
		})
		plan.Sparse = append(plan.Sparse, p)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	step := options.Steps("dealing blocks", len(jobs))
	for _, job := range jobs {
		group.Go(func() error {
			defer step()
			return job(ctx)
		})
	}
	return group.Wait()
}
