package proof

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Problem is two graphs without calls of functions. Neither is changed.
type Problem struct {
	Source, Second *ir.Graph

	// Inputs gives the input of the source that each of the second graph is.
	Inputs map[*ir.Value]*ir.Value

	// Leader returns one value for all weights that are known to have the same bits.
	Leader func(*ir.Value) *ir.Value

	// Wanted gives the value of the source that some of the second graph should equal. Later nodes are derived as
	// if they did, so that one change that cannot be proved does not hide those that can.
	Wanted map[*ir.Value]*ir.Value

	Runner eval.Runner // folds constants
}

// Proof is what was derived.
type Proof struct {
	// Equals gives, for values of the second graph, one of the source that is equal if all earlier wanted ones are.
	// That is the wanted one, or none, where one was wanted.
	Equals map[*ir.Value]*ir.Value

	// Pieces has the values that are only a slice or a partial result of one.
	Pieces map[*ir.Value]bool

	// FiniteOnly says that products with zero were skipped, which are NaN where the other factor is not finite.
	FiniteOnly bool
}

// Derive proves what it can.
func Derive(problem Problem) Proof {
	l := &ledger{known: map[claimKey]bool{}, pending: map[claimKey]claim{}}
	return problem.byCases(l, nil)
}

// byCases derives under some assumptions, and once more for each value of a condition that is then in the way.
func (problem Problem) byCases(l *ledger, assumed []assumption) Proof {
	const mostConditions = 5 // each doubles the work
	proof, condition := problem.derive(l, assumed)
	if proof.Has(problem.Wanted) || condition == nil || len(assumed) == mostConditions {
		return proof
	}
	yes := problem.byCases(l, append(slices.Clip(assumed), assumption{condition, true}))
	no := problem.byCases(l, append(slices.Clip(assumed), assumption{condition, false}))
	for v, equal := range yes.Equals {
		if no.Equals[v] == equal && proof.Equals[v] == nil {
			proof.Equals[v], proof.FiniteOnly = equal, proof.FiniteOnly || yes.FiniteOnly || no.FiniteOnly
		}
	}
	return proof
}

// Has reports whether some values of the second graph were all proved equal to those of the source.
func (p Proof) Has(pairs map[*ir.Value]*ir.Value) bool {
	for v, equal := range pairs {
		if p.Equals[v] != equal {
			return false
		}
	}
	return true
}

// assumption is one case of a proof by cases: the value of a condition of the source.
type assumption struct {
	condition *ir.Value
	holds     bool
}

// derive also returns a condition whose cases may be easier to prove, or nil.
// It starts again where a sample of a weight has misled it.
func (problem Problem) derive(l *ledger, assumed []assumption) (Proof, *ir.Value) {
	const hopefulRounds = 2
	for round := 0; ; round++ {
		l.strict = round >= hopefulRounds
		p := newProver(problem, l, assumed)
		if proof := p.run(); l.settle(problem.Runner.Pool()) {
			return proof, p.obstacle()
		}
	}
}

// prover is one derivation.
type prover struct {
	Problem
	ledger  *ledger
	assumed []assumption

	graph *ir.Graph // of the terms
	facts *ops.Facts
	made  int // terms

	terms   map[*ir.Value]*term
	calls   map[string][]*call
	normal  map[string][]*term // by what they are, however they were computed
	weights map[*tensor.Weight]*term
	folded  map[*term]*tensor.Weight
	answers map[question]bool
	guards  map[guard]*guard
	open    map[ir.Dim]bool     // the sizes that only a declaration can give
	kept    map[string]*ir.Node // the second graph's nodes, by the name of their result
	blocks  blocks
	tiled   *tiling

	taken      map[*ir.Node]*ir.Graph // the branch of each If whose condition is known
	conditions map[*term]*ir.Value    // that the source branches on
	unproved   *ir.Value              // the first of them at which an If of the second graph is not the source's

	// Where it is.
	inSource  bool
	opset     int
	guard     *guard
	loops     []*ir.Node // the first depth of them are round it
	depth     int        // in loops
	expanding int        // in definitions
	backwards int        // in questions
	thorough  bool       // in locating a part, as the likely places have failed
	replaying bool       // a record's own spelling of a part
}

func newProver(problem Problem, l *ledger, assumed []assumption) *prover {
	nodes := len(problem.Source.Nodes) + len(problem.Second.Nodes)
	p := &prover{
		Problem: problem, ledger: l, assumed: assumed, graph: &ir.Graph{},
		terms: make(map[*ir.Value]*term, 2*nodes), calls: make(map[string][]*call, nodes), normal: map[string][]*term{},
		weights: map[*tensor.Weight]*term{}, folded: map[*term]*tensor.Weight{}, answers: map[question]bool{},
		guards: map[guard]*guard{}, open: map[ir.Dim]bool{}, kept: map[string]*ir.Node{},
		taken: map[*ir.Node]*ir.Graph{}, conditions: map[*term]*ir.Value{},
	}
	for n := range problem.Second.AllNodes() {
		p.kept[n.ResultName()] = n
	}
	p.facts, _ = ops.Infer(&ir.Graph{Inputs: problem.Source.Inputs}, nil) // only a node can fail
	for _, v := range problem.Source.Inputs {
		t := p.newTerm()
		t.source, t.origin, p.terms[v] = true, v, t
		p.setFact(t, ops.Fact{Type: p.facts.Of(v).Type})
	}
	for v, input := range problem.Inputs {
		p.terms[v] = p.terms[input]
	}
	return p
}

