package placement

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// published is a workload of Tarnawski et al., "Efficient Algorithms for Device Placement of DNN
// Graph Operators" (NeurIPS 2020), with one row of cases.tsv.
type published struct {
	Nodes []struct {
		ID             int
		Time, Transfer float64
		Memory         int
		Group          *int
	}
	Edges [][2]int

	name     string
	devices  int
	capacity int
	best     float64
}

func readPublished(t testing.TB) (cases []*published) {
	dir := os.Getenv("ONNXSPLIT_PLACEMENT_DIR")
	if dir == "" {
		t.Skip("set ONNXSPLIT_PLACEMENT_DIR to a folder with cases.tsv and its workloads")
	}
	table, err := os.ReadFile(filepath.Join(dir, "cases.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		p := &published{}
		var capacity float64
		if _, err := fmt.Sscan(row, &p.name, &p.devices, &capacity, &p.best); err != nil {
			t.Fatalf("cases.tsv, row %q: %v", row, err)
		}
		p.capacity = int(capacity)
		text, err := os.ReadFile(filepath.Join(dir, p.name+".json"))
		if err == nil {
			err = json.Unmarshal(text, p)
		}
		if err != nil {
			t.Fatal(err)
		}
		cases = append(cases, p)
	}
	if len(cases) == 0 {
		t.Fatal("cases.tsv has no rows")
	}
	return cases
}

func (p *published) String() string { return fmt.Sprintf("%s-%d", p.name, p.devices) }

func (p *published) workload() *Workload {
	w, index, leader := &Workload{}, map[int]int{}, map[int]int{}
	for i, n := range p.Nodes {
		index[n.ID] = i
		w.Nodes = append(w.Nodes, Node{Time: n.Time, Memory: n.Memory})
		w.Nets = append(w.Nets, Net{Nodes: []int{i}, Time: n.Transfer})
		if n.Group == nil {
			continue
		}
		if first, ok := leader[*n.Group]; ok {
			w.Edges = append(w.Edges, [2]int{first, i}, [2]int{i, first})
		}
		leader[*n.Group] = i
	}
	for _, e := range p.Edges {
		from, to := index[e[0]], index[e[1]]
		w.Edges, w.Nets[from].Nodes = append(w.Edges, [2]int{from, to}), append(w.Nets[from].Nodes, to)
	}
	for range p.devices {
		w.Devices = append(w.Devices, Device{Capacity: p.capacity})
	}
	return w
}

// evaluate scores a placement by the workloads' own definition, with no code of the search.
func (p *published) evaluate(t *testing.T, device []int) (slowest float64) {
	if len(device) != len(p.Nodes) {
		t.Fatalf("%d of %d nodes are placed", len(device), len(p.Nodes))
	}
	stage, groups, readOn := map[int]int{}, map[int]int{}, map[int]map[int]bool{}
	for i, n := range p.Nodes {
		stage[n.ID], readOn[n.ID] = device[i], map[int]bool{}
	}
	for _, e := range p.Edges {
		if from, to := stage[e[0]], stage[e[1]]; from > to {
			t.Fatalf("edge %v leads back", e)
		} else if from < to {
			readOn[e[0]][to] = true
		}
	}
	loads, memories := make([]float64, p.devices), make([]int, p.devices)
	for _, n := range p.Nodes {
		s := stage[n.ID]
		if n.Group != nil {
			if other, ok := groups[*n.Group]; ok && other != s {
				t.Fatalf("group %d is torn", *n.Group)
			}
			groups[*n.Group] = s
		}
		loads[s] += n.Time
		memories[s] += n.Memory
		for reader := range readOn[n.ID] {
			loads[reader] += n.Transfer
		}
		if len(readOn[n.ID]) > 0 {
			loads[s] += n.Transfer
		}
	}
	for s, load := range loads {
		if slowest = max(slowest, load); memories[s] > p.capacity {
			t.Fatalf("stage %d holds %d bytes of %d", s, memories[s], p.capacity)
		}
	}
	return slowest
}

func TestPublishedWorkloads(t *testing.T) {
	for _, p := range readPublished(t) {
		t.Run(p.String(), func(t *testing.T) {
			r := findBest(p.workload(), Options{})
			got := p.evaluate(t, r.Device)
			if got > p.best+1e-6 || math.Abs(got-r.Value) > 1e-6 || r.Bound > min(got, p.best+1e-6) {
				t.Errorf("load %.9f, reported as %.9f with bound %.9f; the best known is %.9f", got, r.Value, r.Bound, p.best)
			}
		})
	}
}

// With little memory there is no published optimum, so the search's own bound must be close.
func TestTightMemoryLeavesLittleGap(t *testing.T) {
	for _, p := range readPublished(t) {
		w := p.workload()
		least := findBest(w, Options{Goal: Memory}).Value
		for _, spare := range []float64{1.002, 1.01, 1.03, 1.1, 1.3} {
			t.Run(fmt.Sprint(p, "-", spare), func(t *testing.T) {
				p.capacity = int(least * spare)
				r := findBest(p.workload(), Options{})
				if got := p.evaluate(t, r.Device); r.Bound > got || got > 1.002*r.Bound {
					t.Errorf("load %.9f, bound %.9f in %d bytes", got, r.Bound, p.capacity)
				}
			})
		}
	}
}

func BenchmarkPublishedWorkloads(b *testing.B) {
	for _, p := range readPublished(b) {
		b.Run(p.String(), func(b *testing.B) {
			for w := p.workload(); b.Loop(); {
				findBest(w, Options{})
			}
		})
	}
}
