// Package compare decides whether two graphs compute the same, and finds where they part. It knows
// nothing of planning or splitting, so that it can judge them.
//
// Graphs compares any two, and Split checks a rewrite against its source. Saved holds a graph against outputs
// from elsewhere. Each gives a Report. The first graph is the reference, A in the manual.
//
// # Terms
//
//	pair       a value of each graph that should be equal
//	region     the nodes that differ on the way to some pairs; a side is those of one graph
//	class      values that are known or assumed to be equal, which one of them stands for (twins.Classes)
//	whole run  a run of the first graph from its inputs; a trial runs the two sides of one region
//	recipe     how to generate one set of inputs or operands: a point of the domain. The base is where a search starts
//	marks      numbers that a recipe puts in the place of random ones
//	flag       a boolean of one element; a setting fixes the flags and single integers that choose branches
//	threshold  a constant at which a node changes its behaviour; its levels are the inputs that meet it
//	failure    a pair that differs beyond rounding on the same operands
//	cause      a difference in the graphs' text; it stands if no passing test can excuse it
//	doubt      a place that the search could not test, which leaves the verdict undecided
//
// # Steps
//
//  1. Align (align.go). Weights with the same bytes, and nodes that apply the same operator to the same
//     values, are twins and need no test. Any other result of the second graph that stands for a value of
//     the first makes a pair with it. If all pairs are equal, so are the outputs. Package proof finds the
//     pairs that it can prove, and the rest are guessed (guess.go).
//  2. Cut out regions (region.go). Each starts from operands that both graphs have.
//     If it is not proved, its new weights are looked for in its old ones, to find damage.
//     The check of a split that is proved only runs each region once (split.go), and ends here.
//  3. Make whole runs (runs.go). The first graph runs on given and generated inputs, and the second
//     side of each region runs on the very operands that it computes, so that no error is inherited.
//  4. Search each region alone (search.go), widened by the nodes that keep its operands valid (operands.go).
//     The domain (domain.go) is what is tried: each setting, sizes (sizes.go), masks, the rows of tables (sweep.go,
//     keys.go), thresholds (thresholds.go, conditions.go), and a ladder of floats of growing magnitude. A region that
//     is proved needs only the masks, the flags, the ladder, and sizes of 0 and 1.
//  5. Replay and steer (runs.go). More whole runs try to carry what was found through to the outputs, and
//     look for overflow (extremes.go).
//  6. Conclude (verdict.go, ranges.go), from the pairs that failed (evidence.go) and from the differences in the
//     graphs' text (causes.go). What is known to differ but did not show is undecided, never equal.
//     Wrong declarations, and dead nodes that fail, count too (declared.go).
//
// With a tolerance, or a least cosine, SQNR or top-1 agreement, the comparison is a gate (gate.go), and takes other steps:
//
//  1. Stream the input sets through both graphs (sets.go). Without any, generate ordinary ones (ordinary.go).
//  2. Hold the outputs against their limits (outputs.go, limits.go), and list the changes that no set got to (reach.go).
//  3. If it fails, cut the second graph into layers (layers.go), and rank them by their own error (ranking.go).
//
// The parts that stand alone are packages under internal:
//
//	proof       shows a changed value equal over the reals
//	twins       shows values equal from the graphs' text
//	shards      finds the bytes of new weights in old ones
//	generate    makes inputs that a graph accepts
//	discrete    finds what follows from sizes, masks and integers alone
//	thresholds  finds where a graph changes its behaviour abruptly
//	bounds      finds the range that a value cannot leave
//	rounding    tells rounding from a real difference
//	eval        runs graphs and parts of them
//	elements    finds where two values differ
package compare
