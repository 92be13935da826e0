package onnxio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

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

const npyMagic = "\x93NUMPY"

// The header is a Python dictionary, whose keys may come in any order.
var (
	npyDescr   = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]?([^'",]*)`)
	npyFortran = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([\d\s,L]*)\)`)
)

// splitNPY cuts a file of format version 1, 2 or 3 into its header and its data. It returns no
// header for anything else.
func splitNPY(file []byte) (header string, data []byte) {
	rest, ok := bytes.CutPrefix(file, []byte(npyMagic))
	if !ok || len(rest) < 6 || rest[0] < 1 || rest[0] > 3 {
		return "", nil
	}
	start, size := 6, int(binary.LittleEndian.Uint32(rest[2:]))
	if rest[0] == 1 {
		start, size = 4, int(binary.LittleEndian.Uint16(rest[2:]))
	}
	if size > len(rest)-start {
		return "", nil
	}
	return string(rest[start : start+size]), rest[start+size:]
}

// decodeNPY returns a tensor that may lie in file, whose bytes it may swap.
func decodeNPY(file []byte) (*tensor.Tensor, error) {
	header, data := splitNPY(file)
	descr := npyDescr.FindStringSubmatch(header)
	order := npyFortran.FindStringSubmatch(header)
	dims := npyShape.FindStringSubmatch(header)
	if descr == nil || order == nil || dims == nil {
		return nil, errors.New("not a NumPy array: " + diagnoseDownload(file, "write it with numpy.save or numpy.savez"))
	}
	shape, err := tryMap(strings.FieldsFunc(dims[1], func(r rune) bool { return r < '0' || r > '9' }), strconv.Atoi)
	if err != nil {
		return nil, errors.New("its shape has too many elements to count")
	}
	fortran := order[1] == "True"
	if fortran {
		slices.Reverse(shape)
	}
	w, err := numpyWeight(descr[1], shape, data)
	if err != nil {
		return nil, err
	}
	if fortran {
		perm := make([]int, len(shape))
		for i := range perm {
			perm[i] = len(perm) - 1 - i
		}
		w = w.Transpose(perm...)
	}
	return w.Load(), nil
}

// numpyWeight reads data of a type such as "<f4", or "|S5" for strings of five letters.
func numpyWeight(descr string, shape []int, data []byte) (*tensor.Weight, error) {
	code := strings.TrimLeft(descr, "<>|=")
	dtype, unit := numpyTypes[code], numpyTypes[code].Width() // byte order applies within a unit
	letters, err := strconv.Atoi(strings.TrimLeft(code, "US"))
	text := err == nil && letters > 0 && (code[0] == 'U' || code[0] == 'S')
	switch {
	case text && code[0] == 'U':
		dtype, unit, shape = tensor.Int32, 4, append(shape, letters)
	case text:
		dtype, unit, shape = tensor.Uint8, 1, append(shape, letters)
	case dtype == tensor.Undefined:
		return nil, fmt.Errorf("its type %q is not a number or a string of fixed length; convert it with astype", descr)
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
	return tensor.Constant(joinLetters(w.Load())), nil
}

// joinLetters makes strings of the bytes or code points along the last axis, less their padding.
func joinLetters(letters *tensor.Tensor) *tensor.Tensor {
	last := letters.Rank() - 1
	t, length := tensor.New(tensor.String, letters.Shape()[:last]...), letters.Shape()[last]
	for i := range t.Len() {
		row := letters.Span(i*length, (i+1)*length)
		text := string(row.Bytes())
		if row.DType() == tensor.Int32 {
			text = string(tensor.Data[rune](row))
		}
		tensor.Data[string](t)[i] = strings.TrimRight(text, "\x00")
	}
	return t
}

func encodeNPY(w io.Writer, t *tensor.Tensor) error {
	code, data := numpyData(t)
	dims := ""
	for _, d := range t.Shape() {
		dims += strconv.Itoa(d) + ","
	}
	header := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", code, dims)
	const preamble, alignment = len(npyMagic) + 4, 64
	header += strings.Repeat(" ", alignment-1-(preamble+len(header))%alignment) + "\n"
	start := binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(header)))
	if _, err := w.Write(append(start, header...)); err != nil {
		return err
	}
	const piece = 256 << 10 // which is still in the cache when the archive has taken its checksum
	for chunk := range slices.Chunk(data, piece) {
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// numpyData returns t in a type that NumPy has, and the code of that type.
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
