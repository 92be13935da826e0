package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Draft is a hidden folder beside a destination, which takes the destination's place when it is
// complete. Until then the destination stays as it was.
type Draft struct {
	// Dir is where to write.
	Dir string

	destination string
	scratch     string // holds Dir, and in the end what Dir replaced
	sources     []string
}

// NewDraft starts a folder that is to be at destination. It refuses a destination that holds
// anything but an earlier split folder, or that holds one of sources.
func NewDraft(destination string, sources []string) (*Draft, error) {
	existing, missing, err := resolve(destination)
	if err != nil {
		return nil, err
	}
	d := &Draft{destination: filepath.Join(existing, missing), sources: sources}
	if err := d.mayReplace(); err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", destination, err)
	}
	if missing == "" {
		existing = filepath.Dir(existing)
	}
	if d.scratch, err = os.MkdirTemp(existing, ".onnxsplit-draft-"); err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", destination, err)
	}
	d.Dir = filepath.Join(d.scratch, "new")
	if err := os.Mkdir(d.Dir, 0o777); err != nil {
		return nil, errors.Join(err, d.Discard())
	}
	return d, nil
}

// resolve splits a path into the real, absolute path of as much of it as exists, and the rest.
func resolve(path string) (existing, missing string, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", "", err
	}
	for {
		existing, err = filepath.EvalSymlinks(path)
		if !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return existing, missing, err
		}
		path, missing = filepath.Dir(path), filepath.Join(filepath.Base(path), missing)
	}
}

func (d *Draft) mayReplace() error {
	info, err := os.Stat(d.destination)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if !info.IsDir() {
		return errors.New("it is a file, and a split needs a folder")
	}
	entries, err := os.ReadDir(d.destination)
	if err != nil || len(entries) == 0 {
		return err
	}
	for _, source := range d.sources {
		if holds(info, source) {
			return fmt.Errorf("it holds the source %s; choose another folder", source)
		}
	}
	earlier, err := ReadManifest(d.destination)
	if err != nil {
		return errors.New("it is neither empty nor an earlier split folder; choose another folder")
	}
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !slices.Contains(earlier.Files(), entry.Name()) {
			return fmt.Errorf("it holds %q, which is not part of the earlier split; move that away, or choose another folder", entry.Name())
		}
	}
	return nil
}

// holds reports whether path, or the file that it links to, lies in a folder.
func holds(folder fs.FileInfo, path string) bool {
	target, _, _ := resolve(path)
	return slices.ContainsFunc([]string{path, target}, func(path string) bool {
		parent, err := os.Stat(filepath.Dir(path))
		return err == nil && os.SameFile(parent, folder)
	})
}

// Commit puts the draft in the destination's place.
func (d *Draft) Commit() error {
	if err := d.mayReplace(); err != nil { // it may have changed while the draft was written
		return fmt.Errorf("cannot write to %s: %w", d.destination, err)
	}
	if err := os.MkdirAll(filepath.Dir(d.destination), 0o777); err != nil {
		return err
	}
	if _, err := os.Lstat(d.destination); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(d.Dir, d.destination)
	}
	if exchange(d.Dir, d.destination) == nil {
		return nil
	}
	// Not every system or file system can exchange two folders in one step.
	old := filepath.Join(d.scratch, "old")
	if err := os.Rename(d.destination, old); err != nil {
		return err
	}
	if err := os.Rename(d.Dir, d.destination); err != nil {
		return errors.Join(err, os.Rename(old, d.destination))
	}
	return nil
}

// Discard removes the draft, or after Commit what it replaced.
func (d *Draft) Discard() error { return os.RemoveAll(d.scratch) }
