"""Each test of the interface runs on threads and on Ray."""

import itertools
import json
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import onnxsplit
import psutil
import pytest
import ray
from conftest import assert_close, eventually, mlp, parse, reference, rows, watched
from onnxsplit.ray import RayPipeline


def tokens(seed):
    ids = np.random.default_rng(seed).integers(0, 100, (1 + seed % 2, 3 + seed))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def test_runs_and_streams_match_the_source(runner, transformer):
    manifest = onnxsplit.split(transformer, "out", devices=3, passes=["split-matmul", "split-gather"], no_verify=True)
    assert len(manifest.stages) > 10
    feeds = [tokens(seed) for seed in range(6)]
    wanted = [reference(transformer, feed) for feed in feeds]
    with runner("out") as pipeline, ThreadPoolExecutor(3) as callers:
        for results in [pipeline.stream(feeds), pipeline.stream(feeds, in_flight=1), callers.map(pipeline.run, feeds)]:
            for got, want in zip(results, wanted, strict=True):
                assert_close(got, want)
                assert all(value.flags.writeable for value in got.values())
    with pytest.raises(onnxsplit.BadInputError, match="closed"):
        pipeline.run(feeds[0])


def test_a_failed_run_names_its_stage_and_spoils_no_other(runner):
    model = parse("g (int64[n] x) => (float[n] y) { [a] p = Neg(x)  [b] y = Gather(w, p) }", w=np.float32([10, 20, 30]))
    onnxsplit.split(model, "out", devices=2, pin={"a": 0, "b": 1}, no_verify=True)
    with runner("out") as pipeline:
        with pytest.raises(onnxsplit.BadInputError, match=r"the feed has \['z'\]; the inputs are \['x'\]"):
            pipeline.run({"z": rows()})
        with pytest.raises(onnxsplit.DeviceError, match=r"(?s)device 1 failed in stage-01.onnx.*out of data bounds"):
            pipeline.run({"x": np.array([7])})
        assert pipeline.run({"x": np.array([-2, 0])})["y"].tolist() == [30, 10]


def test_bfloat16_sequences_and_outputs_that_no_node_makes(runner):
    model = parse(
        """g (bfloat16[2] x, float[2] same) => (float[2] y, bfloat16[2] half, float[2] same, float[2] w) {
        [a] wide = Cast<to=1>(x)  [b] both = SequenceConstruct(w, same)  [c] half = Cast<to=16>(wide)
        [d] joined = ConcatFromSequence<axis=0, new_axis=1>(both)  [e] most = ReduceMax<keepdims=0>(joined)
        [f] again = Cast<to=1>(half)  [g] y = Add(again, most) }""",
        w=np.float32([10, 20]),
    )
    onnxsplit.split(model, "out", devices=4, pin=dict(zip("abcdefg", [0, 1, 0, 2, 2, 3, 3])))
    with runner("out") as pipeline:
        got = pipeline.run({"x": np.array([1.5, -3], ml_dtypes.bfloat16), "same": np.float32([1, 2])})
    want = {"y": [21.5, 17], "half": [1.5, -3], "same": [1, 2], "w": [10, 20]}
    assert {name: value.tolist() for name, value in got.items()} == want


def test_a_stream_is_lazy_and_its_source_may_reuse_a_buffer():
    onnxsplit.split(mlp(), "out", devices=2)
    buffer, seeds = rows(), itertools.count()

    def endless():
        for seed in seeds:
            buffer[:] = rows(seed)
            yield {"x": buffer}

    with onnxsplit.Pipeline("out") as pipeline:
        for seed, got in zip(range(20), pipeline.stream(endless(), in_flight=4)):
            assert_close(got, reference(mlp(), {"x": rows(seed)}))
    assert next(seeds) <= 20 + 4


def meeting(calls):
    """Returns a Pipeline in which the given (file, batch) calls can only end if they run at the same time."""
    barrier = threading.Barrier(len(calls), timeout=30)
    counts = {}

    def meet(file, _inputs):
        if (file, next(counts.setdefault(file, itertools.count()))) in calls:
            barrier.wait()

    return watched(meet)


