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
	g := placed.Graph
	m := &Manifest{
		Format: Format, Model: modelFile, Inputs: Ports(g.Required()), Outputs: Ports(g.Outputs), CostedAt: []Port{},
		Rewrites: []Rewrite{}, Declined: []Declined{}, Flows: append([]partition.Flow{}, plan.Flows...),
		Shards: append([]transform.Shard{}, placed.Shards...), Reductions: append([]transform.Reduction{}, placed.Reductions...),
	}
	c := &Contents{Manifest: m, whole: fileOf(source, g)}
	for w := range source.Graph.Weights() {
		m.SourceWeightBytes += w.Size()
	}
	for _, v := range g.Required() {
		m.CostedAt = append(m.CostedAt, NewPort(v.Name, placed.Sized.Declarable(v)))
	}
	for id := range plan.Devices {
		m.Devices = append(m.Devices, Device{ID: id, WeightBytes: plan.Weights[id], PeakBytes: plan.Peaks[id]})
		c.data = append(c.data, &onnxio.DataFile{Name: fmt.Sprintf("device-%d.data", id)})
	}
	if source.IRVersion < ir.SeparateInitializers {
		nameByDevice(g, stages)
	}
	digits := max(2, len(strconv.Itoa(len(stages)-1)))
	for i, s := range stages {
		m.Stages = append(m.Stages, Stage{fmt.Sprintf("stage-%0*d.onnx", digits, i), s.Device, len(s.Nodes), Ports(s.Graph.Required()), Ports(s.Graph.Outputs)})
		c.stages = append(c.stages, fileOf(source, s.Graph))
		data := c.data[s.Device]
		if data.Add(s.Graph); data.Size() > 0 {
			m.Devices[s.Device].Data = data.Name
		}
	}
	m.describe(plan)
	return c
}

// nameByDevice gives each device's copy of a constant a name of its own. Under IR 3 constants are listed
// as inputs, and a name that two devices have would look like a value that passes between them.
func nameByDevice(whole *ir.Graph, stages []transform.Stage) {
	names, home, renamed := whole.ValueNames(), map[string]int{}, map[string]string{}
	for _, s := range stages {
		for _, v := range s.Graph.Initializers {
			if device, held := home[v.Name]; !held {
				home[v.Name] = s.Device
			} else if own := fmt.Sprintf("%s/device%d", v.Name, s.Device); device != s.Device && !slices.Contains(s.Graph.Outputs, v) {
				if renamed[own] == "" {
					renamed[own] = names.Fresh(own)
				}
				v.Name = renamed[own]
			}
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

func (m *Manifest) describe(plan *partition.Plan) {
	for _, split := range plan.Splits {
		if len(split.Shares) < 2 {
			continue
		}
		rewrite := Rewrite{Pass: string(split.Pass)}
		for _, member := range split.Members {
			rewrite.Nodes = append(rewrite.Nodes, CutNode{member.Node.Label(), member.Node.OpName(), member.Factor.Name})
		}
		for _, share := range split.Shares {
			rewrite.Parts = append(rewrite.Parts, Part(share))
		}
		m.Rewrites = append(m.Rewrites, rewrite)
	}
	for _, p := range plan.Sparse {
		summary := p.Summary()
		summary.Placement = p.Layout.Placement(p.Devices)
		m.Sparse = append(m.Sparse, summary)
	}
	for _, d := range plan.Decoders {
		m.Decoders = append(m.Decoders, Decoder{d.Node.Label(), d.Lowered, d.Search})
	}
	for _, d := range plan.Declined {
		m.Declined = append(m.Declined, Declined{string(d.Pass), d.Node.Label(), d.Node.OpName(), d.Reason})
	}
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
