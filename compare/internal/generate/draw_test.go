package generate

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func drawLarge(s Style) []float64 {
	d := drawer{Style: s, Rand: rand.New(rand.NewPCG(1, 2))}
	return tensor.Values[float64](d.tensor("x", tensor.Float32, []int{2048, 256}))
}

func TestALargeTensorIsNormalAndHasNoTwoRowsAlike(t *testing.T) {
	values, rows := drawLarge(Style{Scale: 2, Shift: 5}), map[string]bool{}
	var sum, squares float64
	for _, x := range values {
		sum, squares = sum+x, squares+(x-5)*(x-5)
	}
	if mean, deviation := sum/float64(len(values)), math.Sqrt(squares/float64(len(values))); math.Abs(mean-5) > 0.05 || math.Abs(deviation-2) > 0.05 {
		t.Errorf("the mean is %v and the deviation %v", mean, deviation)
	}
	for row := range slices.Chunk(values, 256) {
		rows[fmt.Sprint(row[0], row[100], row[200])] = true
	}
	if len(rows) != 2048 {
		t.Errorf("only %d rows differ", len(rows))
	}
}

func TestMarksKeepTheirTurnsInALargeTensor(t *testing.T) {
	marks := []float64{3, -1, 4, 0, 5, 9, 2}
	for i, x := range drawLarge(Style{Scale: 1, Marks: marks}) {
		if x != marks[i%len(marks)] {
			t.Fatalf("element %d is %v", i, x)
		}
	}
}
