package ir

import "strconv"

// Names hands out names that differ from each other and from those reserved.
// It maps each name that is taken to the last number that Fresh put after it.
type Names map[string]int

// Reserve keeps a name from being handed out.
func (names Names) Reserve(name string) { names[name] = max(names[name], 1) }

// Fresh returns base if that is free, and otherwise base with a number.
func (names Names) Fresh(base string) string {
	name := base
	for names[name] > 0 {
		names[base]++
		name = base + "_" + strconv.Itoa(names[base])
	}
	names[name] = 1
	return name
}

// ValueNames reserves the name of each value in g and its subgraphs.
func (g *Graph) ValueNames() Names {
	names := Names{}
	for _, graph := range g.withSubgraphs() {
		for v := range graph.Values() {
			names.Reserve(v.Name)
		}
		for _, v := range graph.Described { // a stale entry would give its type to a new value
			names.Reserve(v.Name)
		}
	}
	return names
}

// MakeNamesUnique gives every value and node, subgraphs included, a name of its own. A file resolves
// names by scope and order, so a repeated name could change its meaning once nodes move. The inputs
// and outputs of g keep theirs.
func (g *Graph) MakeNamesUnique() {
	values, nodes := g.ValueNames(), Names{}
	for n := range g.AllNodes() {
		nodes.Reserve(n.Name)
	}
	holder, taken := map[string]*Value{}, map[string]bool{"": true}
	for _, public := range [][]*Value{g.Outputs, g.Inputs} {
		for _, v := range public {
			holder[v.Name] = v
		}
	}
	for _, graph := range g.withSubgraphs() {
		for v := range graph.Values() {
			if other := holder[v.Name]; other != nil && other != v {
				v.Name = values.Fresh(v.Name)
			}
			holder[v.Name] = v
		}
	}
	for n := range g.AllNodes() {
		if n.Name == "" {
			n.Name = nodes.Fresh(n.Op)
		} else if taken[n.Name] {
			n.Name = nodes.Fresh(n.Name)
		}
		taken[n.Name] = true
	}
}
