"""Holds the operators of ai.onnx.ml and of ONNX Runtime's own domains against ONNX Runtime."""

import math
import os
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import onnxsplit
import pytest
from onnx import helper, numpy_helper
from onnxsplit._process import _binary

pytest.importorskip("onnxruntime", "1.32")  # older ones lack operators, and differ in others

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "ops/testdata/onnxruntime").glob("*.txt"))
OPERAND = re.compile(r"(\w+)\[([\d ]*)\](?:\{(.*?)\}|~(\S+?):([^\s,)]+))?")
LEVELS = [onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL]


def uniform(seed, count):
    """Returns numbers from 0 up to 1, by the formula that the Go test has too."""
    x = (np.arange(count, dtype=np.uint64) + np.uint64(seed << 20) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return (x >> np.uint64(48)) / 65536


def operand(match, seed=0):
    name, sizes, listed, low, high = match.groups()
    shape = [int(size) for size in sizes.split()]
    if name == "string":
        return np.array(listed.split(), object).reshape(shape)
    name = {"float32": "float", "float64": "double"}.get(name, name)
    dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name.upper()))
    if listed is not None:
        return np.array(listed.split(), float).astype(dtype).reshape(shape)
    if low is None:
        low, high = (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1) if "int" in name else (-1, 1)
    values = float(low) + (float(high) - float(low)) * uniform(seed, math.prod(shape))
    return (np.floor(values) if "int" in name or name == "bool" else values).astype(dtype).reshape(shape)


def model_of(nodes, inputs, weights, outputs, version=1):
    weights = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    if nodes[0].op_type == "MultiHeadAttention":  # whose scores may have any type, which ONNX Runtime must be told
        outputs = [helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, None) for value in outputs]
    graph = helper.make_graph(nodes, "g", inputs, outputs, weights)
    opsets = [helper.make_opsetid(domain, version) for domain in {node.domain for node in nodes} - {""}]
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 21), *opsets])


def declared(feed):
    return [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()
    ]


def cases_of(path):
    """Yields a model and its feed for each node. The first operand of a type that NumPy has is the input, and the others are weights."""
    version = 1
    for line in path.read_text().splitlines():
        if line.startswith("opset"):
            version = int(line.split()[1])
        elif line and not line.startswith("#"):
            head, _, arguments = line.rpartition("(")
            arrays = {f"x{i}": operand(match, i) for i, match in enumerate(OPERAND.finditer(arguments))}
            node = onnx.parser.parse_node(head + "(" + OPERAND.sub("{}", arguments).format(*arrays))
            name = next(name for name, array in arrays.items() if array.dtype.isbuiltin == 1)
            feed = {name: arrays.pop(name)}
            yield model_of([node], declared(feed), arrays, node.output, version), feed


CASES = [
    pytest.param(path, number, model, feed, id=f"{path.stem}-{number}-{model.graph.node[0].op_type}")
    for path in FILES
    for number, (model, feed) in enumerate(cases_of(path))
]


def reference(model, feed, level=LEVELS[0], save=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, save
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_same(got, want):
    """Allows for the order of sums, which may also move a result across the edge between two codes."""
    for x, y in zip(got, want, strict=True):
        if y.dtype == object:
            assert x.tolist() == y.tolist()
            continue
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        share = {"float16": 4e-3, "float32": 2e-5, "float64": 2e-5}.get(y.dtype.name, 0)
        allowance = (
            1 if y.dtype.name in ("int8", "uint8") else share * np.abs(y[np.isfinite(y)], dtype=float).max(initial=0)
        )
        np.testing.assert_allclose(x.astype(float), y.astype(float), rtol=0, atol=allowance)


def text_of(array):
    values = (f"{v:.7g}" if isinstance(v, float) else str(v) for v in array.ravel().tolist())
    return (
        f"{'string' if array.dtype == object else array.dtype}[{' '.join(map(str, array.shape))}]{{{' '.join(values)}}}"
    )


@pytest.mark.parametrize(("path", "number", "model", "feed"), CASES)
def test_one_node(path, number, model, feed):
    want, golden = reference(model, feed), path.with_suffix(".golden")
    if os.environ.get("ONNXSPLIT_UPDATE"):
        lines = dict(enumerate(golden.read_text().splitlines() if golden.exists() else []))
        lines[number] = ", ".join(map(text_of, want))
        count = sum(case.values[0] == path for case in CASES)
        golden.write_text("".join(lines.get(i, "") + "\n" for i in range(count)))
    assert_same([operand(match) for match in OPERAND.finditer(golden.read_text().splitlines()[number])], want)
    got = list(onnxsplit.run(model, feed).outputs.values())
    assert_same(got, want)
    assert_same(got, reference(model, feed, LEVELS[1]))


def run_on_files(model, given):
    """Runs a model on a protobuf message, since an .npz file holds no map, and returns the output's bytes."""
    onnx.save(model, "m.onnx")
    Path("in").mkdir()
    Path("in/input_0.pb").write_bytes(given.SerializeToString())
    subprocess.run([_binary(), "run", "m.onnx", "--inputs", "in", "-o", "out"], check=True)
    return Path("out/output_0.pb").read_bytes()


FROM_MAPS = [
    ('CastMap<cast_to="TO_INT64">', {7: 1.5, -2: -2.5, 3: 4.0}),
    ('CastMap<cast_to="TO_STRING">', {7: 1.5, 3: 1e-3}),
    ('CastMap<cast_to="TO_STRING", map_form="SPARSE", max_map=4>', {2: 1.5, 9: 3.0}),
    ('CastMap<map_form="SPARSE", max_map=4>', {3: 1.5, 1: -2.0}),
    ('DictVectorizer<string_vocabulary=["c", "a", "b"]>', {"a": 4.0, "c": 8.0, "other": 1.0}),
    ("DictVectorizer<int64_vocabulary=[5, 2, 9]>", {2: 0.5, 9: 3.0}),
]


@pytest.mark.parametrize(("operator", "given"), FROM_MAPS)
def test_from_a_map(operator, given):
    types = {int: onnx.TensorProto.INT64, float: onnx.TensorProto.FLOAT, str: onnx.TensorProto.STRING}
    keys, values = (types[type(item)] for item in next(iter(given.items())))
    x = helper.make_value_info("x", helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, [])))
    model = model_of([onnx.parser.parse_node(f"y = ai.onnx.ml.{operator}(x)")], [x], {}, ["y"])
    items = [helper.make_tensor("", values, [], [value]) for value in given.values()]
    listed = [key.encode() if isinstance(key, str) else key for key in given]
    message = helper.make_map("x", keys, listed, helper.make_sequence("", onnx.SequenceProto.TENSOR, items))
    got = numpy_helper.to_array(onnx.TensorProto.FromString(run_on_files(model, message)))
    for level in LEVELS:
        assert_same([got], reference(model, {"x": given}, level))


