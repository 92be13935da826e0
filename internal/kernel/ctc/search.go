package ctc

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
)

var impossible = float32(math.Inf(-1))

// beam is a label with the log probabilities of its alignments so far: those that end in a blank,
// those that end in its last symbol, and all.
type beam struct {
	label                int
	blank, symbol, total float32
}

// search is the state of one batch entry.
//
// The Loop that lower-ctc writes does the same float32 operations in the same order, so that the
// two agree to the bit on one runtime. A change to the arithmetic here needs its twin there.
type search struct {
	Plan
	blank int
	pool  *parallel.Pool

	// beams are the possible ones, best first. They are relative to offset, which keeps the best at 0:
	// otherwise a long entry would round away the differences that rank them.
	beams  []beam
	offset float32
	labels trie

	y      []float32 // of this step
	copies struct{ blank, symbol, total []float32 }
	sorter

	next    []beam
	scratch []float32
}

func newSearch(p Plan, blank int, pool *parallel.Pool) *search {
	s := &search{Plan: p, blank: blank, pool: pool}
	for _, stage := range p.Sort {
		s.kept = append(s.kept, make([][]key, stage.Groups))
	}
	s.runUnits = s.sortGroups
	return s
}

func (s *search) reset() {
	s.labels = append(s.labels[:0], label{symbol: int32(s.blank)})
	s.beams, s.offset = append(s.beams[:0], beam{symbol: impossible}), 0
}

// step takes the beams one step on. It reports false if y has NaN or +Inf.
func (s *search) step(y []float32) bool {
	likeliest, best := s.blank, impossible
	for class, p := range y {
		if p <= best {
			continue
		}
		if !(p <= math.MaxFloat32) { // NaN too
			return false
		}
		if class != s.blank {
			likeliest, best = class, p
		}
	}
	s.y = y
	s.copyBeams()
	s.advance(s.sort(s.rowOf(likeliest)))
	return true
}

// copyBeams works out what becomes of each beam if its label stays. Where its parent is a beam too,
// that one's extension is the same label, and is merged in.
func (s *search) copyBeams() {
	c, n := &s.copies, len(s.beams)
	for _, list := range []*[]float32{&c.blank, &c.symbol, &c.total, &s.scratch} {
		*list = slices.Grow((*list)[:0], n)[:n]
	}
	merged := c.total
	for i, b := range s.beams {
		l := s.labels[b.label]
		c.blank[i], c.symbol[i], merged[i] = b.total+s.y[s.blank], b.symbol+s.y[l.symbol], impossible
		if parent := s.labels[l.parent].beam; b.label != 0 && parent != noBeam {
			merged[i] = s.extension(s.beams[parent], l.symbol)
		}
	}
	s.logAdd(c.symbol, c.symbol, merged)
	s.logAdd(c.total, c.blank, c.symbol)
}

// extension returns the log probability of b followed by a symbol. A repeat needs a blank between.
func (s *search) extension(b beam, symbol int32) float32 {
	if s.labels[b.label].symbol == symbol {
		return s.y[symbol] + b.blank
	}
	return s.y[symbol] + b.total
}

// logAdd sets dst, which may be a or b, to log(exp(a) + exp(b)).
func (s *search) logAdd(dst, a, b []float32) {
	gap := s.scratch
	for i := range dst {
		high, low := max(a[i], b[i]), min(a[i], b[i])
		dst[i], gap[i] = high, low-max(high, -math.MaxFloat32) // not -Inf less -Inf
	}
	kernel.Exp(gap, gap)
	for i := range gap {
		gap[i]++
	}
	kernel.Log(gap, gap)
	for i := range dst {
		dst[i] += gap[i]
	}
}

// advance makes beams of the chosen candidates.
func (s *search) advance(chosen []key) {
	for _, b := range s.beams {
		s.labels[b.label].beam = noBeam
	}
	s.next = s.next[:0]
	for i, k := range chosen {
		row, from := k.position()/s.Width, k.position()%s.Width
		shift := chosen[0].score()
		b := beam{label: s.beams[from].label, total: k.score() - shift}
		if b.total == impossible {
			break
		}
		if row == 0 {
			b.blank, b.symbol = s.copies.blank[from]-shift, s.copies.symbol[from]-shift
		} else {
			b.label, b.blank, b.symbol = s.labels.extend(b.label, s.classOf(row)), impossible, b.total
		}
		s.labels[b.label].beam = int32(i)
		s.next = append(s.next, b)
	}
	if len(chosen) > 0 {
		s.offset += chosen[0].score()
	}
	s.beams, s.next = s.next, s.beams
}

// The candidates of a step form a table with a column for each beam. Row 0 has the copies, and the
// others the extensions by each class but the blank.

func (s *search) rowOf(class int) int {
	switch {
	case class == s.blank:
		return 0
	case class < s.blank:
		return class + 1
	}
	return class
}

func (s *search) classOf(row int) int32 {
	if row <= s.blank {
		return int32(row - 1)
	}
	return int32(row)
}
