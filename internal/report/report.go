// Package report writes the pages that show a split and a comparison. Each is one HTML file with
// inline SVG and CSS, and no script. The same manifest or verdict gives the same bytes.
//
// A page stays small whatever the model: alike things are listed once, long lists are cut short with
// a count of the rest, and marks of one colour share one SVG path.
package report

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"os"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

var (
	//go:embed *.html
	templates embed.FS

	//go:embed style.css
	style string
)

var functions = template.FuncMap{
	"style":    func() template.CSS { return template.CSS(style) },
	"size":     size,
	"duration": func(seconds float64) string { return metric(seconds, "s") },
	"metric":   metric,
	"plural":   plural,
	"percent":  percent,
	"share":    share[int],
	"short":    short,
}

func write(path, name string, page any) error {
	t, err := template.New(name).Funcs(functions).ParseFS(templates, name, "shared.html")
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := t.Execute(&text, page); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }

func plural(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func percent(share float64) string { return strconv.FormatFloat(100*share, 'f', 1, 64) + "%" }

func short(x float64) string { return fmt.Sprintf("%.3g", x) }

func metric(x float64, unit string) string {
	rounded, _ := strconv.ParseFloat(short(x), 64)
	return humanize.SI(rounded, unit)
}

// share is part/whole, and 0 of nothing.
func share[T int | float64](part, whole T) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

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

// paths gathers SVG path data by a small number that stands for its look, such as a device.
type paths map[int]*bytes.Buffer

func (p paths) add(look int, format string, args ...any) {
	if p[look] == nil {
		p[look] = new(bytes.Buffer)
	}
	fmt.Fprintf(p[look], format, args...)
}

func (p paths) box(look, x, y, width, height int) {
	p.add(look, "M%d %dh%dv%dh-%[3]dz", x, y, width, height)
}

// label is a text in a drawing.
type label struct {
	X, Y int
	Text string
}
