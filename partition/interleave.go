package partition

import (
	"cmp"
	"slices"
	"sort"

	"github.com/onnxsplit/onnxsplit/ir"
)

// interleave merges the nodes of one more model into those of a joint graph, and keeps the order of each. Placement
// stays near that order, so the nodes that share a weight are made neighbours, and those between them keep pace.
func interleave(joint, model []*ir.Node) []*ir.Node {
	place := make(map[*ir.Node]float64, len(joint)+len(model))
	for i, n := range joint {
		place[n] = float64(i)
	}
	done, after := 0, -0.5 // the nodes of model that have a place, and the last of those places
	for _, m := range inStep(meetings(joint, model)) {
		end := float64(m.joint) + 0.5
		step := min(1, (end-after)/float64(m.own-done+1))
		for ; done <= m.own; done++ {
			place[model[done]] = end - step*float64(m.own-done)
		}
		after = end
	}
	if slices.ContainsFunc(model[done:], func(n *ir.Node) bool { return largestShared(n) != nil }) {
		after = float64(len(joint)) // it goes on by itself
	}
	for _, n := range model[done:] {
		place[n] = after
	}
	merged := slices.Concat(joint, model)
	slices.SortStableFunc(merged, func(a, b *ir.Node) int { return cmp.Compare(place[a], place[b]) })
	return merged
}

// meeting is the positions of two nodes that read one weight.
type meeting struct{ joint, own int }

// meetings pairs the readers of each weight in turn.
func meetings(joint, model []*ir.Node) (all []meeting) {
	readers := map[*ir.Value][]int{}
	for i, n := range joint {
		if w := largestShared(n); w != nil {
			readers[w] = append(readers[w], i)
		}
	}
	for i, n := range model {
		if w := largestShared(n); len(readers[w]) > 0 {
			all, readers[w] = append(all, meeting{readers[w][0], i}), readers[w][1:]
		}
	}
	return all
}

// largestShared returns the largest constant of a node that another model could have too, or nil.
func largestShared(n *ir.Node) (largest *ir.Value) {
	for _, v := range n.Reads() {
		if isWorthSharing(v) && (largest == nil || v.Constant().Size() > largest.Constant().Size()) {
			largest = v
		}
	}
	return largest
}

// inStep returns the most meetings that come in one order for both: a longest increasing subsequence.
func inStep(all []meeting) (kept []meeting) {
	var ends []int // of the best run of each length
	before := make([]int, len(all))
	for i, m := range all {
		length := sort.Search(len(ends), func(k int) bool { return all[ends[k]].joint >= m.joint })
		if before[i] = -1; length > 0 {
			before[i] = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, i)
		}
		ends[length] = i
	}
	if len(ends) > 0 {
		for i := ends[len(ends)-1]; i >= 0; i = before[i] {
			kept = append(kept, all[i])
		}
	}
	slices.Reverse(kept)
	return kept
}
