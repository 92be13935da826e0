// Package program is a plan as data: the steps that each device takes, and the buffers between them.
// Every reshard is a step of its own. Nothing here is an ONNX node yet, and package transform lowers the
// steps to those.
//
// It also has the one cost function. Schedule deals the steps to stages, Count gives the bytes that
// those take in ONNX Runtime, and Time their seconds. The search, the manifest and the last count of
// the emitted stages all go through them.
package program

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Host is the device of a step that only slices the model's inputs or joins its outputs.
const Host = -1

// Program is steps in an order in which they can run.
type Program struct {
	Devices int
	Steps   []*Step
	Outputs []*Buffer // those of the model
	State   []State

	// Lockstep says that devices work on the same layer at once. A value that another device waits for
	// then ends its stage, so that it is sent without delay.
	Lockstep bool

	// Frugal says that memory counts for more than waiting, so that even in lockstep nothing is done early.
	Frugal bool

	Reductions []Reduction

	// These are set once it is scheduled. Rounds counts the stages, less those that only follow another on its device.
	Stages []Stage
	Rounds int

	sizes   *Sizes
	buffers int
}

// New returns a program without steps.
func New(sizes *Sizes, devices int) *Program { return &Program{Devices: devices, sizes: sizes} }

// Stage is steps that run on one device without waiting for another.
type Stage struct {
	Device int
	Steps  []*Step
}

// State is an input of the model whose place an output takes in the next run.
type State struct {
	Input, Output *ir.Value
	Pieces        []Piece
}

// Piece is what one device keeps of a state. It lets go of In once it has Out.
type Piece struct {
	Device  int
	In, Out *Buffer
	InPlace bool // they are one buffer
}

// Buffer is a tensor that a device holds: a value of the source, a shard of one, or a partial result.
type Buffer struct {
	*Extent
	Value *ir.Value // that it is all or part of
	Maker *Step     // nil for a weight, and for an input of the model

	// Sharding, if not nil, says that this is the shard of a weight with the number Part.
	Sharding *Sharding
	Part     int

	Whole bool // it is all of Value

	id int
}

// IsWeight reports whether the buffer is stored with its stage.
func (b *Buffer) IsWeight() bool { return b.Maker == nil && b.Value.Weight != nil }

// Kind is what a step does.
type Kind uint8

const (
	// Run is a node of the source, whole. It reads Node.Reads.
	Run Kind = iota

	// Part is one part of a node that is cut. It reads Node.Inputs, and nil stands for one that it omits.
	Part

	// Finish makes a node's results from what its parts made, or from their total.
	Finish

	// ShapeOf does the work of a Shape node on one shard, or on one partial result.
	ShapeOf

	// Exponentiate and Normalize are the second and third rounds of a softmax along a cut axis.
	Exponentiate
	Normalize

	// Summarize reduces the own rows of a tile. For a normalization, Deviate then sums their squared distances
	// from the mean, and Standardize makes the result's tile. Each reads the tile and the totals so far.
	Summarize
	Deviate
	Standardize

	// Slice takes the shard Part of Sharding, and Trim the positions that Tile gives.
	Slice
	Trim

	// Concat lays shards end to end, and Reorder then interleaves their runs.
	Concat
	Reorder

	// Copy hands a piece of state to other devices, which may not read the piece itself.
	Copy

	// Convert changes the element type.
	Convert

	// Fold combines partial results by Combiner.
	Fold
)

// Step is one thing that a device does.
type Step struct {
	Kind    Kind
	Device  int
	In, Out []*Buffer // either may have nil for an omitted one

	Node     *ir.Node  // that it does all or some of; nil for a reshard
	Cut      *Cut      // of Node
	Sharding *Sharding // that a reshard or a ShapeOf is about
	Tile     *Tile     // of a step on one
	Part     int
	Combiner string

	Footprint
	Seconds float64

	// Derivation says that it computes from weights alone, so each stage that needs its result does so itself.
	Derivation bool

	// Flat says that it leaves its result as a matrix, which the host reshapes. The device would have to copy it.
	Flat bool

	// Task is the caller's number for the work in whose course the step is taken.
	Task int

	stage    int
	repeated bool // in each stage that reads it
}

