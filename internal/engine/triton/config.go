package triton

import (
	"fmt"
	"strings"

	"github.com/onnxsplit/onnxsplit/folder"
)

// pbtxt is an inference.ModelConfig in protobuf's text format.
type pbtxt struct{ strings.Builder }

func (t *pbtxt) line(format string, args ...any) { fmt.Fprintf(t, format+"\n", args...) }

// quoted writes any bytes as a string that every parser of the format reads alike.
func quoted(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}

// begin leaves batching off, as nothing says that the first axis of every value is the batch.
func begin(name, runner string, inputs, outputs []port) *pbtxt {
	t := new(pbtxt)
	t.line("name: %s\n%s\nmax_batch_size: 0", quoted(name), runner)
	t.ports("input", inputs)
	t.ports("output", outputs)
	return t
}

func (t *pbtxt) ports(field string, ports []port) {
	for _, p := range ports {
		t.line("%s { name: %s data_type: TYPE_%s dims: %s }", field, quoted(p.name), p.dataType, strings.ReplaceAll(fmt.Sprint(p.dims), " ", ", "))
	}
}

func (t *pbtxt) parameter(key string, value any) {
	t.line("parameters { key: %s value { string_value: %s } }", quoted(key), quoted(fmt.Sprint(value)))
}

func (t *pbtxt) mapping(field string, ports []port) {
	for _, p := range ports {
		t.line("    %s { key: %s value: %[2]s }", field, quoted(p.name))
	}
}

func (e *ensemble) config() string {
	t := begin(e.Name, `platform: "ensemble"`, e.inputs, e.outputs)
	t.line("ensemble_scheduling {")
	for _, s := range e.steps {
		t.line("  step {\n    model_name: %s\n    model_version: -1", quoted(s.Name))
		t.mapping("input_map", s.inputs)
		t.mapping("output_map", s.outputs)
		t.line("  }")
	}
	t.line("}")
	return t.String()
}

// stageConfig gives a stage one instance. With the Python backend that is on the CPU, where its values
// arrive, and model.py opens the GPU.
func (e *ensemble) stageConfig(s *step, lean *folder.SessionOptions) string {
	t := begin(s.Name, "backend: "+quoted(string(e.Backend)), s.inputs, s.outputs)
	if s.GPU != nil && e.Backend == ONNXRuntime {
		t.line("instance_group { count: 1 kind: KIND_GPU gpus: [%d] }", *s.GPU)
	} else {
		t.line("instance_group { count: 1 kind: KIND_CPU }")
	}
	if s.GPU != nil && e.Backend == Python {
		t.parameter("gpu", *s.GPU)
	}
	if lean != nil {
		t.parameter("enable_mem_arena", lean.EnableCPUMemArena)
		t.parameter("enable_mem_pattern", lean.EnableMemPattern)
		if e.Backend == Python {
			t.parameter("disable_prepacking", lean.DisablePrepacking && !s.prepack)
		}
	}
	return t.String()
}
