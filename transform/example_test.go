package transform_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

func ExampleSplit() {
	model, err := models.Build("recommender")
	if err != nil {
		log.Fatal(err)
	}
	g := transform.Prepare(model)
	facts, err := ops.Infer(g, nil)
	if err != nil {
		log.Fatal(err)
	}
	request := partition.Request{Graph: g, Opset: model.Opset(""), Facts: facts, Sized: facts, Devices: 2}
	result, err := transform.Split(context.Background(), request)
	if err != nil {
		log.Fatal(err)
	}
	shard := result.Shards[0]
	fmt.Println(shard.Name, "is cut from", shard.Weight)
	// Output: items.weight/part0 is cut from items.weight
}
