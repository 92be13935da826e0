// Package target describes the devices that a plan is for: presets for Graphcore's IPUs, and a small
// file for any other.
package target

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/partition/reduction"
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
	Link        float64 `json:"link"`       // bytes a second, to other devices
	Latency     float64 `json:"latency"`    // seconds, of one transfer

	// An IPU spreads each operator over its tiles. Other devices have none.
	Tiles int     `json:"tiles,omitempty"`
	Clock float64 `json:"clock,omitempty"` // cycles a second
}

// Tile is what one tile of an IPU can do.
var Tile = reduction.Machine{VectorBytes: 8, ExchangeBytes: 4, SyncCycles: 126}

func ipu(name string, tiles, tileBytes int, clock, half, single, link float64) Target {
	const (
		usablePercent = 80 // code and exchange buffers take tile memory too
		latency       = 2e-6
	)
	return Target{
		Name: name, Memory: []int{tiles * tileBytes * usablePercent / 100}, Compute: single, HalfCompute: half,
		Bandwidth: float64(tiles*Tile.VectorBytes) * clock, Link: link, Latency: latency, Tiles: tiles, Clock: clock,
	}
}

func mk2() Target { return ipu("ipu-mk2", 1472, 638976, 1.325e9, 249.7e12, 62.4e12, 320e9) }

// presets returns the targets that are known by name.
func presets() []Target {
	return []Target{
		ipu("ipu-mk1", 1216, 262144, 1.6e9, 124.5e12, 31.1e12, 2.5e12/8),
		mk2(),
		ipu("ipu-bow", 1472, 638976, 1.85e9, 348.6e12, 87.1e12, 320e9),
	}
}

// Default returns a device with the speeds of an IPU Mk2, and no limit on its memory.
func Default() Target {
	t := mk2()
	t.Name, t.Memory, t.Tiles = "default", nil, 0
	return t
}

// Capacity returns the bytes of a device, or 0 if there is no limit.
func (t Target) Capacity(device int) int {
	if len(t.Memory) == 0 {
		return 0
	}
	return t.Memory[min(device, len(t.Memory)-1)]
}

// Largest returns the capacity of the largest device, or 0 if there is no limit.
func (t Target) Largest() int { return slices.Max(append(slices.Clip(t.Memory), 0)) }

// Transfer returns the seconds that it takes to send a value to another device.
func (t Target) Transfer(bytes int) float64 { return t.Latency + float64(bytes)/t.Link }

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
