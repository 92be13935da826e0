package ops

import (
	"slices"
	"strings"
)

// Registered returns the name of every operator as a model's text spells it, in order.
func Registered() (names []string) {
	for id := range table {
		names = append(names, strings.TrimPrefix(id.domain+"."+id.name, "."))
	}
	slices.Sort(names)
	return names
}
