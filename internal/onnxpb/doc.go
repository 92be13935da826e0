// Package onnxpb holds the protobuf bindings of the ONNX schema (Apache-2.0, the ONNX project's
// contributors). Only package onnxio uses them.
//
// To refresh them, set ONNX_SCHEMA_DIR to the folder of the onnx Python package and run go generate.
package onnxpb

//go:generate go run -C gen . $ONNX_SCHEMA_DIR ..
