package program

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/ctc"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Footprint is what a step takes beside its operands and results.
type Footprint struct {
	ops.Memory

	// Static says that its results are known before any run, whatever it reads: a Shape of a fixed shape.
	Static bool

	// Rescaled says that the node after it is folded into its weights, which gives it a copy of its own.
	Rescaled bool

	// BecomesGemm says that it is a product that is fused with the Add after it.
	BecomesGemm bool

	// These are as in ops.Demand.
	Widened, ReadsBlocks, WritesBlocks, NarrowOnly bool

	// Halvings, if not nil, says that a window keeps the height and the width, or with a 1 halves them.
	Halvings *[2]int

	Weights int // inside it
	Folded  int // the copies that the graphs inside it make at load
	Kept    int // by how much the weights that it reads grow at load

	// Scratch is held while it runs. The first amount follows the first operand, and the second the first result.
	Scratch [2]Amount

	// MoreNodes is the most ONNX nodes that it becomes, beyond one.
	MoreNodes int
}

// Footprint returns that of a node of the graph.
func (z *Sizes) Footprint(n *ir.Node) Footprint { return z.footprints[n] }

func (z *Sizes) footprint(n *ir.Node) Footprint {
	f := Footprint{Memory: ops.MemoryOf(n), Weights: InnerWeights(n), Rescaled: isRescaled(n), BecomesGemm: z.becomesGemm(n)}
	f.Static = n.Is("Shape") && z.facts.Of(n.Input(0)).Shape.Count().IsConst()
	for i, scenario := range z.scenarios {
		set := func(a *Amount, bytes int) {
			if bytes > 0 && *a == nil {
				*a = make(Amount, len(z.scenarios))
			}
			if bytes > 0 {
				(*a)[i] = bytes
			}
		}
		demand := scenario.Demand(n, z.target.WidensHalf)
		if ops.IsDecoder(n) {
			problem, steps := SearchOf(scenario, n)
			demand.Scratch[0] = problem.WorkingBytes(steps)
		}
		inner, folded, nodes := z.inside(scenario, n)
		f.Widened, f.Kept, f.Folded, f.MoreNodes = demand.Widened, max(f.Kept, demand.Kept), max(f.Folded, folded), max(f.MoreNodes, nodes)
		set(&f.Scratch[0], demand.Scratch[0])
		set(&f.Scratch[1], demand.Scratch[1]+inner+z.turnBuffers(n, i))
		f.ReadsBlocks, f.WritesBlocks = f.ReadsBlocks || demand.Blocks[0] > 0, f.WritesBlocks || demand.Blocks[1] > 0
		f.NarrowOnly = f.NarrowOnly || demand.NarrowOnly
	}
	if f.WritesBlocks {
		f.Halvings = z.halvings(n)
	}
	return f
}

func (z *Sizes) halvings(n *ir.Node) *[2]int {
	kernel := ir.AttrOr[[]int](n, "kernel_shape", nil)
	if filter, ok := z.facts.Of(n.Input(1)).Shape.Ints(); ok && len(filter) == 4 {
		kernel = filter[2:]
	}
	pads, strides := ir.AttrOr(n, "pads", make([]int, 4)), ir.AttrOr(n, "strides", []int{1, 1})
	if len(kernel) != 2 || len(pads) != 4 || len(strides) != 2 || ir.AttrOr(n, "auto_pad", "NOTSET") != "NOTSET" ||
		!slices.Equal(ir.AttrOr(n, "dilations", []int{1, 1}), []int{1, 1}) || slices.Max(strides) > 2 ||
		pads[0]+pads[2]+1 != kernel[0] || pads[1]+pads[3]+1 != kernel[1] {
		return nil
	}
	return &[2]int{strides[0] - 1, strides[1] - 1}
}

// OfPart returns the footprint of a part that has so many of all the steps of a loop. weights are those of
// the whole node that the loop runs along.
func (f Footprint) OfPart(factor ops.Factor, steps, all, weights int) Footprint {
	padded, whole := steps, all
	if f.WritesBlocks { // each part pads its own channels
		padded, whole = integer.RoundUp(factor.Size/all*steps, channelBlock), integer.RoundUp(factor.Size, channelBlock)
	}
	for side, along := range [2][]ops.Along{factor.In, factor.Out} {
		if along[0].Cuts() {
			f.Scratch[side] = f.shrunk(side, func(int) float64 { return float64(steps) / float64(all) })
		}
	}
	if f.Kept > 0 || f.WritesBlocks {
		f.Kept = max(Amount{weights + f.Kept}.Scaled(padded, whole)[0]-weights/all*steps, 0)
	}
	return f
}

// OfTile returns the footprint of a node that makes a tile of its first result.
func (f Footprint) OfTile(tile, whole *Extent) Footprint {
	for side := range f.Scratch {
		f.Scratch[side] = f.shrunk(side, func(scenario int) float64 {
			return float64(tile.Bytes[scenario]) / float64(max(whole.Bytes[scenario], 1))
		})
	}
	return f
}

// shrunk returns one amount of the scratch for a share of the work. Any workspace is in the second.
func (f Footprint) shrunk(side int, share func(scenario int) float64) Amount {
	scratch := slices.Clone(f.Scratch[side])
	for i, bytes := range scratch {
		fixed := min(bytes, side*f.Workspace)
		scratch[i] = fixed + int(math.Ceil(float64(bytes-fixed)*share(i)))
	}
	return scratch
}

