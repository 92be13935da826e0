package ir

import "fmt"

// Verify checks that each value of g and its subgraphs is defined once, before it is read, and
// that the edges agree with each other.
func (g *Graph) Verify() error {
	return verifier{visible: map[*Value]bool{}, listed: map[Use]bool{}}.graph(g)
}

type verifier struct {
	visible map[*Value]bool // what the next node may read
	listed  map[Use]bool    // the uses that the values so far know of
}

func (c verifier) graph(g *Graph) error {
	if err := c.definitions(g); err != nil {
		return err
	}
	for _, n := range g.Nodes {
		if err := c.node(n); err != nil {
			return err
		}
	}
	for _, v := range g.Outputs {
		if !c.visible[v] {
			return fmt.Errorf("nothing defines the output %q", v.Name)
		}
	}
	for v := range g.Values() {
		delete(c.visible, v)
	}
	return nil
}

func (c verifier) definitions(g *Graph) error {
	names := map[string]bool{}
	for v := range g.Values() {
		if names[v.Name] || v.graph != g {
			return fmt.Errorf("value %q is defined more than once", v.Name)
		}
		names[v.Name] = true
		c.visible[v] = v.producer == nil
		for _, use := range v.uses {
			if use.Node.Input(use.Index) != v {
				return fmt.Errorf("value %q lists a use by %v, which does not read it", v.Name, use.Node)
			}
			c.listed[use] = true
		}
	}
	return nil
}

func (c verifier) node(n *Node) error {
	for i, v := range n.inputs {
		switch {
		case v == nil:
		case !c.visible[v]:
			return fmt.Errorf("%v reads %q, which nothing before it defines", n, v.Name)
		case !c.listed[Use{n, i}]:
			return fmt.Errorf("%v reads %q, which does not list that use", n, v.Name)
		}
	}
	for sub := range n.Subgraphs() {
		if err := c.graph(sub); err != nil {
			return err
		}
	}
	for _, v := range n.outputs {
		c.visible[v] = v != nil && v.producer == n
	}
	return nil
}
