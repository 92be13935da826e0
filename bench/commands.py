"""Time each command and each Python call from start to end, beside its peer, and print a table.

    python bench/commands.py [MODEL INPUTS.npz] [--only GROUP]...

Without a model it takes the example "transformer". It needs the packages onnxsplit, onnx and onnxruntime, and twice
the model's size in the temporary folder. The times of commands and Python calls include starting the command's process.
Peers but cp and `import onnx` run in this process, with their imports done.
"""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import onnxsplit

DEVICES = 4
REPEATS, BUDGET_SECONDS = 10, 2  # a call is repeated until it reaches either, and its best time counts

Call = Callable[[], object]


@dataclass
class Job:
    name: str
    command: Call | None = None
    python: Call | None = None
    peer: Call | None = None
    peer_name: str = ""


def process(*words: object) -> Call:
    return lambda: subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def command(*words: object) -> Call:
    return process("onnxsplit", *words)


def start_jobs(out: Path) -> Iterator[Job]:
    ours, theirs = (process(sys.executable, "-c", f"import {name}") for name in ("onnxsplit", "onnx"))
    yield Job("start", command("--version"), ours, theirs, "import onnx")
    path = out / "cnn.onnx"
    yield Job("example", command("example", "cnn", "-o", path), lambda: onnxsplit.example("cnn", path))


def model_jobs(model: Path, inputs: Path, out: Path) -> Iterator[Job]:
    feed = dict(np.load(inputs))
    load = functools.partial(onnx.load, model, load_external_data=False)
    yield Job("inspect", command("inspect", model), lambda: onnxsplit.inspect(model), load, "onnx.load, graph only")
    yield Job(
        "run",
        command("run", model, "--inputs", inputs, "-o", out / "y.npz"),
        lambda: onnxsplit.run(model, feed),
        lambda: onnxruntime.InferenceSession(model).run(None, feed),
        "a session and a run",
    )
    split = functools.partial(command, "split", model, "-o", out, "--devices", DEVICES, "--inputs", inputs)
    call = functools.partial(onnxsplit.split, model, out, devices=DEVICES, inputs=feed)
    yield Job("split --dry-run", split("--dry-run"), lambda: call(dry_run=True))
    copy = process("cp", *model.parent.glob(model.name + "*"), out)
    yield Job("split --no-verify", split("--no-verify"), lambda: call(no_verify=True), copy, "cp")
    yield Job("split", split(), call)


def folder_jobs(model: Path, inputs: Path, folder: Path) -> Iterator[Job]:
    feed = dict(np.load(inputs))
    onnxsplit.split(model, folder, devices=DEVICES, inputs=inputs, no_verify=True)
    yield Job("inspect DIR", command("inspect", folder), lambda: onnxsplit.inspect(folder))
    yield Job("run DIR", command("run", folder, "--inputs", inputs), lambda: onnxsplit.run(folder, feed))
    yield Job(
        "compare MODEL DIR",
        command("compare", model, folder, "--inputs", inputs),
        lambda: onnxsplit.compare(model, folder, inputs=feed),
        lambda: [onnxruntime.InferenceSession(path).run(None, feed) for path in (model, folder / "model.onnx")],
        "two sessions and runs",
    )


def pipeline_jobs(model: Path, inputs: Path, folder: Path) -> Iterator[Job]:
    feed = dict(np.load(inputs))
    onnxsplit.split(model, folder, devices=DEVICES, inputs=inputs, no_verify=True)
    load = functools.partial(onnxruntime.InferenceSession, model)
    yield Job("Pipeline(DIR)", None, lambda: onnxsplit.Pipeline(folder).close(), load, "a session")
    session = load()
    with onnxsplit.Pipeline(folder) as pipeline:
        for _ in range(2):  # ONNX Runtime lays out its memory in the first runs
            pipeline.run(feed)
            session.run(None, feed)
        yield Job("Pipeline.run", None, lambda: pipeline.run(feed), lambda: session.run(None, feed), "a run")


def proto_jobs(model: Path) -> Iterator[Job]:
    proto = onnx.load(model)
    yield Job("inspect(ModelProto)", None, lambda: onnxsplit.inspect(proto))


def array_jobs(out: Path, scratch: Path) -> Iterator[Job]:
    """One Relu on 256 MiB, so that the time is that of reading and writing arrays."""
    model, inputs, outputs = scratch / "relu.onnx", scratch / "x.npz", scratch / "y.npz"
    text = '<ir_version: 10, opset_import: ["" : 20]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), model)
    feed: dict[str, Any] = {"x": np.ones(64 << 20, np.float32)}
    np.savez(inputs, **feed)
    np.savez(outputs, y=feed["x"])

    def peer() -> None:
        np.savez(out / "y.npz", *onnxruntime.InferenceSession(model).run(None, dict(np.load(inputs))))

    run = command("run", model, "--inputs", inputs, "-o", out / "y.npz")
    yield Job("run, 256 MiB array", run, lambda: onnxsplit.run(model, feed), peer, "numpy.load, a run, numpy.savez")
    yield Job(
        "compare, 256 MiB arrays",
        command("compare", outputs, outputs),
        lambda: onnxsplit.compare(feed, feed),
        lambda: np.allclose(np.load(outputs)["y"], np.load(outputs)["y"]),
        "numpy.load, numpy.allclose",
    )


def best_milliseconds(call: Call | None, out: Path) -> str:
    """Times a call, and empties the folder `out` after each."""
    seconds: list[float] = []
    while call and len(seconds) < REPEATS and sum(seconds) < BUDGET_SECONDS:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
        shutil.rmtree(out)
        out.mkdir()
    return f"{1000 * min(seconds):.1f}" if seconds else ""


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("inputs", type=Path, nargs="?")
    parser.add_argument("--only", action="append", choices=["start", "model", "folder", "pipeline", "proto", "array"])
    args = parser.parse_args()
    if args.model and not args.inputs:
        parser.error("give the model's inputs too")
    with tempfile.TemporaryDirectory() as name:
        scratch, model, inputs = Path(name), args.model, args.inputs
        out, folder = scratch / "out", scratch / "split"
        out.mkdir()
        if not model:
            model, inputs = onnxsplit.example("transformer", scratch / "model.onnx"), scratch / "inputs.npz"
            np.savez(inputs, input_ids=[range(16)], attention_mask=[[1] * 16])
        groups = {
            "start": start_jobs(out),
            "model": model_jobs(model, inputs, out),
            "folder": folder_jobs(model, inputs, folder),
            "pipeline": pipeline_jobs(model, inputs, folder),
            "proto": proto_jobs(model),
            "array": array_jobs(out, scratch),
        }
        print("| Job | Command, ms | Python, ms | Peer, ms | Peer |\n|---|--:|--:|--:|---|")
        for job in (job for group in args.only or groups for job in groups[group]):
            times = [best_milliseconds(call, out) for call in (job.command, job.python, job.peer)]
            print("|", " | ".join([job.name, *times, job.peer_name]), "|", flush=True)


if __name__ == "__main__":
    main()
