package hypergraph

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// randomGraph includes weightless nodes and edges, empty edges and repeated pins.
func randomGraph(rng *rand.Rand, nodes int, heaviest int64) Graph {
	g := Graph{NodeWeights: make([]int64, nodes)}
	for v := range nodes {
		g.NodeWeights[v] = rng.Int64N(heaviest + 1)
	}
	for range 2 * nodes {
		e := Edge{Weight: rng.Int64N(10)}
		for range rng.IntN(6) {
			e.Nodes = append(e.Nodes, rng.IntN(nodes))
		}
		g.Edges = append(g.Edges, e)
	}
	return g
}

func cutOf(g Graph, part []int) (cut int64) {
	var touched []int
	for _, e := range g.Edges {
		touched = touched[:0]
		for _, v := range e.Nodes {
			if !slices.Contains(touched, part[v]) {
				touched = append(touched, part[v])
			}
		}
		cut += e.Weight * int64(max(0, len(touched)-1))
	}
	return cut
}

func weightsOf(g Graph, part []int, parts int) []int64 {
	weights := make([]int64, parts)
	for v, p := range part {
		weights[p] += g.NodeWeights[v]
	}
	return weights
}

// checked partitions g and recomputes the figures of the result.
func checked(t *testing.T, g Graph, o Options) Result {
	t.Helper()
	r, err := Partition(t.Context(), g, o)
	if err != nil {
		t.Fatal(err)
	}
	if cut, weights := cutOf(g, r.Part), weightsOf(g, r.Part, o.Parts); r.Cut != cut || !slices.Equal(r.Weights, weights) {
		t.Fatalf("reported cut %d and weights %v, but they are %d and %v", r.Cut, r.Weights, cut, weights)
	}
	return r
}

// leastCut tries every partition whose parts weigh at most limit.
func leastCut(g Graph, parts int, limit int64) int64 {
	part, load := make([]int, len(g.NodeWeights)), make([]int64, parts)
	var search func(v, used int) int64
	search = func(v, used int) int64 {
		if v == len(part) {
			return cutOf(g, part)
		}
		least := int64(math.MaxInt64)
		for p := range min(parts, used+1) {
			if load[p] += g.NodeWeights[v]; load[p] <= limit {
				part[v] = p
				least = min(least, search(v+1, max(used, p+1)))
			}
			load[p] -= g.NodeWeights[v]
		}
		return least
	}
	return search(0, 0)
}

func TestTinyGraphsAgainstBruteForce(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	const cases = 300
	var optimal int
	var ours, least int64
	for range cases {
		g, parts := randomGraph(rng, 6+rng.IntN(6), 3), 2+rng.IntN(3)
		r := checked(t, g, Options{Parts: parts, Imbalance: 0.2})
		limit := int64(1.2 * math.Ceil(float64(sum(g.NodeWeights))/float64(parts)))
		best := leastCut(g, parts, max(limit, slices.Max(r.Weights)))
		if r.Cut == best {
			optimal++
		}
		ours, least = ours+r.Cut, least+best
	}
	t.Logf("%d of %d optimal, total cut %d against %d", optimal, cases, ours, least)
	if optimal < cases*9/10 || ours > least*101/100 {
		t.Error("want nine in ten optimal, and a total within 1%")
	}
}

func TestBalanceAndDeterminism(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for i := range 150 {
		g := randomGraph(rng, rng.IntN(1<<(1+i%10)), 1<<rng.IntN(12))
		o := Options{Parts: 1 + rng.IntN(13), Imbalance: []float64{0, 0.03, 0.5}[rng.IntN(3)], Effort: rng.IntN(10), Threads: 1}
		shares := slices.Repeat([]float64{1}, o.Parts)
		if rng.IntN(2) == 0 {
			for p := range shares {
				shares[p] += float64(rng.IntN(4))
			}
			o.Shares = shares
		}
		r := checked(t, g, o)
		for p, weight := range r.Weights {
			// Greedy packing never overshoots by more than its heaviest node would.
			target := math.Ceil(float64(sum(g.NodeWeights)) * shares[p] / sum(shares))
			heaviest := float64(slices.Max(append(g.NodeWeights, 0)))
			packed := target + heaviest*float64(o.Parts)*shares[p]/sum(shares)
			if float64(weight) > max((1+o.Imbalance)*target, packed+float64(o.Parts)) {
				t.Fatalf("case %d: part %d weighs %d for a target of %v, with %+v", i, p, weight, target, o)
			}
		}
		o.Threads = 2 + rng.IntN(7)
		if !reflect.DeepEqual(r, checked(t, g, o)) {
			t.Fatalf("case %d: %d threads give another result than one", i, o.Threads)
		}
	}
}

func TestUnitWeightsBalanceExactly(t *testing.T) {
	g := randomGraph(rand.New(rand.NewPCG(3, 3)), 420, 1)
	g.NodeWeights = slices.Repeat([]int64{1}, 420)
	for _, parts := range []int{2, 3, 7, 60, 420, 500} {
		if got, want := slices.Max(checked(t, g, Options{Parts: parts}).Weights), int64((419+parts)/parts); got != want {
			t.Errorf("%d parts: the fullest weighs %d, want %d", parts, got, want)
		}
	}
	got := checked(t, g, Options{Parts: 3, Shares: []float64{1, 4, 2}}).Weights
	if want := []int64{60, 240, 120}; !slices.Equal(got, want) {
		t.Errorf("parts weigh %v, want %v", got, want)
	}
}

