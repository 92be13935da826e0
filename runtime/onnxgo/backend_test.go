package onnxgo_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	onnx "github.com/owulveryck/onnx-go"
	gorgonia "gorgonia.org/tensor"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/runtime/onnxgo"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func run(opset int, file []byte, inputs ...gorgonia.Tensor) ([]gorgonia.Tensor, error) {
	backend := onnxgo.New(opset, runtime.Options{})
	model := onnx.NewModel(backend)
	err := model.UnmarshalBinary(file)
	for i, input := range inputs {
		err = errors.Join(err, model.SetInput(i, input))
	}
	if err = errors.Join(err, backend.Run()); err != nil {
		return nil, err
	}
	return model.GetOutputTensors()
}

func vector(backing any) gorgonia.Tensor { return gorgonia.New(gorgonia.WithBacking(backing)) }

func TestEdgesThatAGraphCannotHold(t *testing.T) {
	got := must(run(17, onnxtext.Bytes(`g (float[N] x) => (float[N] y, float[N] square) <float top = {5}> {
		square = Mul(x, x)
		one = Constant<value = float[1] {1}>()
		clipped = Clip(square, , top)
		kept, = Dropout(clipped, )
		y = Add(kept, one)
	}`, nil), vector([]float32{1, 2, 3})))
	if y, square := got[0].Data().([]float32), got[1].Data().([]float32); !slices.Equal(y, []float32{2, 5, 6}) || !slices.Equal(square, []float32{1, 4, 9}) {
		t.Errorf("got %v and %v", y, square)
	}
}

func TestErrors(t *testing.T) {
	negate := onnxtext.Bytes(`g (int32[2] x) => (int32[2] y) { y = Neg(x) }`, nil)
	for want, input := range map[string]gorgonia.Tensor{
		"must be int32, and is float32": vector([]float32{1, 2.5}),
		"must be int32, and is uint32":  vector([]uint32{1, 1 << 31}),
		"use a sized type":              vector([]int{1, 2}),
	} {
		if _, err := run(17, negate, input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
	_, err := run(17, onnxtext.Bytes(`g (float[1] x) => (float[1] y) { y = Frobnicate(x) }`, nil))
	if _, ok := errors.AsType[*onnx.ErrNotImplemented](err); !ok {
		t.Errorf("a missing operator gave %v", err)
	}
}

func TestConversionsShareElements(t *testing.T) {
	backing := []float32{1, 2, 3, 4, 5, 6}
	ours := must(onnxgo.FromGorgonia(gorgonia.New(gorgonia.WithShape(2, 3), gorgonia.WithBacking(backing))))
	theirs := must(onnxgo.ToGorgonia(ours))
	if backing[5] = 9; must(theirs.At(1, 2)) != float32(9) {
		t.Errorf("a conversion copied: %v", theirs)
	}
	column := must(theirs.Slice(nil, gorgonia.S(1)))
	if got := must(onnxgo.FromGorgonia(column)); !got.Identical(tensor.Of([]float32{2, 5})) {
		t.Errorf("a column came out as %v", tensor.Values[int](got))
	}
	if err := theirs.T(); err != nil {
		t.Fatal(err)
	}
	if got := must(onnxgo.FromGorgonia(theirs)); !got.Identical(tensor.Of([]float32{1, 4, 2, 5, 3, 9}, 3, 2)) {
		t.Errorf("a transpose came out as %v", tensor.Values[int](got))
	}
	for _, want := range []*tensor.Tensor{tensor.Scalar(true), tensor.Of([]string{"a", "b"}), tensor.Of([]int8{7}, 1, 1), tensor.New(tensor.Int64, 2, 0)} {
		if got := must(onnxgo.FromGorgonia(must(onnxgo.ToGorgonia(want)))); !got.Identical(want) {
			t.Errorf("%v came back as %v", want, got)
		}
	}
	if _, err := onnxgo.ToGorgonia(tensor.New(tensor.Float16, 1)); err == nil {
		t.Error("float16 was accepted")
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
