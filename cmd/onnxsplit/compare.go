package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/report"
)

func compareCommand(c *console) *cobra.Command {
	options := onnxsplit.CompareOptions{Note: c.note}
	options.Map, options.Ranges = map[string]string{}, map[string]compare.Range{}
	relative, absolute := map[string]float64{}, map[string]float64{}
	options.MinCosine, options.MinTop1, options.MinSQNR = map[string]float64{}, map[string]float64{}, map[string]float64{}
	options.Progress = func(done, total int) {
		if done < total {
			c.progress.show("running the input sets", done, total)
		} else {
			c.progress.show("comparing", 0, 0)
		}
	}
	var sizes sizeLists
	command := &cobra.Command{
		Use:   "compare A B",
		Short: "Decide whether two models compute the same, and find where they part",
		Long: `Decide whether two models compute the same, and find where they part.

Each side is a model or a split folder. B may also be saved outputs: an .npz file,
a test_data_set folder, or a folder of either.

What cannot be proved is searched over masks, sizes, constants and magnitudes.
--inputs adds to that search, and --range bounds it.

With a tolerance or a --min- flag it is a gate: the outputs on the inputs alone
decide, and if they fail, the changed layers are ranked by their own error.

The exit code is 0 for equal, 1 for different, and 4 if neither could be shown.`,
		Example: `  onnxsplit compare old.onnx new.onnx
  onnxsplit compare model.onnx quantized.onnx --inputs samples/ --min-cosine 0.99
  onnxsplit compare model.onnx from-device/ --inputs samples/ --atol 0.05`,
		Args: cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			scenarios, err := sizes.scenarios()
			if err != nil || len(scenarios) > 1 {
				return errors.New("compare takes one size for each dimension, and one shape for each input")
			}
			options.Dims, options.Shapes = scenarios[0].Dims, scenarios[0].Shapes
			options.Tolerances = tolerances(relative, absolute)
			c.progress.show("comparing", 0, 0)
			r, err := onnxsplit.Compare(command.Context(), args[0], args[1], options)
			c.progress.end()
			if err != nil {
				return err
			}
			c.exit = map[compare.Verdict]int{compare.Different: exitDifferent, compare.Undecided: exitUndecided}[r.Verdict]
			c.show(r, func(w io.Writer) { c.printReport(w, r) })
			return nil
		},
	}
	flags := command.Flags()
	flags.StringArrayVar(&options.Inputs, "inputs", nil, "run this .npz `FILE`, test_data_set folder, folder of either, or NAME=x.npy")
	flags.IntVar(&options.Samples, "samples", 2, "generate `N` sets of ordinary inputs")
	flags.Uint64Var(&options.Seed, "seed", 0, "generate those from the seed `N`")
	flags.Func("range", "bound the values of an input, or a dimension, as `NAME=LO:HI`", rangeFlag(options.Ranges))
	sizes = sizeFlags(flags, "", "")
	flags.Func("rtol", "accept an error of `[OUTPUT=]X` times each element of A, plus --atol", limitFlag(relative, "1e-3"))
	flags.Func("atol", "accept an absolute error of `[OUTPUT=]X`", limitFlag(absolute, "1e-3"))
	flags.Func("min-cosine", "ask for a cosine of `[OUTPUT=]X` on every input set", limitFlag(options.MinCosine, "0.99"))
	flags.Func("min-top1", "ask for the same top class in a share `[OUTPUT=]X` of all rows", limitFlag(options.MinTop1, "0.99"))
	flags.Func("min-sqnr", "ask for a signal-to-noise ratio of `[OUTPUT=]DB` on every input set", limitFlag(options.MinSQNR, "30"))
	flags.BoolVar(&options.Exact, "exact", false, "ask for equal bits")
	flags.Func("map", "pair an input or output of A with one of B, as `A=B`", mapFlag(options.Map))
	flags.BoolVar(&options.ExtraOutputs, "extra-outputs", false, "let B have outputs that A lacks")
	flags.StringVar(&options.Repro, "save-repro", "", "write the diverging nodes, their inputs and both results to `DIR`")
	flags.StringVar(&options.Report, "report", "", "write an HTML `FILE` that ranks the layers, and plots the error by input set and along the graph")
	flags.IntVar(&options.Threads, "threads", 0, "use `N` threads (default: one for each processor)")
	return command
}

// cutLast splits NAME=VALUE, where the name may hold "=" itself, or be left out with its "=".
func cutLast(text string) (name, value string) {
	at := strings.LastIndex(text, "=")
	return text[:max(at, 0)], text[at+1:]
}

func mapFlag(names map[string]string) func(string) error {
	return func(text string) error {
		a, b, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("write it as in logits=output_0")
		}
		names[a] = b
		return nil
	}
}

func rangeFlag(ranges map[string]compare.Range) func(string) error {
	return func(text string) error {
		name, bounds := cutLast(text)
		first, last, _ := strings.Cut(bounds, ":")
		lo, errLo := strconv.ParseFloat(first, 64)
		hi, errHi := strconv.ParseFloat(last, 64)
		if name == "" || errLo != nil || errHi != nil {
			return errors.New("write it as in pixels=0:255")
		}
		ranges[name] = compare.Range{Lo: lo, Hi: hi}
		return nil
	}
}

