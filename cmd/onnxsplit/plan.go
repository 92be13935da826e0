package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/partition"
)

// planFlags adds the flags that steer the planner.
func planFlags(flags *pflag.FlagSet, options *onnxsplit.SplitOptions) {
	flags.Func("devices", "split over `N` devices (default: the fewest that fit the memory)", func(text string) (err error) {
		if options.Devices, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || options.Devices < 1 || options.Devices > onnxsplit.MaxDevices {
			return fmt.Errorf("give a number of devices from 1 to %d", onnxsplit.MaxDevices)
		}
		return nil
	})
	flags.Func("memory", "the `SIZE` of each device, as in 900MiB or 1.5G", func(text string) error {
		if options.Memory = text; text == "" { // an unset shell variable must not lift the limit
			return errors.New("give a size, as in 900MiB")
		}
		return nil
	})
	flags.StringVar(&options.Target, "target", "", "the devices' memory and speeds: ipu-mk1, ipu-mk2, ipu-bow or a `FILE`")
	flags.StringVar(&options.Goal, "goal", "", "the `GOAL`: memory (default) for the least peak, or throughput")
	flags.StringVar(&options.Costs, "costs", "", "plan with the times in a `FILE` from run --profile")
	flags.StringArrayVar(&options.Pins, "pin", nil, "put the nodes that match on a device, as `PATTERN=DEVICE`; * matches any text")
	flags.StringArrayVar(&options.Cuts, "cut", nil, "put the readers of this `VALUE` on a later device than its producer")
	flags.StringVar(&options.Plan, "plan", "", "apply the plan in an earlier `MANIFEST` to a new checkpoint of its network")
	flags.StringVar(&options.Annotate, "annotate", "", "mark the nodes of model.onnx in a `STYLE`: popart or onnx")
}

// printPlan says how good the plan is, and what that rests on.
func printPlan(w io.Writer, m *folder.Manifest) {
	p := m.Plan
	if p == nil {
		return
	}
	if p.Goal == partition.Throughput {
		basis := "estimated from the target's speeds"
		if p.MeasuredTimes {
			basis = "estimated from the profile"
		}
		line(w, "The slowest device takes %s, %s; no plan can be under %s (gap %.1f%%).", duration(p.Value), basis, duration(p.Bound), 100*p.Gap)
	} else {
		line(w, "The fullest device needs %s; no plan can be under %s (gap %.1f%%).", size(int(p.Value)), size(int(p.Bound)), 100*p.Gap)
	}
	if p.WeightsOnly {
		line(w, "An output is larger than all the weights, so those were spread whatever the peak. With --memory, the peak counts.")
	}
	var limits []string
	for _, bytes := range p.Target.Memory[:min(len(p.Target.Memory), len(m.Devices))] {
		limits = append(limits, fmt.Sprintf("%s (%d bytes)", size(bytes), bytes))
	}
	if len(limits) > 0 {
		line(w, "Memory of each device: %s.", strings.Join(limits, ", "))
	}
	line(w, "Traffic between devices: %s a run.", size(p.TrafficBytes))
	used := map[int]bool{}
	for _, s := range m.Stages {
		used[s.Device] = true
	}
	if len(used) < len(m.Devices) {
		line(w, "The plan uses %d of the %d devices.", len(used), len(m.Devices))
	}
	printAssumed(w, p.Assumed)
}

func printAssumed(w io.Writer, assumed []partition.Assumption) {
	for _, kind := range []struct {
		basis partition.Basis
		how   string
	}{
		{partition.FromBound, "depends on data, and is costed at its largest"},
		{partition.FromRun, "is costed as on one run, and other data may need more"},
		{partition.FromGuess, "is unknown, so the peaks rest on a guess"},
	} {
		var values []string
		for _, a := range assumed {
			if a.Basis == kind.basis {
				values = append(values, fmt.Sprintf("%q, %s,", a.Value, a.Type))
			}
		}
		if len(values) == 1 {
			line(w, "The size of %s %s.", values[0], kind.how)
		} else if len(values) > 1 {
			line(w, "The size of %s %s. The manifest lists %d more.", values[0], kind.how, len(values)-1)
		}
	}
}

// duration writes seconds to three digits.
func duration(seconds float64) string {
	d, unit := time.Duration(seconds*float64(time.Second)), time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
