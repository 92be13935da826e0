//go:build unix

package main

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// The signals come at moments spread over one run. Whenever they land, the folder must hold a whole split.
func TestASignalAtAnyMomentLeavesAWholeFolder(t *testing.T) {
	const rounds = 12
	dir := t.TempDir()
	model, out := filepath.Join(dir, "model.onnx"), filepath.Join(dir, "out")
	mustRun := func(command *exec.Cmd) {
		t.Helper()
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", command.Args, err, output)
		}
	}
	split := func(devices int) *exec.Cmd {
		return exec.Command("onnxsplit", "split", model, "-o", out, "--devices", strconv.Itoa(devices))
	}
	mustRun(exec.Command("onnxsplit", "example", "transformer", "-o", model))
	start := time.Now()
	mustRun(split(2))
	whole, random := time.Since(start), rand.New(rand.NewPCG(1, 2))

	for round := range rounds {
		command, signal := split(2+round%3), []os.Signal{os.Kill, os.Interrupt}[round%2]
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Duration(random.Float64() * float64(whole)))
		_ = command.Process.Signal(signal) // it may have ended
		_ = command.Wait()
		mustRun(exec.Command("onnxsplit", "compare", model, out))
	}
}
