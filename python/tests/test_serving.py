"""What a server relies on: the interface of an InferenceSession, streams, options, and memory."""

import contextvars
import json
import subprocess
import sys
import threading
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import onnxsplit
import pytest
from conftest import assert_close, eventually, mlp, parse, reference, rows, watched
from onnxsplit import _device, _onnx


def two_heads():
    model = parse("""g (float[n,2] x, seq(int64[2]) s, optional(double[1]) o) => (float[n,2] p, int64[m] q, bool has) {
        [a] p = Neg(x)  [b] q = ConcatFromSequence<axis=0>(s)  [c] has = OptionalHasElement(o) }""")
    model.producer_name, model.model_version, model.doc_string, model.domain = "maker", 300, "é", "org.example"
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    onnxsplit.split(model, "out", devices=2, pin={"a": 0, "b": 1, "c": 1}, no_verify=True)
    return model, {"x": np.float32([[1, 2]]), "s": [np.array([1, 2]), np.array([3, 4])]}


def test_it_stands_in_for_an_inference_session():
    model, feed = two_heads()

    def use(session):
        meta, fields = session.get_modelmeta(), ["producer_name", "version", "description", "domain", "graph_name"]
        runs = [session.run(None, feed), session.run(["q", "p"], feed | {"o": np.ones(1)}), session.run([], feed)]
        runs.append(session.run(output_names=["has"], input_feed=feed | {"o": np.ones(1)}, run_options=None))
        runs.append(session.run(["p"], feed | {"x": onnxruntime.OrtValue.ortvalue_from_numpy(feed["x"])}))
        runs.append(session.run(["p"], feed | {"x": [[3, 4]]}, onnxruntime.RunOptions()))
        ports = session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
        return (
            [(port.name, port.type, port.shape if port.type.startswith("tensor") else None) for port in ports],
            [[(array.dtype, array.tolist()) for array in run] for run in runs],
            [meta.custom_metadata_map, *(getattr(meta, field) for field in fields), session.get_providers()],
        )

    with onnxsplit.Pipeline("out") as pipeline:
        assert use(pipeline) == use(onnxruntime.InferenceSession(model.SerializeToString(), None, [_device.CPU]))
        with pytest.raises(onnxsplit.BadInputError, match="no output 'z'"):
            pipeline.run(["z"], feed)
        stop = onnxruntime.RunOptions()
        stop.terminate = True
        with pytest.raises(onnxsplit.DeviceError, match="terminate"):
            pipeline.run(None, feed, stop)


def test_only_the_stages_for_the_named_outputs_run():
    feed, ran = two_heads()[1], []
    with watched(lambda file, _: ran.append(file)) as pipeline:
        pipeline.run(["p"], feed)
    assert ran == [stage.file for stage in pipeline.manifest.stages if stage.device == 0]


ARRAYS = [
    np.array([0, 1]),
    np.array([-1, 255], np.int16),
    np.array([1, 2**24 + 1]),
    np.array([0, 2**63 + 1], np.uint64),
    np.array([3.0, 1.0]),
    np.array([0.1, 1.0]),
    np.array([1.0, 1e39]),
    np.array([1.0, 70000], np.float32),
    np.array([np.nan, -np.inf]),
    np.array([True, False]),
    np.array([1, 0], ">f4"),
    np.array(["1", "0"]),
    np.zeros(3, np.float32),
    np.zeros((2, 1), np.float32),
]


@pytest.mark.parametrize("kind", ["float", "float16", "int64", "uint8", "bool"])
def test_inputs_are_converted_as_the_command_does(kind):
    onnxsplit.split(parse(f"g ({kind}[2] x) => (double[2] y) {{ y = Cast<to=11>(x) }}"), "out", devices=1)

    def outcome(run):
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            try:
                return str(run()["y"].tolist()), any("was converted" in str(note.message) for note in notes)
            except onnxsplit.BadInputError:
                return "refused"

    with onnxsplit.Pipeline("out") as pipeline:
        ours = [outcome(lambda x=x: pipeline.run({"x": x})) for x in ARRAYS]
    assert ours == [outcome(lambda x=x: onnxsplit.run("out", {"x": x}).outputs) for x in ARRAYS]
    assert "refused" in ours and len(set(ours)) > 1


