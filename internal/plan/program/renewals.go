package program

// A stage holds its inputs until it ends. One that renewed all of a device's state would hold that twice, unless
// it does so in place. So the device renews it in a few stages, one after another.
const (
	renewalStages = 4

	// leastRenewal is the state that is worth the session of another stage, and slightRenewal its least share of
	// the device's weights.
	leastRenewal, slightRenewal = 16 * SessionBytes, 32
)

// renewals are the steps that make the successors of state.
type renewals struct {
	bytes map[*Step]int
	most  []int // by device, that one stage is to renew
}

func (p *Program) newRenewals() renewals {
	r := renewals{map[*Step]int{}, make([]int, p.Devices)}
	for _, s := range p.State {
		for _, piece := range s.Pieces {
			if !piece.InPlace && piece.Out.Maker != nil {
				r.bytes[piece.Out.Maker] += piece.In.Most
				r.most[piece.Device] += piece.In.Most
			}
		}
	}
	if len(r.bytes) == 0 {
		return r
	}
	weights := make([]int, p.Devices)
	for _, s := range p.Steps {
		for b := range s.reads {
			if b.IsWeight() && s.Device != Host {
				weights[s.Device] += b.Most
			}
		}
	}
	for device, all := range r.most {
		r.most[device] = max(all/renewalStages, leastRenewal, weights[device]/slightRenewal)
	}
	return r
}

// divide returns the stages of some steps of one device. of has the bundle of the step at each position of the program.
func (r renewals) divide(steps []*Step, of []*bundle) (stages [][]*Step) {
	if len(r.bytes) == 0 || steps[0].Device == Host {
		return [][]*Step{steps}
	}
	last := map[*bundle]int{}
	for i, s := range steps {
		last[of[s.stage]] = i
	}
	start, renewed, bound := 0, 0, -1 // the steps up to bound are in a bundle with an earlier one
	for i, s := range steps {
		if r.bytes[s] > 0 && renewed >= r.most[s.Device] && i > bound {
			stages, start, renewed = append(stages, steps[start:i]), i, 0
		}
		renewed, bound = renewed+r.bytes[s], max(bound, last[of[s.stage]])
	}
	return append(stages, steps[start:])
}
