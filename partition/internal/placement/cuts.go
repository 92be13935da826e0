package placement

import (
	"cmp"
	"slices"
)

// cutSet is cuts of a graph. They are sorted by progress, and the last is the whole graph.
type cutSet struct {
	*graph
	list     []*cut
	complete bool // there are no others

	anchored []Net
	levels   [][]liveLevel // for each word of nodes, the highest first
}

// liveLevel is the nodes of one word that have the same Live.
type liveLevel struct {
	live  int
	nodes uint64
}

func liveLevels(word []Node) (levels []liveLevel) {
	for i, n := range word {
		at, found := slices.BinarySearchFunc(levels, n.Live, func(l liveLevel, live int) int { return cmp.Compare(live, l.live) })
		if !found {
			levels = slices.Insert(levels, at, liveLevel{live: n.Live})
		}
		levels[at].nodes |= 1 << i
	}
	return levels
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
	set := &cutSet{graph: g, complete: reach >= len(g.Nodes)}
	for word := range slices.Chunk(g.Nodes, wordBits) {
		set.levels = append(set.levels, liveLevels(word))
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
		c.progress = goal.measure(Node{Time: c.time, Memory: c.memory})
		set.list = append(set.list, c)
		return true
	})
	slices.SortStableFunc(set.list[:len(set.list)-1], func(a, b *cut) int { return cmp.Compare(a.progress, b.progress) })
	return set
}

func (s *cutSet) whole() *cut { return s.list[len(s.list)-1] }

// from returns the cuts with at least so much progress.
func (s *cutSet) from(progress float64) []*cut {
	at, _ := slices.BinarySearchFunc(s.list, progress, func(c *cut, x float64) int { return cmp.Compare(c.progress, x) })
	return s.list[at:]
}

// live returns the largest Live of the nodes in d and not in c, or least if that is more.
func (s *cutSet) live(c, d *cut, least int) int {
	for i := c.start; i < d.end(); i++ {
		word := d.word(i) &^ c.word(i)
		for _, level := range s.levels[i] {
			if level.live <= least || level.nodes&word != 0 {
				least = max(least, level.live)
				break
			}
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

// walk visits each cut once, as a prefix of the order and extra nodes. A cut follows the one that
// lacks its last extra node. It reports whether visit agreed to them all.
func (g *graph) walk(reach int, visit func(prefix int, extra []int) bool) bool {
	w := &walker{graph: g, reach: reach, visit: visit, waiting: make([]int, len(g.Nodes))}
	for n := range w.waiting {
		if w.waiting[n] = len(g.before[n]); w.waiting[n] == 0 && n <= reach {
			w.ready = append(w.ready, n)
		}
	}
	for ; w.prefix < len(g.Nodes); w.prefix++ {
		w.ready = slices.DeleteFunc(w.ready, func(n int) bool { return n == w.prefix })
		if !w.extend(0) {
			return false
		}
		w.take(w.prefix)
		if n := w.prefix + reach + 1; n < len(w.waiting) && w.waiting[n] == 0 {
			w.ready = append(w.ready, n)
		}
	}
	return visit(w.prefix, nil)
}

// walker is the state of a walk.
type walker struct {
	*graph
	reach int
	visit func(prefix int, extra []int) bool

	prefix  int
	extra   []int
	waiting []int // for each node, how many of its predecessors the cut lacks
	ready   []int // the nodes within reach that wait for none
}

func (w *walker) take(n int) {
	for _, next := range w.after[n] {
		if w.waiting[next]--; w.waiting[next] == 0 && next <= w.prefix+w.reach {
			w.ready = append(w.ready, next)
		}
	}
}

// extend visits the present cut, and those that add to it the ready nodes from a place on.
func (w *walker) extend(from int) bool {
	agreed := w.visit(w.prefix, w.extra)
	for i, count := from, len(w.ready); agreed && i < count; i++ {
		n := w.ready[i]
		w.take(n)
		w.extra = append(w.extra, n)
		agreed = w.extend(i + 1)
		w.extra, w.ready = w.extra[:len(w.extra)-1], w.ready[:count]
		for _, next := range w.after[n] {
			w.waiting[next]++
		}
	}
	return agreed
}
