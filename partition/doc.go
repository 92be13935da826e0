// Package partition decides which operators to split, how far, and where every piece goes. It
// changes no graph: package transform lowers the Plan's program, and its example makes a Request.
//
// A plan is a row of stages, each some devices wide. One device wide, the row is a pipeline, in which an operator is
// cut only where a device is full. In a wide stage all devices work on each layer at once. A cut can start at three things:
//
//   - A weight. The nodes that are cut with it along one loop are a Group, such as an attention block by heads.
//   - State, an input that an output replaces in the next run (state.go). It is cut with the group that renews it,
//     or else lies whole where its successor is made (resident.go).
//   - An activation. The nodes that then run on tiles of it are a Tiling (tilings.go), whose geometry package tile has.
//
// # Terms
//
//	stage     the devices that share some layers, as in pipeline parallelism; a wide one is tensor parallel.
//	          Package program calls each graph that a device runs a stage, and one of ours may become many of those
//	factor    a loop of an operator, which runs along some axes of its operands and results (ops.Factor)
//	step      of a group: the smallest slice of its loop, such as one head. Of a program: one action of one device
//	part      a node's work on one Share, which is consecutive steps of its group, or on one tile
//	runs      the sections of a fused axis that are cut alike, such as Q, K and V
//	home      the devices of a node that is not split
//	scenario  one set of input shapes that the plan must fit
//	tables    of the runtime: its own memory for each node and graph (program.Tables)
//	estimate  of memory: a stage's bytes as placement adds them up. What decides is the count of package program
//
// # The search
//
// Decide turns a Request into a Plan as follows:
//
//  1. It lists the nodes to place (model.go), with their times (estimate.go). Those that compute from weights alone
//     (derivations.go) or are cheaper to repeat than to send (recompute.go) drop out, and are made where they are read.
//  2. It finds the groups (seeds.go, grow.go) and keeps those that are worth cutting (candidates.go).
//     Block-sparse products and CTC decoders are groups of their own kind (sparse.go, ctc.go).
//  3. It lists the variants, which are families of plans: how wide a stage is, and what may be cut (variant.go).
//  4. For each it gathers the nodes into units that are placed as one, such as the readers of a weight (units.go). In a
//     pipeline a group is a chain of small units, so that a border inside the chain cuts it there. Package placement
//     says where the stages end (row.go). Within a wide stage, the units are dealt to devices (deal.go).
//  5. It writes each such plan out as steps (steps.go, parts.go, tiles.go), which package program counts. The
//     search keeps the best (search.go). If none fits, it tries tiles that run in turn on each device (turns.go).
//  6. It works out a value that no plan can beat (bound.go), or says what would fit (nofit.go).
//
// For memory, 4 and 5 are repeated on a ladder of limits, whose rungs are 1% apart, each time with the fewest stages
// and then the least traffic. None of that depends on the number of devices, so more devices choose among all the plans
// of fewer. Budgets count iterations and not time, so a plan does not depend on the machine.
//
// The caller gets the scenarios from Cases and Size (cases.go, assume.go). It may pin nodes, and name values at which a
// stage must end, the request's Cuts (pins.go). A limit on each weight divides the shares further (maxtensor.go).
// A Layout, the record of an earlier plan, replaces the search (layout.go). A Joint plans several models as one graph (joint.go).
package partition