// Cut is a loop of a node that is dealt to devices.
type Cut struct {
	Factor ops.Factor
	Shares []Share
	Steps  int // that the shares add up to

	// Operand is how the first input lies, if the loop runs along it.
	Operand *Sharding
}

// Tile places a step along the axis that tiles cut, in sizes that a run works out.
type Tile struct {
	Axis int

	// Start and End are the positions that a Part makes of the whole result, or that any other step takes of its
	// first operand.
	Start, End ir.Dim

	// Length is that of a Part's first result, or else of the first operand. For statistics, the axis is Outer runs
	// of so many rows of Inner positions, and Start and End count rows too.
	Length, Outer, Inner ir.Dim
}

// Share is a run of a loop's steps on one device.
type Share struct {
	Device int
	Steps  int
}

// NewBuffer returns a buffer that nothing makes yet.
func (p *Program) NewBuffer(v *ir.Value, e *Extent) *Buffer {
	p.buffers++
	return &Buffer{Extent: e, Value: v, id: p.buffers - 1}
}

// NewWhole returns a buffer for all of a value.
func (p *Program) NewWhole(v *ir.Value) *Buffer {
	b := p.NewBuffer(v, p.sizes.Of(v))
	b.Whole = true
	return b
}

// Add appends a step, as the maker of its results.
func (p *Program) Add(s *Step) *Step {
	for _, b := range s.Out {
		if b != nil {
			b.Maker = s
		}
	}
	p.Steps = append(p.Steps, s)
	return s
}

// Prune drops the steps that no output depends on, such as the copies of a replicated node that nothing reads.
func (p *Program) Prune() {
	needed := make([]bool, p.buffers)
	isNeeded := func(b *Buffer) bool { return b != nil && needed[b.id] }
	for _, b := range p.Outputs {
		needed[b.id] = true
	}
	for _, s := range slices.Backward(p.Steps) {
		if slices.ContainsFunc(s.Out, isNeeded) {
			for b := range s.reads {
				needed[b.id] = true
			}
		}
	}
	p.Steps = slices.DeleteFunc(p.Steps, func(s *Step) bool { return !slices.ContainsFunc(s.Out, isNeeded) })
	p.Reductions = slices.DeleteFunc(p.Reductions, func(r Reduction) bool { return !isNeeded(r.first) })
}

func (s *Step) reads(yield func(*Buffer) bool)  { present(s.In, yield) }
func (s *Step) writes(yield func(*Buffer) bool) { present(s.Out, yield) }

func present(buffers []*Buffer, yield func(*Buffer) bool) {
	for _, b := range buffers {
		if b != nil && !yield(b) {
			return
		}
	}
}

// OfGraph returns a program that runs each node of g as it is. place fills in the device of each step.
// The pieces of any state stand for the values of their buffers.
func OfGraph(g *ir.Graph, sizes *Sizes, devices int, place func(*Step), state ...State) *Program {
	p, buffers := New(sizes, devices), make(map[*ir.Value]*Buffer, len(g.Nodes)+len(g.Initializers))
	each := func(values []*ir.Value) []*Buffer {
		list := make([]*Buffer, len(values))
		for i, v := range values {
			if v != nil {
				list[i] = memo.In(buffers, v, p.NewWhole)
			}
		}
		return list
	}
	for _, n := range g.Nodes {
		place(p.Add(&Step{Kind: Run, Node: n, In: each(n.Reads()), Out: each(n.Outputs()), Footprint: sizes.Footprint(n)}))
	}
	p.Outputs = each(g.Outputs)
	for _, s := range state {
		s.Pieces = slices.Clone(s.Pieces)
		for i := range s.Pieces {
			piece := &s.Pieces[i]
			piece.In, piece.Out = memo.In(buffers, piece.In.Value, p.NewWhole), memo.In(buffers, piece.Out.Value, p.NewWhole)
		}
		p.State = append(p.State, s)
	}
	return p
}
