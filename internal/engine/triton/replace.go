package triton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/base/jsonfile"
)

// recordFile lies in the ensemble's folder, and tells the files of an export from those of its user.
const recordFile = "onnxsplit.json"

type record struct {
	Files map[string]folder.Digest `json:"files"` // by their paths in the repository
}

// survey returns the record of some models in dir as they are now.
func survey(dir string, models []string) (record, error) {
	r := record{map[string]folder.Digest{}}
	for _, model := range models {
		err := filepath.WalkDir(filepath.Join(dir, model), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			name, _ := filepath.Rel(dir, path)
			isCache := filepath.Base(filepath.Dir(name)) == "__pycache__" // which the Python backend leaves
			switch {
			case !entry.Type().IsRegular():
				return errNotOurs(name)
			case !isCache && name != filepath.Join(models[0], recordFile):
				r.Files[filepath.ToSlash(name)], err = folder.DigestOf(path)
			}
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return r, nil
}

func errNotOurs(name string) error {
	return fmt.Errorf("its %s is not as an earlier export left it; move that away, or choose another folder or --name", name)
}

// replaced lists the models of dir that an export of these replaces, the ensemble first. It refuses if they
// hold a file that no export wrote.
func replaced(dir string, models []string) ([]string, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, errors.New("it is a file, and a repository needs a folder")
	} else if folder.IsSplit(dir) {
		return nil, errors.New("it is a split folder; choose another")
	}
	var earlier record
	if text, err := os.ReadFile(filepath.Join(dir, models[0], recordFile)); err == nil {
		if jsonfile.Unmarshal(text, &earlier) != nil || earlier.Files == nil {
			return nil, errNotOurs(filepath.Join(models[0], recordFile))
		}
	}
	models = slices.Clone(models)
	for path := range earlier.Files {
		model, _, _ := strings.Cut(path, "/")
		if strings.HasPrefix(model, models[0]+"-stage-") && namePattern.MatchString(model) && !slices.Contains(models, model) {
			models = append(models, model)
		}
	}
	now, err := survey(dir, models)
	for _, path := range slices.Sorted(maps.Keys(now.Files)) {
		if err == nil && now.Files[path] != earlier.Files[path] {
			err = errNotOurs(path)
		}
	}
	return models, err
}

// makeWay records a complete draft, and removes what it replaces. The earlier record goes last, and the new
// one arrives first, as its name is the shortest. So wherever a run is killed, the ensemble lacks a step
// and does not load, and the next export knows each file.
func makeWay(ctx context.Context, draft, dir string, models []string) error {
	written, err := survey(draft, models)
	if err != nil {
		return err
	}
	if err := jsonfile.Write(filepath.Join(draft, models[0], recordFile), written); err != nil {
		return err
	}
	earlier, err := replaced(dir, models) // again, as writing took time
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	for _, model := range slices.Backward(earlier) {
		if err := os.RemoveAll(filepath.Join(dir, model)); err != nil {
			return err
		}
	}
	return nil
}
