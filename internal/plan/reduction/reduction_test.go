package reduction

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

// The figures are those of poplibs' formulas, with the number of partials in the exchange term.
func TestCosts(t *testing.T) {
	for _, row := range []struct{ partials, atDestination, elements, partialBytes, resultBytes, vector, units, destination, balanced int }{
		{4, 8, 8192, 4, 4, 2, 1472, 174, 308},
		{64, 1024, 1024, 4, 4, 2, 1472, 98430, 2044},
		{16, 64, 4096, 2, 2, 4, 1216, 894, 380},
		{3, 1001, 100000, 2, 4, 4, 1472, 2381, 1415},
		{8, 100, 100, 4, 2, 2, 4, 1326, 686},
		{2, 150, 150, 4, 4, 2, 1472, 576, 426},
	} {
		machine := Machine{VectorBytes: row.vector * row.partialBytes, ExchangeBytes: 4, SyncCycles: 126}
		got := machine.Decide(Problem{
			Partials: row.partials, Elements: row.elements, AtDestination: row.atDestination, Units: row.units,
			PartialBytes: row.partialBytes, ResultBytes: row.resultBytes, IsSum: true,
		})
		if got.DestinationCycles != row.destination || got.BalancedCycles != row.balanced ||
			(got.Method == Destination) != (row.destination < row.balanced) {
			t.Errorf("%+v: got %+v", row, got)
		}
	}
}

func TestNeedsStage(t *testing.T) {
	for _, row := range []struct {
		fanIn, holders, units, perOutput int
		want                             bool
	}{
		{76, 1105, 1472, 76, false}, // spread already
		{77, 1105, 1472, 77, true},  // 2*sqrt(1472) is 76.7
		{76, 1104, 1472, 76, true},  // just three quarters hold partials
		{64, 64, 1472, 64, false},
		{65, 65, 1472, 65, true},
	} {
		if got := needsStage(row.fanIn, row.holders, row.units, row.perOutput*10, 10); got != row.want {
			t.Errorf("%+v: got %v", row, got)
		}
	}
}

func TestCutStage(t *testing.T) {
	one := cutStage([]Region{{0, 4, 1000}}, 1472, 4)
	if want := []Interval{{Region{0, 4, 1000}, 62}}; !slices.Equal(one, want) {
		t.Errorf("one region: got %v, want %v", one, want)
	}
	var want []Interval
	for i, groups := range []int{4, 4, 1, 1, 1, 1, 1, 1} {
		want = append(want, Interval{Region{4 * i, 4, 100 * groups}, groups})
	}
	if two := cutStage([]Region{{0, 8, 400}, {8, 24, 100}}, 16, 4); !slices.Equal(two, want) {
		t.Errorf("two regions: got %v, want %v", two, want)
	}
}

func TestAStageCoversEachElementOnceAndShrinksIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var regions []Region
		var depths []int
		for range rapid.IntRange(1, 4).Draw(t, "regions") {
			r := Region{Offset: len(depths), Width: rapid.IntRange(1, 300).Draw(t, "width"), Depth: rapid.IntRange(2, 500).Draw(t, "depth")}
			regions, depths = append(regions, r), append(depths, slices.Repeat([]int{r.Depth}, r.Width)...)
		}
		var covered []int
		for _, v := range cutStage(regions, rapid.IntRange(1, 2000).Draw(t, "units"), rapid.IntRange(1, 16).Draw(t, "grain")) {
			if v.Offset != len(covered) || v.Groups < 1 || 2*v.Groups > v.Depth {
				t.Fatalf("interval %+v after %d elements", v, len(covered))
			}
			covered = append(covered, slices.Repeat([]int{v.Depth}, v.Width)...)
		}
		if !slices.Equal(covered, depths) {
			t.Fatalf("the intervals cover %v, want %v", covered, depths)
		}
	})
}

func ExampleMachine_Decide() {
	tiles := Machine{VectorBytes: 8, ExchangeBytes: 4, SyncCycles: 126}
	plan := tiles.Decide(Problem{Partials: 64, Elements: 1024, AtDestination: 1024, Units: 1472, PartialBytes: 4, ResultBytes: 4, IsSum: true})
	fmt.Println(plan.Method, plan.DestinationCycles, plan.BalancedCycles)
	// Output: balanced 98430 2044
}
