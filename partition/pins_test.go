package partition_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

func TestPinsAndCuts(t *testing.T) {
	for _, row := range []struct {
		name    string
		devices int
		pins    []partition.Pin
		cuts    []string
		want    []int
		failure string
	}{
		{name: "by weight, against the order", devices: 3, pins: []partition.Pin{{Pattern: "w0", Device: 2}, {Pattern: "w2", Device: 0}}, want: []int{2, 1, 0}},
		{name: "the later pin wins, and they give the count", pins: []partition.Pin{{Pattern: "m?", Device: 1}, {Pattern: "*1", Device: 0}}, want: []int{1, 0, 1}},
		{name: "a cut gives the count", cuts: []string{"s2"}, want: []int{0, 0, 1}},
		{name: "two cuts", cuts: []string{"m0", "s1"}, want: []int{0, 2, 2}},
		{name: "a cut after a pin", pins: []partition.Pin{{Pattern: "m0", Device: 0}, {Pattern: "s2", Device: 0}, {Pattern: "m1", Device: 0}}, cuts: []string{"s2"}, want: []int{0, 0, 1}},
		{name: "a cut that a pin leaves no room for", devices: 2, pins: []partition.Pin{{Pattern: "s1", Device: 1}}, cuts: []string{"s1"}, failure: "the pins leave none"},
		{name: "a cut against the pins", devices: 3, pins: []partition.Pin{{Pattern: "s1", Device: 1}, {Pattern: "m1", Device: 0}}, cuts: []string{"s1"}, failure: "from a later device"},
		{name: "no match", devices: 2, pins: []partition.Pin{{Pattern: "m", Device: 0}}, failure: "matches no node"},
		{name: "no such device", devices: 2, pins: []partition.Pin{{Pattern: "m0", Device: 2}}, failure: "the devices are 0 to 1"},
		{name: "no such value", cuts: []string{"z"}, failure: "no value of that name"},
		{name: "too many cuts", devices: 2, cuts: []string{"m0", "m1"}, failure: "give more devices"},
		{name: "a pin across a cut", devices: 2, pins: []partition.Pin{{Pattern: "*", Device: 0}}, cuts: []string{"m0"}, failure: "a pin or a shared weight"},
	} {
		t.Run(row.name, func(t *testing.T) {
			r := network(layers(3), row.devices)
			r.Passes, r.Pins, r.Cuts = passes("none"), row.pins, row.cuts
			result, err := transform.Split(t.Context(), r)
			if row.failure != "" || err != nil {
				if err == nil || row.failure == "" || !strings.Contains(err.Error(), row.failure) {
					t.Fatalf("got %v, want %q", err, row.failure)
				}
			} else if on := devicesOf(result, "MatMul"); !slices.Equal(on, row.want) {
				t.Errorf("products on %v, want %v", on, row.want)
			}
		})
	}
}
