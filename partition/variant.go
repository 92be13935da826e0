package partition

import (
	"math/bits"
	"slices"
)

// variant is one family of plans: a row of stages, each of so many devices. Nothing in it depends on the
// number of devices that there are, but whether it is on the list. So more devices have all the plans
// of fewer to choose from.
type variant struct {
	width int

	// chosenFor is the number of devices that its groups and its chunk suit. For a wide variant that is the
	// width. For a pipeline it is a power of two, and the most devices that it takes.
	chosenFor int

	cuts      cutting
	tiles     tileScope
	turns     int  // how many tiles each device runs, if more than one
	joinsOnce bool // one device of a wide stage joins each value for all, so that the others never hold it
	tables    bool // the runtime's tables count in full, as they do towards a limit
	dense     bool // no product is made block-sparse
	copies    bool // a shared weight is stored wherever it is read
	goal      Goal
}

// cutting says which groups a variant may cut. In a pipeline that gives up the borders between the
// group's nodes, so it is not always the better.
type cutting int

const (
	noGroups cutting = iota
	largeGroups
	allGroups
)

// widths are those of the wide stages that are tried: any within a usual machine, and then whole numbers of
// machines.
var widths = []int{2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64}

// widestUncut is the most devices that whole nodes are dealt to out of order.
const widestUncut = 8

// variants lists those for so many devices, the ones with the fewest stages and the least traffic first.
func (p *planner) variants(devices int, goal Goal) []variant {
	cuts := p.Passes.cuts()
	if named := (variant{width: devices, chosenFor: devices, cuts: allGroups, tiles: allTiles, goal: goal}); p.Passes.Only && cuts && devices > 1 {
		if p.hasTiles(named) {
			return []variant{named}
		} else if named.tiles = noTiles; len(p.groupsFor(devices, goal).groups) > 0 {
			return []variant{named}
		}
	}
	var pipelines, wide, tiled []variant
	for most := 1 << bits.Len(uint(devices-1)); most >= p.calledFor; most /= 2 {
		if !p.gainsFrom(most, goal) {
			continue
		}
		pipelines = append(pipelines, variant{width: 1, chosenFor: most})
		if cuts && !p.Passes.Only && most > 1 {
			pipelines = append(pipelines, variant{width: 1, chosenFor: most, cuts: largeGroups}, variant{width: 1, chosenFor: most, cuts: allGroups})
		}
		if most > 1 && p.sharesWeights(goal) {
			pipelines = append(pipelines, variant{width: 1, chosenFor: most, copies: true})
			if cuts && !p.Passes.Only {
				pipelines = append(pipelines, variant{width: 1, chosenFor: most, cuts: allGroups, copies: true})
			}
		}
	}
	tried := widths
	if goal != Memory && !slices.Contains(widths, devices) {
		tried = append(slices.Clip(widths), devices)
	}
	for _, width := range tried {
		if width < max(p.calledFor, 2) || width > devices || !p.isWorthTrying(width, goal != Memory && width == devices) {
			continue
		}
		tiled = append(tiled, p.tiledVariants(width, goal)...)
		if width <= widestUncut {
			wide = append(wide, variant{width: width, chosenFor: width})
		}
		if !p.Passes.Only {
			wide = append(wide, variant{width: width, chosenFor: width, cuts: allGroups})
		}
		if !p.Passes.Only && goal == Memory && width <= widestUncut && len(p.Graph.Nodes)*width <= manySteps/4 {
			wide = append(wide, variant{width: width, chosenFor: width, cuts: allGroups, joinsOnce: true})
		}
	}
	if goal == Memory { // those that leave no device idle come first
		slices.SortStableFunc(wide, func(a, b variant) int { return devices%a.width - devices%b.width })
	}
	slices.SortStableFunc(tiled, func(a, b variant) int { return b.width - a.width })
	finest := slices.IndexFunc(pipelines, func(v variant) bool { return v.chosenFor < pipelines[0].chosenFor })
	if finest < 0 {
		finest = len(pipelines)
	}
	all := slices.Concat(pipelines[:finest], wide, tiled, pipelines[finest:])
	for _, v := range all {
		if v.cuts == noGroups && v.tiles == noTiles && goal == Memory && p.mayStayDense(devices) {
			v.dense = true
			all = append(all, v)
		}
	}
	for i := range all {
		all[i].goal = goal
	}
	return all
}

