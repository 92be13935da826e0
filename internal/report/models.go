package report

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
)

// WriteFolder writes the page of a split folder into dir, and that of each model if it has several.
func WriteFolder(dir string, m *folder.Manifest) error {
	for _, part := range m.Parts {
		if err := WriteFolder(dir, part); err != nil {
			return err
		}
	}
	return WriteSplit(filepath.Join(dir, m.Report()), m)
}

// DevicesOf lists the devices on which a model has stages, as in "0-2,5".
func DevicesOf(m *folder.Manifest) string {
	isUsed := func(device int) bool {
		stages, _ := m.CountOn(device)
		return stages > 0
	}
	var runs []string
	for last := 0; last < len(m.Devices); last++ {
		first := last
		for isUsed(last) && isUsed(last+1) {
			last++
		}
		if last > first {
			runs = append(runs, fmt.Sprintf("%d-%d", first, last))
		} else if isUsed(first) {
			runs = append(runs, strconv.Itoa(first))
		}
	}
	return strings.Join(runs, ",")
}
