package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
)

func exampleCommand(c *console) *cobra.Command {
	const short = "Write one of the built-in models"
	var list strings.Builder
	var rows [][]any
	for _, name := range models.Names() {
		rows = append(rows, []any{"  " + name, models.Describe(name)})
	}
	table(&list, rows)
	var path string
	command := &cobra.Command{
		Use:       "example NAME -o FILE",
		Short:     short,
		Long:      short + ":\n\n" + list.String(),
		ValidArgs: models.Names(),
		Args:      cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			model, err := models.Build(args[0])
			if err != nil {
				return err
			}
			path = cmp.Or(path, args[0]+".onnx")
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && !isExample(path) {
				return fmt.Errorf("%s exists, and is not one of the examples; remove it, or choose another name", path)
			}
			if err := onnxio.Save(command.Context(), model, path); err != nil {
				return err
			}
			c.show(map[string]string{"model": path}, func(w io.Writer) { line(w, "Wrote %s: %s.", path, models.Describe(args[0])) })
			return nil
		},
	}
	command.Flags().StringVarP(&path, "output", "o", "", "the `FILE` to write (default: NAME.onnx)")
	return command
}

// isExample reports whether a file holds just what this command would write, so that nothing is lost with it.
func isExample(path string) bool {
	found, err := onnxio.Load(path)
	if err != nil {
		return false
	}
	defer found.Close()
	example, err := models.Build(found.Graph.Name)
	if err != nil {
		return false
	}
	data, err := onnxio.Marshal(example)
	return err == nil && bytes.Equal(data, found.Files[0].Bytes())
}
