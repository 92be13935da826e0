// Command onnxsplit splits an ONNX model over several devices, and shows that the pieces compute
// the same.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// versionText adds the commit, if the command was built in a clone.
func versionText() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("%s+%.7s", onnxsplit.Version, setting.Value)
			}
		}
	}
	return onnxsplit.Version
}

// messagesVariable names the file descriptor that stands for standard error in a supervised process.
const messagesVariable = "ONNXSPLIT_MESSAGES"

func main() {
	if exit, supervised := supervise(); supervised {
		os.Exit(exit)
	}
	ctx := interruptible()
	prepareHeap()
	os.Exit(execute(watchHeap(ctx, tensor.MemoryLimit()), os.Args[1:], os.Stdout, cmp.Or(inherited(messagesVariable), os.Stderr)))
}

func rootCommand(c *console) *cobra.Command {
	root := &cobra.Command{
		Use:                "onnxsplit",
		Short:              "Split an ONNX model over several devices, and show that the pieces compute the same",
		Version:            versionText(),
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // they take several lines, and an error has one
	}
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print one JSON document, on failure too")
	root.AddCommand(splitCommand(c), compareCommand(c), runCommand(c), inspectCommand(c), exportCommand(c), exampleCommand(c), scratchCommand())
	for _, command := range root.Commands() {
		command.Args = withUsage(command.Args)
		c.checkValues(command)
	}
	root.SetOut(c.out)
	root.SetErr(c.err)
	return root
}

// withUsage makes a wrong number of arguments show the right ones.
func withUsage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if check(command, args) != nil {
			return fmt.Errorf("got %s; write it as %s", plural(len(args), "argument"), command.UseLine())
		}
		return nil
	}
}

// execute carries out a command line, and returns its exit code.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	c := newConsole(stdout, stderr)
	root := rootCommand(c)
	root.SetArgs(args)
	done := make(chan error, 1)
	go func() {
		command, err := root.ExecuteContextC(ctx)
		if err != nil && command == root {
			err = fmt.Errorf("%w; onnxsplit --help lists the commands", err)
		}
		done <- err
	}()
	if err := c.await(ctx, done); err != nil {
		c.json = c.json || asksForJSON(args) // parsing may have stopped before it
		if cause := context.Cause(ctx); errors.Is(cause, tensor.ErrNoMemory) {
			err = cause
		} else if cause != nil {
			err = ctx.Err()
		}
		c.fail(err)
	}
	if err := c.out.failure(); err != nil {
		line(c.err, "onnxsplit: cannot write to standard output: %v", err)
		return exitBadInput
	}
	return c.exit
}

func asksForJSON(args []string) bool { return slices.Contains(args, "--json") }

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
