package onnxsplit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// role is what a dimension of a decoder's inputs counts.
type role int

const (
	batchSize    role = iota + 1
	newTokens         // of this run
	pastTokens        // in a cache that grows
	allTokens         // both, as a mask has them
	cacheRoom         // of a cache that keeps its size
	sourceTokens      // an encoder's, which cross-attention reads
)

// The names that exporters agree on.
var (
	tokensName   = regexp.MustCompile(`(?i)input_ids|inputs_embeds|^(ids|tokens)$`)
	maskName     = regexp.MustCompile(`(?i)mask|attention_bias`)
	perTokenName = regexp.MustCompile(`(?i)position|token_type`)
	positionName = regexp.MustCompile(`(?i)position_ids|cache_position`)
	sourceName   = regexp.MustCompile(`(?i)encoder|cross`)
	batchName    = regexp.MustCompile(`(?i)batch`)
)

// decoder is a model that takes a sequence some tokens at a time. It knows what the open dimensions of the
// inputs count, and so how they follow from each other where no shape rule says so.
type decoder struct {
	g     *ir.Graph
	state []partition.State

	tokens *ir.Value // the input that has the new ones, or nil if none looks like it
	length ir.Dim    // how many those are

	roles func() map[string]role // by dimension; finding them takes some passes over the graph
}

func newDecoder(g *ir.Graph, state []partition.State) *decoder {
	d := &decoder{g: g, state: state}
	d.roles = sync.OnceValue(d.findRoles)
	candidates := slices.DeleteFunc(d.plainInputs(), func(v *ir.Value) bool {
		return len(v.Type.Shape) == 0 || maskName.MatchString(v.Name) || perTokenName.MatchString(v.Name) || sourceName.MatchString(v.Name)
	})
	if named := slices.IndexFunc(candidates, func(v *ir.Value) bool { return tokensName.MatchString(v.Name) }); named >= 0 {
		candidates = candidates[named : named+1]
	}
	for _, v := range candidates {
		if axis, ok := d.sequenceAxis(v); ok && (d.tokens == nil || d.length.IsConst() && !v.Type.Shape[axis].IsConst()) {
			d.tokens, d.length = v, dimensionOf(v, axis)
		}
	}
	return d
}

// plainInputs returns the required inputs that are no state.
func (d *decoder) plainInputs() []*ir.Value {
	return slices.DeleteFunc(slices.Clone(d.g.Required()), func(v *ir.Value) bool {
		return slices.ContainsFunc(d.state, func(s partition.State) bool { return s.Input == v })
	})
}

// sequenceAxis returns the axis along which an input may hold tokens: its one open axis beside the batch.
func (d *decoder) sequenceAxis(v *ir.Value) (axis int, ok bool) {
	var open []int
	for axis, size := range v.Type.Shape {
		if !size.IsConst() && !batchName.MatchString(size.String()) {
			open = append(open, axis)
		}
	}
	rank, isFloat := len(v.Type.Shape), v.Type.DType.IsFloat()
	switch {
	case len(open) == 2 && open[0] == 0:
		return open[1], true
	case len(open) == 1 && (open[0] > 0 || rank == 1 || rank == 2 && isFloat && len(d.state) > 0):
		return open[0], true
	}
	return min(1, rank-1), len(open) < 2 && len(d.state) > 0
}

// dimensionOf returns a size of an input, with the name that --dim has for it if it is open.
func dimensionOf(v *ir.Value, axis int) ir.Dim {
	if size := v.Type.Shape[axis]; size != ir.Unknown {
		return size
	}
	return ir.Symbol(fmt.Sprintf("%s[%d]", v.Name, axis))
}

// hasCache reports whether some state is as long as the sequence.
func (d *decoder) hasCache() bool {
	return len(d.state) > 0 && slices.ContainsFunc(slices.Collect(maps.Values(d.roles())), func(r role) bool { return r == pastTokens || r == cacheRoom })
}

