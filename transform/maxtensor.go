package transform

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
)

// checkTensors refuses a rewritten graph that stores a tensor of more than so many bytes, wherever that lies.
func checkTensors(g *ir.Graph, limit int) error {
	const over = "has %d bytes, which is over --max-tensor"
	for _, v := range g.Initializers {
		if size := v.Weight.Size(); size > limit && v.Overridable {
			return fmt.Errorf("weight %q "+over+", and is also an input of the model; --freeze makes it a constant that can be cut", v.Name, size)
		} else if size > limit {
			return fmt.Errorf("weight %q "+over+", and an output or a node needs all of it", v.Name, size)
		}
	}
	for n := range g.ReachedNodes() {
		for w := range n.Weights() {
			if w.Size() > limit {
				return fmt.Errorf("a weight inside %v "+over+", and no cut reaches it", n, w.Size())
			}
		}
	}
	return nil
}
