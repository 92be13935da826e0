// Package onnxsplit splits an ONNX model over several devices, and shows that the pieces compute
// the same. It is the front door that the onnxsplit command uses: Split, Compare, Run and Inspect are
// its commands.
package onnxsplit