// findRoles gives none to a dimension that the graph fixes. Otherwise the first that is found holds.
func (d *decoder) findRoles() map[string]role {
	roles := map[string]role{}
	if d.tokens == nil {
		return roles
	}
	fixed := compare.FixedSizes(d.g)
	assign := func(v *ir.Value, roleOf func(axis int) role) {
		for axis := range v.Type.Shape {
			name, open := dimensionOf(v, axis).Name()
			if _, isFixed := fixed[name]; !open || isFixed || roles[name] != 0 {
				continue
			}
			if batchName.MatchString(name) {
				roles[name] = batchSize
			} else if r := roleOf(axis); r != 0 {
				roles[name] = r
			}
		}
	}
	sequence, _ := d.sequenceAxis(d.tokens)
	assign(d.tokens, func(axis int) role {
		if axis == sequence {
			return newTokens
		}
		return batchSize
	})
	facts, _ := ops.Infer(d.g, nil)
	for _, s := range d.state {
		assign(s.Input, func(axis int) role { return stateRole(s, facts, axis) })
	}
	for _, v := range d.plainInputs() {
		assign(v, func(axis int) role { return inputRole(v, axis) })
	}
	return roles
}

// stateRole takes the last open axis of state for its length. If the graph makes the result as long, it is room.
func stateRole(s partition.State, facts *ops.Facts, axis int) role {
	before, after := facts.Of(s.Input).Shape, facts.Of(s.Output).Shape
	keeps := func(axis int) bool { return len(after) == len(before) && after[axis].Same(before[axis]) }
	isOpen := func(axis int) bool {
		return !before[axis].IsConst() && (len(after) != len(before) || !after[axis].IsConst())
	}
	isLast := true
	for later := axis + 1; later < len(before); later++ {
		isLast = isLast && !isOpen(later)
	}
	switch {
	case axis >= len(before) || !isOpen(axis):
		return 0
	case !isLast || axis == 0 && keeps(axis):
		return batchSize
	case sourceName.MatchString(s.Input.Name):
		return sourceTokens
	case keeps(axis):
		return cacheRoom
	}
	return pastTokens
}

func inputRole(v *ir.Value, axis int) role {
	last := len(v.Type.Shape) - 1
	switch isMask := maskName.MatchString(v.Name); {
	case axis == 0 && last > 0:
		return batchSize
	case sourceName.MatchString(v.Name):
		return sourceTokens
	case isMask && axis == last:
		return allTokens
	case isMask && axis == last-1, perTokenName.MatchString(v.Name) && axis == last:
		return newTokens
	}
	return 0
}

// decodingStep is a run of a decoder that --context or --prompt asks for.
type decodingStep struct {
	flag              string
	past, fresh, room int
}

func (s *decodingStep) String() string { return fmt.Sprintf("--%s %d", s.flag, s.past+s.fresh) }

// steps returns the runs that the two flags stand for, or one nil if neither is given.
func (d *decoder) steps(whole, prompt int, note func(string)) (steps []*decodingStep, err error) {
	switch {
	case whole == 0 && prompt == 0:
		return []*decodingStep{nil}, nil
	case whole < 0 || prompt < 0:
		return nil, errors.New("--context and --prompt must be positive")
	case whole > 0 && prompt > whole:
		return nil, fmt.Errorf("--prompt %d is longer than --context %d, which includes it", prompt, whole)
	case d.tokens == nil:
		return nil, errors.New("--context and --prompt are for a model that takes a sequence, and no input has one open length; give --dim, --shape or --inputs")
	}
	if note == nil {
		note = func(string) {}
	}
	room, fresh := max(whole, prompt), 1
	if name, open := d.length.Name(); !open {
		fresh, _ = d.length.Int()
	} else if d.roles()[name] != newTokens {
		fresh = compare.FixedSizes(d.g)[name]
	} else if prompt > 0 {
		steps = append(steps, &decodingStep{"prompt", 0, prompt, room})
	} else if len(d.state) > 0 {
		note("the plan holds for one token a run; give --prompt N for a first run on N tokens")
	}
	switch {
	case prompt > 0 && steps == nil:
		note(fmt.Sprintf("input %q takes no more or fewer than %d at a time, so a prompt takes several runs", d.tokens.Name, fresh))
	case whole == 0:
		return steps, nil
	case len(d.state) == 0: // each run takes the whole sequence again
		fresh = whole
	}
	return append(steps, &decodingStep{"context", max(room-fresh, 0), fresh, room}), nil
}

