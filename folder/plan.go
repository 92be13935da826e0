package folder

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// Plan says what a split was planned for, and how good it is.
type Plan struct {
	partition.Quality
	Target target.Target `json:"target"`

	// MeasuredTimes says that the times of nodes come from a profile, not from the target's speeds.
	MeasuredTimes bool `json:"measured_times"`

	// WeightsOnly says that the weights were spread with no regard for the peak, because an output is
	// larger than all of them and no memory limit was given.
	WeightsOnly bool `json:"weights_only,omitempty"`

	TrafficBytes int `json:"traffic_bytes"`

	// Assumed lists the sizes that do not follow from those of the inputs.
	Assumed []partition.Assumption `json:"assumed"`
}

// Explain adds to the manifest why the plan is as it is, and what it takes to apply it again.
func (m *Manifest) Explain(r partition.Request, plan *partition.Plan, assumed []partition.Assumption) {
	m.Plan = &Plan{plan.Quality, r.Target, r.Seconds != nil, plan.WeightsOnly, plan.Traffic, append([]partition.Assumption{}, assumed...)}
	m.Layout = partition.NewLayout(r, plan)
	for id := range m.Devices {
		d := &m.Devices[id]
		d.SentBytes, d.ReceivedBytes, d.EstimatedSeconds = plan.Sent[id], plan.Received[id], plan.Seconds[id]
		if capacity := r.Target.Capacity(id); capacity > 0 {
			d.CapacityBytes = &capacity
		}
	}
}

// ReadLayout reads the layout from a manifest, or from that of a split folder.
func ReadLayout(path string) (*partition.Layout, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, manifestFile)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var m struct{ Layout *partition.Layout }
	if err := json.Unmarshal(data, &m); err != nil || m.Layout == nil {
		return nil, fmt.Errorf("%s holds no plan; give the %s of an earlier split", path, manifestFile)
	}
	return m.Layout, nil
}
