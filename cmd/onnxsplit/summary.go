package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/internal/report"
	"github.com/onnxsplit/onnxsplit/partition"
)

// printManifest prints what a split did, and the verdict.
func (c *console) printManifest(w io.Writer, m *folder.Manifest) {
	printDevices(w, m)
	fmt.Fprintln(w)
	if len(m.Models) > 0 {
		printModels(w, m)
	} else if len(m.Scenarios) > 1 {
		line(w, "Peaks are the most of %d scenarios; the highest is for %s.", len(m.Scenarios), signatures(m.CostedAt))
	} else if len(m.CostedAt) > 0 {
		line(w, "Peaks are for %s.", signatures(m.CostedAt))
	}
	printPlan(w, m)
	printRewrites(w, m)
	printSparse(w, m.Sparse)
	printDecoders(w, m)
	if m.Check == nil {
		line(w, "Not checked.")
	} else {
		c.verdict(w, m.Check)
	}
}

// printModels gives a row to each model of a folder that has several.
func printModels(w io.Writer, m *folder.Manifest) {
	rows := [][]any{{"model", "weights", "devices", "stages", "cuts", "traffic"}}
	for _, name := range m.ModelNames() {
		if part := m.Parts[name]; part != nil && part.Plan != nil {
			rows = append(rows, []any{name, size(part.StoredBytes()), report.DevicesOf(part), len(part.Stages), len(part.Rewrites), size(part.Plan.TrafficBytes)})
		}
	}
	table(w, rows)
	fmt.Fprintln(w)
	if saved := m.SharedBytes(); saved > 0 {
		line(w, "Storing equal weights once saves %s.", size(saved))
	}
	line(w, "Peaks are for all models loaded, and one at a time running on a device.")
}

func countStages(m *folder.Manifest) (stages int) {
	for _, part := range m.Each() {
		stages += len(part.Stages)
	}
	return stages
}

// mostRows keeps a summary on one screen.
const mostRows = 12

// printDevices gives a row to each device, or of many to those that decide the plan's goal.
func printDevices(w io.Writer, m *folder.Manifest) {
	const stateColumn = 3
	titles := []any{"device", "weights", "share", "state", "peak", "stages", "nodes"}
	which, load := "fullest", func(d folder.Device) float64 { return float64(d.PeakBytes) }
	if m.Plan != nil && m.Plan.Goal != folder.GoalMemory {
		titles = append(titles, "estimated time")
		which, load = "slowest", func(d folder.Device) float64 { return d.EstimatedSeconds }
	}
	listed := slices.Clone(m.Devices)
	if len(listed) > mostRows {
		slices.SortStableFunc(listed, func(a, b folder.Device) int { return cmp.Compare(load(b), load(a)) })
		listed = listed[:mostRows-1]
	}
	total := m.StoredBytes()
	rows := [][]any{titles}
	for _, d := range listed {
		stages, nodes := m.CountOn(d.ID)
		share := percent(float64(d.WeightBytes) / float64(max(total, 1)))
		row := []any{d.ID, size(d.WeightBytes), share, size(d.StateBytes), size(d.PeakBytes), stages, nodes, duration(d.EstimatedSeconds)}
		rows = append(rows, row[:len(titles)])
	}
	if !m.HoldsState() {
		for i, row := range rows {
			rows[i] = slices.Delete(row, stateColumn, stateColumn+1)
		}
	}
	table(w, rows)
	if len(listed) < len(m.Devices) {
		line(w, "These are the %s of %d devices; the report and the manifest have all.", which, len(m.Devices))
	}
}

// printRewrites gives a line to each pass that was applied, and to each that left something whole.
func printRewrites(w io.Writer, m *folder.Manifest) {
	cuts, nodes := map[string][]folder.Rewrite{}, map[string]int{}
	for _, r := range m.Rewrites {
		cuts[r.Pass] = append(cuts[r.Pass], r)
		nodes[r.Pass] += len(r.Nodes)
	}
	for _, pass := range slices.Sorted(maps.Keys(cuts)) {
		if pass == string(partition.BlockSparse) { // which printSparse covers, cut or not
			continue
		}
		tiles := report.Tiles(cuts[pass])
		if tiles != "" {
			tiles = ", into " + tiles
		}
		line(w, "%s: %s through %s%s.", pass, plural(len(cuts[pass]), "cut"), plural(nodes[pass], "node"), tiles)
	}
	if len(m.Declined) > 0 {
		first, more := m.Declined[0], ""
		if len(m.Declined) > 1 {
			more = fmt.Sprintf(" The manifest lists %d more.", len(m.Declined)-1)
		}
		line(w, "%s %q stays whole: %s.%s", first.Operator, first.Node, first.Reason, more)
	}
}

