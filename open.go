package onnxsplit

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// opened is a model, or a split folder as the chain of its stages.
type opened struct {
	*ir.Model

	// A model has none of these.
	whole    *ir.Model // model.onnx
	stages   []*ir.Graph
	manifest *folder.Manifest
	damage   error
}

// open also takes a damaged folder that loads. That suits a comparison, which can say what the damage does.
func open(path string) (opened, error) {
	path, err := modelAt(path)
	if err != nil {
		return opened{}, err
	}
	if !isFolder(path) && !folder.IsManifest(path) {
		model, err := onnxio.Load(path)
		return opened{Model: model}, err
	}
	return asOpened(folder.Read(path))
}

// openIntact refuses a folder whose files are not those that were written.
func openIntact(path string) (opened, error) {
	o, err := open(path)
	if o.damage != nil {
		return opened{}, errors.Join(o.damage, o.Close())
	}
	return o, err
}

func asOpened(f *folder.Folder, err error) (opened, error) {
	if err != nil {
		return opened{}, err
	}
	return opened{f.Chained, f.Whole, f.Stages, f.Manifest, f.Damage}, nil
}

// judge applies a check to a model, or to both forms of a folder. Its stages and its model.onnx are
// normally the same computation, which takes no second run to see.
func (o opened) judge(check func(*ir.Model) (*compare.Report, error)) (report *compare.Report, err error) {
	defer func() {
		if o.damage != nil && report != nil && !slices.Contains(report.Notes, o.damage.Error()) {
			report.Notes = append(report.Notes, o.damage.Error())
		}
	}()
	var beside errgroup.Group
	alike := o.whole == nil
	if !alike {
		beside.Go(func() error {
			return tensor.Guard(func() error {
				alike = compare.Identical(o.Graph, o.whole.Graph)
				return nil
			})
		})
	}
	defer func() { _ = beside.Wait() }() // a panic must not close the files under it
	report, err = check(o.Model)
	if err = cmp.Or(err, beside.Wait()); err != nil || report.Verdict != compare.Equal || alike {
		return report, err
	}
	if report, err = check(o.whole); err == nil && report.Verdict != compare.Equal {
		report.Summary = "the folder's stages agree, but not its model.onnx: " + report.Summary
	}
	return report, err
}

// reading does work that reads the weights of models. If one of their files changes meanwhile, that is the
// error, whatever came of the work.
func reading[T any](work func() (T, error), models ...*ir.Model) (result T, err error) {
	err = tensor.Guard(func() (err error) {
		result, err = work()
		return err
	})
	for _, model := range models {
		if err := changed(model); err != nil {
			return *new(T), err
		}
	}
	return result, err
}

// changed returns an error if a file of the model was written to since it was loaded.
func changed(model *ir.Model) error {
	for _, f := range model.Files {
		if err := f.Changed(); err != nil {
			return err
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// severalAt returns the manifest of a split folder that has several models, and otherwise nil.
func severalAt(path string) *folder.Manifest {
	if m, err := folder.ReadManifest(path); err == nil && len(m.Models) > 0 && isFolder(path) {
		return m
	}
	return nil
}

// pickModel returns, for a folder of several models, the manifest of the one that is named after the file other, or
// else of the only one that takes the inputs. Otherwise it returns path.
func pickModel(path, other string, inputs []string) string {
	m := severalAt(path)
	if m == nil {
		return path
	}
	if source, err := modelAt(other); err == nil && source != "" {
		if file := cmp.Or(m.Models[stemOf(source)], m.Models[folderOf(source)], m.Models[strings.TrimSuffix(stemOf(source), ".manifest")]); file != "" {
			return filepath.Join(path, file)
		}
	}
	takers := slices.DeleteFunc(m.ModelNames(), func(name string) bool {
		if m.Parts[name] == nil || len(inputs) == 0 {
			return true
		}
		model, err := onnxio.Load(filepath.Join(path, m.Parts[name].Model))
		if err == nil {
			defer model.Close()
			_, err = readFeeds(model.Graph, inputs, nil)
		}
		return err != nil
	})
	if len(takers) != 1 {
		return path
	}
	return filepath.Join(path, m.Models[takers[0]])
}
