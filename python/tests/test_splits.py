"""Holds splits against their sources in ONNX Runtime, which trusts nothing that onnxsplit says of them.

ONNXSPLIT_GRAPHS sets how many random graphs are tried.
"""

import os
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxsplit
import pytest
from conftest import parse
from onnxsplit._device import FAULTY_OPTIMIZERS

GRAPHS = int(os.environ.get("ONNXSPLIT_GRAPHS", "60"))
LEVELS = onnxruntime.GraphOptimizationLevel
PASSES = ["split-gather", "split-matmul", "split-conv", "block-sparse", "split-reduce"]


def run_file(path, level, feeds):
    """Returns for each feed the outputs by name. The file takes from a feed what it declares."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads, options.log_severity_level = level, 1, 4
    # Where it fuses a product with its quantized weight, it would round the other operand to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    is_old = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)
    session = onnxruntime.InferenceSession(path, options, disabled_optimizers=FAULTY_OPTIMIZERS if is_old else None)
    takes = {port.name for port in session.get_inputs() + session.get_overridable_initializers()}
    names = [port.name for port in session.get_outputs()]
    return [dict(zip(names, session.run(names, {name: feed[name] for name in takes & feed.keys()}))) for feed in feeds]


def assert_same(got, want):
    """Sums in another order differ by a few roundings of the largest element."""
    if isinstance(want, list):
        for each, wanted in zip(got, want, strict=True):
            assert_same(each, wanted)
    elif not isinstance(want, np.ndarray):  # a sparse weight that is an output
        assert_same(got.values(), want.values())
    elif want.dtype.kind == "f":
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(initial=0))
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def succeeds(work, *args, **options):
    try:
        work(*args, **options)
    except Exception:  # noqa: BLE001 (neither onnx nor ONNX Runtime has a base class for its errors)
        return False
    return True


def judge(source, feeds, levels=(LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL), valid=True, **options):
    """Splits a model. Its model.onnx, and its stages in order, must give what it does at each level."""
    manifest = onnxsplit.split(source, "out", **options)
    whole, stages = Path("out", manifest.model), [Path("out", stage.file) for stage in manifest.stages]
    for path in [whole, *stages] if valid else []:
        onnx.checker.check_model(path, full_check=True)
    for level in levels:
        chained = feeds
        for path in stages:
            chained = [values | made for values, made in zip(chained, run_file(path, level, chained))]
        for want, *results in zip(run_file(source, level, feeds), run_file(whole, level, feeds), chained):
            for got in results:
                assert_same([got[name] for name in want], list(want.values()))
    return manifest


def varied(seed):
    draw = random.Random(seed)
    return {
        "devices": draw.choice([2, 2, 3, 4, 5, 8]),
        "goal": draw.choice(["memory", "throughput", "latency"]),
        "target": draw.choice([None, "cpu"]),
        "passes": draw.choice([["auto"], ["auto"], ["none"], PASSES, draw.sample(PASSES, 2)]),
    }


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """The Go tests make the random graphs, with two sets of inputs each."""
    if not shutil.which("go"):
        pytest.skip("making random graphs needs Go")
    folder = tmp_path_factory.mktemp("graphs")
    settings = os.environ | {"ONNXSPLIT_KEEP": str(folder), "ONNXSPLIT_GRAPHS": str(GRAPHS)}
    subprocess.run(
        ["go", "test", "-run", "TestAnyGraphSplits", "."], cwd=Path(__file__).parents[2], env=settings, check=True
    )
    return folder


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_graph(graphs, seed):
    source, inputs = graphs / f"{seed}/model.onnx", sorted(graphs.glob(f"{seed}/inputs-*.npz"))
    feeds = [dict(np.load(path)) for path in inputs]
    levels = [
        level for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL) if succeeds(run_file, source, level, feeds)
    ]
    valid = succeeds(onnx.checker.check_model, source, full_check=True)
    if not levels and not valid:
        pytest.skip("neither ONNX Runtime nor the checker takes the source")
    judge(source, feeds, levels, valid, inputs=inputs, **varied(seed))


def feed_for(ports, size):
    rng, feed = np.random.default_rng(size), {}
    for port in ports:
        shape = [d if isinstance(d, int) else size * (1 + d.count("+")) for d in port.shape]
        values = rng.standard_normal(shape) if port.type.startswith("float") else rng.integers(1, 50, shape)
        feed[port.name] = (np.ones(shape) if "mask" in port.name else values).astype(port.type)
    return feed


@pytest.mark.parametrize(("goal", "devices"), [("memory", 4), ("throughput", 3), ("latency", 2)])
@pytest.mark.parametrize("name", ["transformer", "decoder", "cnn", "recommender", "speech", "pruned", "upscaler"])
def test_an_example(name, goal, devices):
    source = onnxsplit.example(name)
    feeds = [feed_for(onnxsplit.inspect(source).inputs, size) for size in (16, 9)]
    judge(source, feeds, devices=devices, goal=goal, target="cpu", inputs=feeds)
    (want,) = run_file(source, LEVELS.ORT_DISABLE_ALL, feeds[:1])
    with onnxsplit.Pipeline("out") as pipeline:
        for got in pipeline.run(feeds[0]), onnxsplit.run("out", feeds[0], threads=devices).outputs:
            assert_same([got[name] for name in want], list(want.values()))


def test_one_name_for_two_sizes():
    """The Reshapes hide from ONNX Runtime that both lengths are called T. A stage's ports must not tell it."""
    rng = np.random.default_rng(0)
    model = parse(
        """g (float[T,8] x, float[T,8] memory) => (float[T,8] y) <int64[1] rows = {0}> {
        [a1] sx = Shape(x)  [a2] x2 = Reshape(x, sx)  [a3] sm = Shape(memory)  [a4] m2 = Reshape(memory, sm)
        [b1] m3 = Tanh(m2)  [b2] m4 = Sigmoid(m3)  [b3] p = ReduceMean(m4, rows)
        [b4] q = Add(x2, p)  [b5] r = Tanh(q)  [b6] y = Sigmoid(r) }"""
    )
    feeds = [
        {"x": rng.random((n, 8), np.float32), "memory": rng.random((m, 8), np.float32)} for n, m in [(9, 5), (5, 9)]
    ]
    onnx.save(model, "model.onnx")
    judge("model.onnx", feeds, devices=2, pin={"a*": 0, "b*": 1})
