package onnxio

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"codeberg.org/sbinet/npyio/npy"

	"github.com/onnxsplit/onnxsplit/tensor"
)

var numpyTypes = map[string]tensor.DType{
	"b1": tensor.Bool, "f2": tensor.Float16, "f4": tensor.Float32, "f8": tensor.Float64,
	"i1": tensor.Int8, "i2": tensor.Int16, "i4": tensor.Int32, "i8": tensor.Int64,
	"u1": tensor.Uint8, "u2": tensor.Uint16, "u4": tensor.Uint32, "u8": tensor.Uint64,
	"c8": tensor.Complex64, "c16": tensor.Complex128,
}

// ReadNPY reads one NumPy array.
func ReadNPY(path string) (*tensor.Tensor, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, plain(err)
	}
	t, err := decodeNPY(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// ReadNPZ reads the arrays of a NumPy archive.
func ReadNPZ(path string) ([]Named, error) {
	archive, err := zip.OpenReader(path)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf("%s is not an .npz archive, or is truncated; write it with numpy.savez", path)
	} else if err != nil {
		return nil, plain(err)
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
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	return decodeNPY(data)
}

func npyHeader(r io.Reader) (header npy.Header, err error) {
	defer func() {
		if recover() != nil || err != nil { // npyio slices a damaged header without looking
			err = errors.New("not a NumPy array; write it with numpy.save or numpy.savez")
		}
	}()
	reader, err := npy.NewReader(r)
	if err != nil {
		return header, err
	}
	return reader.Header, nil
}

func decodeNPY(file []byte) (*tensor.Tensor, error) {
	rest := bytes.NewBuffer(file)
	header, err := npyHeader(rest)
	if err != nil {
		return nil, err
	}
	descr, shape := strings.Trim(header.Descr.Type, "'"), slices.Clone(header.Descr.Shape)
	if header.Descr.Fortran {
		slices.Reverse(shape)
	}
	w, err := numpyWeight(descr, shape, rest.Bytes())
	if err != nil {
		return nil, err
	}
	if header.Descr.Fortran {
		perm := make([]int, len(shape))
		for i := range perm {
			perm[i] = len(perm) - 1 - i
		}
		w = w.Transpose(perm...)
	}
	return w.Load(), nil
}

func numpyWeight(descr string, shape []int, data []byte) (*tensor.Weight, error) {
	code := strings.TrimLeft(descr, "<>|=")
	dtype, unit := numpyTypes[code], numpyTypes[code].Width()
	letters, err := strconv.Atoi(strings.TrimPrefix(code, "U"))
	text := err == nil && strings.HasPrefix(code, "U")
	switch {
	case text:
		dtype, unit, shape = tensor.Int32, 4, append(shape, letters)
	case dtype == tensor.Undefined:
		return nil, fmt.Errorf("its type %q is not a number or a Unicode string; convert it with astype", descr)
	case strings.HasPrefix(code, "c"):
		unit /= 2
	}
	if strings.HasPrefix(descr, ">") {
		for element := range slices.Chunk(data, unit) {
			slices.Reverse(element)
		}
	}
	w, err := tensor.Stored(dtype, shape, data, nil)
	if err != nil || !text {
		return w, err
	}
	runes, t := tensor.Data[int32](w.Load()), tensor.New(tensor.String, shape[:len(shape)-1]...)
	for i := range t.Len() {
		tensor.Data[string](t)[i] = strings.TrimRight(string(runes[i*letters:(i+1)*letters]), "\x00")
	}
	return tensor.Constant(t), nil
}

// WriteNPZ writes tensors as a NumPy archive. Types that NumPy lacks are widened, which is exact.
func WriteNPZ(path string, arrays []Named) error {
	for _, array := range arrays {
		if _, ok := array.Value.(*tensor.Tensor); !ok {
			return fmt.Errorf("%q is not a tensor, so an .npz cannot hold it; write to a folder instead", array.Name)
		}
	}
	return createFile(path, func(f *os.File) error {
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

func encodeNPY(w io.Writer, t *tensor.Tensor) error {
	code, data := numpyData(t)
	dims := ""
	for _, d := range t.Shape() {
		dims += strconv.Itoa(d) + ","
	}
	header := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", code, dims)
	const preamble, alignment = len(npy.Magic) + 4, 64
	header += strings.Repeat(" ", alignment-1-(preamble+len(header))%alignment) + "\n"
	start := binary.LittleEndian.AppendUint16(append(npy.Magic[:], 1, 0), uint16(len(header)))
	if _, err := w.Write(append(start, header...)); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

func numpyData(t *tensor.Tensor) (code string, data []byte) {
	for code, dtype := range numpyTypes {
		if dtype == t.DType() {
			return code, t.Bytes()
		}
	}
	switch {
	case t.DType().IsFloat():
		return numpyData(tensor.Of(tensor.Values[float32](t)))
	case t.DType().IsInt():
		return numpyData(tensor.Of(tensor.Values[int8](t)))
	}
	texts, letters := mapSlice(tensor.Data[string](t), func(s string) []rune { return []rune(s) }), 1
	for _, text := range texts {
		letters = max(letters, len(text))
	}
	runes := make([]rune, letters*len(texts))
	for i, text := range texts {
		copy(runes[i*letters:], text)
	}
	return "U" + strconv.Itoa(letters), tensor.Of(runes).Bytes()
}
