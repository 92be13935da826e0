package target

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Load returns the preset of that name, or else reads a target file.
func Load(name string) (Target, error) {
	var names []string
	for _, preset := range presets() {
		if fold(preset.Name) == fold(name) {
			return preset, nil
		}
		names = append(names, preset.Name)
	}
	text, err := os.ReadFile(name)
	if errors.Is(err, os.ErrNotExist) {
		return Target{}, fmt.Errorf("there is no target %q; give a target file, or one of %s", name, strings.Join(names, ", "))
	} else if err != nil {
		return Target{}, err
	}
	t, err := parseFile(text)
	if err != nil {
		return Target{}, fmt.Errorf("%s: %w", name, err)
	}
	if t.Name == "" {
		t.Name = strings.TrimSuffix(filepath.Base(name), filepath.Ext(name))
	}
	return t, nil
}

// fold makes names equal that differ only in case, or in the marks between their words.
func fold(name string) string {
	return strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name))
}

const settings = "name, memory, compute, half-compute, bandwidth, link and latency"

// parseFile reads a target in YAML or JSON. What it leaves out is as in Default.
func parseFile(text []byte) (Target, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return Target{}, fmt.Errorf("a target file is YAML or JSON: %w", err)
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return Target{}, fmt.Errorf(`a target file has lines such as "memory: 16 GiB", for some of %s`, settings)
	}
	t, given := Default(), map[string]bool{}
	t.Name, t.Clock = "", 0
	for entries := document.Content[0].Content; len(entries) > 0; entries = entries[2:] {
		key := entries[0]
		err := t.set(fold(key.Value), entries[1])
		if given[fold(key.Value)] {
			err = errors.New("it is given twice")
		}
		given[fold(key.Value)] = true
		if err != nil {
			return Target{}, fmt.Errorf("line %d, %q: %w", key.Line, key.Value, err)
		}
	}
	if given["compute"] && !given["halfcompute"] {
		t.HalfCompute = t.Compute
	}
	return t, nil
}

func (t *Target) set(key string, value *yaml.Node) (err error) {
	switch key {
	case "name":
		err = value.Decode(&t.Name)
	case "memory":
		t.Memory, err = parseMemory(value)
	case "compute":
		t.Compute, err = compute.parse(value.Value)
	case "halfcompute":
		t.HalfCompute, err = compute.parse(value.Value)
	case "bandwidth":
		t.Bandwidth, err = parseRate(value.Value)
	case "link":
		t.Link, err = parseRate(value.Value)
	case "latency":
		t.Latency, err = parseDuration(value.Value)
	default:
		err = fmt.Errorf("there is no such setting; there are %s", settings)
	}
	return err
}

func parseMemory(value *yaml.Node) (sizes []int, err error) {
	items := value.Content
	if value.Kind != yaml.SequenceNode || len(items) == 0 {
		items = []*yaml.Node{value}
	}
	for i, item := range items {
		bytes, err := ParseSize(item.Value)
		if err != nil {
			return nil, err
		}
		if bytes < 1000 && i+1 < len(items) && looksLikeOneNumber(item, items[i+1]) {
			return nil, fmt.Errorf("the comma after %s is ambiguous; write a decimal point, and no mark between thousands", item.Value)
		}
		sizes = append(sizes, bytes)
	}
	return sizes, nil
}

// looksLikeOneNumber reports whether only a comma lies between an integer and the next item, as in [1,5 GB].
func looksLikeOneNumber(item, next *yaml.Node) bool {
	return item.Tag == "!!int" && next.Line == item.Line && next.Column == item.Column+len(item.Value)+1
}
