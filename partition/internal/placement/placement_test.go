package placement

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func randomWorkload(r *rand.Rand, nodes, devices int) *Workload {
	w := &Workload{}
	sometimes := func(n int) int { return r.IntN(n) * min(r.IntN(3), 1) }
	order := r.Perm(nodes)
	for i, n := range order {
		w.Nodes = append(w.Nodes, Node{Time: float64(sometimes(100)) / 7, Memory: sometimes(20), Live: sometimes(3) * sometimes(5)})
		net := Net{Nodes: []int{n}, Time: float64(sometimes(30)) / 7, Memory: sometimes(2) * sometimes(5), Traffic: sometimes(10)}
		for range min(r.IntN(3), nodes-i-1) {
			reader := order[i+1+r.IntN(min(nodes-i-1, 5))]
			w.Edges, net.Nodes = append(w.Edges, [2]int{n, reader}), append(net.Nodes, reader)
		}
		switch other := r.IntN(nodes); r.IntN(40) {
		case 0:
			w.Edges = append(w.Edges, [2]int{n, other}, [2]int{other, n})
		case 1:
			w.Apart = append(w.Apart, [2]int{n, other})
		case 2:
			net.Anchors = []int{r.IntN(devices)}
		case 3:
			net.Nodes = append(net.Nodes, other)
		}
		w.Nets = append(w.Nets, net)
	}
	tight := r.IntN(2)
	for range devices {
		d := Device{Capacity: tight * (8*nodes/devices + r.IntN(20))}
		if r.IntN(5) == 0 {
			d.Taken = Node{Time: float64(sometimes(10)), Memory: sometimes(10), Live: sometimes(5)}
		}
		w.Devices = append(w.Devices, d)
	}
	return w
}

// judge scores a placement from the definitions. One that breaks a rule has an infinite value.
func judge(w *Workload, goal Goal, device []int) (value float64, traffic int) {
	if device == nil ||
		slices.ContainsFunc(w.Edges, func(e [2]int) bool { return device[e[0]] > device[e[1]] }) ||
		slices.ContainsFunc(w.Apart, func(e [2]int) bool { return device[e[0]] == device[e[1]] }) {
		return math.Inf(1), 0
	}
	for d, place := range w.Devices {
		time, memory, live := place.Taken.Time, place.Taken.Memory, place.Taken.Live
		for i, n := range w.Nodes {
			if device[i] == d {
				time, memory, live = time+n.Time, memory+n.Memory, max(live, n.Live)
			}
		}
		for _, net := range w.Nets {
			some := func(where func(int) bool) bool {
				return slices.ContainsFunc(net.Nodes, func(n int) bool { return where(device[n]) })
			}
			if !some(func(e int) bool { return e == d }) || slices.Contains(net.Anchors, d) {
				continue
			}
			if net.Anchors != nil || some(func(e int) bool { return e != d }) {
				time += net.Time
			}
			if net.Anchors != nil || some(func(e int) bool { return e < d }) {
				memory, traffic = memory+net.Memory, traffic+net.Traffic
			}
		}
		if place.Capacity > 0 && memory+live > place.Capacity {
			return math.Inf(1), 0
		}
		value = max(value, map[Goal]float64{Time: time, Memory: float64(memory + live)}[goal])
	}
	return value, traffic
}

func everyPlacement(w *Workload, visit func(device []int)) {
	device := make([]int, len(w.Nodes))
	for i := 0; i < len(device); {
		visit(device)
		for i = 0; i < len(device); i++ {
			if device[i] = (device[i] + 1) % len(w.Devices); device[i] > 0 {
				break
			}
		}
	}
}

func findBest(w *Workload, options Options) Result { return NewSolver(w, options).Best(math.Inf(1)) }

func near(a, b float64) bool { return a == b || math.Abs(a-b) < 1e-6 }

func TestSearchEqualsBruteForce(t *testing.T) {
	const slack = 0.2371 // no two values of these workloads are in this ratio
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 0))
		w, goal := randomWorkload(r, 1+r.IntN(7), 1+r.IntN(4)), Goal(r.IntN(2))
		least, leastTraffic := math.Inf(1), math.MaxInt
		everyPlacement(w, func(device []int) {
			value, _ := judge(w, goal, device)
			least = min(least, value)
		})
		everyPlacement(w, func(device []int) {
			if value, traffic := judge(w, goal, device); value <= least*(1+slack) {
				leastTraffic = min(leastTraffic, traffic)
			}
		})
		check := func(got Result, good func(value float64, traffic int) bool) {
			t.Helper()
			value, traffic := judge(w, goal, got.Device)
			if !near(value, got.Value) || traffic != got.Traffic || got.Bound > least || !good(value, traffic) {
				t.Fatalf("seed %d: %+v is really %v with traffic %d; the least are %v and %d", seed, got, value, traffic, least, leastTraffic)
			}
		}
		best := findBest(w, Options{Goal: goal})
		check(best, func(value float64, _ int) bool { return near(value, least) && near(best.Bound, least) })
		check(findBest(w, Options{Goal: goal, Budget: 1 + r.IntN(20*stepsPerCut)}), func(float64, int) bool { return true })
		check(NewSolver(w, Options{Goal: goal}).LeastTraffic(least*(1+slack)), func(value float64, traffic int) bool {
			return value <= least*(1+slack) && traffic == leastTraffic
		})
	}
}

func TestFewestEqualsBruteForce(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 2))
		w := randomWorkload(r, 1+r.IntN(5), 4) // so few nodes have no more cuts than the beam follows
		for d := range w.Devices {
			w.Devices[d] = Device{Capacity: 10 + r.IntN(30)}
		}
		fewest := 0
		everyPlacement(w, func(device []int) {
			if value, _ := judge(w, Memory, device); !math.IsInf(value, 1) && (fewest == 0 || slices.Max(device) < fewest) {
				fewest = slices.Max(device) + 1
			}
		})
		device, count := NewSolver(w, Options{Goal: Memory}).Fewest()
		if value, _ := judge(w, Memory, device); count != fewest || math.IsInf(value, 1) != (fewest == 0) {
			t.Fatalf("seed %d: %v on %d devices, and the fewest are %d", seed, device, count, fewest)
		}
	}
}

// Long graphs take cuts over many words of bits, and wide ones exhaust the budget.
func TestLargeGraphsKeepTheRules(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 1))
		w, goal := randomWorkload(r, 100+r.IntN(200), 2+r.IntN(7)), Goal(seed%2)
		w.Apart = nil
		for d := range w.Devices {
			w.Devices[d].Capacity = 0
		}
		options := Options{Goal: goal, Budget: 4_000_000}
		got := NewSolver(w, options).LeastTraffic(1.05 * findBest(w, options).Value)
		if value, traffic := judge(w, goal, got.Device); got.Device == nil || !near(value, got.Value) || traffic != got.Traffic || got.Bound > value {
			t.Fatalf("seed %d: %v with traffic %d and bound %v is really %v with %d", seed, got.Value, got.Traffic, got.Bound, value, traffic)
		}
	}
}
