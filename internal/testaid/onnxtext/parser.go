package onnxtext

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/scanner"

	pb "github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// parser reads a model by recursive descent, with one token ahead. Mistakes panic.
type parser struct {
	scanner.Scanner
	token rune
	text  string
}

func (p *parser) fail(message string) {
	panic(fmt.Errorf("onnxtext: line %d, at %q: %s", p.Line, p.text, message))
}

// next moves on, and returns the text of the token that it passed.
func (p *parser) next() (passed string) {
	passed, p.token = p.text, p.Scan()
	p.text = p.TokenText()
	return passed
}

func (p *parser) accept(token rune) bool { return p.token == token && p.next() != "" }

func (p *parser) expect(token rune) string {
	if p.token != token {
		p.fail("expected " + scanner.TokenString(token))
	}
	return p.next()
}

func (p *parser) arrow() {
	p.expect('=')
	p.expect('>')
}

// list reads items between commas and brackets, if the opening one comes next.
func (p *parser) list(left, right rune, item func()) bool {
	if !p.accept(left) {
		return false
	}
	for more := p.token != right; more; more = p.accept(',') {
		item()
	}
	p.expect(right)
	return true
}

// name reads an identifier, a quoted string, or nothing.
func (p *parser) name() string {
	switch p.token {
	case scanner.String:
		return must(strconv.Unquote(p.next()))
	case scanner.Ident:
		return p.next()
	}
	return ""
}

func (p *parser) names(into *[]string) { p.list('(', ')', func() { *into = append(*into, p.name()) }) }

func (p *parser) number() string {
	if p.accept('-') {
		return "-" + p.next()
	}
	return p.next()
}

func (p *parser) integer() int64 { return must(strconv.ParseInt(p.number(), 10, 64)) }

func (p *parser) header() *pb.ModelProto {
	m := &pb.ModelProto{IrVersion: new(int64(8))}
	p.list('<', '>', func() {
		key := p.name()
		p.expect(':')
		switch key {
		case "ir_version":
			*m.IrVersion = p.integer()
		case "domain":
			m.Domain = new(p.name())
		case "opset_import":
			p.list('[', ']', func() {
				domain := p.name()
				p.expect(':')
				m.OpsetImport = append(m.OpsetImport, &pb.OperatorSetIdProto{Domain: &domain, Version: new(p.integer())})
			})
		default:
			p.fail("unknown header entry " + key)
		}
	})
	if m.OpsetImport == nil {
		m.OpsetImport = []*pb.OperatorSetIdProto{{Domain: new(""), Version: new(int64(17))}}
	}
	return m
}

func (p *parser) model() *pb.ModelProto {
	m := p.header()
	m.Graph = p.graph()
	for p.token != scanner.EOF {
		m.Functions = append(m.Functions, p.function())
	}
	return m
}

func (p *parser) function() *pb.FunctionProto {
	header := p.header()
	f := &pb.FunctionProto{Domain: header.Domain, OpsetImport: header.OpsetImport, Name: new(p.expect(scanner.Ident))}
	p.list('<', '>', func() {
		if name := p.name(); p.token == ':' || p.token == '=' {
			f.AttributeProto = append(f.AttributeProto, p.attribute(name))
		} else {
			f.Attribute = append(f.Attribute, name)
		}
	})
	p.names(&f.Input)
	p.arrow()
	p.names(&f.Output)
	f.Node = p.nodes()
	return f
}

func (p *parser) graph() *pb.GraphProto {
	g := &pb.GraphProto{Name: new(p.name())}
	declare := func(left, right rune, into *[]*pb.ValueInfoProto) {
		p.list(left, right, func() {
			info := &pb.ValueInfoProto{Type: p.valueType(), Name: new(p.name())}
			initialized := p.accept('=')
			if initialized {
				g.Initializer = append(g.Initializer, p.tensor(*info.Name, info.Type))
			}
			if !initialized || into != &g.ValueInfo {
				*into = append(*into, info)
			}
		})
	}
	declare('(', ')', &g.Input)
	p.arrow()
	declare('(', ')', &g.Output)
	declare('<', '>', &g.ValueInfo)
	g.Node = p.nodes()
	return g
}

func (p *parser) nodes() (nodes []*pb.NodeProto) {
	for p.expect('{'); !p.accept('}'); {
		n := &pb.NodeProto{}
		p.list('[', ']', func() { n.Name = new(p.name()) })
		for more := true; more; more = p.accept(',') {
			n.Output = append(n.Output, p.name())
		}
		p.expect('=')
		var path []string // the parts of the domain, and the operator
		for more := true; more; more = p.accept('.') {
			path = append(path, p.expect(scanner.Ident))
		}
		n.Domain, n.OpType = new(strings.Join(path[:len(path)-1], ".")), &path[len(path)-1]
		attribute := func() { n.Attribute = append(n.Attribute, p.attribute(p.name())) }
		p.list('<', '>', attribute)
		p.names(&n.Input)
		p.list('<', '>', attribute)
		nodes = append(nodes, n)
	}
	return nodes
}

