"""The standard's operators on tensors of numbers."""

from collections.abc import Iterator

import numpy as np
import onnx

from bench.sweep.case import Case, floats, ints, real, rng, shares, whole

UNARY = """Relu Sigmoid Tanh Erf Exp Sin Gelu HardSwish Elu Softplus Floor Sign Abs Neg Round Cos Tan Atan Sinh Cosh Asinh
    Celu Selu LeakyRelu HardSigmoid Softsign Mish Shrink ThresholdedRelu"""


def elementwise(n: int) -> Iterator[Case]:
    x, y, mask = floats(n, n), floats(n, n), whole(2, n, n, dtype=bool)
    for op in UNARY.split():
        yield Case(op, op, [x])
    for op in ["Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh"]:
        yield Case(op, op, [shares(n, n)])
    yield Case("Acosh", "Acosh", [1 + abs(x)])
    yield Case("Swish", "Swish", [x], opset=24)
    for op in ["Expm1", "Log1p"]:
        yield Case(op, op, [abs(x)], opset=29)
    yield Case("SwiGLU", "SwiGLU", [x, y], opset=28)
    yield Case("GeGLU", "GeGLU", [x, y], opset=29)
    for op in ["Add", "Div", "Max", "Less", "PRelu"]:
        yield Case(op, op, [x, y])
    yield Case("Pow", "Pow", [abs(x)], [real(0.75)])
    yield Case("Pow, of tensors", "Pow", [abs(x), shares(n, n)])
    yield Case("Mod", "Mod", [x, y], attributes={"fmod": 1})
    yield Case("Mean", "Mean", [x, y, x])
    for op in ["Tanh", "Sqrt"]:
        yield Case(f"{op}, float64", op, [abs(x).astype(np.float64)])
    yield Case("Mul, float64", "Mul", [x.astype(np.float64), y.astype(np.float64)])
    yield Case("BitwiseAnd", "BitwiseAnd", [whole(99, n, n, dtype=np.int32)] * 2)
    yield Case("BitShift", "BitShift", [whole(8, n, n, dtype=np.uint8)] * 2, attributes={"direction": "LEFT"})
    yield Case("Add, a row", "Add", [x, floats(n)])
    yield Case("Add, short rows", "Add", [x.reshape(-1, 4), floats(4)])
    yield Case("Add, float16", "Add", [x.astype(np.float16), y.astype(np.float16)])
    yield Case("Add, int64", "Add", [whole(99, n, n), whole(99, n, n)])
    yield Case("Equal, int64", "Equal", [whole(9, n, n), whole(9, n, n)])
    yield Case("Sum", "Sum", [x, y, x])
    yield Case("And", "And", [mask, mask.T.copy()])
    yield Case("Where", "Where", [mask, x, y])
    yield Case("Not", "Not", [mask])
    yield Case("IsNaN", "IsNaN", [x])
    yield Case("IsInf", "IsInf", [x])
    yield Case("Clip", "Clip", [x], [real(-1), real(1)])
    yield Case("Mod, int64", "Mod", [whole(99, n, n), 1 + whole(9, n, n)])
    yield Case("Cast, to float16", "Cast", [x], attributes={"to": onnx.TensorProto.FLOAT16})
    yield Case("Cast, to int64", "Cast", [x], attributes={"to": onnx.TensorProto.INT64})
    yield Case("Cast, from bool", "Cast", [mask], attributes={"to": onnx.TensorProto.FLOAT})


