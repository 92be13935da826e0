package ctc

import "github.com/onnxsplit/onnxsplit/internal/base/integer"

// Cycles estimates a search of so many steps on an IPU's tiles. A tile does one operation a cycle over
// all its workers, and waits for a sync before each phase. A sort ranks a candidate by comparing it
// with the rest of its group, and then gathers each survivor from the tiles that ranked.
func (p Plan) Cycles(steps, syncCycles int) float64 {
	// Extending, copying, merging and selecting are a phase each, and a stage of the sort is two.
	beams := float64(integer.CeilDiv(p.Width, p.Beam))
	extending := float64(integer.CeilDiv(p.Classes-1, max(p.Extend, 1)) * integer.CeilDiv(p.Width, p.ExtendWorkers) * workers)
	copying, merging, selecting := beams, beams*float64(p.Width), 2*beams
	step, phases := extending+copying+merging+selecting, 4+2*len(p.Sort)
	for _, s := range p.Sort {
		ranking := float64(integer.CeilDiv(s.Size, s.Rank)) * float64(s.Size)
		gathering := float64(integer.CeilDiv(p.Width, s.Reduce)) * float64(s.Rank)
		step += float64(s.PerUnit) * (ranking + gathering)
	}
	inTurn := integer.CeilDiv(p.Batch, p.Partitions)
	return float64(inTurn) * float64(steps) * (step + float64(phases*syncCycles))
}

// WorkingBytes estimates what a device holds during a search of so many steps, beside its operands:
// two copies each of the candidates, of the beams' labels, and of the relations between beams.
func (p Problem) WorkingBytes(steps int) int {
	const copies, elementBytes = 2, 4
	return copies * elementBytes * p.Batch * p.Width * (p.Classes + steps + p.Width)
}
