package report

import (
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

const (
	shades       = 5
	matrixSide   = 256 // in pixels, at most
	largestCell  = 44
	mostCells    = 64 // on a side; beyond that a cell shows the busiest link of several devices
	busiestLinks = 8
)

// link is the traffic from one device to another.
type link struct{ From, To, Bytes int }

// trafficChart is a matrix with a row for each sender, and a column for each receiver.
type trafficChart struct {
	Side, Cell int
	Labels     []label
	Cells      paths // by shade
	Busiest    list[link]
}

// links adds up the flows between each two devices. The host is none.
func (p splitPage) links() []link {
	ends := func(f folder.Flow) link { return link{From: p.Stages[f.From].Device, To: p.Stages[f.To].Device} }
	var links []link
	for _, flows := range group(p.Flows, ends) {
		l := ends(flows[0])
		if l.From == folder.Host || l.To == folder.Host {
			continue
		}
		for _, f := range flows {
			l.Bytes += f.Bytes
		}
		links = append(links, l)
	}
	return links
}

func (p splitPage) TrafficChart() trafficChart {
	links := p.links()
	merged := integer.CeilDiv(len(p.Devices), mostCells) // devices to a cell
	cells := integer.CeilDiv(len(p.Devices), merged)
	c := trafficChart{Cell: min(largestCell, matrixSide/cells), Cells: paths{}}
	c.Busiest = largest(links, busiestLinks, func(l link) int { return l.Bytes })
	c.Side = c.Cell * cells
	for _, i := range labelled(cells, c.Cell*2/3) {
		c.Labels = append(c.Labels, label{X: c.Cell*i + c.Cell/2, Text: strconv.Itoa(i * merged)})
	}
	for _, in := range group(links, func(l link) [2]int { return [2]int{l.From / merged, l.To / merged} }) {
		l := slices.MaxFunc(in, func(a, b link) int { return a.Bytes - b.Bytes })
		shade := level(l.Bytes, c.Busiest.Items[0].Bytes, shades)
		c.Cells.box(shade, l.To/merged*c.Cell, l.From/merged*c.Cell, c.Cell-1, c.Cell-1)
	}
	return c
}
