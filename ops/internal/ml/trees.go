package ml

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The ensembles of decision trees, and the two ways in which their attributes list a forest.
func init() {
	ensemble := record("TreeEnsemble", bindTreeEnsemble).With(op.Compares)
	ensemble.Since = 5
	op.Register(ensemble, record("TreeEnsembleClassifier", bindTreeClassifier).With(op.Compares), record("TreeEnsembleRegressor", bindTreeRegressor).With(op.Compares))
}

// forestByPosition reads the lists of TreeEnsemble, in which forks and leaves are apart and go by their positions.
func forestByPosition(n op.Node) *forest {
	tests, splits, features := tensor.Values[int](listOf(n, "nodes_modes")), numbersOf(n, "nodes_splits"), n.Ints("nodes_featureids")
	n.Ignore("nodes_hitrates")
	missing := n.IntsOr("nodes_missing_value_tracks_true", len(tests), 0)
	sameLengths("nodes", len(tests), len(splits), len(features))
	f, sets := &forest{members: map[place][]float64{}}, numbersOf(n, "membership_values")
	for i, mode := range tests {
		if mode < 0 || mode > int(member) {
			op.Failf("%d is not one of the nodes_modes", mode)
		}
		f.forks = append(f.forks, fork{split: splits[i], feature: narrow("feature", features[i]), test: test(mode), missingIsTrue: missing[i] != 0})
		if test(mode) == member {
			end := slices.IndexFunc(sets, math.IsNaN) // which ends each set
			if end < 0 {
				end = len(sets)
			}
			f.members[place(i)], sets = sets[:end], sets[min(end+1, len(sets)):]
		}
	}
	for side, name := range []string{"nodes_false", "nodes_true"} {
		next, isLeaf := n.Ints(name+"nodeids"), n.Ints(name+"leafs")
		sameLengths("nodes", len(tests), len(next), len(isLeaf))
		for i, id := range next {
			p := place(narrow("node", id))
			f.forks[i].next[side] = op.Either(isLeaf[i] != 0, ^p, p)
		}
	}
	targets, weights := n.Ints("leaf_targetids"), numbersOf(n, "leaf_weights")
	sameLengths("leaves", len(targets), len(weights))
	for i, target := range targets {
		f.leaves = append(f.leaves, []vote{{target, weights[i]}})
	}
	for _, root := range op.Required[[]int](n, "tree_roots") {
		f.roots = append(f.roots, place(narrow("node", root)))
	}
	return f
}

func bindTreeEnsemble(n op.Node) op.Rules {
	f, t := forestByPosition(n), n.Int("post_transform", 0)
	f.targets, f.aggregate = n.Positive("n_targets"), aggregate(n.Int("aggregate_function", int(sum)))
	if t < 0 || t >= len(transforms) || f.aggregate < average || f.aggregate > greatest {
		op.Failf("its post_transform must be from 0 to 4 and its aggregate_function from 0 to 3, not %d and %d", t, f.aggregate)
	}
	return f.predictor(func(y tally) int { return transform(transforms[t]).byBestScore(y.scores) }).rules(tensor.Undefined)
}

var testsByName = map[string]test{
	"BRANCH_LEQ": atMost, "BRANCH_LT": below, "BRANCH_GTE": atLeast, "BRANCH_GT": above, "BRANCH_EQ": equal, "BRANCH_NEQ": unequal,
}

