// Package compare decides whether two graphs compute the same, and finds where they part. It knows
// nothing of planning or splitting, so that it can judge them.
//
// Graphs compares any two, and Split checks a rewrite against its source. Either gives a Report. The first graph is
// the reference, A in the manual. A pair is a value of each graph that should be equal, and a region the nodes
// that differ on the way to some pairs. A comparison takes these steps:
//
//  1. Align (align.go). Weights with the same bytes, and nodes that apply the same operator to the same
//     values, are twins and need no test. Any other result of the second graph that stands for a value of
//     the first makes a pair with it. If all pairs are equal, so are the outputs. Package proof finds the
//     pairs that it can prove, and the rest are guessed.
//  2. Cut out regions (region.go). Each starts from operands that both graphs have.
//     If it is not proved, its new weights are looked for in its old ones, to find damage.
//     The check of a split that is proved only runs each region once (split.go), and ends here.
//  3. Make whole runs (runs.go). The first graph runs on given and generated inputs, and the second
//     side of each region runs on the very operands that it computes, so that no error is inherited.
//  4. Search each region alone (search.go), widened by the nodes that keep its operands valid (operands.go).
//     The domain (domain.go) is what is tried: each setting of the inputs that choose a branch, sizes (sizes.go), masks,
//     the rows of tables (sweep.go), the constants that values are compared with (thresholds.go), and a ladder of
//     floats of growing magnitude. A region that is proved needs only the masks and the ladder.
//  5. Replay and steer (runs.go). More whole runs try to carry what was found through to the outputs.
//  6. Conclude (verdict.go), from the pairs that failed (evidence.go) and from the differences in the
//     graphs' text (causes.go). What is known to differ but did not show is undecided, never equal.
//
// With a tolerance or a least figure the comparison is a gate (gate.go), and takes other steps:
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
//	rounding    tells rounding from a real difference
//	eval        runs graphs and parts of them
//	elements    finds where two values differ
package compare