def rows(n: int) -> Iterator[Case]:
    x, image, channels = floats(n, n), floats(1, 64, n // 8, n // 8), abs(floats(64))
    for op in ["ReduceSum", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceProd", "ReduceLogSumExp"]:
        yield Case(f"{op}, rows", op, [x], [ints(1)])
        yield Case(f"{op}, columns", op, [x], [ints(0)])
    yield Case("ArgMax", "ArgMax", [x], attributes={"axis": 1})
    yield Case("ArgMax, columns", "ArgMax", [x], attributes={"axis": 0})
    yield Case("TopK", "TopK", [x], [ints(8)], outputs=2)
    yield Case("CumSum", "CumSum", [x], [np.array(1)])
    yield Case("CumSum, columns", "CumSum", [x], [np.array(0)])
    yield Case("LogSoftmax", "LogSoftmax", [x])
    yield Case("Hardmax", "Hardmax", [x])
    yield Case("CumProd", "CumProd", [x], [np.array(1)], opset=26)
    yield Case("LogCumSumExp", "LogCumSumExp", [x], attributes={"axis": 1}, opset=29)
    yield Case("TopK, one long row", "TopK", [x.reshape(1, -1)[:, : 128 * n]], [ints(50)], outputs=2)
    yield Case("TopK, a sort", "TopK", [x[:64]], [ints(n)], outputs=2)
    yield Case("ReduceSum, int64", "ReduceSum", [whole(9, n, n)], [ints(1)])
    yield Case("LpNormalization", "LpNormalization", [x])
    yield Case("MeanVarianceNormalization", "MeanVarianceNormalization", [image])
    yield Case("GroupNormalization", "GroupNormalization", [image], [channels] * 2, {"num_groups": 8})
    yield Case("Softmax", "Softmax", [x])
    yield Case("Softmax, columns", "Softmax", [x], attributes={"axis": 0})
    yield Case("LayerNormalization", "LayerNormalization", [x], [floats(n), floats(n)])
    yield Case("RMSNormalization", "RMSNormalization", [x], [floats(n)])
    yield Case("InstanceNormalization", "InstanceNormalization", [image], [channels] * 2)
    yield Case("BatchNormalization", "BatchNormalization", [image], [channels] * 4)
    yield Case("LRN", "LRN", [image], attributes={"size": 5})


def moving(n: int) -> Iterator[Case]:
    x, image = floats(n, n), floats(1, 64, n // 8, n // 8)
    yield Case("Transpose", "Transpose", [x])
    yield Case("Transpose, channels last", "Transpose", [image], attributes={"perm": [0, 2, 3, 1]})
    yield Case("Concat", "Concat", [x, x], attributes={"axis": 1})
    yield Case("Split", "Split", [x], attributes={"axis": 1, "num_outputs": 2}, outputs=2)
    yield Case("Slice, every other", "Slice", [x], [ints(0), ints(n), ints(1), ints(2)])
    yield Case("Expand", "Expand", [floats(n, 1)], [ints(n, n)])
    yield Case("Tile", "Tile", [x], [ints(1, 2)])
    yield Case("Pad", "Pad", [image], [ints(0, 0, 1, 1, 0, 0, 1, 1)])
    yield Case("Pad, reflect", "Pad", [image], [ints(0, 0, 1, 1, 0, 0, 1, 1)], {"mode": "reflect"})
    yield Case("Trilu", "Trilu", [x])
    yield Case("DepthToSpace", "DepthToSpace", [image], attributes={"blocksize": 2})
    yield Case("SpaceToDepth", "SpaceToDepth", [image], attributes={"blocksize": 2})
    yield Case("CenterCropPad", "CenterCropPad", [x], [ints(n // 2, n + 8)])
    yield Case("EyeLike", "EyeLike", [x])
    yield Case("Gather, columns", "Gather", [x, whole(n, n)], attributes={"axis": 1})
    yield Case("Gather", "Gather", [x, whole(n, n)])
    yield Case("GatherElements", "GatherElements", [x, whole(n, n, n)], attributes={"axis": 1})
    yield Case("ScatterND", "ScatterND", [x, rng.permutation(n).reshape(n, 1), x])
    yield Case("GatherND", "GatherND", [x, whole(n, n * n // 4, 2)])
    places = np.argsort(floats(n, n))
    yield Case("ScatterElements", "ScatterElements", [x, places, x], attributes={"axis": 1})
    yield Case("ScatterElements, add", "ScatterElements", [x, places, x], attributes={"axis": 1, "reduction": "add"})
    yield Case("ReverseSequence", "ReverseSequence", [x.reshape(-1, 4, n), whole(n // 4, 4)])
    yield Case("NonZero", "NonZero", [whole(2, n, n, dtype=bool)])
    yield Case("Compress", "Compress", [x.ravel(), whole(2, n * n, dtype=bool)])
    yield Case("Unique", "Unique", [whole(n, n * n // 8)])
    yield Case("OneHot", "OneHot", [whole(n, n)], [np.array(n), np.array([0, 1], np.float32)])
    yield Case("Range", "Range", [np.array(0)], [np.array(n * n), np.array(1)])
    yield Case("ConstantOfShape", "ConstantOfShape", [ints(n, n)])


def windows(n: int) -> Iterator[Case]:
    image, same = floats(1, 64, n // 8, n // 8), {"pads": [1] * 4}
    yield Case("Conv, 3x3", "Conv", [image], [floats(64, 64, 3, 3)], same)
    yield Case("Conv, 1x1", "Conv", [image], [floats(64, 64, 1, 1)])
    yield Case("Conv, depthwise", "Conv", [image], [floats(64, 1, 3, 3)], same | {"group": 64})
    yield Case("Conv, 1-D", "Conv", [floats(1, 64, 8 * n)], [floats(64, 64, 5)])
    yield Case("Conv, 3-D", "Conv", [floats(1, 16, 8, n // 8, n // 8)], [floats(16, 16, 3, 3, 3)])
    yield Case("ConvTranspose", "ConvTranspose", [image], [floats(64, 16, 4, 4)], same | {"strides": [2, 2]})
    yield Case("Conv, stride 2", "Conv", [floats(1, 3, n // 2, n // 2)], [floats(32, 3, 7, 7)], {"strides": [2, 2]})
    yield Case("Conv, groups", "Conv", [image], [floats(64, 4, 3, 3)], same | {"group": 16})
    yield Case("Conv, dilated", "Conv", [image], [floats(64, 64, 3, 3)], {"pads": [2] * 4, "dilations": [2, 2]})
    yield Case("Conv, depthwise 1-D", "Conv", [floats(1, 256, 2 * n)], [floats(256, 1, 31)], {"group": 256})
    yield Case("ConvTranspose, 1-D", "ConvTranspose", [floats(1, 128, n)], [floats(128, 64, 16)], {"strides": [8]})
    offsets = floats(1, 18, n // 8, n // 8)
    yield Case("DeformConv", "DeformConv", [image], [floats(16, 64, 3, 3), offsets], same)
    yield Case("MaxPool, indices", "MaxPool", [image], [], {"kernel_shape": [2, 2], "strides": [2, 2]}, 2)
    for op in ["MaxPool", "AveragePool", "LpPool"]:
        yield Case(op, op, [image], attributes={"kernel_shape": [3, 3], "strides": [2, 2]})
    for op in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]:
        yield Case(op, op, [image], opset=21)
    smaller = [floats(0), floats(0), ints(1, 3, n // 4, n // 4)]
    yield Case("Resize, antialias", "Resize", [floats(1, 3, n, n)], smaller, {"mode": "linear", "antialias": 1})
    yield Case("AffineGrid", "AffineGrid", [floats(1, 2, 3)], [ints(1, 1, n // 2, n // 2)])
    for mode in ["nearest", "linear", "cubic"]:
        yield Case(
            f"Resize, {mode}", "Resize", [image], [floats(0), np.array([1, 1, 2, 2], np.float32)], {"mode": mode}
        )
    yield Case("GridSample", "GridSample", [image, floats(1, n // 8, n // 8, 2) / 3])
    side = n // 8
    yield Case("Col2Im", "Col2Im", [floats(1, 64, (side - 1) ** 2)], [ints(side, side), ints(2, 2)])
    corners = np.sort(whole(side, side, 2, 2, dtype=np.float32), axis=1).reshape(side, 4)
    pictures = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield Case("RoiAlign", "RoiAlign", [image, corners, whole(1, side)], attributes=pictures, opset=16)
    regions = np.hstack([np.zeros((side, 1), np.float32), corners])
    yield Case("MaxRoiPool", "MaxRoiPool", [image, regions], attributes={"pooled_shape": [7, 7]}, opset=21)
    limits = [ints(100), np.array([0.5], np.float32)]
    yield Case("NonMaxSuppression", "NonMaxSuppression", [floats(1, 4 * n, 4), floats(1, 8, 4 * n)], limits)


def signals(n: int) -> Iterator[Case]:
    yield Case("DFT", "DFT", [floats(n // 4, n, 2)])
    yield Case("DFT, a prime length", "DFT", [floats(16, 4 * n + 3, 2)])
    yield Case("STFT", "STFT", [floats(1, 64 * n, 1)], [np.array(160), floats(400)])
    yield Case("HannWindow", "HannWindow", [np.array(4 * n)])
    yield Case(
        "MelWeightMatrix", "MelWeightMatrix", [np.array(n // 8)], [np.array(n), np.array(16000), real(0), real(8000)]
    )


def products(n: int) -> Iterator[Case]:
    x, w, heads = floats(n // 4, n), floats(n, n), floats(1, 8, n // 2, 64)
    yield Case("MatMul", "MatMul", [x], [w])
    yield Case("MatMul, a vector", "MatMul", [floats(1, 4 * n)], [floats(4 * n, 4 * n)])
    yield Case("MatMul, float16", "MatMul", [x.astype(np.float16)], [w.astype(np.float16)])
    yield Case("MatMul, float64", "MatMul", [x.astype(np.float64)], [w.astype(np.float64)])
    yield Case("MatMul, a batch", "MatMul", [floats(n, 16, 16)] * 2)
    yield Case("MatMul, 8 rows", "MatMul", [floats(8, 2 * n)], [floats(2 * n, 2 * n)])
    yield Case("MatMul, int32", "MatMul", [whole(9, n // 4, n, dtype=np.int32)], [whole(9, n, n, dtype=np.int32)])
    yield Case("Gemm, transposed", "Gemm", [x.T.copy(), w], [floats(n)], {"transA": 1, "transB": 1})
    yield Case("Einsum", "Einsum", [heads, heads], attributes={"equation": "bhid,bhjd->bhij"})
    yield Case("Det", "Det", [floats(n, 8, 8)])


FAMILIES = [elementwise, rows, moving, windows, signals, products]
