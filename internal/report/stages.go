package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/partition"
)

const (
	chartWidth  = 960
	chartMargin = 44 // on the left, for labels

	drawnFlows  = 800 // more would be a blur
	namedStages = 160 // with more, stages have no tooltips
	lineWidths  = 4
	shades      = 5
)

// stageChart has a lane for each device. A stage stands one step right of the last that it waits for.
type stageChart struct {
	Height, Steps int
	Lanes         []label
	Boxes         paths // by device
	Lines         paths // by width
	Tips          []tip
}

// tip is an area of a drawing with a tooltip, and a text if that fits.
type tip struct {
	X, Y, Width, Height int
	Title, Text         string
}

// steps gives each stage the length of the longest chain that it waits for: of the stages whose
// outputs it reads, and the one before it on its device.
func (p splitPage) steps() []int {
	steps, ready, free := make([]int, len(p.Stages)), map[string]int{}, make([]int, len(p.Devices))
	for i, s := range p.Stages {
		steps[i] = free[s.Device]
		for _, port := range s.Inputs {
			steps[i] = max(steps[i], ready[port.Name])
		}
		free[s.Device] = steps[i] + 1
		for _, port := range s.Outputs {
			ready[port.Name] = steps[i] + 1
		}
	}
	return steps
}

func (p splitPage) StageChart() stageChart {
	steps, lane := p.steps(), max(2, min(34, 512/len(p.Devices)))
	c := stageChart{Height: lane * len(p.Devices), Steps: slices.Max(steps) + 1, Boxes: paths{}, Lines: paths{}}
	const span = chartWidth - chartMargin
	width, height := max(1, min(span*3/5/c.Steps, 150)), lane*2/3
	left := func(stage int) int { return chartMargin + (span-width)*steps[stage]/max(c.Steps-1, 1) }
	middle := func(device int) int { return lane*device + lane/2 }
	for _, d := range labelled(len(p.Devices), lane) {
		c.Lanes = append(c.Lanes, label{chartMargin - 12, middle(d), strconv.Itoa(d)})
	}
	drawn := map[[2]int]bool{}
	for i, s := range p.Stages {
		x, y := left(i), middle(s.Device)-height/2
		if !drawn[[2]int{x, y}] {
			drawn[[2]int{x, y}] = true
			c.Boxes.box(s.Device, x, y, width, height)
		}
		if len(p.Stages) <= namedStages {
			t := tip{x, y, width, height, fmt.Sprintf("%s: device %d, %s", s.File, s.Device, plural(s.Nodes, "node")), ""}
			if height >= 14 && width >= 110 {
				t.Text = fmt.Sprintf("%d · %s", i, plural(s.Nodes, "node"))
			} else if height >= 14 && width >= 20 {
				t.Text = strconv.Itoa(i)
			}
			c.Tips = append(c.Tips, t)
		}
	}
	if len(p.Flows) == 0 || len(p.Flows) > drawnFlows {
		return c
	}
	most := slices.MaxFunc(p.Flows, func(a, b partition.Flow) int { return a.Bytes - b.Bytes }).Bytes
	for _, f := range p.Flows {
		x0, y0, x1, y1 := left(f.From)+width, middle(p.Stages[f.From].Device), left(f.To), middle(p.Stages[f.To].Device)
		turn := x1 - min((x1-x0)/2, width/3) // it keeps to its own lane until the last step
		c.Lines.add(level(f.Bytes, most, lineWidths), "M%d %dH%dC%d %[2]d %[4]d %[5]d %d %[5]d", x0, y0, max(x0, 2*turn-x1), turn, y1, x1)
	}
	return c
}

// labelled picks the devices whose labels have room, with so many pixels to a device.
func labelled(devices, pixels int) (ids []int) {
	every := 1
	for every*pixels < 16 {
		every *= 2
	}
	for id := 0; id < devices; id += every {
		ids = append(ids, id)
	}
	return ids
}

// level grades bytes from 1 to levels.
func level(bytes, most, levels int) int {
	return max(1, int(math.Ceil(float64(levels)*share(bytes, most))))
}

// link is the traffic from one device to another.
type link struct{ From, To, Bytes int }

// trafficChart is a matrix with a row for each sender, and a column for each receiver.
type trafficChart struct {
	Side, Cell int
	Labels     []label
	Cells      paths // by shade
	Busiest    list[link]
}

func (p splitPage) TrafficChart() trafficChart {
	ends := func(f partition.Flow) link { return link{From: p.Stages[f.From].Device, To: p.Stages[f.To].Device} }
	var links []link
	for _, flows := range group(p.Flows, ends) {
		l := ends(flows[0])
		for _, f := range flows {
			l.Bytes += f.Bytes
		}
		links = append(links, l)
	}
	const mostCells = 64 // on a side; beyond that a cell shows the busiest link of several devices
	merged := (len(p.Devices) + mostCells - 1) / mostCells
	cells := (len(p.Devices) + merged - 1) / merged
	c := trafficChart{Cell: min(44, 256/cells), Cells: paths{}, Busiest: largest(links, 8, func(l link) int { return l.Bytes })}
	c.Side = c.Cell * cells
	for _, i := range labelled(cells, c.Cell*2/3) {
		c.Labels = append(c.Labels, label{X: c.Cell*i + c.Cell/2, Text: strconv.Itoa(i * merged)})
	}
	for _, in := range group(links, func(l link) [2]int { return [2]int{l.From / merged, l.To / merged} }) {
		l := slices.MaxFunc(in, func(a, b link) int { return a.Bytes - b.Bytes })
		c.Cells.box(level(l.Bytes, c.Busiest.Items[0].Bytes, shades), l.To/merged*c.Cell, l.From/merged*c.Cell, c.Cell-1, c.Cell-1)
	}
	return c
}
