// Package eval runs graphs, and parts of them, for a comparison.
package eval

import (
	"context"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Feed is a value for each input, by name. A graph ignores those that it does not take, so that one
// feed serves several.
type Feed = map[string]tensor.Value

// Runner runs graphs under one context.
type Runner struct {
	Context context.Context
	Threads int // 0 means one for each processor

	Prepare, Reassociate bool // as runtime.Options describes
}

// Pool returns the threads of one run.
func (r Runner) Pool() *parallel.Pool { return parallel.New(r.Threads) }

// Program is a graph that is compiled on its first run.
type Program func(Feed) ([]tensor.Value, error)

// Compile returns g as a program. It keeps its buffers between runs.
func (r Runner) Compile(g *ir.Graph) Program { return r.Watch(g, nil, nil) }

// Run runs g once.
func (r Runner) Run(g *ir.Graph, feed Feed) ([]tensor.Value, error) { return r.Compile(g)(feed) }

// Watch returns g as a program that hands some of its values to observe, as runtime.Options describes.
func (r Runner) Watch(g *ir.Graph, values []*ir.Value, observe func(*ir.Value, tensor.Value) error) Program {
	compile := sync.OnceValues(func() (*runtime.Program, error) {
		return runtime.Compile(g, runtime.Options{Threads: r.Threads, Prepare: r.Prepare, Reassociate: r.Reassociate, Watch: values, Observe: observe})
	})
	return func(feed Feed) ([]tensor.Value, error) {
		program, err := compile()
		if err != nil {
			return nil, err
		}
		return program.Run(r.Context, Taken(g, feed))
	}
}

// Taken returns the part of a feed that g has inputs for.
func Taken(g *ir.Graph, feed Feed) Feed {
	taken := make(Feed, len(g.Inputs))
	for _, v := range g.Inputs {
		if value := feed[v.Name]; value != nil {
			taken[v.Name] = value
		}
	}
	return taken
}

// Cone returns a graph that computes values, from the weights and inputs behind them. Where instead returns
// a value of the new graph, that is read in place of its argument and all behind it. instead may be nil.
func Cone(values []*ir.Value, instead func(*ir.Copier, *ir.Value) *ir.Value) *ir.Graph {
	c := ir.NewCopier("cone")
	c.Missing = func(v *ir.Value) *ir.Value {
		if instead != nil {
			if other := instead(c, v); other != nil {
				return other
			}
		}
		if n := v.Producer(); n != nil {
			c.Node(n)
		}
		return c.Map[v]
	}
	c.To.Outputs = c.Values(values)
	return c.To
}

// Varying returns the values of g that are not a function of its weights alone.
func Varying(g *ir.Graph) map[*ir.Value]bool {
	varies := map[*ir.Value]bool{}
	for _, v := range g.Inputs {
		varies[v] = true
	}
	for _, n := range g.Nodes {
		if ops.Random(n) || slices.ContainsFunc(n.Reads(), func(v *ir.Value) bool { return varies[v] }) {
			for _, v := range n.Outputs() {
				varies[v] = true
			}
		}
	}
	return varies
}
