// Package transform carries out a plan of package partition. It emits standard operators at the source's own
// opset, and leaves the source as it was.
//
// A model goes through these phases. Step, part, factor and tile mean what they do in package partition.
//
//  1. Prepare copies its graph for planning (prepare.go), and brings hidden weights out of functions, fused lookups
//     (embedding.go), and branches and loops (package control). FoldShapes may then turn its arithmetic on
//     sizes into constants (fold.go).
//  2. Split has package partition decide on a plan, which is a list of steps for each device (transform.go).
//     SplitTogether does so for several models (together.go).
//  3. Each step is lowered to nodes (rewrite.go). Most are the source's operator once more, on shards (splitter.go,
//     shard.go), or a reshard: slicing, joining, or combining partial results (reshard.go).
//  4. The new graph is cut into stages, each a graph that one device runs without waiting for another. Their
//     memory is counted anew (stages.go), and Split refuses a plan that then does not fit.
//
// Some steps are lowered to other operators than the source's:
//
//	rows.go                  a lookup in a table that is cut by rows
//	reduce.go                Softmax, TopK and the like along a cut axis
//	quantized.go             a quantized product that is cut along its sum
//	absorb.go                a product that reads a tied table without its Transpose
//	sizes.go, statistics.go  the bounds of tiles, and normalizations across them
//	sparse*.go               a block-sparse product, on block-major activations (blockmajor.go, carry.go)
//	lowerctc.go              a CTC decoder as a Loop
//
// For a sparse weight, block columns with the same number of blocks form a bucket, which is one Gather, one Reshape
// and one batched MatMul. Short columns are padded with blocks of zeros where that saves a bucket.
//
// # Adding a rewrite
//
// Most need only the operator's factors, and the trait Lookup, Product, Convolution or Reduction, so that a cut may
// start there (see package ops). One that emits other nodes needs its steps in partition/parts.go, and their lowering
// in a file here, called from rewriter.lower. The tests then fail until the proof has a rule for it;
// compare/internal/proof/doc.go says how to add one.
package transform
