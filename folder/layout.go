package folder

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/internal/base/jsonfile"
)

// Layout is a plan apart from its graph, for another checkpoint of the same network.
type Layout struct {
	Devices int    `json:"devices"`
	Goal    string `json:"goal"`
	Passes  string `json:"passes"`

	// Width is how many devices work on one layer at once. It is 0 in format 1.
	Width int `json:"width,omitempty"`

	// ChosenFor is the number of devices that the cuts were chosen for, if that is not Devices.
	ChosenFor int `json:"chosen_for_devices,omitempty"`

	// Block and MemoryCycleRatio are the options of block-sparse products.
	Block            string   `json:"block,omitempty"`
	MemoryCycleRatio *float64 `json:"memory_cycle_ratio,omitempty"`

	// Shapes are those of the inputs that the cuts were chosen at.
	Shapes map[string][]int `json:"shapes"`

	// State has the input and the output of each state that the plan keeps on its devices.
	State [][2]string `json:"state,omitempty"`

	Splits  []LayoutSplit  `json:"splits"`
	Tilings []LayoutTiling `json:"tilings,omitempty"`

	// Nodes has a line for each: its device, a range of devices such as "0-3", or "-"; its signature; and its name.
	Nodes []string `json:"nodes"`
}

// LayoutSplit is a set of nodes that are cut together, by their positions in Layout.Nodes.
type LayoutSplit struct {
	Nodes  []int  `json:"nodes"`
	Shares []Part `json:"shares"`
}

// LayoutTiling is a set of nodes whose activations are cut together, by their positions in Layout.Nodes.
type LayoutTiling struct {
	// The cut begins at an Axis of the value with the number Index: among the outputs of the node at Origin,
	// or among the model's inputs if that is -1.
	Origin int `json:"origin"`
	Index  int `json:"index"`
	Axis   int `json:"axis"`

	Nodes []int `json:"nodes"`
	Parts int   `json:"parts"`
	Turns int   `json:"turns"` // the tiles on each device

	// Segments are the places in Nodes before which halos are exchanged. Overlap is the least that a tile then
	// covers, in steps of the largest stride.
	Segments []int `json:"segments,omitempty"`
	Overlap  int   `json:"overlap,omitempty"`
}

// ReadLayout reads the layout from a manifest, or from that of a split folder.
func ReadLayout(path string) (*Layout, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, manifestFile)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var m struct {
		Format int
		Layout *Layout
	}
	switch err := jsonfile.Unmarshal(data, &m); {
	case m.Format > Format:
		return nil, fmt.Errorf("%s: %w", path, tooNew(m.Format))
	case err != nil:
		return nil, fmt.Errorf("%s: %w; give the %s of an earlier split", path, err, manifestFile)
	case m.Layout == nil:
		return nil, fmt.Errorf("%s holds no plan; give the %s of an earlier split", path, manifestFile)
	}
	return m.Layout, nil
}
