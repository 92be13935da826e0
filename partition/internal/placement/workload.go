// Package placement deals the nodes of a graph to a row of devices, so that no edge leads back.
//
// What the first k devices hold is a cut: a set of nodes that includes their predecessors. The
// search is a dynamic program over all cuts, not only the prefixes of one order, so it is exact.
// Where the cuts are too many for its budget, it keeps to those near the given order, and the
// bound that it returns says what may have been missed.
package placement

import "slices"

// Workload is a graph with its costs, and the devices that it is for.
type Workload struct {
	// Nodes are best given in an order that keeps neighbours together.
	Nodes []Node

	// Edges never lead to an earlier device. So the nodes of a cycle share one.
	Edges [][2]int

	// Apart lists pairs of nodes that may not share a device.
	Apart [][2]int

	Nets    []Net
	Devices []Device
}

// Node is what a piece of work takes from its device.
type Node struct {
	Time   float64
	Memory int // held throughout, so a device needs the sum
	Live   int // held while the node runs, so a device needs the largest
}

// Add returns what n and m take together.
func (n Node) Add(m Node) Node {
	return Node{n.Time + m.Time, n.Memory + m.Memory, max(n.Live, m.Live)}
}

// Peak returns the memory that n takes at most.
func (n Node) Peak() int { return n.Memory + n.Live }

// Net is a value with the nodes that make and read it. If they lie on k > 1 devices, each of those
// spends Time, each but the first holds Memory, and Traffic counts k-1 times.
type Net struct {
	Nodes   []int
	Time    float64
	Memory  int
	Traffic int

	// Anchors are devices that have the value anyway. If there are any, it is each other device with
	// one of Nodes that spends Time, holds Memory and adds Traffic.
	Anchors []int
}

// Device is one place in the row.
type Device struct {
	Capacity int  // for its peak; 0 means no limit
	Taken    Node // by work that is not the search's to place
}

// Loads returns what a placement takes of each device, and its traffic.
func (w *Workload) Loads(device []int) (loads []Node, traffic int) {
	loads = make([]Node, len(w.Devices))
	for d := range loads {
		loads[d] = w.Devices[d].Taken
	}
	for i, n := range w.Nodes {
		loads[device[i]] = loads[device[i]].Add(n)
	}
	seenIn := make([]int, len(loads)) // for each device, the last net that it has, counted from 1
	var paying []int
	for i, net := range w.Nets {
		for _, d := range net.Anchors {
			seenIn[d] = i + 1
		}
		paying = paying[:0]
		for _, n := range net.Nodes {
			if d := device[n]; seenIn[d] != i+1 {
				seenIn[d], paying = i+1, append(paying, d)
			}
		}
		copies := len(paying)
		if len(net.Anchors) == 0 {
			copies--
		}
		if copies > 0 {
			traffic += copies * net.Traffic
			for _, d := range paying {
				loads[d].Time += net.Time
				loads[d].Memory += net.Memory
			}
			if len(net.Anchors) == 0 {
				loads[slices.Min(paying)].Memory -= net.Memory
			}
		}
	}
	return loads, traffic
}
