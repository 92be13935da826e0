package onnxio

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
)

// plain drops the name of the system call from an error about a file.
func plain(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", pathError.Path, pathError.Err)
	}
	return err
}

// advised is an error that says what to do about it.
type advised struct{ error }

func (a advised) Unwrap() error { return a.error }

// withRemedy makes sure that a fault in a model's content comes with a remedy.
func withRemedy(err error) error {
	if _, has := errors.AsType[advised](err); has {
		return err
	}
	return fmt.Errorf("%w; correct the model, or export it again", err)
}

// diagnose says why a file is no ONNX model. It names the things that people mistake for one.
func diagnose(data []byte) string {
	at := func(offset int, magic string) bool {
		return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(magic))
	}
	switch {
	case at(0, "PK\x03\x04"), at(0, "\x80\x02"), at(0, "\x80\x03"), at(0, "\x80\x04"), at(0, "\x80\x05"):
		return "it is a zip archive or a pickle, as PyTorch checkpoints are; export the model with torch.onnx.export"
	case at(4, "ORTM"):
		return "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"
	case at(5, "\x00\x00\x00{"):
		return "it is a safetensors file, which has weights but no graph; export the model to ONNX"
	case at(0, "GGUF"):
		return "it is a GGUF file, which has weights but no graph; export the model to ONNX"
	case at(0, "<!DOCTYPE"), at(0, "<!doctype"), at(0, "<html"):
		return "it is a web page; download the file that the page links to"
	case at(0, "\x08"): // field 1, ir_version, which every writer puts first
		return "it begins as one, but is truncated or damaged; export or download it again"
	}
	return diagnoseDownload(data, "it does not parse as one; give the .onnx file that an exporter wrote")
}

// diagnoseDownload names what a download that went wrong leaves in place of any file.
func diagnoseDownload(data []byte, otherwise string) string {
	switch {
	case len(data) == 0:
		return "the file is empty; export or download it again"
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		return "it is a Git LFS pointer; fetch the real file with git lfs pull"
	}
	return otherwise
}
