package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

const repository = "../.."

// pages lists the manual, by paths in the repository.
func pages(t *testing.T) []string {
	t.Helper()
	all := []string{"README.md"}
	for _, pattern := range []string{"docs/*.md", "docs/tasks/*.md"} {
		found, err := fs.Glob(os.DirFS(repository), pattern)
		if len(found) == 0 {
			t.Fatalf("no pages match %s (%v)", pattern, err)
		}
		all = append(all, found...)
	}
	return all
}

func textOf(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repository, file))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// codeOf returns the code blocks of one language in a page, one after the other.
func codeOf(t *testing.T, page, language string) (code string) {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(textOf(t, page), -1) {
		code += block[1]
	}
	return code
}

// A command of the manual must exit with 0, unless its comment says "exit N".
func TestTheCommandsOfTheManualRun(t *testing.T) {
	command := regexp.MustCompile(`(?m)^(?:go run \./cmd/)?onnxsplit ([^#\r\n]*)(?:# exit (\d)\s*$)?`)
	dir := t.TempDir()
	for _, page := range pages(t) {
		script := ""
		for _, match := range command.FindAllStringSubmatch(codeOf(t, page, "sh"), -1) {
			script += fmt.Sprintf("status %s %s\n", cmp.Or(match[2], "0"), match[1])
		}
		if script == "" {
			if strings.Contains(codeOf(t, page, "sh"), "onnxsplit split") {
				t.Errorf("the commands of %s were not found", page)
			}
			continue
		}
		script = "status 0 example transformer -o model.onnx\n" + script
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(page)+".txtar"), []byte(script), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	testscript.Run(t, testscript.Params{Dir: dir, Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status}})
}

func TestTheLinksOfTheManualLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([\w./-]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	anchor := strings.NewReplacer(" ", "-", ",", "", "'", "")
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(textOf(t, page), -1) {
			headings := heading.FindAllStringSubmatch(textOf(t, path.Join(path.Dir(page), cmp.Or(match[1], path.Base(page)))), -1)
			if match[2] != "" && !slices.ContainsFunc(headings, func(h []string) bool { return anchor.Replace(strings.ToLower(h[1])) == match[2] }) {
				t.Errorf("%s links to %s#%s, which has no such heading", page, match[1], match[2])
			}
		}
	}
}

func TestTheVersionIsTheSameEverywhere(t *testing.T) {
	for file, pattern := range map[string]string{"CHANGELOG.md": `(?m)^## (\S+)`, "python/pyproject.toml": `(?m)^version = "(.*)"`} {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(textOf(t, file)); match == nil || match[1] != versionText() {
			t.Errorf("%s has %q, and the command %s", file, match, versionText())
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