def test_a_stream_yields_while_its_source_waits_and_stops_reading_when_closed():
    onnxsplit.split(mlp(), "out", devices=2)
    answered, user, seen = threading.Semaphore(0), contextvars.ContextVar("user"), []

    def requests():
        while True:
            seen.append(user.get())
            yield {"x": rows()}
            assert answered.acquire(timeout=30)

    user.set("me")
    with onnxsplit.Pipeline("out") as pipeline:
        results = pipeline.stream(requests())
        for count in range(3):
            if count:
                answered.release()
            assert_close(next(results), reference(mlp(), {"x": rows()}))
        results.close()
        answered.release(100)
        eventually(lambda: "onnxsplit feeds" not in [thread.name for thread in threading.enumerate()])
    assert seen in (["me"] * 3, ["me"] * 4)


@pytest.mark.parametrize("in_flight", [None, 1])
def test_a_stream_gives_its_results_before_an_error_of_its_source(in_flight):
    onnxsplit.split(mlp(), "out", devices=2)
    results = []
    with onnxsplit.Pipeline("out") as pipeline, pytest.raises(ZeroDivisionError):
        results.extend(pipeline.stream(({"x": rows() * (1 / n)} for n in (1, 2, 3, 0)), in_flight=in_flight))
    assert len(results) == 3


def test_a_limit_bounds_the_runs_in_flight():
    flags = {"devices": 2, "dim": {"batch": 4096}, "passes": ["none"], "no_verify": True}
    with pytest.raises(onnxsplit.DoesNotFitError) as refusal:
        onnxsplit.split(mlp(), "out", memory=1, **flags)
    least, value = refusal.value.remedy.enough_memory_bytes, 4096 * 64 * 4
    for memory, fit in [(None, None), (least + 2 * value, 3), (least, 1)]:
        onnxsplit.split(mlp(), "out", memory=memory, **flags)
        with onnxsplit.Pipeline("out") as pipeline:
            assert pipeline.in_flight == fit

    order, feeds = [], [{"x": rows()}] * 8
    with watched(lambda file, _: order.append(file)) as pipeline, ThreadPoolExecutor(4) as callers:
        list(pipeline.stream(feeds)), list(callers.map(pipeline.run, feeds))
        last = [pipeline.submit(feed) for feed in feeds][-1]
    assert last.done() and order == [stage.file for stage in pipeline.manifest.stages] * 24

    barrier = threading.Barrier(2, timeout=30)

    def meet(file, _inputs):
        order.append(file)
        if (file, order.count(file)) in [("stage-00.onnx", 2), ("stage-01.onnx", 1)]:
            barrier.wait()

    for own, stream in [(2, None), (None, 2)]:
        order.clear()
        with watched(meet, in_flight=own) as pipeline:
            assert len(list(pipeline.stream(feeds, in_flight=stream))) == 8


