package ops_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

var extremeRounds = flag.Int("extremes", 60, "how often TestExtremeValues distorts each specimen")

var (
	extremeInts   = []int{0, 0, -1, -7, 1 << 12, 1<<31 - 1, 1 << 32, 1 << 40, -1 << 40, 1 << 62, math.MaxInt, math.MinInt}
	extremeFloats = []float64{0, -1, 1e-30, 1e-9, 3e3, 1e9, 1e19, -1e19, math.MaxFloat32, math.Inf(1), math.Inf(-1), math.NaN()}
	vastSizes     = []int{1 << 27, 1<<31 - 1, 1 << 40}
)

// TestExtremeValues runs every operator with sizes, attributes and elements that no real model has.
// A result and an error are both right. To crash, to hang or to take memory without asking is not.
func TestExtremeValues(t *testing.T) {
	const memoryLimit, patience = 64 << 20, time.Minute
	defer func(limit func() int) { tensor.MemoryLimit = limit }(tensor.MemoryLimit)
	tensor.MemoryLimit = func() int { return memoryLimit }
	for _, operator := range ops.Registered() {
		t.Run(operator, func(t *testing.T) {
			for _, nodes := range specimensOf(t, operator) {
				for seed := range *extremeRounds {
					s, r := specimenOf(nodes), rand.New(rand.NewPCG(uint64(seed), uint64(len(nodes))))
					changes := s.distort(r)
					watchdog := time.AfterFunc(patience, func() { panic(fmt.Sprintf("%s hangs with %s", nodes, changes)) })
					ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond) // a Scan may be long
					before := allocatedBytes()
					_ = s.run(ctx)
					if taken := allocatedBytes() - before; taken > 8*memoryLimit {
						t.Errorf("%s takes %d MiB with %s", nodes, taken>>20, changes)
					}
					cancel()
					watchdog.Stop()
				}
			}
		})
	}
}

func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// distort makes up to three changes, and says which.
func (s specimen) distort(r *rand.Rand) (changes []string) {
	distortions := []func(*rand.Rand) string{s.distortAttribute, s.distortAttribute, s.distortElements, s.distortSizes, s.swapOperand}
	for try, wanted := 0, 1+r.IntN(3); try < 8 && len(changes) < wanted; try++ {
		if change := pick(r, distortions)(r); change != "" {
			changes = append(changes, change)
		}
	}
	return changes
}

func pick[T any](r *rand.Rand, options []T) T { return options[r.IntN(len(options))] }

// overwrite returns a copy of values in which one, some or all are extreme.
func overwrite[T any](r *rand.Rand, values, extremes []T) []T {
	values = slices.Clone(values)
	extreme, chosen, chance := pick(r, extremes), r.IntN(len(values)), pick(r, []float64{0, 0.5, 1})
	for i := range values {
		if i == chosen || r.Float64() < chance {
			values[i] = extreme
		}
		if r.IntN(4) == 0 {
			extreme = pick(r, extremes)
		}
	}
	return values
}

func (s specimen) distortAttribute(r *rand.Rand) string {
	if len(s.node().Attrs) == 0 {
		return ""
	}
	name := pick(r, s.node().Attrs).Name
	switch value := s.node().Attr(name).(type) {
	case int:
		s.node().SetAttr(name, pick(r, extremeInts))
	case float32:
		s.node().SetAttr(name, float32(pick(r, extremeFloats)))
	case []int:
		s.node().SetAttr(name, overwrite(r, value, extremeInts))
	default:
		return ""
	}
	return fmt.Sprintf("%s=%v", name, s.node().Attr(name))
}

func (s specimen) distortElements(r *rand.Rand) string {
	if len(s.operands) == 0 {
		return ""
	}
	name := pick(r, slices.Sorted(maps.Keys(s.operands)))
	switch t := s.operands[name]; {
	case t.Len() == 0 || t.DType() == tensor.String:
		return ""
	case t.DType().IsFloat():
		s.operands[name] = tensor.FromValues(t.DType(), overwrite(r, tensor.Values[float64](t), extremeFloats), t.Shape()...)
	default:
		s.operands[name] = tensor.FromValues(t.DType(), overwrite(r, tensor.Values[int](t), extremeInts), t.Shape()...)
	}
	return fmt.Sprintf("%s=%.4g", name, tensor.Values[float64](s.operands[name]))
}

// distortSizes makes some sizes 0 and others vast, alike in all operands so that they still suit
// each other. An operand that would be vast and not empty stays as it is.
func (s specimen) distortSizes(r *rand.Rand) (change string) {
	replaced := map[int]int{}
	for _, name := range slices.Sorted(maps.Keys(s.operands)) {
		shape := slices.Clone(s.operands[name].Shape())
		for axis, size := range shape {
			if _, ok := replaced[size]; !ok {
				replaced[size] = pick(r, []int{size, size, 0, 0, pick(r, vastSizes)})
			}
			shape[axis] = replaced[size]
		}
		if slices.Contains(shape, 0) && tensor.CheckShape(shape) == nil {
			s.operands[name] = tensor.New(s.operands[name].DType(), shape...)
			change += fmt.Sprintf("%s is %v ", name, shape)
		}
	}
	return change
}

// swapOperand puts a tensor of another type or shape in the place of an operand.
func (s specimen) swapOperand(r *rand.Rand) string {
	if len(s.operands) == 0 {
		return ""
	}
	name := pick(r, slices.Sorted(maps.Keys(s.operands)))
	other := pick(r, []string{"f", "f", "d", "i", "i", "u", "b", "s"})
	for range pick(r, []int{s.operands[name].Rank(), r.IntN(5)}) {
		other += fmt.Sprint("_", 1+r.IntN(5))
	}
	s.operands[name] = specimenOperand(other)
	return name + " is " + other
}
