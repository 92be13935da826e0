package genai

import (
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
)

// The values that GenAI's pipeline owns, by their keys in the configuration, with the names that they have
// by default. %d stands for a layer.
var (
	defaultInputs = object{
		"input_ids": "input_ids", "attention_mask": "attention_mask", "position_ids": "position_ids",
		"current_sequence_length": "current_sequence_length", "past_sequence_length": "past_sequence_length",
		"past_key_names": "past_key_values.%d.key", "past_value_names": "past_key_values.%d.value",
		"past_conv_names": "past_key_values.%d.conv_state", "past_recurrent_names": "past_key_values.%d.recurrent_state",
	}
	defaultOutputs = object{
		"logits":            "logits",
		"present_key_names": "present.%d.key", "present_value_names": "present.%d.value",
		"present_conv_names": "present.%d.conv_state", "present_recurrent_names": "present.%d.recurrent_state",
	}
)

type templates []string

// templates returns the names that a section of the decoder gives to the keys of defaults.
func (c *Config) templates(section string, defaults object) (all templates) {
	for key, name := range defaults {
		if given, ok := member(c.decoder, section)[key].(string); ok {
			name = given
		}
		all = append(all, name.(string))
	}
	return all
}

// has matches as GenAI does, which takes any text for a layer's number.
func (all templates) has(name string) bool {
	return slices.ContainsFunc(all, func(template string) bool {
		prefix, suffix, layered := strings.Cut(template, "%d")
		return name == template || layered && len(name) > len(prefix)+len(suffix) && strings.HasPrefix(name, prefix) && strings.HasSuffix(name, suffix)
	})
}

// Prepare edits a graph so that no node reads an output that GenAI owns: it hands those to no later stage.
// Each becomes the copy of a value that the nodes read in its place.
func (c *Config) Prepare(g *ir.Graph, opset int) {
	owned, b := c.templates("outputs", defaultOutputs), ir.NewBuilder(g, opset)
	for i, v := range g.Outputs {
		if owned.has(v.Name) && v.Producer() != nil && len(v.Uses()) > 0 {
			output := b.Op("Identity", v)
			output.Name, output.Type, output.Opaque = v.Name, v.Type, v.Opaque
			v.Name = b.Names.Fresh(v.Name + "/inner")
			v.Declare(v.Type)
			g.Outputs[i] = output
		}
	}
}
