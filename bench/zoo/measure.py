"""Time onnxsplit beside cp, onnx and ONNX Runtime, and print the tables of docs/performance.md.

    python -m bench.zoo.measure DIR [MODEL...] [--peer PYTHON]... [--only split|run] [--avx2]

Run it from the repository's root, on Linux with GNU time. The models are exported into DIR the first
time, which takes torch, torchvision, transformers and onnxscript. Each --peer is another Python with
onnx and onnxruntime; the fastest counts. --avx2 holds the runs of both sides to those instructions; see avx2.c.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from bench.zoo.export import MODELS, export

PEER = Path(__file__).with_name("peer.py")
DEVICES, ROUNDS, REPEAT, THREADS = 4, 3, 8, len(os.sched_getaffinity(0))

Command = Sequence[object]


@dataclass
class Timing:
    seconds: float
    mib: float  # resident at the peak, mapped pages included
    output: str = ""


@dataclass
class Bench:
    program: Path
    peers: list[str]
    scratch: Path
    peer_environment: Sequence[str] = ()  # for its warm runs

    def call(self, command: Command) -> Timing:
        peak = self.scratch / "peak"
        os.sync()
        start = time.perf_counter()
        output = subprocess.check_output(["/usr/bin/time", "-f%M", "-o", str(peak), *map(str, command)], text=True)
        timing = Timing(time.perf_counter() - start, int(peak.read_text()) / 1024, output)
        shutil.rmtree(self.scratch / "out", ignore_errors=True)
        return timing

    def race(self, commands: list[Command]) -> list[Timing]:
        """Runs the commands in turn, several times, and returns the median time of each."""
        rounds = [[self.call(command) for command in commands] for _ in range(ROUNDS)]
        return [
            Timing(median(t.seconds for t in timings), max(t.mib for t in timings))
            for timings in zip(*rounds, strict=True)
        ]

    def split(self, folder: Path) -> list[float]:
        model, inputs, out = folder / "model.onnx", folder / "inputs-0.npz", self.scratch / "out"
        files = list(folder.glob("model.onnx*"))
        ours: Command = [self.program, "split", model, "-o", out, "--devices", DEVICES, "--inputs", inputs]
        copy, unchecked, checked, *peers = self.race(
            [
                ["sh", "-c", 'mkdir "$0" && cp "$@" "$0"', out, *files],
                [*ours, "--no-verify"],
                ours,
                *([python, PEER, "split", model, out, DEVICES, inputs] for python in self.peers),
            ]
        )
        return [
            unchecked.seconds,
            unchecked.seconds / copy.seconds,
            unchecked.mib,
            checked.seconds,
            min(peer.seconds for peer in peers) / checked.seconds,
        ]

    def warm(
        self, model: Path, feed: dict[str, "np.typing.NDArray[np.generic]"], repeat: int = REPEAT
    ) -> tuple[float, float]:
        """Returns our best time, and how many times as long the best peer takes."""
        inputs = self.scratch / "inputs.npz"
        np.savez(inputs, allow_pickle=False, **feed)
        run: Command = [self.program, "run", model, "--inputs", inputs, "--repeat", repeat, "--json"]
        peers = [["env", *self.peer_environment, p, PEER, "run", model, inputs, THREADS, repeat] for p in self.peers]
        ours, theirs = [], []
        for _ in range(ROUNDS - 1):
            theirs += [float(self.call(peer).output) for peer in peers]
            ours += json.loads(self.call(run).output)["seconds"]
        return min(ours), min(theirs) / min(ours)

    def run(self, folder: Path) -> list[float | None]:
        model, feed = folder / "model.onnx", dict(np.load(folder / "inputs-0.npz"))
        seconds, speedup = self.warm(model, feed)
        batch = self.warm(model, {name: value.repeat(8, 0) for name, value in feed.items()}, 3)[1]
        token = (
            self.warm(model, {name: value[:, :1] for name, value in feed.items()})[1] if "input_ids" in feed else None
        )
        return [1000 * seconds, speedup, batch, token]


def print_table(titles: list[str], rows: Iterable[tuple[str, Sequence[float | None]]]) -> None:
    """Prints Markdown, and under each ratio, whose title begins with ×, its geometric mean."""

    def print_row(name: str, cells: Sequence[float | None]) -> None:
        texts = ["" if v is None else f"{v:.0f}" if v >= 100 else f"{v:#.3g}" for v in cells]
        print("|", " | ".join([name, *texts]), "|", flush=True)

    print("\n| Model |", " | ".join(titles), "|\n|---|" + "--:|" * len(titles))
    table = []
    for name, cells in rows:
        print_row(name, cells)
        table.append(cells)
    columns = [[v for v in column if v is not None] for column in zip(*table, strict=True)]
    means = [geometric_mean(c) if c and t.startswith("×") else None for t, c in zip(titles, columns, strict=True)]
    print_row("geometric mean", means)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--peer", action="append", default=[sys.executable])
    parser.add_argument("--only", choices=["split", "run"])
    parser.add_argument("--avx2", action="store_true")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peers
    folders = [export(args.root, name) for name in args.models]
    with tempfile.TemporaryDirectory(dir=args.root) as scratch:
        bench = Bench(Path(scratch) / "onnxsplit", args.peer, Path(scratch))
        subprocess.run(["go", "build", "-o", bench.program, "./cmd/onnxsplit"], check=True)
        if args.avx2:
            library = bench.scratch / "avx2.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, PEER.with_name("avx2.c")], check=True)
            os.environ["ONNXSPLIT_SIMD"], bench.peer_environment = "avx2", [f"LD_PRELOAD={library}"]
        if args.only != "run":
            titles = ["unchecked, s", "× a copy's time", "MiB", "checked, s", "× Python's speed"]
            print_table(titles, ((folder.name, bench.split(folder)) for folder in folders))
        if args.only != "split":
            titles = ["ms", "× ONNX Runtime's speed", "× at 8 times the batch", "× at one token"]
            print_table(titles, ((folder.name, bench.run(folder)) for folder in folders))


if __name__ == "__main__":
    main()
