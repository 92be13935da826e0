package ops

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on strings.
func init() {
	register(
		op{name: "StringConcat", since: 20, inputs: 2, bind: is(stringConcatRules)},
		op{name: "RegexFullMatch", since: 20, inputs: 1, bind: bindRegexFullMatch},
		op{name: "StringSplit", since: 20, inputs: 1, bind: bindStringSplit},
		op{name: "StringNormalizer", since: 10, inputs: 1, bind: bindStringNormalizer},
	)
}

var stringConcatRules = rules{
	infer: func(c *inference) { c.out[0].Shape = broadcast(c.shape(0), c.shape(1)) },
	run: func(c *call) {
		out := tensor.Data[string](c.out(0))
		for input := range 2 {
			for i, s := range tensor.Data[string](c.eval("Expand", nil, c.in(input), int64s(c.outShape(0)...))) {
				afford(len(out[i])+len(s), 1)
				out[i] += s
			}
		}
	},
}

func bindRegexFullMatch(n node) rules {
	pattern := must(regexp.Compile(required[string](n, "pattern")))
	pattern.Longest()
	return rules{
		infer: func(c *inference) { c.out[0].Type = ir.Type{DType: tensor.Bool, Shape: c.in[0].Shape} },
		run: func(c *call) {
			matches := tensor.Data[bool](c.out(0))
			for i, s := range tensor.Data[string](c.in(0)) {
				matches[i] = slices.Equal(pattern.FindStringIndex(s), []int{0, len(s)})
			}
		},
	}
}

func bindStringSplit(n node) rules {
	delimiter, most := n.string("delimiter", ""), n.int("maxsplit", -1)
	split := func(s string) (words []string) {
		if delimiter != "" && s != "" && most >= 0 {
			return strings.SplitN(s, delimiter, min(most, len(s))+1)
		} else if delimiter != "" && s != "" {
			return strings.Split(s, delimiter)
		}
		for s = strings.TrimSpace(s); s != ""; {
			end := strings.IndexFunc(s, unicode.IsSpace)
			if end < 0 || len(words) == most {
				end = len(s)
			}
			words, s = append(words, s[:end]), strings.TrimSpace(s[end:])
		}
		return words
	}
	return rules{
		infer: func(c *inference) {
			c.setDType(1, tensor.Int64)
			c.setShape(1, c.shape(0)...)
			c.out[0] = stacked(c.in[0].Type, -1, ir.Unknown)
		},
		run: func(c *call) {
			in, longest := c.in(0), 0
			words, counts := make([][]string, in.Len()), make([]int64, in.Len())
			for i, s := range tensor.Data[string](in) {
				words[i] = split(s)
				counts[i], longest = int64(len(words[i])), max(longest, len(words[i]))
			}
			out := c.alloc(tensor.String, append(slices.Clone(in.Shape()), longest)...)
			for i := range words {
				copy(tensor.Data[string](out)[i*longest:], words[i])
			}
			c.setOut(0, out)
			c.setOut(1, tensor.Of(counts).Reshape(in.Shape()...))
		},
	}
}

func bindStringNormalizer(n node) rules {
	toLower, toUpper, same := strings.ToLower, strings.ToUpper, strings.Clone
	if locale := n.string("locale", ""); strings.HasPrefix(locale, "tr") || strings.HasPrefix(locale, "az") {
		toLower = func(s string) string { return strings.ToLowerSpecial(unicode.TurkishCase, s) }
		toUpper = func(s string) string { return strings.ToUpperSpecial(unicode.TurkishCase, s) }
	}
	change := choice(n, "case_change_action", "NONE", map[string]func(string) string{"NONE": same, "LOWER": toLower, "UPPER": toUpper})
	key, stops := toLower, map[string]bool{}
	if n.flag("is_case_sensitive", false) {
		key = same
	}
	for _, word := range attr[[]string](n, "stopwords", nil) {
		stops[key(word)] = true
	}
	return rules{
		infer: func(c *inference) {
			shape := c.ranked(0, 1, 2)
			agree("the number of rows and 1", shape[:len(shape)-1].Count(), ir.Const(1))
			c.out[0].Shape = shape.With(len(shape)-1, ir.Unknown)
		},
		run: func(c *call) {
			c.inferred()
			var kept []string
			for _, word := range tensor.Data[string](c.in(0)) {
				if !stops[key(word)] {
					kept = append(kept, change(word))
				}
			}
			if kept == nil {
				kept = []string{""}
			}
			shape := slices.Clone(c.in(0).Shape())
			shape[len(shape)-1] = len(kept)
			c.setOut(0, tensor.Of(kept, shape...))
		},
	}
}

// keysOf returns a map key for each element. Equal elements have equal keys, and keys stay distinct
// when several are joined.
func keysOf(t *tensor.Tensor) (keys []string) {
	switch {
	case t.DType() == tensor.String:
		for _, s := range tensor.Data[string](t) {
			keys = append(keys, strconv.Quote(s))
		}
	case t.DType().IsFloat():
		for _, v := range tensor.Values[float64](t) {
			keys = append(keys, strconv.FormatFloat(v+0, 'g', -1, 64)+" ") // -0 + 0 is 0
		}
	default:
		for _, v := range tensor.Values[int](t) {
			keys = append(keys, strconv.Itoa(v)+" ")
		}
	}
	return keys
}
