// Package target describes the devices that a plan is for: presets for CPU cores, GPUs and IPUs, and a
// small file for any other, or for several machines.
package target

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/reduction"
)

// Target is a kind of device, and the links between such devices. Times that follow from it are
// estimates.
type Target struct {
	Name string `json:"name"`

	// Memory is the bytes of every device, or of each in turn. Without it there is no limit.
	Memory []int `json:"memory_bytes,omitempty"`

	Compute     float64 `json:"flops"`      // a second, in float32
	HalfCompute float64 `json:"half_flops"` // a second, in types of 16 bits or fewer
	Bandwidth   float64 `json:"bandwidth"`  // bytes a second, to the device's own memory
	Link        float64 `json:"link"`       // bytes a second, to other devices of its machine
	Latency     float64 `json:"latency"`    // seconds, of one transfer

	// PerMachine is how many devices a machine has, in the order of their numbers. With 0 all are in one.
	// Network and NetworkLatency are Link and Latency between machines.
	PerMachine     int     `json:"devices_per_machine,omitempty"`
	Network        float64 `json:"network,omitempty"`
	NetworkLatency float64 `json:"network_latency,omitempty"`

	// CopiesWeights says that each stage loads its weights into memory of its own, as on a GPU. On a CPU
	// the stages of a device share the pages of one file.
	CopiesWeights bool `json:"copies_weights,omitempty"`

	// WidensHalf says that float16 is computed in float32, on copies of the weights, as on a CPU.
	WidensHalf bool `json:"widens_half,omitempty"`

	// An IPU spreads each operator over its tiles. Other devices have none.
	Tiles int     `json:"tiles,omitempty"`
	Clock float64 `json:"clock,omitempty"` // cycles a second
}

// Tile is what one tile of an IPU can do.
var Tile = reduction.Machine{VectorBytes: 8, ExchangeBytes: 4, SyncCycles: 126}

// Capacity returns the bytes of a device, or 0 if there is no limit.
func (t Target) Capacity(device int) int {
	if len(t.Memory) == 0 {
		return 0
	}
	return t.Memory[min(device, len(t.Memory)-1)]
}

// Largest returns the capacity of the largest device, or 0 if there is no limit.
func (t Target) Largest() int { return slices.Max(append(slices.Clip(t.Memory), 0)) }

// Machine returns the number of the machine that has a device. The host, whose number is negative, is
// the first.
func (t Target) Machine(device int) int {
	if t.PerMachine == 0 {
		return 0
	}
	return max(device, 0) / t.PerMachine
}

// Transfer returns the seconds that it takes to send a value from one device to another, and 0 if they
// are the same.
func (t Target) Transfer(from, to, bytes int) float64 {
	switch {
	case from == to:
		return 0
	case t.Machine(from) != t.Machine(to):
		return t.NetworkLatency + float64(bytes)/t.Network
	}
	return t.Latency + float64(bytes)/t.Link
}

// Links returns the devices as the units of a reduction. Without a clock, a cycle is the time that
// a link takes for 256 bytes.
func (t Target) Links() reduction.Machine {
	clock := t.Clock
	if clock == 0 {
		clock = t.Link / 256
	}
	return reduction.Machine{
		VectorBytes:   max(int(math.Round(t.Bandwidth/clock)), 1),
		ExchangeBytes: max(int(t.Link/clock), 1),
		SyncCycles:    int(math.Round(t.Latency * clock)),
	}
}
