"""The operators on codes of 8 bits and fewer."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from bench.sweep.case import Array, Case, Fed, codes, floats, real, shares, signed_codes, whole

SCALE, ZERO, SIGNED_ZERO = real(0.02), np.array(120, np.uint8), np.array(0, np.int8)
CODED = [SCALE, ZERO]
ONE_CODE = 1.01 / 128  # as a tolerance: a result that lies halfway may be rounded either way


def blocks(n: int) -> Iterator[Case]:
    for name, rows, k in [("a prompt", n // 4, n), ("8 tokens", 8, 2 * n), ("a token", 1, 4 * n)]:
        x = floats(rows, k)
        for bits, level in [(2, 0), (2, 4), (4, 0), (4, 4), (8, 0), (8, 4)]:
            weight: list[Array | Fed | None] = [codes(k, k // 32, 4 * bits), floats(k, k // 32)]
            form = {"K": k, "N": k, "bits": bits, "block_size": 32, "accuracy_level": level}
            title, op = f"MatMulNBits, {bits} bits{' by 8' if level else ''}, {name}", "com.microsoft.MatMulNBits"
            yield Case(title, op, [x], weight, form, tolerance=2e-2)
            if bits == 4 and level:
                yield Case(f"{title}, zero points", op, [x], [*weight, codes(k, (k + 63) // 64)], form, tolerance=2e-2)
                weight = [codes(k, (k + 127) // 128, 64), floats(k, (k + 127) // 128).astype(np.float16)]
                form |= {"block_size": 128}
                yield Case(f"{title}, float16", op, [x.astype(np.float16)], weight, form, tolerance=2e-2)
        text = "w = DequantizeLinear<axis=0, block_size=32>(x1, x2) y0 = MatMul(x0, w)"
        weight = [whole(8, k, k, dtype=ml_dtypes.int4), floats(k // 32, k)]
        yield Case(f"MatMul of dequantized int4, {name}", text, [x], weight, tolerance=2e-2)
    table: list[Array | Fed] = [codes(8 * n, n // 2), Fed(whole(8 * n, n // 4)), floats(8 * n, n // 32)]
    yield Case("GatherBlockQuantized", "com.microsoft.GatherBlockQuantized", [], table, {"block_size": 32})


def byte_products(n: int) -> Iterator[Case]:
    for name, rows, k in [("a prompt", n // 4, n), ("a token", 1, 4 * n)]:
        a, w, out = codes(rows, k), signed_codes(k, k), [real(0.1 * k**0.5), ZERO]
        weight = [w, SCALE, SIGNED_ZERO]
        yield Case(f"MatMulInteger, {name}", "MatMulInteger", [a], [w, ZERO])
        yield Case(f"MatMulInteger, unsigned, {name}", "MatMulInteger", [a], [codes(k, k), ZERO, ZERO])
        yield Case(f"QLinearMatMul, {name}", "QLinearMatMul", [a], [*CODED, *weight, *out], tolerance=ONE_CODE)
        op, bias = "com.microsoft.QGemm", whole(99, k, dtype=np.int32)
        yield Case(f"QGemm, {name}", op, [a], [*CODED, *weight, bias, *out], {"transB": 1}, tolerance=ONE_CODE)
        op = "com.microsoft.MatMulIntegerToFloat"
        yield Case(f"MatMulIntegerToFloat, {name}", op, [a], [w, SCALE, shares(k), ZERO, None, floats(k)])
        op = "com.microsoft.DynamicQuantizeMatMul"
        yield Case(f"DynamicQuantizeMatMul, {name}", op, [floats(rows, k)], [w, shares(k), None, floats(k)])
    x = codes(1, n // 4, 512)
    projection: list[Array | None] = [signed_codes(512, 1536), floats(1536), SCALE, real(1e-3), None, ZERO]
    yield Case("QAttention", "com.microsoft.QAttention", [x], projection, {"num_heads": 8})
    cells = signed_codes(1, n // 4, n)
    each: list[Array] = [np.array([1e-3], np.float32), np.zeros(1, np.int8)]
    op = "com.microsoft.DynamicQuantizeLSTM"
    weights: list[Array | None] = [cells, cells, None, None, None, None, None, *each, *each]
    yield Case("DynamicQuantizeLSTM", op, [floats(32, 8, n // 4)], weights, {"hidden_size": n // 4}, tolerance=5e-2)


def byte_windows(n: int) -> Iterator[Case]:
    side, same = n // 8, {"pads": [1] * 4}
    image, last, bias = codes(1, 64, side, side), codes(1, side, side, 64), whole(99, 64, dtype=np.int32)
    yield Case("ConvInteger", "ConvInteger", [image], [whole(9, 64, 64, 3, 3, dtype=np.uint8)])
    forms: dict[str, tuple[int, int, dict[str, Any]]] = {
        "3x3": (64, 3, same),
        "1x1": (64, 1, {}),
        "depthwise": (1, 3, same | {"group": 64}),
    }
    for name, (channels, taps, form) in forms.items():
        filters = [signed_codes(64, channels, taps, taps), shares(64) / 50, np.zeros(64, np.int8)]
        weights: list[Array | Fed | None] = [*CODED, *filters, real(0.03 * taps * channels**0.5), ZERO, bias]
        yield Case(f"QLinearConv, {name}", "QLinearConv", [image], weights, form, tolerance=ONE_CODE)
        op, form = "com.microsoft.QLinearConv", form | {"channels_last": 1}
        yield Case(f"QLinearConv, {name}, channels last", op, [last], weights, form, tolerance=ONE_CODE)
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    yield Case("MaxPool, uint8", "MaxPool", [image], attributes=window)
    yield Case("NhwcMaxPool", "com.microsoft.NhwcMaxPool", [last], attributes=window)
    for op, attributes in {"QLinearAveragePool": window, "QLinearGlobalAveragePool": {}}.items():
        yield Case(op, f"com.microsoft.{op}", [image], [*CODED, *CODED], attributes, tolerance=ONE_CODE)


def byte_elements(n: int) -> Iterator[Case]:
    x, a, b = floats(n, n), codes(n, n), Fed(codes(n, n))
    yield Case("QuantizeLinear", "QuantizeLinear", [x], [SCALE])
    yield Case("QuantizeLinear, by column", "QuantizeLinear", [x], [shares(n), codes(n)])
    yield Case("QuantizeLinear, 16 bits", "QuantizeLinear", [x], [SCALE, np.array(0, np.int16)])
    yield Case("DequantizeLinear", "DequantizeLinear", [a], CODED)
    yield Case("DequantizeLinear, by row", "DequantizeLinear", [a], [shares(n), codes(n)], {"axis": 0})
    yield Case("DequantizeLinear, blocks", "DequantizeLinear", [a], [shares(n, n // 32)], {"block_size": 32})
    yield Case("DynamicQuantizeLinear", "DynamicQuantizeLinear", [x], outputs=3)
    for name, dtype in {"int4": ml_dtypes.int4, "float8": ml_dtypes.float8_e4m3fn}.items():
        text = "q = QuantizeLinear(x0, x1, x2) y0 = DequantizeLinear(q, x1, x2)"
        yield Case(f"To {name} and back", text, [x], [real(0.5), np.zeros((), dtype)])
    forms: dict[str, tuple[list[Array | Fed | None], dict[str, int]]] = {
        "QLinearAdd": ([*CODED, b, *CODED, *CODED], {}),
        "QLinearMul": ([*CODED, b, *CODED, *CODED], {}),
        "QLinearSigmoid": ([*CODED, real(1 / 256), np.array(0, np.uint8)], {}),
        "QLinearLeakyRelu": ([*CODED, *CODED], {}),
        "QLinearSoftmax": ([*CODED, real(0.04 / n), np.array(0, np.uint8)], {"opset": 13}),
    }
    for op, (weights, attributes) in forms.items():
        yield Case(op, f"com.microsoft.{op}", [a], weights, attributes, tolerance=ONE_CODE)
    parts: list[Array | Fed | None] = [Fed(a), *CODED, b, real(0.01), ZERO]
    yield Case("QLinearConcat", "com.microsoft.QLinearConcat", [], [*CODED, *parts], {"axis": 1}, tolerance=ONE_CODE)
    yield Case("QLinearWhere", "com.microsoft.QLinearWhere", [a > 127], [*parts, *CODED], tolerance=ONE_CODE)
    yield Case("Pack", "Pack", [a % 16], attributes={"bits": 4}, opset=29)
    yield Case("Unpack", "Unpack", [a], [np.array(2 * n)], {"bits": 4}, opset=29)
    for name, (count, size) in {"q4_0": (32, 18), "q8_0": (32, 34), "q4_k": (256, 144)}.items():
        form = {"format": f"gguf:{name}", "shape": [n, 1024]}
        packed = whole(60, n * 1024 // count * size, dtype=np.uint8)
        yield Case(f"DequantizePacked, {name}", "DequantizePacked", [packed], attributes=form, opset=29)


FAMILIES = [blocks, byte_products, byte_windows, byte_elements]
