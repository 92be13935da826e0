// Package shell spells the flags that a message suggests, so that they can be pasted.
package shell

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w=.,/:+-]+$`)

// Word quotes text so that a shell passes it on as it is.
func Word(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
