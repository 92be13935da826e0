package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
)

func inspectCommand(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "inspect MODEL|DIR",
		Short: "Describe a model or a split folder",
		Example: `  onnxsplit inspect model.onnx
  onnxsplit inspect out --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			result, err := onnxsplit.Inspect(args[0])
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

// counts lists names with their numbers, the largest first.
func counts(numbers map[string]int) string {
	names := slices.SortedFunc(maps.Keys(numbers), func(a, b string) int { return cmp.Or(numbers[b]-numbers[a], strings.Compare(a, b)) })
	for i, name := range names {
		names[i] = fmt.Sprint(name, " ", numbers[name])
	}
	return strings.Join(names, ", ")
}
