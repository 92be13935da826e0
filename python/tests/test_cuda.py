"""Pipelines with the CUDA provider, against the source on the CPU. Devices share the GPUs that there are."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import onnxsplit
import pytest
from conftest import assert_close, mlp, parse, reference, rows
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxsplit._device import CPU, CUDA
from test_session import GROUPED, PLAIN, Source, buffers, decoder, split

pytestmark = pytest.mark.skipif(CUDA not in onnxruntime.get_available_providers(), reason="it needs onnxruntime-gpu")

limits = pytest.mark.parametrize("memory", [None, "1GiB"])


@pytest.fixture(scope="module")
def gpus():
    count = len(subprocess.check_output(["nvidia-smi", "--list-gpus"]).splitlines())
    return {device: (CUDA, {"device_id": device % count, "use_tf32": 0}) for device in range(4)}


@limits
@pytest.mark.parametrize("rewrite", ["none", "split-matmul"])
def test_many_runs_at_once(gpus, rewrite, memory):
    model, feeds = mlp(width=512), [{"x": rows(seed, 512)} for seed in range(64)]
    onnxsplit.split(model, "out", devices=3, target="h100", memory=memory, passes=[rewrite], inputs=feeds[0])
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline, ThreadPoolExecutor(8) as callers:
        for results in pipeline.stream(feeds), callers.map(pipeline.run, feeds):
            for feed, got in zip(feeds, results, strict=True):
                assert_close(got, reference(model, feed))


@pytest.mark.parametrize("on_cpu", [0, 1, 2])
def test_devices_of_both_kinds(gpus, on_cpu):
    onnxsplit.split(model := mlp(), "out", devices=3, passes=["split-matmul"])
    with onnxsplit.Pipeline("out", providers=gpus | {on_cpu: CPU}) as pipeline:
        assert_close(pipeline.run({"x": rows()}), reference(model, {"x": rows()}))


@limits
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("attention", [GROUPED, PLAIN], ids=["in place", "concat"])
def test_state_stays_on_the_gpu(gpus, attention, cut, memory):
    source = Source(split(attention, cut, memory=memory))
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline, pipeline.session() as session:
        for tokens in [3, 1, 1, 1, 1, 1, 1, 4, 1, 20, 1]:
            source.check(session, tokens)
            assert {held.value.device_name() for held in session._held.values()} == {"cuda"}
            assert_close(session.state(), source.state)
        source.check(session, give=True)
        source.check(session)


@limits
def test_a_half_precision_cache_is_written_in_place(gpus, memory):
    """CUDA has GroupQueryAttention in 16 bits alone."""
    model = convert_float_to_float16(decoder(GROUPED), disable_shape_infer=True)
    dim = {"batch": 1, "new": 1, "past": 39, "total": 40, "head": 16}
    onnxsplit.split(model, "out", devices=2, dim=dim, passes=["split-matmul"], memory=memory, no_verify=True)
    source, moves = Source(decoder(GROUPED)), 0
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline, pipeline.session() as session:
        for tokens in [4, *[1] * 36]:
            feed, before = source.feed(tokens), buffers(session)
            want = reference(source.model, feed | source.state)
            source.state = {name: want[name.replace("past", "present")] for name in source.state}
            source.length += tokens
            got = session.run(feed) | session.state()
            for name, array in ({"logits": want["logits"]} | source.state).items():
                np.testing.assert_allclose(got[name], array, rtol=0, atol=2**-7 * np.abs(array).max())
            moves += buffers(session) != before
    assert moves == 4


def test_a_cache_of_fixed_size(gpus):
    model = parse("""g (float[1,room,2] cache, float[1,1,2] row, int64[1] at) => (float[1,room,2] y, float[1,room,2] next) {
        [a] next = TensorScatter(cache, row, at)  [b] far = Neg(row)  [c] sum = Add(far, far)  [d] half = Div(sum, far)
        [f] y = Mul(next, half) }""")
    model.opset_import[0].version = 24
    onnxsplit.split(model, "out", devices=2, dim={"room": 3}, pin=dict(zip("abcdf", [0, 0, 1, 1, 0])), no_verify=True)
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline, pipeline.session() as session:
        for at in 2, 0:
            y = session.run({"row": np.float32([[[1 + at, 5]]]), "at": np.array([at])})["y"]
        assert y.tolist() == [[[2, 10], [0, 0], [6, 10]]] == (2 * session.state()["cache"]).tolist()


@limits
def test_a_weight_that_two_stages_read_is_on_the_gpu_once(gpus, memory):
    text = "g (float[n,64] x) => (float[n,64] y) { [a] p = MatMul(x, w)  [b] q = Tanh(p)  [c] y = MatMul(q, w) }"
    model = parse(text, w=np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8)
    onnxsplit.split(model, "out", devices=2, memory=memory, dim={"n": 3}, pin={"a": 0, "b": 1, "c": 0})
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline:
        first, second = (named["w"].value for named in pipeline._engine.device(0)._weights.by_stage.values())
        assert (first.device_name(), first.data_ptr()) == ("cuda", second.data_ptr())
        assert_close(pipeline.run({"x": rows()}), reference(model, {"x": rows()}))


@limits
@pytest.mark.parametrize("kind", ["float", "float16", "bfloat16", "double", "int64", "int32", "int8", "uint16", "bool"])
@pytest.mark.parametrize("count", [0, 3])
def test_each_type_passes_between_devices_and_is_kept(gpus, kind, count, memory):
    number = getattr(onnx.TensorProto, kind.upper())
    text = f"""g (float[n] x, {kind}[m] old) => (float[k] y, {kind}[k] new) {{
        [a] p = Cast<to={number}>(x)  [b] new = Concat<axis=0>(old, p)  [c] y = Cast<to=1>(new) }}"""
    options = {"pin": {"a": 0, "b": 1, "c": 2}, "dim": {"n": 3, "m": 3}, "state": ["old=new"], "memory": memory}
    onnxsplit.split(parse(text), "out", devices=3, no_verify=True, **options)
    x = np.float32([1, 0, 1][:count])
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline, pipeline.session() as session:
        assert [session.run({"x": x})["y"].tolist() for _ in range(2)] == [[*x], [*x, *x]]
        old = session.state()["old"]
    assert old.dtype == (ml_dtypes.bfloat16 if kind == "bfloat16" else onnx.helper.tensor_dtype_to_np_dtype(number))
    assert old.tolist() == [*x, *x]


def test_sizes_strings_and_sequences_between_devices(gpus):
    model = parse("""g (float[n,4] x) => (float[n,4] y, string[n,4] words, float[m,4] z, float[n,4] x) {
        [a] p = Neg(x)  [b] size = Shape(p)  [c] flat = Flatten<axis=0>(p)  [d] y = Reshape(flat, size)
        [e] q = Cast<to=6>(y)  [f] words = Cast<to=8>(q)  [g] both = SequenceConstruct(y, p)
        [h] z = ConcatFromSequence<axis=0>(both) }""")
    onnxsplit.split(model, "out", devices=4, pin=dict(zip("abcdefgh", [0, 0, 0, 1, 1, 2, 2, 3])), no_verify=True)
    feed = {"x": rows(width=4)}
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline:
        got = pipeline.run(feed)
    assert {n: a.tolist() for n, a in got.items()} == {n: a.tolist() for n, a in reference(model, feed).items()}


@pytest.mark.parametrize(
    ("example", "rewrite"),
    [
        ("transformer", "split-matmul"),
        ("transformer", "split-sequence"),
        ("cnn", "split-batch"),
        ("recommender", "split-gather"),
        ("pruned", "block-sparse"),
        ("upscaler", "split-space"),
    ],
)
def test_each_rewrite(gpus, example, rewrite):
    path = onnxsplit.example(example, "model.onnx")
    manifest = onnxsplit.split(path, "out", devices=3, passes=[rewrite])
    assert manifest.rewrites
    rng = np.random.default_rng(0)
    feed = {
        port.name: rng.standard_normal(port.shape, np.float32)
        if port.type == "float32"
        else rng.integers(2, size=port.shape)
        for port in manifest.costed_at
    }
    with onnxsplit.Pipeline("out", providers=gpus) as pipeline:
        assert_close(pipeline.run(feed), reference(str(path), feed))
