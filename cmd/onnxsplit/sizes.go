package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/onnxsplit/onnxsplit"
)

// sizeLists is what --dim and --shape gave for each name: one value, or one for each scenario.
type sizeLists struct {
	dims   map[string][]int
	shapes map[string][][]int
}

// sizeFlags adds --dim and --shape. A name that is given again gets a longer list.
func sizeFlags(flags *pflag.FlagSet, dimHelp, shapeHelp string) sizeLists {
	l := sizeLists{map[string][]int{}, map[string][][]int{}}
	flags.Func("dim", "the size of a symbolic dimension, as `NAME=N`"+dimHelp, l.addDims)
	flags.Func("shape", "the shape of an input, as `INPUT=1x3x224x224`"+shapeHelp, func(text string) error {
		name, sizes, ok := namedSizes(text)
		if !ok {
			return errors.New("write it as in pixels=1x3x224x224")
		}
		l.shapes[name] = append(l.shapes[name], sizes)
		return nil
	})
	return l
}

// decoderFlags adds --context and --prompt.
func decoderFlags(flags *pflag.FlagSet, options *onnxsplit.SplitOptions) {
	tokens := func(count *int) func(string) error {
		return func(text string) (err error) {
			if *count, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || *count < 1 {
				return errors.New("give a number of tokens, as in 4096")
			}
			return nil
		}
	}
	flags.Func("context", "plan for a decoder's last token of `N`, with all the others in its cache", tokens(&options.Context))
	flags.Func("prompt", "plan for a decoder's first run, on `N` tokens", tokens(&options.Prompt))
}

// dimPattern parts the first name and its sizes from any further ones. A name may hold "=" and commas.
var dimPattern = regexp.MustCompile(`^(.+?)=[\s\[(]*(\+?\d+(?:\s*,\s*\d+)*)[\s\])]*(?:,\s*(.+=.*))?$`)

func (l sizeLists) addDims(text string) error {
	for more := true; more; more = text != "" {
		parts := dimPattern.FindStringSubmatch(text)
		if parts == nil {
			return errors.New("write it as in batch=8, or batch=8,sequence=128")
		}
		name := strings.TrimSpace(parts[1])
		for i, field := range strings.Split(parts[2], ",") {
			field = strings.TrimSpace(field)
			size, err := strconv.Atoi(field)
			if err != nil {
				return fmt.Errorf("%s is too large", field)
			}
			if i > 0 && len(field) > 1 && field[0] == '0' {
				return errors.New("a comma parts the sizes of two scenarios; write no mark between thousands")
			}
			l.dims[name] = append(l.dims[name], size)
		}
		text = parts[3]
	}
	return nil
}

// scenarios pairs the lists up by position. A single value holds in all scenarios.
func (l sizeLists) scenarios() ([]onnxsplit.Scenario, error) {
	lengths := map[string]int{}
	for name, list := range l.dims {
		lengths["--dim "+name] = len(list)
	}
	for name, list := range l.shapes {
		lengths["--shape "+name] = len(list)
	}
	count, longest := 1, ""
	for _, flag := range slices.Sorted(maps.Keys(lengths)) {
		if n := lengths[flag]; count == 1 {
			count, longest = n, flag
		} else if n != 1 && n != count {
			return nil, fmt.Errorf("%s has %d sizes, and %s has %d; give each one size, or one for each scenario", longest, count, flag, n)
		}
	}
	scenarios := make([]onnxsplit.Scenario, count)
	for i := range scenarios {
		scenarios[i] = onnxsplit.Scenario{Dims: column(l.dims, i), Shapes: column(l.shapes, i)}
	}
	return scenarios, nil
}

func column[V any](lists map[string][]V, i int) map[string]V {
	values := map[string]V{}
	for name, list := range lists {
		values[name] = list[i%len(list)]
	}
	return values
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
