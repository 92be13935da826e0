package main

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/onnxsplit/onnxsplit/compare"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// note tells of something that was done unasked.
func (c *console) note(text string) {
	c.progress.end()
	line(c.err, "onnxsplit: note: %s", text)
}

// verdict prints the verdict of a report, in colour on a terminal, and its summary.
func (c *console) verdict(w io.Writer, report *compare.Report) {
	word := printable(fmt.Sprint(report.Verdict))
	if isTerminal(w) && os.Getenv("NO_COLOR") == "" {
		const red, green, yellow = 31, 32, 33
		colour := map[compare.Verdict]int{compare.Equal: green, compare.Different: red, compare.Undecided: yellow}[report.Verdict]
		word = fmt.Sprintf("\x1b[1;%dm%s\x1b[0m", colour, word)
	}
	fmt.Fprintf(w, "Verdict: %s. %s\n", word, printable(report.Summary))
}
