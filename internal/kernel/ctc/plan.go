// Package ctc is beam search for connectionist temporal classification: a plan that spreads the
// search over units, which are an IPU's tiles or a CPU's threads, and a decoder that follows it.
//
// At each step every beam is copied, and extended by each class but the blank. An extension that spells
// the label of a copy is merged into it, and the best candidates stay. Of equal ones the earlier wins:
// copies, then extensions by class, then by beam. The arithmetic is float32, relative to the best beam.
//
// The plan follows Graphcore's poplibs. Batch entries get equal shares of the units, and within a share
// each phase takes as many as it can use. From 20 classes on the sort has two stages: the first cuts the
// candidates into floor(sqrt(classes)) groups and keeps a beam's width of each. No grouping changes a result.
package ctc

import (
	"fmt"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

const (
	// workers is how many threads of its own an IPU's tile has.
	workers = 6

	// stagedFrom is the number of classes from which a sort takes two stages.
	stagedFrom = 20

	// maxCandidates keeps a candidate's position within 32 bits.
	maxCandidates = math.MaxInt32
)

// Problem is the size of a search. Time is no part of it, as it is never cut.
type Problem struct {
	Batch   int `json:"batch"`
	Classes int `json:"classes"` // the blank included
	Width   int `json:"beam_width"`
}

// Plan says how many units take part in each phase of a step.
type Plan struct {
	Problem
	Units int `json:"units"`

	// Partitions is how many batch entries are searched at once. The rest is for one entry.
	Partitions int `json:"batch_partitions"`

	// Extend units share the classes that extend a beam, with ExtendWorkers workers each.
	Extend        int `json:"extend_units"`
	ExtendWorkers int `json:"extend_workers"`

	// Beam units share the beams, to copy, merge, select and write them.
	Beam int `json:"beam_units"`

	Sort     []Stage `json:"sort"`
	PerEntry int     `json:"units_per_entry"`
}

// Stage is one round of a sort: it cuts its candidates into groups, and keeps a beam's width of each.
type Stage struct {
	Candidates int `json:"candidates"`
	Groups     int `json:"groups"`
	Size       int `json:"group_size"` // the last group may have fewer
	PerUnit    int `json:"groups_per_unit"`

	// Rank units share a group's candidates, and Reduce units its survivors.
	Rank   int `json:"rank_units"`
	Reduce int `json:"reduce_units"`
}

// NewPlan plans a search on so many units. groups, if not empty, overrides the number of groups in
// each stage of the sort; a last stage of one group is implied.
func NewPlan(p Problem, units int, groups []int) (Plan, error) {
	if err := p.check(units, groups); err != nil {
		return Plan{}, err
	}
	plan := Plan{Problem: p, Units: units, Partitions: max(1, parts(p.Batch, units))}
	share := units / plan.Partitions
	plan.Extend, plan.ExtendWorkers = parts(p.Classes-1, share), min(p.Width, workers-1)
	plan.Beam = parts(p.Width, share)
	plan.PerEntry = max(plan.Extend, plan.Beam)
	if len(groups) == 0 && p.Classes >= stagedFrom {
		groups = []int{int(math.Sqrt(float64(p.Classes)))}
	}
	candidates := p.Width * p.Classes
	for _, wanted := range append(slices.Clone(groups), 1) {
		s := newStage(candidates, min(wanted, candidates), p.Width, share)
		plan.Sort = append(plan.Sort, s)
		plan.PerEntry = max(plan.PerEntry, max(s.Rank, s.Reduce)*integer.CeilDiv(s.Groups, s.PerUnit))
		if s.Groups == 1 {
			break
		}
		candidates = s.Groups * p.Width
	}
	return plan, nil
}

func (p Problem) check(units int, groups []int) error {
	switch {
	case p.Batch < 0 || units < 1:
		return fmt.Errorf("a batch of %d cannot be planned on %d units", p.Batch, units)
	case p.Classes < 1:
		return fmt.Errorf("there are %d classes, and the blank alone needs 1", p.Classes)
	case p.Width < 1:
		return fmt.Errorf("beam_width is %d, and must be at least 1", p.Width)
	case p.Width > maxCandidates/p.Classes:
		return fmt.Errorf("beam_width is %d, and with %d classes can be %d at most", p.Width, p.Classes, maxCandidates/p.Classes)
	case len(groups) > 0 && slices.Min(groups) < 1:
		return fmt.Errorf("the sort groups are %v, and each stage needs at least 1", groups)
	}
	return nil
}

func newStage(candidates, groups, width, units int) Stage {
	s := Stage{Candidates: candidates, Size: max(integer.CeilDiv(candidates, groups), width)}
	s.Groups = integer.CeilDiv(candidates, s.Size)
	each := max(1, units/s.Groups)
	s.PerUnit = integer.CeilDiv(s.Groups, units)
	s.Rank, s.Reduce = integer.CeilDiv(s.Size, max(workers, integer.CeilDiv(s.Size, each))), parts(width, each)
	return s
}

// parts returns the fewest of so many units that take n items with no longer a share than all would.
func parts(n, units int) int { return integer.CeilDiv(n, max(1, integer.CeilDiv(n, units))) }
