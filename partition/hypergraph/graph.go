package hypergraph

import "slices"

// graph is a hypergraph in flat arrays, readable from both nodes and edges.
// Every edge has weight and at least two pins, none of them twice.
type graph struct {
	weight     []int64 // of each node
	total      int64
	edgeWeight []int64
	pinStart   []int32
	pinList    []int32
	edgeStart  []int32
	edgeList   []int32
}

func (g *graph) nodes() int              { return len(g.weight) }
func (g *graph) pins(e int32) []int32    { return g.pinList[g.pinStart[e]:g.pinStart[e+1]] }
func (g *graph) edgesOf(v int32) []int32 { return g.edgeList[g.edgeStart[v]:g.edgeStart[v+1]] }

func newGraph(in Graph) *graph {
	raw := graph{weight: in.NodeWeights, pinStart: make([]int32, 1, len(in.Edges)+1)}
	for _, e := range in.Edges {
		for _, v := range e.Nodes {
			raw.pinList = append(raw.pinList, int32(v))
		}
		raw.pinStart = append(raw.pinStart, int32(len(raw.pinList)))
		raw.edgeWeight = append(raw.edgeWeight, e.Weight)
	}
	return raw.contract(identity(raw.nodes()), raw.nodes())
}

// contract returns the graph of n nodes in which node v has become into[v], or
// is gone if that is negative. Edges with the same pins become one.
func (g *graph) contract(into []int32, n int) *graph {
	c := &graph{
		weight:     make([]int64, n),
		edgeWeight: make([]int64, 0, len(g.edgeWeight)),
		pinStart:   make([]int32, 1, len(g.pinStart)),
		pinList:    make([]int32, 0, len(g.pinList)),
	}
	for v, u := range into {
		if u >= 0 {
			c.weight[u] += g.weight[v]
		}
	}
	c.total = sum(c.weight)
	seenIn := make([]int32, n) // the last edge to have the node, plus one
	byHash := make(map[uint64]int32, len(g.edgeWeight))
	for e, w := range g.edgeWeight {
		start, mark, hash := len(c.pinList), int32(e+1), uint64(0)
		for _, v := range g.pins(int32(e)) {
			if u := into[v]; u >= 0 && seenIn[u] != mark {
				seenIn[u] = mark
				c.pinList = append(c.pinList, u)
				hash += scramble(uint64(u))
			}
		}
		size := len(c.pinList) - start
		if size < 2 || w == 0 {
			c.pinList = c.pinList[:start]
			continue
		}
		if twin, ok := byHash[hash]; ok && len(c.pins(twin)) == size &&
			!slices.ContainsFunc(c.pins(twin), func(u int32) bool { return seenIn[u] != mark }) {
			c.edgeWeight[twin] += w
			c.pinList = c.pinList[:start]
			continue
		}
		byHash[hash] = int32(len(c.edgeWeight))
		c.edgeWeight = append(c.edgeWeight, w)
		c.pinStart = append(c.pinStart, int32(len(c.pinList)))
	}
	c.listEdges()
	return c
}

// listEdges derives each node's edges from each edge's pins.
func (g *graph) listEdges() {
	g.edgeStart = make([]int32, g.nodes()+1)
	g.edgeList = make([]int32, len(g.pinList))
	for _, v := range g.pinList {
		g.edgeStart[v]++
	}
	for v := range g.nodes() {
		g.edgeStart[v+1] += g.edgeStart[v]
	}
	for e := range int32(len(g.edgeWeight)) {
		for _, v := range g.pins(e) {
			g.edgeStart[v]--
			g.edgeList[g.edgeStart[v]] = e
		}
	}
}

// side returns the subgraph on the nodes of part p, and their numbers in g.
// A cut edge keeps its pins there, since cutting it again costs again.
func (g *graph) side(part []int32, p int32) (*graph, []int32) {
	into := make([]int32, g.nodes())
	var members []int32
	for v := range into {
		into[v] = -1
		if part[v] == p {
			into[v] = int32(len(members))
			members = append(members, int32(v))
		}
	}
	return g.contract(into, len(members)), members
}

func identity(n int) []int32 {
	s := make([]int32, n)
	for i := range s {
		s[i] = int32(i)
	}
	return s
}

func sum[T int64 | float64](values []T) (total T) {
	for _, v := range values {
		total += v
	}
	return total
}
