package onnxsplit

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Feed is one set of inputs, by name.
type Feed = map[string]tensor.Value

// readFeeds reads input sets for g. Each .npz file and test_data_set folder is one set, and all
// the NAME=FILE.npy together make one more. note, which may be nil, is told of conversions.
func readFeeds(g *ir.Graph, sources []string, note func(string)) ([]Feed, error) {
	var feeds []Feed
	var origins []string
	loose := Feed{}
	for _, source := range sources {
		values, whole, err := readSource(g, source)
		if err != nil {
			return nil, err
		}
		feed := loose
		if whole {
			feed = Feed{}
			feeds, origins = append(feeds, feed), append(origins, source)
		}
		for _, v := range values {
			if feed[v.Name] != nil {
				return nil, fmt.Errorf("%s: input %q is given twice", source, v.Name)
			}
			feed[v.Name] = v.Value
		}
	}
	if len(loose) > 0 {
		feeds, origins = append(feeds, loose), append(origins, "--inputs")
	}
	for i, feed := range feeds {
		for _, v := range g.Inputs {
			if converted, _ := convert(feed[v.Name], v.Type); converted != nil {
				if note != nil {
					note(fmt.Sprintf("%s: input %q was converted from %v to %v", origins[i], v.Name, ir.TypeOf(feed[v.Name]).DType, v.Type.DType))
				}
				feed[v.Name] = converted
			}
		}
		if _, err := runtime.Arguments(g.Inputs, feed); err != nil {
			return nil, fmt.Errorf("%s: %w", origins[i], err)
		}
	}
	return feeds, nil
}

// convert gives an array the element type that is plainly meant, as NumPy's defaults are seldom a
// model's. Floats may round to other floats, but no other value may change. It returns nil if the
// array needs no conversion, or allows none.
func convert(value tensor.Value, to ir.Type) (converted *tensor.Tensor, exact bool) {
	isNumber := func(d tensor.DType) bool { return d.IsFloat() || d.IsInt() || d == tensor.Bool }
	t, ok := value.(*tensor.Tensor)
	if !ok || to.Kind != ir.Tensor || t.DType() == to.DType || !isNumber(t.DType()) || !isNumber(to.DType) {
		return nil, false
	}
	before := tensor.Values[float64](t)
	if converted = tensor.New(to.DType, t.Shape()...); t.DType().IsFloat() {
		tensor.WriteFrom(converted, before, false)
	} else {
		tensor.WriteFrom(converted, tensor.Values[int64](t), false)
	}
	exact = true
	for i, x := range tensor.Values[float64](converted) {
		if x == before[i] || math.IsNaN(x) && math.IsNaN(before[i]) {
			continue
		}
		if exact = false; !t.DType().IsFloat() || !to.DType.IsFloat() || math.IsInf(x, 0) || math.IsNaN(x) {
			return nil, false
		}
	}
	return converted, exact
}

// readSource reads one argument of --inputs. whole is true if it is an input set by itself.
func readSource(g *ir.Graph, source string) (values []onnxio.Named, whole bool, err error) {
	info, err := os.Stat(source)
	name, path, named := cutName(g, source)
	switch {
	case err == nil && info.IsDir():
		defaults := slices.DeleteFunc(slices.Clone(g.Inputs), func(v *ir.Value) bool { return !v.Overridable })
		values, err = onnxio.ReadTestData(source, "input", append(g.Required(), defaults...))
		return values, true, err
	case err == nil && strings.EqualFold(filepath.Ext(source), ".npy"):
		if len(g.Required()) != 1 {
			return nil, false, fmt.Errorf("%s: say which input it is for, as in NAME=%[1]s", source)
		}
		name, path = g.Required()[0].Name, source
	case !errors.Is(err, os.ErrNotExist) || !named:
		values, err = onnxio.ReadNPZ(source)
		return values, true, err
	}
	array, err := onnxio.ReadNPY(path)
	return []onnxio.Named{{Name: name, Value: array}}, false, err
}

// cutName splits NAME=REST. Both may hold "=", so the longest name of an input wins.
func cutName(g *ir.Graph, text string) (name, rest string, found bool) {
	name, rest, found = strings.Cut(text, "=")
	for _, v := range g.Inputs {
		if after, ok := strings.CutPrefix(text, v.Name+"="); ok && len(v.Name) > len(name) {
			name, rest = v.Name, after
		}
	}
	return name, rest, found
}
