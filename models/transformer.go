package models

import (
	"fmt"
	"math"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// decoder holds the sizes of a transformer.
type decoder struct {
	*network
	width, heads int
}

func transformer(n *network) {
	const vocabulary, context = 2000, 512
	d, sequence := decoder{network: n, width: 128, heads: 8}, ir.Symbol("sequence")
	ids := n.input("input_ids", tensor.Int64, batch, sequence)
	mask := n.input("attention_mask", tensor.Int64, batch, sequence)

	tokens, table := n.embed("tokens", ids, vocabulary, d.width)
	n.Scope = "positions"
	positions := n.Op("Range", n.int(0), n.size(ids, 1), n.int(1))
	places, _ := n.embed("positions", positions, context, d.width)
	x := n.Op("Add", tokens, places)

	penalty := d.causalMask(positions, mask)
	// Exports have both forms, and they split differently.
	for i, project := range []projection{d.fusedProjection, d.separateProjections, d.separateProjections} {
		scope := fmt.Sprintf("layer%d", i)
		x = n.Op("Add", x, d.attention(scope+".attention", d.layerNorm(scope+".norm1", x, d.width), penalty, project))
		x = n.Op("Add", x, d.feedForward(scope+".mlp", d.layerNorm(scope+".norm2", x, d.width)))
	}
	x = d.layerNorm("norm", x, d.width)
	n.Scope = "head"
	n.output("logits", n.Op("MatMul", x, n.Transpose(table, 1, 0)), batch, sequence, ir.Const(vocabulary))
}

// causalMask returns what is added to the scores, so that a token sees neither padding nor those
// after it.
func (d decoder) causalMask(positions, mask *ir.Value) *ir.Value {
	d.Scope = "mask"
	earlier := d.Op("LessOrEqual", positions, d.Unsqueeze(positions, 1))
	visible := d.Op("And", earlier, d.Cast(d.Unsqueeze(mask, 1, 2), tensor.Bool))
	return d.Op("Where", visible, d.float(0), d.float(-math.MaxFloat32))
}

// projection computes the queries, keys and values of x.
type projection func(scope string, x *ir.Value) []*ir.Value

func (d decoder) fusedProjection(scope string, x *ir.Value) []*ir.Value {
	all := d.linear(scope+".qkv", x, d.width, 3*d.width)
	return d.Multi("Split", ir.Attrs("axis", 2), 3, all, d.Ints(d.width, d.width, d.width))
}

func (d decoder) separateProjections(scope string, x *ir.Value) (qkv []*ir.Value) {
	for _, name := range []string{".query", ".key", ".value"} {
		qkv = append(qkv, d.linear(scope+name, x, d.width, d.width))
	}
	return qkv
}

func (d decoder) attention(scope string, x, penalty *ir.Value, project projection) *ir.Value {
	qkv := project(scope, x)
	d.Scope = scope
	depth := d.width / d.heads
	query := d.Transpose(d.view(qkv[0], d.heads, depth), 0, 2, 1, 3)
	key := d.Transpose(d.view(qkv[1], d.heads, depth), 0, 2, 3, 1)
	value := d.Transpose(d.view(qkv[2], d.heads, depth), 0, 2, 1, 3)
	scores := d.Op("Div", d.Op("MatMul", query, key), d.float(math.Sqrt(float64(depth))))
	shares := d.With("Softmax", ir.Attrs("axis", -1), d.Op("Add", scores, penalty))
	mixed := d.Transpose(d.Op("MatMul", shares, value), 0, 2, 1, 3)
	return d.linear(scope+".output", d.view(mixed, d.width), d.width, d.width)
}

func (d decoder) feedForward(scope string, x *ir.Value) *ir.Value {
	return d.linear(scope+".down", d.gelu(d.linear(scope+".up", x, d.width, 4*d.width)), 4*d.width, d.width)
}

// size is x.size(axis) as PyTorch exports it.
func (n *network) size(x *ir.Value, axis int) *ir.Value {
	return n.Gather(n.Op("Shape", x), n.int(axis), 0)
}

// view is x.view(x.size(0), x.size(1), *rest) as PyTorch exports it.
func (n *network) view(x *ir.Value, rest ...int) *ir.Value {
	dims := []*ir.Value{n.Unsqueeze(n.size(x, 0), 0), n.Unsqueeze(n.size(x, 1), 0)}
	for _, size := range rest {
		dims = append(dims, n.Ints(size))
	}
	return n.Op("Reshape", x, n.Concat(0, dims...))
}
