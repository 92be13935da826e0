// Command onnxsplit splits an ONNX model over several devices, and shows that the pieces compute
// the same.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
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
	root.AddCommand(splitCommand(c), compareCommand(c), runCommand(c), inspectCommand(c), exampleCommand(c))
	for _, command := range root.Commands() {
		command.Args = withUsage(command.Args)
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
	c := &console{out: stdout, err: stderr, progress: progressLine{w: stderr}}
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
