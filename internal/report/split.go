package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
)

// listed is how many rows a table of details has.
const listed = 12

// WriteSplit writes the page of a split.
func WriteSplit(path string, m *folder.Manifest) error {
	return write(path, "split.html", splitPage{m})
}

// splitPage is what split.html is filled from. The template calls its exported methods.
type splitPage struct{ *folder.Manifest }

// Fullest is the device that is nearest to its capacity, or without one has the highest peak.
func (p splitPage) Fullest() deviceRow {
	rows := p.DeviceRows()
	return slices.MaxFunc(rows, func(a, b deviceRow) int {
		return cmp.Or(cmp.Compare(a.Used, b.Used), cmp.Compare(a.PeakBytes, b.PeakBytes))
	})
}

func (p splitPage) Slowest() folder.Device {
	return slices.MaxFunc(p.Devices, func(a, b folder.Device) int { return cmp.Compare(a.EstimatedSeconds, b.EstimatedSeconds) })
}

func (p splitPage) ForThroughput() bool { return p.Plan.Goal == folder.GoalThroughput }

func (p splitPage) ForLatency() bool { return p.Plan.Goal == folder.GoalLatency }

func (p splitPage) Bound() string {
	if p.ForThroughput() || p.ForLatency() {
		return metric(p.Plan.Bound, "s")
	}
	return size(int(p.Plan.Bound))
}

func (p splitPage) Nodes() (nodes int) {
	for _, part := range p.Each() {
		for _, s := range part.Stages {
			nodes += s.Nodes
		}
	}
	return nodes
}

// deviceRow is a device with its bars, whose lengths are shares of their column.
type deviceRow struct {
	folder.Device
	Stages, Nodes, Capacity int
	Used                    float64 // of Capacity

	WeightBar, PeakBar, CapacityBar, TimeBar float64
	StateBar                                 float64 // ends after the weights and the state
	BoundMark                                float64 // in the column of the goal; that of latency is no one device's
}

func (p splitPage) DeviceRows() []deviceRow {
	rows, widest, slowest := make([]deviceRow, len(p.Devices)), 0, p.Slowest().EstimatedSeconds
	for i, d := range p.Devices {
		rows[i].Device = d
		rows[i].Stages, rows[i].Nodes = p.CountOn(d.ID)
		if d.CapacityBytes != nil {
			rows[i].Capacity = *d.CapacityBytes
		}
		widest = max(widest, d.PeakBytes, rows[i].Capacity)
	}
	bound := share(p.Plan.Bound, float64(widest))
	if p.ForThroughput() {
		bound = share(p.Plan.Bound, slowest)
	}
	for i := range rows {
		r := &rows[i]
		r.WeightBar, r.PeakBar, r.CapacityBar = share(r.WeightBytes, widest), share(r.PeakBytes, widest), share(r.Capacity, widest)
		r.StateBar = share(r.WeightBytes+r.StateBytes, widest)
		r.Used, r.TimeBar, r.BoundMark = share(r.PeakBytes, r.Capacity), share(r.EstimatedSeconds, slowest), min(bound, 1)
	}
	return rows
}

// passRow sums up the cuts of one pass.
type passRow struct {
	Name, Operators, Tiles string
	Cuts, Nodes            int
}

func (p splitPage) Passes() (rows []passRow) {
	for _, rewrites := range group(p.Rewrites, func(r folder.Rewrite) string { return r.Pass }) {
		var operators []string
		for _, r := range rewrites {
			for _, n := range r.Nodes {
				operators = append(operators, n.Operator)
			}
		}
		row := passRow{Name: rewrites[0].Pass, Cuts: len(rewrites), Nodes: len(operators), Tiles: Tiles(rewrites)}
		slices.Sort(operators)
		row.Operators = strings.Join(slices.Compact(operators), ", ")
		rows = append(rows, row)
	}
	return rows
}

// Whole groups the operators that stay whole for the same reason.
func (p splitPage) Whole() list[[]folder.Declined] {
	return head(group(p.Declined, func(d folder.Declined) [3]string { return [3]string{d.Pass, d.Operator, d.Reason} }), listed)
}

// Combined groups the partial results that are combined alike.
func (p splitPage) Combined() list[[]folder.Reduction] {
	return head(group(p.Reductions, func(r folder.Reduction) string { return fmt.Sprint(r.Operator, r.Partials, r.Method) }), listed)
}

// scenario is the inputs of one scenario.
type scenario struct {
	list[folder.Port]
	Title string
}

func (p splitPage) Sizes() list[scenario] {
	if len(p.Scenarios) < 2 {
		return list[scenario]{Items: []scenario{{head(p.CostedAt, listed), "Input"}}}
	}
	var all []scenario
	for i, ports := range p.Scenarios {
		all = append(all, scenario{head(ports, listed/2), fmt.Sprint("Scenario ", i+1)})
	}
	return head(all, listed)
}

func (p splitPage) Assumed() list[folder.Assumption] { return head(p.Plan.Assumed, listed) }
