package partition

import (
	"slices"
)

// treatment is what becomes of a strand.
type treatment int

const (
	dissolved treatment = iota // its nodes are placed one by one, so it is not split
	poured                     // its steps are placed in a row, so it is split where a device is full
	spread                     // its steps are dealt evenly to all the devices
)

// scheme is one way to put a cost model to the placement search.
type scheme struct {
	treatments []treatment // one for each strand

	copies     bool // a shared weight is stored wherever it is read
	packed     bool // large units go wherever there is most room, whatever their order
	lastResort bool // it is taken only if the goal needs it
}

// schemes lists those to try, the ones that split least first. Pouring a strand gives up the cuts
// between its nodes, so it is not always the better.
func (m *costModel) schemes() (schemes []scheme) {
	all := func(t treatment) []treatment { return slices.Repeat([]treatment{t}, len(m.strands)) }
	either := func(test func(*costedStrand) bool, yes, no treatment) []treatment {
		treatments := all(no)
		for i, s := range m.strands {
			if test(s) {
				treatments[i] = yes
			}
		}
		return treatments
	}
	addNew := func(s scheme) {
		if !slices.ContainsFunc(schemes, func(other scheme) bool { return slices.Equal(s.treatments, other.treatments) }) {
			schemes = append(schemes, s)
		}
	}
	usual := all(poured)
	if m.Passes.Only {
		usual = all(spread)
		addNew(scheme{treatments: usual})
	} else {
		addNew(scheme{treatments: all(dissolved)})
		addNew(scheme{treatments: either(m.isLarge, poured, dissolved)})
		addNew(scheme{treatments: usual})
		// Where activations outweigh the weights, every device takes part in each layer.
		outweighs := func(s *costedStrand) bool { return s.live > m.totalStored/m.Devices }
		addNew(scheme{treatments: either(outweighs, spread, poured), lastResort: true})
	}
	if len(m.cuts) == 0 && m.Devices > 1 {
		schemes = append(schemes, scheme{treatments: usual, packed: true, lastResort: true})
	}
	if m.Goal == Throughput {
		schemes = append(schemes, scheme{treatments: usual, copies: true, lastResort: true})
	}
	return schemes
}
