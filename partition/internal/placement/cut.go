package placement

import (
	"math"
	"math/bits"
	"slices"
)

// cut is a set of nodes that includes their predecessors. It holds every node before its words of
// bits and none after them, so it is small however long the graph is.
type cut struct {
	time   float64
	memory int
	start  int // the number of the first word
	words  []uint64

	open []openNet

	// A device that goes from this cut to beyond the node horizon receives every open net, at these costs.
	horizon int
	allOpen receipt

	progress float64 // how much it holds of what the goal counts
}

const wordBits = 64

// receipt is what a device spends on the nets that it receives.
type receipt struct {
	time            float64
	memory, traffic int
}

func (r *receipt) add(net *Net) {
	r.time, r.memory, r.traffic = r.time+net.Time, r.memory+net.Memory, r.traffic+net.Traffic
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

func (c *cut) has(n int) bool { return c.word(int(uint(n)/wordBits))>>(uint(n)%wordBits)&1 != 0 }

// firstLacking returns the first node that c does not hold.
func (c *cut) firstLacking() int { return c.start*wordBits + bits.TrailingZeros64(^c.word(c.start)) }

func (c *cut) holdsBetween(least, most Node) bool {
	return least.Time <= c.time && c.time <= most.Time && least.Memory <= c.memory && c.memory <= most.Memory
}

func (c *cut) within(d *cut) bool {
	for i := d.start; i < c.end(); i++ {
		if c.word(i)&^d.word(i) != 0 {
			return false
		}
	}
	return true
}

// between reports whether one of the sorted nodes is in d and not in c.
func between(c, d *cut, nodes []int) bool {
	for _, n := range nodes {
		if n >= d.end()*wordBits {
			break
		}
		if d.has(n) && !c.has(n) {
			return true
		}
	}
	return false
}

// grow returns c with one more node.
func (g *graph) grow(c *cut, n int) *cut {
	d := &cut{time: c.time + g.Nodes[n].Time, memory: c.memory + g.Nodes[n].Memory, start: c.start}
	d.words = make([]uint64, max(c.end(), n/wordBits+1)-c.start)
	copy(d.words, c.words)
	d.words[n/wordBits-d.start] |= 1 << (n % wordBits)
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
	for _, o := range d.open {
		net := &g.Nets[o.net]
		d.horizon = max(d.horizon, net.Nodes[o.next])
		d.allOpen.add(net)
	}
	return d
}
