package onnxio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// reference is where a tensor's external data lies.
type reference struct {
	location       string
	offset, length int
}

// decodeReference reads external_data entries. Without a length, the data has size bytes.
func decodeReference(entries []*onnxpb.StringStringEntryProto, size int) (reference, error) {
	ref := reference{length: size}
	for _, e := range entries {
		var err error
		switch e.GetKey() {
		case "location":
			ref.location = strings.Clone(e.GetValue())
		case "offset":
			ref.offset, err = strconv.Atoi(e.GetValue())
		case "length":
			ref.length, err = strconv.Atoi(e.GetValue())
		}
		if err != nil || ref.offset < 0 || ref.length < 0 {
			return ref, fmt.Errorf("its external data has the %s %q", e.GetKey(), e.GetValue())
		}
	}
	if ref.location == "" || strings.ContainsFunc(ref.location, unicode.IsControl) {
		return ref, fmt.Errorf("its external data has the location %q", ref.location)
	}
	return ref, nil
}

func (ref reference) encode() []*onnxpb.StringStringEntryProto {
	return []*onnxpb.StringStringEntryProto{
		entry("location", ref.location), entry("offset", strconv.Itoa(ref.offset)), entry("length", strconv.Itoa(ref.length)),
	}
}

// external returns the bytes that a tensor's external_data entries point at, and their file.
func (d *decoder) external(entries []*onnxpb.StringStringEntryProto, size int) ([]byte, *tensor.File, error) {
	ref, err := decodeReference(entries, size)
	if err != nil {
		return nil, nil, err
	}
	file, err := d.dataFile(ref.location)
	if err != nil {
		return nil, nil, advised{plain(err)}
	}
	for _, f := range d.reader.Begun {
		if os.SameFile(f.begun, file.Info) {
			if data, from := f.copyAt(ref); data != nil {
				return data, from, nil
			}
		}
	}
	data := file.Bytes()
	if ref.offset > len(data) || ref.length > len(data)-ref.offset {
		return nil, nil, advised{fmt.Errorf("it needs %d bytes at offset %d of %s, which has only %d; %s",
			ref.length, ref.offset, file.Path, len(data), diagnoseDownload(data, "copy or download that file again"))}
	}
	return data[ref.offset:][:ref.length], file, nil
}

// dataFile maps the file at a location, which must not lead out of the model's folder.
func (d *decoder) dataFile(location string) (*tensor.File, error) {
	if d.reader == nil {
		return nil, errors.New("its data is in another file, so the model must be loaded by its path")
	}
	if !filepath.IsLocal(location) {
		return nil, errOutside(location)
	}
	path := filepath.Join(filepath.Dir(d.file.Path), location)
	if file := d.reader.mapped(path); file != nil {
		return file, nil
	}
	switch inside, err := LiesWith(d.file.Path, path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("its data file %s is missing; copy it along with the model", path)
	case err != nil:
		return nil, err
	case !inside:
		return nil, errOutside(location)
	}
	return d.reader.Map(path)
}

func errOutside(location string) error {
	return fmt.Errorf("its data file %q is outside the model's folder; save the model again with its data beside it", location)
}

// LiesWith reports whether a data file, with links followed, is under the model's folder or under the
// one that the model links into. In a Hugging Face cache, both are links into one other folder.
func LiesWith(model, data string) (bool, error) {
	resolved, err := tryMap([]string{data, filepath.Dir(model), model}, realPath)
	if err != nil {
		return false, err
	}
	target, roots := resolved[0], []string{resolved[1], filepath.Dir(resolved[2])}
	return slices.ContainsFunc(roots, func(root string) bool {
		relative, err := filepath.Rel(root, target)
		return err == nil && filepath.IsLocal(relative)
	}), nil
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}
