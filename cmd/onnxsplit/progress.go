package main

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// progressLine follows the phases of long work, and draws them on one line if w is a terminal.
type progressLine struct {
	w io.Writer

	mutex       sync.Mutex // the timer and Ctrl-C come from other goroutines
	phase       string
	done, total int
	began       time.Time
	timer       *time.Timer // nil while there is no line
	width       int         // of what is drawn
}

const redrawTime = 100 * time.Millisecond

// show takes a total of 0 for a phase that has no measure.
func (p *progressLine) show(phase string, done, total int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.done, p.total = done, total; phase == p.phase {
		return
	}
	if p.phase, p.began = phase, time.Now(); p.timer == nil && isTerminal(p.w) {
		p.timer = time.AfterFunc(redrawTime, p.redraw)
	}
}

func (p *progressLine) redraw() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.timer != nil {
		p.draw(progressText(p.phase, p.done, p.total, time.Since(p.began)))
		p.timer.Reset(redrawTime)
	}
}

func progressText(phase string, done, total int, elapsed time.Duration) string {
	switch {
	case total > 0 && phase == "writing":
		phase += fmt.Sprintf(" %s of %s", size(done), size(total))
	case total > 0:
		phase += fmt.Sprintf(" %d of %d", done, total)
	}
	return fmt.Sprintf("%s (%v)", phase, elapsed.Truncate(time.Second))
}

// draw writes over what is there. A terminal that cannot be drawn on is no reason to stop.
func (p *progressLine) draw(text string) {
	if p.width+len(text) > 0 {
		_, _ = fmt.Fprintf(p.w, "\r%-*s\r", p.width, text)
	}
	p.width = len(text)
}

// end clears the line until the next phase.
func (p *progressLine) end() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.timer != nil {
		p.timer.Stop()
	}
	p.timer = nil
	p.draw("")
}

func (p *progressLine) current() string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.phase
}
