// Package modeldir reads the folder that an exporter wrote: which models it holds, and which files go
// with them, such as a tokenizer.
package modeldir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/onnxio"
)

// Models lists the paths of the models in dir. Without any, it lists those in dir/onnx, which is where
// repositories on Hugging Face keep them.
func Models(dir string) []string {
	for _, sub := range []string{dir, filepath.Join(dir, "onnx")} {
		paths, _ := filesIn(sub)
		if paths = slices.DeleteFunc(paths, func(path string) bool { return !IsModel(path) }); len(paths) > 0 {
			return paths
		}
	}
	return nil
}

// IsModel reports whether a file's name is that of a model.
func IsModel(name string) bool { return strings.EqualFold(filepath.Ext(name), ".onnx") }

// filesIn lists what is neither hidden nor a folder. A broken link is listed, so that reading it says so.
func filesIn(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); !strings.HasPrefix(entry.Name(), ".") && (err != nil || !info.IsDir()) {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// companionTypes are the extensions of configurations, chat templates, vocabularies and tokenizers' code.
var companionTypes = []string{".json", ".yaml", ".yml", ".jinja", ".txt", ".model", ".tiktoken", ".spm", ".vocab", ".bpe", ".codes", ".py"}

func isCompanion(name string) bool {
	name = strings.ToLower(name)
	isTerms := strings.HasPrefix(name, "license") || strings.HasPrefix(name, "licence") || strings.HasPrefix(name, "notice")
	listsWeights := strings.HasSuffix(name, ".index.json")
	return isTerms || slices.Contains(companionTypes, filepath.Ext(name)) && !listsWeights
}

// mostBytes is several times the largest tokenizers, which have some 35 MB. A larger file is a data set.
const mostBytes = 256 << 20

// Companions returns the paths of the files in dir that go with its model: those of the usual types, and
// those whose names are among named. skipped is told of each that is left out all the same.
func Companions(dir, model string, named []string, skipped func(path string, why error)) ([]string, error) {
	paths, err := filesIn(dir)
	return slices.DeleteFunc(paths, func(path string) bool {
		if name := filepath.Base(path); IsModel(name) || !isCompanion(name) && !slices.Contains(named, name) {
			return true
		}
		why := whyNot(model, path)
		if why != nil {
			skipped(path, why)
		}
		return why != nil
	}), err
}

// whyNot says why a file must not be copied. As with a model's data, a link may lead only to where
// the model is, or a downloaded folder could have private files published with its split.
func whyNot(model, path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() > mostBytes:
		return fmt.Errorf("it has over %d MiB", mostBytes>>20)
	}
	if entry, err := os.Lstat(path); err != nil || entry.Mode().IsRegular() {
		return err
	}
	if inside, err := onnxio.LiesWith(model, path); inside || err != nil {
		return err
	}
	return errors.New("it links to a file outside the model's folder")
}
