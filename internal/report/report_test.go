package report

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
)

// rounds makes a split in which device 0 hands a value to all the others, and gathers their results.
func rounds(devices, count int) *folder.Manifest {
	m := &folder.Manifest{Plan: &folder.Plan{}}
	for id := range devices {
		m.Devices = append(m.Devices, folder.Device{ID: id, WeightBytes: 100, PeakBytes: 100 + id})
	}
	var results []folder.Port
	for round := range count {
		first, whole := len(m.Stages), []folder.Port{{Name: fmt.Sprint("x", round)}}
		m.Stages, results = append(m.Stages, folder.Stage{Nodes: 3, Inputs: results, Outputs: whole}), nil
		for id := 1; id < devices; id++ {
			part := folder.Port{Name: fmt.Sprint("y", round, id)}
			m.Flows = append(m.Flows, folder.Flow{From: first, To: len(m.Stages), Bytes: id})
			m.Stages, results = append(m.Stages, folder.Stage{Device: id, Nodes: 3, Inputs: whole, Outputs: []folder.Port{part}}), append(results, part)
			m.Shards = append(m.Shards, folder.Shard{Weight: fmt.Sprint("w", round), Device: id, Runs: 1, Start: id - 1, End: id, Bytes: round})
		}
	}
	return m
}

func rendered(t testing.TB, write func(path string) error) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.html")
	if err := write(path); err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, fault := range []string{"ZgotmplZ", "NaN%", "Inf%", "%!", "<script", "http://", "https://"} {
		if strings.Contains(string(page), fault) {
			t.Errorf("the page has %q", fault)
		}
	}
	return string(page)
}

func TestPagesStaySmallAndTheSame(t *testing.T) {
	for _, c := range []struct{ devices, rounds, kib int }{{1, 1, 16}, {4, 12, 40}, {64, 60, 200}, {1024, 2, 1000}} {
		write := func(path string) error { return WriteSplit(path, rounds(c.devices, c.rounds)) }
		if page := rendered(t, write); len(page) > c.kib<<10 || page != rendered(t, write) {
			t.Errorf("%+v: the page has %d bytes, or is not the same twice", c, len(page))
		}
	}
}

// A template finds a renamed field only when it gets there, so this takes every branch.
func TestEveryPartOfAManifestIsShown(t *testing.T) {
	for goal, bound := range map[string]string{folder.GoalMemory: "under 50 B", folder.GoalThroughput: "under 50 s"} {
		m, capacity := rounds(2, 1), 202
		m.Devices[1].CapacityBytes = &capacity
		m.Plan.Goal, m.Plan.Bound, m.Plan.Gap, m.Plan.WeightsOnly, m.Plan.MeasuredTimes = goal, 50, 0.25, true, true
		m.Plan.Target.Name, m.Plan.Assumed = "<target>", []folder.Assumption{{Value: "<assumed>"}}
		m.CostedAt = slices.Repeat([]folder.Port{{Name: "<input>"}}, listed+7)
		m.Rewrites = []folder.Rewrite{{Pass: "<pass>", Nodes: []folder.CutNode{{Operator: "<operator>"}}}}
		m.Declined = []folder.Declined{{Node: "<whole>", Reason: "<reason>"}}
		m.Reductions = []folder.Reduction{{Operator: "<sum>"}}
		m.Decoders = []folder.Decoder{{Node: "<lowered>", Lowered: true}, {Node: "<decoder>"}}
		placement := &folder.Placement{Devices: []int{1}, Mask: []byte{1}, Traffic: 1}
		m.Sparse = []folder.SparseProduct{{Node: "<product>", Source: "<mask>", Shape: [3]int{2, 1, 1}, Block: [2]int{1, 1}, Placement: placement}}
		m.Check = &compare.Report{Summary: "<summary>", SameNodes: 1, Rounding: &compare.Rounding{StartsAt: compare.Node{Name: "<rounds>"}}}
		page := rendered(t, func(path string) error { return WriteSplit(path, m) })
		wanted := []string{bound, "25.0%", "50.0% of 202 B", "from a profile", "whatever the peak", "And 7 more"}
		for name := range strings.FieldsSeq("target assumed input pass operator whole reason sum lowered decoder product mask summary rounds") {
			wanted = append(wanted, "&lt;"+name+"&gt;")
		}
		for _, text := range wanted {
			if !strings.Contains(page, text) {
				t.Errorf("the page for %s lacks %q", goal, text)
			}
		}
	}
}

