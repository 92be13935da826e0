package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// vendorDomain is that of ONNX Runtime's own operators.
const vendorDomain = "com.microsoft"

// IsVendor reports whether n is one of the named operators of ONNX Runtime's domain.
func IsVendor(n *ir.Node, names ...string) bool {
	return n.Domain == vendorDomain && slices.Contains(names, n.Op)
}

// vendor returns an operator of ONNX Runtime's domain, which has from least to most inputs. These
// gain inputs and attributes without a new opset, so any that is not listed is refused.
func vendor(name string, least, most int, bind func(n node) rules, attributes ...string) op {
	return op{domain: vendorDomain, name: name, since: 1, inputs: least, bind: func(n node) rules {
		n.refuseInputs(indexRange(min(most, len(n.Inputs())), len(n.Inputs()))...)
		for _, a := range n.Attrs {
			if !slices.Contains(attributes, a.Name) && !a.IsNote() {
				failf("its attribute %q is not implemented", a.Name)
			}
		}
		return bind(n)
	}}
}