// signatures lists the first few ports with their types.
func signatures(ports []folder.Port) string {
	const listed = 4
	var texts []string
	for _, p := range ports[:min(len(ports), listed)] {
		texts = append(texts, p.Name+" "+p.Signature())
	}
	if len(ports) > listed {
		texts = append(texts, fmt.Sprintf("and %d more", len(ports)-listed))
	}
	return strings.Join(texts, ", ")
}

// printPlan says how good the plan is, and what that rests on.
func printPlan(w io.Writer, m *folder.Manifest) {
	p := m.Plan
	if p == nil {
		return
	}
	basis := fmt.Sprintf("estimated for the target %q", p.Target.Name)
	if p.MeasuredTimes {
		basis = "estimated from the profile"
	}
	if p.Goal != folder.GoalMemory {
		what := map[string]string{folder.GoalThroughput: "The slowest device", folder.GoalLatency: "One run"}[p.Goal]
		line(w, "%s takes %s, %s; no plan with these passes can be under %s (gap %.1f%%).", what, duration(p.Value), basis, duration(p.Bound), 100*p.Gap)
	} else {
		line(w, "The fullest device needs %s; no plan with these passes can be under %s (gap %.1f%%).", size(int(p.Value)), size(int(p.Bound)), 100*p.Gap)
	}
	if p.Goal != folder.GoalLatency && p.LatencySeconds > 0 && len(m.Models) == 0 {
		line(w, "One run takes %s, %s.", duration(p.LatencySeconds), basis)
	}
	if p.WeightsOnly {
		line(w, "An output is larger than all the weights, so those were spread whatever the peak. With --memory, the peak counts.")
	}
	var limits []string
	for _, bytes := range p.Target.Memory[:min(len(p.Target.Memory), len(m.Devices))] {
		limits = append(limits, fmt.Sprintf("%s (%d bytes)", size(bytes), bytes))
	}
	if len(limits) > 0 {
		line(w, "Memory of each device: %s.", strings.Join(limits, ", "))
	}
	if l := m.Layout; l != nil && l.Width > 1 {
		line(w, "%d devices work on each layer at once.", l.Width)
	}
	line(w, "Traffic between devices: %s a run.", size(p.TrafficBytes))
	used := slices.DeleteFunc(slices.Clone(m.Devices), func(d folder.Device) bool {
		stages, _ := m.CountOn(d.ID)
		return stages == 0
	})
	if len(used) < len(m.Devices) {
		line(w, "The plan uses %d of the %d devices.", len(used), len(m.Devices))
	}
	var assumed []folder.Assumption
	for _, part := range m.Each() {
		if part.Plan != nil {
			assumed = append(assumed, part.Plan.Assumed...)
		}
	}
	printAssumed(w, assumed)
}

// printAssumed names a value whose size was assumed, for each way of assuming one.
func printAssumed(w io.Writer, assumed []folder.Assumption) {
	for _, kind := range []struct {
		basis string
		how   string
	}{
		{folder.FromBound, "depends on data, and is costed at its largest"},
		{folder.FromRun, "is costed as on one run, and other data may need more"},
		{folder.FromGuess, "is unknown, so the peaks rest on a guess"},
	} {
		var values []string
		for _, a := range assumed {
			if a.Basis == kind.basis {
				values = append(values, fmt.Sprintf("%q, %s,", a.Value, a.Type))
			}
		}
		if len(values) == 1 {
			line(w, "The size of %s %s.", values[0], kind.how)
		} else if len(values) > 1 {
			line(w, "The size of %s %s. The manifest lists %d more.", values[0], kind.how, len(values)-1)
		}
	}
}

// printSparse sums up the products that a split computes block by block.
func printSparse(w io.Writer, products []folder.SparseProduct) {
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
	blockShapes := counts(shapes)
	if len(shapes) == 1 {
		blockShapes = blockOf(products[0])
	}
	line(w, "block-sparse: %s with %s of the blocks present (%s).", plural(len(products), "product"), percent(present/all), blockShapes)
}

func blockOf(p folder.SparseProduct) string {
	return sparse.Block{Rows: p.Block[0], Columns: p.Block[1]}.String()
}

// printDecoders says of each decoder which runtimes can run it.
func printDecoders(w io.Writer, m *folder.Manifest) {
	for _, d := range m.Decoders {
		if d.Lowered {
			line(w, "lower-ctc: decoder %q is a Loop of standard operators.", d.Node)
		} else {
			line(w, "Decoder %q is not lowered: it needs a runtime with PopART's operator, such as onnxsplit run.", d.Node)
		}
	}
}
