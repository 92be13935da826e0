package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
)

// Draft is a hidden folder beside a destination, which takes the destination's place when it is
// complete. Until then the destination stays as it was.
//
// A destination that cannot be replaced, such as a mount point, has the draft inside it instead, and
// gets its files one by one.
type Draft struct {
	// Dir is where to write.
	Dir string

	name        string // of the destination, as it was given
	destination string
	sources     []string
	scratch     *scratch
	ending      sync.Mutex // Discard may come from another goroutine
}

// NewDraft starts a folder that is to be at destination, and clears away the drafts of runs that were
// killed. It refuses a destination that holds anything but an earlier split folder, or that holds one
// of sources.
func NewDraft(destination string, sources []string) (*Draft, error) {
	d := &Draft{name: destination, sources: sources}
	if err := d.start(); err != nil {
		return nil, errors.Join(d.Explain(err), d.Discard())
	}
	return d, nil
}

func (d *Draft) start() error {
	if d.name == "" {
		return errors.New("its name is empty")
	}
	existing, missing, err := resolve(d.name)
	if err != nil {
		return err
	}
	d.destination = filepath.Join(existing, missing)
	parent := existing // where the draft goes: as near to the destination as exists
	if missing == "" {
		parent = filepath.Dir(existing)
	}
	sweep(parent)
	sweep(d.destination)
	if err := d.mayReplace(); err != nil {
		return err
	}
	d.scratch, err = newScratch(parent)
	if missing == "" && (err != nil || d.isFixed()) {
		err = d.startInside()
	}
	if err == nil {
		d.Dir = d.scratch.path(newDir)
	}
	return err
}

// startInside moves the draft into a destination that cannot be replaced. Its files will arrive one by
// one, so only one run at a time may do that.
func (d *Draft) startInside() (err error) {
	if err := d.Discard(); err != nil {
		return err
	}
	if d.scratch, err = newScratch(d.destination); err != nil {
		return err
	}
	if sweep(d.destination) > 1 {
		return errors.New("another split is writing to it")
	}
	return nil
}

// resolve splits a path into the real, absolute path of as much of it as exists, and the rest. It
// follows a link to a folder that is yet to be made.
func resolve(path string) (existing, missing string, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", "", err
	}
	for {
		existing, err = filepath.EvalSymlinks(path)
		if !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return existing, missing, err
		}
		if target, err := os.Readlink(path); err != nil {
			path, missing = filepath.Dir(path), filepath.Join(filepath.Base(path), missing)
		} else if filepath.IsAbs(target) {
			path = filepath.Clean(target)
		} else {
			parent, _ := filepath.EvalSymlinks(filepath.Dir(path))
			path = filepath.Join(parent, target)
		}
	}
}

// isFixed reports whether the destination must stay the folder that it is: the working directory, in
// which a shell is waiting, or a volume's root, out of which not even a missing file can be renamed.
func (d *Draft) isFixed() bool {
	if _, err := os.Lstat(filepath.Join(d.destination, lostAndFound)); err == nil || sameFile(d.destination, ".") {
		return true
	}
	err := os.Rename(filepath.Join(d.destination, draftPrefix), d.scratch.path(draftPrefix))
	return errors.Is(err, syscall.EXDEV)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// mayReplace says why the destination must not be replaced.
func (d *Draft) mayReplace() error {
	for {
		if info, err := os.Stat(d.destination); err != nil {
			return unlessMissing(err)
		} else if !info.IsDir() {
			return errors.New("it is a file, and a split needs a folder")
		}
		// While it is open, no folder that replaces it can be given its identity.
		held, err := os.Open(d.destination)
		if err != nil {
			return unlessMissing(err)
		}
		err = d.foreign()
		before, _ := held.Stat()
		after, _ := os.Stat(d.destination)
		held.Close()
		if err == nil || os.SameFile(before, after) {
			return err
		}
		// Another run replaced it while it was being read, so look again.
	}
}

// lostAndFound is in the root of every ext4 volume. It may hold rescued files, so it is left in place.
const lostAndFound = "lost+found"

// isIncidental reports whether an entry is a draft, or what a system puts in a folder unasked. A file
// browser's notes go with the folder that they describe.
func isIncidental(entry fs.DirEntry) bool {
	name := entry.Name()
	isNotes := slices.Contains([]string{".DS_Store", "Thumbs.db", "desktop.ini"}, name) || strings.HasPrefix(name, "._")
	return isDraft(entry) || name == lostAndFound || isNotes && entry.Type().IsRegular()
}

// foreign names something in the destination that no split put there.
func (d *Draft) foreign() error {
	entries, err := os.ReadDir(d.destination)
	if entries = slices.DeleteFunc(entries, isIncidental); err != nil || len(entries) == 0 {
		return err
	}
	for _, source := range d.sources {
		target, _ := filepath.EvalSymlinks(source)
		if sameFile(filepath.Dir(source), d.destination) || sameFile(filepath.Dir(target), d.destination) {
			return fmt.Errorf("it holds the source %s; choose another folder", source)
		}
	}
	earlier, err := ReadManifest(d.destination)
	if err != nil {
		return errors.New("it is neither empty nor an earlier split folder; choose another folder")
	}
	files := earlier.Paths()
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !slices.Contains(files, entry.Name()) {
			return fmt.Errorf("it holds %q, which is not part of the earlier split; move that away, or choose another folder", entry.Name())
		}
		if earlier.wasEdited(d.destination, entry.Name()) {
			return fmt.Errorf("its %q was edited after the earlier split; move that away, or choose another folder", entry.Name())
		}
	}
	return nil
}

// Explain words an error of writing the draft in terms of its destination.
func (d *Draft) Explain(err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // the draft's paths mean nothing to the user
	}
	return fmt.Errorf("cannot write to %s: %w", d.name, err)
}

// Commit puts the draft in the destination's place, no more readable than the sources.
func (d *Draft) Commit() error {
	d.ending.Lock()
	defer d.ending.Unlock()
	if !d.scratch.has(newDir) {
		return d.Explain(errors.New("its draft was removed"))
	}
	if err := d.mayReplace(); err != nil { // it may have changed while the draft was written
		return d.Explain(err)
	}
	outfile.Restrict(d.Dir, d.sources)
	if filepath.Dir(d.scratch.dir) == d.destination {
		return d.Explain(d.scratch.moveIn())
	}
	if err := os.MkdirAll(filepath.Dir(d.destination), 0o777); err != nil {
		return d.Explain(err)
	}
	if err := os.Rename(d.Dir, d.destination); err == nil {
		return nil
	}
	earlier, err := os.Stat(d.destination)
	if err != nil {
		return d.Explain(err)
	}
	_ = os.Chmod(d.Dir, earlier.Mode()) // a private folder stays so, where the file system has modes
	if exchange(d.Dir, d.destination) == nil {
		return nil
	}
	return d.Explain(d.scratch.replace(d.destination))
}

// Discard removes the draft, or after Commit what it replaced.
func (d *Draft) Discard() error {
	d.ending.Lock()
	defer d.ending.Unlock()
	if d.scratch == nil {
		return nil
	}
	return d.scratch.remove()
}
