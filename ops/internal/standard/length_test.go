package standard

import (
	"math/rand/v2"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
)

func TestSymbolicLengthIsThatOfAnySize(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	for range 3000 {
		s := sliding{overhangs: r.IntN(2) == 0, padding: padding(r.IntN(4))}
		s.ceil = s.overhangs && r.IntN(2) == 0
		a := kernel.Axis{Kernel: 1 + r.IntN(4), Stride: 1 + r.IntN(4), Dilation: 1 + r.IntN(2), PadBegin: r.IntN(3), PadEnd: r.IntN(3)}
		length := s.length(a, ir.Symbol("in"))
		for in := 1; in < 20; in++ {
			if room := in + a.PadBegin + a.PadEnd - reach(a); room < 0 && !s.same() && (!s.overhangs || room/a.Stride < -1) {
				continue
			}
			if got, want := length.At(func(string) int { return in }), s.over(a, in).Out; got != ir.Const(want) {
				t.Fatalf("%+v of %+v over %d: %v is %v, want %d", a, s, in, length, got, want)
			}
		}
	}
}
