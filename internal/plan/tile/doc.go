// Package tile works out how activations are cut along their batch, their sequence or their height and width.
// It knows graphs and sizes, and nothing of devices or costs.
//
// A tile is a value without some positions at each end of one axis. Every operator runs on it unchanged, with its own
// padding. Near an end that is not the value's own, a convolution then gives positions that mean nothing. So a
// tile has a margin, the halo, around the positions that are its own. Each window spoils a little of the
// halo, until it is renewed from the neighbours.
//
//  1. Follow finds the nodes that a cut passes through, and how each value lies (follow.go, cutaxis.go).
//  2. The caller keeps those that are worth it.
//  3. A grid divides the axis into units, of which each value has a whole number of positions, whatever the strides.
//     It deals them to the parts (grid.go).
//  4. The nodes fall into segments, between which halos are exchanged. Within one they are recomputed (segments.go).
//
// Every bound is an ir.Dim in the sizes of the model's inputs, so the result takes any size that the source does.
// No tile is ever empty for want of positions: where there are too few, tiles overlap.
package tile
