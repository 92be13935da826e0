package onnxio

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Whoever infers or runs a call expands it, so a few functions could otherwise take for ever.
const maxCallDepth, maxExpandedNodes = 100, 1_000_000

// expansion measures a graph as if each call were replaced by its function's body.
type expansion struct{ depth, nodes int }

// expansions holds nil for a function whose calls are being followed.
type expansions map[*ir.Function]*expansion

// checkCalls refuses functions that call themselves, or expand beyond the limits.
func checkCalls(m *ir.Model) error {
	known := expansions{}
	for _, f := range m.Functions {
		if _, err := known.ofFunction(f, 1); err != nil {
			return err
		}
	}
	_, err := known.ofGraph(m.Graph, 0)
	return err
}

func (known expansions) ofFunction(f *ir.Function, depth int) (*expansion, error) {
	e, seen := known[f]
	switch {
	case seen && e == nil:
		return nil, fmt.Errorf("function %q calls itself, which ONNX forbids", f.Name)
	case depth > maxCallDepth || seen && depth+e.depth > maxCallDepth:
		return nil, advised{fmt.Errorf("calls to function %q nest beyond the limit of %d; inline some", f.Name, maxCallDepth)}
	case seen:
		return e, nil
	}
	known[f] = nil
	e, err := known.ofGraph(f.Body, depth)
	known[f] = e
	return e, err
}

func (known expansions) ofGraph(g *ir.Graph, depth int) (*expansion, error) {
	var e expansion
	for n := range g.AllNodes() {
		e.nodes++
		if n.Function != nil {
			called, err := known.ofFunction(n.Function, depth+1)
			if err != nil {
				return nil, err
			}
			e = expansion{max(e.depth, called.depth+1), e.nodes + called.nodes}
		}
		if e.nodes > maxExpandedNodes {
			return nil, fmt.Errorf("with its calls expanded, %q is over the limit of %d nodes", g.Name, maxExpandedNodes)
		}
	}
	return &e, nil
}
