package report

import (
	"cmp"
	"slices"
)

// list is the head of a list, and the number of items that were left out.
type list[T any] struct {
	Items []T
	More  int
}

func head[T any](items []T, n int) list[T] {
	n = min(n, len(items))
	return list[T]{items[:n], len(items) - n}
}

// largest is the head of a copy of items that is sorted by falling weight.
func largest[T any](items []T, n int, weight func(T) int) list[T] {
	return head(slices.SortedStableFunc(slices.Values(items), func(a, b T) int { return cmp.Compare(weight(b), weight(a)) }), n)
}

// group gathers the items that have the same key, in the order of each group's first.
func group[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	position := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, ok := position[k]; !ok {
			position[k], groups = len(groups), append(groups, nil)
		}
		groups[position[k]] = append(groups[position[k]], item)
	}
	return groups
}
