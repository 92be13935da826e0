package compare

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/internal/base/shell"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The domain of the search is every combination of settings, and under each of them the masks, sizes, constants
// and magnitudes, one kind at a time. It is the same for every seed.
const (
	longestMask  = 4       // every mask up to this length is tried
	everySize    = 16      // and every size up to this, which leaves each remainder of the usual strides
	largestSize  = 1 << 16 // the last power of two that sizes pass
	largestFloat = 1 << 16 // the top of the ladder
	usualValue   = 4       // the magnitude that normal values stay under
)

// ladder is the magnitudes and offsets of floats, the gentlest first. Its top is where float16 ends, and
// squares still fit a float32. Last come zeros, as in silence or a state at its start.
var ladder = []generate.Style{
	{Scale: 16}, {Scale: 0x1p-10}, {Scale: 1, Shift: 128}, {Scale: 1, Shift: -128}, {Scale: 256},
	{Scale: 0x1p-20}, {Scale: 1, Shift: 4096}, {Scale: largestFloat}, {Scale: 1, Marks: []float64{0}},
}

// recipe is a point of the domain: it makes operands for a region, or inputs for a whole run.
type recipe struct {
	generate.Style
	seed    uint64
	setting setting
	sizes   map[string]int // the open ones, or nil for those of its Sample

	says    string    // what is special about it, if anything
	without exclusion // the range that leaves it out
}

// exclusion is a range for a dimension or an input, or for all inputs of some kind.
type exclusion struct {
	Range
	name string
	of   inputKind
}

// The usual ways to leave masks and large floats out.
var (
	unpadded    = exclusion{Range: Range{Lo: 1, Hi: 1}, of: masks}
	usualFloats = exclusion{Range: Range{Lo: -usualValue, Hi: usualValue}, of: floats}
)

type inputKind int

const (
	floats inputKind = iota + 1
	masks
	integers
)

func kindOf(name string, t ir.Type) inputKind {
	switch {
	case generate.IsMask(name, t), t.DType == tensor.Bool && t.Shape.Count() != ir.Const(1):
		return masks
	case t.DType.IsInt():
		return integers
	case t.DType == tensor.Bool, t.DType == tensor.String:
		return 0
	}
	return floats
}

// inputKind returns that of an input of the first graph.
func (s *sides) inputKind(v *ir.Value) inputKind {
	if s.misnamed[v.Name] {
		return kindOf("", v.Type)
	}
	return kindOf(v.Name, v.Type)
}

// repeatable reports whether a whole run can follow the recipe. A sweep's rows are repeated otherwise.
func (r recipe) repeatable() bool { return r.Scale != 0 }

func (r recipe) same(other recipe) bool { return fmt.Sprint(r) == fmt.Sprint(other) } // marks may be NaN

// again returns the recipe with another seed for each draw.
func (r recipe) again(draw int) recipe {
	r.seed += uint64(1 + draw)
	return r
}

// onRung returns the recipe with floats of another magnitude or offset.
func (r recipe) onRung(rung generate.Style) recipe {
	r.Scale, r.Shift, r.without = rung.Scale, rung.Shift, usualFloats
	switch {
	case rung.Marks != nil:
		r.Mask, r.Marks, r.says, r.without.Lo = "", rung.Marks, "with "+number(rung.Marks[0])+" throughout", 1.0/usualValue
	case r.Shift != 0:
		r.says = fmt.Sprintf("with floats near %g", r.Shift)
	case r.Scale < 1:
		r.says, r.without.Lo = fmt.Sprintf("with floats as small as %.0e", r.Scale), 1.0/usualValue
	case r.Scale > 1:
		r.says = fmt.Sprintf("with floats as large as %g", r.Scale)
	}
	return r
}

