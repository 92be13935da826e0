package program

import "github.com/onnxsplit/onnxsplit/partition/target"

// Times are the estimated seconds of a program.
type Times struct {
	// Seconds is what each device spends on one run: on its steps, and on sending and receiving.
	Seconds []float64

	// Latency is from the inputs to the outputs of one run, with the devices working at the same time.
	Latency float64
}

// Time estimates a scheduled program in the scenario that its steps were timed in. A device runs its
// stages in order, and a stage starts once all that it reads has come over the device's link. The
// model's inputs are there from the start.
func (p *Program) Time(t target.Target, scenario int) Times {
	times, flows := Times{Seconds: make([]float64, p.Devices)}, p.flows(scenario, false)
	ends, free := make([]float64, len(p.Stages)), make([]float64, p.Devices)
	handedOut := 0.0 // when the host has sliced the inputs
	for i, stage := range p.Stages {
		work := 0.0
		for _, s := range stage.Steps {
			work += s.Seconds
		}
		if stage.Device == Host {
			times.Latency += work
			handedOut = times.Latency
			continue
		}
		start, delay, receiving := max(free[stage.Device], handedOut), 0.0, 0.0
		for ; len(flows) > 0 && flows[0].To == i; flows = flows[1:] {
			from := p.Stages[flows[0].From].Device
			latency, transfer := t.Transfer(from, stage.Device, 0), t.Transfer(from, stage.Device, flows[0].Bytes)
			times.Seconds[from] += transfer
			times.Seconds[stage.Device] += transfer
			start, delay, receiving = max(start, ends[flows[0].From]), max(delay, latency), receiving+transfer-latency
		}
		times.Seconds[stage.Device] += work
		ends[i] = start + delay + receiving + work
		free[stage.Device], times.Latency = ends[i], max(times.Latency, ends[i])
	}
	return times
}
