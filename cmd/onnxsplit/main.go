// Command onnxsplit splits an ONNX model over several devices, and shows that the pieces compute
// the same.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
)

// The exit codes, on which scripts depend.
const (
	exitDone = iota
	exitDifferent
	exitBadInput
	exitDoesNotFit
	exitUndecided

	exitInterrupted = 130 // as shells report a Ctrl-C
)

// version is set by the build of a wheel. Other builds have that of their module.
var version string

func versionText() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	prepareHeap()
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// console is where a command's results and messages go.
type console struct {
	out, err io.Writer
	json     bool
	exit     int

	progress progressLine

	// details go into the JSON document of a failure.
	details map[string]any
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	c := &console{out: stdout, err: stderr, progress: progressLine{w: stderr}}
	root := &cobra.Command{
		Use:           "onnxsplit",
		Short:         "Split an ONNX model over several devices, and show that the pieces compute the same",
		Version:       versionText(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print one JSON document, on failure too")
	root.AddCommand(splitCommand(c), compareCommand(c), runCommand(c), inspectCommand(c), exampleCommand(c))
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	done := make(chan error, 1)
	go func() { done <- root.ExecuteContext(ctx) }()
	if err := c.await(ctx, done); err != nil {
		c.json = c.json || slices.Contains(args, "--json") // parsing may have stopped before it
		c.fail(cmp.Or(ctx.Err(), err))
	}
	return c.exit
}

// await returns the result of a command. After Ctrl-C it gives the command a moment to clean up, but
// does not wait for a long kernel, which cannot be stopped.
func (c *console) await(ctx context.Context, done <-chan error) error {
	const moment = 500 * time.Millisecond
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(moment):
	}
	if c.progress.current() == onnxsplit.PhaseFinishing { // the exit code must tell whether the folder was replaced
		return <-done
	}
	c.progress.end()
	return ctx.Err()
}

func (c *console) fail(err error) {
	switch noFit, tooLarge := errors.AsType[*onnxsplit.NoFitError](err); {
	case errors.Is(err, context.Canceled):
		c.exit, err = exitInterrupted, errors.New("interrupted")
	case tooLarge:
		c.exit, c.details = exitDoesNotFit, map[string]any{"does_not_fit": noFit}
	case errors.Is(err, onnxsplit.ErrDifferent):
		c.exit = exitDifferent
	case errors.Is(err, onnxsplit.ErrUndecided):
		c.exit = exitUndecided
	default:
		c.exit = exitBadInput
	}
	fmt.Fprintln(c.err, "onnxsplit:", printable(err.Error()))
	if c.json {
		document := map[string]any{"error": err.Error(), "exit_code": c.exit}
		maps.Copy(document, c.details)
		c.printJSON(document)
	}
}

// show prints a result: as JSON if that was asked for, and otherwise through text.
func (c *console) show(result any, text func(w io.Writer)) {
	if c.json {
		c.printJSON(result)
	} else {
		text(c.out)
	}
}

func (c *console) printJSON(document any) {
	encoder := json.NewEncoder(c.out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		fmt.Fprintln(c.err, "onnxsplit:", err)
		c.exit = exitBadInput
	}
}
