package tile

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Tiling is nodes that are cut together into so many tiles.
type Tiling struct {
	Origin  Axis
	Parts   int
	Members []*Member // in the graph's order

	// Segments has the first member of each but the first. Overlap is the fewest units that a part works on if halos
	// are exchanged, and else 0.
	Segments []int
	Overlap  int

	*grid
	known *geometry
}

// NewTiling cuts some of the members that Follow found, or returns nil if their sizes do not allow it. It leaves out
// those that would have to slice or join interleaved tiles. The result has one segment.
func (g *Graph) NewTiling(origin Axis, members []*Member, parts int) *Tiling {
	t := &Tiling{Origin: origin, Parts: parts}
	for _, m := range g.closed(members) {
		t.Members = append(t.Members, &Member{m.Node, m.Factor, copies(m.In), copies(m.Out)})
	}
	if len(t.Members) == 0 {
		return nil
	}
	if t.grid = g.newGrid(origin, t.Members); t.grid == nil {
		return nil
	}
	t.Divide(nil, 0)
	return t
}

func copies(bands []*Band) []*Band {
	copied := make([]*Band, len(bands))
	for i, b := range bands {
		if b != nil {
			copied[i] = new(*b)
		}
	}
	return copied
}

// closed drops members until each interleaved value is made and read in tiles alone.
func (g *Graph) closed(members []*Member) []*Member {
	for {
		of := make(map[*ir.Node]*Member, len(members))
		for _, m := range members {
			of[m.Node] = m
		}
		isOpen := func(m *Member) bool {
			for i, b := range m.In {
				if b != nil && b.Interleaved() && of[m.Node.Input(i).Producer()] == nil {
					return true
				}
			}
			for i, b := range m.Out {
				if b != nil && b.Interleaved() && !g.staysInTiles(m.Node.Output(i), b, of) {
					return true
				}
			}
			return false
		}
		if !slices.ContainsFunc(members, isOpen) {
			return members
		}
		members = slices.DeleteFunc(slices.Clone(members), isOpen)
	}
}

func (g *Graph) staysInTiles(v *ir.Value, made *Band, members map[*ir.Node]*Member) bool {
	return !slices.Contains(g.Outputs, v) && !slices.ContainsFunc(v.Uses(), func(use ir.Use) bool {
		if use.Node.Graph() == g.Graph && use.Node.Is("Shape") {
			return false
		}
		m := members[use.Node]
		return m == nil || m.In[use.Index] == nil || m.In[use.Index].CutAxis != made.CutAxis
	})
}

// HasWindows reports whether any member reads beyond its own rows, or changes their number.
func (t *Tiling) HasWindows() bool {
	return slices.ContainsFunc(t.Members, func(m *Member) bool { return m.Factor.Window != nil || m.Resamples() })
}

// bands yields those of a member with their values.
func (m *Member) bands(yield func(*ir.Value, *Band) bool) {
	for i, b := range m.In {
		if b != nil && !yield(m.Node.Input(i), b) {
			return
		}
	}
	for i, b := range m.Out {
		if b != nil && !yield(m.Node.Output(i), b) {
			return
		}
	}
}
