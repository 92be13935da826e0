package partition_test

import (
	"fmt"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestOpenSizesInSubgraphsAreListed(t *testing.T) {
	r := request(`g (float[5] x, bool c) => (int64 y) { y = If(c) <
		then_branch = a () => (int64 p) { at = NonZero(x) neg = Neg(at) p = Size(neg) }, else_branch = b () => (int64 q) { q = Size(x) }> }`, nil, 1)
	if _, assumed, err := partition.Size(r.Graph, nil, nil); err != nil || fmt.Sprint(assumed) != "[{at int64[1,?] guess}]" {
		t.Errorf("got %v, %v", assumed, err)
	}
}

func TestSizesThatDependOnData(t *testing.T) {
	r := request(`g (float[5,7] x, int64 n) => (int64[2,?] found, int64[?] counted) <int64 zero = {0}, int64 one = {1}> {
		at = NonZero(x) found = Neg(at) range = Range(zero, n, one) counted = Neg(range) }`, nil, 1)
	for seen, want := range map[bool]string{
		true:  "[{at int64[2,35] bound} {range int64[9] run}]",
		false: "[{at int64[2,35] bound} {range int64[?] guess}]",
	} {
		_, assumed, err := partition.Size(r.Graph, nil, func(open []*ir.Value) map[*ir.Value]ir.Type {
			types := map[*ir.Value]ir.Type{}
			for _, v := range open {
				if seen && v.Name == "range" {
					types[v] = ir.TensorType(tensor.Int64, ir.Const(9))
				}
			}
			return types
		})
		if err != nil || fmt.Sprint(assumed) != want {
			t.Errorf("got %v, %v; want %s", assumed, err, want)
		}
	}
}
