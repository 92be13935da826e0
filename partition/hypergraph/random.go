package hypergraph

// random is a SplitMix64 generator. Every task gets its own before it starts,
// which is what keeps results independent of scheduling.
type random uint64

const golden = 0x9e3779b97f4a7c15

func newRandom(seed uint64) *random {
	r := random(scramble(seed))
	return &r
}

func scramble(x uint64) uint64 {
	x += golden
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (r *random) next() uint64 {
	*r += golden
	return scramble(uint64(*r))
}

func (r *random) below(n int) int { return int(r.next() >> 32 * uint64(n) >> 32) }

// order returns 0 to n-1, shuffled.
func (r *random) order(n int) []int32 {
	s := make([]int32, n)
	for i := range s {
		j := r.below(i + 1)
		s[i] = s[j]
		s[j] = int32(i)
	}
	return s
}
