package blocks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// strip is the bytes of one block of the input or output of a weight.
const strip = 32 * 16 * 4

// weight returns a product with a mask of rows × columns blocks.
func weight(rows, columns int, present func(k, j int) bool) Product {
	p := Product{M: 32, K: 16 * rows, N: 16 * columns, BlockK: 16, BlockN: 16, Mask: make([]bool, rows*columns)}
	for at := range p.Mask {
		p.Mask[at] = present(at/columns, at%columns)
	}
	return p
}

func over(units int) Options { return Options{Units: units, MemoryCycleRatio: DefaultMemoryCycleRatio} }

type load struct{ MultiplyAdds, StoredBytes int64 }

// counted is a layout with what its runs make each unit do.
type counted struct {
	Layout
	Loads []load
}

// checked plans p, and checks from the runs alone that every mul is done once
// and that the traffic is as reported.
func checked(t *testing.T, p Product, o Options) counted {
	t.Helper()
	l, err := Plan(t.Context(), p, o)
	if err != nil {
		t.Fatal(err)
	}
	if p.Kind == SparseOperand {
		p.BlockM = p.M
	}
	mb, kb, nb := integer.CeilDiv(p.M, p.BlockM), integer.CeilDiv(p.K, p.BlockK), integer.CeilDiv(p.N, p.BlockN)
	pending := map[[4]int]bool{}
	for at := range max(1, p.Groups) * mb * kb * nb {
		g, i, k, j := at/(mb*kb*nb), at/(kb*nb)%mb, at/nb%kb, at%nb
		if p.Kind == SparseOperand && p.Mask[(g*kb+k)*nb+j] || p.Kind == SparseResult && p.Mask[(g*mb+i)*nb+j] {
			pending[[4]int{g, i, k, j}] = true
		}
	}
	loads, readers, traffic := make([]load, o.Units), map[[4]int][]int{}, 0
	read := func(block [4]int, unit, elements int) {
		if !slices.Contains(readers[block], unit) {
			traffic += min(1, len(readers[block])) * elements * cmp.Or(p.ElementBytes, 4)
			readers[block] = append(readers[block], unit)
		}
	}
	for _, s := range l.Sums {
		rows, columns := min(p.BlockM, p.M-s.Row*p.BlockM), min(p.BlockN, p.N-s.Column*p.BlockN)
		for _, run := range s.Runs {
			if run.Unit != s.Unit {
				traffic += rows * columns * cmp.Or(p.PartialBytes, 4)
			}
			for _, k := range run.K {
				mul, depth := [4]int{s.Group, s.Row, k, s.Column}, min(p.BlockK, p.K-k*p.BlockK)
				if !pending[mul] {
					t.Fatalf("mul %v is absent or done twice", mul)
				}
				delete(pending, mul)
				read([4]int{s.Group, s.Row, k, -1}, run.Unit, rows*depth)
				read([4]int{s.Group, -1, k, s.Column}, run.Unit, depth*columns)
				loads[run.Unit].MultiplyAdds += int64(rows * depth * columns)
				if p.Kind == SparseOperand {
					loads[run.Unit].StoredBytes += int64(depth * columns * cmp.Or(p.ElementBytes, 4))
				}
			}
		}
	}
	if len(pending) > 0 || l.Traffic != int64(traffic) {
		t.Fatalf("%d muls left; reported traffic %d, counted %d", len(pending), l.Traffic, traffic)
	}
	return counted{l, loads}
}

// wantStoredBalance allows each unit 5% above its share, or one block if that is more.
func wantStoredBalance(t *testing.T, l counted, o Options, block int) {
	t.Helper()
	total := 0.0
	for _, load := range l.Loads {
		total += float64(load.StoredBytes)
	}
	for unit, share := range fractions(o) {
		if got := float64(l.Loads[unit].StoredBytes); got > max(1.051*share*total, share*(total+float64(o.Units*block))) {
			t.Fatalf("unit %d stores %v of %v bytes, for a share of %v", unit, got, total, share)
		}
	}
}

