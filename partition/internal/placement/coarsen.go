package placement

import (
	"encoding/binary"
	"slices"
)

// Coarsen joins runs of neighbouring nodes into blocks, so that a search takes about as long however many
// nodes there are. It returns the workload of the blocks, and the block of each node. No edge may lead to
// an earlier node.
//
// chunks says how much of a block a node may fill. Of the borders within one chunk, the one that least
// passes through is kept.
func (w *Workload) Coarsen(chunks func(Node) float64) (*Workload, []int) {
	crossing := make([]int, len(w.Nodes)+1) // before each node, at first as differences
	for _, net := range w.Nets {
		if len(net.Nodes) > 0 {
			crossing[slices.Min(net.Nodes)+1] += net.Traffic + net.Memory
			crossing[slices.Max(net.Nodes)+1] -= net.Traffic + net.Memory
		}
	}
	kept := make([]bool, len(w.Nodes)+1)
	filled, chunk, best := 0.0, 0, 0
	for i := 1; i < len(w.Nodes); i++ {
		crossing[i] += crossing[i-1]
		if filled += chunks(w.Nodes[i-1]); int(filled) > chunk || best == 0 {
			chunk, best = int(filled), i
		} else if crossing[i] < crossing[best] {
			kept[best], best = false, i
		}
		kept[best] = true
	}
	for _, pair := range w.Apart {
		kept[pair[0]+1] = true
	}
	coarse, of := &Workload{Devices: w.Devices}, make([]int, len(w.Nodes))
	for i, n := range w.Nodes {
		if i == 0 || kept[i] {
			coarse.Nodes = append(coarse.Nodes, Node{})
		}
		of[i] = len(coarse.Nodes) - 1
		coarse.Nodes[of[i]] = coarse.Nodes[of[i]].Add(n)
	}
	for _, e := range w.Edges {
		coarse.Edges = append(coarse.Edges, [2]int{of[e[0]], of[e[1]]})
	}
	for _, pair := range w.Apart {
		coarse.Apart = append(coarse.Apart, [2]int{of[pair[0]], of[pair[1]]})
	}
	coarse.Nets = mergeNets(w.Nets, of)
	return coarse, of
}

// mergeNets returns the nets between blocks, with one for all that have the same ends.
func mergeNets(nets []Net, blockOf []int) (merged []Net) {
	at, key := map[string]int{}, []byte(nil)
	for _, net := range nets {
		if net.Nodes = sortedSet(lookUp(blockOf, net.Nodes)); len(net.Nodes)+len(net.Anchors) < 2 {
			continue
		}
		key = key[:0]
		for _, end := range slices.Concat(net.Nodes, []int{-1}, net.Anchors) {
			key = binary.AppendVarint(key, int64(end))
		}
		if i, ok := at[string(key)]; ok {
			same := &merged[i]
			same.Time, same.Memory, same.Traffic = same.Time+net.Time, same.Memory+net.Memory, same.Traffic+net.Traffic
		} else {
			at[string(key)], merged = len(merged), append(merged, net)
		}
	}
	return merged
}
