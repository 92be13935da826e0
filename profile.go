package onnxsplit

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/onnxsplit/onnxsplit/internal/base/jsonfile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Profile is what each node of a model took on this machine, for SplitOptions.Costs.
type Profile struct {
	Format int              `json:"format"`
	Shapes map[string][]int `json:"shapes"` // of the inputs

	// ActivationBytes is the most that the runtime held of the values that it computed.
	ActivationBytes int `json:"activation_bytes"`

	// Seconds has each node's best time, by the name of its first output. Nodes that the runtime
	// fused count with the last of them, and those that it computed ahead take no time.
	Seconds map[string]float64 `json:"seconds"`

	timed   map[string]bool
	pending time.Duration // of steps that belong to a node yet to come, as a function's body does
}

const profileFormat = 1

func newProfile(g *ir.Graph) *Profile {
	p := &Profile{Format: profileFormat, Shapes: map[string][]int{}, Seconds: map[string]float64{}, timed: map[string]bool{}}
	for _, n := range g.Nodes {
		p.Seconds[n.ResultName()] = 0
	}
	return p
}

func (p *Profile) trace(n *ir.Node, took time.Duration, held int) {
	p.ActivationBytes = max(p.ActivationBytes, held)
	p.pending += took
	key := n.ResultName()
	if best, ok := p.Seconds[key]; ok {
		if !p.timed[key] || p.pending.Seconds() < best {
			p.Seconds[key] = p.pending.Seconds()
		}
		p.timed[key], p.pending = true, 0
	}
}

func (p *Profile) write(path string, feed Feed) error {
	for name, value := range feed {
		if shape, ok := ir.TypeOf(value).Shape.Ints(); ok {
			p.Shapes[name] = shape
		}
	}
	return jsonfile.Write(path, p)
}

// isProfile reports whether a file is a profile, of any model.
func isProfile(path string) bool {
	file, err := tensor.Map(path) // it may be a model of any size
	if err != nil {
		return false
	}
	defer file.Close()
	var p Profile
	return json.Unmarshal(file.Bytes(), &p) == nil && p.Format > 0 && p.Seconds != nil
}

// readProfile reads a profile, which must have a time for each node of g.
func readProfile(path string, g *ir.Graph) (*Profile, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Profile
		Times map[string]*float64 `json:"seconds"` // so that null is not read as 0
	}
	if err := jsonfile.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w; make a profile with run --profile", path, err)
	}
	if file.Format != profileFormat || file.Times == nil {
		return nil, fmt.Errorf("%s is not a profile of format %d; make one with run --profile", path, profileFormat)
	}
	file.Seconds = map[string]float64{}
	for _, n := range g.Nodes {
		seconds := file.Times[n.ResultName()]
		if seconds == nil || *seconds < 0 {
			return nil, fmt.Errorf("%s has no time for %v; profile this very model with run --profile", path, n)
		}
		file.Seconds[n.ResultName()] = *seconds
	}
	return &file.Profile, nil
}
