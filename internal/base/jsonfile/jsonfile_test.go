package jsonfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestTextAsEditorsSaveIt(t *testing.T) {
	for _, file := range []string{
		"\"é\"\r\n",
		"\xef\xbb\xbf\"é\"",
		"\xff\xfe\"\x00\xe9\x00\"\x00",
		"\xfe\xff\x00\"\x00\xe9\x00\"",
	} {
		var got string
		if err := Unmarshal([]byte(file), &got); err != nil || got != "é" {
			t.Errorf("%q: got %q (%v)", file, got, err)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for file, want := range map[string]string{
		"":                        "line 1: unexpected end",
		"{\n\"size\": 1,\n}":      "line 3: invalid character '}'",
		"{\n\"size\": \"one\"\n}": `line 2: "size" cannot be a JSON string`,
	} {
		var into struct {
			Size int `json:"size"`
		}
		if err := Unmarshal([]byte(file), &into); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}
