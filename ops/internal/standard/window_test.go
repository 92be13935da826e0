package standard_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// stencil is a random window with the sizes of an image that it slides over.
type stencil struct{ in, kernel, strides, dilations, begin, end []int }

func drawStencil(r optest.Trial) stencil {
	rank := 1 + r.IntN(3)
	s := stencil{in: r.Sizes(rank, 5, 7), kernel: r.Sizes(rank, 1, 3), strides: r.Sizes(rank, 1, 3), dilations: r.Sizes(rank, 1, 2)}
	for _, k := range s.kernel {
		s.begin, s.end = append(s.begin, r.IntN(k)), append(s.end, r.IntN(k))
	}
	return s
}

func (s stencil) String() string {
	return fmt.Sprintf("kernel_shape=%s, strides=%s, dilations=%s, pads=%s",
		optest.Listed(s.kernel...), optest.Listed(s.strides...), optest.Listed(s.dilations...), optest.Listed(slices.Concat(s.begin, s.end)...))
}

// out counts the windows. With ceil, the last may reach beyond the padding if it starts before it.
func (s stencil) out(ceil bool) []int {
	out := make([]int, len(s.in))
	for i, in := range s.in {
		for start := -s.begin[i]; ; start += s.strides[i] {
			excess := start + (s.kernel[i]-1)*s.dilations[i] + 1 - in - s.end[i]
			if excess > 0 && (!ceil || excess >= s.strides[i]) || ceil && start >= in {
				break
			}
			out[i]++
		}
	}
	return out
}

// reads returns where a tap of a window falls, and whether that is in the image, and in it or its padding.
func (s stencil) reads(window, tap []int) (at []int, inside, padded bool) {
	inside, padded = true, true
	for i, in := range s.in {
		at = append(at, window[i]*s.strides[i]+tap[i]*s.dilations[i]-s.begin[i])
		inside, padded = inside && at[i] >= 0 && at[i] < in, padded && at[i] < in+s.end[i]
	}
	return at, inside, padded
}

func plane(sample, channel int, rest []int) []int { return append([]int{sample, channel}, rest...) }

func TestConvolutions(t *testing.T) {
	optest.Trials(t, 60, func(r optest.Trial) {
		s, n := drawStencil(r), r.Sizes(3, 1, 3)
		groups, in, out := n[0], n[1], n[2]
		convolved := func(dtype tensor.DType, x, w, xZero, wZero, bias optest.Array) optest.Array {
			return optest.Tabulate(dtype, plane(2, groups*out, s.out(false)), func(o []int) float64 {
				return bias.At(o[1]) + optest.SumOver(plane(1, in, s.kernel), func(k []int) float64 {
					at, inside, _ := s.reads(o[2:], k[2:])
					if !inside {
						return 0
					}
					return (x.At(plane(o[0], o[1]/out*in+k[1], at)...) - xZero.At()) * (w.At(plane(o[1], k[1], k[2:])...) - wZero.At(o[1]))
				})
			})
		}
		image, weight, zero := plane(2, groups*in, s.in), plane(groups*out, in, s.kernel), optest.Array{Values: []float64{0}}
		dtype, attributes := optest.OneOf(r, optest.FloatTypes...), fmt.Sprintf("<group=%d, %v>", groups, s)
		x, w := r.Draw("x", dtype, image...), r.Draw("w", dtype, weight...)
		r.Expect(22, "y = Conv"+attributes+"(x, w, b)", convolved(dtype, x, w, zero, zero, r.Draw("b", dtype, groups*out)))

		x, w = r.Draw("x", byteType(r), image...), r.Draw("w", byteType(r), weight...)
		xZero, wZero := r.Draw("xz", x.DType), r.Draw("wz", w.DType, optest.OneOf(r, nil, weight[:1])...)
		r.Expect(10, "y = ConvInteger"+attributes+"(x, w, xz, wz)", convolved(tensor.Int32, x, w, xZero, wZero, zero))
	})
}

// ConvTranspose sends each element back to the taps from which a convolution would have summed it.
func TestConvTranspose(t *testing.T) {
	optest.Trials(t, 40, func(r optest.Trial) {
		s, n, dtype := drawStencil(r), r.Sizes(3, 1, 2), optest.OneOf(r, optest.FloatTypes...)
		groups, in, out, windows := n[0], n[1], n[2], s.out(false)
		x, w, bias := r.Draw("x", dtype, plane(2, groups*in, windows)...), r.Draw("w", dtype, plane(groups*in, out, s.kernel)...), r.Draw("b", dtype, groups*out)
		sums := map[string]float64{}
		for i := range optest.EveryIndex(x.Shape...) {
			for k := range optest.EveryIndex(plane(1, out, s.kernel)...) {
				at, _, _ := s.reads(i[2:], k[2:])
				sums[optest.Listed(plane(i[0], i[1]/in*out+k[1], at)...)] += x.At(i...) * w.At(plane(i[1], k[1], k[2:])...)
			}
		}
		var extra []int
		for i, size := range s.in {
			extra = append(extra, (size+s.begin[i]+s.end[i]-(s.kernel[i]-1)*s.dilations[i]-1)%s.strides[i])
		}
		r.Expect(22, fmt.Sprintf("y = ConvTranspose<group=%d, %v, output_padding=%s>(x, w, b)", groups, s, optest.Listed(extra...)),
			optest.Tabulate(dtype, plane(2, groups*out, s.in), func(i []int) float64 { return sums[optest.Listed(i...)] + bias.At(i[1]) }))
	})
}

