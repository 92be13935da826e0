package generate

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Start is where a search for sizes begins. Each length is greater than the one before by Apart.
type Start struct{ Batch, Length, Apart int }

// StartOf gives each numbered set of inputs sizes of its own.
func StartOf(sample int) Start {
	return Start{Batch: 1 + sample%3, Length: 3 + (13+20*sample)%29, Apart: sample % 2}
}

// Search chooses the open sizes. It changes them for as long as that gets the graph past the node
// that refuses them.
func (s *Sizing) Search(from Start) (map[string]int, error) {
	sizes := s.Open(from)
	if len(sizes) == 0 {
		return sizes, nil
	}
	best, err := s.newSolver().search(sizes)
	return best.sizes, err
}

// solver tries sizes, within a budget.
type solver struct {
	*Sizing
	attempts int // that are left
}

func (s *Sizing) newSolver() *solver {
	const work, perAttempt = 1 << 21, 1000 // in nodes inferred
	return &solver{s, 1 + work/(len(s.g.Nodes)+perAttempt)}
}

func (s *solver) try(sizes map[string]int) attempt {
	s.attempts--
	return s.Sizing.try(sizes)
}

func (s *solver) search(sizes map[string]int) (attempt, error) {
	open := s.choices(sizes)
	best := s.mend(s.try(sizes), open)
	for further := true; further && best.reached < len(s.g.Nodes); {
		further = false
		for _, sizes := range s.alternatives(best) {
			if s.attempts < 0 {
				break
			}
			if next := s.try(sizes); s.passes(next, best) {
				best, further = s.mend(next, open), true
				break
			}
		}
	}
	if best.err != nil {
		return attempt{}, fmt.Errorf("found no sizes for %s that the model accepts; give --dim, --shape or --inputs (%w)", Quoted(open), best.err)
	}
	return best, nil
}

// passes reports whether an attempt gets further than another, if only within the same node's branches.
func (s *Sizing) passes(next, best attempt) bool {
	return next.reached > best.reached ||
		next.reached == best.reached && ops.HasSubgraph(s.g.Nodes[best.reached]) && s.inferred(next) > s.inferred(best)
}

// At returns the graph's facts at some open sizes, or nil if it refuses those or they are out of bounds.
func (s *Sizing) At(sizes map[string]int) *ops.Facts {
	if at := s.try(sizes); at.err == nil {
		return at.facts
	}
	return nil
}

// Open returns the open sizes as they are at the start.
func (s *Sizing) Open(from Start) map[string]int {
	sizes := map[string]int{}
	for _, name := range s.symbols {
		if _, fixed := s.fixed[name]; !fixed && s.batch[name] {
			sizes[name] = from.Batch
		} else if !fixed {
			sizes[name] = from.Length
			from.Length += from.Apart
		}
	}
	for name := range sizes {
		if s.elements[name] { // even, as a grid of patches that are merged must be
			sizes[name] = 2 * from.Batch
		} else if r, bounded := s.bounds[name]; bounded {
			sizes[name] = int(min(max(float64(sizes[name]), math.Ceil(r.Lo)), r.Hi))
		}
	}
	for name := range sizes {
		if size, ok := s.formula(name, sizes); ok {
			sizes[name] = size
		}
	}
	return sizes
}

// attempt is how far a graph gets at some sizes.
type attempt struct {
	sizes   map[string]int
	facts   *ops.Facts
	reached int   // the first node that refuses its operands or has an empty result
	err     error // of a refusal

	settled []string // the sizes that were changed for the refusing node, without getting past it
}