func TestRandomProducts(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range 200 {
		p := Product{
			Kind: Kind(i % 2), Groups: rng.IntN(3), ElementBytes: 2 * rng.IntN(3), PartialBytes: 2 * rng.IntN(3),
			M: 1 + rng.IntN(40), K: 1 + rng.IntN(60), N: 1 + rng.IntN(60),
			BlockM: 4 + rng.IntN(9), BlockK: 3 + rng.IntN(9), BlockN: 3 + rng.IntN(9),
		}
		rows, density := []int{integer.CeilDiv(p.K, p.BlockK), integer.CeilDiv(p.M, p.BlockM)}[p.Kind], rng.IntN(5)
		for range max(1, p.Groups) * rows * integer.CeilDiv(p.N, p.BlockN) {
			p.Mask = append(p.Mask, rng.IntN(4) < density)
		}
		o := Options{Units: 1 + rng.IntN(9), MemoryCycleRatio: float64(rng.IntN(6)) / 5, Threads: 1}
		if i%3 == 0 {
			for range o.Units {
				o.Shares = append(o.Shares, 1+rng.Float64())
			}
		}
		l := checked(t, p, o)
		wantStoredBalance(t, l, o, p.BlockK*p.BlockN*cmp.Or(p.ElementBytes, 4))
		o.Threads = 4
		if !reflect.DeepEqual(l, checked(t, p, o)) {
			t.Fatalf("case %d: four threads give another layout than one", i)
		}
	}
}

func TestHiddenClusters(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 2))
		row, column := rng.Perm(64), rng.Perm(64)
		// Every row has ten blocks, so each cluster fills a unit exactly.
		present := make([][]int, 64)
		for k := range present {
			present[k] = rng.Perm(16)[:10]
		}
		even := weight(64, 64, func(k, j int) bool { return row[k]%4 == column[j]%4 && slices.Contains(present[k], column[j]/4) })
		if l := checked(t, even, over(4)); l.Traffic != 0 {
			t.Errorf("seed %d: %d strips travel between equal clusters, want none", seed, l.Traffic/strip)
		}

		// A cluster that is too large can shed a column's blocks at about a strip each.
		var sizes [4]int64
		uneven := weight(64, 64, func(k, j int) bool {
			if row[k]%4 != column[j]%4 || rng.IntN(10) >= 6 {
				return false
			}
			sizes[row[k]%4]++
			return true
		})
		var excess int64
		for _, size := range sizes {
			excess += max(0, size-(sizes[0]+sizes[1]+sizes[2]+sizes[3])/4)
		}
		l := checked(t, uneven, over(4))
		wantStoredBalance(t, l, over(4), 0)
		if l.Traffic > excess*strip {
			t.Errorf("seed %d: %d strips travel between clusters of %v, want at most %d", seed, l.Traffic/strip, sizes, excess)
		}
	}
}

func TestKnownLayouts(t *testing.T) {
	full := func(int, int) bool { return true }
	for name, c := range map[string]struct {
		p      Product
		strips int64
	}{
		"a lone column is split for balance":  {weight(64, 1, full), 3},
		"a tall mask is cut by rows":          {weight(96, 4, full), 3 * 4},
		"a wide mask is cut by columns":       {weight(4, 96, full), 3 * 4},
		"a full square is cut into quadrants": {weight(48, 48, full), 48 + 48},
		"a column across clusters is split":   {weight(32, 65, func(k, j int) bool { return j == 64 || k%4 == j%4 }), 3},
	} {
		l := checked(t, c.p, over(4))
		wantStoredBalance(t, l, over(4), 0)
		if l.Traffic != c.strips*strip {
			t.Errorf("%s: %d strips travel, want %d", name, l.Traffic/strip, c.strips)
		}
	}
}

