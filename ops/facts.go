package ops

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/infer"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

type (
	// Fact is what inference knows of a value.
	Fact = op.Fact

	// Facts is what inference found out about the values of a graph and its subgraphs. It also
	// answers questions about their nodes: their cost, and the loops that may be cut.
	Facts = infer.Facts

	// Mismatch is a node that refuses its operands because two sizes differ.
	Mismatch = infer.Mismatch

	// Factor is one loop of an operator, seen as a loop nest.
	Factor = op.Factor

	// Along says how a loop runs along a tensor.
	Along = op.Along

	// Combine is a way to make a result from partial ones.
	Combine = op.Combine

	// Part is one piece of a node that is being cut along a factor.
	Part = op.Part

	// Tile is what a Part that is one knows of its first result.
	Tile = op.Tile

	// Window says how a loop over the positions of a result slides over the first input.
	Window = op.Window

	// Standardization describes a normalization by the mean and the deviation.
	Standardization = op.Standardization
)

// The ways to make a result from its parts.
const (
	Independent = op.Independent // each part makes its own piece
	Sum         = op.Sum         // the parts are added
	Select      = op.Select      // each looked-up row comes from the part that owns it
	Reduce      = op.Reduce      // the parts need each other's statistics
)

// Infer works out the types of g's values. Inputs have their declared types, unless given has
// them by name. Where an operator is not Known, its outputs are believed as declared.
func Infer(g *ir.Graph, given map[string]Fact) (*Facts, error) { return infer.Infer(g, given) }

// InferAgreed is Infer, but leaves open each size that ONNX's own shape inference gets wrong. Its facts are those that a
// file may state, in a declaration or in a constant: the checker and ONNX Runtime refuse one that contradicts that inference.
func InferAgreed(g *ir.Graph, given map[string]Fact) (*Facts, error) {
	return infer.InferAgreed(g, given)
}

// Counts returns facts with content for the inputs of g that an operator reads as the length of a cache, so
// that they suit the given shapes. It leaves out those whose content is given.
func Counts(g *ir.Graph, given map[string]Fact) map[string]Fact { return infer.Counts(g, given) }

// CheckTypes returns an error for the first value of g whose type an opset forbids where it is used.
// Infer returns that too.
func CheckTypes(g *ir.Graph) error { return infer.CheckTypes(g) }

// Deduce declares the element types and ranks that inference loses at an operator that is not Known,
// where they follow from what comes after it.
func Deduce(g *ir.Graph) { infer.Deduce(g) }

// FactOf returns what there is to know of a computed value.
func FactOf(value tensor.Value) Fact { return op.FactOf(value) }

// FactOfSizes returns what is known of a list of int64 that holds some sizes.
func FactOfSizes(sizes []ir.Dim) Fact {
	fact := Fact{Type: ir.TensorType(tensor.Int64, ir.Const(len(sizes)))}
	fact.SetDims(sizes)
	return fact
}
