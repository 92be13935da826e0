package report

import (
	"bytes"
	"fmt"
	"math"
)

const chartWidth = 960

// paths gathers SVG path data by a small number that stands for its look, such as a device.
type paths map[int]*bytes.Buffer

func (p paths) add(look int, format string, args ...any) {
	if p[look] == nil {
		p[look] = new(bytes.Buffer)
	}
	fmt.Fprintf(p[look], format, args...)
}

func (p paths) box(look, x, y, width, height int) {
	p.add(look, "M%d %dh%dv%dh-%[3]dz", x, y, width, height)
}

// label is a text in a drawing.
type label struct {
	X, Y int
	Text string
}

// labelled picks the devices whose labels have room, with so many pixels to a device.
func labelled(devices, pixels int) (ids []int) {
	const labelHeight = 16
	every := 1
	for every*pixels < labelHeight {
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
