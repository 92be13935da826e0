package onnxio

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func counting(dtype tensor.DType, shape ...int) *tensor.Weight {
	data := make([]byte, dtype.StoredBytes(tensor.Count(shape)))
	for i := range data {
		data[i] = byte(i % 251)
	}
	w, _ := tensor.Stored(dtype, shape, data, nil)
	return w
}

func TestOnlyWhatWasReadBackStandsForItsCopy(t *testing.T) {
	table, codes := counting(tensor.Int32, 500, 100), counting(tensor.Uint4, 100, 100)
	weights := []*tensor.Weight{table, table.Slice(0, 7, 400), codes.Slice(0, 1, 99), table.Slice(1, 0, 50), table.Transpose(1, 0), codes.Slice(1, 1, 99)}
	model := &ir.Model{IRVersion: 10, Opsets: []ir.Opset{{Version: 21}}, Graph: &ir.Graph{Name: "g"}}
	for i, w := range weights {
		model.Graph.AddInitializer(string(rune('a'+i)), w)
	}
	for _, c := range []struct {
		readBack, damaged bool
		shared            int
	}{{true, false, 3}, {false, false, 0}, {true, true, 0}} {
		dir, data := t.TempDir(), &DataFile{Name: "d", ReadBack: c.readBack}
		data.Add(model.Graph)
		err := errors.Join(data.Write(t.Context(), dir, nil), Write(model, filepath.Join(dir, "m.onnx"), data))
		if path := filepath.Join(dir, "d"); c.damaged {
			err = errors.Join(err, os.WriteFile(path, make([]byte, data.Size()), 0o666), os.Chtimes(path, time.Time{}, time.Now().Add(time.Minute)))
		}
		reader := Reader{Written: []*DataFile{data}}
		back, loadErr := reader.Load(filepath.Join(dir, "m.onnx"))
		if err = errors.Join(err, loadErr); err != nil {
			t.Fatal(err)
		}
		defer reader.Close()
		for i, v := range back.Graph.Initializers {
			if _, file := v.Weight.InPlace(); (file == nil) != (i < c.shared) || v.Weight.Identical(weights[i]) == c.damaged {
				t.Errorf("%+v: weight %d lies in %v, or has the wrong content", c, i, file != nil)
			}
		}
	}
}

func TestReadingBackMissesNoByte(t *testing.T) {
	const offset, block = 5, 16
	w := counting(tensor.Uint8, 3*block)
	want, _ := w.InPlace()
	isCopy := func(written []byte, blocks int) bool {
		path := filepath.Join(t.TempDir(), "d")
		err := os.WriteFile(path, append(make([]byte, offset), written...), 0o666)
		file, openErr := os.Open(path)
		if err = errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		back := readBack{out: file, buffer: make([]byte, block)}
		back.expect(w, offset)
		for range blocks {
			back.advance(block)
		}
		return back.isCopy()
	}
	if !isCopy(want, 3) || isCopy(want, 2) || isCopy(want[:len(want)-1], 3) || isCopy(bytes.Repeat(want, 2), 4) {
		t.Error("only the weight's bytes, all of them and no more, are a copy")
	}
	for i := range want {
		flipped := bytes.Clone(want)
		if flipped[i] ^= 1; isCopy(flipped, 3) {
			t.Errorf("a change to byte %d passed", i)
		}
	}
}
