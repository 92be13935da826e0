package outfile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestAFailedOrInterruptedWriteLeavesTheEarlierFileAlone(t *testing.T) {
	dir := t.TempDir()
	path, full := filepath.Join(dir, "out"), errors.New("full")
	must(t, Write(path, []byte("earlier")))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, c := range []struct {
		then func() error
		want error
	}{{func() error { return full }, full}, {func() error { cancel(); return nil }, context.Canceled}} {
		err := Publish(ctx, path, nil, func(draft string) error { return errors.Join(Write(draft, []byte("half")), c.then()) })
		text, _ := os.ReadFile(path)
		if entries, _ := os.ReadDir(dir); !errors.Is(err, c.want) || string(text) != "earlier" || len(entries) != 1 {
			t.Errorf("got %v, and %q among %v", err, text, entries)
		}
	}
}

func TestOutputsAreNoMoreReadableThanTheirSources(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	for mode, want := range map[fs.FileMode]fs.FileMode{0o600: 0o600, 0o440: 0o660, 0o644: 0o666} {
		source, out := filepath.Join(t.TempDir(), "source"), t.TempDir()
		must(t, Write(source, nil), os.Chmod(source, mode), Write(filepath.Join(out, "other"), nil))
		must(t, Publish(t.Context(), out, []string{source}, func(draft string) error {
			file := filepath.Join(draft, "a", "file")
			return errors.Join(os.MkdirAll(filepath.Dir(file), 0o777), Write(file, nil), os.Chmod(file, 0o666))
		}))
		info, err := os.Stat(filepath.Join(out, "a", "file"))
		must(t, err)
		if entries, _ := os.ReadDir(out); info.Mode() != want || len(entries) != 2 {
			t.Errorf("from a source of %v it is %v, in %v", mode, info.Mode(), entries)
		}
	}
}
