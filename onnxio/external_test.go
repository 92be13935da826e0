package onnxio_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	pb "github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// external returns a model with four bytes of external data, given keys and values in turn.
func external(entries ...string) []byte {
	text := `initializer {name: "w" data_type: 2 dims: 4 data_location: EXTERNAL int32_data: [0, 0, 0, 0]`
	for i := 0; i < len(entries); i += 2 {
		text += fmt.Sprintf(" external_data {key: %q value: %q}", entries[i], entries[i+1])
	}
	return withGraph(text + "}")
}

// content returns the first weight of a model, after saving it inline.
func content(t *testing.T, path string) string {
	t.Helper()
	m, err := onnxio.Load(path)
	check(t, err)
	defer m.Close()
	return string(must(onnxio.Parse(must(onnxio.Marshal(m)))).Graph.Initializers[0].Weight.Load().Bytes())
}

func TestExternalData(t *testing.T) {
	root := t.TempDir()
	path, outside := filepath.Join(root, "model", "m.onnx"), writeFile(t, filepath.Join(root, "outside"), []byte("abcd"))
	writeFile(t, filepath.Join(root, "model", "sub", "d"), []byte("0123456789"))
	writeFile(t, filepath.Join(root, "model", "pointer"), []byte("version https://git-lfs.github.com/spec/v1\n"))
	for want, entries := range map[string][]string{
		"0123": {"location", "sub/d"},
		"3456": {"offset", "3", "location", "./sub/d", "checksum", "0"},
		"6789": {"location", "sub/d", "offset", "6", "length", "4"},
	} {
		if got := content(t, writeFile(t, path, external(entries...))); got != want {
			t.Errorf("%v: got %q", entries, got)
		}
	}
	for want, entries := range map[string][]string{
		"has only 10":        {"location", "sub/d", "offset", "7"},
		"at offset 92233720": {"location", "sub/d", "offset", "9223372036854775807"},
		`offset "-1"`:        {"location", "sub/d", "offset", "-1"},
		"but has 5":          {"location", "sub/d", "length", "5"},
		"git lfs pull":       {"location", "pointer", "offset", "4096"},
		"is missing":         {"location", "gone"},
		"not a regular file": {"location", "sub"},
		`location ""`:        {},
		`location "a\nb"`:    {"location", "a\nb"},
		"is outside":         {"location", "../outside"},
		"outside the model":  {"location", outside},
	} {
		_, err := onnxio.Load(writeFile(t, path, external(entries...)))
		refused(t, err, path, `tensor "w"`, want)
	}
}

func TestLinks(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs symbolic links")
	}
	root := t.TempDir()
	model, data := filepath.Join(root, "snapshot", "m.onnx"), filepath.Join(root, "snapshot", "d")
	check(t, os.Mkdir(filepath.Dir(model), 0o777))
	check(t, os.Symlink(writeFile(t, filepath.Join(root, "blobs", "1"), external("location", "d")), model))
	check(t, os.Symlink(writeFile(t, filepath.Join(root, "blobs", "2"), []byte("abcd")), data))
	if got := content(t, model); got != "abcd" {
		t.Errorf("got %q from a Hugging Face cache", got)
	}
	check(t, os.Remove(data))
	check(t, os.Symlink(writeFile(t, filepath.Join(root, "elsewhere"), []byte("abcd")), data))
	_, err := onnxio.Load(model)
	refused(t, err, "outside the model's folder")
}

func TestDataFile(t *testing.T) {
	weights := onnxtext.Weights{"a": onnxtext.Random(1, 301), "b": onnxtext.Random(2, 40, 40), "c": tensor.New(tensor.Int64, 500)}
	m, folder, data := onnxtext.MustParse(`g () => () {}`, weights), t.TempDir(), &onnxio.DataFile{Name: "d"}
	m.Graph.AddInitializer("d", m.Graph.Initializers[1].Weight.Transpose(1, 0).Slice(0, 1, 30))
	data.Add(m.Graph)
	path := filepath.Join(folder, "m.onnx")
	check(t, errors.Join(data.Write(t.Context(), folder, nil), onnxio.Write(m, path, data)))

	var p pb.ModelProto
	check(t, p.UnmarshalVTUnsafe(must(os.ReadFile(path))))
	back := must(onnxio.Load(path))
	defer back.Close()
	for i, want := range []string{"4672", "8192", "inline", "0"} {
		got := "inline"
		if entries := p.Graph.Initializer[i].ExternalData; entries != nil {
			got = entries[1].GetValue()
		}
		if got != want || !back.Graph.Initializers[i].Weight.Identical(m.Graph.Initializers[i].Weight) {
			t.Errorf("weight %d is at %s, want %s, or has changed", i, got, want)
		}
	}

	before := string(must(os.ReadFile(filepath.Join(folder, "d"))))
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	err := data.Write(canceled, folder, nil)
	if !errors.Is(err, context.Canceled) || string(must(os.ReadFile(filepath.Join(folder, "d")))) != before || len(must(os.ReadDir(folder))) != 2 {
		t.Errorf("a failed write did not leave the folder as it was (%v)", err)
	}
}

func TestSaveOverTheSource(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not replace a mapped file")
	}
	want := onnxtext.Random(1, 5000)
	path := writeFile(t, filepath.Join(t.TempDir(), "m.onnx"), onnxtext.Bytes(`g () => () {}`, onnxtext.Weights{"w": want}))
	m := must(onnxio.Load(path))
	defer m.Close()
	w := m.Graph.Initializers[0].Weight
	m.Graph.Prune()
	check(t, onnxio.Save(t.Context(), m, path))
	if !w.Load().Identical(want) {
		t.Error("the loaded weight changed")
	}
	refused(t, onnxio.Save(t.Context(), m, filepath.Dir(path)), "not a regular file")
	refused(t, onnxio.Save(t.Context(), m, filepath.Join(path+"-gone", "m.onnx")), filepath.Join("-gone", "m.onnx"))
}

func TestOverTwoGiB(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a sparse file")
	}
	folder := t.TempDir()
	out := must(os.Create(filepath.Join(folder, "d")))
	_, err := out.WriteAt([]byte("last"), 5<<30)
	check(t, errors.Join(err, out.Close()))
	path := writeFile(t, filepath.Join(folder, "m.onnx"), external("location", "d", "offset", fmt.Sprint(5<<30)))
	if got := content(t, path); got != "last" {
		t.Errorf("got %q", got)
	}

	writeFile(t, path, withGraph(`initializer {name: "w" data_type: 2 dims: 2147483652 data_location: EXTERNAL
		external_data {key: "location" value: "d"} external_data {key: "offset" value: "3221225472"}}`))
	m := must(onnxio.Load(path))
	defer m.Close()
	_, err = onnxio.Marshal(m)
	refused(t, err, "2 GiB")
	if os.Getenv("ONNXSPLIT_LARGE") == "" {
		t.Log("set ONNXSPLIT_LARGE to write 2 GiB too")
		return
	}
	check(t, onnxio.Save(t.Context(), m, path))
	back := must(onnxio.Load(path))
	defer back.Close()
	if back.Files[1].Path != path+".data" || !back.Graph.Initializers[0].Weight.Identical(m.Graph.Initializers[0].Weight) {
		t.Error("the weight changed")
	}
}