// masked returns the recipe with a mask of zeros and ones. Any marks stand for padding.
func (r recipe) masked(mask string) recipe {
	r.Mask, r.without = mask, unpadded
	switch {
	case !strings.Contains(mask, "1"):
		r.says = "with a row that is all padding"
	case !strings.Contains(mask, "10"):
		r.says = "with left padding"
	case !strings.Contains(mask, "01"):
		r.says = "with right padding"
	case !strings.Contains(strings.Trim(mask, "0"), "0"):
		r.says = "with padding on both sides"
	default:
		r.says = "with padding between tokens"
	}
	if len(r.Marks) > 0 {
		r.says, r.without = fmt.Sprintf("%s by the number %g", r.says, r.Marks[0]), exclusion{}
	}
	if r.LaterRows {
		r.says += " in rows after the first"
	}
	return r
}

// biased returns the recipe with a mask that is added to scores, and has a low number for its zeros.
func (r recipe) biased(mask string, low float64) recipe {
	r.Bias, r.Low, r.without = mask, low, usualFloats
	r.says = fmt.Sprintf("with %.2g among the scores", low)
	return r
}

// allMasks returns those of a length that have some padding, the likeliest first.
func allMasks(length int) (all []string) {
	for bits := 1<<length - 2; bits >= 0; bits-- {
		all = append(all, fmt.Sprintf("%0*b", length, bits))
	}
	edges := func(mask string) int { return strings.Count(mask, "01") + strings.Count(mask, "10") }
	slices.SortStableFunc(all[:len(all)-1], func(x, y string) int { return edges(x) - edges(y) })
	return all
}

// loneMasks returns those with one token, or one position of padding, at an end of a row that is too long for all patterns.
func loneMasks(given map[string]ops.Fact) []string {
	length := 0
	for _, fact := range given {
		if shape, _ := fact.Shape.Ints(); len(shape) > 0 && !fact.DType.IsFloat() {
			length = max(length, shape[len(shape)-1])
		}
	}
	if length <= longestMask {
		return nil
	}
	zeros, ones := strings.Repeat("0", length-1), strings.Repeat("1", length-1)
	return []string{"1" + zeros, zeros + "1", ones + "0", "0" + ones}
}

// setting is values for inputs of one element, which choose branches.
type setting map[string]int

func (s setting) String() string {
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		texts = append(texts, fmt.Sprintf("%s=%d", name, s[name]))
	}
	return strings.Join(texts, ", ")
}

// settings returns the combinations of each flag's values, and of the constants that each single integer is
// compared with. Outside a branch, only one that it is tested to equal counts. If those are too many, it returns each value alone.
func settings(searches []*search) []setting {
	const most = 16
	values := map[string][]int{}
	for _, s := range searches {
		for _, v := range s.switches() {
			if v.Type.DType == tensor.Bool {
				values[v.Name] = []int{0, 1}
			}
			for _, t := range s.thresholds {
				for _, level := range t.Levels {
					if c := int(level); t.Input != nil && t.Input.Name == s.inputName(v) && math.Abs(level) < math.MaxInt32 &&
						(s.region.branches() || t.Node.Is("Equal")) {
						values[v.Name] = append(values[v.Name], c, c+1)
					}
				}
			}
		}
	}
	combined, alone := []setting{{}}, []setting(nil)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		var more []setting
		for _, value := range slices.Compact(slices.Sorted(slices.Values(values[name]))) {
			if r, bounded := searches[0].options.Ranges[name]; bounded && !r.Has(float64(value)) {
				continue
			}
			alone = append(alone, setting{name: value})
			for _, s := range combined[:min(len(combined), most+1)] {
				more = append(more, setting{name: value})
				maps.Copy(more[len(more)-1], s)
			}
		}
		if len(more) > 0 {
			combined = more
		}
	}
	if len(combined) > most || alone == nil {
		return alone
	}
	return combined
}

// switches returns the inputs of the model that may choose what the region does.
func (s *search) switches() []*ir.Value {
	return slices.DeleteFunc(slices.Clone(s.region.operands), func(v *ir.Value) bool {
		return v.Producer() != nil || v.Overridable || v.Type.Shape.Count() != ir.Const(1) || !v.Type.DType.IsInt() && v.Type.DType != tensor.Bool ||
			s.proved && !s.region.branches()
	})
}

