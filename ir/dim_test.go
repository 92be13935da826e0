package ir

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// randomExpression returns a Dim and its exact value, which is nil after a division by zero.
func randomExpression(r *rand.Rand, sizes map[string]int64, depth int) (Dim, *big.Int) {
	if depth == 0 && r.IntN(2) == 0 {
		name := []string{"a", "b"}[r.IntN(2)]
		return Symbol(name), big.NewInt(sizes[name])
	} else if depth == 0 {
		n := []int{-2, -1, 0, 1, 2, 3, 6, 1 << 32, math.MaxInt, math.MinInt}[r.IntN(10)]
		return Const(n), big.NewInt(int64(n))
	}
	d, x := randomExpression(r, sizes, r.IntN(depth))
	e, y := randomExpression(r, sizes, r.IntN(depth))
	switch operation := r.IntN(8); {
	case x == nil || y == nil || operation == 3 && y.Sign() == 0:
		return Unknown, nil
	case operation == 0:
		return d.Add(e), x.Add(x, y)
	case operation == 1:
		return d.Sub(e), x.Sub(x, y)
	case operation == 2:
		return d.Mul(e), x.Mul(x, y)
	case operation == 4:
		return d.Min(e), slices.MinFunc([]*big.Int{x, y}, (*big.Int).Cmp)
	case operation == 5:
		return d.Max(e), slices.MaxFunc([]*big.Int{x, y}, (*big.Int).Cmp)
	case operation > 5:
		by := 1 + r.IntN(6)
		return d.FloorDiv(by), x.Div(x, big.NewInt(int64(by)))
	}
	return d.Div(e), x.Quo(x, y)
}

func TestDimAgreesWithEvaluation(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 100000 {
		sizes := map[string]int64{"a": r.Int64N(9), "b": r.Int64N(9)}
		d, want := randomExpression(r, sizes, 6)
		got, known := d.At(func(symbol string) int { return int(sizes[symbol]) }).Int()
		if known && want != nil && (big.NewInt(int64(got)).Cmp(want) != 0 || d.AtLeast(1) && got < 1 || d.AtLeast(0) && got < 0) {
			t.Fatalf("%v at %v should be %v", d, sizes, want)
		}
	}
}

func TestDimIsCanonical(t *testing.T) {
	a, b := Symbol("a"), Symbol("b")
	for _, pair := range [][2]Dim{
		{a.Mul(b), b.Mul(a)},
		{a.Add(a), Const(2).Mul(a)},
		{a.Add(Const(3)).Sub(a), Const(3)},
		{Shape{a, b, Const(768)}.Count().Div(b.Mul(Const(64))), a.Mul(Const(12))},
		{a.Mul(Const(4)).Add(Const(2)).Div(Const(2)), a.Add(a).Add(Const(1))},
		{a.Add(b).Sub(a), b},
		{a.Add(Const(2)).Mul(b.Sub(Const(3))).Div(b.Sub(Const(3))), a.Add(Const(2))},
		{a.CeilDiv(2).CeilDiv(4), a.CeilDiv(8)},
		{a.Times(6).Add(Const(5)).FloorDiv(2), a.Times(3).Add(Const(2))},
		{a.Min(b), b.Min(a)},
		{a.Min(b).Add(b.Max(a)), a.Add(b)},
		{a.Min(Const(512)).Max(Const(0)).Min(a), a.Min(Const(512))},
		{a.FloorDiv(3).Min(a), a.FloorDiv(3)},
		{Unknown.Mul(Const(0)), Const(0)},
	} {
		if !pair[0].Same(pair[1]) {
			t.Errorf("%v is not %v", pair[0], pair[1])
		}
	}
	if Unknown.Same(Unknown) || Symbol("a*b").Same(a.Mul(b)) || Symbol("?") == Unknown {
		t.Error("different sizes are taken for the same")
	}
}

func TestSizeNeverWraps(t *testing.T) {
	for _, sizes := range [][]int{{1 << 32, 1 << 32}, {1 << 62}, {-1}} {
		if size, ok := (Type{DType: tensor.Float32, Shape: ShapeOf(sizes...)}).Size(); ok {
			t.Errorf("%v takes %d bytes", sizes, size)
		}
	}
	if size, ok := TensorType(tensor.Int4, Const(3), Const(3)).Size(); size != 5 || !ok {
		t.Errorf("nine nibbles take %d bytes", size)
	}
}