def tied(kind, rows=64):
    """Device 0 reads each weight in two stages. The optimizer transposes `bias` in the second, under its own name."""
    dtype = {"float": np.float32, "float16": np.float16}[kind]
    text = f"""g (int64[64] ids) => ({kind}[64,{rows}] y) {{
        [a] e = Gather(table, ids)  [b] f = Add(e, bias)  [c] h = Tanh(f)
        [d] t = Transpose<perm=[1,0]>(h)  [e] u = Add(t, bias)  [f] v = Transpose<perm=[1,0]>(u)
        [g] y = Gemm<transB=1>(v, table) }}"""
    rng = np.random.default_rng(0)
    table, bias = (rng.standard_normal((n, 64), np.float32).astype(dtype) for n in (rows, 64))
    model = parse(text, table=table, bias=bias)
    pin = dict.fromkeys("abdefg", 0) | {"c": 1}
    onnxsplit.split(model, "out", devices=2, memory="1GiB", pin=pin, passes=["none"], no_verify=True)
    return model, {"ids": np.arange(64)}


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("has_memory", [False, True])
def test_a_shared_weight_changes_no_result(kind, has_memory, monkeypatch):
    if has_memory:
        monkeypatch.setitem(_device._MEMORY, _device.CPU, "cpu")
    model, feed = tied(kind)
    want = reference(model, feed)["y"]
    with onnxsplit.Pipeline("out") as pipeline:
        first, second = pipeline._engine.device(0)._weights.by_stage.values()
        assert list(first) == ["table"] and first["table"] is second["table"]
        np.testing.assert_allclose(pipeline.run(feed)["y"], want, atol=0.1 if kind == "float16" else 1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_weight_of_two_stages_is_resident_once():
    size = 16 << 20
    tied("float", size // 256)
    code = """import numpy, onnxsplit, re
with onnxsplit.Pipeline("out") as pipeline:
    for start in range(0, 65536, 4096):
        pipeline.run({"ids": numpy.arange(start, start + 4096, 64)})
    print(sum(map(int, re.findall(r"device-0.data\\n(?:.*\\n)*?Rss: +(\\d+)", open("/proc/self/smaps").read()))))"""
    assert size <= 1024 * int(subprocess.check_output([sys.executable, "-c", code])) < 1.1 * size


def test_session_options(runner):
    onnxsplit.split(mlp(), "out", devices=2)
    (saved := Path("saved").absolute()).mkdir()

    def save(options):
        options.optimized_model_filepath = str(saved / f"{uuid.uuid4()}.onnx")

    with runner("out", session_options=save) as pipeline:
        assert_close(pipeline.run({"x": rows()}), reference(mlp(), {"x": rows()}))
    assert len(list(saved.iterdir())) == len(pipeline.manifest.stages)

    given = onnxruntime.SessionOptions()
    given.add_free_dimension_override_by_name("batch", 5)
    refusal = "invalid dimensions" if runner is onnxsplit.Pipeline else "give a function"
    with pytest.raises(onnxsplit.Error, match=refusal), runner("out", session_options=given) as pipeline:
        pipeline.run({"x": rows()})


def test_what_cuda_is_given(monkeypatch):
    """No GPU takes part: the sessions are the CPU's."""
    onnxsplit.split(mlp(), "out", devices=1, memory="1GiB", dim={"batch": 3})
    seen, session = [], onnxruntime.InferenceSession

    def load(model, options, providers, **rest):
        seen.extend(providers)
        loaded = session(model, options, [_device.CPU])
        loaded.get_providers = lambda: [_device.CUDA]
        return loaded

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [_device.CUDA, _device.CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", load)
    given = {"device_id": 3, "cudnn_conv_use_max_workspace": "1"}
    with onnxsplit.Pipeline("out", providers=(_device.CUDA, given)) as pipeline:
        assert seen == [(_device.CUDA, given | {"arena_extend_strategy": "kSameAsRequested"})]
        assert pipeline.get_providers() == [_device.CUDA, _device.CPU]
        options = pipeline._engine.device(0)._run_options
        assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "gpu:3"
    with pytest.raises(onnxsplit.DeviceError, match="enable_cuda_graph would replay"):
        onnxsplit.Pipeline("out", providers=(_device.CUDA, {"enable_cuda_graph": True}))


def test_a_value_stays_in_its_memory_only_if_all_its_readers_can_take_it_there(monkeypatch):
    model = parse("""g (float[2] x) => (float[2] y, float[2] r) {
        [a] p = Neg(x)  [b] q = Abs(p)  [c] r = Relu(q)  [d] y = Exp(r) }""")
    onnxsplit.split(model, "out", devices=4, pin=dict(zip("abcd", range(4))))
    monkeypatch.setattr(onnxsplit.Pipeline, "_memory", lambda _, device, provider: "cuda" if device < 2 else None)
    with onnxsplit.Pipeline("out") as pipeline:
        steps = pipeline._engine.wiring(("x",), ("y", "r")).steps
    assert [step.stays for step in steps[:2]] == [[True], [False]]


def test_bfloat16_that_is_not_contiguous():
    onnxsplit.split(parse("g (bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }"), "out", devices=1)
    with onnxsplit.Pipeline("out") as pipeline:
        assert pipeline.run({"x": np.arange(4).astype(ml_dtypes.bfloat16)[::2]})["y"].tolist() == [0, 2]


def test_models_that_were_split_together_open_by_name_and_share_their_weights():
    models = {"a": mlp(), "b": mlp("Sigmoid")}
    for name, model in models.items():
        onnx.save(model, f"{name}.onnx")
    manifest = onnxsplit.split(["a.onnx", "b.onnx"], "out", devices=2, memory="64MiB", dim={"batch": 3})
    with onnxsplit.Pipeline("out", model="a") as a, onnxsplit.Pipeline(Path("out", manifest.models["b"])) as b:
        held = []
        for pipeline, model in zip([a, b], models.values()):
            assert_close(pipeline.run({"x": rows()}), reference(model, {"x": rows()}))
            assert pipeline.manifest.devices == manifest.devices
            stages = [named for i in (0, 1) for named in pipeline._engine.device(i)._weights.by_stage.values()]
            held.append({id(weight) for named in stages for weight in named.values()})
        assert held[0] == held[1] != set()

    Path("out/manifest.json").write_text(json.dumps(manifest.raw | {"models": {"a": "", "b": "../b.json"}}))
    for model, message in [(None, r"give one of \['a', 'b'\]"), ("c", "give one of"), ("b", "not a file of its")]:
        with pytest.raises(onnxsplit.BadInputError, match=message):
            onnxsplit.Pipeline("out", model=model)
    onnxsplit.split(mlp(), "one", devices=2)
    with pytest.raises(onnxsplit.BadInputError, match="it has one model"):
        onnxsplit.Pipeline("one", model="a")


def test_a_pipeline_that_is_dropped_ends_its_threads_and_one_that_is_left_running_lets_python_exit():
    onnxsplit.split(mlp(), "out", devices=2)
    before = set(threading.enumerate())
    onnxsplit.Pipeline("out").run({"x": rows()})
    eventually(lambda: set(threading.enumerate()) <= before)
    code = """import numpy, onnxsplit
pipeline = onnxsplit.Pipeline("out")
next(pipeline.stream(iter(lambda: {"x": numpy.ones((9999, 64), "f")}, None)))
futures = [pipeline.submit({"x": numpy.ones((9999, 64), "f")}) for _ in range(20)]"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_running_stage_holds_up_neither_python_nor_another_device():
    model = parse("""g (int64 n, float[1] x) => (float[1] slow, float[1] quick) {
        [a] slow = Loop<body = b (int64 i, bool go, float[1] p) => (bool on, float[1] q) {
            on = Identity(go)  q = Sin(p) }>(n, "", x)
        [b] quick = Neg(x) }""")
    onnxsplit.split(model, "out", devices=2, pin={"a": 0, "b": 1}, no_verify=True)
    feed, began, stop = {"n": 10**8, "x": np.float32([1])}, threading.Event(), onnxruntime.RunOptions()
    with watched(lambda *_: began.set()) as pipeline, ThreadPoolExecutor(1) as caller:
        slow = caller.submit(pipeline.run, ["slow"], feed, stop)
        began.wait()
        assert all(pipeline.run(["quick"], feed)[0] == -1 for _ in range(100))
        stop.terminate = True
        assert "terminate" in str(slow.exception())


def test_a_pruned_stage_keeps_what_its_branches_read():
    model = parse(
        """g (bool c, float[2] x, float[2] z) => (float[2] y, float[2] other) {
        n = Neg(x)  other = Add(z, u)
        y = If<then_branch = t () => (float[2] p) { p = LeakyRelu<alpha=0.5>(n) },
               else_branch = e () => (float[2] q) { q = Mul(x, w) }>(c) }""",
        u=np.float32([1, 2]),
        w=np.float32([3, 4]),
    )
    pruned = onnx.load_from_string(_onnx.prune(model.SerializeToString(), ["y"])[0])
    onnx.checker.check_model(pruned, full_check=True)
    assert [value.name for value in [*pruned.graph.input, *pruned.graph.initializer]] == ["c", "x", "w"]
    for c, y in (True, [-1, -2]), (False, [6, 16]):
        assert reference(pruned, {"c": np.array(c), "x": np.float32([2, 4])})["y"].tolist() == y
