package compare

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// reach follows which changes the input sets get to: the rows of changed tables, and changed branches.
type reach struct {
	*alignment
	probed   *ir.Graph // the first graph, with one more output for each of tables and then of flags
	tables   []*tableRead
	branches []cause
	flags    []*ir.Value
	taken    map[*ir.Value][2]bool // whether a flag was false, and true
}

// tableRead is a node of the first graph that reads some rows of a weight, which its inputs choose. The weight is its
// table, or has a row for each of the table's, as the codes and the scales of a quantized one do.
type tableRead struct {
	node       *ir.Node
	table      *ir.Value
	axis, rank int // of the node's own table
	read       []bool
}

// gathersRows reports whether a node takes the rows of its first operand that its second names.
func gathersRows(n *ir.Node) bool { return ops.Has(n, ops.Lookup) && len(ops.Indices(n)) == 1 }

// tablesRead finds those whose weight the second graph does not have.
func tablesRead(al *alignment) (tables []*tableRead) {
	for _, n := range al.a.Nodes {
		if !gathersRows(n) && !n.Is("Slice") || al.varies[n.Input(0)] || !al.varies[n.Output(0)] {
			continue
		}
		shape := al.facts(al.a).Of(n.Input(0)).Shape
		axis, ok := al.axisRead(n, len(shape))
		if !ok {
			continue
		}
		fixed := slices.DeleteFunc(n.Reads(), func(v *ir.Value) bool { return al.varies[v] })
		for _, v := range distinct(al.All(weightsBehind(fixed))) {
			if own := v.Constant().Shape(); !al.shared[v] && axis < len(own) && ir.Const(own[axis]) == shape[axis] {
				tables = append(tables, &tableRead{node: n, table: v, axis: axis, rank: len(shape)})
			}
		}
	}
	return tables
}

// weightsBehind returns the constants that some values are, or are computed from, the nearest first.
func weightsBehind(values []*ir.Value) (weights []*ir.Value) {
	for i := 0; i < len(values); i++ {
		if v := values[i]; v.Constant() != nil {
			weights = append(weights, v)
		} else if v.Producer() != nil {
			values = append(values, slices.DeleteFunc(v.Producer().Reads(), func(read *ir.Value) bool { return slices.Contains(values, read) })...)
		}
	}
	return weights
}

// axisRead returns the one axis along which a lookup or a Slice of the first graph chooses.
func (al *alignment) axisRead(n *ir.Node, rank int) (axis int, ok bool) {
	if axes := n.Input(3); gathersRows(n) {
		axis = ops.Indices(n)[0].Axis
	} else if axes != nil && axes.Constant() != nil && axes.Constant().Len() == 1 {
		axis = tensor.Values[int](axes.Constant().Load())[0]
	} else if axes != nil || al.facts(al.a).Of(n.Input(1)).Shape.Count() != ir.Const(1) {
		return 0, false
	}
	if axis < 0 {
		axis += rank
	}
	return axis, axis >= 0 && axis < rank
}

func newReach(al *alignment) *reach {
	r := &reach{alignment: al, probed: al.a, tables: tablesRead(al), taken: map[*ir.Value][2]bool{}}
	if slices.ContainsFunc(al.changed, ops.HasSubgraph) {
		r.branches = slices.DeleteFunc(al.explain(al.pairs, nil), func(c cause) bool { return len(c.branches) == 0 })
	}
	for _, c := range r.branches {
		for _, branch := range c.branches {
			if flag := r.flagOf(branch); flag.Graph() == al.a && !slices.Contains(r.flags, flag) {
				r.flags = append(r.flags, flag)
			}
		}
	}
	if len(r.tables)+len(r.flags) == 0 {
		return r
	}
	c := ir.NewCopier(al.a.Name)
	c.Values(al.a.Inputs)
	for _, n := range al.a.Nodes {
		c.Node(n)
	}
	r.probed, c.To.Outputs = c.To, c.Values(al.a.Outputs)
	for _, t := range r.tables {
		t.read = make([]bool, t.table.Constant().Shape()[t.axis])
		c.To.Outputs = append(c.To.Outputs, t.probe(c))
	}
	c.To.Outputs = append(c.To.Outputs, c.Values(r.flags)...)
	return r
}

func (r *reach) flagOf(branch *ir.Graph) *ir.Value { return r.Of(branch.Owner().Input(0)) }

// probe returns a value of the copy that holds the numbers of the rows that are read.
func (t *tableRead) probe(c *ir.Copier) *ir.Value {
	n := t.node
	if gathersRows(n) {
		return c.Value(n.Input(1))
	}
	shape := slices.Repeat([]int{1}, t.rank)
	shape[t.axis] = len(t.read)
	b := ir.NewBuilder(c.To, n.Opset)
	numbers := b.Const(tensor.FromValues(tensor.Int64, elements.Positions(len(t.read)), shape...))
	return b.Op("Slice", append([]*ir.Value{numbers}, c.Values(n.Inputs()[1:])...)...)
}