// forestByID reads the older lists, in which each node has the numbers of its tree and of itself. The names
// of the lists of votes begin with voters. A tree's root is the first of its nodes.
func forestByID(n op.Node, voters string) *forest {
	type id struct{ tree, node int }
	trees, nodes, features := n.Ints("nodes_treeids"), n.Ints("nodes_nodeids"), n.Ints("nodes_featureids")
	modes, splits := op.Required[[]string](n, "nodes_modes"), numbersOf(n, "nodes_values")
	next, missing := [2][]int{n.Ints("nodes_falsenodeids"), n.Ints("nodes_truenodeids")}, n.Ints("nodes_missing_value_tracks_true")
	sameLengths("nodes", len(trees), len(nodes), len(features), len(modes), len(splits), len(next[0]), len(next[1]))
	n.Ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
	f, places, rooted := &forest{}, make(map[id]place, len(nodes)), map[int]bool{}
	for i, mode := range modes {
		p := place(len(f.forks))
		if test, known := testsByName[mode]; known {
			f.forks = append(f.forks, fork{split: splits[i], feature: narrow("feature", features[i]), test: test, missingIsTrue: i < len(missing) && missing[i] != 0})
		} else if p, f.leaves = ^place(len(f.leaves)), append(f.leaves, nil); mode != "LEAF" {
			op.Failf("%q is not one of the nodes_modes", mode)
		}
		if places[id{trees[i], nodes[i]}] = p; len(places) <= i {
			op.Failf("its tree %d has two nodes numbered %d", trees[i], nodes[i])
		}
		if !rooted[trees[i]] {
			f.roots, rooted[trees[i]] = append(f.roots, p), true
		}
	}
	find := func(tree, node int) place {
		p, ok := places[id{tree, node}]
		if !ok {
			op.Failf("its tree %d has no node %d", tree, node)
		}
		return p
	}
	for i, tree := range trees {
		if p := find(tree, nodes[i]); p >= 0 {
			f.forks[p].next = [2]place{find(tree, next[0][i]), find(tree, next[1][i])}
		}
	}
	trees, nodes = n.Ints(voters+"_treeids"), n.Ints(voters+"_nodeids")
	targets, weights := n.Ints(voters+"_ids"), numbersOf(n, voters+"_weights")
	sameLengths("weights of leaves", len(trees), len(nodes), len(targets), len(weights))
	for i, tree := range trees {
		if p := find(tree, nodes[i]); p < 0 { // old exporters gave forks weights too, which never count
			f.leaves[^p] = append(f.leaves[^p], vote{targets[i], weights[i]})
		}
	}
	return f
}

// addBases adds to each of the first scores its base value.
func (t tally) addBases(bases []float64) {
	for i, base := range bases {
		t.add(i, base)
	}
}

func bindTreeRegressor(n op.Node) op.Rules {
	f, bases, t := forestByID(n, "target"), numbersOf(n, "base_values"), transformOf(n)
	f.aggregate = op.Choice(n, "aggregate_function", "SUM", map[string]aggregate{"AVERAGE": average, "SUM": sum, "MIN": least, "MAX": greatest})
	if f.targets = n.Positive("n_targets"); bases != nil {
		sameLengths("base_values and targets", len(bases), f.targets)
	}
	return f.predictor(func(y tally) int {
		y.addBases(bases)
		return t.byBestScore(y.scores)
	}).rules(tensor.Float32)
}

func bindTreeClassifier(n op.Node) op.Rules {
	f, bases, t := forestByID(n, "class"), numbersOf(n, "base_values"), transformOf(n)
	labels := listOf(n, "classlabels_strings", "classlabels_int64s")
	if f.targets, f.aggregate = labels.Len(), sum; len(bases) > f.targets {
		op.Failf("it has %d base_values for %d classes", len(bases), f.targets)
	}
	finish := func(y tally) int {
		y.addBases(bases)
		label := op.None
		for i, score := range y.scores {
			if y.voted[i] && (label == op.None || score > y.scores[label]) {
				label = i
			}
		}
		t.apply(y.scores)
		return max(label, 0)
	}
	if voted := n.Ints("class_ids"); f.targets == 2 && len(bases) < 2 && len(voted) > 0 && slices.Max(voted) == 0 {
		// Exporters have all leaves vote for the first of two classes, and mean the second.
		isProbability := slices.Min(numbersOf(n, "class_weights")) >= 0
		spread := t.ofTwo(isProbability)
		finish = func(y tally) int {
			y.addBases(bases)
			score := y.scores[0]
			spread(y.scores, score)
			return secondIf(score > op.Either(isProbability, 0.5, 0))
		}
	}
	p := f.predictor(finish)
	p.labels = labels
	return p.rules(tensor.Float32)
}