// attribute reads what follows the name: a kind, where the value leaves that open, and the value.
func (p *parser) attribute(name string) *pb.AttributeProto {
	a, kind := &pb.AttributeProto{Name: &name}, ""
	if p.accept(':') {
		kind = p.name()
	}
	p.expect('=')
	found := ""
	switch {
	case p.accept('@'):
		a.RefAttrName = new(p.name())
	case p.list('[', ']', func() { found = p.literal(a, kind) + "s" }):
	case p.token != scanner.Ident || p.text == "inf" || p.text == "nan":
		switch found = p.literal(a, kind); found {
		case "string":
			a.S, a.Strings = a.Strings[0], nil
		case "float":
			a.F, a.Floats = &a.Floats[0], nil
		default:
			a.I, a.Ints = &a.Ints[0], nil
		}
	default:
		if t := p.valueType(); t == nil {
			found, a.G = "graph", p.graph()
		} else if name := p.name(); p.accept('=') || p.token == '{' {
			found, a.T = "tensor", p.tensor(name, t)
		} else {
			found, a.Tp = "type_proto", t
		}
	}
	if found == "" {
		found = kind
	}
	a.Type = new(pb.AttributeProto_AttributeType(pb.AttributeProto_AttributeType_value[strings.ToUpper(found)]))
	return a
}

// literal appends a string or a number to the list of its kind, which it returns.
func (p *parser) literal(a *pb.AttributeProto, declared string) string {
	if p.token == scanner.String {
		a.Strings = append(a.Strings, []byte(p.name()))
		return "string"
	}
	text := p.number()
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && a.Floats == nil && !strings.HasPrefix(declared, "float") {
		a.Ints = append(a.Ints, n)
		return "int"
	} else if a.Ints != nil {
		p.fail("a list of floats must begin with one")
	}
	a.Floats = append(a.Floats, float32(must(strconv.ParseFloat(text, 32))))
	return "float"
}

// valueType reads a type, or nothing.
func (p *parser) valueType() *pb.TypeProto {
	if slices.Contains([]string{"seq", "optional"}, p.text) {
		var elem *pb.TypeProto
		word := p.next()
		if p.list('(', ')', func() { elem = p.valueType() }); word == "seq" {
			return &pb.TypeProto{Value: &pb.TypeProto_SequenceType{SequenceType: &pb.TypeProto_Sequence{ElemType: elem}}}
		}
		return &pb.TypeProto{Value: &pb.TypeProto_OptionalType{OptionalType: &pb.TypeProto_Optional{ElemType: elem}}}
	}
	dtype := pb.TensorProto_DataType_value[strings.ToUpper(p.text)]
	if dtype == 0 {
		return nil
	}
	p.next()
	shape := &pb.TensorShapeProto{}
	if p.list('[', ']', func() { shape.Dim = append(shape.Dim, p.dimension()) }) && shape.Dim == nil {
		shape = nil
	}
	return &pb.TypeProto{Value: &pb.TypeProto_TensorType{TensorType: &pb.TypeProto_Tensor{ElemType: &dtype, Shape: shape}}}
}

func (p *parser) dimension() *pb.TensorShapeProto_Dimension {
	d := &pb.TensorShapeProto_Dimension{}
	if name := p.name(); name != "" {
		d.Value = &pb.TensorShapeProto_Dimension_DimParam{DimParam: name}
	} else if !p.accept('?') {
		d.Value = &pb.TensorShapeProto_Dimension_DimValue{DimValue: p.integer()}
	}
	return d
}

// tensor reads elements in braces. Those of float16 and the like are their values, not their bits.
func (p *parser) tensor(name string, t *pb.TypeProto) *pb.TensorProto {
	dtype, shape := tensor.DType(t.GetTensorType().GetElemType()), []int{}
	for _, d := range t.GetTensorType().GetShape().GetDim() {
		shape = append(shape, int(d.GetDimValue()))
	}
	elements, count := tensor.New(dtype, shape...), 0
	p.list('{', '}', func() {
		switch count++; {
		case count > elements.Len():
			p.fail("too many elements")
		case dtype == tensor.String:
			tensor.Data[string](elements)[count-1] = p.name()
		case dtype.IsFloat():
			tensor.WriteFrom(elements.Span(count-1, count), []float64{must(strconv.ParseFloat(p.number(), 64))}, true)
		default:
			tensor.WriteFrom(elements.Span(count-1, count), []int64{p.integer()}, true)
		}
	})
	if count < elements.Len() {
		p.fail("too few elements")
	}
	return tensorProto(name, elements)
}

func tensorProto(name string, t *tensor.Tensor) *pb.TensorProto {
	p := &pb.TensorProto{Name: &name, DataType: new(int32(t.DType())), RawData: t.Raw()}
	for _, d := range t.Shape() {
		p.Dims = append(p.Dims, int64(d))
	}
	if t.DType() == tensor.String {
		for _, s := range tensor.Data[string](t) {
			p.StringData = append(p.StringData, []byte(s))
		}
	}
	return p
}
