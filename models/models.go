// Package models builds small reference networks with seeded weights, for examples, tests and
// benchmarks. Each is the same, bit for bit, on every platform.
package models

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
)

type model struct {
	name, description string
	build             func(*network)
}

var all = []model{
	{"transformer", "a GPT-like decoder with 3 layers, 8 heads and a tied embedding", transformer},
	{"cnn", "a residual image classifier with plain, grouped and depthwise convolutions", cnn},
	{"recommender", "a DLRM-like click model in which one table outweighs all the rest", recommender},
	{"speech", "a QuartzNet-like recogniser that ends in logits, for --ctc-decode", speech},
	{"pruned", "two feed-forward blocks whose weights keep an eighth of their 32x32 blocks", pruned},
	{"decoder", "the transformer with a cache of keys and values, as language models are exported", cachedTransformer},
	{"upscaler", "doubles a picture of any size, with activations that outweigh its weights", upscaler},
}

// Names returns the names that Build accepts.
func Names() []string {
	names := make([]string, len(all))
	for i, m := range all {
		names[i] = m.name
	}
	return names
}

// Describe says in a phrase what a model is, and returns "" for an unknown name.
func Describe(name string) string { return find(name).description }

// Build returns a new copy of a model.
func Build(name string) (*ir.Model, error) {
	m := find(name)
	if m.build == nil {
		return nil, fmt.Errorf("there is no example %q; choose one of %s", name, strings.Join(Names(), ", "))
	}
	n := newNetwork(name)
	m.build(n)
	return &ir.Model{IRVersion: irVersion, Opsets: []ir.Opset{{Version: opset}}, Graph: n.Graph}, nil
}

func find(name string) model {
	if i := slices.IndexFunc(all, func(m model) bool { return m.name == name }); i >= 0 {
		return all[i]
	}
	return model{}
}
