package onnxio

import (
	"strings"

	"google.golang.org/protobuf/proto"
)

// Loading is lossless because the decoder takes out of each message only what package ir models,
// and keeps the rest, unknown fields too, as the Opaque bytes that the encoder starts from.

type message interface {
	proto.Message
	MarshalVT() ([]byte, error)
	UnmarshalVTUnsafe([]byte) error
}

// opaque encodes what is left of a message.
func opaque(m message) []byte {
	data, _ := m.MarshalVT() // only a required field could fail, and ONNX has none
	return data
}

// restore is the reverse of opaque.
func restore[M message](m M, opaque []byte) M {
	_ = m.UnmarshalVTUnsafe(opaque) // these bytes came from MarshalVT
	return m
}

// take removes a string from a message and returns a copy that outlives the mapped file. An empty
// one stays, so that saving tells it from an absent one.
func take(field **string) string {
	if *field == nil || **field == "" {
		return ""
	}
	s := strings.Clone(**field)
	*field = nil
	return s
}

// put is the reverse of take.
func put(field **string, s string) {
	if s != "" {
		*field = &s
	}
}

// takeDomain is take, but for ONNX's own domain, which has two spellings and keeps its own.
func takeDomain(field **string) string {
	if *field != nil && **field == "ai.onnx" {
		return ""
	}
	return take(field)
}
