package triton_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/internal/engine/triton"
	"github.com/onnxsplit/onnxsplit/models"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	model, _ := models.Build("cnn")
	out := filepath.Join(dir, "out")
	if _, err := onnxsplit.SplitModel(ctx, model, out, onnxsplit.SplitOptions{Devices: 1}); err != nil {
		log.Fatal(err)
	}

	repository, err := onnxsplit.ExportTriton(ctx, out, filepath.Join(dir, "models"), triton.Options{GPUs: []int{2}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(repository.Ensemble, "runs", repository.Stages[0].Name, "on GPU", *repository.Stages[0].GPU)
	// Output: model runs model-stage-00 on GPU 2
}
