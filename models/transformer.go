package models

import (
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// decoder holds the sizes of a transformer.
type decoder struct {
	*network
	width, heads int
	cached       bool // it takes the keys and values of earlier tokens, and gives them back with the new ones
}

var past, total = ir.Symbol("past"), ir.Symbol("past + sequence")

func transformer(n *network)       { decoder{n, 128, 8, false}.build() }
func cachedTransformer(n *network) { decoder{n, 128, 8, true}.build() }

func (d decoder) build() {
	const vocabulary, context = 2000, 512
	n, sequence := d.network, ir.Symbol("sequence")
	length := sequence
	if d.cached {
		length = total
	}
	ids := n.input("input_ids", tensor.Int64, batch, sequence)
	mask := n.input("attention_mask", tensor.Int64, batch, length)

	tokens, table := n.embed("tokens", ids, vocabulary, d.width)
	n.Scope = "positions"
	seen, positions := d.positions(ids, mask)
	places, _ := n.embed("positions", positions, context, d.width)
	x := n.Op("Add", tokens, places)

	penalty := d.causalMask(seen, positions, mask)
	// Exports have both forms, and they split differently.
	for i, project := range []projection{d.fusedProjection, d.separateProjections, d.separateProjections} {
		scope := fmt.Sprintf("layer%d", i)
		x = n.Op("Add", x, d.attention(scope+".attention", d.layerNorm(scope+".norm1", x, d.width), penalty, project))
		x = n.Op("Add", x, d.feedForward(scope+".mlp", d.layerNorm(scope+".norm2", x, d.width)))
	}
	x = d.layerNorm("norm", x, d.width)
	n.Scope = "head"
	n.output("logits", n.Op("MatMul", x, n.Transpose(table, 1, 0)), batch, sequence, ir.Const(vocabulary))
	last := len(n.Graph.Outputs) - 1
	n.Graph.Outputs = slices.Concat(n.Graph.Outputs[last:], n.Graph.Outputs[:last]) // exports have the logits first
}

// positions returns those of all tokens so far, and those of the new ones.
func (d decoder) positions(ids, mask *ir.Value) (seen, latest *ir.Value) {
	if !d.cached {
		seen = d.Op("Range", d.int(0), d.size(ids, 1), d.int(1))
		return seen, seen
	}
	end := d.size(mask, 1)
	return d.Op("Range", d.int(0), end, d.int(1)), d.Op("Range", d.Op("Sub", end, d.size(ids, 1)), end, d.int(1))
}

// causalMask returns what is added to the scores, so that a token sees neither padding nor those
// after it.
func (d decoder) causalMask(seen, positions, mask *ir.Value) *ir.Value {
	d.Scope = "mask"
	earlier := d.Op("LessOrEqual", seen, d.Unsqueeze(positions, 1))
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
	key := d.view(qkv[1], d.heads, depth)
	if d.cached {
		key = d.Transpose(d.remember(scope+".key", d.Transpose(key, 0, 2, 1, 3)), 0, 1, 3, 2)
	} else {
		key = d.Transpose(key, 0, 2, 3, 1)
	}
	value := d.Transpose(d.view(qkv[2], d.heads, depth), 0, 2, 1, 3)
	if d.cached {
		value = d.remember(scope+".value", value)
	}
	scores := d.Op("Div", d.Op("MatMul", query, key), d.float(math.Sqrt(float64(depth))))
	shares := d.With("Softmax", ir.Attrs("axis", -1), d.Op("Add", scores, penalty))
	mixed := d.Transpose(d.Op("MatMul", shares, value), 0, 2, 1, 3)
	return d.linear(scope+".output", d.view(mixed, d.width), d.width, d.width)
}

// remember returns the cache of that name, extended by the new tokens' rows.
func (d decoder) remember(name string, rows *ir.Value) *ir.Value {
	heads, depth := ir.Const(d.heads), ir.Const(d.width/d.heads)
	all := d.Concat(2, d.input("past."+name, tensor.Float32, batch, heads, past, depth), rows)
	d.output("present."+name, all, batch, heads, total, depth)
	return all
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