func limitFlag(byOutput map[string]float64, example string) func(string) error {
	return func(text string) (err error) {
		name, number := cutLast(text)
		if byOutput[name], err = strconv.ParseFloat(number, 64); err != nil {
			return fmt.Errorf("write it as in %s, or logits=%[1]s", example)
		}
		return nil
	}
}

// tolerances joins the two flags. What an output lacks, it takes from the flag without a name.
func tolerances(relative, absolute map[string]float64) map[string]compare.Tolerance {
	of := func(flag map[string]float64, output string) float64 {
		if x, ok := flag[output]; ok {
			return x
		}
		return flag[""]
	}
	outputs, joined := maps.Clone(relative), map[string]compare.Tolerance{}
	maps.Copy(outputs, absolute)
	for output := range outputs {
		joined[output] = compare.Tolerance{Rel: of(relative, output), Abs: of(absolute, output)}
	}
	return joined
}

func (c *console) printReport(w io.Writer, r *compare.Report) {
	if len(r.Outputs) > 0 {
		printOutputs(w, r)
		line(w, "")
	}
	if len(r.Layers) > 0 {
		printLayers(w, r)
		line(w, "")
	}
	if r.Divergence != nil {
		printDivergence(w, r.Divergence, r.Basis)
		line(w, "")
	} else if r.Rounding != nil {
		line(w, "Rounding starts at %v.", r.Rounding.StartsAt)
	}
	if r.SameNodes+r.ChangedNodes > 0 {
		line(w, "B has %s as in A, and %d changed in %s. Ran %s.",
			plural(r.SameNodes, "node"), r.ChangedNodes, plural(r.Regions, "region"), plural(r.InputSets, "input set"))
	}
	for _, change := range r.Unreached {
		line(w, "Not reached: %s.", change)
	}
	if len(r.LeftOut) > 0 {
		line(w, "Not covered: %s.", strings.Join(r.LeftOut, "; "))
	}
	for _, note := range r.Notes {
		line(w, "Note: %s.", note)
	}
	c.verdict(w, r)
}

func printOutputs(w io.Writer, r *compare.Report) {
	rows := [][]any{{"Output", "", "Max abs", "Max rel", "ULPs", "Cosine", "SQNR", "Top-1", "Top-k", "Passes at"}}
	namesSets := r.InputSets > 1 && r.Basis == compare.Data
	if namesSets {
		rows[0] = append(rows[0], "Worst set")
	}
	for _, o := range r.Outputs {
		row := outputRow(o, r)
		if namesSets && o.Mismatch == "" && o.Differing > 0 {
			row = append(row, o.WorstSet)
		}
		rows = append(rows, row)
	}
	table(w, rows)
}

func printLayers(w io.Writer, r *compare.Report) {
	const shown = 10
	line(w, "Layers by their own error, as SQNR on %s", plural(r.RankedOn, "input set"))
	rows := [][]any{{"  Own", "Inherited", "Total", "Node"}}
	for _, l := range r.Layers[:min(len(r.Layers), shown)] {
		rows = append(rows, []any{"  " + report.Decibels(l.SQNR), report.Decibels(l.Inherited), report.Decibels(l.Total), compare.Node{Name: l.Node, Op: l.Op}})
	}
	table(w, rows)
	if more := len(r.Layers) - shown; more > 0 {
		line(w, "  and %d more, which --json lists", more)
	}
}

func outputRow(o compare.Output, r *compare.Report) []any {
	row, first, top := []any{o.Name, "DIFFERS"}, "-", "-"
	if o.Pass {
		row[1] = "ok"
	}
	if o.Mismatch != "" {
		return row
	}
	if o.Rows > 0 {
		first = report.Share(o.Top1)
	}
	if o.K > 0 {
		top = fmt.Sprintf("%.4g%% of %d", 100*o.TopK, o.K)
	}
	short := func(x float64) string { return fmt.Sprintf("%.3g", x) }
	return append(row, short(o.MaxAbs), short(o.MaxRel), short(o.ULPs), fmt.Sprintf("%.6f", o.Cosine), report.Decibels(o.SQNR), first, top, report.PassesAt(r, o.Figures))
}

func printDivergence(w io.Writer, d *compare.Divergence, basis compare.Basis) {
	title, others := "First divergence", "Later"
	if basis == compare.Data {
		title, others = "Worst layer, on its worst input set", "Others"
	}
	line(w, "%s", title)
	var rows [][]any
	add := func(label, format string, args ...any) {
		rows = append(rows, []any{"  " + label, fmt.Sprintf(format, args...)})
	}
	if d.A != nil {
		add("In A", "%v", d.A)
	}
	if d.B != nil {
		add("In B", "%v", d.B)
	}
	for _, cause := range d.Causes {
		add("Cause", "%s", cause)
	}
	if d.Figures != nil {
		operands := "operands"
		if d.Generated {
			operands = "generated operands"
		}
		add("Result", "on the same %s, %q %v", operands, d.Value, d.Figures)
		if e := d.Figures.Worst; e != nil {
			add("Worst", "%v is %s in A and %s in B", e.Index, e.A, e.B)
		}
	}
	if d.Others > 0 {
		add(others, "%s also wrong on the same operands", plural(d.Others, "more result"))
	}
	table(w, rows)
}
