"""A folder is read by the command's rules, and a call leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxsplit
import psutil
import pytest
from conftest import assert_close, eventually, mlp, reference, rows

MANIFEST = Path("out/manifest.json")


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["format"], 0),
        (["format"], 3),
        (["format"], "2"),
        (["model"], "../model.onnx"),
        (["model"], None),
        (["stages"], []),
        (["stages"], {}),
        (["stages", 0, "file"], "/stage-00.onnx"),
        (["stages", 0, "file"], 7),
        (["stages", 0, "device"], 2),
        (["stages", 0, "device"], -1),
        (["stages", 0, "device"], True),
        (["stages", 0, "inputs"], "x"),
        (["devices", 0, "id"], 1),
        (["devices", 0, "data"], "a/../../device-0.data"),
        (["flows", 0, "to_stage"], 9),
        (["files"], {"model.onnx": {"bytes": 1, "crc32": "00000000"}}),
        (["files", "device-0.data", "bytes"], 1.5),
        (["plan", "gap"], float("nan")),
    ],
    ids=str,
)
def test_the_command_and_a_pipeline_refuse_the_same_manifests(keys, value):
    place = document = onnxsplit.split(mlp(), "out", devices=2).raw
    if keys[0] != "files":
        del document["files"]  # or a wrong name would be refused for that alone
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    MANIFEST.write_text(json.dumps(document))
    for read in onnxsplit.inspect, onnxsplit.Pipeline:
        with pytest.raises(onnxsplit.BadInputError):
            read("out")


@pytest.mark.parametrize("digests", [True, False])
@pytest.mark.parametrize("comes_back", [True, False])
def test_a_folder_that_is_replaced_after_its_check_is_not_loaded(digests, comes_back, monkeypatch):
    for folder, activation in ("out", "Relu"), ("next", "Sigmoid"):
        document = onnxsplit.split(mlp(activation), folder, devices=1).raw
        Path(folder, "manifest.json").write_text(json.dumps(document if digests else document | {"files": {}}))
    session = onnxruntime.InferenceSession

    def exchange():
        for old, new in ("out", "aside"), ("next", "out"), ("aside", "next"):
            os.rename(old, new)

    def load(*args, **options):
        time.sleep(0.02)  # a tick of the file system's clock
        exchange()
        loaded = session(*args, **options)
        if comes_back:
            exchange()
        return loaded

    monkeypatch.setattr(onnxruntime, "InferenceSession", load)
    with pytest.raises(onnxsplit.DeviceError, match="was replaced while it was being loaded"):
        onnxsplit.Pipeline("out")


def test_a_load_that_meets_one_replacement_starts_again(monkeypatch):
    onnxsplit.split(mlp(), "out", devices=1)
    session, later = onnxruntime.InferenceSession, [mlp("Sigmoid")]
    want = reference(later[0], {"x": rows()})

    def load(*args, **options):
        if later:
            onnxsplit.split(later.pop(), "out", devices=2)
        return session(*args, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", load)
    with onnxsplit.Pipeline("out") as pipeline:
        assert_close(pipeline.run({"x": rows()}), want)


def test_a_leading_tilde_and_an_unnamed_array(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    onnxsplit.split(mlp(), "~/out", devices=2)
    want = reference(mlp(), {"x": rows()})
    np.save("home/x.npy", rows())
    for inputs in rows(), "x=~/x.npy":
        assert_close(onnxsplit.run("~/out", inputs).outputs, want)
    with onnxsplit.Pipeline("~/out") as pipeline:
        assert_close(pipeline.run({"x": rows()}), want)
    assert os.listdir() == ["home"]


@pytest.mark.parametrize("options", [{"passes": []}, {"inputs": []}, {"target": ""}], ids=str)
def test_an_empty_value_is_refused(options):
    with pytest.raises(onnxsplit.BadInputError, match=next(iter(options))):
        onnxsplit.split(mlp(), devices=2, dry_run=True, **options)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_python_ends_the_command_and_removes_its_files(ending):
    onnx.save(mlp(), "m.onnx")
    os.mkdir("temporary")
    code = (
        "import numpy, onnxsplit, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "onnxsplit.run('m.onnx', numpy.ones((999, 64), 'f'), repeat=10**9)"
    )
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": "temporary"}) as python:
        try:
            family = psutil.Process(python.pid).children
            eventually(lambda: any("--repeat=1000000000" in child.cmdline() for child in family()))
            started = family(recursive=True)
            assert list(Path("temporary").glob("*/inputs-1.npz"))
        finally:
            python.send_signal(ending)
    eventually(lambda: not any(map(is_alive, started)) and not os.listdir("temporary"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
