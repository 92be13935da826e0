package main

import (
	"math"
	"math/big"
)

// fit returns float32 coefficients, lowest first, of a polynomial close to f on
// [lo, hi], with errors counted by weight (nil for evenly). It is a least-squares fit
// at Chebyshev nodes, which is nearly minimax. Coefficients are rounded one at a
// time, so that the later ones make up for the rounding.
func fit(f, weight func(float64) float64, lo, hi float64, degree int) []float64 {
	const nodes = 200
	powers, rest := make([][]float64, degree+1), make([]float64, nodes)
	for i := range nodes {
		x, w := (lo+hi)/2+(hi-lo)/2*math.Cos(math.Pi*(float64(i)+0.5)/nodes), 1.0
		if weight != nil {
			w = weight(x)
		}
		rest[i] = w * f(x)
		for d := range powers {
			powers[d] = append(powers[d], w*math.Pow(x, float64(d)))
		}
	}
	// Once a power is orthogonal to all higher ones, projecting on it gives its coefficient.
	basis := make([][]float64, degree+1)
	for d := degree; d >= 0; d-- {
		basis[d] = append(basis[d], powers[d]...)
		for range 2 { // the second round removes the rounding errors of the first
			for _, higher := range basis[d+1:] {
				subtract(basis[d], projection(basis[d], higher), higher)
			}
		}
	}
	coefficients := make([]float64, degree+1)
	for d := range coefficients {
		coefficients[d] = float64(float32(projection(rest, basis[d])))
		subtract(rest, coefficients[d], powers[d])
	}
	return coefficients
}

func projection(v, onto []float64) float64 {
	var dot, norm float64
	for i, x := range onto {
		dot, norm = dot+v[i]*x, norm+x*x
	}
	return dot / norm
}

func subtract(v []float64, factor float64, u []float64) {
	for i, x := range u {
		v[i] -= factor * x
	}
}

// split returns n float32 values whose sum is as close to a decimal number as can be.
func split(decimal string, n int) []float64 {
	rest, _ := new(big.Rat).SetString(decimal)
	parts := make([]float64, n)
	for i := range parts {
		part, _ := rest.Float32()
		parts[i] = float64(part)
		rest.Sub(rest, new(big.Rat).SetFloat64(parts[i]))
	}
	return parts
}
