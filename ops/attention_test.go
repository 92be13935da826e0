package ops_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// dialogue is queries that follow a past, as [batch, heads, sequence, size]. Its keys and values
// include that past.
type dialogue struct {
	trial
	q, k, v array
	past    int
}

const headSize = 4

// dialogue gives the operands q, k and v as [batch, sequence, hidden], and the past as pk and pv.
func (r trial) dialogue(heads, keyHeads int) dialogue {
	queries, dtype := 1+r.IntN(4), oneOf(r, floatTypes[0], tensor.Float16)
	d := dialogue{trial: r, past: r.IntN(4)}
	d.q = r.draw("q", dtype, 2, heads, queries, headSize)
	d.k, d.v = r.draw("k", dtype, 2, keyHeads, d.past+queries, headSize), r.draw("v", dtype, 2, keyHeads, d.past+queries, headSize)
	r.give("q", joined(d.q, 0))
	for name, all := range map[string]array{"k": d.k, "v": d.v} {
		r.give(name, joined(all, d.past))
		r.give("p"+name, tabulate(dtype, with(all.shape, []int{2}, d.past), func(i []int) float64 { return all.at(i...) }))
	}
	return d
}

// joined returns the positions of x from first on as [batch, sequence, hidden].
func joined(x array, first int) array {
	return tabulate(x.dtype, []int{x.shape[0], x.shape[2] - first, x.shape[1] * headSize}, func(i []int) float64 {
		return x.at(i[0], i[2]/headSize, first+i[1], i[2]%headSize)
	})
}

// attended is causal attention. adjust changes the score of [sample, head, query, key], and sink
// gives a head one more score.
func (d dialogue) attended(adjust func(score float64, i []int) float64, sink func(head int) float64) array {
	return joined(tabulate(d.q.dtype, d.q.shape, func(i []int) float64 {
		shared, total, sum := i[1]/(d.q.shape[1]/d.k.shape[1]), math.Exp(sink(i[1])), 0.0
		for key := range d.past + i[2] + 1 {
			score := sumOver([]int{headSize}, func(e []int) float64 { return d.q.at(i[0], i[1], i[2], e[0]) * d.k.at(i[0], shared, key, e[0]) })
			weight := math.Exp(adjust(score/math.Sqrt(headSize), with(i, []int{3}, key)))
			total, sum = total+weight, sum+weight*d.v.at(i[0], shared, key, i[3])
		}
		return sum / total
	}), 0)
}

func noSink(int) float64 { return math.Inf(-1) }

func TestAttentionWithSharedKeyHeads(t *testing.T) {
	trials(t, 30, func(r trial) {
		heads := oneOf(r, 2, 6)
		d := r.dialogue(heads, 2)
		total := d.k.shape[2]
		bias := r.draw("bias", d.q.dtype, oneOf(r, 1, 2), oneOf(r, 1, heads), d.q.shape[2], total)
		r.expect(23, fmt.Sprintf("y, nk, nv = Attention<q_num_heads=%d, kv_num_heads=2, is_causal=1>(q, k, v, bias, pk, pv)", heads),
			d.attended(func(score float64, i []int) float64 { return score + bias.at(i...) }, noSink), d.k, d.v)

		window, sinks := 1+r.IntN(8), r.draw("sinks", d.q.dtype, heads)
		r.give("last", array{tensor.Int32, []int{2}, []float64{float64(total - 1), float64(total - 1)}})
		r.give("total", array{tensor.Int32, nil, []float64{float64(total)}})
		const node = "y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=%d, kv_num_heads=2, softcap=2.0, local_window_size=%d>"
		r.expect(23, fmt.Sprintf(node+"(q, k, v, pk, pv, last, total, , , , bias, sinks)", heads, window),
			d.attended(func(score float64, i []int) float64 {
				if i[3] <= d.past+i[2]-window {
					return math.Inf(-1)
				}
				return 2*math.Tanh(score/2) + bias.at(i...)
			}, func(head int) float64 { return sinks.at(head) }), d.k, d.v)
	})
}

func TestAttentionWithPaddingMasks(t *testing.T) {
	trials(t, 30, func(r trial) {
		d := r.dialogue(3, 3)
		total, hidden := d.k.shape[2], 3*headSize
		lengths := r.give("lengths", tabulate(tensor.Int32, []int{2}, func([]int) float64 { return float64(1 + r.IntN(total)) }))
		mask := r.give("mask", tabulate(tensor.Int32, []int{2, total}, func(i []int) float64 { return min(max(lengths.at(i[0])-float64(i[1]), 0), 1) }))
		want := d.attended(func(score float64, i []int) float64 { return score - 3*(1-mask.at(i[0], i[3])) }, noSink)
		attributes, padding := "<num_heads=3, unidirectional=1, mask_filter_value=-3.0>", oneOf(r, "lengths", "mask")
		r.expect(23, "y, nk, nv = com.microsoft.MultiHeadAttention"+attributes+"(q, k, v, , "+padding+", , pk, pv)", want, d.k, d.v)

		// Weights that reverse the input make the same queries, keys and values.
		parts, width := []array{joined(d.q, 0), joined(d.k, d.past), joined(d.v, d.past)}, 3*hidden
		r.give("x", tabulate(d.q.dtype, with(want.shape, []int{2}, width), func(i []int) float64 {
			return parts[(width-1-i[2])/hidden].at(i[0], i[1], (width-1-i[2])%hidden)
		}))
		r.give("w", tabulate(d.q.dtype, []int{width, width}, func(i []int) float64 { return max(1-math.Abs(float64(i[0]+i[1]+1-width)), 0) }))
		stacked := func(length int) array {
			return tabulate(d.q.dtype, []int{2, 2, 3, length, headSize}, func(i []int) float64 { return []array{d.k, d.v}[i[0]].at(i...) })
		}
		r.give("past", stacked(d.past))
		r.expect(23, "y, present = com.microsoft.Attention"+attributes+"(x, w, , "+padding+", past)", want, stacked(total))
	})
}

func TestRotaryEmbedding(t *testing.T) {
	trials(t, 30, func(r trial) {
		dtype, pairs, interleaved := oneOf(r, floatTypes...), 1+r.IntN(2), r.IntN(2)
		x, cos, sin := r.draw("x", dtype, 2, 3, 5, headSize), r.draw("cos", dtype, 9, pairs), r.draw("sin", dtype, 9, pairs)
		places := r.give("places", tabulate(tensor.Int64, []int{2, 5}, func([]int) float64 { return float64(r.IntN(9)) }))
		want := tabulate(dtype, x.shape, func(i []int) float64 {
			for pair := range pairs {
				members, place := [][]int{{pair, pair + pairs}, {2 * pair, 2*pair + 1}}[interleaved], int(places.at(i[0], i[2]))
				turned := complex(x.line(i, 3)[members[0]], x.line(i, 3)[members[1]]) * complex(cos.at(place, pair), sin.at(place, pair))
				switch i[3] {
				case members[0]:
					return real(turned)
				case members[1]:
					return imag(turned)
				}
			}
			return x.at(i...)
		})
		attributes := fmt.Sprintf("<num_heads=3, rotary_embedding_dim=%d, interleaved=%d>", 2*pairs, interleaved)
		r.expect(23, "y = RotaryEmbedding"+attributes+"(x, cos, sin, places)", want)
		r.give("x", joined(x, 0))
		r.expect(23, "y = com.microsoft.RotaryEmbedding"+attributes+"(x, places, cos, sin)", joined(want, 0))
	})
}
