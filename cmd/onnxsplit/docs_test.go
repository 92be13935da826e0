package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

const repository = "../.."

// codeOf returns the code blocks of one language in a page, one after the other.
func codeOf(t *testing.T, page, language string) (code string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repository, page))
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```"+language+"\r?\n(.*?)```").FindAllSubmatch(text, -1) {
		code += string(block[1])
	}
	return code
}

// A command of the manual must exit with 0, unless its comment says "exit N".
func TestTheCommandsOfTheManualRun(t *testing.T) {
	command := regexp.MustCompile(`(?m)^(?:go run \./cmd/)?onnxsplit ([^#\r\n]*)(?:# exit (\d)\s*$)?`)
	const models = "status 0 example transformer -o model.onnx\ncp model.onnx old.onnx\ncp model.onnx new.onnx\n"
	dir := t.TempDir()
	pages := map[string]string{
		"README.md": models, "docs/serving.md": "",
		"docs/tasks/fit.md": "", "docs/tasks/language-model.md": "", "docs/tasks/pruned.md": "", "docs/tasks/regressions.md": "",
	}
	for page, before := range pages {
		script := ""
		for _, match := range command.FindAllStringSubmatch(codeOf(t, page, "sh"), -1) {
			script += fmt.Sprintf("status %s %s\n", cmp.Or(match[2], "0"), match[1])
		}
		if script == "" {
			t.Errorf("%s has no commands", page)
		}
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(page)+".txtar"), []byte(before+script), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	testscript.Run(t, testscript.Params{Dir: dir, Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status}})
}

func TestTheVersionIsTheSameEverywhere(t *testing.T) {
	for file, pattern := range map[string]string{"CHANGELOG.md": `(?m)^## (\S+)`, "python/pyproject.toml": `(?m)^version = "(.*)"`} {
		text, err := os.ReadFile(filepath.Join(repository, file))
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match == nil || string(match[1]) != versionText() {
			t.Errorf("%s has %q, and the command %s (%v)", file, match, versionText(), err)
		}
	}
}

func TestTheGoProgramOfTheManualRuns(t *testing.T) {
	dir := t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "program.exe")
	if err := os.WriteFile(source, []byte(codeOf(t, "docs/tasks/go.md", "go")), 0o666); err != nil {
		t.Fatal(err)
	}
	if output, err := exec.Command("go", "build", "-o", program, source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	run := exec.Command(program)
	run.Dir = dir
	if output, err := run.CombinedOutput(); err != nil || !strings.HasSuffix(string(output), "bytes\nequal\n") {
		t.Errorf("%v\n%s", err, output)
	}
}
