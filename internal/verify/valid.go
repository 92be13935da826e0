package verify

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/engine/ort"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// AsValid returns what is wrong with b, and not with a. A file that is invalid loads nowhere. One that
// ONNX Runtime refuses on a CPU may be meant for another provider.
func AsValid(a, b *ir.Model) (invalid, refused error) {
	if version := ort.TooNew(b); version != "" && ort.TooNew(a) == "" {
		refused = errors.New(version)
	}
	facts, _ := ops.Infer(b.Graph, nil) // sizes that do not work out are for a run to show
	faults := slices.Concat(nameFaults(b.Graph), nodeFaults(b, facts), typeFaults(b.Graph, facts))
	kernels := kernelFaults(b.Graph, facts)
	if len(faults)+len(kernels) == 0 {
		return nil, refused
	}
	facts, _ = ops.Infer(a.Graph, nil)
	excused := excusesOf(a).faults
	for _, f := range slices.Concat(typeFaults(a.Graph, facts), kernelFaults(a.Graph, facts)) {
		excused[f.kind()] = true
	}
	first := func(faults []fault) error {
		if at := slices.IndexFunc(faults, func(f fault) bool { return !excused[f.kind()] }); at >= 0 {
			return faults[at]
		}
		return nil
	}
	return first(faults), cmp.Or(refused, first(kernels))
}

// typeFaults finds the results that are declared with another element type than they have.
func typeFaults(g *ir.Graph, facts *ops.Facts) (faults []fault) {
	for n := range g.AllNodes() {
		for _, v := range n.Outputs() {
			if v == nil {
				continue
			}
			if declared, inferred := shapeless(v.Type), shapeless(facts.Of(v).Type); !agree(declared, inferred) {
				faults = append(faults, fault{n, fmt.Sprintf("its result is declared as %v, and is %v", elementsOf(declared), elementsOf(inferred))})
			}
		}
	}
	return faults
}

func shapeless(t ir.Type) ir.Type {
	if t.Shape = nil; t.Elem != nil {
		t.Elem = new(shapeless(*t.Elem))
	}
	return t
}

func elementsOf(t ir.Type) fmt.Stringer {
	if t.Kind == ir.Tensor && t.DType != tensor.Undefined {
		return t.DType
	}
	return t
}

func kernelFaults(g *ir.Graph, facts *ops.Facts) (faults []fault) {
	for n := range g.AllNodes() {
		if why := ort.Refusal(n, facts); why != "" {
			faults = append(faults, fault{n, why})
		}
	}
	return faults
}
