package ops_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

var (
	measuredLine    = regexp.MustCompile(`(?m)^ *(\d+) +(\d+) +(\d+) ([^#\n]*)(#.*)?$`)
	measuredOperand = regexp.MustCompile(`\b((?:[fhdijucbFHDIJUCB]|[xnm]s?)(?:_\d+)*(?:_[a-z])?)[,)]`)
	measuredTypes   = map[byte]tensor.DType{
		'f': tensor.Float32, 'h': tensor.Float16, 'd': tensor.Float64, 'i': tensor.Int64, 'j': tensor.Int32, 'u': tensor.Uint8,
		'c': tensor.Int8, 'b': tensor.Bool, 'x': tensor.Float32, 'n': tensor.Int64, 'm': tensor.Int32,
	}
)

// measuredNode parses and infers a line of testdata/scratch.txt, which says how operands are named.
func measuredNode(opset, node string) (*ir.Node, *ops.Facts) {
	var inputs []string
	weights, given := onnxtext.Weights{}, map[string]ops.Fact{}
	for _, match := range measuredOperand.FindAllStringSubmatch(node, -1) {
		name, fields := match[1], strings.Split(match[1], "_")
		var numbers []int
		for _, field := range fields {
			if number, err := strconv.Atoi(field); err == nil {
				numbers = append(numbers, number)
			}
		}
		switch dtype := measuredTypes[strings.ToLower(name)[0]]; {
		case strings.HasSuffix(fields[0], "s"):
			weights[name] = tensor.FromValues(dtype, numbers, len(numbers))
		case strings.Contains("xnm", fields[0]):
			weights[name] = tensor.FromValues(dtype, numbers)
		case name[0] < 'a':
			weights[name] = tensor.New(dtype, numbers...)
		default:
			inputs, given[name] = append(inputs, name), ops.Fact{Type: ir.TensorType(dtype, ir.ShapeOf(numbers...)...)}
		}
	}
	const model = `<ir_version: 10, opset_import: ["": %s, "com.microsoft": 1]> g (%s) => (y) { %s }`
	g := onnxtext.MustParse(fmt.Sprintf(model, opset, strings.Join(inputs, ", "), node), weights).Graph
	return g.Nodes[0], optest.Must(ops.Infer(g, given))
}

// An estimate may fall short of ONNX Runtime by less than a MiB, which is what small fixed buffers take, and may
// exceed it by a quarter unless its line has a comment that says why it is only a bound.
func TestMemoryIsAsMeasured(t *testing.T) {
	const mib = 1024
	lines := measuredLine.FindAllStringSubmatch(string(optest.Must(os.ReadFile("testdata/scratch.txt"))), -1)
	if len(lines) == 0 {
		t.Fatal("no measurements")
	}
	for _, line := range lines {
		n, facts := measuredNode(line[3], line[4])
		demand := facts.Demand(n, true)
		scratch := demand.Scratch[0] + demand.Scratch[1]
		if read, written := demand.Blocks[0], demand.Blocks[1]; written > 0 && !demand.NarrowOnly { // the plain result is made after the blocked operand is freed
			out := facts.Of(n.Output(0))
			plain, _ := out.Size()
			scratch += max(read+written-plain*tensor.Float32.Width()/out.DType.Width(), written)
		}
		for i, estimate := range []int{demand.Kept / 1024, scratch / 1024} {
			measured := optest.Must(strconv.Atoi(line[1+i]))
			if estimate <= measured-mib || estimate > measured+measured/4+mib && line[5] == "" {
				t.Errorf("%s: %s %d KiB, and is said to take %d", line[4], []string{"loading keeps", "a run takes"}[i], measured, estimate)
			}
		}
	}
}
