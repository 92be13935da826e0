// Package ops defines each operator once: the opsets that have it, its shape rule, its cost, how it
// may be cut, and its kernel. Shape inference, the planner, the splitter and the runtime all read
// these records.
//
// Most files register one family of operators and are named after it. Those of ONNX Runtime's own
// domain begin with vendor, and those that join several nodes into one step with fuse. The rest is
// what an operator is written with:
//
//	op.go, attributes.go    the record of an operator, and the reading of a node's attributes
//	shaperule.go, fact.go   what a shape rule sees of one node
//	infer*.go               inference over a whole graph
//	factor.go, part.go      the loops that may be cut, and fitting a node to its share of one
//	call.go, operands.go    what a kernel sees of one node
//	eval.go                 defining an operator through others
//	failure.go              how rules and kernels report bad operands
package ops
