package onnxio

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// external returns the bytes that a tensor's external_data entries point at. Without a length,
// they are as many as size.
func (d *decoder) external(entries []*onnxpb.StringStringEntryProto, size int) ([]byte, *tensor.File, error) {
	location, numbers := "", map[string]int{"offset": 0, "length": size}
	for _, e := range entries {
		if e.GetKey() == "location" {
			location = strings.Clone(e.GetValue())
		} else if _, ok := numbers[e.GetKey()]; ok {
			n, err := strconv.Atoi(e.GetValue())
			if err != nil || n < 0 {
				return nil, nil, fmt.Errorf("its external data has the %s %q", e.GetKey(), e.GetValue())
			}
			numbers[strings.Clone(e.GetKey())] = n
		}
	}
	file, err := d.dataFile(location)
	if err != nil {
		return nil, nil, err
	}
	data, offset, length := file.Bytes(), numbers["offset"], numbers["length"]
	if offset > len(data) || length > len(data)-offset {
		return nil, nil, fmt.Errorf("it needs %d bytes at offset %d of %s, which has only %d; %s",
			length, offset, file.Path, len(data), diagnoseDownload(data, "copy or download that file again"))
	}
	return data[offset : offset+length], file, nil
}

func (d *decoder) dataFile(location string) (*tensor.File, error) {
	if d.reader == nil {
		return nil, errors.New("its data is in another file, so the model must be loaded by its path")
	}
	if location == "" || strings.ContainsFunc(location, unicode.IsControl) {
		return nil, fmt.Errorf("its external data has the location %q", location)
	}
	path := filepath.Join(filepath.Dir(d.file.Path), location)
	if file := d.reader.byPath[path]; file != nil && filepath.IsLocal(location) {
		return file, nil
	}
	outside := fmt.Errorf("its data file %q is outside the model's folder; save the model again with its data beside it", location)
	if !filepath.IsLocal(location) {
		return nil, outside
	}
	resolved, err := realPath(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its data file %s is missing; copy it along with the model", path)
	} else if err != nil {
		return nil, plain(err)
	}
	// In a Hugging Face cache the model and its data are both links into one other folder.
	folder, folderErr := realPath(filepath.Dir(d.file.Path))
	model, modelErr := realPath(d.file.Path)
	if err := errors.Join(folderErr, modelErr); err != nil {
		return nil, plain(err)
	}
	if !slices.ContainsFunc([]string{folder, filepath.Dir(model)}, func(root string) bool {
		relative, err := filepath.Rel(root, resolved)
		return err == nil && filepath.IsLocal(relative)
	}) {
		return nil, outside
	}
	file, err := d.reader.open(path)
	return file, plain(err)
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}
