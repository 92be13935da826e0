package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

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
	followed map[tile.Axis][]*tile.Member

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

	models     map[modelID]*model
	candidates map[candidatesID]*candidates
	loads      map[stageID][]program.Load // with all tasks in one stage
	rows       map[variant]*row
	unlimited  map[int][]int // by devices, the peaks of the plan without a limit

	failure error // why the last plan that broke a rule did
}

type stageID struct {
	*model
	variant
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
	s.tiles, s.followed = r.Tiles(), map[tile.Axis][]*tile.Member{}
	p = &planner{
		setting: s, ctx: ctx, failure: errTooManyCuts,
		models: map[modelID]*model{}, candidates: map[candidatesID]*candidates{}, loads: map[stageID][]program.Load{}, rows: map[variant]*row{},
		unlimited: map[int][]int{},
	}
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

// modelWith returns that for other passes. Only the choice of block-sparse products depends on the three.
func (p *planner) modelWith(passes Passes, devices int, goal Goal) *model {
	return memo(p.models, modelID{devices == 1, goal == Throughput, passes.String()}, func(modelID) *model {
		r := p.Request
		r.Devices, r.Passes, r.Goal = devices, passes, goal
		return newModel(p.setting, passes, findSparse(r, p.derivations))
	})
}

// groupsFor returns the groups that suit a number of devices.
func (p *planner) groupsFor(devices int, goal Goal) *candidates {
	m := p.modelFor(devices, goal)
	return memo(p.candidates, candidatesID{m, devices}, func(candidatesID) *candidates { return m.keep(m.findGroups(devices, p.Sized)) })
}

// rowOf poses a variant, or returns nil if it cannot be carried out.
func (p *planner) rowOf(v variant) *row {
	return memo(p.rows, v, func(variant) *row {
		m, c := p.modelWith(p.passesOf(v), v.chosenFor, v.goal), new(candidates)
		if !v.dense && p.Passes.cuts() && (v.chosenFor > 1 || p.Passes.Only) {
			c = p.groupsFor(v.chosenFor, v.goal)
		}
		g, stage := m.gather(v, c.groups), stageID{m, v}
		if stage.tables = false; v.width == 1 {
			stage.variant = variant{tiles: v.tiles, turns: v.turns} // all pipelines have the same
		}
		loads := p.loads[stage]
		if loads == nil {
			var err error
			if loads, err = g.measure(); err != nil {
				p.failure = err
				return nil
			}
		}
		p.loads[stage] = loads
		r := newRow(g, loads)
		r.declined = c.declined
		return r
	})
}

// measure returns what each task takes when all lie in one stage.
func (g *grouping) measure() ([]program.Load, error) {
	plan := g.deal(max(g.width, g.calledFor), func(int) int { return 0 })
	if g.width == 1 {
		for n := range plan.Home {
			plan.Home[n] = Span{0, 1} // whatever the pins
		}
	}
	steps := g.steps(plan)
	if err := steps.Schedule(); err != nil {
		return nil, err
	}
	return steps.Loads(len(g.tasks)), nil
}
