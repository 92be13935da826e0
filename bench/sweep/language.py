"""Attention, experts and the other operators of language models, for a prompt and for one token."""

from collections.abc import Iterator

import numpy as np

from bench.sweep.case import Array, Case, codes, floats, ints, shares, whole

HEADS, GROUPS, SIZE = 8, 2, 64
WIDTH, NARROW = HEADS * SIZE, GROUPS * SIZE


def lengths(total: int) -> list[Array | None]:
    return [np.array([total - 1], np.int32), np.array(total, np.int32)]


def attention(n: int) -> Iterator[Case]:
    steps, past = n // 2, 4 * n
    heads, groups, cache = floats(1, HEADS, steps, SIZE), floats(1, GROUPS, steps, SIZE), floats(1, GROUPS, past, SIZE)
    wide, narrow, angles = floats(1, steps, WIDTH), floats(1, steps, NARROW), shares(past + steps, SIZE // 2)
    yield Case("Attention", "Attention", [heads] * 3)
    yield Case("Attention, causal groups", "Attention", [heads, groups, groups], attributes={"is_causal": 1})
    yield Case("Attention, mask", "Attention", [heads, heads, heads, floats(steps, steps)])
    yield Case("Attention, softcap", "Attention", [heads] * 3, attributes={"softcap": 5.0})
    yield Case("Attention, float16", "Attention", [heads.astype(np.float16)] * 3, tolerance=1e-2)
    token = [heads[:, :, :1], groups[:, :, :1], groups[:, :, :1]]
    yield Case("Attention, a token", "Attention", [*token, None, cache, cache], outputs=3)
    yield Case("Attention, a fixed cache", "Attention", [token[0], cache, cache, None, None, None, ints(n)], opset=24)
    yield Case("FlexAttention", "ai.onnx.preview.FlexAttention", [heads] * 3)
    yield Case("TensorScatter", "TensorScatter", [cache, token[1], ints(5)], opset=24)

    op, counts = "com.microsoft.GroupQueryAttention", {"num_heads": HEADS, "kv_num_heads": GROUPS}
    prompt: list[Array | None] = [wide, narrow, narrow, None, None, *lengths(steps)]
    step: list[Array | None] = [wide[:, :1], narrow[:, :1], narrow[:, :1], cache, cache, *lengths(past + 1)]
    for name, fed in {"a prompt": prompt, "a token": step}.items():
        yield Case(f"GroupQueryAttention, {name}", op, fed, [angles, angles], counts | {"do_rotary": 1}, 3)
        window = counts | {"local_window_size": n // 8}
        yield Case(f"GroupQueryAttention, {name}, a window", op, fed, [], window, 3)
        halves = [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in fed]
        yield Case(f"GroupQueryAttention, {name}, float16", op, halves, [], counts, 3, tolerance=1e-2)
    small, scale = codes(1, GROUPS, past, SIZE).view(np.int8), np.array([0.02], np.float32)
    coded = counts | {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    step[3:5] = small, small
    yield Case("GroupQueryAttention, an 8-bit cache", op, step, [*[None] * 5, scale, scale], coded, 3, tolerance=5e-2)

    op, counts, cache = "com.microsoft.MultiHeadAttention", {"num_heads": HEADS}, floats(1, HEADS, n, SIZE)
    yield Case("MultiHeadAttention", op, [wide] * 3, [floats(3 * WIDTH)], counts)
    yield Case("MultiHeadAttention, a token", op, [*[wide[:, :1]] * 3, None, None, None, cache, cache], [], counts, 3)
    yield Case("MultiHeadAttention, across", op, [wide[:, :1], cache, cache], [], counts)
    projection = [floats(WIDTH, 3 * WIDTH) / 32, floats(3 * WIDTH)]
    yield Case("Attention, packed", "com.microsoft.Attention", [wide], projection, counts)
    mask = np.ones((1, steps), np.int32)
    yield Case("Attention, packed, padded", "com.microsoft.Attention", [wide], [*projection, mask], counts)


def positions(n: int) -> Iterator[Case]:
    steps = n // 2
    heads, angles, places = floats(1, HEADS, steps, SIZE), floats(steps, SIZE // 2), np.arange(steps)[None]
    yield Case("RotaryEmbedding", "RotaryEmbedding", [heads], [angles[None], angles[None]])
    yield Case("RotaryEmbedding, interleaved", "RotaryEmbedding", [heads], [angles, angles, places], {"interleaved": 1})
    wide = floats(1, steps, WIDTH)
    yield Case("RotaryEmbedding, ONNX Runtime's", "com.microsoft.RotaryEmbedding", [wide, places], [angles, angles])
    tables = [floats(4 * n, WIDTH), floats(steps, WIDTH), floats(2, WIDTH), floats(WIDTH), floats(WIDTH)]
    ids = [whole(4 * n, 1, steps, dtype=np.int32), whole(2, 1, steps, dtype=np.int32)]
    yield Case("EmbedLayerNormalization", "com.microsoft.EmbedLayerNormalization", ids, tables, outputs=2)


def states(n: int) -> Iterator[Case]:
    for name, steps in {"a prompt": n // 4, "a token": 1}.items():
        x, state = floats(1, steps, n // 8 * HEADS) / n**0.5, floats(1, HEADS, n // 8, n // 8)
        fed: list[Array | None] = [x, x, x, state, -shares(1, steps, HEADS), shares(1, steps, HEADS)]
        counts = {"q_num_heads": HEADS, "kv_num_heads": HEADS}
        yield Case(f"LinearAttention, {name}", "com.microsoft.LinearAttention", fed, [], counts, 2)
        fed = [floats(1, 4 * n, steps), floats(4 * n, 1, 4), floats(4 * n), floats(1, 4 * n, 3)]
        op = "com.microsoft.CausalConvWithState"
        yield Case(f"CausalConvWithState, {name}", op, fed, [], {"activation": "silu"}, 2)
    x, hidden = floats(32, 8, n // 4), n // 4
    for op, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
        cells = floats(1, gates * hidden, hidden) / n
        yield Case(op, op, [x], [cells, cells], {"hidden_size": hidden})
    cells, both = floats(2, 4 * hidden, hidden) / n, {"hidden_size": hidden, "direction": "bidirectional"}
    yield Case("LSTM, one sample, both ways", "LSTM", [floats(128, 1, hidden)], [cells, cells], both)


def experts(n: int) -> Iterator[Case]:
    count, width = 8, max(n // 2, 32)
    gated = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    up, down = floats(count, 2 * n, width) / n, floats(count, width, n) / n
    for name, tokens in {"a prompt": n // 8, "a token": 1}.items():
        fed: list[Array | None] = [floats(tokens, width), floats(tokens, count)]
        yield Case(f"MoE, {name}", "com.microsoft.MoE", fed, [up, None, down], gated)
        for bits, block in [(4, 32), (4, 0), (8, 32)]:

            def layer(rows: int, columns: int, bits: int = bits, block: int = block) -> list[Array]:
                scales = shares(count, rows, columns // block) if block else shares(count, rows)
                return [codes(count, rows, columns * bits // 8), scales / (n << bits)]

            form = gated | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
            title = f"QMoE, {bits} bits{'' if block else ' by row'}, {name}"
            weights = [*layer(2 * n, width), None, *layer(width, n)]
            yield Case(title, "com.microsoft.QMoE", fed, weights, form, tolerance=3e-2)
        choices = whole(count, tokens, 2)
        yield Case(
            f"GroupedMatMul, {name}", "GroupedMatMul", [floats(tokens, n)], [down, choices], {"transB": 1}, opset=29
        )


FAMILIES = [attention, positions, states, experts]
