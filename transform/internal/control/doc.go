// Package control brings the weights of an If, a Loop or a Scan out of its subgraphs, so that the nodes which
// read them can be placed and cut like any others.
//
// An If becomes a chain of small Ifs on the same condition, the links, with ordinary nodes between them. Each
// node of a branch appears once, with its operator and attributes, in one of three places:
//
//   - Between the links, if both branches have it. Where they give it different operands, an output of a link
//     chooses: it is the one operand or the other.
//   - Between the links, if it reads a large weight that the other branch does not. A link gives it an empty
//     operand when its own branch is not taken, and nothing then reads its result.
//   - In its own branch of a link. If a later link reads its result, that is an output of this one, for which the
//     other branch gives a placeholder that is never read.
//
// So under either value of the condition, putting each link's branch in its place gives the source's branch
// again, but for Identity nodes, nodes that nothing reads, and repeats that are computed once. Constants move to the
// outer graph, where those with the same bytes are one.
//
// Of a Loop or a Scan, the large lookups and products that are the same in every turn run once, before it.
package control
