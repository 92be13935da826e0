package ctc

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// rowsPerThread is the least number of rows of candidates that repays another thread in each step.
const rowsPerThread = 2048

// key is a candidate's score and position, packed so that the better of two is the smaller, and of
// two equally likely the earlier.
type key uint64

func keyOf(score float32, position int) key {
	return key(descending(math.Float32bits(score+0)))<<32 | key(position) // adding 0 turns -0 into 0
}

// descending maps the bits of floats to integers in the opposite order, and back.
func descending(bits uint32) uint32 { return bits ^ ^uint32(int32(bits)>>31)>>1 }

func (k key) score() float32 { return math.Float32frombits(descending(uint32(k >> 32))) }
func (k key) position() int  { return int(uint32(k)) }

// sorter is the state of a staged sort.
type sorter struct {
	kept  [][][]key // by stage and group
	stage int
	seeds []key

	// bar is a key that no survivor of the last stage is beyond, so that no group need keep one that is.
	bar key

	runUnits func(lo, hi int) // sortGroups, bound once
}

// shortlist collects the best of the candidates that it is offered.
type shortlist struct {
	keys  []key
	width int
	bar   key
}

func (l *shortlist) offer(k key) {
	if k > l.bar {
		return
	}
	l.keys = append(l.keys, k)
	if len(l.keys) == 2*l.width {
		l.trim()
	}
}

// trim keeps a beam's width, and from then on refuses what is worse than all of those.
func (l *shortlist) trim() {
	if len(l.keys) > l.width {
		slices.Sort(l.keys)
		l.keys, l.bar = l.keys[:l.width], l.keys[l.width-1]
	}
}

// sort returns the best possible candidates in order, a beam's width at most. The copies and a
// promising row of extensions set the bar.
func (s *search) sort(promising int) []key {
	seeds := shortlist{s.seeds[:0], s.Width, keyOf(impossible, 0) - 1}
	s.offerCandidates(&seeds, 0, s.Width)
	if promising > 0 {
		s.offerCandidates(&seeds, promising*s.Width, (promising+1)*s.Width)
	}
	seeds.trim()
	s.seeds, s.bar = seeds.keys, seeds.bar
	for i, stage := range s.Sort {
		s.stage = i
		rows := integer.CeilDiv(stage.PerUnit*stage.Size, s.Width)
		s.pool.For(integer.CeilDiv(stage.Groups, stage.PerUnit), integer.CeilDiv(rowsPerThread, rows), s.runUnits)
	}
	chosen := s.kept[len(s.kept)-1][0]
	slices.Sort(chosen)
	return chosen
}

// sortGroups does the current stage's work of the units from lo up to hi.
func (s *search) sortGroups(lo, hi int) {
	stage, kept := s.Sort[s.stage], s.kept[s.stage]
	for group := lo * stage.PerUnit; group < min(hi*stage.PerUnit, stage.Groups); group++ {
		list := shortlist{kept[group][:0], s.Width, s.bar}
		first, end := group*stage.Size, min((group+1)*stage.Size, stage.Candidates)
		if s.stage == 0 {
			s.offerCandidates(&list, first, end)
		} else {
			s.offerSurvivors(&list, first, end)
		}
		list.trim()
		kept[group] = list.keys
	}
}

// offerCandidates offers the candidates at the positions from first up to end. Beams are in order,
// so a row ends at the first that cannot reach the bar: most rows cost one comparison.
func (s *search) offerCandidates(list *shortlist, first, end int) {
	for at := first; at < min(end, len(s.beams)); at++ {
		list.offer(keyOf(s.copies.total[at], at))
	}
	least := list.bar.score()
	for row := max(first/s.Width, 1); row*s.Width < end; row++ {
		symbol, start := s.classOf(row), row*s.Width
		if s.y[symbol] < least { // even after the best beam, which is at 0
			continue
		}
		for i := max(first-start, 0); i < min(end-start, len(s.beams)); i++ {
			b := s.beams[i]
			if keyOf(s.y[symbol]+b.total, start+i) > list.bar {
				break
			}
			// An extension that spells the label of a beam was merged into that beam's copy.
			if same := s.labels.find(b.label, symbol); same == 0 || s.labels[same].beam == noBeam {
				list.offer(keyOf(s.extension(b, symbol), start+i))
			}
		}
	}
}

// offerSurvivors is offerCandidates for a later stage, whose rows are the groups of the one before.
func (s *search) offerSurvivors(list *shortlist, first, end int) {
	for row := first / s.Width; row*s.Width < end; row++ {
		keys, start := s.kept[s.stage-1][row], row*s.Width
		for i := max(first-start, 0); i < min(end-start, len(keys)); i++ {
			list.offer(keys[i])
		}
	}
}
