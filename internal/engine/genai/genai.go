// Package genai turns the configuration of an export for ONNX Runtime GenAI into that of its split folder.
//
// The stages become a model of the type decoder-pipeline. GenAI runs those in order, and passes values by
// name. It owns the model's inputs, the logits and the caches, and gives each to the stages that list it.
// It has one device and one stream for all sessions, so no stage is given a device of its own.
package genai

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/base/jsonfile"
)

// ConfigFile is the name by which GenAI finds a configuration.
const ConfigFile = "genai_config.json"

type object = map[string]any

// Config is a genai_config.json. What this package does not know of it is kept.
type Config struct{ root, model, decoder object }

// Read reads the configuration at path.
func Read(path string) (*Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c := new(Config)
	if err := jsonfile.Unmarshal(data, &c.root); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.model = member(c.root, "model")
	if c.decoder = member(c.model, "decoder"); c.decoder == nil {
		return nil, fmt.Errorf("%s: it has no model.decoder", path)
	}
	return c, nil
}

// member returns the object under a key, or nil.
func member(o object, key string) object {
	inner, _ := o[key].(object)
	return inner
}

// Decoder returns the file of the decoder, or "" if that is in several.
func (c *Config) Decoder() string {
	file, _ := c.decoder["filename"].(string)
	return file
}

// Texts lists each string of the configuration once. The names of all files that it needs are among them.
func (c *Config) Texts() (texts []string) {
	for pending := []any{c.root}; len(pending) > 0; pending = pending[1:] {
		switch value := pending[0].(type) {
		case string:
			texts = append(texts, value)
		case []any:
			pending = append(pending, value...)
		case object:
			pending = slices.AppendSeq(pending, maps.Values(value))
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// replaced returns a deep copy of a JSON value, with some strings replaced.
func replaced(value any, texts map[string]string) any {
	switch value := value.(type) {
	case string:
		return cmp.Or(texts[value], value)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = replaced(item, texts)
		}
		return list
	case object:
		o := object{}
		for key, item := range value {
			o[key] = replaced(item, texts)
		}
		return o
	}
	return value
}

// ForSplit returns the configuration of a split, and what its user should know. If GenAI cannot run the stages,
// the configuration names the folder's whole models, and a note says why. wholes has those by their sources' files.
func (c *Config) ForSplit(m *folder.Manifest, wholes map[string]string) (text []byte, notes []string, err error) {
	root := replaced(c.root, wholes).(object)
	model := member(root, "model")
	decoder := member(model, "decoder")
	delete(decoder, "shared_initializers") // places in the source's data file
	options := object{}
	maps.Copy(options, member(decoder, "session_options"))
	decoder["session_options"] = options
	if lean := m.SessionOptions; lean != nil {
		options["enable_cpu_mem_arena"], options["enable_mem_pattern"] = lean.EnableCPUMemArena, lean.EnableMemPattern
	}
	if why := c.whyNoPipeline(m); why != nil {
		files := strings.Join(slices.Sorted(maps.Values(wholes)), ", ")
		notes = append(notes, fmt.Sprintf("%s names %s in place of the stages, as %v", ConfigFile, files, why))
	} else {
		// Each session has its own threads, which would spin while the next one works.
		if _, given := options[stopSpinning]; !given {
			options[stopSpinning] = "1"
		}
		delete(decoder, "filename")
		model["type"], decoder["pipeline"] = "decoder-pipeline", pipeline(m, options)
		if search := member(root, "search"); search[shareBuffer] == true && decoder["sliding_window"] == nil && c.cutsCache(m) {
			// Slicing and joining a shared buffer would copy max_length positions for each token.
			search[shareBuffer] = false
		}
		if kind, _ := c.model["type"].(string); slices.Contains(rewindingTypes, kind) {
			notes = append(notes, fmt.Sprintf("GenAI recomputes the cache of a %s model where the long rotary factors begin, but not that of a pipeline", kind))
		}
	}
	text, err = jsonfile.Marshal(root)
	return text, notes, err
}

const stopSpinning, shareBuffer = "session.force_spinning_stop", "past_present_share_buffer"

// rewindingTypes are those that Generator::InitializePhi3RopeThreshold treats specially.
var rewindingTypes = []string{"phi3", "phimoe", "phi3small"}

// pipeline describes the stages. One has options of its own only where it needs them, since the providers
// that a program adds to the decoder's do not reach it then.
func pipeline(m *folder.Manifest, shared object) (stages []object) {
	const noPrepacking = "session.disable_prepacking"
	lean := m.SessionOptions != nil && m.SessionOptions.DisablePrepacking
	mixed := slices.ContainsFunc(m.Stages, func(s folder.Stage) bool { return s.Prepack })
	if lean && !mixed {
		shared[noPrepacking] = "1"
	}
	for _, s := range m.Stages {
		stage := object{"filename": s.File, "inputs": folder.Names(s.Inputs), "outputs": folder.Names(s.Outputs)}
		if lean && mixed && !s.Prepack && s.Device != folder.Host {
			own := maps.Clone(shared)
			own[noPrepacking], stage["session_options"] = "1", own
		}
		stages = append(stages, object{strings.TrimSuffix(s.File, filepath.Ext(s.File)): stage})
	}
	return stages
}

// cutsCache reports whether the host slices a cache.
func (c *Config) cutsCache(m *folder.Manifest) bool {
	keys := c.templates("inputs", object{"past_key_names": defaultInputs["past_key_names"]})
	return slices.ContainsFunc(m.Stages, func(s folder.Stage) bool {
		return s.Device == folder.Host && slices.ContainsFunc(folder.Names(s.Inputs), keys.has)
	})
}

// whyNoPipeline says why GenAI could not run the stages.
func (c *Config) whyNoPipeline(m *folder.Manifest) error {
	if len(m.Models) > 0 || c.Decoder() == "" || c.model["draft"] != nil {
		return errors.New("only a decoder that is one file and runs alone can become a pipeline")
	}
	fed, owned := c.templates("inputs", defaultInputs), c.templates("outputs", defaultOutputs)
	inputs := folder.Names(m.Inputs)
	for _, name := range inputs {
		if !fed.has(name) {
			return fmt.Errorf("GenAI's pipeline does not feed the input %q", name)
		}
	}
	for _, s := range m.Stages {
		for _, name := range folder.Names(s.Inputs) {
			if owned.has(name) || fed.has(name) && !slices.Contains(inputs, name) {
				return fmt.Errorf("GenAI's pipeline cannot pass %q between stages", name)
			}
		}
		if slices.ContainsFunc(folder.Names(slices.Concat(s.Inputs, s.Outputs)), needsEscape) {
			return errors.New("GenAI cannot read a name with a control character")
		}
	}
	return nil
}

// needsEscape reports whether JSON has \u in a name, which GenAI's parser refuses.
func needsEscape(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool {
		return r < ' ' && !strings.ContainsRune("\b\f\n\r\t", r) || r == '\u2028' || r == '\u2029'
	})
}
