package folder

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
)

// Owns reports whether the folder has a file of that name, on a file system that ignores case too.
func (m *Manifest) Owns(name string) bool {
	return slices.ContainsFunc(m.Paths(), func(own string) bool { return strings.EqualFold(own, name) })
}

// Carry adds a file that goes with the model, such as its tokenizer. The folder must not own its name yet.
func (c *Contents) Carry(name string, content []byte) {
	if c.carried == nil {
		c.carried, c.Manifest.Carried = map[string][]byte{}, map[string]Digest{}
	}
	c.carried[name], c.Manifest.Carried[name] = content, digest(content)
}

func (c *Contents) writeCarried(dir string) error {
	for name, content := range c.carried {
		if err := outfile.Write(filepath.Join(dir, name), content); err != nil {
			return err
		}
	}
	return nil
}

// wasEdited reports whether a file in dir was carried there, and has other content now. People do edit
// configurations, so that is no damage, but it makes the file theirs.
func (m *Manifest) wasEdited(dir, name string) bool {
	want, carried := m.Carried[name]
	if !carried {
		return false
	}
	got, err := DigestOf(filepath.Join(dir, name))
	return err != nil || got != want
}

// IsSplit reports whether dir is a split folder, be it a damaged one.
func IsSplit(dir string) bool {
	entries, _ := os.ReadDir(dir)
	_, err := ReadManifest(dir)
	return err == nil || slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		isStage, _ := filepath.Match("stage-[0-9]*.onnx", entry.Name())
		return isStage
	})
}
