package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
)

func TestCompareCommand(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"a":       "g (float[N,8] x) => (float[N,8] y) { y = LeakyRelu<alpha=0.5>(x) }",
		"b":       "g (float[N,8] x) => (float[N,8] y) { y = LeakyRelu<alpha=0.51>(x) }",
		"renamed": "g (float[N,8] u) => (float[N,8] v) { v = LeakyRelu<alpha=0.5>(u) }",
	} {
		if err := os.WriteFile(name, onnxtext.Bytes(text, nil), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args string
		exit int
		says string
	}{
		{"a a --exact", exitDone, "Verdict: equal"},
		{"a b", exitDifferent, "attribute alpha was 0.5, and is 0.51"},
		{"a b --rtol 0.03 --seed 4 --samples 3", exitDone, "Ran 3 input sets"},
		{"a b --rtol 0.03 --rtol y=0.01", exitDifferent, "DIFFERS"},
		{"a b --rtol 0.01 --atol y=1", exitDone, "within the tolerance"},
		{"a b --range x=0:1", exitUndecided, "no input that was tried"},
		{"a renamed", exitDifferent, "--map"},
		{"a renamed --map x=u --map y=v", exitDone, "every node"},
		{"a b --range x=1", exitBadInput, "pixels=0:255"},
		{"a b --atol much", exitBadInput, "1e-3"},
		{"a missing", exitBadInput, "missing"},
	} {
		args := append([]string{"compare"}, strings.Fields(c.args)...)
		var text, document bytes.Buffer
		if exit := execute(t.Context(), args, &text, &text); exit != c.exit || !strings.Contains(text.String(), c.says) {
			t.Errorf("%s: want exit %d and %q, got %d and\n%s", c.args, c.exit, c.says, exit, &text)
		}
		if exit := execute(t.Context(), append(args, "--json"), &document, &text); exit != c.exit || !json.Valid(document.Bytes()) {
			t.Errorf("%s --json: got exit %d and\n%s", c.args, exit, &document)
		}
	}
}
