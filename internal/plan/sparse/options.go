package sparse

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// Options adjust the search for products, and their layout.
type Options struct {
	// Block, unless it is zero, replaces the block shape that would cost least. It counts the rows and
	// columns of a weight as that is stored.
	Block Block

	// MemoryCycleRatio is how much a device's memory counts beside its work, from 0 to 1. Nil stands
	// for blocks.DefaultMemoryCycleRatio.
	MemoryCycleRatio *float64

	// Progress, if not nil, is told of the phases that can take minutes, from one goroutine at a time.
	Progress func(phase string, done, total int)
}

// Steps returns a function to call, from any goroutine, after each of the steps of a phase.
func (o Options) Steps(phase string, total int) (step func()) {
	var turn sync.Mutex
	done := 0
	return func() {
		turn.Lock()
		defer turn.Unlock()
		if done++; o.Progress == nil {
			return
		}
		if o.Progress(phase, done, total); done == total {
			o.Progress("planning", 0, 0)
		}
	}
}

// ParseOptions checks options as a user gives them: the block as 32x16, as 32 for a square, or as "".
func ParseOptions(block string, memoryCycleRatio *float64) (o Options, err error) {
	if ratio := memoryCycleRatio; ratio != nil && !(*ratio >= 0 && *ratio <= 1) {
		return o, fmt.Errorf("the memory-cycle ratio is %v; give 0 to balance work alone, 1 for memory alone, or a number between", *ratio)
	}
	o.MemoryCycleRatio = memoryCycleRatio
	o.Block, err = parseBlock(block)
	return o, err
}

// parseBlock reads a shape such as 32x16, or 32 for a square. An empty text gives the zero Block.
func parseBlock(text string) (Block, error) {
	if text == "" {
		return Block{}, nil
	}
	rows, columns, oblong := strings.Cut(strings.ReplaceAll(strings.ToLower(text), "×", "x"), "x")
	if !oblong {
		columns = rows
	}
	r, rowsErr := strconv.Atoi(strings.TrimSpace(rows))
	c, columnsErr := strconv.Atoi(strings.TrimSpace(columns))
	if rowsErr != nil || columnsErr != nil || min(r, c) < 1 {
		return Block{}, fmt.Errorf("%q is not a block shape; give its rows and columns, as in 32x16", text)
	}
	return Block{r, c}, nil
}
