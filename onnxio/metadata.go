package onnxio

import (
	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
)

// Metadata returns the metadata_props of a model.
func Metadata(m *ir.Model) map[string]string {
	entries := map[string]string{}
	for _, entry := range restore(&onnxpb.ModelProto{}, m.Opaque).MetadataProps {
		entries[entry.GetKey()] = entry.GetValue()
	}
	return entries
}
