package ctc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// batch is an Input with its sizes.
type batch struct {
	Input
	classes int
}

// randomBatch draws log probabilities, the more peaked the larger spread is, at full length.
func randomBatch(r *rand.Rand, time, entries, classes int, spread float64) batch {
	b := batch{Input{Time: time, Blank: r.IntN(classes), Lengths: slices.Repeat([]uint32{uint32(time)}, entries)}, classes}
	logits := make([]float64, classes)
	for range time * entries {
		sum := 0.0
		for c := range logits {
			logits[c] = spread * r.NormFloat64()
			sum += math.Exp(logits[c])
		}
		for _, logit := range logits {
			b.LogProbs = append(b.LogProbs, float32(logit-math.Log(sum)))
		}
	}
	return b
}

// roughen shortens entries, and makes some classes impossible at some steps.
func (b batch) roughen(r *rand.Rand) batch {
	for i := range b.Lengths {
		b.Lengths[i] = uint32(r.IntN(b.Time + 1))
	}
	for range r.IntN(len(b.LogProbs)/4 + 1) {
		b.LogProbs[r.IntN(len(b.LogProbs))] = impossible
	}
	return b
}

func (b batch) probability(t, entry, class int) float64 {
	return math.Exp(float64(b.LogProbs[(t*len(b.Lengths)+entry)*b.classes+class]))
}

func (b batch) output(paths int) Output {
	n := len(b.Lengths) * paths
	return Output{paths, make([]float32, n), slices.Repeat([]uint32{99}, n), slices.Repeat([]uint32{99}, n*b.Time)}
}

