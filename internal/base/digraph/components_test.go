package digraph

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// reachability is Warshall's closure of the edges.
func reachability(nodes int, edges [][2]int) [][]bool {
	reaches := make([][]bool, nodes)
	for n := range reaches {
		reaches[n] = make([]bool, nodes)
		reaches[n][n] = true
	}
	for _, e := range edges {
		reaches[e[0]][e[1]] = true
	}
	for via := range nodes {
		for from := range nodes {
			for to := range nodes {
				reaches[from][to] = reaches[from][to] || reaches[from][via] && reaches[via][to]
			}
		}
	}
	return reaches
}

func TestComponentsAgreeWithReachability(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		nodes := 1 + r.IntN(10)
		var edges [][2]int
		for range r.IntN(2 * nodes) {
			edges = append(edges, [2]int{r.IntN(nodes), r.IntN(nodes)})
		}
		of, count := Components(nodes, edges)
		if slices.Min(of) != 0 || slices.Max(of) != count-1 {
			t.Fatalf("edges %v: %v are not %d components", edges, of, count)
		}
		reaches := reachability(nodes, edges)
		for a := range nodes {
			for b := range nodes {
				if (of[a] == of[b]) != (reaches[a][b] && reaches[b][a]) || reaches[a][b] && of[a] > of[b] {
					t.Fatalf("edges %v: components %v are wrong for %d and %d", edges, of, a, b)
				}
			}
		}
	}
}
