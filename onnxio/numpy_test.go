package onnxio

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func npyFile(version byte, header, data string) []byte {
	file := binary.LittleEndian.AppendUint32([]byte{0x93, 'N', 'U', 'M', 'P', 'Y', version, 0}, uint32(len(header)))
	if version == 1 {
		file = file[:10]
	}
	return append(file, header+data...)
}

func npyArray(descr, fortran, shape, data string) []byte {
	return npyFile(1, fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n", descr, fortran, shape), data)
}

var goodArrays = []struct {
	file []byte
	want *tensor.Tensor
}{
	{npyArray("<f4", "False", "", "\x00\x00\x80\x3f"), tensor.Scalar(float32(1))},
	{npyArray(">i2", "False", "2,", "\x01\x02\xff\xfe"), tensor.Of([]int16{258, -2})},
	{npyArray(">c8", "False", "1,", "\x3f\x80\x00\x00\x40\x00\x00\x00"), tensor.Of([]complex64{1 + 2i})},
	{npyArray("|u1", "True", "2, 3", "adbecf"), tensor.Of([]byte("abcdef"), 2, 3)},
	{npyArray("|b1", "True", "0, 2", ""), tensor.New(tensor.Bool, 0, 2)},
	{npyArray(">U2", "False", "1,", "\x00\x00\x00\xe9\x00\x00\x00\x00"), tensor.Of([]string{"é"})},
	{npyArray("|S2", "True", "2, 2", "a\x00ccbb\x00\x00"), tensor.Of([]string{"a", "bb", "cc", ""}, 2, 2)},
	{npyFile(2, `{"shape":(1L,),"fortran_order":False,"descr":"|i1"}`, "\xff"), tensor.Of([]int8{-1})},
	{npyFile(3, "{'descr': '|i1', 'fortran_order': False, 'shape': (1,)}"+strings.Repeat(" ", 70000), "\x01"), tensor.Of([]int8{1})},
}

func TestArraysAsPeopleSaveThem(t *testing.T) {
	for _, c := range goodArrays {
		if got, err := decodeNPY(bytes.Clone(c.file)); err != nil || !got.Identical(c.want) {
			t.Errorf("%.80q: got %v (%v)", c.file, got, err)
		}
	}
}

func TestBadArrays(t *testing.T) {
	for want, file := range map[string][]byte{
		"is empty":          nil,
		"not a NumPy array": npyArray("<f4", "False", "1,", "")[:20],
		"numpy.save":        []byte("\x93NUMPY\x02\x00\xff\xff\xff\xff"),
		"needs 8 bytes":     npyArray("<f4", "False", "2,", "1234"),
		"too many elements": npyArray("<f4", "False", "4294967296, 4294967296", ""),
		"elements to count": npyArray("<f4", "False", "99999999999999999999,", ""),
		`type "|O"`:         npyArray("|O", "False", "1,", "pickle"),
		`type "<U0"`:        npyArray("<U0", "False", "1000000000000,", ""),
	} {
		if _, err := decodeNPY(file); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestArchiveKeepsOddNames(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.npz")
	var arrays []Named
	for i, name := range []string{"x:0", "/a/b/", "../up", "a=b", "名前", "x.npy", `a\b`} {
		arrays = append(arrays, Named{name, goodArrays[i].want})
	}
	err := WriteNPZ(path, append(arrays, Named{"wide", tensor.FromValues(tensor.BFloat16, []int{3}, 1)}))
	got, readErr := ReadNPZ(path)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	for i, want := range append(arrays, Named{"wide", tensor.Of([]float32{3})}) {
		if got[i].Name != want.Name || !got[i].Value.(*tensor.Tensor).Identical(want.Value.(*tensor.Tensor)) {
			t.Errorf("got %v, want %v", got[i], want)
		}
	}
}

func TestCompressedArchive(t *testing.T) {
	var file bytes.Buffer
	archive, path := zip.NewWriter(&file), filepath.Join(t.TempDir(), "a.npz")
	member, _ := archive.CreateHeader(&zip.FileHeader{Name: "x.npy", Method: zip.Deflate})
	_, err := member.Write(goodArrays[1].file)
	if err := errors.Join(err, archive.Close(), os.WriteFile(path, file.Bytes(), 0o666)); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadNPZ(path); err != nil || !got[0].Value.(*tensor.Tensor).Identical(goodArrays[1].want) {
		t.Errorf("got %v (%v)", got, err)
	}
	if err := os.Truncate(path, 50); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadNPZ(path); !strings.Contains(fmt.Sprint(err), "truncated") {
		t.Errorf("got %v", err)
	}
}

func TestAnArchiveThatMisstatesItsArray(t *testing.T) {
	array := goodArrays[0].file
	size, sum := uint64(len(array)), crc32.ChecksumIEEE(array)
	for want, header := range map[string]zip.FileHeader{
		"checksum error":    {UncompressedSize64: size, CRC32: sum + 1},
		"unexpected EOF":    {UncompressedSize64: size + 1, CRC32: sum},
		"not a valid zip":   {UncompressedSize64: size - 1, CRC32: sum},
		"not enough memory": {UncompressedSize64: 1 << 63, CRC32: sum},
	} {
		var file bytes.Buffer
		archive := zip.NewWriter(&file)
		header.Name, header.CompressedSize64 = "x.npy", size
		member, _ := archive.CreateRaw(&header)
		_, err := member.Write(array)
		path := filepath.Join(t.TempDir(), "a.npz")
		if err := errors.Join(err, archive.Close(), os.WriteFile(path, file.Bytes(), 0o666)); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadNPZ(path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// FuzzNPY wants whatever reads to be written, and to read back with the same type and shape.
func FuzzNPY(f *testing.F) {
	for _, c := range goodArrays[:len(goodArrays)-1] {
		f.Add(c.file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		array, err := decodeNPY(bytes.Clone(file))
		if err != nil {
			return
		}
		var written bytes.Buffer
		if err := encodeNPY(&written, array); err != nil {
			t.Fatal(err)
		}
		back, err := decodeNPY(written.Bytes())
		if err != nil || back.String() != array.String() || !bytes.Equal(back.Bytes(), array.Bytes()) {
			t.Errorf("%v came back as %v (%v)", array, back, err)
		}
	})
}