// replacesWeights reports whether the weights that a step reads are copied at load, and then let go.
func (f *Footprint) replacesWeights() bool {
	return f.Packs || f.Rescaled || f.Kept > 0 || f.WritesBlocks
}

// Compound returns the footprint of a step that becomes several nodes, with the values between them.
func Compound(nodes int, between Amount) Footprint {
	return Footprint{Memory: ops.Memory{Unfolded: true}, Scratch: [2]Amount{between}, MoreNodes: nodes - 1}
}

// Bodies calls visit with each graph that runs inside a node, and the facts that hold in it.
func Bodies(facts *ops.Facts, n *ir.Node, visit func(*ir.Graph, *ops.Facts)) {
	for g := range n.Subgraphs() {
		visit(g, facts)
	}
	if n.Function == nil {
		return
	}
	body, given := n.Instantiate(), map[string]ops.Fact{}
	for i, parameter := range body.Inputs {
		given[parameter.Name] = facts.Of(n.Input(i))
	}
	if inner, err := ops.Infer(body, given); err == nil {
		visit(body, inner)
	}
}

// inside returns the most that the graphs inside a node hold at once, beside their weights and what the node
// reads; the copies that they make at load; and how many nodes they have.
func (z *Sizes) inside(facts *ops.Facts, n *ir.Node) (peak, folded, nodes int) {
	Bodies(facts, n, func(g *ir.Graph, facts *ops.Facts) {
		p := OfGraph(g, NewSizes(g, facts, []*ops.Facts{facts}, z.target), 1, func(*Step) {})
		p.Stages = []Stage{{Steps: p.Steps}}
		t := p.newTimeline()
		t.borrowed = func(b *Buffer) bool { return g.Owner() == nil || b.Value.Graph() != g }
		d := t.follow(0)
		if folded, nodes = folded+d.folded, nodes+d.nodes; !facts.Skips(g) {
			peak = max(peak, d.peaks()[0])
		}
	})
	return peak, folded, nodes
}

// turnBuffers returns what a Loop or a Scan holds for its turns, beside one turn of its body.
func (z *Sizes) turnBuffers(n *ir.Node, scenario int) (bytes int) {
	body, _ := n.Attr("body").(*ir.Graph)
	if body == nil {
		return 0
	}
	size := func(v *ir.Value) int {
		if v == nil {
			return 0
		}
		return z.Of(v).Bytes[scenario]
	}
	// A Scan transposes what it scans along any axis but the first.
	for attribute, values := range map[string][]*ir.Value{"scan_input_axes": n.Inputs(), "scan_output_axes": n.Outputs()} {
		axes := ir.AttrOr[[]int](n, attribute, nil)
		for i, axis := range axes {
			if at := len(values) - len(axes) + i; axis != 0 && at >= 0 {
				bytes += size(values[at])
			}
		}
	}
	for i, v := range n.Outputs() {
		switch carried := i < len(n.Inputs())-2; {
		case !n.Is("Loop") || i+1 >= len(body.Outputs):
		case !carried: // the turns' results are kept, and then joined
			bytes += size(v)
		case z.facts.Of(v).Kind == ir.Tensor && !z.scenarios[scenario].Of(body.Outputs[i+1]).Shape.Count().IsConst():
			bytes += 2 * size(v) // it grows, so the last turn reads and writes about as much as the result
		}
	}
	return bytes
}

// isRescaled reports whether ONNX Runtime folds the node after a convolution or a product into its weights.
func isRescaled(n *ir.Node) bool {
	if !ops.Has(n, ops.Convolution|ops.Product) || n.Output(0) == nil || len(n.Output(0).Uses()) != 1 {
		return false
	}
	use := n.Output(0).Uses()[0]
	next := use.Node
	scales := next.Is("BatchNormalization") || next.Is("Mul") && ops.Has(n, ops.Convolution)
	return scales && use.Index == 0 && next.Input(1).Constant() != nil
}

// SearchOf sizes a CTC decoder. A size that is still open counts as the least that is of use.
func SearchOf(sized *ops.Facts, n *ir.Node) (problem ctc.Problem, steps int) {
	d, shape := ops.DecoderOf(n), sized.Of(n.Input(0)).Shape
	if shape == nil {
		shape = ir.UnknownShape(3)
	}
	return ctc.Problem{Batch: Elements(shape[1:2]), Classes: max(Elements(shape[2:]), d.Blank+1), Width: d.BeamWidth}, Elements(shape[:1])
}

// TotalWeights returns the bytes of all the constants in a graph.
func TotalWeights(g *ir.Graph) (bytes int) {
	for w := range g.Weights() {
		bytes += w.Size()
	}
	return bytes
}

// InnerWeights returns the bytes of the constants in a node's attributes, subgraphs and functions.
func InnerWeights(n *ir.Node) (bytes int) {
	holdsAny := func(a ir.Attr) bool { return len(a.Tensors())+len(a.Graphs()) > 0 }
	if n.Function == nil && !slices.ContainsFunc(n.Attrs, holdsAny) {
		return 0
	}
	for w := range n.Weights() {
		bytes += w.Size()
	}
	for _, f := range n.CalledFunctions() {
		bytes += TotalWeights(f.Body)
	}
	return bytes
}
