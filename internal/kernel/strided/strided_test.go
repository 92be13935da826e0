package strided

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// offsets lists what a view picks, by its definition.
func offsets(v View) []int {
	picked := []int{v.Offset}
	for axis, d := range v.Dims {
		next := make([]int, 0, len(picked)*d)
		for _, offset := range picked {
			for i := range d {
				next = append(next, offset+i*v.Strides[axis])
			}
		}
		picked = next
	}
	return picked
}

func randomDims(r *rand.Rand, most int) []int {
	for {
		dims := make([]int, r.IntN(5))
		for i := range dims {
			dims[i] = []int{0, 1, 1, 2, 2, 3, 4, 6, 8, 17, 40, 131, 600, 9000}[r.IntN(14)]
		}
		size := 1
		for _, d := range dims {
			size *= max(d, 1) // an empty view still gets an array with room for its other axes
		}
		if size <= most {
			return dims
		}
	}
}

// randomView returns a permuted, padded and stepped view with the given dims, and its array's length.
func randomView(r *rand.Rand, dims []int) (View, int) {
	v, size := View{r.IntN(3), dims, make([]int, len(dims))}, 1
	order := r.Perm(len(dims))
	if r.IntN(2) == 0 {
		slices.Sort(order)
	}
	for _, axis := range slices.Backward(order) {
		step := []int{1, 1, 1, 1, 1, 2, -1}[r.IntN(7)]
		if v.Strides[axis] = step * size; step < 0 {
			v.Offset += max(dims[axis]-1, 0) * size
		}
		size *= dims[axis]*max(step, 1) + r.IntN(4)/3
	}
	return v, size + 3
}

func TestCopy(t *testing.T) {
	pool := parallel.New(3)
	r, noise, transposed := rand.New(rand.NewPCG(1, 1)), rand.NewChaCha8([32]byte{}), 0
	for range 2000 {
		dims, width := randomDims(r, 90000), 1<<r.IntN(5)
		to, dstSize := randomView(r, dims)
		from, srcSize := randomView(r, dims)
		if len(dims) > 0 && r.IntN(8) == 0 {
			from.Strides[r.IntN(len(dims))] = 0
		}
		if _, _, ok := crossing(Merge(to, from)); ok {
			transposed++
		}
		src, got, want := make([]byte, srcSize*width), make([]byte, dstSize*width), make([]byte, dstSize*width)
		_, _ = noise.Read(src)
		sources := offsets(from)
		for i, d := range offsets(to) {
			copy(want[d*width:], src[sources[i]*width:][:width])
		}
		if Copy(pool, width, got, to, src, from); !bytes.Equal(got, want) {
			t.Fatalf("width %d, from %v to %v", width, from, to)
		}
	}
	if transposed < 20 {
		t.Errorf("only %d copies were transpositions", transposed)
	}
}

func TestWalksAgreeWithTheDefinition(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 3000 {
		v, _ := randomView(r, randomDims(r, 500))
		all, merged := offsets(v), Merge(v)
		lo := r.IntN(len(all) + 1)
		hi := lo + r.IntN(len(all)-lo+1)
		var byAt, byRuns, bySpan []int
		for i := lo; i < hi; i++ {
			byAt = append(byAt, v.At(i))
		}
		_, stride := merged[0].Row()
		Runs(merged, lo, hi, func(_, n int, start []int) {
			byRuns = append(byRuns, offsets(View{start[0], []int{n}, []int{stride}})...)
		})
		for block := range merged[0].Span(lo, hi) {
			bySpan = append(bySpan, offsets(block)...)
		}
		for _, got := range [][]int{byAt, byRuns, bySpan} {
			if !slices.Equal(got, all[lo:hi]) {
				t.Fatalf("%d:%d of %v: got %v, want %v", lo, hi, v, got, all[lo:hi])
			}
		}
		dims := append([]int{1}, v.Dims...)
		r.Shuffle(len(dims), func(i, j int) { dims[i], dims[j] = dims[j], dims[i] })
		if reshaped, ok := v.Reshape(dims); ok && !slices.Equal(offsets(reshaped), all) {
			t.Fatalf("%v as %v is %v", v, dims, reshaped)
		}
	}
}

func TestReshapeSplitsAxesButCannotJoinCrossedOnes(t *testing.T) {
	v := Dense([]int{6, 4}).Transpose([]int{1, 0})
	if got, ok := v.Reshape([]int{2, 2, 3, 2}); !ok || !slices.Equal(got.Strides, []int{2, 1, 8, 4}) {
		t.Errorf("got %v, %v", got, ok)
	}
	if got, ok := v.Reshape([]int{24}); ok {
		t.Errorf("got %v", got)
	}
}

func BenchmarkCopy(b *testing.B) {
	for _, c := range []struct {
		name string
		from View
	}{
		{"matrix", Dense([]int{2048, 2048}).Transpose([]int{1, 0})},
		{"keys", Dense([]int{128, 12, 64}).Transpose([]int{1, 2, 0})},
		{"heads", Dense([]int{128, 12, 64}).Transpose([]int{1, 0, 2})},
		{"channels", Dense([]int{3, 224, 224}).Transpose([]int{1, 2, 0})},
		{"pairs", Dense([]int{50000, 4}).Slice(1, 1, 2, 1)},
		{"tiny", Dense([]int{3})},
	} {
		b.Run(fmt.Sprint(c.name, c.from.Dims), func(b *testing.B) {
			dst, src, to := make([]byte, 4*c.from.Count()), bytes.Repeat([]byte{1}, 4*c.from.End()), Dense(c.from.Dims)
			b.SetBytes(int64(len(dst)))
			for b.Loop() {
				Copy(nil, 4, dst, to, src, c.from)
			}
		})
	}
}
