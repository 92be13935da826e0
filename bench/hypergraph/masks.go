package main

import (
	"math"
	"math/rand/v2"
)

// A family gives the chance that block (i, j) of an n×n mask is present. About
// a tenth are.
type family struct {
	name   string
	chance func(n int, rng *rand.Rand) func(i, j int) float64
}

var families = []family{
	{"random", func(int, *rand.Rand) func(i, j int) float64 {
		return func(int, int) float64 { return 0.1 }
	}},
	{"banded", func(n int, _ *rand.Rand) func(i, j int) float64 {
		return func(i, j int) float64 {
			if max(i-j, j-i) <= n/14 {
				return 0.7
			}
			return 0
		}
	}},
	// Eight clusters, hidden by shuffling, with some noise between them.
	{"clustered", func(n int, rng *rand.Rand) func(i, j int) float64 {
		row, column := rng.Perm(n), rng.Perm(n)
		return func(i, j int) float64 {
			if row[i]%8 == column[j]%8 {
				return 0.7
			}
			return 0.01
		}
	}},
	{"power-law", func(n int, rng *rand.Rand) func(i, j int) float64 {
		row, column := rng.Perm(n), rng.Perm(n)
		pull := func(rank int) float64 { return math.Pow(float64(rank+1)/float64(n), -0.7) }
		return func(i, j int) float64 { return 0.015 * pull(row[i]) * pull(column[j]) }
	}},
}

func (f family) mask(n int, seed uint64) []bool {
	rng := rand.New(rand.NewPCG(seed, uint64(n)))
	chance := f.chance(n, rng)
	mask := make([]bool, n*n)
	for at := range mask {
		mask[at] = rng.Float64() < chance(at/n, at%n)
	}
	return mask
}
