package onnxsplit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/engine/genai"
	"github.com/onnxsplit/onnxsplit/internal/modeldir"
	"github.com/onnxsplit/onnxsplit/ir"
)

// exported is the folder that an exporter wrote, given in the place of a model.
type exported struct {
	dir    string
	models []string
	genai  *genai.Config // nil if it has none
	named  []string      // the models, as genai names them
}

// readExported reads an exporter's folder. Where a configuration for GenAI names the models, others are not its own.
func readExported(dir string) (*exported, error) {
	if folder.IsSplit(dir) {
		return nil, fmt.Errorf("%s is a split folder; give its source, or the model.onnx in it", dir)
	}
	e := &exported{dir: dir, models: modeldir.Models(dir)}
	config, err := genai.Read(filepath.Join(dir, genai.ConfigFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if e.genai = config; config != nil {
		named := slices.DeleteFunc(config.Texts(), func(text string) bool { return !modeldir.IsModel(text) && (text == "" || text != config.Decoder()) })
		if at := slices.IndexFunc(named, func(name string) bool { return !filepath.IsLocal(name) }); at >= 0 {
			return nil, fmt.Errorf("the %s of %s names %q, which is outside that folder", genai.ConfigFile, dir, named[at])
		}
		e.named, e.models = named, each(named, func(name string) string { return filepath.Join(dir, name) })
	}
	if len(e.models) == 0 {
		return nil, fmt.Errorf("%s is a folder with no model in it; give an .onnx file, or the folder of an export", dir)
	}
	return e, nil
}

// modelAt returns the model's own path if path is an exporter's folder, and otherwise path.
func modelAt(path string) (string, error) {
	if !isFolder(path) || modeldir.Models(path) == nil || folder.IsSplit(path) {
		return path, nil
	}
	e, err := readExported(path)
	if err != nil {
		return "", err
	}
	if len(e.models) > 1 {
		return "", fmt.Errorf("%s holds %d models; give one of %s", e.dir, len(e.models), strings.Join(e.models, ", "))
	}
	return e.models[0], nil
}

// companions lists the files that go with the models. A nil folder has none.
func (e *exported) companions(note func(string)) ([]string, error) {
	if e == nil {
		return nil, nil
	}
	var named []string
	if e.genai != nil {
		named = e.genai.Texts()
	}
	return modeldir.Companions(e.dir, e.models[0], named, func(path string, why error) {
		note(fmt.Sprintf("%s is not carried over: %v", path, why))
	})
}

// carry adds the files that go with the source to a folder. GenAI's configuration is rewritten for it.
// wholes has the file in the folder of each source's whole model.
func (s *splitting) carry(contents *folder.Contents, sources []*ir.Model, wholes []string) error {
	read := slices.Concat(each(sources, pathsOf)...)
	for _, path := range s.companions {
		name := filepath.Base(path)
		var content []byte
		var notes []string
		var err error
		switch {
		case contents.Manifest.Owns(name):
			s.note(path + " is not carried over: the split folder has a file of that name")
			continue
		case slices.Contains(read, path): // weights, under an unusual name
			continue
		case name == genai.ConfigFile && s.exported.genai != nil:
			files := map[string]string{}
			for i, name := range s.exported.named {
				files[name] = wholes[i]
			}
			content, notes, err = s.exported.genai.ForSplit(contents.Manifest, files)
		default:
			content, err = os.ReadFile(path)
		}
		if err != nil {
			return err
		}
		for _, text := range notes {
			s.note(text)
		}
		contents.Carry(name, content)
	}
	return nil
}
