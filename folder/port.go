package folder

import (
	"github.com/onnxsplit/onnxsplit/ir"
)

// Port is an input or an output.
type Port struct {
	Name string `json:"name"`

	// Type is a tensor's element type, or all of any other type, as in sequence(float32[2]).
	Type string `json:"type"`

	// Shape has for each dimension a number, a name or nil. It is nil if the rank is unknown.
	Shape []any `json:"shape"`
}

// NewPort describes a value of a type.
func NewPort(name string, t ir.Type) Port {
	if t.Kind != ir.Tensor {
		return Port{Name: name, Type: t.String()}
	}
	port := Port{Name: name, Type: t.DType.String()}
	if t.Shape != nil {
		port.Shape = make([]any, len(t.Shape))
	}
	for i, d := range t.Shape {
		if n, ok := d.Int(); ok {
			port.Shape[i] = n
		} else if d != ir.Unknown {
			port.Shape[i] = d.String()
		}
	}
	return port
}

// Ports describes values as they are declared.
func Ports(values []*ir.Value) []Port {
	ports := make([]Port, len(values))
	for i, v := range values {
		ports[i] = NewPort(v.Name, v.Type)
	}
	return ports
}

// Names lists the names of ports. The list is never nil, so that JSON has an array.
func Names(ports []Port) []string {
	names := make([]string, len(ports))
	for i, p := range ports {
		names[i] = p.Name
	}
	return names
}

// Signature gives the type and shape, as in float32[batch,768].
func (p Port) Signature() string {
	if p.Shape == nil {
		return p.Type
	}
	shape := make(ir.Shape, len(p.Shape))
	for i, d := range p.Shape {
		switch d := d.(type) {
		case int:
			shape[i] = ir.Const(d)
		case float64: // as read from JSON
			shape[i] = ir.Const(int(d))
		case string:
			shape[i] = ir.Symbol(d)
		default:
			shape[i] = ir.Unknown
		}
	}
	return p.Type + shape.String()
}
