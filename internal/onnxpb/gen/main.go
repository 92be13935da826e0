// Command gen writes the Go bindings of the ONNX schema: gen SCHEMA_DIR OUT_DIR.
package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

const goPackage = "github.com/onnxsplit/onnxsplit/internal/onnxpb"

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: gen SCHEMA_DIR OUT_DIR")
	}
	if err := generate(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func generate(schemaDir, outDir string) error {
	// Protobuf's registry is global: under ONNX's own names, a program that links another ONNX
	// library would panic at start-up.
	open := func(name string) (io.ReadCloser, error) {
		text, err := os.ReadFile(filepath.Join(schemaDir, path.Base(name)))
		text = bytes.ReplaceAll(text, []byte("package onnx;"), []byte(`package onnxsplit.onnx; option go_package = "`+goPackage+`";`))
		text = bytes.ReplaceAll(text, []byte(`import "onnx/`), []byte(`import "onnxsplit/`))
		return io.NopCloser(bytes.NewReader(text)), err
	}
	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: []string{"onnxsplit/onnx-ml.proto", "onnxsplit/onnx-data.proto"}}
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{Accessor: open}}
	files, err := compiler.Compile(context.Background(), request.FileToGenerate...)
	if err != nil {
		return err
	}
	for _, file := range files {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	return errors.Join(
		runPlugin("protoc-gen-go", "", request, outDir),
		runPlugin("protoc-gen-go-vtproto", "features=marshal+size+unmarshal_unsafe", request, outDir))
}

func runPlugin(tool, parameter string, request *pluginpb.CodeGeneratorRequest, outDir string) error {
	request.Parameter = &parameter
	in, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	command := exec.Command("go", "tool", tool)
	command.Stdin, command.Stderr = bytes.NewReader(in), os.Stderr
	out, err := command.Output()
	if err != nil {
		return err
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(out, &response); err != nil {
		return err
	}
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		if err := os.WriteFile(filepath.Join(outDir, path.Base(file.GetName())), []byte(file.GetContent()), 0o666); err != nil {
			return err
		}
	}
	return nil
}
