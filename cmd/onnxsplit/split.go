package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/models"
)

func splitCommand(c *console) *cobra.Command {
	options := onnxsplit.SplitOptions{Note: c.note, Progress: c.progress.show}
	var dir, example string
	var sizes sizeLists
	command := &cobra.Command{
		Use:   "split MODEL... -o DIR [--devices N] [--memory SIZE]",
		Short: "Split one or several models over devices, and check the result",
		Example: `  onnxsplit split model.onnx -o out --devices 4
  onnxsplit split model.onnx -o out --memory 900MiB --dim batch=8
  onnxsplit split decoder.onnx -o out --target l4 --context 4096 --prompt 512
  onnxsplit split exported-folder -o out --devices 2
  onnxsplit split encoder.onnx decoder.onnx -o out --devices 2
  onnxsplit split --example transformer -o out --devices 4`,
		Args: cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, args []string) (err error) {
			if (len(args) == 0) == (example == "") {
				return errors.New("give the path of each model, or else --example NAME")
			}
			if dir == "" && !options.DryRun {
				return errors.New("give the folder to write with -o DIR")
			}
			if options.Scenarios, err = sizes.scenarios(); err != nil {
				return err
			}
			manifest, err := split(command.Context(), args, example, dir, options)
			c.progress.end()
			if err != nil {
				if manifest != nil && manifest.Check != nil {
					c.details = map[string]any{"check": manifest.Check}
				}
				return err
			}
			c.noteIdleFlags(command.Flags(), manifest)
			c.show(manifest, func(w io.Writer) {
				c.printManifest(w, manifest)
				if options.DryRun {
					line(w, "This was a dry run: nothing was written.")
				} else {
					line(w, "Wrote %s: %s.", dir, plural(countStages(manifest), "stage"))
				}
			})
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVarP(&dir, "output", "o", "", "the folder `DIR` to write; an earlier split folder is replaced")
	planFlags(flags, &options)
	flags.StringVar(&example, "example", "", fmt.Sprintf("split the built-in model `NAME`, one of %v", models.Names()))
	passesFlag(flags, &options.Passes)
	flags.BoolVar(&options.Freeze, "freeze", false, "treat weights that are also inputs as constants, so that they can be split")
	flags.StringArrayVar(&options.Inputs, "inputs", nil, "plan for and check on this .npz `FILE`, test_data_set folder or NAME=x.npy (default: generated inputs)")
	sizes = sizeFlags(flags, "; N,M plans for both", "; repeat it to plan for several")
	decoderFlags(flags, &options)
	flags.BoolVar(&options.Static, "static", false, "write the sizes into the files and fold the arithmetic on them, for IPUs and NPUs")
	sparseFlags(flags, &options)
	command.PreRunE = ctcFlags(flags, &options)
	flags.BoolVar(&options.NoVerify, "no-verify", false, "do not check the result")
	flags.BoolVar(&options.DryRun, "dry-run", false, "print the plan, and write nothing")
	return command
}

// split splits the example of that name, if there is one, and otherwise the models at paths.
func split(ctx context.Context, paths []string, example, dir string, options onnxsplit.SplitOptions) (*folder.Manifest, error) {
	if example == "" {
		return onnxsplit.SplitTogether(ctx, paths, dir, options)
	}
	model, err := models.Build(example)
	if err != nil {
		return nil, err
	}
	return onnxsplit.SplitModel(ctx, model, dir, options)
}
