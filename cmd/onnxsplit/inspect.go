package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
)

func inspectCommand(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "inspect MODEL|DIR",
		Short: "Describe a model or a split folder",
		Example: `  onnxsplit inspect model.onnx
  onnxsplit inspect out --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			c.progress.show("reading", 0, 0)
			result, err := onnxsplit.Inspect(args[0])
			c.progress.end()
			if err != nil {
				return err
			}
			c.show(result, func(w io.Writer) {
				printInspection(w, result)
				if result.Split != nil {
					fmt.Fprintln(w)
					c.printManifest(w, result.Split)
				}
			})
			return nil
		},
	}
}

func printInspection(w io.Writer, r *onnxsplit.Inspection) {
	for i, name := range slices.Sorted(maps.Keys(r.Models)) {
		if i > 0 {
			fmt.Fprintln(w)
		}
		line(w, "Model %s:", name)
		printInspection(w, r.Models[name])
	}
	if len(r.Models) > 0 {
		return
	}
	line(w, "IR %d, opset %s. %s, %s of weights (%d bytes).",
		r.IRVersion, counts(r.Opsets), plural(r.Nodes, "node"), size(r.WeightBytes), r.WeightBytes)
	var rows [][]any
	for _, p := range r.Inputs {
		rows = append(rows, []any{"input", p.Name, p.Signature()})
	}
	for _, p := range r.Outputs {
		rows = append(rows, []any{"output", p.Name, p.Signature()})
	}
	fmt.Fprintln(w)
	table(w, rows)
	if len(r.Largest) > 0 {
		rows = [][]any{{"largest weights", "type", "size", "read by"}}
		for _, weight := range r.Largest {
			rows = append(rows, []any{weight.Name, weight.Signature(), size(weight.Bytes), strings.Join(weight.ReadBy, ", ")})
		}
		fmt.Fprintln(w)
		table(w, rows)
	}
	printSparseFound(w, r.Sparse)
	fmt.Fprintln(w)
	line(w, "Operators: %s.", counts(r.Operators))
	if len(r.Unsupported) > 0 {
		line(w, "The runtime lacks %s, so a split is checked by parts.", strings.Join(r.Unsupported, ", "))
	}
	if r.Overridable > 0 {
		line(w, "Weights that are also inputs: %d. They stay whole unless split is given --freeze.", r.Overridable)
	}
}

// printSparseFound lists the first of the block-sparse products that a model has.
func printSparseFound(w io.Writer, products []folder.SparseProduct) {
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
