package hypergraph

// entry is a node that may move. Its gain is a bound: it is raised at once when
// a neighbour's move helps, and lowered only on reaching the top.
type entry struct {
	gain  int64
	stamp uint32
	node  int32
}

// before puts the latest first among equal gains, which keeps a search local.
func (a entry) before(b entry) bool {
	return a.gain > b.gain || a.gain == b.gain && a.stamp > b.stamp
}

// queues is one binary heap for each part, of the nodes that may leave it.
type queues struct {
	heaps [][]entry
	index []int32 // of each node in its heap, plus one; 0 if in none
	clock uint32
}

func (q *queues) clear() {
	for p := range q.heaps {
		q.heaps[p] = q.heaps[p][:0]
	}
	clear(q.index)
	q.clock = 0
}

func (q *queues) stamped(v int32, gain int64) entry {
	q.clock++
	return entry{gain, q.clock, v}
}

func (q *queues) push(p int32, e entry) {
	q.heaps[p] = append(q.heaps[p], e)
	q.up(q.heaps[p], len(q.heaps[p])-1, e)
}

func (q *queues) pop(p int32) entry {
	h := q.heaps[p]
	top, last := h[0], len(h)-1
	q.heaps[p] = h[:last]
	if last > 0 {
		q.down(h[:last], h[last])
	}
	q.index[top.node] = 0
	return top
}

// raise lifts the gain of v, if it is queued in p, by delta and to at least floor.
func (q *queues) raise(p, v int32, delta, floor int64) {
	if i := int(q.index[v]) - 1; i >= 0 {
		h := q.heaps[p]
		q.up(h, i, q.stamped(v, max(h[i].gain+delta, floor)))
	}
}

// up puts e at position i or above.
func (q *queues) up(h []entry, i int, e entry) {
	for i > 0 {
		parent := (i - 1) / 2
		if !e.before(h[parent]) {
			break
		}
		q.put(h, i, h[parent])
		i = parent
	}
	q.put(h, i, e)
}

// down replaces the top by e.
func (q *queues) down(h []entry, e entry) {
	i := 0
	for child := 1; child < len(h); child = 2*i + 1 {
		if child+1 < len(h) && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(e) {
			break
		}
		q.put(h, i, h[child])
		i = child
	}
	q.put(h, i, e)
}

func (q *queues) put(h []entry, i int, e entry) {
	h[i] = e
	q.index[e.node] = int32(i + 1)
}
