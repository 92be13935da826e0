package onnxio_test

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileThatLosesWhatIsWrittenDoesNotFinish(t *testing.T) {
	b := begin(t)
	path := filepath.Join(b.dir, "d")
	check(t, os.Remove(path))
	check(t, os.Symlink("/dev/zero", path))
	refused(t, b.data.Finish(t.Context(), b.dir, true, nil), "does not hold what was written")
}
