package standard

import (
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(op.Record{Name: "TfIdfVectorizer", Since: 9, Inputs: 1, Bind: bindTfIdfVectorizer})
}

// keysOf returns a map key for each token. Keys stay distinct when several are joined.
func keysOf(t *tensor.Tensor) (keys []string) {
	if t.DType() == tensor.String {
		for _, s := range tensor.Data[string](t) {
			keys = append(keys, strconv.Quote(s))
		}
		return keys
	}
	for _, v := range tensor.Values[int](t) {
		keys = append(keys, strconv.Itoa(v)+" ")
	}
	return keys
}

// ngrams returns the number of each n-gram in the pool of a TfIdfVectorizer, by its joined keys.
func ngrams(n op.Node) map[string]int {
	pool := keysOf(op.Int64s(n.Ints("pool_int64s")...))
	if pool == nil {
		pool = keysOf(tensor.Of(op.Required[[]string](n, "pool_strings")))
	}
	numbers, next, starts := map[string]int{}, 0, append(slices.Clone(op.Required[[]int](n, "ngram_counts")), len(pool))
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

func bindTfIdfVectorizer(n op.Node) op.Rules {
	v := vectorizer{
		shortest: n.Positive("min_gram_length"), longest: n.Positive("max_gram_length"), skips: op.Required[int](n, "max_skip_count"),
		mode: n.OneOf("mode", "TF", "IDF", "TFIDF"), numbers: ngrams(n),
		columns: op.Required[[]int](n, "ngram_indexes"), weights: op.AttrOr[[]float32](n, "weights", nil),
	}
	width := slices.Max(v.columns) + 1
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = tensor.Float32
			shape := c.Ranked(0, 1, 2)
			c.Out[0].Shape = shape.With(len(shape)-1, ir.Const(width))
		},
		Run: func(c *op.Call) {
			c.FillOut(0, func(out []float64) {
				tokens := keysOf(c.In(0))
				c.EachRow(c.In(0), func(row, lo, hi int) { v.countRow(out[row*width:][:width], tokens[lo:hi]) })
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
