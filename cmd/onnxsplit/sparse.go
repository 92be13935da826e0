package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
)

func sparseFlags(flags *pflag.FlagSet, options *onnxsplit.SplitOptions) {
	flags.StringVar(&options.Block, "block", "", "cut sparse matrices into blocks of `RxC` elements (default: the shape that costs least)")
	options.MemoryCycleRatio = flags.Float64("memory-cycle-ratio", blocks.DefaultMemoryCycleRatio,
		"how much memory counts beside work, as a `SHARE` from 0 to 1, when blocks are dealt to devices")
}

// printSparse sums up the products that a split computes block by block.
func printSparse(w io.Writer, products []sparse.Summary) {
	if len(products) == 0 {
		return
	}
	shapes := map[string]int{}
	var present, all float64
	for _, p := range products {
		elements := float64(p.Shape[0]) * float64(p.Shape[1]) * float64(p.Shape[2])
		present, all = present+p.Density*elements, all+elements
		shapes[blockOf(p)]++
	}
	blocks := counts(shapes)
	if len(shapes) == 1 {
		blocks = blockOf(products[0])
	}
	line(w, "block-sparse: %s with %s of the blocks present (%s).", plural(len(products), "product"), percent(present/all), blocks)
}

// printSparseFound lists the first of the block-sparse products that a model has.
func printSparseFound(w io.Writer, products []sparse.Summary) {
	const listed = 10
	if len(products) == 0 {
		return
	}
	rows := [][]any{{"block-sparse product", "sparse", "shape", "block", "present", "estimated time"}}
	for _, p := range products[:min(len(products), listed)] {
		shape := fmt.Sprintf("%dx%d", p.Shape[1], p.Shape[2])
		if p.Shape[0] > 1 {
			shape = strconv.Itoa(p.Shape[0]) + "x" + shape
		}
		rows = append(rows, []any{p.Node, p.Sparse, shape, blockOf(p), percent(p.Density), percent(p.Time) + " of dense"})
	}
	fmt.Fprintln(w)
	table(w, rows)
	if len(products) > listed {
		line(w, "--json lists %d more.", len(products)-listed)
	}
}

func blockOf(p sparse.Summary) string {
	return sparse.Block{Rows: p.Block[0], Columns: p.Block[1]}.String()
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
