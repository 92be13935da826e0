package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/onnxio"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"onnxsplit": main}) }

// TestSessions runs the scripts in testdata, which have these commands besides testscript's own:
//
//	status CODE ARGS...        runs onnxsplit, and checks the exit code and the form of what it prints
//	model NAME...              makes NAME.onnx of NAME.txt, with the 64x64 weights v and w
//	arrays FILE NAME=2x64...   writes an .npz file of float32 values
//	truncate FILE SIZE
func TestSessions(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Cmds: map[string]func(*testscript.TestScript, bool, []string){
		"status": status,
		"model": func(s *testscript.TestScript, _ bool, args []string) {
			weights := onnxtext.Weights{"v": onnxtext.Random(0, 64, 64), "w": onnxtext.Random(1, 64, 64)}
			for _, name := range args {
				s.Check(os.WriteFile(s.MkAbs(name+".onnx"), onnxtext.Bytes(s.ReadFile(name+".txt"), weights), 0o666))
			}
		},
		"arrays": func(s *testscript.TestScript, _ bool, args []string) {
			var arrays []onnxio.Named
			for i, arg := range args[1:] {
				name, shape, _ := namedSizes(arg)
				arrays = append(arrays, onnxio.Named{Name: name, Value: onnxtext.Random(i, shape...)})
			}
			s.Check(onnxio.WriteNPZ(s.MkAbs(args[0]), arrays))
		},
		"truncate": func(s *testscript.TestScript, _ bool, args []string) {
			size, err := strconv.ParseInt(args[1], 10, 64)
			s.Check(err)
			s.Check(os.Truncate(s.MkAbs(args[0]), size))
		},
	}})
}

func status(s *testscript.TestScript, _ bool, args []string) {
	code := exitDone
	if exit, ok := errors.AsType[*exec.ExitError](s.Exec("onnxsplit", args[1:]...)); ok {
		code = exit.ExitCode()
	}
	stdout, stderr := s.ReadFile("stdout"), s.ReadFile("stderr")
	switch asJSON := args[len(args)-1] == "--json"; {
	case strconv.Itoa(code) != args[0]:
		s.Fatalf("the exit code is %d", code)
	case asJSON && !json.Valid([]byte(stdout)):
		s.Fatalf("standard output is not one JSON document")
	case code == exitBadInput && (strings.Count(stderr, "\n") != 1 || !strings.HasPrefix(stderr, "onnxsplit: ") || !asJSON && stdout != ""):
		s.Fatalf("bad input must get one line, on standard error")
	}
}
