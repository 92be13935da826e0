package op

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/schema"
)

// Record is the record of one operator. Its attributes, their defaults and its types are those of its
// schema, which has the same domain and name.
type Record struct {
	Domain, Name string
	Since        int  // the first opset of the domain whose form of the operator is understood
	Inputs       int  // how many leading inputs are required
	Random       bool // its results are drawn, so a node of it is never folded or duplicated

	// Draws, if not nil, tells which nodes of an operator that is not always Random are.
	Draws func(n *ir.Node) bool

	Traits  Traits
	Bounds  []string // the attributes that hold its thresholds
	Sizers  []int    // the inputs whose content decides the size of its result
	Indices []Index
	Renews  []Renewal
	Memory  Memory
	Staging Staging
	Revised []int // the opsets that changed its meaning, or withdrew it, in a way that its schema does not show

	// Bind decodes a node's attributes and opset, once, for all the rules. A node is not Known if
	// Bind neither reads nor ignores one of its attributes, unless that has its default value.
	Bind func(n Node) Rules
}

// Rules is what one node does. A rule that meets bad operands calls failf.
type Rules struct {
	// Infer sets the types of the outputs. They start with the element type of the first input
	// and no shape. The runtime sizes outputs by it too.
	Infer func(c *Inference)

	// Disputes, if not nil, reports whether ONNX's own shape inference gives an axis of the results another size than Run.
	Disputes func(c *Inference, axis int) bool

	// Run computes the outputs.
	Run func(c *Call)

	// Moves tells which inputs hold elements that run only moves about, without looking at them.
	// Such a kernel needs a byte width, not a type; strings and symbolic sizes go through it too.
	Moves func(input int) bool

	// Widens says that run sees float16 and bfloat16 inputs as float32, and that the outputs which
	// infer gives those types are rounded afterwards.
	Widens bool

	// row, if not nil, is run's own float32 loop, for an elementwise operator that chains may hold.
	Row RowLoop

	// view, if not nil, gives an output as a view of the first input, from any view of that.
	View func(c *Inference, in strided.View, output int) strided.View

	// Flops estimates the arithmetic. If nil, it is one for each element of the largest operand,
	// or none for an operator that only moves data.
	Flops func(c *Inference) float64

	// Scratch estimates what ONNX Runtime's kernel takes while it runs, beside its operands and results. If nil,
	// it is nothing. Like the next two, it sees float32 in place of float16 unless Memory.Half is set.
	Scratch Footprint

	// Blocks, if not nil, gives the sizes of the copies with the channels in blocks that the kernel reads and
	// writes in place of the first operand and result. Each is 0 where it uses the value itself. Some
	// channels make whole blocks of AVX2, and not the wide ones of AVX-512.
	Blocks func(c *Inference, wide bool) (operand, result int)

	// Kept, if not nil, estimates by how many bytes the weights grow when the kernel prepares them at load.
	Kept func(c *Inference) int

	// Most, if not nil, bounds the sizes that depend on data: it gives how many items the node can pick.
	Most func(c *Inference) ir.Dim

	// Counts, if not nil, gives by input what the integers that count a cache's entries are in a step that
	// fills the cache up. Few other values are valid.
	Counts func(c *Inference) map[int]int

	// Probes, if not nil, yields rows for the first operand that together meet each test which the attributes
	// list, from both sides. A row that is too short repeats.
	Probes iter.Seq[[]float64]

	// Factors lists the loops that may be cut. If nil, the node stays whole.
	Factors func(c *Inference) []Factor

	// Adapt fits a part to its share of a loop, where cutting the operands is not enough.
	Adapt func(p *Part)

	// Reduces gives the axes of the first input that the node reduces or normalises along, in
	// order, and whether its outputs keep them.
	Reduces func(c *Inference) (axes []int, keepDims bool)

	// Standardizes is that of an operator whose staging is Standardized.
	Standardizes Standardization
}

type opID struct{ domain, name string }

var table = map[opID]*Record{}

func Register(records ...Record) {
	for _, record := range records {
		table[opID{record.Domain, record.Name}] = &record
	}
}

// Always returns a bind for an operator with no attributes and one form.
func Always(r Rules) func(Node) Rules { return func(Node) Rules { return r } }

func FirstInput(i int) bool { return i == 0 }
func EveryInput(int) bool   { return true }

// recordOf returns the record of a node's operator at the node's opset, or nil. ONNX Runtime's tools do
// not always import its domains.
func recordOf(n *ir.Node) *Record {
	record := table[opID{n.Domain, n.Op}]
	if record == nil || n.Function != nil || n.Opset > schema.Newest(n.Domain) {
		return nil
	}
	if unimported := n.Opset == 0 && strings.HasPrefix(n.Domain, MicrosoftDomain); n.Opset < record.Since && !unimported {
		return nil
	}
	return record
}

// MeansTheSameAt reports whether a node is known to be valid at another opset of its domain, and to compute the same there.
func MeansTheSameAt(n *ir.Node, opset int) bool {
	if opset == n.Opset {
		return true
	}
	first, last := min(n.Opset, opset), max(n.Opset, opset)
	older, newer := schema.Find(n.Domain, n.Op, first), schema.Find(n.Domain, n.Op, last)
	if recordOf(n) == nil || older == nil || newer == nil || !newer.Extends(older) {
		return false
	}
	between := func(revised int) bool { return first < revised && revised <= last }
	return !slices.ContainsFunc(recordOf(n).Revised, between) && Either(opset == first, older, newer).CheckForm(n) == nil
}

// Random reports whether running the node twice may give different results. That is assumed of an
// operator that this package lacks.
func Random(n *ir.Node) bool {
	if n.Function != nil && slices.ContainsFunc(n.Function.Body.Nodes, Random) {
		return true
	}
	for g := range n.Subgraphs() {
		if slices.ContainsFunc(g.Nodes, Random) {
			return true
		}
	}
	record := recordOf(n)
	return n.Function == nil && (record == nil || record.Random || record.Draws != nil && record.Draws(n))
}

func HasSubgraph(n *ir.Node) bool {
	for range n.Subgraphs() {
		return true
	}
	return false
}

// MicrosoftDomain is that of ONNX Runtime's own operators.
const MicrosoftDomain = "com.microsoft"

// Records returns all records, by domain and then by name.
func Records() []*Record {
	return slices.SortedFunc(maps.Values(table), func(a, b *Record) int { return cmp.Or(cmp.Compare(a.Domain, b.Domain), cmp.Compare(a.Name, b.Name)) })
}
