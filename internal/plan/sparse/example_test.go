package sparse_test

import (
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/models"
)

func ExampleSurvey() {
	m, err := models.Build("pruned")
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range sparse.Survey(m.Graph)[:2] {
		fmt.Printf("%s: %v in blocks of %v\n", s.Source, s.Shape[1:], s.Block)
	}
	// Output:
	// layer0.up.weight: [256 1024] in blocks of [32 32]
	// layer0.down.weight: [1024 256] in blocks of [32 32]
}
