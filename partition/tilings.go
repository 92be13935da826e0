package partition

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Tiling is nodes whose activations are cut. Each has a home of Parts/Turns devices, which each hold its weights
// and run so many of its tiles in turn.
type Tiling struct {
	*tile.Tiling
	Pass  Pass
	Turns int
}

// tileScope says which activations a variant cuts.
type tileScope int

const (
	noTiles tileScope = iota

	// largeTiles are those of the nodes that hold more than a part's share of the most that any does. The nodes
	// around them follow as long as copies of their weights take less than handing the values over would.
	largeTiles

	// moreTiles goes down to half of that, as a node that stays whole also holds what it was sent.
	moreTiles

	allTiles
)

// tilingsID is all that the choice of tilings depends on.
type tilingsID struct {
	tileScope
	width, turns int
	forTime      bool
}

// tiler chooses the tilings of one variant, one after another.
type tiler struct {
	*model
	tilingsID
	large int // bytes that a node holds, above which it has to be cut
	taken map[*ir.Node]bool
}

// mostFruitless is how many nodes in a row may yield no tiling before the smaller ones are given up too.
const mostFruitless = 8

func (m *model) tilingsOf(v variant) []Tiling {
	return m.tilings.Get(tilingsID{v.tiles, v.width, max(v.turns, 1), v.goal != Memory}, m.findTilings)
}

// findTilings goes through the nodes that hold most, and takes for each the cut that gains most.
func (m *model) findTilings(id tilingsID) (tilings []Tiling) {
	t := &tiler{model: m, tilingsID: id, large: smallBytes, taken: map[*ir.Node]bool{}}
	if id.tileScope != allTiles {
		t.large = max(m.mostLive/t.parts(), smallBytes)
		if id.tileScope == moreTiles {
			t.large /= 2
		}
	} else if m.Passes.Only {
		t.large = 0
	}
	seeds := slices.DeleteFunc(slices.Clone(m.placed), func(own *task) bool { return own.live <= t.large || !t.mayTile(own) })
	slices.SortStableFunc(seeds, func(a, b *task) int { return b.live - a.live })
	fruitless, tried := 0, map[tile.Axis]bool{}
	for _, seed := range seeds {
		if t.taken[seed.Node] || fruitless > mostFruitless && !m.Passes.Only {
			continue
		}
		best, most := Tiling{}, t.leastGain()
		for _, origin := range m.tiles.Origins(seed.Node) {
			if tried[origin] {
				continue
			}
			found, gain := t.from(origin)
			if tried[origin] = found.Tiling == nil; found.Tiling != nil && (gain > most || best.Tiling == nil && m.Passes.Only) {
				best, most = found, gain
			}
		}
		if fruitless++; best.Tiling != nil {
			tried[best.Origin], tilings, fruitless = true, append(tilings, best), 0
			for _, member := range best.Members {
				t.taken[member.Node] = true
			}
		}
	}
	return tilings
}

// leastGain is what a tiling has to gain to be worth its reshards.
func (t *tiler) leastGain() float64 {
	const slight = 256
	if t.forTime {
		return t.totalSeconds / slight
	}
	return float64(t.mostLive) / slight
}

func (t *tiler) parts() int { return t.width * t.turns }

// The opsets from which Slice takes bounds that a run works out, and operators broadcast.
const runtimeBoundsSince, broadcastsSince = 10, 8

// mayTile reports whether a node may have copies that run on tiles.
func (m *model) mayTile(t *task) bool {
	touchesState := func(v *value) bool { return v.state != nil || v.isCut }
	return !t.recomputed && !m.derivations.Has(t.Node) && !m.mustBeOne(t) && m.oversized[t.Node] == nil && m.Opset >= broadcastsSince &&
		!slices.ContainsFunc(t.needs, touchesState) && !slices.ContainsFunc(t.makes, touchesState) && whyConfined(t.Node, m.derivations, m.sizes) == ""
}

// suits reports whether a member can be cut into the variant's parts. Cuts along a weight belong to groups.
func (t *tiler) suits(m *tile.Member) bool {
	if weight := t.derivations.weightOf(m.Node); t.taken[m.Node] || !t.mayTile(t.taskOf[m.Node]) || weight >= 0 && m.In[weight] != nil {
		return false
	}
	for _, b := range slices.Concat(m.In, m.Out) {
		if b != nil && (t.isShort(b.Rows, t.tiles.Sizes.Most(b.Rows)) || !b.Length().IsConst() && t.Opset < runtimeBoundsSince) {
			return false
		}
	}
	if m.Resamples() && t.sizes.Of(m.Node.Output(0)).Most < 2*t.sizes.Of(m.Node.Input(0)).Most {
		return false
	}
	return Member{Node: m.Node, Factor: m.Factor, Outer: 1}.Obstacle(t.Facts) == ""
}

