// Package report writes the pages that show a split and a comparison. Each is one HTML file with
// inline SVG and CSS, and no script. The same manifest or verdict gives the same bytes.
//
// A page stays small whatever the model: alike things are listed once, long lists are cut short with
// a count of the rest, and marks of one colour share one SVG path.
package report

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/url"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
)

var (
	//go:embed *.html
	templates embed.FS

	//go:embed style.css
	style string
)

var functions = template.FuncMap{
	"style":      func() template.CSS { return template.CSS(style) },
	"size":       size,
	"duration":   func(seconds float64) string { return metric(seconds, "s") },
	"metric":     metric,
	"plural":     plural,
	"percent":    percent,
	"share":      share[int],
	"short":      short,
	"passesAt":   PassesAt,
	"decibels":   Decibels,
	"agreement":  Share,
	"devicesOf":  DevicesOf,
	"pathEscape": url.PathEscape,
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
	return outfile.Write(path, text.Bytes())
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