func (p *prover) run() Proof {
	p.inSource, p.opset = true, opsetOf(p.Source)
	for _, v := range p.Source.Initializers {
		p.of(v)
	}
	named := make(map[string]*ir.Value, len(p.Source.Nodes))
	for _, n := range p.Source.Nodes {
		p.node(n)
		for _, v := range n.Outputs() {
			if t := p.of(v); t != nil {
				named[v.Name], t.origin = v, cmp.Or(t.origin, v)
			}
		}
	}
	proof := Proof{Equals: map[*ir.Value]*ir.Value{}, Pieces: map[*ir.Value]bool{}}
	conclude := func(v *ir.Value) {
		switch t, wanted := p.of(v), p.Wanted[v]; {
		case wanted != nil:
			if !p.is(t, p.of(wanted), nil) {
				p.tilesOf(t) // another rule may have made it a selection of something else, and no reader is left to ask
			}
			if p.is(t, p.of(wanted), nil) {
				proof.Equals[v] = wanted
			}
			p.terms[v] = p.of(wanted)
		case t.constant || t.literal:
		case p.of(named[v.Name]) == t:
			proof.Equals[v] = named[v.Name]
		case t.origin != nil:
			proof.Equals[v] = t.origin
		case t.safe():
			proof.Pieces[v] = true
		}
	}
	p.inSource, p.opset = false, opsetOf(p.Second)
	for _, v := range slices.Concat(p.Second.Inputs, p.Second.Initializers) {
		if p.Wanted[v] != nil {
			conclude(v)
		}
	}
	for _, n := range p.Second.Nodes {
		p.node(n)
		for _, v := range n.Outputs() {
			if v != nil {
				conclude(v)
			}
		}
	}
	if !p.idleNodesRun() {
		clear(proof.Equals)
	}
	proof.FiniteOnly = p.blocks.used
	return proof
}

// opsetOf returns that of ONNX's own domain.
func opsetOf(g *ir.Graph) int {
	const withLayerNorm = 17
	for n := range g.AllNodes() {
		if n.Domain == "" {
			return n.Opset
		}
	}
	return withLayerNorm
}

// node interprets a node of either graph.
func (p *prover) node(n *ir.Node) {
	if p.Runner.Context.Err() != nil {
		return // its results are then equal to nothing
	}
	c := p.interpret(n, p.indicesOfTurn(n)...)
	if p.inSource && p.taken[n] != nil && p.depth == 0 && p.guard == nil {
		p.believeBranch(n)
	}
	if c == nil {
		return
	} else if !p.inSource {
		p.reorder(n, c)
		return
	}
	if p.depth == 0 && p.guard == nil {
		p.believe(c, n)
		p.require(c)
	}
	if !p.isKept(n) {
		p.expand(c)
	}
}

// isKept reports whether the second graph seems to have n as it is, so that its definitions are not needed.
func (p *prover) isKept(n *ir.Node) bool {
	other := p.kept[n.ResultName()]
	sameName := func(v, w *ir.Value) bool { return v == nil && w == nil || v != nil && w != nil && v.Name == w.Name }
	return other != nil && other.Op == n.Op && slices.EqualFunc(n.Inputs(), other.Inputs(), sameName)
}

// derive applies the rules to a call of the second graph.
func (p *prover) derive(c *call) {
	unknown := func() bool {
		return slices.ContainsFunc(c.results, func(t *term) bool { return t != nil && !t.find().safe() })
	}
	if t := c.out(0); t != nil && (t.constant || t.literal) {
		return // is works back from where it is used
	}
	p.reshard(c)
	sliced := slices.ContainsFunc(c.operands, func(t *term) bool { return t != nil && len(t.find().forms) > 0 })
	if sliced || !c.source {
		p.match(c)
	}
	for _, rule := range []func(*call){p.lookUpByRows, p.dropSpare, p.rank, p.multiplyBlocks, p.deriveTiles, p.expand} {
		if unknown() {
			rule(c)
		}
	}
}

// asSource interprets nodes that the source could have had.
func (p *prover) asSource(build func()) {
	defer func(was bool) { p.inSource = was }(p.inSource)
	p.inSource = true
	build()
}

// builder returns one whose nodes are interpreted as they are added. They read the values of terms.
func (p *prover) builder(opset int) *ir.Builder {
	return &ir.Builder{Graph: &ir.Graph{}, Opset: opset, Names: ir.Names{}, Added: func(n *ir.Node) {
		if c := p.interpret(n, n.Inputs()...); c != nil && p.inSource && p.expanding > 0 {
			p.expand(c)
		}
	}}
}
