package standard

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on strings.
func init() {
	op.Register(
		op.Record{Name: "StringConcat", Since: 20, Inputs: 2, Bind: op.Always(stringConcatRules)},
		op.Record{Name: "RegexFullMatch", Since: 20, Inputs: 1, Bind: bindRegexFullMatch},
		op.Record{Name: "StringSplit", Since: 20, Inputs: 1, Bind: bindStringSplit},
		op.Record{Name: "StringNormalizer", Since: 10, Inputs: 1, Bind: bindStringNormalizer},
	)
}

var stringConcatRules = op.Rules{
	Infer: func(c *op.Inference) { c.Out[0].Shape = op.Broadcast(c.Shape(0), c.Shape(1)) },
	Run: func(c *op.Call) {
		out := tensor.Data[string](c.Out(0))
		for input := range 2 {
			for i, s := range tensor.Data[string](c.Eval("Expand", nil, c.In(input), op.Int64s(c.OutShape(0)...))) {
				op.Afford(len(out[i])+len(s), 1)
				out[i] += s
			}
		}
	},
}

func bindRegexFullMatch(n op.Node) op.Rules {
	pattern := op.Must(regexp.Compile(op.Required[string](n, "pattern")))
	pattern.Longest()
	return op.Rules{
		Infer: func(c *op.Inference) { c.Out[0].Type = ir.Type{DType: tensor.Bool, Shape: c.In[0].Shape} },
		Run: func(c *op.Call) {
			matches := tensor.Data[bool](c.Out(0))
			for i, s := range tensor.Data[string](c.In(0)) {
				matches[i] = slices.Equal(pattern.FindStringIndex(s), []int{0, len(s)})
			}
		},
	}
}

func bindStringSplit(n op.Node) op.Rules {
	delimiter, most := n.Text("delimiter", ""), n.Int("maxsplit", -1)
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
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetDType(1, tensor.Int64)
			c.SetShape(1, c.Shape(0)...)
			c.Out[0] = stacked(c.In[0].Type, -1, ir.Unknown)
		},
		Run: func(c *op.Call) {
			in, longest := c.In(0), 0
			words, counts := make([][]string, in.Len()), make([]int64, in.Len())
			for i, s := range tensor.Data[string](in) {
				words[i] = split(s)
				counts[i], longest = int64(len(words[i])), max(longest, len(words[i]))
			}
			out := c.NewTensor(tensor.String, append(slices.Clone(in.Shape()), longest)...)
			for i := range words {
				copy(tensor.Data[string](out)[i*longest:], words[i])
			}
			c.SetOut(0, out)
			c.SetOut(1, tensor.Of(counts).Reshape(in.Shape()...))
		},
	}
}

func bindStringNormalizer(n op.Node) op.Rules {
	toLower, toUpper, same := strings.ToLower, strings.ToUpper, strings.Clone
	if locale := n.Text("locale", ""); strings.HasPrefix(locale, "tr") || strings.HasPrefix(locale, "az") {
		toLower = func(s string) string { return strings.ToLowerSpecial(unicode.TurkishCase, s) }
		toUpper = func(s string) string { return strings.ToUpperSpecial(unicode.TurkishCase, s) }
	}
	change := op.Choice(n, "case_change_action", "NONE", map[string]func(string) string{"NONE": same, "LOWER": toLower, "UPPER": toUpper})
	key, stops := toLower, map[string]bool{}
	if n.Flag("is_case_sensitive", false) {
		key = same
	}
	for _, word := range op.AttrOr[[]string](n, "stopwords", nil) {
		stops[key(word)] = true
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			shape := c.Ranked(0, 1, 2)
			op.Agree("the number of rows and 1", shape[:len(shape)-1].Count(), ir.Const(1))
			c.Out[0].Shape = shape.With(len(shape)-1, ir.Unknown)
		},
		Run: func(c *op.Call) {
			c.Inferred()
			var kept []string
			for _, word := range tensor.Data[string](c.In(0)) {
				if !stops[key(word)] {
					kept = append(kept, change(word))
				}
			}
			if kept == nil {
				kept = []string{""}
			}
			shape := slices.Clone(c.In(0).Shape())
			shape[len(shape)-1] = len(kept)
			c.SetOut(0, tensor.Of(kept, shape...))
		},
	}
}
