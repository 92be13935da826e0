package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/internal/engine/triton"
)

func exportCommand(c *console) *cobra.Command {
	options := triton.Options{Note: c.note}
	var engine, dir string
	command := &cobra.Command{
		Use:   "export DIR --to triton -o REPOSITORY",
		Short: "Write a split folder as a model repository for Triton Inference Server",
		Example: `  onnxsplit export out --to triton -o models
  onnxsplit export out --to triton -o models --backend python --name bert --gpus 2,3`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if !strings.EqualFold(engine, "triton") {
				return errors.New("give --to triton; ONNX Runtime GenAI needs no export, as it opens the split of an export's folder")
			}
			if dir == "" {
				return errors.New("give the repository to write with -o REPOSITORY")
			}
			repository, err := onnxsplit.ExportTriton(command.Context(), args[0], dir, options)
			if err != nil {
				return err
			}
			c.show(repository, func(w io.Writer) {
				rows := [][]any{{"model", "device"}}
				for _, s := range repository.Stages[:min(len(repository.Stages), mostRows)] {
					device := "CPU"
					if s.GPU != nil {
						device = fmt.Sprint("GPU ", *s.GPU)
					}
					rows = append(rows, []any{s.Name, device})
				}
				table(w, rows)
				line(w, "Wrote %s: the ensemble %q, of %s for the %s backend.", dir, repository.Ensemble, plural(len(repository.Stages), "stage"), repository.Backend)
			})
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&engine, "to", "", "the `ENGINE`: triton")
	flags.StringVarP(&dir, "output", "o", "", "the repository `DIR`; an earlier export of the same name is replaced, and other models stay")
	flags.StringVar((*string)(&options.Backend), "backend", "", "the `BACKEND` that runs the stages: onnxruntime (default) or python")
	flags.StringVar(&options.Name, "name", "", "the ensemble's `NAME` (default: model)")
	flags.IntSliceVar(&options.GPUs, "gpus", nil, "a `LIST` with the GPU of each device (default: 0,1,...)")
	flags.BoolVar(&options.CPU, "cpu", false, "run all stages on the CPU, as after split --target cpu")
	return command
}
