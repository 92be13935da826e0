// Package digraph finds the cycles of directed graphs whose nodes are numbered from 0.
package digraph

import "slices"

// Components numbers the strongly connected components in topological order, and returns the one of
// each node. The given order is kept where it can be, but a source waits until it is needed.
func Components(nodes int, edges [][2]int) (of []int, count int) {
	t := tarjan{before: make([][]int, nodes), of: slices.Repeat([]int{pending}, nodes), low: make([]int, nodes)}
	feeds := make([]bool, nodes)
	for _, e := range edges {
		t.before[e[1]] = append(t.before[e[1]], e[0])
		feeds[e[0]] = true
	}
	for root := range nodes {
		if isSource := len(t.before[root]) == 0 && feeds[root]; t.low[root] == 0 && !isSource {
			t.explore(root)
		}
	}
	return t.of, t.count
}

// tarjan is the state of Tarjan's method, run against the edges. It keeps its own path, since a chain
// of nodes may be very long.
type tarjan struct {
	before [][]int
	of     []int
	count  int

	stack []int // the nodes that were entered and are still pending
	low   []int // the lowest place on the stack that a node leads to, from 1
	path  []visit
}

const pending = -1

// visit is a node with its place on the stack, and how many of its edges were followed.
type visit struct{ node, place, followed int }

func (t *tarjan) explore(root int) {
	for t.enter(root); len(t.path) > 0; {
		v := &t.path[len(t.path)-1]
		if v.followed == len(t.before[v.node]) {
			t.leave(*v)
			continue
		}
		next := t.before[v.node][v.followed]
		if t.low[next] == 0 {
			t.enter(next)
			continue
		}
		v.followed++
		if t.of[next] == pending {
			t.low[v.node] = min(t.low[v.node], t.low[next])
		}
	}
}

func (t *tarjan) enter(n int) {
	t.stack = append(t.stack, n)
	t.low[n] = len(t.stack)
	t.path = append(t.path, visit{node: n, place: len(t.stack)})
}

// leave closes a component if v leads to no node that was entered before it.
func (t *tarjan) leave(v visit) {
	t.path = t.path[:len(t.path)-1]
	if t.low[v.node] < v.place {
		return
	}
	for _, n := range t.stack[v.place-1:] {
		t.of[n] = t.count
	}
	t.stack = t.stack[:v.place-1]
	t.count++
}