// planted returns a graph with few edges between hidden parts, and those parts.
func planted(rng *rand.Rand, parts, size int) (Graph, []int) {
	n := parts * size
	g, name, part := Graph{NodeWeights: slices.Repeat([]int64{1}, n)}, rng.Perm(n), make([]int, n)
	for v := range n {
		part[name[v]] = v / size
		for range 3 {
			first := v / size * size
			g.Edges = append(g.Edges, Edge{1, []int{name[v], name[first+rng.IntN(size)], name[first+rng.IntN(size)]}})
		}
		if v%5 == 0 {
			g.Edges = append(g.Edges, Edge{1, []int{name[v], rng.IntN(n)}})
		}
	}
	return g, part
}

func TestFindsPlantedPartition(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for _, parts := range []int{2, 3, 5, 8, 13, 32} {
		g, part := planted(rng, parts, 4000/parts)
		if got, want := checked(t, g, Options{Parts: parts, Imbalance: 0.03}).Cut, cutOf(g, part); got > want {
			t.Errorf("%d parts: cut %d, but the planted one is %d", parts, got, want)
		}
	}
}

func TestRefine(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	g, part := planted(rng, 4, 200)
	o := Options{Parts: 4, Imbalance: 0.03}
	disturbed := slices.Clone(part)
	for range 100 {
		disturbed[rng.IntN(len(part))] = rng.IntN(4)
	}
	for name, start := range map[string][]int{"planted": part, "disturbed": disturbed} {
		r, err := Refine(t.Context(), g, start, o)
		if err != nil || cutOf(g, r.Part) > cutOf(g, part) {
			t.Errorf("from %s: cut %d, error %v; want at most %d", name, r.Cut, err, cutOf(g, part))
		}
	}
	r, err := Refine(t.Context(), g, make([]int, len(part)), o)
	if err != nil || slices.Max(weightsOf(g, r.Part, 4)) > 206 {
		t.Errorf("from one part: weights %v, error %v; want at most 206", r.Weights, err)
	}
	for _, start := range [][]int{part[1:], slices.Repeat([]int{4}, len(part))} {
		if _, err := Refine(t.Context(), g, start, o); err == nil {
			t.Error("a bad start was accepted")
		}
	}
}

func TestMovesKeepGainsExact(t *testing.T) {
	rng := rand.New(rand.NewPCG(6, 6))
	g := newGraph(randomGraph(rng, 40, 5))
	b := newBalance(g, Options{Parts: 3})
	moved, fresh := newRefiner(g, b, nil), newRefiner(g, b, nil)
	moved.assign(make([]int32, 40))
	for range 500 {
		v := rng.Int32N(40)
		moved.move(v, (moved.part[v]+1+rng.Int32N(2))%3)
		fresh.assign(moved.part)
		if moved.score != measure(g, b, moved.part) || !slices.Equal(moved.present, fresh.present) || !slices.Equal(moved.shared, fresh.shared) {
			t.Fatal("a move left the score or the gains stale")
		}
	}
}

// endsLater is a context that is cancelled once it has been asked often enough.
type endsLater struct {
	context.Context
	left atomic.Int64
}

func (c *endsLater) Err() error {
	if c.left.Add(-1) < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancellation(t *testing.T) {
	g, _ := planted(rand.New(rand.NewPCG(7, 7)), 8, 300)
	for _, asked := range []int64{0, 1, 10, 100, 500} {
		ctx := &endsLater{Context: t.Context()}
		ctx.left.Store(asked)
		if _, err := Partition(ctx, g, Options{Parts: 8}); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled after %d checks: error %v", asked, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	two, halves := []int64{1, 1}, Options{Parts: 2}
	for _, c := range []struct {
		g    Graph
		o    Options
		want string
	}{
		{Graph{NodeWeights: []int64{1, -1}}, halves, "node 1 weighs -1"},
		{Graph{NodeWeights: []int64{1, math.MaxInt64}}, halves, "node 1 weighs"},
		{Graph{two, []Edge{{-1, nil}}}, halves, "edge 0 weighs -1"},
		{Graph{two, []Edge{{math.MaxInt64, []int{0, 1}}}}, halves, "edge 0 weighs"},
		{Graph{two, []Edge{{1, []int{0, 2}}}}, halves, "node 2 of 2"},
		{Graph{}, Options{}, "0 parts"},
		{Graph{}, Options{Parts: 2, Imbalance: math.NaN()}, "imbalance NaN"},
		{Graph{}, Options{Parts: 2, Effort: -1}, "effort -1"},
		{Graph{}, Options{Parts: 2, Threads: -1}, "-1 threads"},
		{Graph{}, Options{Parts: 2, Shares: []float64{1}}, "1 shares for 2 parts"},
		{Graph{}, Options{Parts: 2, Shares: []float64{1, 0}}, "want positive"},
	} {
		if _, err := Partition(t.Context(), c.g, c.o); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("error %v, want one with %q", err, c.want)
		}
	}
}
