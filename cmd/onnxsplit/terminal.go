package main

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// progress shows the current phase on one line of a terminal. An empty phase clears it.
func (c *console) progress(phase string) {
	if phase == onnxsplit.PhaseFinishing {
		c.finishing.Store(true)
	}
	if phase != "" {
		phase += "..."
	}
	if isTerminal(c.err) {
		fmt.Fprint(c.err, "\r\x1b[K", phase)
	}
}

// note tells of something that was done unasked.
func (c *console) note(text string) {
	c.progress("")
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
