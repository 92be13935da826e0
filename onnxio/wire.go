package onnxio

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxNesting is how deep messages may lie. A subgraph takes three levels, so this allows about 100
// within each other, where protobuf's own parsers stop at about 30.
const maxNesting = 320

var (
	errDamaged = errors.New("it is truncated or damaged")
	errNesting = fmt.Errorf("its subgraphs or types nest beyond the limit of %d protobuf messages; flatten them", maxNesting)
)

// unmarshal decodes bytes from outside, and leaves strings and data in them.
func unmarshal(m message, data []byte) error {
	if err := checkNesting(m.ProtoReflect().Descriptor(), data, maxNesting); err != nil {
		return err
	}
	if m.UnmarshalVTUnsafe(data) != nil {
		return errDamaged
	}
	return nil
}

// checkNesting goes first because the generated decoder recurses until the stack is full.
func checkNesting(schema protoreflect.MessageDescriptor, data []byte, levels int) error {
	if levels == 0 {
		return errNesting
	}
	for fields := schema.Fields(); len(data) > 0; {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return errDamaged
		}
		if field := fields.ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			content, _ := protowire.ConsumeBytes(data[tag:])
			if inner := field.Message(); inner != nil {
				if err := checkNesting(inner, content, levels-1); err != nil {
					return err
				}
			} else if !endsWhole(field.Kind(), content) {
				return errDamaged
			}
		}
		data = data[size:]
	}
	return nil
}

// endsWhole reports whether a packed list ends with an element. The generated decoder would read
// past one that does not, and from there on see other fields than were checked.
func endsWhole(kind protoreflect.Kind, content []byte) bool {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind:
		return true
	case protoreflect.FloatKind:
		return len(content)%4 == 0
	case protoreflect.DoubleKind:
		return len(content)%8 == 0
	}
	return len(content) == 0 || content[len(content)-1] < 0x80
}
