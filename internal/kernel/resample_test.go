package kernel

import "testing"

func TestResample(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for range 60 {
			outer, length, inner := t.pick(0, 1, 5, 32, 77), t.pick(1, 9, 40), t.pick(0, 1, 1, 1, 3, 50)
			taps := make([][]Tap, t.pick(1, 7, 100))
			for i := range taps {
				for range t.IntN(5) {
					taps[i] = append(taps[i], Tap{t.IntN(length), t.Float64()})
				}
			}
			src, dst := random[float32](t, outer*length*inner), guarded[float32](t, outer*len(taps)*inner)
			Resample(many, dst, src, taps, outer, length, inner)
			for at, got := range dst {
				line, want, alone := make([]float32, length), 0.0, make([]float32, 1)
				for i := range line {
					line[i] = src[(at/inner/len(taps)*length+i)*inner+at%inner]
				}
				position := at / inner % len(taps)
				for _, tap := range taps[position] {
					want += tap.Weight * float64(line[tap.At])
				}
				// A tile of a picture must get the bits of the whole.
				if Resample(nil, alone, line, taps[position:position+1], 1, length, 1); !near(got, want, 1e-6) || !identical(got, alone[0]) {
					t.Fatalf("[%d, %d, %d]: element %d is %v, and %v alone; want %v", outer, length, inner, at, got, alone[0], want)
				}
			}
		}
	})
}
