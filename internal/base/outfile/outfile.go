// Package outfile writes output files whole or not at all, and no more readable than their sources.
package outfile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const partialPrefix = ".partial-"

// Create writes a fresh regular file, which takes the place of path only once it is whole. The file
// that was there may be mapped, or have other links, so it is never written to.
func Create(path string, write func(*os.File) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s: not a regular file", path)
	}
	partial := filepath.Join(filepath.Dir(path), partialPrefix+rand.Text())
	f, err := os.Create(partial)
	if err == nil {
		defer os.Remove(partial)
		if err = errors.Join(write(f), f.Close()); err == nil {
			return os.Rename(partial, path)
		}
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", path, pathError.Err)
	}
	return err
}

// Write is Create for bytes that are at hand.
func Write(path string, data []byte) error {
	return Create(path, func(f *os.File) error {
		_, err := f.Write(data)
		return err
	})
}

// Resolve returns a path without "..", which means the same to a check and to Publish. Links before a ".."
// are followed, as the system would.
func Resolve(path string) string {
	at := strings.LastIndex(filepath.ToSlash(path)+"/", "../")
	if at < 0 {
		return path
	}
	if target, err := filepath.EvalSymlinks(path[:at+2]); err == nil {
		return filepath.Join(target, path[at+2:])
	}
	return filepath.Clean(path)
}

// Publish has write make a file or a folder where nobody else can see it, restricts that to the readers
// of sources, and then moves it to path. A folder that is at path already keeps its other files.
func Publish(ctx context.Context, path string, sources []string, write func(path string) error) error {
	if err := publish(ctx, path, sources, write); err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno // the hidden paths mean nothing to the user
		}
		return cmp.Or(ctx.Err(), fmt.Errorf("cannot write to %s: %w", path, err))
	}
	return nil
}

func publish(ctx context.Context, path string, sources []string, write func(path string) error) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	if isFolder(path) {
		parent = path // it may be a mount point, into which nothing can be renamed
	}
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	hidden, err := os.MkdirTemp(parent, partialPrefix)
	if err != nil {
		return err
	}
	discard := func() { _ = os.RemoveAll(hidden) }
	defer discard()
	stop := context.AfterFunc(ctx, discard) // the process may end before write returns
	draft := filepath.Join(hidden, "new")
	err = write(draft)
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	return move(draft, path, sources)
}

func move(from, to string, sources []string) error {
	if !isFolder(from) || !isFolder(to) {
		Restrict(from, append([]string{to}, sources...)) // a private file stays so
		return os.Rename(from, to)
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if err := move(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), sources); err != nil {
			return err
		}
	}
	return err
}

// Restrict closes a file, or a folder and all in it, to the group or to others if those cannot read
// each of sources. Sources that do not exist are passed over, as are file systems without modes.
func Restrict(root string, sources []string) {
	var closed fs.FileMode
	for _, source := range sources {
		if info, err := os.Stat(source); err == nil {
			for _, class := range []fs.FileMode{0o070, 0o007} {
				if info.Mode()&class&0o444 == 0 {
					closed |= class
				}
			}
		}
	}
	if closed == 0 {
		return
	}
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			_ = os.Chmod(path, info.Mode()&^closed)
		}
		return nil
	})
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
