package folder

import "slices"

// HoldsState reports whether any device keeps bytes between runs.
func (m *Manifest) HoldsState() bool {
	return slices.ContainsFunc(m.Devices, func(d Device) bool { return d.StateBytes > 0 })
}

// State is an input of the model, and the output that takes its place in the next run.
type State struct {
	Input  string `json:"input"`
	Output string `json:"output"`

	// Pieces has one entry if the state is not cut. Otherwise stages on the host slice Input and join Output.
	Pieces []StatePiece `json:"pieces"`
}

// StatePiece names the same pair among the ports of one device's stages. No other device has either.
type StatePiece struct {
	Device int    `json:"device"`
	Input  string `json:"input"`
	Output string `json:"output"`

	// InPlace says that the operator allows one buffer for both, of at least the output's size.
	InPlace bool `json:"in_place"`
}