func (s *Sizing) try(sizes map[string]int) attempt {
	for _, name := range s.symbols {
		size, isOpen := sizes[name]
		if r, bounded := s.bounds[name]; size < 0 || isOpen && bounded && !r.Has(float64(size)) {
			return attempt{sizes: sizes, facts: &ops.Facts{}, err: fmt.Errorf("%q would be %d, outside its range", name, size)}
		}
	}
	facts, err := ops.Infer(s.g, s.Facts(sizes))
	mayBeEmpty := s.asksEmpty()
	reached := slices.IndexFunc(s.g.Nodes, func(n *ir.Node) bool {
		fact := facts.Of(n.Output(0))
		return err != nil && fact.DType == tensor.Undefined && fact.Kind == ir.Tensor && ops.Known(n) ||
			!mayBeEmpty && fact.DType.IsFloat() && len(fact.Shape) > 1 && slices.Contains(fact.Shape, ir.Const(0))
	})
	if reached < 0 && err == nil {
		reached = len(s.g.Nodes)
	}
	return attempt{sizes: sizes, facts: facts, reached: max(reached, 0), err: err}
}

// asksEmpty reports whether a size was given as 0, as that of a cache before a prompt is.
func (s *Sizing) asksEmpty() bool { return slices.Contains(slices.Collect(maps.Values(s.fixed)), 0) }

// alternatives lists sizes to try next: one as a size that the refusing node has, all lengths together,
// then each alone, and last their neighbours.
func (s *Sizing) alternatives(from attempt) (all []map[string]int) {
	const small, maxElements = 1 << 8, 1 << 24
	open := slices.DeleteFunc(s.choices(from.sizes), func(name string) bool { return s.termsOf(name) != nil })
	add := func(size int, names ...string) {
		sizes := from.sizes
		for _, name := range names {
			sizes = s.with(sizes, name, size)
		}
		for _, fact := range s.Facts(sizes) {
			if shape, ok := fact.Shape.Ints(); ok && size > small && (tensor.CheckShape(shape) != nil || tensor.Count(shape) > maxElements) {
				return
			}
		}
		if size > 0 && !maps.Equal(sizes, from.sizes) {
			all = append(all, sizes)
		}
	}
	lengths := slices.DeleteFunc(slices.Clone(open), func(name string) bool { return s.batch[name] })
	batches := slices.DeleteFunc(slices.Clone(open), func(name string) bool { return !s.batch[name] })
	wanted := operandSizes(s.g.Nodes[from.reached], from.facts)
	ladder := []int{8, 12, 16, 24, 32, 48, 64, 96, 128, 224, 256, 384, 512, 1024, 2048, 4096, 16000, 65536}
	if len(lengths) > 1 {
		for _, size := range wanted {
			for _, name := range lengths {
				add(size, name)
			}
		}
	}
	for _, size := range slices.Concat(ladder, wanted) {
		add(size, lengths...)
	}
	for _, size := range slices.Concat([]int{1}, wanted, ladder) {
		add(size, batches...)
		for _, name := range open {
			add(size, name)
		}
	}
	for more := 1; more < 8; more++ { // a video may need 4n+1 frames
		for _, name := range lengths {
			add(from.sizes[name]+more, name)
		}
	}
	return all
}

// operandSizes returns the sizes that a node's operands have or spell out, one of which it may want.
func operandSizes(n *ir.Node, facts *ops.Facts) (sizes []int) {
	const longestShape = 8
	for _, v := range n.Inputs() {
		fact := facts.Of(v)
		dims := slices.Clone(fact.Shape)
		if spelled := ir.Shape(fact.Dims()); len(spelled) <= longestShape {
			dims = append(dims, spelled...)
			for end := range spelled { // rows that were flattened are the product of the leading sizes
				dims = append(dims, spelled[:end+1].Count())
				if others := spelled.With(end, ir.Const(1)).Count(); others != ir.Const(0) { // the size that makes up the count
					dims = append(dims, facts.Of(n.Input(0)).Shape.Count().Div(others))
				}
			}
		}
		for _, d := range dims {
			if size, ok := d.Int(); ok {
				size = max(size, -size)
				sizes = append(sizes, size, size*ir.AttrOr(n, "group", 1)) // a Conv's weight has one group's channels
			}
		}
	}
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return slices.Compact(sizes)
}
