package partition

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// State is an input of a model, and the output that takes its place in the next run: a cache, a recurrent
// state, or a parameter in training.
type State struct {
	Input, Output *ir.Value

	// InPlace says that one operator makes the one from the other, and allows one buffer for both.
	InPlace bool
}

// FindState returns the state of a graph, in the order of its inputs. The patterns, each IN=OUT with * for the
// same text on both sides, come first. Then come the usual names, and then what the graph itself shows.
func FindState(g *ir.Graph, patterns []string) ([]State, error) {
	successor, isTaken := map[*ir.Value]*ir.Value{}, map[*ir.Value]bool{}
	for _, pattern := range patterns {
		pairs, err := namedState(g, pattern)
		if err != nil {
			return nil, fmt.Errorf("--state %s: %w", pattern, err)
		}
		for _, s := range pairs {
			if known := successor[s.Input]; known != s.Output && (known != nil || isTaken[s.Output]) {
				return nil, fmt.Errorf("--state %s: %q or %q is in another pair already", pattern, s.Input.Name, s.Output.Name)
			}
			successor[s.Input], isTaken[s.Output] = s.Output, true
		}
	}
	past := map[string]*ir.Value{}
	for _, v := range g.Required() {
		if name := usualName.FindStringSubmatch(v.Name); name != nil && name[1] == "past" {
			past[name[2]] = v
		}
	}
	byName := func(output *ir.Value) *ir.Value {
		if name := usualName.FindStringSubmatch(output.Name); name != nil && name[1] == "present" {
			return past[name[2]]
		}
		return nil
	}
	for _, predecessor := range []func(*ir.Value) *ir.Value{byName, extended} {
		for _, output := range g.Outputs {
			if input := predecessor(output); input != nil && successor[input] == nil && !isTaken[output] && whyNoState(input, output) == "" {
				successor[input], isTaken[output] = output, true
			}
		}
	}
	var state []State
	for _, input := range g.Required() {
		if output := successor[input]; output != nil && len(input.Uses()) > 0 {
			state = append(state, newState(input, output))
		}
	}
	return state, nil
}

func newState(input, output *ir.Value) State {
	renewal, ok := renewalOf(output)
	// Another reader would see the length of the shared buffer, in the place of that of the state.
	keepsSize := input.Type.Shape != nil && slices.EqualFunc(input.Type.Shape, output.Type.Shape, ir.Dim.Same)
	alone := len(input.Uses()) == 1 && (len(output.Uses()) == 0 || keepsSize)
	return State{input, output, ok && renewal.InPlace && output.Producer().Input(renewal.Input) == input && alone}
}

var usualName = regexp.MustCompile(`^(past|present)(?:_key_values)?(.*)$`)

// namedState returns the pairs that a pattern names. It is an error if there are none.
func namedState(g *ir.Graph, pattern string) (pairs []State, err error) {
	in, out, ok := strings.Cut(pattern, "=")
	in, out = strings.TrimSpace(in), strings.TrimSpace(out)
	if stars := strings.Count(in, "*"); !ok || in == "" || out == "" || stars > 1 || strings.Count(out, "*") != stars {
		return nil, errors.New("give IN=OUT, as in 'h=new_h'; one * on each side stands for the same text, as in '*=new.*'")
	}
	outputs := map[string]*ir.Value{}
	for _, v := range g.Outputs {
		outputs[v.Name] = v
	}
	before, after, starred := strings.Cut(in, "*")
	for _, input := range g.Inputs {
		middle, begins := strings.CutPrefix(input.Name, before)
		middle, ends := strings.CutSuffix(middle, after)
		output := outputs[strings.Replace(out, "*", middle, 1)]
		if !begins || !ends || !starred && middle != "" || output == nil {
			continue
		}
		if reason := whyNoState(input, output); reason != "" {
			return nil, fmt.Errorf("%q cannot take the place of %q: %s", output.Name, input.Name, reason)
		}
		pairs = append(pairs, State{Input: input, Output: output})
	}
	if pairs == nil {
		return nil, fmt.Errorf("the model has no input %q with an output %q; `onnxsplit inspect` lists them", in, out)
	}
	return pairs, nil
}

// whyNoState says why an output cannot be the next run's input, or returns "".
func whyNoState(input, output *ir.Value) string {
	from, to := input.Type, output.Type
	switch {
	case input.Producer() != nil || input.Weight != nil:
		return "that has a value in the model"
	case output.Producer() == nil:
		return "no node computes it"
	case slices.Contains(output.Producer().Graph().Outputs, input):
		return "that is an output too"
	case from.Kind != ir.Tensor || to.Kind != ir.Tensor:
		return "state has to be a tensor"
	case to.DType.Valid() && from.DType != to.DType || from.Shape != nil && to.Shape != nil && !from.Shape.Compatible(to.Shape):
		return fmt.Sprintf("the one is %v, and the other %v", to, from)
	}
	return ""
}

// extended returns what an output is the successor of by the operators that make it, or nil. That is the state
// operand of an operator that has one, or what a Concat begins with. If that cannot grow, a Slice must follow,
// as it does for the last frames before a convolution.
func extended(output *ir.Value) *ir.Value {
	v := unaliased(output)
	if renewal, ok := renewalOf(v); ok {
		return unaliased(v.Producer().Input(renewal.Input))
	}
	sliced := v.Producer().Is("Slice")
	if sliced {
		v = unaliased(v.Producer().Input(0))
	}
	n := v.Producer()
	if !n.Is("Concat") || len(n.Inputs()) != 2 || n.Input(1).Producer() == nil {
		return nil
	}
	first, axis := unaliased(n.Input(0)), ir.AttrOr(n, "axis", 0)
	if axis < 0 {
		axis += len(first.Type.Shape)
	}
	if axis < 0 || axis >= len(first.Type.Shape) {
		return nil
	}
	if keepsLength := sliced && slices.Equal(first.Type.Shape, output.Type.Shape); first.Type.Shape[axis].IsConst() && !keepsLength {
		return nil
	}
	return first
}

func unaliased(v *ir.Value) *ir.Value {
	for v.Producer().Is("Identity") {
		v = v.Producer().Input(0)
	}
	return v
}

// renewalOf returns how the operator that makes v renews state by it.
func renewalOf(v *ir.Value) (ops.Renewal, bool) {
	for _, r := range ops.Renewals(v.Producer()) {
		if r.Output < len(v.Producer().Outputs()) && v.Producer().Output(r.Output) == v {
			return r, true
		}
	}
	return ops.Renewal{}, false
}

// state is a State with its edges.
type state struct {
	input, output *value
	inPlace       bool
}

// bytes is the least that it takes at its full size.
func (s *state) bytes() int { return max(s.input.bytes, s.output.bytes) }

// tasks lists those that read or renew it.
func (s *state) tasks() []*task { return append([]*task{s.output.maker}, s.input.readers...) }
