package ops_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// productOf multiplies matrices of the given sizes, which left and right give by their indices.
func productOf(dtype tensor.DType, batch []int, m, n, k int, left, right func(index ...int) float64) array {
	return tabulate(dtype, slices.Concat(batch, []int{m, n}), func(i []int) float64 {
		lead, row, column := i[:len(batch)], i[len(batch)], i[len(batch)+1]
		return sumOver([]int{k}, func(p []int) float64 {
			return left(slices.Concat(lead, []int{row, p[0]})...) * right(slices.Concat(lead, []int{p[0], column})...)
		})
	})
}

func TestMatMul(t *testing.T) {
	trials(t, 60, func(r trial) {
		dtype, batch, s := oneOf(r, append(floatTypes, tensor.Int64)...), r.sizes(2, 1, 3), r.sizes(3, 1, 20)
		left, right := r.narrowed(batch), r.narrowed(batch)
		a, b := r.draw("a", dtype, append(left, s[0], s[2])...), r.draw("b", dtype, append(right, s[2], s[1])...)
		r.expect(13, "y = MatMul(a, b)", productOf(dtype, spanned(left, right), s[0], s[1], s[2], a.at, b.at))

		v := r.draw("v", dtype, s[2])
		want := productOf(dtype, right, 1, s[1], s[2], v.at, b.at)
		want.shape = append(right, s[1])
		r.expect(13, "y = MatMul(v, b)", want)
	})
}

func TestGemm(t *testing.T) {
	trials(t, 60, func(r trial) {
		dtype, s, flip := oneOf(r, floatTypes...), r.sizes(3, 1, 20), r.sizes(2, 0, 1)
		operand := func(name string, transposed int, shape ...int) func(...int) float64 {
			a := r.draw(name, dtype, shape[transposed], shape[1-transposed])
			return func(i ...int) float64 { return a.at(i[transposed], i[1-transposed]) }
		}
		ab := productOf(dtype, nil, s[0], s[1], s[2], operand("a", flip[0], s[0], s[2]), operand("b", flip[1], s[2], s[1]))
		c, beta := r.draw("c", dtype, r.narrowed(ab.shape)...), oneOf(r, 0, 1, 2.5)
		r.expect(13, fmt.Sprintf("y = Gemm<transA=%d, transB=%d, alpha=0.5, beta=%.1f>(a, b, c)", flip[0], flip[1], beta),
			tabulate(dtype, ab.shape, func(i []int) float64 { return ab.at(i...)/2 + beta*c.at(i...) }))
	})
}

func TestEinsum(t *testing.T) {
	for equation, spelled := range map[string]string{
		"ij,jk": "ij,jk->ik", "Ba,aA": "Ba,aA->AB", "...ii->...i": "xyii->xyi", "a...b, b... -> ...a": "axyb,by->xya",
		"ij,jk,kl->li": "ij,jk,kl->li", "ab,cd->da": "ab,cd->da", "iij,jk->": "iij,jk->", "bqd,bkd->bkq": "bqd,bkd->bkq",
	} {
		trials(t, 4, func(r trial) {
			left, result, _ := strings.Cut(spelled, "->")
			letters := string(slices.Compact(slices.Sorted(slices.Values([]rune(strings.ReplaceAll(left, ",", ""))))))
			sizes, dtype := r.sizes(len(letters), 1, 4), oneOf(r, floatTypes...)
			along := func(term string, all []int) (picked []int) {
				for _, letter := range term {
					picked = append(picked, all[strings.IndexRune(letters, letter)])
				}
				return picked
			}
			terms, operands := strings.Split(left, ","), map[string]array{}
			for _, term := range terms {
				operands[term] = r.draw(term, dtype, along(term, sizes)...)
			}
			r.expect(12, fmt.Sprintf("out = Einsum<equation=%q>(%s)", equation, left), tabulate(dtype, along(result, sizes), func(out []int) float64 {
				return sumOver(sizes, func(i []int) float64 {
					if !slices.Equal(along(result, i), out) {
						return 0
					}
					product := 1.0
					for _, term := range terms {
						product *= operands[term].at(along(term, i)...)
					}
					return product
				})
			}))
		})
	}
}

func (r trial) byteType() tensor.DType { return oneOf(r, tensor.Int8, tensor.Uint8) }

