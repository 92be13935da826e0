package tensor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// residentBytes asks the kernel how much of a mapped file is in the process's resident set.
func residentBytes(t *testing.T, f *File) int {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Skip(err)
	}
	_, entry, _ := strings.Cut(string(maps), fmt.Sprintf("\n%x-", &f.Bytes()[0]))
	_, figure, _ := strings.Cut(entry, "\nRss:")
	var kib int
	if _, err := fmt.Sscan(figure, &kib); err != nil {
		t.Skipf("no resident size for %s: %v", f.Path, err)
	}
	return kib << 10
}

func TestStreamingLeavesOnlyAKeptFileInMemory(t *testing.T) {
	const size = 1 << 20
	for _, keep := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "weight")
		if err := os.WriteFile(path, make([]byte, size), 0o666); err != nil {
			t.Fatal(err)
		}
		f, err := Map(path)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		want := 0
		if keep {
			f.Keep()
			want = size
		}
		w, err := Stored(Uint8, []int{size}, f.Bytes(), f)
		if err == nil {
			err = w.Stream(func(chunk []byte) error { return os.WriteFile(path+".copy", chunk, 0o666) })
		}
		if got := residentBytes(t, f); err != nil || got != want {
			t.Errorf("kept %v: %d bytes are resident, want %d; %v", keep, got, want, err)
		}
	}
}
