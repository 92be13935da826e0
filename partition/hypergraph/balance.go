package hypergraph

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// balance holds the weight that each part should have, and the most that it may.
type balance struct {
	target []float64
	limit  []int64
}

func (b balance) parts() int { return len(b.limit) }

func (b balance) slice(from, to int) balance {
	return balance{b.target[from:to], b.limit[from:to]}
}

// newBalance returns the limits that o asks for, raised if need be until a
// greedy packing keeps them.
func newBalance(g *graph, o Options) balance {
	shares := o.Shares
	if shares == nil {
		shares = slices.Repeat([]float64{1}, o.Parts)
	}
	b := balance{make([]float64, o.Parts), make([]int64, o.Parts)}
	total, all := float64(g.total), sum(shares)
	for p, share := range shares {
		b.target[p] = max(1, math.Ceil(total/(all/share)))
	}
	_, load := b.pack(g.weight, nil, 0)
	stretch := 1 + o.Imbalance
	for p, target := range b.target {
		stretch = max(stretch, float64(load[p])/target)
	}
	for p, target := range b.target {
		b.limit[p] = max(load[p], int64(min(total, stretch*target)))
	}
	return b
}

// pack gives the nodes, heaviest first, to the part that then is least full.
// But a node stays in its old part until that is filled to the fraction keep.
func (b balance) pack(weight []int64, old []int32, keep float64) (part []int32, load []int64) {
	order := identity(len(weight))
	slices.SortFunc(order, func(u, v int32) int { return cmp.Or(cmp.Compare(weight[v], weight[u]), int(u-v)) })
	part, load = make([]int32, len(weight)), make([]int64, b.parts())
	for _, v := range order {
		if keep > 0 && float64(load[old[v]]+weight[v]) <= keep*float64(b.limit[old[v]]) {
			part[v] = old[v]
		} else {
			least := math.Inf(1)
			for p, target := range b.target {
				if full := float64(load[p]+weight[v]) / target; full < least {
					least, part[v] = full, int32(p)
				}
			}
		}
		load[part[v]] += weight[v]
	}
	return part, load
}

// halve returns the balance for dividing the given weight between the parts
// before mid and the rest. Each side leaves slack for its own bisections.
func (b balance) halve(mid int, weight int64) balance {
	h := balance{make([]float64, 2), make([]int64, 2)}
	for i, side := range []balance{b.slice(0, mid), b.slice(mid, b.parts())} {
		h.target[i] = float64(weight) * sum(side.target) / sum(b.target)
		room := 0.0
		for _, limit := range side.limit {
			room += float64(limit)
		}
		later := float64(bits.Len(uint(side.parts() - 1))) // levels of bisection, which share the slack equally
		if later > 0 && h.target[i] > 0 {
			room = h.target[i] * math.Pow(room/h.target[i], 1/(later+1))
		}
		h.limit[i] = int64(min(float64(weight), math.Ceil(max(room, h.target[i]))))
	}
	return h
}
