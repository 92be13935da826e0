package ctc

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

// The rows follow the rules of the planner in Graphcore's poplibs, but for the units per entry of the
// last: that planner counts the first stage of the sort alone, and finds 20.
func TestPlanTable(t *testing.T) {
	for _, row := range []struct {
		problem                  Problem
		units                    int
		partitions, extend, beam int
		stages                   string // groups, per unit, rank, reduce
		perEntry                 int
	}{
		{Problem{1, 5, 4}, 1472, 1, 4, 4, "(1,1,4,4)", 4},
		{Problem{1, 19, 8}, 1472, 1, 18, 8, "(1,1,26,8)", 26},
		{Problem{1, 20, 8}, 1472, 1, 19, 8, "(4,1,7,8)(1,1,6,8)", 32},
		{Problem{8, 29, 16}, 1472, 8, 28, 16, "(5,1,16,16)(1,1,14,16)", 80},
		{Problem{4, 32, 100}, 1472, 4, 31, 100, "(5,1,72,50)(1,1,84,100)", 360},
		{Problem{16, 1024, 10}, 1216, 16, 74, 10, "(32,1,2,2)(1,1,54,10)", 74},
		{Problem{2000, 40, 3}, 1472, 1000, 1, 1, "(6,6,1,1)(1,1,1,1)", 1},
		{Problem{3, 100, 5}, 16, 3, 5, 5, "(10,2,1,1)(1,1,5,5)", 5},
		{Problem{1, 26, 1}, 4, 1, 4, 1, "(5,2,1,1)(1,1,1,1)", 4},
		{Problem{64, 20, 100}, 1472, 64, 19, 20, "(4,1,5,5)(1,1,23,20)", 23},
	} {
		p, err := NewPlan(row.problem, row.units, nil)
		stages := ""
		for _, s := range p.Sort {
			stages += fmt.Sprintf("(%d,%d,%d,%d)", s.Groups, s.PerUnit, s.Rank, s.Reduce)
		}
		if err != nil || p.Partitions != row.partitions || p.Extend != row.extend || p.Beam != row.beam ||
			stages != row.stages || p.PerEntry != row.perEntry {
			t.Errorf("want %v, got %+v (%v)", row, p, err)
		}
	}
}

func TestPlansFitTheirUnitsAndCoverTheCandidates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		problem := Problem{rapid.IntRange(0, 3000).Draw(t, "batch"), rapid.IntRange(1, 2000).Draw(t, "classes"), rapid.IntRange(1, 200).Draw(t, "width")}
		units := rapid.IntRange(1, 1472).Draw(t, "units")
		p, err := NewPlan(problem, units, rapid.SliceOfN(rapid.IntMin(1), 0, 3).Draw(t, "groups"))
		if err != nil || p.Partitions*p.PerEntry > units || p.Sort[len(p.Sort)-1].Groups != 1 {
			t.Fatalf("%+v (%v)", p, err)
		}
		candidates := p.Width * p.Classes
		for _, s := range p.Sort {
			if s.Candidates != candidates || s.Size < p.Width || s.Groups*s.Size < candidates || (s.Groups-1)*s.Size >= candidates {
				t.Fatalf("stage %+v of %+v", s, p)
			}
			candidates = s.Groups * p.Width
		}
	})
}

func TestPlanRefusesWhatCannotBePlanned(t *testing.T) {
	for _, c := range []struct {
		problem Problem
		units   int
		groups  []int
		want    string
	}{
		{Problem{1, 5, 0}, 4, nil, "beam_width is 0"},
		{Problem{1, 5, 1 << 30}, 4, nil, "429496729 at most"},
		{Problem{1, 0, 4}, 4, nil, "0 classes"},
		{Problem{1, 5, 4}, 0, nil, "0 units"},
		{Problem{1, 5, 4}, 4, []int{2, 0}, "sort groups"},
	} {
		if _, err := NewPlan(c.problem, c.units, c.groups); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}
