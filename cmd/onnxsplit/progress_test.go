package main

import (
	"strings"
	"testing"
	"time"
)

func TestProgressIsDrawnOverItselfAndCleared(t *testing.T) {
	var screen strings.Builder
	p := progressLine{w: &screen}
	p.end()
	p.draw(progressText("writing", 1<<20, 3<<20, 2500*time.Millisecond))
	p.draw(progressText("repeating", 1, 8, 0))
	p.draw(progressText("checking", 0, 0, 61*time.Second))
	p.end()
	want := "\rwriting 1.0 MiB of 3.0 MiB (2s)\r" +
		"\rrepeating 1 of 8 (0s)          \r" +
		"\rchecking (1m1s)      \r" +
		"\r               \r"
	if screen.String() != want {
		t.Errorf("got %q, want %q", screen.String(), want)
	}
}
