// Package fuse finds groups of nodes that one kernel computes faster, to the same bits, half-precision
// roundings included. A step never hides an output or a watched value, and if the operands do not suit its kernel,
// its nodes run one by one.
//
//	chain      elementwise nodes, Cast, Clip and BatchNormalization, whose values stay in the nearest cache
//	head       the product or convolution before a chain, which applies bias, residual and clamp in registers
//	attention  MatMul, a chain, Softmax, MatMul, with a few rows of scores at a time
//	experts    a Gather from a stack and its MatMul, without copying the matrices
//	coded      DequantizeLinear of a 4-bit weight and its MatMul, without a copy in floats
//	rotary     x*cos + Concat(-a, b)*sin, in one pass
//	norm       RMS and layer normalisation written out, in one pass over each row
//	bags       Gather and then ReduceSum or ReduceMean, without copying the rows
//	gathered   a block-sparse product, without copying the blocks
//
// To add one, write a pattern, list it in fuse.go, and give it cases and near misses in fuse_test.go.
package fuse
