package ir

import "slices"

// expansion says which calls a Copier replaces by the bodies of their functions.
type expansion struct {
	calls func(*Node) bool
	root  *Graph
	names Names // of root, once a call is met
}

// EveryCall makes Expand and Expanded leave no call.
func EveryCall(*Node) bool { return true }

// Expand appends copies of the nodes of g. Each call that calls accepts, in subgraphs too, gives way
// to its function's body, whose nodes are named CALL/NODE and keep the opsets of their function. The
// call's outputs keep their names. Other values are named OUTPUT::VALUE, a form that no Builder uses.
func (c *Copier) Expand(g *Graph, calls func(*Node) bool) {
	c.expansion = &expansion{calls: calls, root: g}
	c.nodes(g)
	c.expansion = nil
}

// Expanded is Clone, with calls replaced as by Copier.Expand.
func (g *Graph) Expanded(calls func(*Node) bool) *Graph {
	c := NewCopier(g.Name)
	c.expansion = &expansion{calls: calls, root: g}
	return c.whole(g)
}

func (c *Copier) nodes(g *Graph) {
	for _, n := range g.Nodes {
		if n.Function != nil && c.expansion != nil && c.expansion.calls(n) {
			c.expand(n)
		} else {
			c.Node(n)
		}
	}
}

func (c *Copier) expand(call *Node) {
	e, body := c.expansion, call.Instantiate()
	if e.names == nil {
		e.names = e.root.ValueNames()
	}
	for i, parameter := range body.Inputs {
		c.Map[parameter] = c.Value(call.Input(i))
	}
	results := map[*Value]*Value{} // the call's output that a value of the body becomes
	for i, result := range body.Outputs {
		if call.Output(i) == nil {
			continue
		}
		if result.producer == nil || results[result] != nil {
			identity := &Node{Op: "Identity", Opset: max(OpsetOf(call.Function.Opsets, ""), 1)}
			result = body.Add(identity, []*Value{result}, []*Value{body.NewValue(result.Name)}).outputs[0]
		}
		results[result] = call.Output(i)
	}
	for n := range body.AllNodes() {
		n.Name = call.Label() + "/" + n.Label()
		for _, v := range distinct(slices.Clone(n.outputs)) {
			if out := results[v]; out != nil {
				v.Name, v.Type, v.Opaque = out.Name, out.Type, out.Opaque
			} else {
				v.Name = e.names.Fresh(call.ResultName() + "::" + v.Name)
			}
		}
	}
	c.nodes(body)
	for result, out := range results {
		c.Map[out] = c.Map[result]
	}
}