// isShort reports whether the planned size of an axis is too little to cut. A pass that is named cuts an open
// axis even so, since the files take any size.
func (t *tiler) isShort(axis ir.Dim, planned int) bool {
	return planned < t.parts() && (axis.IsConst() || !t.Passes.Only || t.turns > 1)
}

// from returns the tiling of what is worth cutting from an origin on, and what it gains.
func (t *tiler) from(origin tile.Axis) (Tiling, float64) {
	members := slices.DeleteFunc(slices.Clone(t.follow(origin)), func(m *tile.Member) bool { return !t.suits(m) })
	if t.tileScope != allTiles {
		members = t.aroundLarge(members)
	}
	found := t.tiles.NewTiling(origin, members, t.parts())
	if found == nil || t.isShort(t.Facts.Of(origin.Value).Shape[origin.Index], found.Units()) || !t.passes.allows(t.passOfTiling(found)) {
		return Tiling{}, 0
	}
	if isPort := origin.Value.Producer() == nil && !slices.ContainsFunc(t.State, func(s State) bool { return s.Input == origin.Value }); t.Passes.Only && !isPort && !found.HasWindows() { // named passes are for the model's own axes
		return Tiling{}, 0
	}
	found.Balance(tile.Costs{Work: t.haloWork, Exchange: t.exchange})
	return Tiling{found, t.passOfTiling(found), t.turns}, t.gain(found)
}

func (m *model) follow(origin tile.Axis) []*tile.Member {
	return m.followed.Get(origin, m.tiles.Follow)
}

func (m *model) passOfTiling(t *tile.Tiling) Pass {
	switch {
	case t.HasWindows() || t.Origin.Index >= 2 && t.Origin.Value.Producer() == nil:
		return SplitSpace
	case t.Origin.Index == 0 && t.Origin.Value.Producer() == nil:
		return SplitBatch
	}
	return SplitSequence
}

// work is what a member counts for towards the goal.
func (t *tiler) work(m *tile.Member) float64 {
	if t.forTime {
		return t.taskOf[m.Node].seconds
	}
	bytes := t.taskOf[m.Node].live
	for i, v := range m.Node.Inputs() {
		if v != nil && m.In[i] == nil && !t.derivations.isWeight(v) { // each part has all of it
			bytes -= t.sizes.Of(v).Most
		}
	}
	return float64(max(bytes, 0))
}

// haloWork is the work of a member, as weighted for the choice of halos.
// For memory, the nodes that set the peak count for more.
func (t *tiler) haloWork(m *tile.Member) float64 {
	const nearPeak = 8
	if !t.forTime && 2*t.taskOf[m.Node].live > t.mostLive {
		return nearPeak * t.work(m)
	}
	return t.work(m)
}

// exchange is what renewing the halos of a value takes of each part, which copies its tile twice. For memory it is
// all but ruled out where it would set the peak: the old tile stays through the next stage, beside the new one and a
// node's operand and result, and tiles that run in turn all have to be there at once.
func (t *tiler) exchange(v *ir.Value) float64 {
	const copies = 4
	bytes := t.sizes.Of(v).Most
	copied := float64(copies * bytes / t.parts())
	switch {
	case t.forTime:
		return copied/t.Target.Bandwidth + t.Target.Transfer(0, 1, 0)
	case max(copies, t.turns)*bytes > t.mostLive:
		return copied * float64(len(t.tasks))
	}
	return copied
}

// gain is the work that the fullest part is spared, less that of joining the values that are needed whole.
func (t *tiler) gain(found *tile.Tiling) (gain float64) {
	inTiles := map[ir.Use]bool{}
	for _, m := range found.Members {
		for i, b := range m.In {
			inTiles[ir.Use{Node: m.Node, Index: i}] = b != nil
		}
	}
	for _, m := range found.Members {
		gain += t.work(m) * (1 - t.fullestShare(found, m))
		for i, v := range m.Node.Outputs() {
			if m.Out[i] == nil || !slices.ContainsFunc(v.Uses(), func(use ir.Use) bool { return !inTiles[use] && !readsOnlyShape(use.Node) }) {
				continue
			} else if bytes := t.sizes.Of(v).Most; t.forTime {
				gain -= t.Target.Transfer(0, 1, bytes) + float64(2*bytes)/t.Target.Bandwidth
			} else {
				gain -= float64(bytes)
			}
		}
	}
	return gain
}

