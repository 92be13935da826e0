package models

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func build(t *testing.T, name string) *ir.Model {
	t.Helper()
	m, err := Build(name)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestModelsAreSmallAndWhole(t *testing.T) {
	for _, name := range Names() {
		t.Run(name, func(t *testing.T) {
			m := build(t, name)
			if err := m.Graph.Verify(); err != nil {
				t.Fatal(err)
			}
			needed := ir.Needed(m.Graph.Outputs, nil)
			for v := range m.Graph.Values() {
				if !needed[v] {
					t.Errorf("no output depends on %q", v.Name)
				}
			}
			if data, err := onnxio.Marshal(m); err != nil || len(data) > 5<<20 {
				t.Errorf("the file takes %d bytes (%v)", len(data), err)
			}
			if Describe(name) == "" {
				t.Error("no description")
			}
		})
	}
}

// The digest is the same on every platform, and changes only with the generator.
func TestWeightsAreFixed(t *testing.T) {
	digest := sha256.Sum256(newNetwork("").random(1, 0.1, 100000).Bytes())
	if got := fmt.Sprintf("%x", digest[:8]); got != "02136042c26fea09" {
		t.Errorf("digest %s", got)
	}
}

func TestWeightsHaveTheirScale(t *testing.T) {
	const count, mean, deviation = 100000, 1.0, 0.2
	var sum, squares float64
	for _, v := range tensor.Values[float64](newNetwork("").random(mean, deviation, count)) {
		sum, squares = sum+v, squares+(v-mean)*(v-mean)
	}
	if m, d := sum/count, math.Sqrt(squares/count); math.Abs(m-mean) > 0.003 || math.Abs(d-deviation) > 0.003 {
		t.Errorf("mean %v, deviation %v", m, d)
	}
}

func TestOneTableOutweighsTheRecommender(t *testing.T) {
	var largest, total int
	for w := range build(t, "recommender").Graph.Weights() {
		largest, total = max(largest, w.Size()), total+w.Size()
	}
	if largest <= total-largest {
		t.Errorf("the largest weight has %d of %d bytes", largest, total)
	}
}

func TestUnknownNameListsTheOthers(t *testing.T) {
	_, err := Build("bert")
	if err == nil || slices.ContainsFunc(Names(), func(name string) bool { return !strings.Contains(err.Error(), name) }) {
		t.Errorf("got %v", err)
	}
}