func TestPools(t *testing.T) {
	optest.Trials(t, 90, func(r optest.Trial) {
		s, ceil, dtype := drawStencil(r), r.IntN(2), optest.OneOf(r, optest.FloatTypes...)
		x := r.Draw("x", dtype, plane(2, 2, s.in)...)
		position := optest.Tabulate(tensor.Int64, x.Shape, func([]int) float64 { return 0 })
		for i := range position.Values {
			position.Values[i] = float64(i)
		}
		pooled := func(dtype tensor.DType, fold func(values, positions []float64, padded float64) float64) optest.Array {
			return optest.Tabulate(dtype, plane(2, 2, s.out(ceil == 1)), func(o []int) float64 {
				var values, positions []float64
				taps := 0.0
				for k := range optest.EveryIndex(s.kernel...) {
					at, inside, padded := s.reads(o[2:], k)
					if at = plane(o[0], o[1], at); inside {
						values, positions = append(values, x.At(at...)), append(positions, position.At(at...))
					}
					if padded {
						taps++
					}
				}
				return fold(values, positions, taps)
			})
		}
		attributes := fmt.Sprintf("%v, ceil_mode=%d>(x)", s, ceil)
		maxima := pooled(dtype, func(v, _ []float64, _ float64) float64 { return slices.Max(v) })
		r.Expect(22, "y = MaxPool<"+attributes, maxima)
		r.Expect(22, "y, i = MaxPool<"+attributes, maxima, pooled(tensor.Int64, func(v, at []float64, _ float64) float64 { return at[slices.Index(v, slices.Max(v))] }))
		r.Expect(22, "y = AveragePool<"+attributes, pooled(dtype, func(v, _ []float64, _ float64) float64 { return optest.MeanOf(v, optest.Itself) }))
		r.Expect(22, "y = AveragePool<count_include_pad=1, "+attributes, pooled(dtype, func(v, _ []float64, taps float64) float64 { return optest.TotalOf(v, optest.Itself) / taps }))
		r.Expect(22, "y = LpPool<p=1, "+attributes, pooled(dtype, func(v, _ []float64, _ float64) float64 { return optest.TotalOf(v, math.Abs) }))
	})
}

func TestASymbolicLengthIsThatOfAnySize(t *testing.T) {
	r, compared := rand.New(rand.NewPCG(7, 7)), 0
	for range 3000 {
		size := 1 + r.IntN(4)
		window := fmt.Sprintf("kernel_shape=[%d], strides=[%d], dilations=[%d], ", size, 1+r.IntN(4), 1+r.IntN(2)) +
			[]string{fmt.Sprintf("pads=[%d,%d]", r.IntN(3), r.IntN(3)), `auto_pad="VALID"`, `auto_pad="SAME_UPPER"`, `auto_pad="SAME_LOWER"`}[r.IntN(4)]
		node := []string{"Conv<%s>(x, w)", "Conv<%s>(x, w)", "MaxPool<%s>(x)", "MaxPool<%s, ceil_mode=1>(x)"}[r.IntN(4)]
		g := onnxtext.MustParse("g (float[1,1,N] x) => (float[?,?,?] y) { y = "+fmt.Sprintf(node, window)+" }", onnxtext.Weights{"w": onnxtext.Random(0, 1, 1, size)}).Graph
		general, err := ops.Infer(g, nil)
		if err != nil {
			t.Fatal(err)
		}
		for in := 1; in < 20; in++ {
			sized, err := ops.Infer(g, map[string]ops.Fact{"x": {Type: ir.Type{DType: tensor.Float32, Shape: ir.ShapeOf(1, 1, in)}}})
			if err != nil {
				continue // the window does not fit
			}
			length, want := general.Of(g.Outputs[0]).Shape[2], sized.Of(g.Outputs[0]).Shape[2]
			if compared++; length.At(func(string) int { return in }) != want {
				t.Fatalf(node+" over %d: %v is not %v", window, in, length, want)
			}
		}
	}
	if compared < 50_000 {
		t.Errorf("only %d sizes were compared", compared)
	}
}
