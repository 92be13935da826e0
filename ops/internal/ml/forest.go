package ml

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// test is what a fork asks of its feature, by TreeEnsemble's numbers.
type test uint8

const (
	atMost test = iota
	below
	atLeast
	above
	equal
	unequal
	member
)

// place is a fork by its position, or a leaf by the complement of its position.
type place int32

// fork is an inner node of a tree.
type fork struct {
	split         float64
	next          [2]place // if the test fails, and if it holds
	feature       int32
	test          test
	missingIsTrue bool
}

// vote is what a leaf gives one target.
type vote struct {
	target int
	weight float64
}

// aggregate says how the votes for a target make its score, by TreeEnsemble's numbers.
type aggregate int

const (
	average aggregate = iota
	sum
	least
	greatest
)

// forest is an ensemble of trees, however its node lists them.
type forest struct {
	roots     []place
	forks     []fork
	members   map[place][]float64
	leaves    [][]vote
	targets   int
	aggregate aggregate

	features, depth int // that a row must have, and of the deepest tree: check finds both
}

// check makes sure that every path ends in a leaf, and every vote is for a target.
func (f *forest) check() {
	parents := make([]int, len(f.forks))
	reach := func(p place) {
		if int(p) >= len(f.forks) || int(^p) >= len(f.leaves) {
			op.Failf("one of its trees leads to a node that it lacks")
		}
	}
	for _, root := range f.roots {
		reach(root)
	}
	for _, k := range f.forks {
		f.features = max(f.features, int(k.feature)+1)
		for _, p := range k.next {
			if reach(p); p >= 0 {
				parents[p]++
			}
		}
	}
	// Forks are peeled off by levels, and those of a cycle stay.
	level := slices.DeleteFunc(op.IndexRange(0, len(parents)), func(i int) bool { return parents[i] > 0 })
	for ; len(level) > 0; f.depth++ {
		var next []int
		for _, i := range level {
			for _, p := range f.forks[i].next {
				if p >= 0 {
					if parents[p]--; parents[p] == 0 {
						next = append(next, int(p))
					}
				}
			}
		}
		level = next
	}
	if slices.ContainsFunc(parents, func(n int) bool { return n > 0 }) {
		op.Failf("one of its trees has a cycle")
	}
	for _, votes := range f.leaves {
		for _, v := range votes {
			if v.target < 0 || v.target >= f.targets {
				op.Failf("a leaf votes for number %d of its %d targets or classes", v.target, f.targets)
			}
		}
	}
}

// narrow returns a position or a feature's number, which must fit a fork's fields.
func narrow(what string, n int) int32 {
	if n < 0 || n >= math.MaxInt32 {
		op.Failf("%d cannot be the number of a %s", n, what)
	}
	return int32(n)
}

// leaf returns the votes of the leaf that a row of features reaches.
func (f *forest) leaf(at place, features []float64) []vote {
	for at >= 0 {
		at = f.step(at, features)
	}
	return f.leaves[^at]
}

// step returns where a row of features goes from a fork.
func (f *forest) step(at place, features []float64) place {
	k := &f.forks[at]
	x, holds := features[k.feature], false
	switch k.test {
	case atMost:
		holds = x <= k.split
	case below:
		holds = x < k.split
	case atLeast:
		holds = x >= k.split
	case above:
		holds = x > k.split
	case equal:
		holds = x == k.split
	case unequal:
		holds = x != k.split
	case member:
		holds = slices.Contains(f.members[at], x)
	}
	return k.next[secondIf(holds || k.missingIsTrue && math.IsNaN(x))]
}

// probes yields, for each fork, rows that get to it with its feature at the split, on both sides of that, and missing.
func (f *forest) probes(yield func([]float64) bool) {
	const apart = 0x1p-10 // more than rounding moves a feature, on the way to later forks
	type visit struct {
		root, at place
		row      []float64 // that gets there
	}
	var work []visit
	for _, root := range f.roots {
		work = append(work, visit{root, root, make([]float64, f.features)})
	}
	for seen := map[place]bool{}; len(work) > 0; {
		v := work[len(work)-1]
		if work = work[:len(work)-1]; v.at < 0 || seen[v.at] {
			continue
		}
		k, inf := f.forks[v.at], float32(math.Inf(1))
		split := float32(k.split)
		beside := []float32{split * (1 - apart), split * (1 + apart), math.Nextafter32(split, -inf), math.Nextafter32(split, inf)}
		values := slices.Concat(tensor.Values[float64](tensor.Of(beside)), []float64{k.split}, f.members[v.at])
		if seen[v.at] = true; k.missingIsTrue {
			values = append(values, math.NaN())
		}
		ways := map[place]bool{}
		for _, x := range append(values, v.row[k.feature]) {
			row, at := slices.Clone(v.row), v.root
			for row[k.feature] = x; at >= 0 && at != v.at; {
				at = f.step(at, row)
			}
			if at != v.at {
				continue // an earlier fork has the same feature
			} else if !yield(row) {
				return
			}
			if next := f.step(at, row); !ways[next] {
				ways[next], work = true, append(work, visit{v.root, next, row})
			}
		}
	}
}

// tally is the scores of one row, while votes are counted.
type tally struct {
	scores []float64
	voted  []bool
	single bool // sums are rounded to float32, as ONNX Runtime's are: ties between classes are common, and turn on that
}

func (t tally) add(target int, weight float64) {
	if t.scores[target] += weight; t.single {
		t.scores[target] = float64(float32(t.scores[target]))
	}
	t.voted[target] = true
}

func (f *forest) count(t tally, features []float64) {
	for _, root := range f.roots {
		for _, v := range f.leaf(root, features) {
			switch {
			case f.aggregate <= sum || !t.voted[v.target]:
				t.add(v.target, v.weight)
			case (f.aggregate == least) == (v.weight < t.scores[v.target]):
				t.scores[v.target] = v.weight
			}
		}
	}
	if f.aggregate == average {
		for i := range t.scores {
			t.scores[i] /= float64(len(f.roots))
		}
	}
}

// predictor counts each row's votes, of which finish makes the scores.
func (f *forest) predictor(finish func(t tally) (label int)) predictor {
	f.check()
	return predictor{features: op.None, width: f.targets, probes: f.probes, flops: len(f.roots) * (f.depth + 1), prepare: func(c *op.Call) func(int, []float64) int {
		x := tableOf(c, precision(c))
		all, width, single := op.Elements[float64](c, x), x.Shape()[1], x.DType() == tensor.Float32
		if width < f.features {
			op.Failf("its trees read %d features, and its input has %d", f.features, width)
		}
		return func(row int, scores []float64) int {
			t := tally{scores, make([]bool, len(scores)), single}
			f.count(t, all[row*width:][:width])
			return finish(t)
		}
	}}
}
