package triton

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ensemble is a folder as Triton will take it. Triton refuses a step without inputs, and a value or an
// input that nothing reads.
type ensemble struct {
	Options
	inputs, outputs []port
	steps           []*step
}

type step struct {
	Stage
	graph           *ir.Graph
	prepack         bool
	inputs, outputs []port
}

type port struct {
	name, dataType string
	dims           []int
}

func newEnsemble(f *folder.Folder, options Options) (*ensemble, error) {
	e, inputs := &ensemble{Options: options}, f.Whole.Graph.Required()
	if len(inputs) == 0 {
		return nil, errors.New("the model has no input, and an ensemble needs one")
	}
	if defaults := len(f.Whole.Graph.Inputs) - len(inputs); defaults > 0 && f.Whole.IRVersion >= ir.SeparateInitializers {
		e.Note(fmt.Sprintf("%d of the model's inputs have defaults, which a request cannot override", defaults))
	}
	if err := e.chooseSteps(f); err != nil {
		return nil, err
	}
	e.connect(inputs)
	made := map[string]port{}
	for _, v := range inputs {
		p, err := e.portOf(v)
		if err != nil {
			return nil, err
		}
		e.inputs, made[v.Name] = append(e.inputs, p), p
	}
	for _, s := range e.steps {
		if err := e.describe(s); err != nil {
			return nil, err
		}
		for _, p := range s.outputs {
			made[p.name] = p
		}
	}
	for _, v := range f.Whole.Graph.Outputs {
		e.outputs = append(e.outputs, made[v.Name])
	}
	if lean := f.Manifest.SessionOptions; lean != nil && lean.DisablePrepacking && e.CPU && e.Backend == ONNXRuntime {
		e.Note("Triton's onnxruntime backend cannot turn prepacking off, so a stage may take more than its planned peak; --backend python can")
	}
	return e, nil
}

// chooseSteps keeps the stages that compute something that is read, and only those of their outputs. An
// input that is also an output needs no step.
func (e *ensemble) chooseSteps(f *folder.Folder) error {
	wanted := map[string]bool{}
	for _, v := range f.Whole.Graph.Outputs {
		wanted[v.Name] = true
	}
	digits := max(2, len(strconv.Itoa(len(f.Stages)-1)))
	for i, g := range slices.Backward(f.Stages) {
		inputs := g.Required()
		g.Outputs = slices.DeleteFunc(g.Outputs, func(v *ir.Value) bool { return !wanted[v.Name] || slices.Contains(inputs, v) })
		if len(g.Outputs) == 0 {
			continue
		}
		for _, v := range g.Outputs {
			delete(wanted, v.Name)
		}
		for _, v := range inputs {
			wanted[v.Name] = true
		}
		s := f.Manifest.Stages[i]
		name := fmt.Sprintf("%s-stage-%0*d", e.Name, digits, i)
		e.steps = append(e.steps, &step{Stage: Stage{name, e.gpuOf(s.Device)}, graph: g, prepack: s.Prepack})
	}
	if slices.Reverse(e.steps); len(e.steps) == 0 {
		return errors.New("the model only returns its inputs, and an ensemble needs a step")
	}
	return nil
}

// connect gives the first step each input that none reads, and the first input to each step that has none.
func (e *ensemble) connect(inputs []*ir.Value) {
	read := map[string]bool{}
	for _, s := range e.steps {
		for _, v := range s.graph.Required() {
			read[v.Name] = true
		}
	}
	for _, v := range inputs {
		if !read[v.Name] {
			e.steps[0].graph.AddInput(v.Name, v.Type)
		}
	}
	for _, s := range e.steps {
		if len(s.graph.Required()) == 0 {
			s.graph.AddInput(inputs[0].Name, inputs[0].Type)
		}
	}
}

// describe lists the ports of a step. The onnxruntime backend wants an output's sizes just as ONNX Runtime
// infers them, so the file and the configuration both get each size that is certain.
func (e *ensemble) describe(s *step) error {
	facts, err := ops.InferAgreed(s.graph, nil)
	if err != nil {
		return fmt.Errorf("%s: %w", s.Name, err)
	}
	for _, v := range s.graph.Required() {
		p, err := e.portOf(v)
		if err != nil {
			return err
		}
		s.inputs = append(s.inputs, p)
	}
	for _, v := range s.graph.Outputs {
		t, inferred := v.Type, facts.Declarable(v)
		if t.Shape == nil {
			t = inferred
		}
		for axis, size := range inferred.Shape {
			if size.IsConst() && len(inferred.Shape) == len(t.Shape) {
				t.Shape = t.Shape.With(axis, size)
			}
		}
		v.Declare(t)
		p, err := e.portOf(v)
		if err != nil {
			return err
		}
		s.outputs = append(s.outputs, p)
	}
	return nil
}

var dataTypes = map[tensor.DType]string{
	tensor.Bool: "BOOL", tensor.String: "STRING",
	tensor.Uint8: "UINT8", tensor.Uint16: "UINT16", tensor.Uint32: "UINT32", tensor.Uint64: "UINT64",
	tensor.Int8: "INT8", tensor.Int16: "INT16", tensor.Int32: "INT32", tensor.Int64: "INT64",
	tensor.BFloat16: "BF16", tensor.Float16: "FP16", tensor.Float32: "FP32", tensor.Float64: "FP64",
}

// portOf describes a value. Triton has no scalars and no fixed size of 0: a scalar passes with the shape [1].
func (e *ensemble) portOf(v *ir.Value) (port, error) {
	t := v.Type
	switch {
	case t.Kind != ir.Tensor || dataTypes[t.DType] == "" || t.DType == tensor.BFloat16 && e.Backend == Python:
		return port{}, fmt.Errorf("%q is a %v, which Triton's %s backend cannot pass", v.Name, t, e.Backend)
	case t.Shape == nil:
		return port{}, fmt.Errorf("%q has no known rank, and Triton needs one; declare its shape in the source", v.Name)
	case len(t.Shape) == 0:
		return port{v.Name, dataTypes[t.DType], []int{1}}, nil
	}
	p := port{name: v.Name, dataType: dataTypes[t.DType]}
	for _, d := range t.Shape {
		size, fixed := d.Int()
		if fixed && size == 0 && e.Backend == ONNXRuntime {
			return port{}, fmt.Errorf("%q is a %v, and Triton's %s backend takes no fixed size of 0; give --backend %s", v.Name, t, e.Backend, Python)
		} else if !fixed || size < 1 {
			size = -1
		}
		p.dims = append(p.dims, size)
	}
	return p, nil
}