// oneSample gives a scenario the batch of 1 that a decoder's steps have, unless it has another.
func oneSample(g *ir.Graph, s Scenario) {
	given := newDecoder(g, nil).given(s.Dims, s.Shapes, nil)
	for _, v := range g.Required() {
		for _, size := range v.Type.Shape {
			name, open := size.Name()
			if _, isGiven := given[name]; open && !isGiven && batchName.MatchString(name) {
				s.Dims[name] = 1
			}
		}
	}
}

// size returns the facts of the inputs in a scenario, with the dimensions that were given or follow from
// those, and the ones that were left to choose.
func (d *decoder) size(z *sizing) (dims map[string]int, inputs map[string]ops.Fact, chosen map[string]int, err error) {
	if z.step == nil && (len(d.state) == 0 || z.isEmpty() && z.feed != nil) {
		inputs, chosen, err = compare.Sizes(d.g, z.Dims, z.Shapes, z.feed)
		return z.Dims, inputs, chosen, err
	}
	asked, err := d.asked(z)
	if err != nil {
		return nil, nil, nil, err
	}
	dims, counts := d.complete(z, asked)
	if inputs, chosen, err = compare.Sizes(d.g, dims, z.Shapes, z.feed); err != nil || d.refuses(inputs) {
		// The graph overrules what is usual if it sets a mask's length itself, as to the room of a cache.
		isTotal := func(name string) bool { return d.roles()[name] == allTokens }
		loose := maps.Clone(dims)
		maps.DeleteFunc(loose, func(name string, _ int) bool { return isTotal(name) })
		maps.Copy(loose, asked)
		others, open, failed := compare.Sizes(d.g, loose, z.Shapes, z.feed)
		if failed == nil && z.feed == nil && !d.refuses(others) && !slices.ContainsFunc(slices.Collect(maps.Keys(open)), isTotal) {
			dims, inputs, chosen, err = loose, others, open, nil
		}
	}
	if err != nil {
		return nil, nil, nil, err
	}
	if len(chosen) > 0 {
		leaders := d.leaders(chosen, counts)
		maps.Copy(asked, leaders)
		all, _ := d.complete(z, asked)
		if others, _, failed := compare.Sizes(d.g, all, z.Shapes, z.feed); failed == nil && !d.refuses(others) {
			inputs, chosen = others, leaders
		}
	}
	return dims, inputs, chosen, nil
}

func (d *decoder) refuses(inputs map[string]ops.Fact) bool {
	_, err := ops.Infer(d.g, inputs)
	return err != nil
}

// asked returns the scenario's dimensions with those that its step sets.
func (d *decoder) asked(z *sizing) (map[string]int, error) {
	dims := map[string]int{}
	maps.Copy(dims, z.Dims)
	if z.step == nil {
		return dims, nil
	}
	counts, given := map[role]int{newTokens: z.step.fresh, pastTokens: z.step.past, cacheRoom: z.step.room}, d.given(z.Dims, z.Shapes, nil)
	for _, name := range slices.Sorted(maps.Keys(d.roles())) {
		count, sets := counts[d.roles()[name]]
		if size, ok := given[name]; sets && ok && size != count {
			return nil, fmt.Errorf("that makes %q %d, which is also given as %d", name, count, size)
		} else if sets {
			dims[name] = count
		}
	}
	return dims, nil
}