func TestHeadsStayWhole(t *testing.T) {
	p := Product{Kind: SparseResult, Groups: 12, M: 256, K: 64, N: 256, BlockM: 16, BlockK: 32, BlockN: 16}
	for at := range 12 * 16 * 16 {
		p.Mask = append(p.Mask, at%16 <= at/16%16)
	}
	if l := checked(t, p, over(4)); l.Traffic != 0 {
		t.Errorf("traffic %d, want none", l.Traffic)
	}
}

// One group has 16 muls on 8 operand blocks, and the other 16 on 32.
func TestMemoryCycleRatio(t *testing.T) {
	p := Product{Kind: SparseResult, Groups: 2, M: 128, K: 8, N: 128, BlockM: 8, BlockK: 8, BlockN: 8}
	for at := range 2 * 256 {
		i, j := at/16%16, at%16
		p.Mask = append(p.Mask, at < 256 && max(i, j) < 4 || at >= 256 && i == j)
	}
	for ratio, want := range map[float64]int64{0: 16, 1: 20} {
		l := checked(t, p, Options{Units: 2, MemoryCycleRatio: ratio})
		if got := max(l.Loads[0].MultiplyAdds, l.Loads[1].MultiplyAdds) / 512; got != want {
			t.Errorf("ratio %v: the busier unit has %d muls, want %d", ratio, got, want)
		}
	}
}

func TestHypergraph(t *testing.T) {
	// A is two blocks of 8 and 4 bytes. C's are 8 bytes each, and B's 16, 8 and 8.
	p := Product{M: 1, K: 3, N: 4, BlockK: 2, BlockN: 2, Mask: []bool{true, false, true, true}}
	g, err := Hypergraph(p, 2, 1)
	if err != nil {
		t.Fatal(err)
	}
	// Each column is a run. The 60 bytes weigh 1024 for each of the 3 muls.
	want := "{[1639 820 410 205] [{8 [0 2]} {8 [0]} {4 [0 1 3]} {8 [1]}]}"
	if got := fmt.Sprint(g); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadInput(t *testing.T) {
	for want, spoil := range map[string]func(*Product, *Options){
		"unknown kind":        func(p *Product, _ *Options) { p.Kind = 2 },
		"[0,32]":              func(p *Product, _ *Options) { p.M = 0 },
		"K=0":                 func(p *Product, _ *Options) { p.BlockK = 0 },
		"-1 groups":           func(p *Product, _ *Options) { p.Groups = -1 },
		"mask has 3 entries":  func(p *Product, _ *Options) { p.Mask = p.Mask[1:] },
		"too large":           func(p *Product, _ *Options) { p.M = math.MaxInt },
		"ratio 1.5":           func(_ *Product, o *Options) { o.MemoryCycleRatio = 1.5 },
		"0 parts":             func(_ *Product, o *Options) { o.Units = 0 },
		"1 shares for 2 part": func(_ *Product, o *Options) { o.Shares = []float64{1} },
	} {
		p, o := weight(2, 2, func(int, int) bool { return true }), over(2)
		spoil(&p, &o)
		if _, err := Plan(t.Context(), p, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func TestCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Plan(ctx, weight(8, 8, func(int, int) bool { return true }), over(2)); !errors.Is(err, context.Canceled) {
		t.Errorf("error %v, want cancellation", err)
	}
}

// BenchmarkPlan lays out weights with a tenth of their blocks present on four
// units. The first three are those of BERT-base in blocks of 32.
func BenchmarkPlan(b *testing.B) {
	for _, shape := range [][2]int{{24, 24}, {96, 24}, {24, 96}, {128, 128}, {344, 128}} {
		b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
			rng := rand.New(rand.NewPCG(1, 1))
			p := weight(shape[0], shape[1], func(int, int) bool { return rng.IntN(10) == 0 })
			for b.Loop() {
				if _, err := Plan(b.Context(), p, over(4)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
