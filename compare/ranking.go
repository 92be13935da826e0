package compare

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ranking is the error of each layer on some input sets. It has no say in a verdict.
type ranking struct {
	*layering
	runner eval.Runner
	sets   []Set
	ranked []*measured // the largest error of its own first
	err    error       // why the sets could not all be followed
}

// measured is a layer with its errors.
type measured struct {
	*layer
	run      eval.Program
	own      elements.Noise // on the operands that the first graph computed
	worst    float64        // the least SQNR of that on one set
	worstSet int

	inherited, total float64 // the SQNR of its operands and its result, when the second graph runs alone
}

// errorsOnSet is what one input set shows.
type errorsOnSet struct {
	own   map[*measured]elements.Noise
	total map[*ir.Value]elements.Noise // by the second graph's value
}

// rank runs both graphs on each set, and each layer of the second once more on the operands of the first.
func (l *layering) rank(runner eval.Runner, sets []Set) *ranking {
	r := &ranking{layering: l, runner: runner, sets: sets}
	shared, workers := forSets(runner, len(sets), l.a, l.b, l.a, l.b)
	var all []*measured
	byResult, needs := map[*ir.Value][]*measured{}, map[*ir.Value][]*ir.Value{}
	for _, y := range l.layers() {
		m := &measured{layer: y, run: shared.Compile(y.graph), worst: NoNoise + 1}
		all, byResult[y.b], needs[y.b] = append(all, m), append(byResult[y.b], m), append(needs[y.b], y.a)
		for _, operand := range y.operands {
			needs[y.b], needs[operand.b] = append(needs[y.b], operand.a), append(needs[operand.b], operand.a)
		}
	}
	if len(all) == 0 {
		return r
	}
	followers := make(chan *follower, workers)
	for range workers {
		followers <- newFollower(shared, l.sides, needs)
	}
	total, ran := map[*ir.Value]elements.Noise{}, map[*measured]bool{}
	r.err = runInOrder(runner.Context, len(sets), workers, func(i int) (errorsOnSet, error) {
		e := errorsOnSet{map[*measured]elements.Noise{}, map[*ir.Value]elements.Noise{}}
		feed, err := sets[i].Read()
		if err != nil {
			return e, err
		}
		f := <-followers
		defer func() { followers <- f }()
		f.follow(feed, func(v *ir.Value, value tensor.Value, inFirst map[*ir.Value]tensor.Value) {
			e.total[v] = elements.NoiseOf(inFirst[l.Of(v)], value)
			for _, m := range byResult[v] {
				got, _ := m.compute(l.alignment, inFirst) // nil has the largest error there is
				e.own[m] = elements.NoiseOf(inFirst[m.a], got)
			}
		})
		return e, nil
	}, func(i int, e errorsOnSet) {
		for m, noise := range e.own {
			if m.own, ran[m] = m.own.Plus(noise), true; noise.SQNR() < m.worst {
				m.worst, m.worstSet = noise.SQNR(), i
			}
		}
		for v, noise := range e.total {
			total[v] = total[v].Plus(noise)
		}
	})
	r.order(slices.DeleteFunc(all, func(m *measured) bool { return !ran[m] }), total)
	return r
}

// order keeps one entry for each node: a value that is decoded twice is still one layer.
func (r *ranking) order(all []*measured, total map[*ir.Value]elements.Noise) {
	slices.SortStableFunc(all, func(m, n *measured) int { return cmp.Compare(m.own.SQNR(), n.own.SQNR()) })
	listed := map[*ir.Node]bool{}
	for _, m := range all {
		if listed[m.node] {
			continue
		}
		m.total, m.inherited = total[m.b].SQNR(), NoNoise
		for _, operand := range m.operands {
			m.inherited = min(m.inherited, total[operand.b].SQNR())
		}
		listed[m.node], r.ranked = true, append(r.ranked, m)
	}
}

// feed returns the layer's operands as the first graph computed them, in the types that the second has.
func (y *layer) feed(al *alignment, inFirst map[*ir.Value]tensor.Value) Feed {
	feed := Feed{}
	for i, operand := range y.operands {
		feed[al.inputNames[operand.a]] = elements.AsFloat(inFirst[operand.a], y.types[i])
	}
	return feed
}

func (m *measured) compute(al *alignment, inFirst map[*ir.Value]tensor.Value) (tensor.Value, error) {
	results, err := m.run(m.feed(al, inFirst))
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

func (r *ranking) report(to *Report) {
	for _, m := range r.ranked {
		to.Layers = append(to.Layers, Layer{
			Node: m.node.Label(), Op: m.node.OpName(), Position: r.position[m.node],
			SQNR: m.own.SQNR(), Inherited: m.inherited, Total: m.total,
		})
	}
	if len(r.ranked) > 0 {
		to.RankedOn = len(r.sets)
	}
	if r.err != nil {
		to.Notes = append(to.Notes, fmt.Sprintf("the layers were not measured on every set: %v", r.err))
	}
}

func (r *ranking) diverges(at pair) bool {
	return slices.ContainsFunc(r.ranked, func(m *measured) bool { return m.b == at.b && m.own.SQNR() < NoNoise })
}

func (r *ranking) isWorst(a *ir.Value) bool { return len(r.ranked) > 0 && r.ranked[0].a == a }

// divergence describes the first layer of the ranking, on its worst set. It may be nil.
func (r *ranking) divergence() *Divergence {
	if len(r.ranked) == 0 || r.ranked[0].own.SQNR() == NoNoise {
		return nil
	}
	m := r.ranked[0]
	d := &Divergence{A: nodeOf(m.node), B: nodeOf(m.b.Producer()), Value: m.a.Name}
	if causes := r.explain([]pair{m.pair}, nil); len(causes) > 0 && causes[0].kind != rewired || len(m.graph.Nodes) == 1 && len(causes) > 0 {
		d.Causes = newDivergence(causes...).Causes
	}
	for _, other := range r.ranked[1:] {
		if other.own.SQNR() < NoNoise {
			d.Others++
		}
	}
	graphA, operandsA := r.cone(m.a, func(v *ir.Value) bool { return r.isOperand(r.Of(v)) })
	wanted, _ := unzip(slices.Concat(m.operands, operandsA, []pair{m.pair}))
	inFirst := map[*ir.Value]tensor.Value{}
	feed, err := r.sets[m.worstSet].Read()
	if err == nil {
		_, err = r.runner.Watch(r.a, distinct(wanted), func(v *ir.Value, value tensor.Value) error {
			inFirst[v] = tensor.Clone(value)
			return nil
		})(feed)
	}
	if err != nil {
		return d
	}
	got, err := m.compute(r.alignment, inFirst)
	diff := elements.Diff{Mismatch: fmt.Sprint("the second model fails: ", err)}
	if err == nil {
		diff = elements.Compare(elements.InOneType(inFirst[m.a], got))
	}
	figures, feedA := figuresOf(diff), Feed{}
	for _, operand := range operandsA {
		feedA[r.inputName(operand.a)] = inFirst[operand.a]
	}
	d.Figures, d.Repro = &figures, newRepro(m.a.Name, graphA, m.graph, feedA, m.feed(r.alignment, inFirst), inFirst[m.a], got)
	return d
}