def test_independent_stages_run_side_by_side():
    model = parse("g (float[2] x, float[2] y) => (float[2] p, float[2] q) { [a] p = Neg(x)  [b] q = Abs(y) }")
    onnxsplit.split(model, "out", devices=2, pin={"a": 0, "b": 1})
    with meeting({("stage-00.onnx", 0), ("stage-01.onnx", 0)}) as pipeline:
        assert pipeline.run({"x": np.float32([1, 2]), "y": np.float32([-3, 4])})["q"].tolist() == [3, 4]


def test_a_device_starts_the_next_batch_while_its_later_stage_waits():
    model = parse("g (float[1] x) => (float[1] y) { [a] p = Neg(x)  [b] q = Abs(p)  [c] y = Add(q, q) }")
    manifest = onnxsplit.split(model, "out", devices=2, pin={"a": 0, "b": 1, "c": 0})
    assert [stage.device for stage in manifest.stages] == [0, 1, 0]
    with meeting({("stage-00.onnx", 1), ("stage-01.onnx", 0)}) as pipeline:
        assert [got["y"][0] for got in pipeline.stream({"x": np.float32([i])} for i in (1, 2))] == [2, 4]


def test_a_device_takes_its_earliest_stage_first():
    model = parse("g (float[1] x) => (float[1] y) { [a] p = Neg(x)  [b] q = Abs(p)  [c] y = Add(q, q) }")
    onnxsplit.split(model, "out", devices=2, pin={"a": 0, "b": 1, "c": 0})
    order, feed = [], {"x": np.float32([1])}
    second_began, go_on = threading.Event(), threading.Event()

    def note(file, _inputs):
        order.append(file[6:8])
        if order.count("00") == 2 and file == "stage-00.onnx":  # holds device 0
            second_began.set()
            go_on.wait(30)
        if file == "stage-01.onnx":
            second_began.wait(30)

    with watched(note) as pipeline:
        pipeline.submit(feed)
        pipeline.submit(feed)
        second_began.wait(30)
        eventually(lambda: pipeline._engine._scheduler._ready[0])  # the first batch waits for its last stage
        pipeline.submit(feed)
        go_on.set()
    assert [stage for stage in order if stage != "01"][:4] == ["00", "00", "00", "02"]


def test_a_stream_gives_its_results_before_a_later_error():
    onnxsplit.split(mlp(), "out", devices=2)
    with onnxsplit.Pipeline("out") as pipeline:
        results = pipeline.stream([{"x": rows(0)}, {"x": rows(1)}, {"z": rows()}])
        for seed in (0, 1):
            assert_close(next(results), reference(mlp(), {"x": rows(seed)}))
        with pytest.raises(onnxsplit.BadInputError):
            next(results)


def test_host_stages_hand_out_and_join(runner):
    model = parse("""g (float[4] x) => (float[4] y) {
        [cut] top, bottom = Split<num_outputs=2>(x)  [a] p = Neg(top)  [b] q = Abs(bottom)  [join] y = Concat<axis=0>(p, q) }""")
    document = onnxsplit.split(model, "out", devices=4, pin={"cut": 2, "a": 0, "b": 1, "join": 3}).raw
    for stage in document["stages"]:
        stage["device"] = None if stage["device"] > 1 else stage["device"]
    assert [stage["device"] for stage in document["stages"]] in ([None, 0, 1, None], [None, 1, 0, None])
    Path("out/manifest.json").write_text(json.dumps(document | {"devices": document["devices"][:2], "flows": []}))
    feed = {"x": np.float32([1, 2, -3, 4])}
    with runner("out", providers=dict.fromkeys([0, 1], "CPUExecutionProvider")) as pipeline:
        for got in [pipeline.run(feed), *pipeline.stream([feed] * 5), onnxsplit.run("out", feed).outputs]:
            assert got["y"].tolist() == [-1, -2, 3, 4] and got["y"].flags.writeable
    assert onnxsplit.inspect("out").split.stages[0].device is None


