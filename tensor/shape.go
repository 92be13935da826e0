package tensor

import (
	"fmt"
	"math"
)

// MaxRank is the most dimensions that a tensor may have, as in NumPy.
const MaxRank = 64

// maxCount leaves room to count the bits of the widest type.
const maxCount = math.MaxInt64 / 128

// Count returns the number of elements in a shape that CheckShape accepts.
func Count(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// CheckShape refuses a shape from outside that no tensor can have.
func CheckShape(shape []int) error {
	if len(shape) > MaxRank {
		return fmt.Errorf("rank %d is over the limit of %d", len(shape), MaxRank)
	}
	n := 1
	for _, d := range shape {
		if d < 0 {
			return fmt.Errorf("shape %v has a negative dimension", shape)
		}
		if d > maxCount/n {
			return fmt.Errorf("shape %v has too many elements to count", shape)
		}
		n *= max(d, 1)
	}
	return nil
}
