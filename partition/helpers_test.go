package partition_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	_ "github.com/onnxsplit/onnxsplit/internal/testaid/ballast"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

const (
	matrix     = 64 * 64 * 4 // the bytes of a weight of these tests
	activation = 2 * 64 * 4
)

// network makes a request for a graph from x to y, whose weights w0 to w9 are 64 by 64.
func network(body string, devices int) partition.Request {
	weights := onnxtext.Weights{}
	for i := range 10 {
		weights[fmt.Sprint("w", i)] = onnxtext.Random(i, 64, 64)
	}
	return request("g (float[2,64] x) => (float[2,64] y) {"+body+"}", weights, devices)
}

func request(text string, weights onnxtext.Weights, devices int) partition.Request {
	g := onnxtext.MustParse(text, weights).Graph
	g.LiftConstants()
	g.Prune()
	facts, err := ops.Infer(g, nil)
	if err != nil {
		panic(err)
	}
	return partition.Request{Graph: g, Opset: 17, Facts: facts, Sized: facts, Devices: devices}
}

// layers is a chain of products, each followed by a Softmax, which ends a group.
func layers(count int) string {
	body := "s0 = Identity(x)\n"
	for i := range count {
		body += fmt.Sprintf("m%d = MatMul(s%[1]d, w%[1]d) s%d = Softmax(m%[1]d)\n", i, i+1)
	}
	return body + fmt.Sprintf("y = Identity(s%d)", count)
}

func split(t testing.TB, r partition.Request) *transform.Result {
	t.Helper()
	result, err := transform.Split(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// devicesOf returns where the rewritten graph runs an operator.
func devicesOf(result *transform.Result, op string) (devices []int) {
	for _, n := range result.Graph.Nodes {
		if n.Op == op {
			devices = append(devices, result.Device[n])
		}
	}
	return devices
}

func passes(text string) partition.Passes {
	p, _ := partition.ParsePasses(text)
	return p
}

// randomNetwork has products of any width, branches that join again, and weights that are read twice.
func randomNetwork(random *rand.Rand, nodes int) partition.Request {
	widths, weights, body := []int{32}, onnxtext.Weights{}, "v0 = Identity(x)\n"
	for i := 1; i <= nodes; i++ {
		from := max(i-1-random.IntN(2), 0)
		width := widths[from]
		switch random.IntN(4) {
		case 0:
			width += widths[i-1]
			body += fmt.Sprintf("v%d = Concat<axis=1>(v%d, v%d)\n", i, from, i-1)
		case 1:
			body += fmt.Sprintf("v%d = Softmax(v%d)\n", i, from)
		default:
			width = 16 << random.IntN(4)
			name := fmt.Sprintf("w%d_%d_%d", widths[from], width, random.IntN(2))
			weights[name] = onnxtext.Random(i, widths[from], width)
			body += fmt.Sprintf("v%d = MatMul(v%d, %s)\n", i, from, name)
		}
		widths = append(widths, width)
	}
	return request(fmt.Sprintf("g (float[2,32] x) => (float[2,%d] v%d) {%s}", widths[nodes], nodes, body), weights, 0)
}
