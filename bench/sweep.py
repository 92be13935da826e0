"""Time each family of operators, as one-node models, beside ONNX Runtime.

    python bench/sweep.py ONNXSPLIT [NAME...] [--threads N]

Prints a table of the best warm times on small and on large tensors. With NAMEs, only the cases that
contain one of them run. Exits 1 if a result differs from ONNX Runtime's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
REPEAT = 8
SIZES = {"small": 32, "large": 1024}
rng = np.random.default_rng(0)


@dataclass
class Case:
    """One node. Its first input is fed, and so are the others unless they are among the weights."""

    name: str
    op: str
    fed: list[Array]
    weights: list[Array] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 23

    def model(self) -> onnx.ModelProto:
        names = [f"x{i}" for i in range(len(self.fed) + len(self.weights))]
        results = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, results, **self.attributes)],
            "sweep",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feed().items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(w, name) for name, w in zip(names[len(self.fed) :], self.weights, strict=True)],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feed(self) -> dict[str, Array]:
        return {f"x{i}": x for i, x in enumerate(self.fed)}


def floats(*shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def whole(limit: int, *shape: int, dtype: type = np.int64) -> Array:
    return rng.integers(0, limit, shape).astype(dtype)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def elementwise(n: int) -> Iterator[Case]:
    x, y, mask = floats(n, n), floats(n, n), whole(2, n, n, dtype=bool)
    for op in ["Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Sin", "Gelu", "HardSwish", "Elu", "Softplus", "Floor", "Sign"]:
        yield Case(op, op, [x])
    for op in ["Add", "Div", "Max", "Less", "PRelu"]:
        yield Case(op, op, [x, y])
    yield Case("Log", "Log", [abs(x)])
    yield Case("Pow", "Pow", [abs(x)], [np.array(0.75, np.float32)])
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
    yield Case("Clip", "Clip", [x], [np.array(-1, np.float32), np.array(1, np.float32)])
    yield Case("Mod, int64", "Mod", [whole(99, n, n), 1 + whole(9, n, n)])
    yield Case("Cast, to float16", "Cast", [x], attributes={"to": onnx.TensorProto.FLOAT16})
    yield Case("Cast, to int64", "Cast", [x], attributes={"to": onnx.TensorProto.INT64})
    yield Case("Cast, from bool", "Cast", [mask], attributes={"to": onnx.TensorProto.FLOAT})


def rows(n: int) -> Iterator[Case]:
    x, image, channels = floats(n, n), floats(1, 64, n // 8, n // 8), abs(floats(64))
    for op in ["ReduceSum", "ReduceMax", "ReduceL2"]:
        yield Case(f"{op}, rows", op, [x], [ints(1)])
        yield Case(f"{op}, columns", op, [x], [ints(0)])
    yield Case("ArgMax", "ArgMax", [x], attributes={"axis": 1})
    yield Case("ArgMax, columns", "ArgMax", [x], attributes={"axis": 0})
    yield Case("TopK", "TopK", [x], [ints(8)], outputs=2)
    yield Case("CumSum", "CumSum", [x], [np.array(1)])
    yield Case("CumSum, columns", "CumSum", [x], [np.array(0)])
    yield Case("LogSoftmax", "LogSoftmax", [x])
    yield Case("Hardmax", "Hardmax", [x])
    yield Case("SoftmaxCrossEntropyLoss", "SoftmaxCrossEntropyLoss", [x, whole(n, n)])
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
    for op in ["MaxPool", "AveragePool"]:
        yield Case(op, op, [image], attributes={"kernel_shape": [3, 3], "strides": [2, 2]})
    yield Case("GlobalAveragePool", "GlobalAveragePool", [image])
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
    limits = [ints(100), np.array([0.5], np.float32)]
    yield Case("NonMaxSuppression", "NonMaxSuppression", [floats(1, 4 * n, 4), floats(1, 8, 4 * n)], limits)


def signals(n: int) -> Iterator[Case]:
    yield Case("DFT", "DFT", [floats(n // 4, n, 2)])
    yield Case("DFT, a prime length", "DFT", [floats(16, 4 * n + 3, 2)])
    yield Case("STFT", "STFT", [floats(1, 64 * n, 1)], [np.array(160), floats(400)])


def products(n: int) -> Iterator[Case]:
    x, w, heads, scale = floats(n // 4, n), floats(n, n), floats(1, 8, n // 2, 64), np.array(0.1, np.float32)
    codes, signed = whole(256, n, n, dtype=np.uint8), whole(64, n, n, dtype=np.int8)
    yield Case("MatMul", "MatMul", [x], [w])
    yield Case("MatMul, a vector", "MatMul", [floats(1, 4 * n)], [floats(4 * n, 4 * n)])
    yield Case("MatMul, float16", "MatMul", [x.astype(np.float16)], [w.astype(np.float16)])
    yield Case("MatMul, float64", "MatMul", [x.astype(np.float64)], [w.astype(np.float64)])
    yield Case("MatMulInteger", "MatMulInteger", [codes], [signed])
    nibbles = [whole(256, n, n // 32, 16, dtype=np.uint8), floats(n * n // 32)]
    blocks = {"domain": "com.microsoft", "K": n, "N": n, "bits": 4, "block_size": 32}
    yield Case("MatMulNBits", "MatMulNBits", [x], nibbles, blocks)
    yield Case("MatMulNBits, a vector", "MatMulNBits", [x[:1]], nibbles, blocks)
    yield Case(
        "ConvInteger", "ConvInteger", [codes.reshape(1, 64, n // 8, -1)], [whole(9, 64, 64, 3, 3, dtype=np.uint8)]
    )
    yield Case("Einsum", "Einsum", [heads, heads], attributes={"equation": "bhid,bhjd->bhij"})
    yield Case("Attention", "Attention", [heads] * 3)
    yield Case("RotaryEmbedding", "RotaryEmbedding", [heads], [floats(1, n // 2, 32), floats(1, n // 2, 32)])
    yield Case("Det", "Det", [floats(n, 8, 8)])
    cells = [floats(1, n, n // 4) / n, floats(1, n, n // 4) / n]
    yield Case("LSTM", "LSTM", [floats(32, 8, n // 4)], cells, {"hidden_size": n // 4})
    yield Case("QuantizeLinear", "QuantizeLinear", [w], [scale])
    yield Case("DequantizeLinear", "DequantizeLinear", [codes], [scale])
    yield Case("DynamicQuantizeLinear", "DynamicQuantizeLinear", [w], outputs=3)


def race(case: Case, program: str, threads: int, folder: Path) -> tuple[float, float, bool]:
    """Returns our best seconds, ONNX Runtime's, and whether the results agree."""
    model, inputs, outputs, feed = folder / "model.onnx", folder / "in.npz", folder / "out.npz", case.feed()
    onnx.save(case.model(), model)
    np.savez(inputs, allow_pickle=False, **feed)
    command = [program, "run", str(model), "--inputs", str(inputs), "-o", str(outputs), "--json"]
    said = subprocess.check_output([*command, "--threads", str(threads), "--repeat", str(REPEAT)])
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(model, options)
    theirs = min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=REPEAT))
    with np.load(outputs) as got:
        pairs = [(got[f"y{i}"].astype(float), want.astype(float)) for i, want in enumerate(session.run(None, feed))]
    agree = all(a.shape == b.shape and np.abs(a - b).max() <= 2e-3 * np.abs(b).max() for a, b in pairs)
    return min(json.loads(said)["seconds"]), theirs, agree


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("program")
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    print("| Operator |" + "".join(f" {size}, µs | ONNX Runtime, µs | Speed-up |" for size in SIZES))
    print("|---|" + "---|---|---|" * len(SIZES))
    differing = []
    with tempfile.TemporaryDirectory() as folder:
        for family in [elementwise, rows, moving, windows, signals, products]:
            for cases in zip(*(family(n) for n in SIZES.values()), strict=True):
                if not any(name in cases[0].name for name in args.names):
                    continue
                results = [race(case, args.program, args.threads, Path(folder)) for case in cases]
                cells = [
                    f" {1e6 * ours:.0f} | {1e6 * theirs:.0f} | {theirs / ours:.2f} |" for ours, theirs, _ in results
                ]
                print(f"| {cases[0].name} |" + "".join(cells), flush=True)
                differing += [cases[0].name for _, _, agree in results if not agree]
    if differing:
        print("These differ from ONNX Runtime:", ", ".join(differing), file=sys.stderr)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