TO_MAPS = ['ZipMap<classlabels_strings=["b", "c", "a"]>', "ZipMap<classlabels_int64s=[4, -1, 2]>"]


@pytest.mark.parametrize("operator", TO_MAPS)
def test_to_maps(operator):
    feed = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    model = model_of([onnx.parser.parse_node(f"y = ai.onnx.ml.{operator}(x)")], declared(feed), {}, ["y"])
    maps = onnx.SequenceProto.FromString(run_on_files(model, numpy_helper.from_array(feed["x"], "x"))).map_values
    got = [{k.decode() if isinstance(k, bytes) else k: v for k, v in numpy_helper.to_dict(m).items()} for m in maps]
    for level in LEVELS:
        assert [got] == reference(model, feed, level)


# Each way that a convolution holds its picture and filters, and all that may run between two of them.
BLOCKED = """<ir_version: 10, opset_import: ["": 19]>
g (float[2,3,8,8] x, float[2,8,8,20] last) => (float[2,20,8,8] y, float[2,8,8,24] z, float[2,32,1,1] means, float[2,32,1,1] tops)
    <float[4] twice = {1, 1, 2, 2}, float low = {-0.5}, float high = {1}> {
    a = Conv<pads=[1,1,1,1]>(x, first, bias)  b = Relu(a)
    c = Conv<group=32, pads=[1,1,1,1]>(b, depthwise)  d = Clip(c, low, high)
    e = Conv<group=2, pads=[1,1,1,1]>(d, grouped)  f = Add(e, b)  g = Tanh(f)
    h = MaxPool<kernel_shape=[2,2], strides=[2,2]>(g)  i = Resize<mode="linear">(h, , twice)
    j = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(i)
    k = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(j, , twice)
    y = Conv(k, pointwise)  means = GlobalAveragePool(k)  tops = GlobalMaxPool(k)
    l = Transpose<perm=[0,3,1,2]>(last)  m = Conv(l, padded)  z = Transpose<perm=[0,2,3,1]>(m) }"""
FILTERS = {"first": (32, 3, 3, 3), "bias": (32,), "depthwise": (32, 1, 3, 3), "grouped": (32, 16, 3, 3)}
FILTERS |= {"pointwise": (20, 32, 1, 1), "padded": (24, 20, 1, 1)}


@pytest.fixture
def blocked():
    """Saves the model above as ONNX Runtime optimizes it, and returns the source, a feed and the saved operators."""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(BLOCKED)
    for name, shape in FILTERS.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 5, name))
    feed = {"x": rng.standard_normal((2, 3, 8, 8), np.float32), "last": rng.standard_normal((2, 8, 8, 20), np.float32)}
    reference(model, feed, LEVELS[1], save="saved.onnx")
    operators = {(node.domain, node.op_type) for node in onnx.load("saved.onnx").graph.node}
    if ("com.microsoft.nchwc", "Conv") not in operators:
        pytest.skip("ONNX Runtime does not put channels in blocks on this processor")
    return model, feed, {operator for operator in operators if operator[0]}


def test_channels_in_blocks(blocked):
    model, feed, _ = blocked
    got = list(onnxsplit.run("saved.onnx", feed).outputs.values())
    for level in LEVELS:
        assert_same(got, reference(model, feed, level))
    onnxsplit.assert_equivalent(model, "saved.onnx")
    assert onnxsplit.split("saved.onnx", "out", devices=2, passes="split-conv").shards
    assert_same(got, reference(onnx.load("out/model.onnx"), feed))


def test_every_operator_has_a_case(blocked):
    tested = blocked[2] | {(node.domain, node.op_type) for case in CASES for node in case.values[2].graph.node}
    tested |= {("ai.onnx.ml", text.split("<")[0]) for text in [*dict(FROM_MAPS), *TO_MAPS]}
    # The page is generated from the table of operators, and a Go test keeps it current.
    page = (ROOT / "docs/operators.md").read_text()
    sections = re.findall(r"^## (ai\.onnx\.ml|com\.microsoft\S*)\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)
    assert {(domain, name) for domain, text in sections for name in re.findall(r"`(\w+)`", text)} == tested
