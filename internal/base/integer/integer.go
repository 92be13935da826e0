// Package integer has the arithmetic on sizes that the standard library lacks.
package integer

// CeilDiv returns a/b rounded up, for a >= 0 and b > 0.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// RoundUp returns the least multiple of b that is at least a, for a >= 0 and b > 0.
func RoundUp(a, b int) int { return CeilDiv(a, b) * b }

// GCD returns the greatest common divisor of numbers that are not negative. Zeros have no effect.
func GCD(numbers ...int) int {
	divisor := 0
	for _, n := range numbers {
		for n != 0 {
			divisor, n = n, divisor%n
		}
	}
	return divisor
}
