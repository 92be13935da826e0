package onnxio_test

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	pb "github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// begun is a model whose data file lacks its copies. Those are its first three weights, and lie in content.
type begun struct {
	*ir.Model
	content         []byte
	data            *onnxio.DataFile
	dir, path, file string
}

func begin(t *testing.T) begun {
	t.Helper()
	b := begun{Model: onnxtext.MustParse(`g () => () {}`, nil), content: make([]byte, 200_000), data: &onnxio.DataFile{Name: "d"}, dir: t.TempDir()}
	for i := range b.content {
		b.content[i] = byte(i % 251)
	}
	table, codes := must(tensor.Stored(tensor.Int32, []int{500, 100}, b.content, nil)), must(tensor.Stored(tensor.Uint4, []int{100, 100}, b.content[:5000], nil))
	for i, w := range []*tensor.Weight{table, table.Slice(0, 7, 400), codes.Slice(0, 1, 99), table.Slice(1, 0, 50), table.Transpose(1, 0), codes.Slice(1, 1, 99)} {
		b.Graph.AddInitializer(string(rune('a'+i)), w)
	}
	b.data.Add(b.Graph)
	b.path, b.file = filepath.Join(b.dir, "m.onnx"), filepath.Join(b.dir, "d")
	check(t, b.data.Begin(t.Context(), b.dir, nil))
	check(t, onnxio.Write(b.Model, b.path, b.data))
	return b
}

func (b begun) differences(t *testing.T, reader *onnxio.Reader) (count int) {
	t.Helper()
	defer reader.Close()
	for i, v := range must(reader.Load(b.path)).Graph.Initializers {
		if !v.Weight.Identical(b.Graph.Initializers[i].Weight) {
			count++
		}
	}
	return count
}

func TestABegunFileReadsAsItWillWhenFinished(t *testing.T) {
	b := begin(t)
	if count := b.differences(t, &onnxio.Reader{Begun: []*onnxio.DataFile{b.data}}); count != 0 {
		t.Errorf("%d weights differ", count)
	}
	check(t, b.data.Finish(t.Context(), b.dir, true, nil))
	check(t, b.data.Confirm(b.dir))
	got, crc := must(os.ReadFile(b.file)), b.data.CRC32()
	if b.differences(t, &onnxio.Reader{}) != 0 || crc != crc32.ChecksumIEEE(got) {
		t.Error("the finished file lacks a weight, or has another checksum")
	}
	check(t, b.data.Write(t.Context(), b.dir, nil))
	if !bytes.Equal(got, must(os.ReadFile(b.file))) {
		t.Error("Write gives another file")
	}
}

func TestOnlyAFileThatWasReadBackWholeIsConfirmed(t *testing.T) {
	finish := func(b begun, readBack bool) error { return b.data.Finish(t.Context(), b.dir, readBack, nil) }
	resize := func(b begun, by int64) error { return os.Truncate(b.file, must(os.Stat(b.file)).Size()+by) }
	for name, fault := range map[string]func(begun){
		"not finished":  func(b begun) { check(t, os.Truncate(b.file, int64(b.data.Size()))) },
		"not read back": func(b begun) { check(t, finish(b, false)) },
		"cut short":     func(b begun) { check(t, errors.Join(finish(b, true), resize(b, -4))) },
		"too long":      func(b begun) { check(t, errors.Join(finish(b, true), resize(b, 4))) },
		"shifted": func(b begun) {
			check(t, resize(b, 4))
			refused(t, finish(b, true), "does not hold what was written")
		},
		"replaced": func(b begun) {
			check(t, errors.Join(finish(b, true), os.Rename(writeFile(t, b.file+"2", make([]byte, b.data.Size())), b.file)))
		},
	} {
		b := begin(t)
		if fault(b); b.data.Confirm(b.dir) == nil {
			t.Errorf("a file that is %s was confirmed", name)
		}
	}
}

func TestOnlyWholeCopiesAreReadFromABegunFile(t *testing.T) {
	for name, edit := range map[string]func(weights []*pb.TensorProto){
		"inside a copy":   func(w []*pb.TensorProto) { w[2].ExternalData[1].Value = new("400000") },
		"part of a copy":  func(w []*pb.TensorProto) { w[1].ExternalData[1] = w[0].ExternalData[1] },
		"into the copies": func(w []*pb.TensorProto) { w[4].ExternalData[1] = w[5].ExternalData[1] },
	} {
		b, p := begin(t), new(pb.ModelProto)
		check(t, p.UnmarshalVTUnsafe(must(os.ReadFile(b.path))))
		edit(p.Graph.Initializer)
		reader := onnxio.Reader{Begun: []*onnxio.DataFile{b.data}}
		_, err := reader.Load(writeFile(t, b.path, must(p.MarshalVT())))
		t.Run(name, func(t *testing.T) { refused(t, err, "which has only") })
		check(t, reader.Close())
	}
}
