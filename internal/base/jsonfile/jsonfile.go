// Package jsonfile reads and writes the JSON files that users keep and may edit: manifests and profiles.
package jsonfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
)

// Unmarshal is json.Unmarshal for text that may begin with a byte-order mark, as editors on Windows
// save it. Its errors name the line.
func Unmarshal(file []byte, into any) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, into)
	lineAt := func(offset int64) int { return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", lineAt(syntax.Offset), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: %q cannot be a JSON %s", lineAt(mismatch.Offset), mismatch.Field, mismatch.Value)
	}
	return err
}

// Write writes a document to path, indented.
func Write(path string, document any) error {
	text, err := Marshal(document)
	if err != nil {
		return err
	}
	return outfile.Write(path, text)
}

// Marshal returns what Write writes.
func Marshal(document any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", " ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(document)
	return text.Bytes(), err
}
