package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ops"
)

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

// printDecoders says of each decoder which runtimes can run it.
func printDecoders(w io.Writer, m *folder.Manifest) {
	for _, d := range m.Decoders {
		if d.Lowered {
			line(w, "lower-ctc: decoder %q is a Loop of standard operators.", d.Node)
		} else {
			line(w, "Decoder %q is not lowered: it needs a runtime with PopART's operator, such as onnxsplit run.", d.Node)
		}
	}
}
