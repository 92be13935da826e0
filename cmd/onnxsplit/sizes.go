package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// sizeFlags adds --dim and --shape.
func sizeFlags(flags *pflag.FlagSet, dims *map[string]int, shapes *map[string][]int) {
	*dims, *shapes = map[string]int{}, map[string][]int{}
	flags.Func("dim", "the size of a symbolic dimension, as `NAME=N`", func(text string) error {
		name, sizes, ok := namedSizes(text)
		if !ok || len(sizes) != 1 {
			return errors.New("write it as in batch=8")
		}
		(*dims)[name] = sizes[0]
		return nil
	})
	flags.Func("shape", "the shape of an input, as `INPUT=1x3x224x224`", func(text string) error {
		name, sizes, ok := namedSizes(text)
		if !ok {
			return errors.New("write it as in pixels=1x3x224x224")
		}
		(*shapes)[name] = sizes
		return nil
	})
}

// namedSizes reads NAME=1x3 or NAME=[1, 3]. The name may hold "=" itself.
func namedSizes(text string) (name string, sizes []int, ok bool) {
	at := strings.LastIndex(text, "=")
	if at < 1 {
		return "", nil, false
	}
	sizes = []int{}
	for field := range strings.FieldsFuncSeq(text[at+1:], func(r rune) bool { return strings.ContainsRune("xX×, []()", r) }) {
		n, err := strconv.Atoi(field)
		if err != nil || n < 0 {
			return "", nil, false
		}
		sizes = append(sizes, n)
	}
	return text[:at], sizes, true
}
