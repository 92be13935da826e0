package onnxio_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
)

func Example() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "cnn.onnx")
	built, _ := models.Build("cnn")
	if err := onnxio.Save(context.Background(), built, path); err != nil {
		log.Fatal(err)
	}

	m, err := onnxio.Load(path)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	first := m.Graph.Initializers[0]
	fmt.Println(first.Name, first.Weight)
	// Output: stem.weight float32[32 3 3 3]
}
