package models_test

import (
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/models"
)

func Example() {
	m, err := models.Build("transformer")
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range append(m.Graph.Inputs, m.Graph.Outputs...) {
		fmt.Println(v.Name, v.Type)
	}
	// Output:
	// input_ids int64[batch,sequence]
	// attention_mask int64[batch,sequence]
	// logits float32[batch,sequence,2000]
}
