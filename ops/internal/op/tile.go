package op

import (
	"github.com/onnxsplit/onnxsplit/ir"
)

// A tile is a stretch of an axis whose length may be known only in a run. Tiles can take any loop that has a step
// for each position of the axes that it runs along, and some loops that equal shards cannot.

// Window says how a loop over the positions of a result slides over the first input. Any other operand that the
// loop runs along lies as the result does.
//
// An operator with a Window keeps to this: without Down positions at either end of its input, it gives the same
// result without Up positions at that end, but for those whose window reaches past the new end.
type Window struct {
	Up, Down int

	// Position p reads the input from (p*Down-Before)/Up through (p*Down+After)/Up, both rounded down.
	Before, After int

	// Least is how many positions at either end of the input the results beyond that end may read.
	Least int
}

// Reach returns how many positions before and after a stretch of the input it takes to make so many before and
// after the same stretch of the result.
func (w Window) Reach(margin [2]int) [2]int {
	first, _ := ir.Const(-margin[0]*w.Down - w.Before).FloorDiv(w.Up).Int()
	last, _ := ir.Const((margin[1]-1)*w.Down + w.After).FloorDiv(w.Up).Int()
	return [2]int{max(-first, 0), max(last+1, w.Least-1, 0)}
}

// Sliding returns the loop along an axis of the first input and of all outputs, between which lies a window.
func (c *Inference) Sliding(axis int, w Window) Factor {
	f := c.Along(axis)
	f.Window = &w
	return f
}

// Along returns a loop that only tiles take, along an axis of the first input and the first output.
func (c *Inference) Along(axis int) Factor {
	f := c.Factor(AxisName(axis), c.Out[0].Shape[axis], []int{axis}, axis)
	f.TilesOnly = true
	return f
}

// Tile is what a Part that is one knows of its first result.
type Tile struct {
	Shape      ir.Shape
	Start, End ir.Dim // along the loop's axis of the whole result

	// Sizes returns a list of int64 that a run works out.
	Sizes func(...ir.Dim) *ir.Value
}

// Standardization describes an operator that divides its first input by its deviation, and then applies a
// scale and any bias, which are its next inputs.
type Standardization struct {
	Epsilon float32
	Centres bool // it takes the mean out first

	// ByChannel says that axis 1 has so many Groups, or one for each channel if that is 0. The statistics are
	// of each sample and group, and the parameters of each channel or each group. Otherwise they broadcast.
	ByChannel bool
	Groups    int
}
