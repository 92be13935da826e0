package onnxio

import (
	"archive/zip"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ReadNPZ reads the arrays of a NumPy archive.
func ReadNPZ(path string) ([]Named, error) {
	archive, err := zip.OpenReader(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, plain(err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is not an .npz archive, or is truncated; write it with numpy.savez", path)
	}
	defer archive.Close()
	return tryMap(archive.File, func(member *zip.File) (Named, error) {
		name := strings.TrimSuffix(member.Name, ".npy")
		t, err := readMember(member)
		if err != nil {
			return Named{}, fmt.Errorf("%s: array %q: %w", path, name, err)
		}
		return Named{name, t}, nil
	})
}

func readMember(member *zip.File) (*tensor.Tensor, error) {
	var data []byte
	err := tensor.Guard(func() error { // a small archive can unpack to more than any machine holds
		data = tensor.New(tensor.Uint8, int(min(member.UncompressedSize64, math.MaxInt/2))).Bytes()
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := unpack(data, member); err != nil {
		return nil, fmt.Errorf("%w; save or copy the file again", err)
	}
	return decodeNPY(data)
}

func unpack(dst []byte, member *zip.File) error {
	r, err := member.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := io.ReadFull(r, dst); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, r) // the checksum is compared at the end
	return err
}

// WroteNPZ reports whether WriteNPZ wrote the file at path. It leaves the members without a date, which
// NumPy and zip never do.
func WroteNPZ(path string) bool {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return false
	}
	defer archive.Close()
	const firstYear = 1980 // of dates in a zip file
	return !slices.ContainsFunc(archive.File, func(member *zip.File) bool { return member.Modified.Year() >= firstYear })
}

// WriteNPZ writes tensors as a NumPy archive. Types that NumPy lacks are widened, which is exact.
func WriteNPZ(path string, arrays []Named) error {
	for _, array := range arrays {
		if _, ok := array.Value.(*tensor.Tensor); !ok {
			return fmt.Errorf("%q is not a tensor, so an .npz cannot hold it; write to a folder instead", array.Name)
		}
	}
	return outfile.Create(path, func(f *os.File) error {
		buffered := bufio.NewWriter(f)
		archive := zip.NewWriter(buffered)
		for _, array := range arrays {
			member, err := archive.CreateHeader(&zip.FileHeader{Name: array.Name + ".npy", Method: zip.Store})
			if err != nil {
				return err
			}
			if err := encodeNPY(member, array.Value.(*tensor.Tensor)); err != nil {
				return err
			}
		}
		return errors.Join(archive.Close(), buffered.Flush())
	})
}
