package onnxsplit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/ir"
)

// destination is a file or a folder that a command was told to write, besides a split folder. Call check
// before the work, so that a bad name costs no time, and write after it.
type destination struct {
	flag string // as in "--profile"
	path string // empty if the output was not asked for

	// sources are the files and folders that the command reads; see sourcesOf. None is ever replaced, and
	// the output is no more readable than any of them.
	sources []string

	// earlier reports whether a file is an earlier output of this kind. No other file is replaced, unless it
	// is empty.
	earlier func(file string) bool

	// members is empty for a file. For a folder it is the pattern of the files in it that are replaced.
	members string
}

// sourcesOf lists the files of models, and those that arguments of --inputs name.
func sourcesOf(inputs []string, models ...*ir.Model) (paths []string) {
	for _, model := range models {
		paths = append(paths, pathsOf(model)...)
	}
	for _, input := range inputs {
		members, _ := filesIn(input, "*")
		paths = append(append(paths, members...), input)
		for rest, named := input, true; named; { // both sides of NAME=FILE may hold "="
			if _, rest, named = strings.Cut(rest, "="); named {
				paths = append(paths, rest)
			}
		}
	}
	return paths
}

// check refuses a destination at which something would be lost.
func (d destination) check() error {
	_, err := d.replaced()
	return err
}

// replaced lists the files that writing replaces.
func (d destination) replaced() (files []string, err error) {
	info, err := os.Stat(d.path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s: %w", d.flag, err)
	case d.members != "" && !info.IsDir():
		return nil, fmt.Errorf("%s: %s is a file, where a folder is needed", d.flag, d.path)
	case d.members == "":
		files = []string{d.path}
	default:
		if files, err = filesIn(d.path, d.members); err != nil {
			return nil, err
		}
	}
	for _, file := range files {
		if reason := d.protects(file); reason != "" {
			return nil, fmt.Errorf("%s would destroy %s, which %s; choose another name", d.flag, file, reason)
		}
	}
	return files, nil
}

// protects says why a file must not be replaced.
func (d destination) protects(file string) (reason string) {
	info, err := os.Stat(file)
	if err != nil {
		return ""
	}
	isIt := func(path string) bool {
		other, err := os.Stat(path)
		return err == nil && os.SameFile(info, other)
	}
	dir := filepath.Dir(file)
	m, err := folder.ReadManifest(dir)
	switch {
	case !info.Mode().IsRegular():
		return "is not a regular file"
	case slices.ContainsFunc(d.sources, isIt):
		return "the command reads"
	case err == nil && slices.ContainsFunc(m.Paths(), func(name string) bool { return isIt(filepath.Join(dir, name)) }):
		return "is part of a split folder"
	case info.Size() > 0 && (d.earlier == nil || !d.earlier(file)):
		return "is not an earlier output of that flag"
	}
	return ""
}

// write has fill make the file or the folder at a hidden path, and puts it in place once it is whole.
func (d destination) write(ctx context.Context, fill func(path string) error) error {
	if d.path == "" {
		return nil
	}
	stale, err := d.replaced() // again, as the work took time
	if err != nil {
		return err
	}
	err = outfile.Publish(ctx, d.path, d.sources, func(draft string) error {
		if d.members != "" {
			if err := os.Mkdir(draft, 0o777); err != nil {
				return err
			}
		}
		err := fill(draft)
		stale = slices.DeleteFunc(stale, func(file string) bool {
			_, err := os.Stat(filepath.Join(draft, filepath.Base(file)))
			return err == nil || d.members == ""
		})
		return err
	})
	for _, file := range stale { // they would be read together with the new ones
		if err == nil {
			err = os.Remove(file)
		}
	}
	return err
}

// filesIn lists what matches a pattern in a folder, whose own name is no pattern.
func filesIn(dir, pattern string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if matched, _ := filepath.Match(pattern, entry.Name()); matched {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}
