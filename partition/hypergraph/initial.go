package hypergraph

// starts are the ways to make a first bisection. Each suits other graphs.
var starts = []func(*refiner){(*refiner).growByGain, (*refiner).scatter, (*refiner).growByDistance}

// wants reports whether part 1, at the given weight, is nearer its target with v.
func (r *refiner) wants(weight int64, v int32) bool {
	return float64(2*weight+r.g.weight[v]) <= 2*r.target[1]
}

// fill makes part 1 of the earliest nodes in order that it has room for.
func (r *refiner) fill(order []int32) {
	part := make([]int32, r.g.nodes())
	var weight int64
	for _, v := range order {
		if r.wants(weight, v) {
			part[v] = 1
			weight += r.g.weight[v]
		}
	}
	r.assign(part)
}

func (r *refiner) scatter() { r.fill(r.rng.order(r.g.nodes())) }

// growByDistance grows part 1 breadth first from a random node.
func (r *refiner) growByDistance() {
	g := r.g
	order := make([]int32, 0, g.nodes())
	reached, crossed := make([]bool, g.nodes()), make([]bool, len(g.edgeWeight))
	reach := func(nodes ...int32) {
		for _, v := range nodes {
			if !reached[v] {
				reached[v] = true
				order = append(order, v)
			}
		}
	}
	next := 0
	for _, root := range r.rng.order(g.nodes()) {
		for reach(root); next < len(order); next++ {
			for _, e := range g.edgesOf(order[next]) {
				if !crossed[e] {
					crossed[e] = true
					reach(g.pins(e)...)
				}
			}
		}
	}
	r.fill(order)
}

// growByGain grows part 1 from a random node, by the move that cuts least.
func (r *refiner) growByGain() {
	part := make([]int32, r.g.nodes())
	part[r.rng.below(len(part))] = 1
	r.assign(part)
	r.enqueueAll()
	for float64(r.load[1]) < r.target[1] && r.settle(0) {
		if v := r.queues.pop(0).node; r.wants(r.load[1], v) {
			r.move(v, 1)
		}
	}
	r.queues.clear()
}
