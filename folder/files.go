package folder

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Digest tells a file from a damaged copy, or from that of another split. It is no defence against
// forgery. CRC-32 is faster than the copy that it goes with, and Python has it built in.
type Digest struct {
	Bytes int    `json:"bytes"`
	CRC32 string `json:"crc32"` // in hexadecimal, as gzip and zlib compute it
}

func newDigest(bytes int, crc uint32) Digest { return Digest{bytes, fmt.Sprintf("%08x", crc)} }

func digest(content []byte) Digest { return newDigest(len(content), crc32.ChecksumIEEE(content)) }

// DigestOf reads the file at path.
func DigestOf(path string) (Digest, error) {
	f, err := os.Open(path)
	if err != nil {
		return Digest{}, err
	}
	defer f.Close()
	crc := crc32.NewIEEE()
	size, err := io.Copy(crc, f)
	return newDigest(int(size), crc.Sum32()), err
}

// ErrDamaged says that a file of a folder is not the one that its manifest describes.
var ErrDamaged = errors.New("the folder is damaged, or mixes two splits; copy it or split again")

// checkFiles compares the files in dir with their digests. It reads the reader's mappings, since by now a
// name may stand for another file than the one that was loaded.
func (m *Manifest) checkFiles(reader *onnxio.Reader, dir string) error {
	names := slices.Sorted(maps.Keys(m.Files))
	failures := make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		path := filepath.Join(dir, name)
		if file, err := reader.Map(path); errors.Is(err, fs.ErrNotExist) {
			failures[i] = fmt.Errorf("%s is missing: %w", path, ErrDamaged)
		} else if failures[i] = err; err == nil {
			group.Go(func() error {
				failures[i] = tensor.Guard(func() error { return m.Files[name].check(file) })
				return nil
			})
		}
	}
	_ = group.Wait()
	return cmp.Or(failures...)
}

func (want Digest) check(file *tensor.File) error {
	size := len(file.Bytes())
	if size != want.Bytes {
		return fmt.Errorf("%s has %d bytes, and the manifest says %d: %w", file.Path, size, want.Bytes, ErrDamaged)
	}
	content, err := tensor.Stored(tensor.Uint8, []int{size}, file.Bytes(), file) // which streams in little memory
	if err != nil {
		return err
	}
	crc := crc32.NewIEEE()
	err = content.Stream(func(chunk []byte) error {
		_, err := crc.Write(chunk)
		return err
	})
	if got := newDigest(size, crc.Sum32()); err == nil && got != want {
		return fmt.Errorf("%s has the CRC-32 %s, and the manifest says %s: %w", file.Path, got.CRC32, want.CRC32, ErrDamaged)
	}
	return err
}
