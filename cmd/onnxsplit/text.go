package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// printable escapes control characters, so that a name from a model cannot steer the terminal.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// line prints one line of text.
func line(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, printable(fmt.Sprintf(format, args...)))
}

// table prints rows in aligned columns.
func table(w io.Writer, rows [][]any) {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(fmt.Sprint(cell))
		}
		fmt.Fprintln(aligned, strings.Join(cells, "\t"))
	}
	aligned.Flush()
}

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }

func plural(n int, noun string) string { return english.Plural(n, noun, "") }

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// duration writes seconds to three digits.
func duration(seconds float64) string {
	d, unit := time.Duration(seconds*float64(time.Second)), time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

// counts lists names with their numbers, the largest first.
func counts(numbers map[string]int) string {
	names := slices.SortedFunc(maps.Keys(numbers), func(a, b string) int {
		return cmp.Or(numbers[b]-numbers[a], strings.Compare(a, b))
	})
	for i, name := range names {
		names[i] = fmt.Sprint(name, " ", numbers[name])
	}
	return strings.Join(names, ", ")
}
