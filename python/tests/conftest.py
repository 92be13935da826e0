"""The tests run against the installed package: pip install "./python[ray]" first."""

import os
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import onnxsplit
import pytest


def parse(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20, "other" : 1]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def mlp(activation="Relu", width=64):
    """Returns three dense layers with seeded weights."""
    rng = np.random.default_rng(0)
    text = f"""mlp (float[batch,{width}] x) => (float[batch,{width}] y) {{
        a = MatMul(x, u)  b = Tanh(a)  c = MatMul(b, v)  d = {activation}(c)  y = MatMul(d, w) }}"""
    return parse(text, **{name: rng.standard_normal((width, width), np.float32) / 8 for name in "uvw"})


def rename(model, old, new):
    for value in [*model.graph.input, *model.graph.output, *model.graph.initializer]:
        value.name = new if value.name == old else value.name
    for node in model.graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        node.output[:] = [new if name == old else name for name in node.output]
    return model


def rows(seed=0, width=64):
    return np.random.default_rng(seed).standard_normal((3, width), np.float32)


def reference(model, feed):
    """Returns ONNX Runtime's outputs for an unsplit model."""
    session = onnxruntime.InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    return {output.name: value for output, value in zip(session.get_outputs(), session.run(None, feed))}


def assert_close(got, want):
    assert list(got) == list(want)
    for name in want:
        assert (got[name].dtype, got[name].shape) == (want[name].dtype, want[name].shape)
        np.testing.assert_allclose(got[name], want[name], rtol=0, atol=1e-5 * np.abs(want[name]).max())


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def watched(before, **options):
    """Returns a Pipeline for the folder "out" that calls before(file, inputs) as a device begins a stage."""

    class Watched(onnxsplit.Pipeline):
        def _load(self, *args):
            device = super()._load(*args)
            run = device.run
            device.run = lambda file, inputs, *rest: (before(file, inputs), run(file, inputs, *rest))[1]
            return device

    return Watched("out", **options)


@pytest.fixture(scope="module")
def cluster():
    import ray
    from onnxsplit.ray import start_local

    start_local(num_cpus=2, object_store_memory=200 << 20)
    yield
    ray.shutdown()


@pytest.fixture(params=["threads", "ray"])
def runner(request):
    if request.param == "threads":
        return onnxsplit.Pipeline
    request.getfixturevalue("cluster")
    return onnxsplit.ray.RayPipeline


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    return onnxsplit.example("transformer", tmp_path_factory.mktemp("models") / "transformer.onnx")
