package ops

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite docs/operators.md")

const operatorsIntro = `# Operators

The runtime and shape inference know these %d operators. The number after a name is the first opset
of its domain that is understood; later ones are too, up to 26 in ONNX's own domain. A model with any
other operator can still be split, but not run. [runtime.md](runtime.md) has the limits, and how Go
callers add their own.

This page is generated from the operator table: ` + "`go test ./ops -run TestOperatorsPage -update`.\n"

func operatorsPage() string {
	var page strings.Builder
	fmt.Fprintf(&page, operatorsIntro, len(table))
	ids := slices.SortedFunc(maps.Keys(table), func(a, b opID) int { return cmp.Or(cmp.Compare(a.domain, b.domain), cmp.Compare(a.name, b.name)) })
	for i, id := range ids {
		newDomain := i == 0 || id.domain != ids[i-1].domain
		if newDomain {
			fmt.Fprintf(&page, "\n\n## %s\n", cmp.Or(id.domain, "ai.onnx"))
		}
		if newDomain || id.name[0] != ids[i-1].name[0] {
			page.WriteString("\n- ")
		} else {
			page.WriteString(", ")
		}
		fmt.Fprintf(&page, "`%s` %d", id.name, table[id].since)
	}
	return strings.Replace(page.String(), "\n\n\n", "\n\n", 1) + "\n"
}

func TestOperatorsPage(t *testing.T) {
	const path = "../docs/operators.md"
	if *update {
		if err := os.WriteFile(path, []byte(operatorsPage()), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(page), "\r\n", "\n") != operatorsPage() {
		t.Errorf("%s is stale (%v); run go test ./ops -run TestOperatorsPage -update", path, err)
	}
}
