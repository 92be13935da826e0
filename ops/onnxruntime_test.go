package ops_test

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// recordedCase is a node with the outputs that ONNX Runtime gave. testdata/onnxruntime/README.md has the format.
type recordedCase struct {
	place, line, version string
	want                 []*tensor.Tensor
}

var writtenOperand = regexp.MustCompile(`(\w+)\[([\d ]*)\](?:\{(.*?)\}|~(\S+?):([^\s,)]+))?`)

func numbersIn(text string) (numbers []float64) {
	for field := range strings.FieldsSeq(text) {
		numbers = append(numbers, optest.Must(strconv.ParseFloat(field, 64)))
	}
	return numbers
}

func operandOf(text string, seed int) *tensor.Tensor {
	match, dtype := writtenOperand.FindStringSubmatch(text), tensor.Float32
	for dtype.String() != match[1] {
		if dtype++; !dtype.Valid() {
			panic("no such type: " + text)
		}
	}
	var shape []int
	for _, size := range numbersIn(match[2]) {
		shape = append(shape, int(size))
	}
	bounds := []float64{-1, 1}
	switch {
	case dtype == tensor.String:
		return tensor.Of(strings.Fields(match[3])).Reshape(shape...)
	case match[3] != "":
		return tensor.FromValues(dtype, numbersIn(match[3]), shape...)
	case match[4] != "":
		bounds = numbersIn(match[4] + " " + match[5])
	case dtype.IsInt():
		bounds[0] = op.Either(dtype.IsSigned(), -math.Ldexp(1, dtype.Bits()-1), 0)
		bounds[1] = bounds[0] + math.Ldexp(1, dtype.Bits())
	}
	values := make([]float64, tensor.Count(shape))
	for i := range values {
		x := uint64(i+seed<<20+1) * 0x9E3779B97F4A7C15
		if values[i] = bounds[0] + (bounds[1]-bounds[0])*float64((x^x>>31)*0xBF58476D1CE4E5B9>>48)/65536; !dtype.IsFloat() {
			values[i] = math.Floor(values[i])
		}
	}
	return tensor.FromValues(dtype, values, shape...)
}

var recordedCases = sync.OnceValue(func() (cases []recordedCase) {
	for _, path := range optest.Must(filepath.Glob("testdata/onnxruntime/*.txt")) {
		golden, version := strings.TrimSuffix(path, ".txt")+".golden", "1"
		results := slices.Collect(strings.Lines(string(optest.Must(os.ReadFile(golden)))))
		for i, line := range strings.Split(string(optest.Must(os.ReadFile(path))), "\n") {
			if rest, ok := strings.CutPrefix(line, "opset"); ok {
				version = rest
			} else if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				c := recordedCase{place: fmt.Sprint(filepath.Base(path), ":", i+1), line: line, version: version}
				if len(results) == 0 {
					panic(golden + " is stale")
				}
				for _, text := range writtenOperand.FindAllString(results[0], -1) {
					c.want = append(c.want, operandOf(text, 0))
				}
				cases, results = append(cases, c), results[1:]
			}
		}
	}
	return cases
})

// parse returns the case with its operands as weights, or else as inputs.
func (c recordedCase) parse(asWeights bool) specimen {
	operands, open := onnxtext.Weights{}, strings.LastIndex(c.line, "(")
	node := c.line[:open] + writtenOperand.ReplaceAllStringFunc(c.line[open:], func(text string) string {
		name := fmt.Sprint("x", len(operands))
		operands[name] = operandOf(text, len(operands))
		return name
	})
	const model = `<ir_version: 11, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": %s]> g (%s) => (y) { %s }`
	inputs := op.Either(asWeights, "", strings.Join(slices.Sorted(maps.Keys(operands)), ", "))
	return specimen{onnxtext.MustParse(fmt.Sprintf(model, c.version, inputs, node), op.Either(asWeights, operands, nil)).Graph, operands}
}

// assertRecorded allows for the order of sums, which may also move a result across the edge between two codes.
func assertRecorded(t *testing.T, got, want *tensor.Tensor) {
	t.Helper()
	if got.String() != want.String() || want.DType() == tensor.String && !got.Identical(want) {
		t.Fatalf("an output is %v, and differs from %v", got, want)
	} else if want.DType() == tensor.String {
		return
	}
	x, y, allowance := tensor.Values[float64](got), tensor.Values[float64](want), 0.0
	share := map[tensor.DType]float64{tensor.Float16: 4e-3, tensor.Float32: 2e-5, tensor.Float64: 2e-5}[want.DType()]
	for _, v := range y {
		if !math.IsNaN(v - v) {
			allowance = max(allowance, share*math.Abs(v))
		}
	}
	if want.DType() == tensor.Int8 || want.DType() == tensor.Uint8 {
		allowance = 1
	}
	for i := range y {
		if x[i] != y[i] && !(math.Abs(x[i]-y[i]) <= allowance) && (!math.IsNaN(x[i]) || !math.IsNaN(y[i])) {
			t.Fatalf("element %d of the output %v is %v, want %v", i, got, x[i], y[i])
		}
	}
}

// Each case is also cut along each of its loops.
func TestOutputsAreThoseOfONNXRuntime(t *testing.T) {
	for _, c := range recordedCases() {
		n := c.parse(true).node()
		t.Run(n.Op+"/"+c.place, func(t *testing.T) {
			outputs, err := optest.Execute(t, n)
			if err != nil {
				t.Fatal(err)
			}
			want := c.want
			for i, v := range n.Outputs() {
				if v != nil {
					assertRecorded(t, outputs[i].(*tensor.Tensor), want[0])
					want = want[1:]
				}
			}
			optest.ExpectCuts(t, n, func(got, want *tensor.Tensor) { assertRecorded(t, got, want) })
		})
	}
}
