package placement

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// cut is a set of nodes that includes their predecessors. It holds every node before its words of
// bits and none after them, so it is small however long the graph is.
type cut struct {
	time   float64
	memory int
	stored int
	start  int // the number of the first word
	words  []uint64
	open   []openNet

	progress float64 // how much it holds of what the goal counts
}

// openNet is a net with nodes on both sides of a cut.
type openNet struct {
	net  int32
	next int32 // the place among its nodes of the first that the cut lacks
}

func (c *cut) word(i int) uint64 {
	switch i -= c.start; {
	case i < 0:
		return math.MaxUint64
	case i < len(c.words):
		return c.words[i]
	}
	return 0
}

func (c *cut) end() int { return c.start + len(c.words) }

func (c *cut) has(n int) bool { return c.word(n>>6)>>(n&63)&1 != 0 }

func (c *cut) within(d *cut) bool {
	for i := min(c.start, d.start); i < c.end(); i++ {
		if c.word(i)&^d.word(i) != 0 {
			return false
		}
	}
	return true
}

// between reports whether one of the sorted nodes is in d and not in c.
func between(c, d *cut, nodes []int) bool {
	for _, n := range nodes {
		if n >= d.end()*64 {
			break
		}
		if d.has(n) && !c.has(n) {
			return true
		}
	}
	return false
}

// cutSet is cuts of a graph. They are sorted by progress, and the last is the whole graph.
type cutSet struct {
	*graph
	list     []*cut
	complete bool // there are no others
	nested   bool // each holds the one before

	anchored []Net
	liveIn   []int // the largest Live among the nodes of each word
}

// stepsPerCut is about what a search spends on each cut, and so sets how many a budget allows.
const stepsPerCut = 2000

// widestCuts returns all cuts, or else those nearest to the graph's order that the budget allows.
func (g *graph) widestCuts(options Options) *cutSet {
	for _, reach := range []int{len(g.Nodes), 64, 32, 16, 8, 4, 2} {
		left := options.Budget / stepsPerCut
		if g.walk(reach, func(int, []int) bool { left--; return left >= 0 }) {
			return g.cuts(options.Goal, reach)
		}
	}
	return g.cuts(options.Goal, 0)
}

// cuts returns those that hold no node more than reach places after the first that they lack.
func (g *graph) cuts(goal Goal, reach int) *cutSet {
	set := &cutSet{graph: g, complete: reach >= len(g.Nodes), nested: reach == 0, liveIn: make([]int, len(g.Nodes)/64+1)}
	for i, n := range g.Nodes {
		set.liveIn[i/64] = max(set.liveIn[i/64], n.Live)
	}
	for _, net := range g.Nets {
		if len(net.Anchors) > 0 {
			set.anchored = append(set.anchored, net)
		}
	}
	path := []*cut{{}} // the prefix, then the cut after each extra node
	g.walk(reach, func(prefix int, extra []int) bool {
		if len(extra) > 0 {
			path = append(path[:len(extra)], g.grow(path[len(extra)-1], extra[len(extra)-1]))
		} else if path = path[:1]; prefix > 0 {
			path[0] = g.grow(path[0], prefix-1)
		}
		c := path[len(path)-1]
		c.progress, set.list = goal.measure(Node{Time: c.time, Memory: c.memory}), append(set.list, c)
		return true
	})
	slices.SortStableFunc(set.list[:len(set.list)-1], func(a, b *cut) int { return cmp.Compare(a.progress, b.progress) })
	return set
}

// walk visits each cut once, as a prefix of the order and extra nodes. A cut follows the one that
// lacks its last extra node. It reports whether visit agreed to them all.
func (g *graph) walk(reach int, visit func(prefix int, extra []int) bool) bool {
	waiting := make([]int, len(g.Nodes))
	var ready, extra []int // ready holds the nodes within reach that wait for none
	for n := range waiting {
		if waiting[n] = len(g.before[n]); waiting[n] == 0 && n <= reach {
			ready = append(ready, n)
		}
	}
	prefix := 0
	take := func(n int) {
		for _, next := range g.after[n] {
			if waiting[next]--; waiting[next] == 0 && next <= prefix+reach {
				ready = append(ready, next)
			}
		}
	}
	var extend func(from int) bool
	extend = func(from int) bool {
		agreed := visit(prefix, extra)
		for i, count := from, len(ready); agreed && i < count; i++ {
			n := ready[i]
			take(n)
			extra = append(extra, n)
			agreed = extend(i + 1)
			extra, ready = extra[:len(extra)-1], ready[:count]
			for _, next := range g.after[n] {
				waiting[next]++
			}
		}
		return agreed
	}
	for ; prefix < len(g.Nodes); prefix++ {
		if ready = slices.DeleteFunc(ready, func(n int) bool { return n == prefix }); !extend(0) {
			return false
		}
		take(prefix)
		if n := prefix + reach + 1; n < len(waiting) && waiting[n] == 0 {
			ready = append(ready, n)
		}
	}
	return visit(prefix, nil)
}

// grow returns c with one more node.
func (g *graph) grow(c *cut, n int) *cut {
	d := &cut{time: c.time + g.Nodes[n].Time, memory: c.memory + g.Nodes[n].Memory, stored: c.stored + g.Nodes[n].Stored, start: c.start}
	d.words = make([]uint64, max(c.end(), n/64+1)-c.start)
	copy(d.words, c.words)
	d.words[n/64-d.start] |= 1 << (n % 64)
	for len(d.words) > 0 && d.words[0] == math.MaxUint64 {
		d.start, d.words = d.start+1, d.words[1:]
	}
	d.open = append(make([]openNet, 0, len(c.open)+len(g.netsOf[n])), c.open...)
	for _, net := range g.netsOf[n] {
		at := slices.IndexFunc(d.open, func(o openNet) bool { return int(o.net) == net })
		if at < 0 {
			at, d.open = len(d.open), append(d.open, openNet{net: int32(net)})
		}
		o, nodes := &d.open[at], g.Nets[net].Nodes
		for int(o.next) < len(nodes) && d.has(nodes[o.next]) {
			o.next++
		}
		if int(o.next) == len(nodes) {
			d.open = slices.Delete(d.open, at, at+1)
		}
	}
	return d
}

// live returns the largest Live of the nodes in d and not in c, or least if that is more.
func (s *cutSet) live(c, d *cut, least int) int {
	for i := c.start; i < d.end(); i++ {
		for word := d.word(i) &^ c.word(i); word != 0 && s.liveIn[i] > least; word &= word - 1 {
			if word == math.MaxUint64 {
				least = s.liveIn[i]
			}
			least = max(least, s.Nodes[i*64+bits.TrailingZeros64(word)].Live)
		}
	}
	return least
}

// devices turns the cut after each device into the device of each node.
func (s *cutSet) devices(after []*cut) []int {
	device, d := make([]int, len(s.Nodes)), 0
	for n := range device {
		for d > 0 && after[d-1].has(n) {
			d--
		}
		for !after[d].has(n) {
			d++
		}
		device[n] = d
	}
	return device
}
