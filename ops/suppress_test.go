package ops_test

import (
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Boxes on a line either coincide or lie apart, so the best of each place is kept.
func TestNonMaxSuppressionKeepsTheBestOfEachPlace(t *testing.T) {
	trials(t, 20, func(r trial) {
		count, most := 1+r.IntN(400), oneOf(r, 0, 3, 10, 1000)
		places, ranks := r.sizes(count, 0, 11), r.Perm(count)
		r.give("boxes", tabulate(tensor.Float32, []int{1, count, 4}, func(i []int) float64 { return float64(2*places[i[1]] + i[2]/2) }))
		r.give("scores", tabulate(tensor.Float32, []int{1, 1, count}, func(i []int) float64 { return float64(-ranks[i[2]]) }))
		r.giveInts("most", most)
		want, taken := array{dtype: tensor.Int64}, map[int]bool{}
		for rank := range count {
			if i := slices.Index(ranks, rank); !taken[places[i]] && len(taken) < most {
				want.values, taken[places[i]] = append(want.values, 0, 0, float64(i)), true
			}
		}
		want.shape = []int{len(taken), 3}
		r.expect(11, "y = NonMaxSuppression(boxes, scores, most)", want)
	})
}