// tiledVariants lists those of a width that cut activations. For memory that is tried where they are a fair part of
// what a device holds.
func (p *planner) tiledVariants(width int, goal Goal) (variants []variant) {
	const fairPart = 4
	m := p.modelFor(2, goal)
	if p.Passes.Only || fairPart*m.mostLive < (m.totalStored+m.totalState)/width && goal == Memory {
		return nil
	}
	for _, tiles := range []tileScope{largeTiles, moreTiles, allTiles} {
		v := variant{width: width, chosenFor: width, tiles: tiles, goal: goal}
		if tiles == allTiles && goal == Memory && m.totalStored > m.mostLive || tiles == moreTiles && goal != Memory || !p.hasTiles(v) {
			continue
		}
		if variants = append(variants, v); tiles != allTiles {
			v.cuts = allGroups
			variants = append(variants, v)
		}
	}
	return variants
}

// hasTiles reports whether a variant finds activations to cut. The values that are to pass between devices
// would not in a wide stage of tiles.
func (p *planner) hasTiles(v variant) bool {
	return p.Passes.tiles() && (v.width == 1 || len(p.cuts) == 0) && len(p.modelFor(v.chosenFor, v.goal).tilingsOf(v)) > 0
}

// A wide stage has a copy of most nodes for each device, and each sum has a slice for each pair of devices.
const (
	// manySteps is the size of a plan from which only widths that are powers of two are tried.
	manySteps = 20_000

	// tooManySteps is the size of a plan that no runtime would load in reasonable time.
	tooManySteps = 250_000

	// nodesPerSum is about how many nodes of a transformer lie between two sums.
	nodesPerSum = 32
)

func (p *planner) isWorthTrying(width int, hasAllDevices bool) bool {
	steps := len(p.Graph.Nodes) * (width + width*width/nodesPerSum)
	return steps <= manySteps || (hasAllDevices || width&(width-1) == 0) && (steps <= tooManySteps || width <= widestUncut)
}

// gainsFrom reports whether a pipeline of so many devices may need less than one of half as many. It hardly
// does once a device's share of the weights is slight beside the largest activation.
func (p *planner) gainsFrom(devices int, goal Goal) bool {
	const slight = 16
	m := p.modelFor(2, goal)
	return goal != Memory || devices <= widestUncut || devices < 2*p.calledFor || slight*m.totalHeld/(devices/2) >= m.largest
}

func (p *planner) sharesWeights(goal Goal) bool {
	m := p.modelFor(2, goal)
	return len(m.products.of) > 0 || slices.ContainsFunc(m.weights, (*value).isShared) // blocks may hide that
}

// mayStayDense reports whether the planner chose to rewrite some products by blocks, and need not.
func (p *planner) mayStayDense(devices int) bool {
	products := p.modelFor(devices, Memory).products
	return !p.Passes.Only && len(products.of) > 0 && !products.packed
}

// passesOf returns those that a variant's plans are made with.
func (p *planner) passesOf(v variant) Passes {
	switch {
	case !v.dense:
		return p.Passes
	case p.Opset < loweringOpset:
		return Passes{Only: true}
	}
	return Passes{Only: true, Named: []Pass{LowerCTC}}
}

// mostStages returns how many stages of a variant so many devices have room for. Pins and cuts name devices,
// which a row of wide stages could not keep to.
func (p *planner) mostStages(v variant, devices int) int {
	switch {
	case v.width == 1:
		return min(devices, v.chosenFor)
	case len(p.pins)+len(p.cuts) > 0:
		return 1
	}
	return devices / v.width
}
