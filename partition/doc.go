// Package partition decides which operators to split, how far, and where every piece goes. It
// changes no graph: package transform carries out the Plan.
//
// Decide turns a Request into a Plan in these steps, each in the file that is named:
//
//  1. It finds the strands: sets of nodes that can be cut together along one loop (seeds.go, grow.go).
//     Block-sparse products and CTC decoders are strands of their own kind (sparse.go, ctc.go).
//  2. It makes a cost model: the time and memory of each node and each strand (costmodel.go,
//     strandcost.go). Nodes that are cheaper to repeat than to send drop out here (recompute.go).
//  3. It lists a few schemes, each a choice of which strands may be cut, and how (scheme.go).
//  4. Under each scheme it groups the nodes into units that are placed as one (units.go), and poses
//     those as a problem for package placement (problem.go). A strand becomes a chain of small pieces,
//     so that where the search ends a device, it also splits the strand.
//  5. It solves the problems, and of the placements near the best takes the one with the least
//     traffic. It has that plan carried out and counted (account.go), and searches again if the
//     estimates were off (search.go). Tiny graphs are then improved node by node (polish.go).
//  6. It works out a value that no plan can beat (bound.go).
//
// Those steps are for one number of devices. Others are tried if the plan does not fit, or if fewer
// may do better (devices.go, nofit.go). A Layout replaces steps 3 to 5 by an earlier result (layout.go).
package partition
