package runtime

import (
	"slices"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Most nodes of an export with dynamic axes work out sizes, positions and masks from the shapes of its
// inputs. A prepared program keeps their results for as long as those shapes stay the same.

// largestRemembered bounds the bytes of one result that is kept.
const largestRemembered = 1 << 20

// rememberSizes makes the steps that follow from shapes and weights alone keep their last results.
func (p *Program) rememberSizes(r *routine) {
	fromShapes := make([]bool, r.slots)
	varies := func(slot int) bool {
		return slot != omitted && !fromShapes[slot] && (r.constants[slot] == nil || slices.Contains(r.inputs, slot))
	}
	for i := range r.steps {
		s := &r.steps[i]
		switch {
		case p.options.operator(s.node) != nil || ops.Random(s.node) || s.subgraphs != nil:
			continue
		case s.node.Is("Shape", "Size"):
			s.compute = remembering(s.compute, shapeOfFirst)
		case !slices.ContainsFunc(s.inputs, varies):
			// Weights and kept results never change, so the same tensors have the same content.
			s.compute = remembering(s.compute, func(inputs []tensor.Value) ([]tensor.Value, bool) { return inputs, true })
		default:
			continue
		}
		for _, slot := range s.outputs {
			if slot != omitted {
				fromShapes[slot] = true
			}
		}
	}
}

func shapeOfFirst(inputs []tensor.Value) (shape []int, ok bool) {
	t, ok := inputs[0].(*tensor.Tensor)
	if !ok {
		return nil, false
	}
	return t.Shape(), true
}

// remembering gives the last outputs of compute again while the key of its inputs is the same.
func remembering[K comparable](compute computation, keyOf func(inputs []tensor.Value) ([]K, bool)) computation {
	type memory struct {
		key     []K
		outputs []tensor.Value
	}
	var last atomic.Pointer[memory]
	return func(env *ops.Env, inputs []tensor.Value) ([]tensor.Value, error) {
		key, ok := keyOf(inputs)
		if m := last.Load(); ok && m != nil && slices.Equal(m.key, key) {
			return m.outputs, nil
		}
		outputs, err := compute(env, inputs)
		if err != nil || !ok || slices.ContainsFunc(outputs, tooLargeToKeep) {
			return outputs, err
		}
		m := &memory{slices.Clone(key), make([]tensor.Value, len(outputs))}
		for i, output := range outputs {
			m.outputs[i] = tensor.Clone(output) // out of the arena
		}
		last.Store(m)
		return m.outputs, nil
	}
}

func tooLargeToKeep(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return v != nil && (!ok || t.Len()*t.DType().Width() > largestRemembered)
}
