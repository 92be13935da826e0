package program

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// channelBlock is the most channels that ONNX Runtime puts in a block: a vector of AVX-512.
const channelBlock = 16

// blocker rewrites the steps of a stage as ONNX Runtime does on a CPU, which runs convolutions and pools with
// the channels in blocks. Neighbours that both do so pass the picture on in that form. Elsewhere it is copied
// on the way in and on the way out.
type blocker struct {
	*follower
	out     []*Step
	readers map[*Buffer]int
	blocked map[*Buffer]*Buffer // the copy of a picture
	pending map[*Buffer]bool    // the pictures that there is only that copy of
	grids   map[*Buffer]grid
	vague   map[*Buffer]bool // the values whose rank the runtime may not know at load
}

// grid is the batch, height and width of a picture, as far as ONNX Runtime follows them at load: those that a
// step gave, with the last two halved so often.
type grid struct {
	origin   *Step
	halvings [2]int
}

// inBlocks returns the steps that run in the place of some.
func (f *follower) inBlocks(running []*Step) []*Step {
	if !slices.ContainsFunc(running, func(s *Step) bool { return s.WritesBlocks }) {
		return running
	}
	k := blocker{
		follower: f, readers: map[*Buffer]int{}, blocked: map[*Buffer]*Buffer{}, pending: map[*Buffer]bool{},
		grids: map[*Buffer]grid{}, vague: map[*Buffer]bool{},
	}
	for _, s := range running {
		for b := range s.reads {
			k.readers[b]++
		}
	}
	for _, s := range running {
		k.rewrite(s)
		vague := !keepsRank(s) || slices.ContainsFunc(s.In, func(b *Buffer) bool { return k.vague[b] })
		for b := range s.writes {
			if k.vague[b] = vague; f.of(b).leaves {
				k.plain(b, s.Task)
			}
		}
	}
	return k.out
}

func (k *blocker) rewrite(s *Step) {
	if k.fuses(s) {
		k.absorb(s, s.In[0])
		return
	}
	unlike := func(b *Buffer) bool {
		return k.blocked[b] == nil || b.Maker == nil || k.blocked[b].Maker.Kind == Reorder || !slices.Equal(b.Bytes, s.Out[0].Bytes)
	}
	passesOn := (s.Epilogue || s.Node.Is("Add")) && len(s.In) <= 2 && s.Out[0] != nil && !slices.ContainsFunc(s.In, unlike)
	if passesOn && s.Node.Is("Add") && k.fuseSum(s) {
		return
	}
	own := *s
	own.In = slices.Clone(s.In)
	inBlocks := s.WritesBlocks && (!k.wide || !s.NarrowOnly)
	for i, b := range s.In {
		if passesOn || i == 0 && s.ReadsBlocks && inBlocks {
			own.In[i] = k.copyOf(b, s.Task)
		} else {
			k.plain(b, s.Task)
		}
	}
	if passesOn || inBlocks {
		own.Out = slices.Clone(s.Out)
		own.Out[0], k.pending[s.Out[0]] = k.newCopy(s.Out[0], &own), true
		k.grids[s.Out[0]] = k.gridOf(s, passesOn)
	}
	k.out = append(k.out, &own)
}

// absorb makes a step part of the convolution that x comes from.
func (k *blocker) absorb(s *Step, x *Buffer) {
	y := s.Out[0]
	k.blocked[y], k.pending[y], k.grids[y] = k.blocked[x], true, k.grids[x]
}

// gridOf returns that of a step's result.
func (k *blocker) gridOf(s *Step, passesOn bool) grid {
	g, known := k.grids[s.In[0]]
	if passesOn && k.grids[s.In[len(s.In)-1]] == g {
		return g
	} else if !known || passesOn || !s.ReadsBlocks || s.Halvings == nil {
		return grid{origin: s}
	}
	return grid{g.origin, [2]int{g.halvings[0] + s.Halvings[0], g.halvings[1] + s.Halvings[1]}}
}

// fuseSum has a convolution add a residual to its own result, if ONNX Runtime is sure that their shapes are the same.
func (k *blocker) fuseSum(s *Step) bool {
	if k.grids[s.In[0]] != k.grids[s.In[1]] || k.vague[s.In[0]] || k.vague[s.In[1]] {
		return false
	}
	for i, x := range s.In {
		if k.isBare(x) {
			conv := k.blocked[x].Maker
			conv.In = append(conv.In, k.blocked[s.In[1-i]])
			k.absorb(s, x)
			return true
		}
	}
	return false
}

// isPrivate reports whether x is the result of a convolution, with what was fused into that, and has one reader.
func (k *blocker) isPrivate(x *Buffer) bool {
	return k.pending[x] && k.readers[x] == 1 && ops.Has(k.blocked[x].Maker.Node, ops.Convolution)
}

// isBare reports whether x is private, and no more than a normalization was fused.
func (k *blocker) isBare(x *Buffer) bool {
	return k.isPrivate(x) && (x.Maker.WritesBlocks || x.Maker.Epilogue && len(x.Maker.In) > 1)
}

func keepsRank(s *Step) bool {
	if s.Node == nil {
		return s.Kind == Trim || s.Kind == Slice || s.Kind == Concat
	}
	return ops.Has(s.Node, ops.KeepsRank|ops.Elementwise) || s.Node.Is("Concat")
}

// fuses reports whether a step becomes part of the convolution before it. A normalization can follow only that
// itself, and an activation also a normalization or a sum.
func (k *blocker) fuses(s *Step) bool {
	if !s.Epilogue || len(s.Out) > 1 || s.Out[0] == nil {
		return false
	}
	x, varies := s.In[0], func(b *Buffer) bool { return b != nil && !k.of(b).folded }
	if !k.isPrivate(x) || slices.ContainsFunc(s.In[1:], varies) {
		return false
	}
	return x.Maker.WritesBlocks || len(x.Maker.In) > 1 && len(s.In) == 1
}

func (k *blocker) newCopy(b *Buffer, maker *Step) *Buffer {
	padded := k.sizes.derive(b.Extent, tensor.Float32, func(shape []int) { shape[1] = integer.RoundUp(shape[1], channelBlock) })
	k.blocked[b] = k.newBuffer(b, padded, maker)
	return k.blocked[b]
}

func (k *blocker) copyOf(b *Buffer, task int) *Buffer {
	if k.blocked[b] == nil {
		step := &Step{Kind: Reorder, In: []*Buffer{b}, Task: task}
		step.Out, k.out = []*Buffer{k.newCopy(b, step)}, append(k.out, step)
	}
	return k.blocked[b]
}

func (k *blocker) plain(b *Buffer, task int) {
	if k.pending[b] {
		k.pending[b], k.out = false, append(k.out, &Step{Kind: Reorder, In: []*Buffer{k.blocked[b]}, Out: []*Buffer{b}, Task: task})
	}
}
