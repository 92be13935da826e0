package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/partition"
)

// printManifest prints what a split did, and the verdict.
func (c *console) printManifest(w io.Writer, m *folder.Manifest) {
	printDevices(w, m)
	fmt.Fprintln(w)
	if len(m.CostedAt) > 0 {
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

// mostRows keeps a summary on one screen.
const mostRows = 12

// printDevices gives a row to each device, or of many to those that decide the plan's goal.
func printDevices(w io.Writer, m *folder.Manifest) {
	rows, listed, which := [][]any{{"device", "weights", "share", "peak", "stages", "nodes"}}, slices.Clone(m.Devices), "fullest"
	load := func(d folder.Device) float64 { return float64(d.PeakBytes) }
	if m.Plan != nil && m.Plan.Goal == partition.Throughput {
		rows[0], which = append(rows[0], "estimated time"), "slowest"
		load = func(d folder.Device) float64 { return d.EstimatedSeconds }
	}
	if len(listed) > mostRows {
		slices.SortStableFunc(listed, func(a, b folder.Device) int { return cmp.Compare(load(b), load(a)) })
		listed = listed[:mostRows-1]
	}
	total := 0
	for _, d := range m.Devices {
		total += d.WeightBytes
	}
	for _, d := range listed {
		stages, nodes := 0, 0
		for _, s := range m.Stages {
			if s.Device == d.ID {
				stages, nodes = stages+1, nodes+s.Nodes
			}
		}
		share := fmt.Sprintf("%.0f%%", 100*float64(d.WeightBytes)/float64(max(total, 1)))
		row := []any{d.ID, size(d.WeightBytes), share, size(d.PeakBytes), stages, nodes, duration(d.EstimatedSeconds)}
		rows = append(rows, row[:len(rows[0])])
	}
	table(w, rows)
	if len(listed) < len(m.Devices) {
		line(w, "These are the %s of %d devices; the report and the manifest have all.", which, len(m.Devices))
	}
}

// printRewrites gives a line to each pass that was applied, and to each that left something whole.
func printRewrites(w io.Writer, m *folder.Manifest) {
	var passes []string
	cuts, nodes := map[string]int{}, map[string]int{}
	for _, r := range m.Rewrites {
		passes = append(passes, r.Pass)
		cuts[r.Pass]++
		nodes[r.Pass] += len(r.Nodes)
	}
	slices.Sort(passes)
	for _, pass := range slices.Compact(passes) {
		if pass != string(partition.BlockSparse) { // which printSparse covers, cut or not
			line(w, "%s: %s through %s.", pass, plural(cuts[pass], "cut"), plural(nodes[pass], "node"))
		}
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
