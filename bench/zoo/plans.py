"""Hold plans against ONNX Runtime, and print the table of docs/performance.md.

    pip install ./python && python -m bench.zoo.plans DIR [MODEL...]

Run it from the repository's root, on Linux. The models are exported into DIR as for bench.zoo.measure.
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
import onnxsplit

from bench.memory import fullest
from bench.zoo.export import MODELS, export

ROUNDS = 9


def gap(folder: Path, devices: int) -> str:
    plan = onnxsplit.split(folder / "model.onnx", devices=devices, inputs=folder / "inputs-0.npz", dry_run=True).plan
    assert plan is not None
    return f"{plan.gap:.0%}"


def memory(folder: Path, out: Path) -> list[str]:
    """Returns the least memory for 4 devices, and what the fullest then takes, in MiB."""
    model, inputs, limit = folder / "model.onnx", folder / "inputs-0.npz", 1
    try:
        onnxsplit.split(model, devices=4, memory=limit, inputs=inputs, dry_run=True)
    except onnxsplit.DoesNotFitError as refusal:
        limit = refusal.remedy.enough_memory_bytes
    onnxsplit.split(model, out, devices=4, memory=limit, inputs=inputs)
    return [f"{size / 2**20:.1f}" for size in (limit, fullest(out, dict(np.load(inputs))))]


def speeds(folder: Path, out: Path) -> list[str]:
    """Returns how many times as fast two devices are as the source on one thread, and on two."""
    model, feed = folder / "model.onnx", dict(np.load(folder / "inputs-0.npz"))
    onnxsplit.split(model, out, devices=2, goal="latency", target="cpu", inputs=folder / "inputs-0.npz")
    with onnxsplit.Pipeline(out, threads=1) as pipeline:
        ours = min(timeit.repeat(lambda: pipeline.run(feed), number=1, repeat=ROUNDS))

    def source(threads: int) -> float:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        return min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=ROUNDS))

    return [f"{source(threads) / ours:.2f}" for threads in (1, 2)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("models", nargs="*", default=[name for name in MODELS if "fp16" not in name])
    args = parser.parse_args()
    print("| Model | gap on 4 | on 8 | least memory on 4, MiB | taken | × one thread | × two threads |")
    print("|---|" + "--:|" * 6)
    for name in args.models:
        folder = export(args.root, name)
        with tempfile.TemporaryDirectory(dir=args.root) as scratch:
            out = Path(scratch, "out")
            row = [name, gap(folder, 4), gap(folder, 8), *memory(folder, out), *speeds(folder, out)]
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
