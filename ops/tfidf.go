package ops

import (
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	register(op{name: "TfIdfVectorizer", since: 9, inputs: 1, bind: bindTfIdfVectorizer})
}

// ngrams returns the number of each n-gram in the pool of a TfIdfVectorizer, by its joined keys.
func ngrams(n node) map[string]int {
	pool := keysOf(int64s(n.ints("pool_int64s")...))
	if pool == nil {
		pool = keysOf(tensor.Of(required[[]string](n, "pool_strings")))
	}
	numbers, next, starts := map[string]int{}, 0, append(slices.Clone(required[[]int](n, "ngram_counts")), len(pool))
	for length := 1; length < len(starts); length++ {
		for gram := range slices.Chunk(pool[starts[length-1]:starts[length]], length) {
			numbers[strings.Join(gram, "")] = next
			next++
		}
	}
	return numbers
}

// vectorizer holds the attributes of a TfIdfVectorizer.
type vectorizer struct {
	shortest, longest, skips int
	mode                     string
	numbers                  map[string]int // see ngrams
	columns                  []int          // by the number of an n-gram
	weights                  []float32      // by column, or nil
}

func bindTfIdfVectorizer(n node) rules {
	v := vectorizer{
		shortest: n.positive("min_gram_length"), longest: n.positive("max_gram_length"), skips: required[int](n, "max_skip_count"),
		mode: n.oneOf("mode", "TF", "IDF", "TFIDF"), numbers: ngrams(n),
		columns: required[[]int](n, "ngram_indexes"), weights: attr[[]float32](n, "weights", nil),
	}
	width := slices.Max(v.columns) + 1
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = tensor.Float32
			shape := c.ranked(0, 1, 2)
			c.out[0].Shape = shape.With(len(shape)-1, ir.Const(width))
		},
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				tokens := keysOf(c.in(0))
				c.eachRow(c.in(0), func(row, lo, hi int) { v.countRow(out[row*width:][:width], tokens[lo:hi]) })
			})
		},
	}
}

// countRow tallies the n-grams that begin at each token, with each distance between their tokens.
func (v vectorizer) countRow(out []float64, tokens []string) {
	for first := range tokens {
		for step := 1; step <= min(v.skips, len(tokens))+1; step++ {
			gram := ""
			for length, at := 1, first; length <= v.longest && at < len(tokens); length, at = length+1, at+step {
				gram += tokens[at]
				if number, ok := v.numbers[gram]; ok && length >= v.shortest && (length > 1 || step == 1) {
					v.tally(out, v.columns[number])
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