// number prints a bound as the model has it: an integer in full, and a fraction as a float32.
func number(x float64) string {
	if x == math.Trunc(x) {
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return strconv.FormatFloat(x, 'g', -1, 32)
}

// leftOut names what lies outside the domain.
func (c *check) leftOut(basis Basis) (texts []string) {
	add := func(applies bool, text string) {
		if applies {
			texts = append(texts, text)
		}
	}
	open := len(c.openSizing(nil).Names()) > 0
	add(len(c.options.Ranges) > 0, "what lies outside --range")
	add(slices.ContainsFunc(c.a.Required(), func(v *ir.Value) bool { return c.sources().unbounded[v] }),
		fmt.Sprintf("floats over %d, -0, and NaN and infinities where no node expects them", largestFloat))
	add(open && basis != Proof, fmt.Sprintf("sizes over %d", largestSize))
	add(open, "sizes at which an output is empty")
	add(len(c.ranks()) > 0, "other ranks of an input that declares none")
	return texts
}

// witness puts a recipe into words, or returns nil if there is nothing special about it.
func (c *check) witness(made recipe) *Witness {
	w := &Witness{Input: made.says}
	var flags []string
	exclude := func(name string, r Range) {
		if !c.options.split { // which takes no ranges
			flags = append(flags, "--range "+shell.Word(fmt.Sprintf("%s=%s:%s", name, number(r.Lo), number(r.Hi))))
		}
	}
	if made.without.name != "" {
		exclude(made.without.name, made.without.Range)
	}
	wanted := c.a.Outputs
	if c.earliest != nil {
		wanted = []*ir.Value{c.earliest.a}
		wanted = append(wanted, c.earliest.region.operands...)
	}
	behind := ir.Needed(wanted, nil)
	for _, v := range c.a.Required() {
		if value, held := made.setting[v.Name]; held && made.says == "" {
			other := float64(value + 1)
			if v.Type.DType == tensor.Bool {
				other = float64(1 - value)
			}
			exclude(v.Name, Range{Lo: other, Hi: other})
		} else if made.without.of != 0 && c.inputKind(v) == made.without.of && behind[v] {
			exclude(v.Name, made.without.Range)
		}
	}
	if len(made.setting) > 0 {
		w.Input = strings.TrimSpace(fmt.Sprintf("%s at %v", w.Input, made.setting))
	}
	if w.LeftOutBy = strings.Join(flags, " "); w.Input == "" {
		return nil
	}
	return w
}

// onlyAtPadding reports whether outputs that failed would pass but for the positions that a mask pads.
func (c *check) onlyAtPadding(feed Feed, want, got []tensor.Value, passes func(got []tensor.Value) bool) bool {
	for _, v := range c.a.Required() {
		mask, ok := feed[v.Name].(*tensor.Tensor)
		if !ok || c.inputKind(v) != masks || mask.Rank() != 2 {
			continue
		}
		mended, kept, keys := slices.Clone(got), tensor.Values[float64](mask), mask.Shape()[1]
		for i := range got {
			a, isTensor := want[i].(*tensor.Tensor)
			b, _ := got[i].(*tensor.Tensor)
			if !isTensor || b == nil || a.DType() != b.DType() || !slices.Equal(a.Shape(), b.Shape()) || a.Len() == 0 ||
				a.Rank() < 2 || a.Shape()[0] != mask.Shape()[0] || a.Shape()[1] > keys {
				continue
			}
			b = b.Clone()
			tokens := a.Shape()[1] // which follow those of a cache
			for at, size := 0, a.Len()/a.Shape()[0]/tokens; at*size < a.Len(); at++ {
				if kept[at/tokens*keys+keys-tokens+at%tokens] == 0 {
					copy(b.Span(at*size, (at+1)*size).Bytes(), a.Span(at*size, (at+1)*size).Bytes())
				}
			}
			mended[i] = b
		}
		if passes(mended) {
			return true
		}
	}
	return false
}
