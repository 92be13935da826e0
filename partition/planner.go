package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// setting is a request that was checked, with what follows from it before anything is chosen.
type setting struct {
	Request
	derivations *Derivations
	sizes       *program.Sizes

	tiles    *tile.Graph
	followed memo.Map[tile.Axis, []*tile.Member]

	timed   int       // the scenario that takes longest
	seconds []float64 // of each node in it

	pins       map[*ir.Node]int
	cuts       []*ir.Value
	cutsBefore map[*ir.Node]int // the most on any path to a node
	calledFor  int              // the devices that the pins and the cuts call for

	oversized map[*ir.Node]*Group // how each reader of a weight over MaxTensor is cut, if no plan cuts it
}

// planner makes plans for one request, on any number of devices.
type planner struct {
	*setting
	ctx context.Context

	models     memo.Map[modelID, *model]
	candidates memo.Map[candidatesID, *candidates]
	loads      memo.Map[stageID, measured]
	rows       memo.Map[variant, rowOrError]
	distinct   memo.Map[groupingID, rowOrError] // for variants that come to the same
	unlimited  map[int][]int                    // by devices, the peaks of the plan without a limit

	failure error // why the last plan that broke a rule did
}

type stageID struct {
	*model
	variant
}

// measured is the loads with all tasks in one stage.
type measured struct {
	loads []program.Load
	err   error
}

// rowOrError is a variant's row, or why it cannot be carried out.
type rowOrError struct {
	*row
	err error
}

type candidatesID struct {
	*model
	devices int
}

type modelID struct {
	oneDevice, forThroughput bool
	passes                   string
}

func newPlanner(ctx context.Context, r Request) (p *planner, err error) {
	if r.Target.Link == 0 {
		memory := r.Target.Memory
		r.Target = target.Default()
		r.Target.Memory = memory
	}
	if r.Goal = cmp.Or(r.Goal, Memory); r.Scenarios == nil {
		r.Scenarios = []*ops.Facts{r.Sized}
	}
	if r.Devices < 0 || r.Devices > MaxDevices {
		return nil, fmt.Errorf("the number of devices must be from 1 to %d, not %d", MaxDevices, r.Devices)
	}
	s := &setting{Request: r, derivations: FindDerivations(r.Graph, r.Facts), sizes: program.NewSizes(r.Graph, r.Facts, r.Scenarios, r.Target)}
	s.tiles = r.Tiles()
	p = &planner{setting: s, ctx: ctx, failure: errTooManyCuts, unlimited: map[int][]int{}}
	if r.Devices > p.mostDevices() {
		return nil, fmt.Errorf("%d devices are asked for, but the memory of only %d is given", r.Devices, p.mostDevices())
	}
	if _, _, err = r.decoders(nil); err != nil {
		return nil, err
	}
	if s.cuts, err = cutsOf(s); err != nil {
		return nil, err
	}
	if s.pins, err = pinsOf(s); err != nil {
		return nil, err
	}
	if err := s.groupOversized(); err != nil {
		return nil, err
	}
	s.countCalledFor()
	if r.Devices > 0 && r.Devices < s.calledFor {
		return nil, errTooManyCuts
	}
	s.timeNodes()
	return p, nil
}

var errTooManyCuts = errors.New("no plan has all the cuts that are asked for; give more devices or fewer cuts")

func (p *planner) on(devices int) *search { return &search{p, devices, devices, p.Target.Memory} }

// modelFor returns the model for a number of devices and a goal, with the request's passes.
func (p *planner) modelFor(devices int, goal Goal) *model {
	return p.modelWith(p.Passes, devices, goal)
}

// modelWith is modelFor with other passes. Models differ only in their block-sparse products, so few are made.
func (p *planner) modelWith(passes Passes, devices int, goal Goal) *model {
	return p.models.Get(modelID{devices == 1, goal == Throughput, passes.String()}, func(modelID) *model {
		r := p.Request
		r.Devices, r.Passes, r.Goal = devices, passes, goal
		return newModel(p.setting, passes, findSparse(r, p.derivations))
	})
}

// groupsFor returns the groups that suit a number of devices.
func (p *planner) groupsFor(devices int, goal Goal) *candidates {
	m := p.modelFor(devices, goal)
	return p.candidates.Get(candidatesID{m, devices}, func(candidatesID) *candidates { return m.keep(m.findGroups(devices, p.Sized)) })
}

// rowOf returns the row of a variant.
func (p *planner) rowOf(v variant) rowOrError {
	return p.rows.Get(v, func(variant) rowOrError {
		m, c := p.modelWith(p.passesOf(v), v.chosenFor, v.goal), new(candidates)
		if !v.dense && p.Passes.cuts() && (v.chosenFor > 1 || p.Passes.Only) {
			c = p.groupsFor(v.chosenFor, v.goal)
		}
		g, stage := m.gather(v, c.groups), stageID{m, v}
		if stage.tables = false; v.width == 1 {
			stage.variant = variant{tiles: v.tiles, turns: v.turns} // all pipelines have the same
		}
		return p.distinct.Get(g.id(), func(groupingID) rowOrError {
			whole := p.loads.Get(stage, func(stageID) measured { return g.measure() })
			if whole.err != nil {
				return rowOrError{err: whole.err}
			}
			r := newRow(g, whole.loads)
			r.declined = c.declined
			return rowOrError{row: r}
		})
	})
}

// measure returns what each task takes when all lie in one stage.
func (g *grouping) measure() measured {
	plan := g.deal(max(g.width, g.calledFor), func(int) int { return 0 })
	if g.width == 1 {
		for n := range plan.Home {
			plan.Home[n] = Span{0, 1} // whatever the pins
		}
	}
	steps := g.steps(plan)
	if err := steps.Schedule(); err != nil {
		return measured{err: err}
	}
	return measured{loads: steps.Loads(len(g.tasks))}
}