func TestMatMulInteger(t *testing.T) {
	trials(t, 60, func(r trial) {
		batch, s := r.sizes(2, 1, 3), r.sizes(3, 1, 20)
		left, right := r.narrowed(batch), r.narrowed(batch)
		a, b := r.draw("a", r.byteType(), append(left, s[0], s[2])...), r.draw("b", r.byteType(), append(right, s[2], s[1])...)
		aZero := r.draw("az", a.dtype, oneOf(r, nil, s[:1], append(left, s[0], 1))...)
		bZero := r.draw("bz", b.dtype, oneOf(r, nil, s[1:2], append(right, 1, s[1]))...)
		if len(aZero.shape) == 1 {
			aZero.shape = []int{s[0], 1}
		}
		r.expect(10, "y = MatMulInteger(a, b, az, bz)", productOf(tensor.Int32, spanned(left, right), s[0], s[1], s[2],
			func(i ...int) float64 { return a.at(i...) - aZero.at(i...) }, func(i ...int) float64 { return b.at(i...) - bZero.at(i...) }))
	})
}

func TestQuantizing(t *testing.T) {
	trials(t, 90, func(r trial) {
		shape, axis, block := r.sizes(3, 2, 7), r.IntN(3), oneOf(r, 0, 0, 2, 3)
		blocks := slices.Clone(shape)
		blocks[axis] = (shape[axis] + block - 1) / max(block, 1)
		if block == 0 {
			blocks = oneOf(r, nil, shape[axis:axis+1])
		}
		parameter := func(a array, i []int) float64 {
			if block == 0 {
				return a.at(i[axis])
			}
			return a.at(slices.Replace(slices.Clone(i), axis, axis+1, i[axis]/block)...)
		}
		dtype := oneOf(r, tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Int4, tensor.Uint4, tensor.Int2)
		x, zero := r.draw("x", tensor.Float32, shape...), r.draw("z", dtype, blocks...)
		scale := r.give("s", tabulate(tensor.Float32, blocks, func([]int) float64 { return math.Ldexp(1, -r.IntN(8)) }))
		lowest, codes := 0.0, math.Ldexp(1, dtype.Bits())
		if dtype.IsSigned() {
			lowest = -codes / 2
		}
		q := r.give("q", tabulate(dtype, shape, func(i []int) float64 {
			return min(max(math.RoundToEven(x.at(i...)/parameter(scale, i))+parameter(zero, i), lowest), lowest+codes-1)
		}))
		attributes := fmt.Sprintf("<axis=%d, block_size=%d>", axis, block)
		r.expect(25, "y = QuantizeLinear"+attributes+"(x, s, z)", q)
		r.expect(25, "y = DequantizeLinear"+attributes+"(q, s, z)",
			tabulate(tensor.Float32, shape, func(i []int) float64 { return (q.at(i...) - parameter(zero, i)) * parameter(scale, i) }))
	})
}

func TestMatMulNBits(t *testing.T) {
	trials(t, 30, func(r trial) {
		const block = 16
		m, n, k, bits := 1+r.IntN(4), 1+r.IntN(150), 1+r.IntN(70), oneOf(r, 2, 4, 8)
		blocks := (k + block - 1) / block
		code := func(packed array, column, i int) float64 {
			return float64(int(packed.values[column*len(packed.values)/n+i*bits/8]) >> (i * bits % 8) % (1 << bits))
		}
		a, b := r.draw("a", tensor.Float32, m, k), r.draw("b", tensor.Uint8, n, blocks, block*bits/8)
		scales := r.give("s", tabulate(tensor.Float32, oneOf(r, []int{n, blocks}, []int{n * blocks}), func([]int) float64 { return r.Float64() / float64(int(1)<<bits) }))
		packed, plain := r.draw("packed", tensor.Uint8, n*((blocks*bits+7)/8)), r.draw("plain", tensor.Float32, n, blocks)
		for input, zero := range map[string]func(column, block int) float64{
			"":         func(int, int) float64 { return math.Ldexp(1, bits-1) },
			", packed": func(column, block int) float64 { return code(packed, column, block) },
			", plain":  func(column, block int) float64 { return plain.at(column, block) },
		} {
			r.expect(21, fmt.Sprintf("y = com.microsoft.MatMulNBits<K=%d, N=%d, bits=%d, block_size=%d>(a, b, s%s)", k, n, bits, block, input),
				productOf(tensor.Float32, nil, m, n, k, a.at, func(i ...int) float64 {
					return (code(b, i[1], i[0]) - zero(i[1], i[0]/block)) * scales.values[i[1]*blocks+i[0]/block]
				}))
		}
	})
}