func TestStagesThatCanRunTogetherShareAStep(t *testing.T) {
	if got, want := (splitPage{rounds(3, 2)}).steps(), []int{0, 1, 1, 2, 3, 3}; !slices.Equal(got, want) {
		t.Errorf("the steps are %v, want %v", got, want)
	}
}

func TestLinksAddUpTheirFlows(t *testing.T) {
	if got, want := (splitPage{rounds(3, 5)}).TrafficChart().Busiest.Items, []link{{0, 2, 10}, {0, 1, 5}}; !slices.Equal(got, want) {
		t.Errorf("the links are %v, want %v", got, want)
	}
}

func TestAlikeWeightsAreDrawnOnceWithTheirRuns(t *testing.T) {
	m := &folder.Manifest{}
	for _, name := range []string{"first", "second"} {
		m.Shards = append(m.Shards,
			folder.Shard{Weight: name, Device: 0, Runs: 2, Start: 0, End: 1, Bytes: 8},
			folder.Shard{Weight: name, Device: 1, Runs: 2, Start: 1, End: 5, Bytes: 32})
	}
	weights := splitPage{m}.Weights()
	w := weights.Items[0]
	got := fmt.Sprint(len(weights.Items), weights.More, w.Alike, w.Length, w.Bytes, w.Bar[1])
	if want := "1 0 1 10 40 M100 0h398v1h-398zM600 0h398v1h-398z"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestATallMaskIsTransposed(t *testing.T) {
	// The rows are "5 .", "5 7" and ". 7".
	placement := &folder.Placement{Devices: []int{5, 7}, Mask: []byte{0b101101}, Owners: []byte{0, 0, 1, 1}}
	m := newMask(folder.SparseProduct{Shape: [3]int{1, 12, 8}, Block: [2]int{4, 4}, Placement: placement})
	if got, want := fmt.Sprint(m.Width, m.Height, m.Blocks[5], m.Blocks[7]), "3 2 M0 0h2v1h-2z M1 1h2v1h-2z"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheFirstDivergenceIsMarked(t *testing.T) {
	const name = `"></title></script><script>`
	node := compare.Node{Name: name, Op: name}
	r := &compare.Report{
		Verdict: compare.Different, Summary: name, Notes: []string{name},
		Divergence: &compare.Divergence{A: &node, Value: name, Causes: []string{name}, Figures: &compare.Figures{Worst: &compare.Element{}}, B: &node, Others: 1},
		Outputs:    []compare.Output{{Name: name}, {Figures: compare.Figures{Mismatch: name}}, {Figures: compare.Figures{Differing: 1, NonFinite: 1}}},
		Trace:      []compare.Point{{}, {Position: 1, Error: 1e-300}, {Position: 2, Node: node, Value: name, Error: 1, Diverges: true}},
	}
	chart := comparisonPage{Report: r}.ErrorChart()
	if got := []int{chart.Dots[0].Y, chart.Dots[1].Y, chart.First.Y}; !slices.Equal(got, []int{zeroLine, plotBottom, plotTop}) {
		t.Errorf("the dots are at the heights %v", got)
	}
	if page := rendered(t, func(path string) error { return WriteComparison(path, name, name, r) }); !strings.Contains(page, "seen at node 2 (&#34;&gt;") {
		t.Error("the chart has no caption")
	}
}

func BenchmarkWriteSplit(b *testing.B) {
	for _, devices := range []int{4, 64} {
		b.Run(fmt.Sprint(devices, " devices"), func(b *testing.B) {
			m, path := rounds(devices, 24), filepath.Join(b.TempDir(), "report.html")
			for b.Loop() {
				if err := WriteSplit(path, m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestStateAndTilesAreShown(t *testing.T) {
	m := rounds(2, 1)
	write := func(path string) error { return WriteSplit(path, m) }
	if page := rendered(t, write); strings.Contains(page, `class="state"`) {
		t.Error("a split without state has its bar")
	}
	m.Devices[1].StateBytes, m.Devices[1].PeakBytes, m.Plan.LatencySeconds = 50, 200, 7
	m.Rewrites = []folder.Rewrite{{Pass: "split-space", Exchanges: 3, Parts: []folder.Part{{Device: 0}, {Device: 0}, {Device: 1}, {Device: 1}}}}
	page := rendered(t, write)
	for _, want := range []string{`class="state" style="width:75`, ">50 B<", "One run</dt><dd>7", "4 tiles, 2 in turn on a device, with 3 halo exchanges"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