// add takes the further outputs of one run.
func (r *reach) add(probes []tensor.Value) {
	for i, t := range r.tables {
		for _, row := range tensor.Values[int](elements.Flatten(probes[i])) {
			if row < 0 {
				row += len(t.read)
			}
			if row >= 0 && row < len(t.read) {
				t.read[row] = true
			}
		}
	}
	for i, flag := range r.flags {
		taken := r.taken[flag]
		for _, x := range elements.Floats(elements.Flatten(probes[len(r.tables)+i])) {
			taken[int(x)] = true
		}
		r.taken[flag] = taken
	}
}

// unreached lists the changes that no set got to.
func (r *reach) unreached() (texts []string) {
	for i, t := range r.tables {
		if slices.IndexFunc(r.tables, t.sameRows) < i {
			continue
		}
		read, count := r.rowsRead(t), 0
		for _, was := range read {
			if was {
				count++
			}
		}
		if row := t.firstChanged(r.counterpart(t.table), read, 0, len(read)); row >= 0 {
			texts = append(texts, fmt.Sprintf("weight %q has changed, and the inputs read only %d of its %d rows; row %d is the first that they miss",
				t.table.Name, count, len(read), row))
		}
	}
	return append(texts, r.untaken()...)
}

func (t *tableRead) sameRows(u *tableRead) bool { return t.table == u.table && t.axis == u.axis }

// rowsRead joins what all the readers of a table have read.
func (r *reach) rowsRead(t *tableRead) []bool {
	read := slices.Clone(t.read)
	for _, u := range r.tables {
		for row := 0; t.sameRows(u) && row < len(read); row++ {
			read[row] = read[row] || u.read[row]
		}
	}
	return read
}

// counterpart returns the second graph's weight in the place of a table, if there is no doubt which it
// is and the two can be compared row by row.
func (r *reach) counterpart(table *ir.Value) (found *tensor.Weight) {
	like, count := table.Constant(), 0
	for _, v := range r.b.Initializers {
		if w := v.Constant(); w != nil && r.Of(v).Graph() == r.b && w.DType() == like.DType() && slices.Equal(w.Shape(), like.Shape()) {
			if found, count = w, count+1; v.Name == table.Name {
				return w
			}
		}
	}
	if count != 1 {
		return nil
	}
	return found
}

// firstChanged returns the first row from lo up to hi that was not read, and is not known to be the same in
// other, which may be nil. Without one it returns -1.
func (t *tableRead) firstChanged(other *tensor.Weight, read []bool, lo, hi int) int {
	first := slices.Index(read[lo:hi], false)
	switch {
	case first < 0 || other != nil && t.table.Constant().Slice(t.axis, lo, hi).Identical(other.Slice(t.axis, lo, hi)):
		return -1
	case other == nil || hi-lo == 1:
		return lo + first
	}
	if row := t.firstChanged(other, read, lo, (lo+hi)/2); row >= 0 {
		return row
	}
	return t.firstChanged(other, read, (lo+hi)/2, hi)
}

// untaken lists the changes in branches that no set is known to have taken.
func (r *reach) untaken() (texts []string) {
	for _, c := range r.branches {
		at := slices.IndexFunc(c.branches, func(branch *ir.Graph) bool {
			taken := r.taken[r.flagOf(branch)]
			if branch == branch.Owner().Attr("then_branch") {
				return !taken[1]
			}
			return !taken[0]
		})
		if at >= 0 {
			texts = append(texts, fmt.Sprintf("no input was seen to take the branch %q of %v, where %s", c.branches[at].Name, c.branches[at].Owner(), c.text))
		}
	}
	return texts
}

// unshown lists the first few edits to weights and attributes, for outputs that have the same bits.
func (r *reach) unshown() (texts []string) {
	const most = 5
	for _, c := range r.explain(r.pairs, nil) {
		if c.kind <= edited && len(texts) < most {
			texts = append(texts, "no input shows in the outputs that "+c.text)
		}
	}
	return texts
}

// missed says which change generated inputs had to get to and did not, or is empty.
func (r *reach) missed(needed []tableRow) string {
	if untaken := r.untaken(); len(untaken) > 0 {
		return untaken[0]
	}
	for _, at := range needed {
		i := slices.IndexFunc(r.tables, at.in)
		if i >= 0 && !r.rowsRead(r.tables[i])[at.row] {
			return fmt.Sprintf("row %d of weight %q has changed far more than the others, and no generated input reads it", at.row, at.table.Name)
		}
	}
	return ""
}
