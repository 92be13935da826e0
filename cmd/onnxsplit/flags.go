package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// planFlags adds the flags that steer the planner.
func planFlags(flags *pflag.FlagSet, options *onnxsplit.SplitOptions) {
	flags.Func("devices", "split over `N` devices (default: the fewest that fit the memory)", func(text string) (err error) {
		options.Devices, err = strconv.Atoi(strings.TrimSpace(text))
		if err != nil || options.Devices < 1 || options.Devices > onnxsplit.MaxDevices {
			return fmt.Errorf("give a number of devices from 1 to %d", onnxsplit.MaxDevices)
		}
		return nil
	})
	flags.StringVar(&options.Memory, "memory", "", "the `SIZE` of each device, as in 900MiB or 1.5G")
	flags.StringVar(&options.MaxTensor, "max-tensor", "", "cut each weight over this `SIZE`, on one device too, for a runtime with a limit on buffers")
	flags.StringVar(&options.Target, "target", "", "the devices' memory and speeds: a `FILE`, or one of "+strings.Join(target.Names(), ", "))
	flags.StringVar(&options.Goal, "goal", "", "the `GOAL`: memory (default) for the least peak, throughput, or latency for the fastest single run")
	flags.StringVar(&options.Costs, "costs", "", "plan with the times in a `FILE` from run --profile")
	flags.StringArrayVar(&options.Pins, "pin", nil, "put the nodes that match on a device, as `PATTERN=DEVICE`; * matches any text")
	flags.StringArrayVar(&options.Cuts, "cut", nil, "put the readers of this `VALUE` on a later device than its producer")
	flags.StringArrayVar(&options.State, "state", nil, "keep an input on its devices, where an output replaces it, as `IN=OUT`; * is the same text in both")
	flags.StringVar(&options.Plan, "plan", "", "apply the plan in an earlier `MANIFEST` to a new checkpoint of its network")
	flags.StringVar(&options.Annotate, "annotate", "", "mark the nodes of model.onnx in a `STYLE`: popart or onnx")
}

// passesFlag adds --passes, whose lists add up.
func passesFlag(flags *pflag.FlagSet, passes *string) {
	flags.Func("passes", "auto (default), none, or a `LIST` of rewrites to apply wherever they match", func(text string) error {
		standsAlone := func(text string) bool {
			parsed, err := partition.ParsePasses(text)
			return err == nil && len(parsed.Named) == 0
		}
		switch {
		case *passes == "" || *passes == text:
			*passes = text
		case standsAlone(*passes) || standsAlone(text):
			return fmt.Errorf("it cannot be added to %q; give auto, none, or names of passes", *passes)
		default:
			*passes += "," + text
		}
		return nil
	})
}

// noteIdleFlags tells of flags that found nothing to act on.
func (c *console) noteIdleFlags(flags *pflag.FlagSet, m *folder.Manifest) {
	const noProducts = "no product is computed block by block"
	products, decoders := 0, 0
	for _, part := range m.Each() {
		products, decoders = products+len(part.Sparse), decoders+len(part.Decoders)
	}
	for _, f := range []struct {
		name, reason string
		subjects     int
	}{
		{"block", noProducts, products},
		{"memory-cycle-ratio", noProducts, products},
		{"ctc-sort-groups", "the split has no CTC decoder", decoders},
	} {
		if flags.Changed(f.name) && f.subjects == 0 {
			c.note(fmt.Sprintf("--%s had no effect, as %s", f.name, f.reason))
		}
	}
}

// sparseFlags adds the flags of block-sparse products.
func sparseFlags(flags *pflag.FlagSet, options *onnxsplit.SplitOptions) {
	flags.StringVar(&options.Block, "block", "", "cut sparse matrices into blocks of `RxC` elements (default: the shape that costs least)")
	options.MemoryCycleRatio = flags.Float64("memory-cycle-ratio", blocks.DefaultMemoryCycleRatio,
		"how much memory counts beside work, as a `SHARE` from 0 to 1, when blocks are dealt to devices")
}

// ctcFlags adds the flags of CTC decoding. The function that it returns completes the options once
// they are parsed.
func ctcFlags(flags *pflag.FlagSet, options *onnxsplit.SplitOptions) func(*cobra.Command, []string) error {
	var decode onnxsplit.CTCDecode
	flags.StringVar(&decode.Output, "ctc-decode", "", "append a CTC beam search to the logits `OUTPUT`, which are [batch,time,classes]")
	flags.BoolVar(&decode.TimeMajor, "ctc-time-major", false, "those logits are [time,batch,classes]")
	flags.IntVar(&decode.Blank, "ctc-blank", ops.DefaultDecoder.Blank, "the `CLASS` that is the blank (default 0)")
	flags.IntVar(&decode.BeamWidth, "ctc-beam-width", ops.DefaultDecoder.BeamWidth, "keep `N` labels at each step")
	flags.IntVar(&decode.TopPaths, "ctc-top-paths", ops.DefaultDecoder.TopPaths, "return the best `N` labels")
	flags.IntSliceVar(&options.CTCSortGroups, "ctc-sort-groups", nil, "a `LIST` with the number of groups in each stage of a decoder's sort")
	return func(*cobra.Command, []string) error {
		if flags.Changed("ctc-decode") {
			options.CTCDecode = &decode
			return nil
		}
		for _, name := range []string{"ctc-time-major", "ctc-blank", "ctc-beam-width", "ctc-top-paths"} {
			if flags.Changed(name) {
				return fmt.Errorf("--%s needs --ctc-decode OUTPUT; a decoder that the model has keeps its attributes", name)
			}
		}
		return nil
	}
}
