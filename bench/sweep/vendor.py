"""The fused operators that ONNX Runtime's optimizers leave in models."""

from collections.abc import Iterator

from bench.sweep.case import Case, floats


def fused(n: int) -> Iterator[Case]:
    x, row, w, image = floats(n, n), floats(n), floats(n, n), floats(1, 64, n // 8, n // 8)
    yield Case("QuickGelu", "com.microsoft.QuickGelu", [x])
    for op in ["BiasGelu", "FastGelu"]:
        yield Case(op, f"com.microsoft.{op}", [x], [row])
    yield Case("SkipLayerNormalization", "com.microsoft.SkipLayerNormalization", [x[None], w[None]], [row] * 3)
    text = 'y0, "", "", y1 = com.microsoft.SkipSimplifiedLayerNormalization(x0, x1, x2)'
    yield Case("SkipSimplifiedLayerNormalization", text, [x[None], w[None]], [row], outputs=2)
    yield Case("FusedMatMul", "com.microsoft.FusedMatMul", [x[: n // 4]], [w], {"transB": 1, "alpha": 0.5})
    yield Case("FusedGemm", "com.microsoft.FusedGemm", [x[: n // 4]], [w, row], {"activation": "Relu"})
    form = {"activation": "Relu", "pads": [1] * 4}
    yield Case("FusedConv", "com.microsoft.FusedConv", [image], [floats(64, 64, 3, 3), floats(64)], form)
    yield Case("CDist", "com.microsoft.CDist", [floats(n // 4, 64)], [floats(n, 64)], {"metric": "euclidean"})


def channel_blocks(n: int) -> Iterator[Case]:
    image, domain = floats(1, 64, n // 8, n // 8), "com.microsoft.nchwc"
    yield Case("ReorderInput", f"{domain}.ReorderInput", [image])
    yield Case("ReorderOutput", f"{domain}.ReorderOutput", [image], attributes={"channels": 64})
    yield Case("Conv, blocks, 3x3", f"{domain}.Conv", [image], [floats(64, 64, 3, 3)], {"pads": [1] * 4})
    yield Case("Conv, blocks, 1x1", f"{domain}.Conv", [image], [floats(64, 64, 1, 1)])
    yield Case("Conv, blocks, depthwise", f"{domain}.Conv", [image], [floats(64, 1, 3, 3)], {"group": 64})
    for op in ["MaxPool", "AveragePool"]:
        yield Case(f"{op}, blocks", f"{domain}.{op}", [image], attributes={"kernel_shape": [3, 3], "strides": [2, 2]})
    yield Case("GlobalAveragePool, blocks", f"{domain}.GlobalAveragePool", [image])
    yield Case("Upsample, blocks", f"{domain}.Upsample", [image], attributes={"scales": [1, 1, 2, 2]})


FAMILIES = [fused, channel_blocks]
