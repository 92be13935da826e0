package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(op.Record{Name: "TfIdfVectorizer", Since: 9, Inputs: 1, Bind: bindTfIdfVectorizer})
}

// gram is a node of the tree of a TfIdfVectorizer's n-grams, in which each edge is a token.
type gram struct {
	number int // in the pool, or op.None if it only begins longer ones
	next   map[token]*gram
}

// token is an integer, or the number of a word in the pool.
type token = int

// tokensOf gives 0 for a word that the pool lacks.
func tokensOf(t *tensor.Tensor, words map[string]token) []token {
	if (t.DType() == tensor.String) != (words != nil) {
		op.Failf("its pool is not for %v", t)
	} else if words == nil {
		return tensor.Values[token](t)
	}
	tokens := make([]token, t.Len())
	for i, word := range tensor.Data[string](t) {
		tokens[i] = words[word]
	}
	return tokens
}

// ngrams returns the tree of a node's pool, and its words if those are strings, counted from 1.
func ngrams(n op.Node) (root *gram, words map[string]token) {
	pool := n.Ints("pool_int64s")
	if len(pool) == 0 {
		texts := op.Required[[]string](n, "pool_strings")
		words = make(map[string]token, len(texts))
		for i, word := range texts {
			words[word] = i + 1
		}
		pool = tokensOf(tensor.Of(texts), words)
	}
	root, number, starts := &gram{}, 0, append(slices.Clone(op.Required[[]int](n, "ngram_counts")), len(pool))
	for length := 1; length < len(starts); length++ {
		for tokens := range slices.Chunk(pool[starts[length-1]:starts[length]], length) {
			root.add(tokens).number = number
			number++
		}
	}
	return root, words
}

func (g *gram) add(tokens []token) *gram {
	for _, t := range tokens {
		if g.next == nil {
			g.next = map[token]*gram{}
		}
		g = memo.In(g.next, t, func(token) *gram { return &gram{number: op.None} })
	}
	return g
}

// vectorizer holds the attributes of a TfIdfVectorizer.
type vectorizer struct {
	shortest, longest, skips int
	mode                     string
	grams                    *gram
	words                    map[string]token // see ngrams
	columns                  []int            // by the number of an n-gram
	weights                  []float32        // by column, or nil
}

func bindTfIdfVectorizer(n op.Node) op.Rules {
	v := vectorizer{
		shortest: n.Positive("min_gram_length"), longest: n.Positive("max_gram_length"), skips: op.Required[int](n, "max_skip_count"),
		mode:    n.OneOf("mode", "TF", "IDF", "TFIDF"),
		columns: op.Required[[]int](n, "ngram_indexes"), weights: op.AttrOr[[]float32](n, "weights", nil),
	}
	v.grams, v.words = ngrams(n)
	width := slices.Max(v.columns) + 1
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = tensor.Float32
			shape := c.Ranked(0, 1, 2)
			c.Out[0].Shape = shape.With(len(shape)-1, ir.Const(width))
		},
		Run: func(c *op.Call) {
			c.FillOut(0, func(out []float64) {
				tokens := tokensOf(c.In(0), v.words)
				c.EachRow(c.In(0), func(row, lo, hi int) { v.countRow(out[row*width:][:width], tokens[lo:hi]) })
			})
		},
	}
}

// countRow tallies the n-grams that begin at each token, with each distance between their tokens.
func (v vectorizer) countRow(out []float64, tokens []token) {
	for first, t := range tokens {
		single := v.grams.next[t]
		if single == nil {
			continue
		} else if single.number != op.None && v.shortest == 1 {
			v.tally(out, v.columns[single.number])
		}
		for step := 1; step <= min(v.skips, len(tokens))+1; step++ {
			for g, length, at := single, 2, first+step; length <= v.longest && at < len(tokens); length, at = length+1, at+step {
				if g = g.next[tokens[at]]; g == nil {
					break
				} else if g.number != op.None && length >= v.shortest {
					v.tally(out, v.columns[g.number])
				}
			}
		}
	}
}

func (v vectorizer) tally(out []float64, column int) {
	weight := 1.0
	if v.mode != "TF" && v.weights != nil {
		weight = float64(v.weights[column])
	}
	if v.mode == "IDF" {
		out[column] = weight
	} else {
		out[column] += weight
	}
}