// decode returns every beam.
func (b batch) decode(t *testing.T, width, threads int, groups ...int) Output {
	t.Helper()
	plan, err := NewPlan(Problem{len(b.Lengths), b.classes, width}, threads, groups)
	out := b.output(width)
	if err == nil {
		err = plan.Decode(t.Context(), parallel.New(threads), b.Input, out)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// enumerate adds up every alignment of an entry by its label, which has a byte for each symbol.
func (b batch) enumerate(entry int) map[string]float64 {
	sums := map[string]float64{}
	var walk func(t, previous int, label string, p float64)
	walk = func(t, previous int, label string, p float64) {
		if t == int(b.Lengths[entry]) {
			sums[label] += p
			return
		}
		for c := range b.classes {
			longer := label
			if c != b.Blank && c != previous {
				longer += string(rune(c))
			}
			walk(t+1, c, longer, p*b.probability(t, entry, c))
		}
	}
	walk(0, b.Blank, "", 1)
	maps.DeleteFunc(sums, func(_ string, p float64) bool { return p == 0 })
	return sums
}

// textbook is prefix beam search with whole labels as keys, in float64.
func (b batch) textbook(entry, width int) map[string]float64 {
	blank, total := map[string]float64{"": 1}, map[string]float64{"": 1}
	for t := range int(b.Lengths[entry]) {
		nextBlank, next := map[string]float64{}, map[string]float64{}
		for label, p := range total {
			for c := range b.classes {
				y, longer := b.probability(t, entry, c), label+string(rune(c))
				switch {
				case c == b.Blank:
					nextBlank[label] = p * y
					next[label] += p * y
				case label != "" && int(label[len(label)-1]) == c:
					next[label] += (p - blank[label]) * y
					next[longer] += blank[label] * y
				default:
					next[longer] += p * y
				}
			}
		}
		ranked := slices.SortedFunc(maps.Keys(next), func(a, b string) int { return cmp.Compare(next[b], next[a]) })
		for _, label := range ranked[min(width, len(ranked)):] {
			delete(next, label)
		}
		blank, total = nextBlank, next
	}
	return total
}

// expect checks that an entry's paths are just the labels of want, in order, and then empty.
func (b batch) expect(t *testing.T, out Output, entry int, want map[string]float64) {
	t.Helper()
	scores := out.LogProbs[entry*out.Paths:][:out.Paths]
	for path, score := range scores {
		at, label := entry*out.Paths+path, ""
		for i, symbol := range out.Labels[at*b.Time:][:b.Time] {
			if i < int(out.Lengths[at]) {
				label += string(rune(symbol))
			} else if symbol != 0 {
				t.Fatalf("path %d is padded with %d", path, symbol)
			}
		}
		exact := math.Log(want[label])
		if len(want) == 0 && (label != "" || score != impossible) ||
			len(want) > 0 && !(math.Abs(float64(score)-exact) <= 2e-6*max(1, -float64(score))) || path > 0 && score > scores[path-1] {
			t.Fatalf("path %d is %q with %v, and should have %v; %d labels are left", path, label, score, exact, len(want))
		}
		delete(want, label)
	}
	if len(want) > 0 {
		t.Fatalf("missing: %v", want)
	}
}

func TestAWideBeamEqualsTheEnumerationOfAllAlignments(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for round := range 300 {
		b := randomBatch(r, r.IntN(7), 1+r.IntN(3), 1+r.IntN(4), 2)
		if round%2 == 1 {
			b = b.roughen(r)
		}
		out := b.decode(t, 1100, 1) // 3 symbols make 1093 labels of up to 6
		for entry := range b.Lengths {
			b.expect(t, out, entry, b.enumerate(entry))
		}
	}
}

// Few classes and a narrow beam make labels drop out and come back while their extensions stay.
func TestANarrowBeamEqualsTheTextbookSearch(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for round := range 300 {
		b, width := randomBatch(r, 10+r.IntN(30), 1, []int{3, 3, 4, 25}[round%4], 1.5), 1+r.IntN(8)
		b.expect(t, b.decode(t, width, 1), 0, b.textbook(0, width))
	}
}

func TestGroupsAndThreadsChangeNoBit(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for round := range 200 {
		b := randomBatch(r, 1+r.IntN(20), 1+r.IntN(5), 2+r.IntN(40), float64(round%3)).roughen(r) // a spread of 0 is all ties
		if round%50 == 1 {
			b = randomBatch(r, 5, 1, 8*rowsPerThread, 1) // enough for threads to share one sort
		}
		width := 1 + r.IntN(12)
		want := b.decode(t, width, 1, 1)
		for _, groups := range [][]int{nil, {1 + r.IntN(50)}, {1 + r.IntN(50), 1 + r.IntN(9), 2}} {
			if threads := 1 + r.IntN(8); !reflect.DeepEqual(b.decode(t, width, threads, groups...), want) {
				t.Fatalf("round %d differs with groups %v on %d threads", round, groups, threads)
			}
		}
	}
}

func TestTiesGoToTheCopyAndThenTheLowerClass(t *testing.T) {
	b := batch{Input{LogProbs: []float32{-1, -1, -1, -1}, Lengths: []uint32{1}, Time: 1, Blank: 2}, 4}
	want := Output{3, []float32{-1, -1, -1}, []uint32{0, 1, 1}, []uint32{0, 0, 1}}
	if got := b.decode(t, 3, 1); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestNaNSpoilsItsOwnEntryOnlyWithinItsLength(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1)} {
		b := randomBatch(rand.New(rand.NewPCG(4, 4)), 2, 2, 3, 1)
		b.Lengths[1] = 1
		want := b.enumerate(1)
		b.LogProbs[6+b.Blank], b.LogProbs[10] = float32(bad), float32(bad)
		out := b.decode(t, 3, 1)
		if !math.IsNaN(float64(out.LogProbs[0])) || out.Lengths[0] != 0 {
			t.Errorf("with %v: %v", bad, out)
		}
		b.expect(t, out, 1, want)
	}
}

func TestDecodeStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	b := randomBatch(rand.New(rand.NewPCG(5, 5)), 3, 1, 3, 1)
	plan, _ := NewPlan(Problem{1, 3, 2}, 1, nil)
	if err := plan.Decode(ctx, nil, b.Input, b.output(1)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkDecode(b *testing.B) {
	for _, p := range []Problem{{1, 32, 16}, {1, 32, 100}, {1, 1024, 16}, {1, 1024, 100}} {
		b.Run(fmt.Sprintf("classes=%d/beam=%d", p.Classes, p.Width), func(b *testing.B) {
			in := randomBatch(rand.New(rand.NewPCG(6, 6)), 500, 1, p.Classes, 2)
			plan, _ := NewPlan(p, 1, nil)
			for out := in.output(1); b.Loop(); {
				if err := plan.Decode(b.Context(), nil, in.Input, out); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
