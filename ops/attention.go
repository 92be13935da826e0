package ops

import (
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() { register(op{name: "Attention", since: 23, inputs: 3, bind: bindAttention}) }

// bindAttention takes the softmax in float32 or the wider type of its operands, or in float64 if
// softmax_precision asks for that.
func bindAttention(n node) rules {
	const mask, pastKey, pastValue, lengths = 3, 4, 5, 6
	heads, keyHeads, causal := n.int("q_num_heads", 0), n.int("kv_num_heads", 0), n.flag("is_causal", false)
	scale, limit, shown := n.float("scale", 0), n.float("softcap", 0), n.int("qk_matmul_output_mode", 0)
	precise := n.dtype("softmax_precision", tensor.Float32) == tensor.Float64
	const scaled, masked, capped, normalised = 0, 1, 2, 3 // the stages at which scores may be shown
	operands := func(c *inference) attentionShapes {
		c.setDType(2, c.in[2].DType)
		return separateHeads(c, heads, keyHeads).withPast(c, pastKey)
	}
	r := attentionRules(operands, func(c *call) {
		show := func(stage int, scores *tensor.Tensor) *tensor.Tensor {
			if stage == shown && c.wants(3) {
				c.convertInto(c.out(3), scores, true)
			}
			return scores
		}
		fresh := c.splitHeads(c.in(1), keyHeads)
		k, v := c.after(c.in(pastKey), fresh), c.after(c.in(pastValue), c.splitHeads(c.in(2), keyHeads))
		scores := show(scaled, c.scores(c.splitHeads(c.in(0), heads), k, scale))
		if c.has(mask) {
			c.update(scores, plus, c.paddedMask(c.in(mask), scores))
		}
		if causal {
			c.hideFuture(scores, k.Shape()[2]-fresh.Shape()[2])
		}
		if c.has(lengths) {
			valid := tensor.Values[int](c.in(lengths))
			c.hide(scores, never, func(sample, _ int) (int, int) { return 0, valid[sample] })
		}
		scores = show(capped, c.capped(show(masked, scores), limit))
		weights := show(normalised, softmax(c, c.convert(scores, either(precise, tensor.Float64, scores.DType()))))
		y := c.weighValues(c.convert(weights, v.DType()), v)
		c.setOut(0, c.joinHeads(c.convert(y, scores.DType()), c.in(0).Rank()))
		c.setOut(1, k)
		c.setOut(2, v)
	})
	r.factors = func(c *inference) []Factor { return []Factor{operands(c).factor(c, mask, 0, 1, 2, pastKey, pastValue)} }
	r.adapt = shareHeads("q_num_heads", "kv_num_heads")
	return r
}