@pytest.mark.parametrize("memory", [None, "1GiB"])
def test_only_a_limit_makes_sessions_lean(memory, monkeypatch):
    onnxsplit.split(mlp(), "out", devices=2, memory=memory, dim={"batch": 3})
    seen, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: seen.append(a[1]) or session(*a, **k))
    onnxsplit.Pipeline("out").close()
    assert {(options.enable_cpu_mem_arena, options.enable_mem_pattern) for options in seen} == {(not memory,) * 2}
    for options in seen if memory else []:
        assert options.get_session_config_entry("session.disable_prepacking") == "1"


def test_under_a_limit_stages_load_one_at_a_time(monkeypatch):
    onnxsplit.split(mlp(), "out", devices=2, memory="1GiB", dim={"batch": 3})
    alone, overlaps, session = threading.Lock(), [], onnxruntime.InferenceSession

    def load(*args, **keywords):
        overlaps.append(alone.locked())
        with alone:
            time.sleep(0.05)  # lets the other device's thread come
            return session(*args, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", load)
    onnxsplit.Pipeline("out").close()
    assert len(overlaps) > 1 and not any(overlaps)


def test_a_folder_of_format_1_runs(runner):
    fixture = Path(__file__).parents[2] / "testdata/format1"
    with runner(fixture / "out") as pipeline:
        assert_close(pipeline.run(dict(np.load(fixture / "inputs.npz"))), dict(np.load(fixture / "outputs.npz")))


def test_a_damaged_folder_is_refused(runner):
    onnxsplit.split(mlp(), "out", devices=2)
    data = Path("out/device-1.data")
    data.write_bytes(data.read_bytes()[::-1])
    with pytest.raises(onnxsplit.DeviceError, match="device-1.data has .* the folder is damaged"):
        runner("out")


def test_what_cannot_load():
    with pytest.raises(onnxsplit.BadInputError, match="manifest.json"):
        onnxsplit.Pipeline(".")
    manifest = onnxsplit.split(mlp(), "out", devices=2)
    with pytest.raises(onnxsplit.DeviceError, match="device 1 .* has no NoSuchProvider"):
        onnxsplit.Pipeline("out", providers={0: ("CPUExecutionProvider", {}), 1: "NoSuchProvider"})
    with pytest.raises(onnxsplit.BadInputError, match=r"none for the devices \[1\]"):
        onnxsplit.Pipeline("out", providers={0: "CPUExecutionProvider"})
    Path("out/manifest.json").write_text(
        json.dumps(manifest.raw | {"stages": manifest.raw["stages"][1:], "flows": [], "files": {}})
    )
    with pytest.raises(onnxsplit.BadInputError, match="no stage before"):
        onnxsplit.Pipeline("out")
    Path("out/manifest.json").write_text(json.dumps(manifest.raw).replace('"stage-01', '"../out/stage-01'))
    with pytest.raises(onnxsplit.BadInputError, match="not a file of its folder"):
        onnxsplit.Pipeline("out")


def test_an_actor_needs_only_its_own_files_and_its_death_is_told(cluster):
    manifest = onnxsplit.split(mlp(), "out", devices=2)
    folders = {device.id: Path(f"machine-{device.id}").absolute() for device in manifest.devices}
    for device in manifest.devices:
        folders[device.id].mkdir()
        for file in [device.data, *(stage.file for stage in manifest.stages if stage.device == device.id)]:
            shutil.move(Path("out", file), folders[device.id])
    with pytest.raises(onnxsplit.DeviceError, match="device 0 could not load"):
        RayPipeline("out")
    with RayPipeline("out", folders=folders) as pipeline:
        assert_close(pipeline.run({"x": rows()}), reference(mlp(), {"x": rows()}))
        os.kill(ray.get(pipeline.actors[1].__ray_call__.remote(lambda _: os.getpid())), signal.SIGTERM)
        with pytest.raises(onnxsplit.DeviceError, match="device 1 failed in stage-.*its actor has died"):
            list(pipeline.stream(itertools.repeat({"x": rows()}, 1000)))


def test_the_local_cluster_keeps_to_loopback(cluster):
    processes = psutil.Process().children(recursive=True)
    addresses = set()
    for process in [psutil.Process(), *processes]:
        try:
            assert not any(word.endswith("dashboard.py") for word in process.cmdline())
            addresses.update(end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end)
        except psutil.NoSuchProcess:
            pass
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
