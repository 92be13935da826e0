package onnxsplit

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestAnInputIsConvertedOnlyWhereThatIsPlainlyMeant(t *testing.T) {
	for _, c := range []struct {
		given *tensor.Tensor
		to    tensor.DType
		want  *tensor.Tensor // nil if it is refused
	}{
		{tensor.Scalar(0.1), tensor.Float32, tensor.Scalar(float32(0.1))},
		{tensor.Scalar(math.Inf(-1)), tensor.Float32, tensor.Scalar(float32(math.Inf(-1)))},
		{tensor.Scalar(int32(-7)), tensor.Int64, tensor.Scalar(int64(-7))},
		{tensor.Scalar(3.0), tensor.Int64, tensor.Scalar(int64(3))},
		{tensor.Scalar(int64(1)), tensor.Bool, tensor.Scalar(true)},
		{tensor.Scalar(1e300), tensor.Float32, nil},
		{tensor.Scalar(0.5), tensor.Int64, nil},
		{tensor.Scalar(int64(256)), tensor.Uint8, nil},
		{tensor.Scalar(int64(1<<24 + 1)), tensor.Float32, nil},
		{tensor.Scalar(int64(2)), tensor.Bool, nil},
	} {
		g, path := &ir.Graph{}, filepath.Join(t.TempDir(), "in.npz")
		g.AddInput("x", ir.TensorType(c.to))
		if err := onnxio.WriteNPZ(path, []onnxio.Named{{Name: "x", Value: c.given}}); err != nil {
			t.Fatal(err)
		}
		noted := ""
		feeds, err := readFeeds(g, []string{path}, func(text string) { noted = text })
		if c.want == nil {
			if !strings.Contains(fmt.Sprint(err), "cannot hold the values") {
				t.Errorf("%v to %v: got %v", c.given, c.to, err)
			}
		} else if err != nil || !feeds[0]["x"].(*tensor.Tensor).Identical(c.want) || !strings.Contains(noted, "was converted") {
			t.Errorf("%v to %v: got %v (%v), with the note %q", c.given, c.to, feeds, err, noted)
		}
	}
}

func TestANameMayHoldAnEqualsSign(t *testing.T) {
	g := &ir.Graph{}
	g.AddInput("a", ir.Type{})
	g.AddInput("a=b", ir.Type{})
	for text, want := range map[string]string{"a=x.npy": "a x.npy", "a=b=x.npy": "a=b x.npy", "a=c=x.npy": "a c=x.npy"} {
		if name, file, _ := cutName(g, text); name+" "+file != want {
			t.Errorf("%s: got %q and %q", text, name, file)
		}
	}
}