// given returns the sizes that dims, shapes and a feed give the dimensions, in that order of rank.
func (d *decoder) given(dims map[string]int, shapes map[string][]int, feed Feed) map[string]int {
	sizes := map[string]int{}
	read := func(v *ir.Value, shape []int) {
		for axis := range min(len(shape), len(v.Type.Shape)) {
			if name, open := dimensionOf(v, axis).Name(); open {
				sizes[name] = shape[axis]
			}
		}
	}
	for _, v := range d.g.Required() {
		if t, ok := feed[v.Name].(*tensor.Tensor); ok {
			read(v, t.Shape())
		}
	}
	for _, v := range d.g.Required() {
		read(v, shapes[v.Name])
	}
	maps.Copy(sizes, dims)
	return sizes
}

// complete adds the dimensions that count the same as a given one, or the sum or the difference of two.
// It also returns what each role comes to, where that is known.
func (d *decoder) complete(z *sizing, asked map[string]int) (dims map[string]int, counts map[role]int) {
	dims, counts = maps.Clone(asked), map[role]int{}
	if length, ok := d.length.Int(); ok {
		counts[newTokens] = length
	}
	count := func(sizes map[string]int) {
		for _, name := range slices.Sorted(maps.Keys(sizes)) {
			if _, known := counts[d.roles()[name]]; !known && d.roles()[name] != 0 {
				counts[d.roles()[name]] = sizes[name]
			}
		}
		past, hasPast := counts[pastTokens]
		fresh, hasFresh := counts[newTokens]
		if total, hasTotal := counts[allTokens]; !hasTotal && hasPast && hasFresh {
			counts[allTokens] = past + fresh
		} else if hasTotal && hasFresh && !hasPast && total >= fresh {
			counts[pastTokens] = total - fresh
		}
	}
	if z.step != nil {
		counts[pastTokens], counts[newTokens] = z.step.past, z.step.fresh
	}
	given := d.given(asked, z.Shapes, nil)
	count(given)
	fed := d.given(nil, nil, z.feed)
	maps.DeleteFunc(fed, func(name string, _ int) bool { return d.roles()[name] == allTokens && d.has(pastTokens) })
	if count(fed); z.step != nil && counts[batchSize] == 0 {
		counts[batchSize] = 1
	}
	for name, r := range d.roles() {
		if _, isGiven := given[name]; !isGiven {
			if size, known := counts[r]; known {
				dims[name] = size
			}
		}
	}
	return dims, counts
}

func (d *decoder) has(r role) bool { return slices.Contains(slices.Collect(maps.Values(d.roles())), r) }

// leaders returns those of the chosen dimensions from which complete finds the others.
func (d *decoder) leaders(chosen map[string]int, counts map[role]int) map[string]int {
	_, hasPast := counts[pastTokens]
	for name := range chosen {
		hasPast = hasPast || d.roles()[name] == pastTokens
	}
	leaders, follows := map[string]int{}, map[role]bool{allTokens: hasPast}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		if r := d.roles()[name]; !follows[r] {
			leaders[name], follows[r] = chosen[name], r != 0
		}
	}
	return leaders
}

// checkPositions looks for a position past its table, where the caller gives the positions.
func (d *decoder) checkPositions(ctx context.Context, inputs map[string]ops.Fact, step *decodingStep) error {
	inputs, given := maps.Clone(inputs), false
	for _, v := range d.plainInputs() {
		if shape, sized := inputs[v.Name].Shape.Ints(); sized && positionName.MatchString(v.Name) && v.Type.DType.IsInt() {
			last := slices.Repeat([]int{step.past + step.fresh - 1}, tensor.Count(shape))
			inputs[v.Name], given = ops.Fact{Type: inputs[v.Name].Type, Value: tensor.FromValues(v.Type.DType, last, shape...)}, true
		}
	}
	if !given {
		return nil
	}
	facts, err := ops.Infer(d.g, inputs)
	if err != nil {
		return err
	}
	return lookupsHold(ctx, d.g, facts)
}
