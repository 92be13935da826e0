package partition

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
)

// Pin puts nodes on a device, whole. The pattern is matched against the name of each node, of its
// outputs and of the weights that it reads. In it, * stands for any text and ? for one character.
type Pin struct {
	Pattern string
	Device  int
}

// IPUAttribute is the attribute by which PopART places a node. In a source, it counts as a pin.
const IPUAttribute = "__ipu_number"

// ParsePin reads PATTERN=DEVICE.
func ParsePin(text string) (Pin, error) {
	at := strings.LastIndex(text, "=")
	device, err := strconv.Atoi(strings.TrimSpace(text[at+1:]))
	if at < 1 || err != nil || device < 0 {
		return Pin{}, fmt.Errorf("%q is not a pin; give PATTERN=DEVICE, as in '*/layer.0/*=1', with devices counted from 0", text)
	}
	return Pin{text[:at], device}, nil
}

// pinsOf returns the device of each pinned node. A later pin overrides an earlier one, and any pin
// the source's attributes.
func pinsOf(s *setting) (map[*ir.Node]int, error) {
	pins := map[*ir.Node]int{}
	for _, n := range s.Graph.Nodes {
		if n.Attr(IPUAttribute) != nil {
			pins[n] = ir.AttrOr(n, IPUAttribute, -1)
		}
	}
	for _, pin := range s.Pins {
		nodes, err := pin.nodes(s.Graph, s.derivations)
		if err != nil {
			return nil, err
		}
		for _, n := range nodes {
			pins[n] = pin.Device
		}
	}
	if err := pinAcrossCuts(s, pins); err != nil {
		return nil, err
	}
	for _, n := range s.Graph.Nodes {
		switch device := pins[n]; {
		case device < 0 || device >= MaxDevices:
			return nil, fmt.Errorf("%v is pinned to no possible device; give a number from 0 to %d", n, MaxDevices-1)
		case s.Devices > 0 && device >= s.Devices:
			return nil, fmt.Errorf("%v is pinned to device %d, but the devices are 0 to %d", n, device, s.Devices-1)
		}
	}
	return pins, nil
}

// nodes returns those that a pin matches. It is an error if there are none.
func (p Pin) nodes(g *ir.Graph, derivations *Derivations) ([]*ir.Node, error) {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(p.Pattern))
	pattern, err := regexp.Compile("(?s)^" + expression + "$")
	if err != nil {
		return nil, fmt.Errorf("pin %q: %w", p.Pattern, err)
	}
	nodes := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool { return !slices.ContainsFunc(namesOf(n, derivations), pattern.MatchString) })
	if len(nodes) == 0 {
		return nil, fmt.Errorf("pin %q matches no node, output or weight; a pattern must match a whole name, so begin and end it with * to match a part", p.Pattern)
	}
	return nodes, nil
}

// pinAcrossCuts settles the cuts that have a pinned node on one side, since the search keeps only
// free nodes apart. The other side goes to the neighbouring device.
func pinAcrossCuts(s *setting, pins map[*ir.Node]int) error {
	for before := -1; before < len(pins); { // a new pin may settle another cut
		before = len(pins)
		for _, v := range s.cuts {
			if err := pinAcross(v, pins, s.Devices); err != nil {
				return err
			}
		}
	}
	return nil
}

func pinAcross(cut *ir.Value, pins map[*ir.Node]int, devices int) error {
	readers := slices.DeleteFunc(cut.Readers(), readsOnlyShape)
	from, pinned := pins[cut.Producer()]
	if !pinned {
		from = MaxDevices
		for _, n := range readers {
			if device, ok := pins[n]; ok {
				from, pinned = min(from, device-1), true
			}
		}
	}
	if !pinned {
		return nil
	}
	if from < 0 || from+1 == devices {
		return fmt.Errorf("cannot cut at %q: its readers need a later device than %v, and the pins leave none", cut.Name, cut.Producer())
	}
	pins[cut.Producer()] = from
	for _, n := range readers {
		if _, ok := pins[n]; !ok {
			pins[n] = from + 1
		}
	}
	return nil
}

// namesOf returns the names that a pin may match a node by.
func namesOf(n *ir.Node, derivations *Derivations) []string {
	names := []string{n.Label()}
	for _, v := range n.Outputs() {
		if v != nil {
			names = append(names, v.Name)
		}
	}
	for _, v := range n.Reads() {
		if v.Weight != nil || derivations.isWeight(v) {
			names = append(names, v.Name)
			for _, stored := range derivations.stored(v) {
				names = append(names, stored.Name)
			}
		}
	}
	return names
}

// cutsOf returns the values that a request asks to cut at.
func cutsOf(s *setting) (cuts []*ir.Value, err error) {
	for _, name := range s.Cuts {
		var found *ir.Value
		for v := range s.Graph.Values() {
			if v.Name == name {
				found = v
			}
		}
		switch {
		case found == nil:
			return nil, fmt.Errorf("cannot cut at %q: the graph computes no value of that name", name)
		case found.Producer() == nil || len(found.Uses()) == 0:
			return nil, fmt.Errorf("cannot cut at %q: it does not pass from one node to another", name)
		case s.sizes.Of(found).Passage == program.Stays:
			return nil, fmt.Errorf("cannot cut at %q: %s", name, s.sizes.Of(found).Obstacle())
		}
		cuts = union(cuts, found)
	}
	return cuts, nil
}

// countCalledFor works out how many devices the pins and the cuts call for.
func (s *setting) countCalledFor() {
	s.calledFor, s.cutsBefore = 1, map[*ir.Node]int{}
	for _, device := range s.pins {
		s.calledFor = max(s.calledFor, device+1)
	}
	if len(s.cuts) == 0 {
		return
	}
	for _, n := range s.Graph.Nodes {
		for _, v := range n.Reads() {
			before := s.cutsBefore[v.Producer()]
			if slices.Contains(s.cuts, v) {
				before++
			}
			s.cutsBefore[n], s.calledFor = max(s.cutsBefore[n], before), max(s.calledFor, before+1)
		}
	}
}

// checkCuts fails if a plan leaves a cut value with a reader that is not on a later device than its producer.
func checkCuts(plan *Plan, cuts []*ir.Value) error {
	for _, v := range cuts {
		for _, n := range v.Readers() {
			if home, ok := plan.Home[n]; ok && home.First <= plan.Home[v.Producer()].First && !readsOnlyShape(n) {
				return fmt.Errorf("cannot cut at %q: a pin or a shared weight keeps %v from a later device than %v", v.Name, n, v.Producer())
			}
		}
	}
	return nil
}
