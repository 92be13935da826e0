package folder

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// Contents is a split folder that is laid out, but not yet written.
type Contents struct {
	Manifest *Manifest

	whole  *ir.Model
	stages []*ir.Model
	data   []*onnxio.DataFile // by device
}

// Lay lays out the folder for the rewritten graph of a source and its stages. It reads no weight.
func Lay(source *ir.Model, plan *partition.Plan, placed *transform.Placed, stages []transform.Stage) *Contents {
	m := newManifest(source.Graph, plan, placed)
	c := &Contents{Manifest: m, whole: fileOf(source, placed.Graph)}
	for id := range plan.Devices {
		c.data = append(c.data, &onnxio.DataFile{Name: fmt.Sprintf("device-%d.data", id)})
	}
	if source.IRVersion < ir.SeparateInitializers {
		nameByDevice(placed.Graph, stages)
	}
	digits := max(2, len(strconv.Itoa(len(stages)-1)))
	for i, s := range stages {
		m.Stages = append(m.Stages, Stage{
			File:    fmt.Sprintf("stage-%0*d.onnx", digits, i),
			Device:  s.Device,
			Nodes:   len(s.Nodes),
			Inputs:  Ports(s.Graph.Required()),
			Outputs: Ports(s.Graph.Outputs),
		})
		c.stages = append(c.stages, fileOf(source, s.Graph))
		data := c.data[s.Device]
		data.Add(s.Graph)
		if data.Size() > 0 {
			m.Devices[s.Device].Data = data.Name
		}
	}
	return c
}

// nameByDevice gives each device's copy of a constant a name of its own. Under IR 3 constants are listed
// as inputs, and a name that two devices have would look like a value that passes between them.
func nameByDevice(whole *ir.Graph, stages []transform.Stage) {
	names := whole.ValueNames()
	home := map[string]int{} // the device whose copy keeps the name
	renamed := map[string]string{}
	for _, s := range stages {
		for _, v := range s.Graph.Initializers {
			if _, seen := home[v.Name]; !seen {
				home[v.Name] = s.Device
			}
			if home[v.Name] == s.Device || slices.Contains(s.Graph.Outputs, v) {
				continue
			}
			own := fmt.Sprintf("%s/device%d", v.Name, s.Device)
			if renamed[own] == "" {
				renamed[own] = names.Fresh(own)
			}
			v.Name = renamed[own]
		}
	}
}

// fileOf returns a model like source around g, ready to be saved, with only the functions that g calls.
func fileOf(source *ir.Model, g *ir.Graph) *ir.Model {
	g.LowerSparse(source.Opset(""))
	m, called := source.WithGraph(g), g.CalledFunctions()
	m.Functions = slices.DeleteFunc(slices.Clone(source.Functions), func(f *ir.Function) bool { return !slices.Contains(called, f) })
	return m
}

// Write writes the models and the weights into dir, on all processors. The manifest, which waits for
// the verdict, is written by itself. progress is called from one goroutine at a time.
func (c *Contents) Write(ctx context.Context, dir string, progress func(done, total int)) error {
	var turn sync.Mutex
	done, total := 0, 0
	for _, data := range c.data {
		total += data.Size()
	}
	grown := func(bytes int) {
		turn.Lock()
		defer turn.Unlock()
		done += bytes
		progress(done, total)
	}
	progress(0, total)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.GOMAXPROCS(0)) // more than the processors, so that files of unequal size still end together
	start := func(write func() error) { group.Go(func() error { return tensor.Guard(write) }) }
	for id, data := range c.data {
		if c.Manifest.Devices[id].Data != "" {
			start(func() error { return data.Write(ctx, dir, grown) })
		}
	}
	start(func() error { return onnxio.Write(c.whole, filepath.Join(dir, c.Manifest.Model), c.data...) })
	for i, s := range c.Manifest.Stages {
		start(func() error { return onnxio.Write(c.stages[i], filepath.Join(dir, s.File), c.data[s.Device]) })
	}
	return group.Wait()
}