// fullestShare returns the most that a tile of a member has in any scenario, over the most that the whole has. An axis
// may be long in one scenario and short in the one that counts.
func (t *tiler) fullestShare(found *tile.Tiling, m *tile.Member) (share float64) {
	band, v := m.Out[0], m.Node.Output(0)
	if band == nil {
		band, v = m.In[0], m.Node.Input(0)
	}
	extent, whole := t.sizes.Of(v), t.tiles.Sizes.Each(band.Length())
	for _, part := range []int{0, found.Parts / 2, found.Parts - 1} {
		for scenario, length := range t.tiles.Sizes.Each(found.Length(*band, part)) {
			share = max(share, float64(extent.Bytes[scenario])*float64(length)/float64(max(whole[scenario], 1)))
		}
	}
	return share / float64(max(extent.Most, 1))
}

// aroundLarge keeps the members that hold more than t.large, and chooses among the others by a dynamic program. Tiling a
// member costs copies of its weights and runtime tables. Switching between tiled and whole costs the values live there.
func (t *tiler) aroundLarge(members []*tile.Member) (kept []*tile.Member) {
	handed, position := make([]float64, len(members)+1), map[*ir.Node]int{}
	for i, m := range members {
		position[m.Node] = i
	}
	for i, m := range members {
		for _, v := range t.taskOf[m.Node].makes {
			last := i
			for _, reader := range v.readers {
				if at, ok := position[reader.Node]; ok {
					last = max(last, at)
				} else if !readsOnlyShape(reader.Node) {
					last = max(last, i+1)
				}
			}
			if v.isOutput {
				last = len(members) - 1
			}
			for between := i + 1; between <= last; between++ {
				handed[between] += float64(v.bytes)
			}
		}
	}
	const whole, cut = 0, 1
	var least [2]float64
	crossed, switched := tile.Crossed(members), make([][2]bool, len(members))
	for i, m := range members {
		own, before := t.taskOf[m.Node], least
		if split := before[whole] + handed[i]; split < before[cut] && !crossed[i] {
			least[cut], switched[i][cut] = split, true
		}
		// A device that joins values holds their tiles too. It does so as late as costs no more, which spares it nodes.
		hasRoom := 2*handed[i]+float64(bytesOf(own.makes)) <= float64(t.large)
		if joined := before[cut] + handed[i]; joined <= before[whole] && hasRoom && !crossed[i] {
			least[whole], switched[i][whole] = joined, true
		}
		least[cut] += float64((t.width-1)*storedOf(own.needs) + t.tables(m))
		if own.live > t.large {
			least[whole] = math.Inf(1)
		}
	}
	state := whole
	if least[cut]+handed[len(members)] < least[whole] {
		state = cut
	}
	for i, m := range slices.Backward(members) {
		if state == cut {
			kept = append(kept, m)
		}
		if switched[i][state] {
			state = 1 - state
		}
	}
	slices.Reverse(kept)
	return kept
}

// tables returns the bytes that the runtime's tables grow by, on all devices, if a member is cut.
func (t *tiler) tables(m *tile.Member) int {
	if m.Factor.Combine != ops.Reduce {
		return t.width * (t.turns - 1) * program.NodeBytes
	}
	rounds, nodes := 1, summaryNodes
	if ops.StagingOf(m.Node).Method == ops.Standardized {
		rounds, nodes = 2, summaryNodes+deviationNodes+standardNodes
	}
	return t.parts()*nodes*program.NodeBytes + min(t.width-1, 1)*t.width*rounds*program.SessionBytes
}

// mayBeTiled reports whether some plan may cut a node's activations.
func (m *model) mayBeTiled(t *task) bool {
	isLong := func(f ops.Factor) bool { return f.Regroups || m.tiles.Sizes.IsEverOver(f.Steps, 1) }
	return m.passes.tiles() && m.mayTile(t) && slices.ContainsFunc(m.tiles.Factors(t.Node), isLong)
}
