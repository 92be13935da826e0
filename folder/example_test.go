package folder_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/models"
)

func ExampleReadManifest() {
	dir, err := os.MkdirTemp("", "split")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	model, err := models.Build("cnn")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := onnxsplit.SplitModel(context.Background(), model, dir, onnxsplit.SplitOptions{Devices: 2}); err != nil {
		log.Fatal(err)
	}

	manifest, err := folder.ReadManifest(dir)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(manifest.Inputs[0].Signature(), manifest.Check.Verdict)
	for _, device := range manifest.Devices {
		fmt.Println(device.Data)
	}
	// Output:
	// float32[batch,3,32,32] equal
	// device-0.data
	// device-1.data
}
