package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
)

func TestTooLittleMemoryExitsWithRemediesThatWork(t *testing.T) {
	split := func(flags string) (exit int, output string) {
		var stdout strings.Builder
		exit = execute(t.Context(), strings.Fields("split --example cnn --dry-run --dim batch=1 "+flags), &stdout, t.Output())
		return exit, stdout.String()
	}
	exit, output := split("--devices 1 --memory 800kb --json")
	var failure struct {
		NoFit onnxsplit.NoFitError `json:"does_not_fit"`
	}
	if err := json.Unmarshal([]byte(output), &failure); exit != exitDoesNotFit || err != nil {
		t.Fatal(exit, err, output)
	}
	for flags, want := range map[string]string{
		fmt.Sprint("--devices 1 --memory ", failure.NoFit.EnoughMemory):      "no plan with these passes can be under",
		fmt.Sprint("--memory 800kb --devices ", failure.NoFit.EnoughDevices): "(800000 bytes)",
	} {
		if exit, output := split(flags); exit != exitDone || !strings.Contains(output, want) {
			t.Errorf("%s: exit %d\n%s", flags, exit, output)
		}
	}
}
