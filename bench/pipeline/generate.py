"""Writes greedy text with a language model and with a session on its split, one thread a device, and compares them.

    python bench/pipeline/generate.py EXPORT DIR [--context 2000] [--ray]

It needs tokenizers<1. EXPORT has model.onnx and tokenizer.json. A token's time is the median.
With --ray it also counts what a token moves between processes: the values that enter or leave an actor, and on Linux
all bytes on the loopback interface.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxsplit
from tokenizers import Tokenizer

PROMPT, TOKENS = "The three laws of motion, as Newton gave them, are", 32
FILLER = "A body stays at rest unless a force acts on it. "

Feed = dict[str, Any]


def generate(run: Callable[[Feed], Feed], takes: set[str], prompt: list[int]) -> tuple[list[int], float]:
    tokens, seen, seconds = list(prompt), 0, []
    for _ in range(TOKENS):
        feed = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        start = time.perf_counter()
        logits = run({name: feed[name] for name in takes})["logits"]
        seconds.append(time.perf_counter() - start)
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :], statistics.median(seconds[1:])


def unsplit(model: Path, state: Feed, renewed: dict[str, str]) -> Callable[[Feed], Feed]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    def run(feed: Feed) -> Feed:
        outputs = dict(zip((port.name for port in session.get_outputs()), session.run(None, feed | state)))
        state.update({name: outputs[renewed[name]] for name in state})
        return outputs

    return run


def counted(run: Callable[[Feed], Feed], moved: list[tuple[int, int]]) -> Callable[[Feed], Feed]:
    from onnxsplit.ray import RayPipeline, _Handle, _Remote

    call = _Remote._call
    values: list[Any] = []

    def note(*args: Any) -> list[Any]:
        results = call(*args)
        values.extend(value for value in [*args[-1], *results] if not isinstance(value, _Handle))
        return results

    def loopback() -> int:
        counter = Path("/sys/class/net/lo/statistics/tx_bytes")
        return int(counter.read_text()) if counter.exists() else 0

    def counting(feed: Feed) -> Feed:
        before = loopback()
        outputs = run(feed)
        sent = loopback() - before
        moved.append((sum(RayPipeline._get(value).nbytes for value in values), sent))
        values.clear()
        return outputs

    _Remote._call = note  # type: ignore[assignment, method-assign]
    return counting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("export", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--context", type=int, default=0, help="the least length of the prompt")
    parser.add_argument("--ray", action="store_true")
    args = parser.parse_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runner = onnxsplit.Pipeline
    if args.ray:
        from onnxsplit.ray import RayPipeline

        runner = RayPipeline
    tokenizer = Tokenizer.from_file(str(args.export / "tokenizer.json"))
    prompt = tokenizer.encode(FILLER * args.context).ids[: args.context] + tokenizer.encode(PROMPT).ids
    moved: list[tuple[int, int]] = []
    with runner(args.folder, threads=1) as pipeline, pipeline.session() as session:
        takes, empty = {port.name for port in session.get_inputs()}, session.state()
        ours, seconds = generate(counted(session.run, moved) if args.ray else session.run, takes, prompt)
    renewed = {state.input: state.output for state in pipeline.manifest.state}
    theirs, whole = generate(unsplit(args.export / "model.onnx", empty, renewed), takes, prompt)
    print(f"{PROMPT}{tokenizer.decode(ours)!r}, after {len(prompt)} tokens")
    print(f"a token takes {1000 * seconds:.1f} ms in a session, and {1000 * whole:.1f} ms unsplit")
    if moved:
        values, sent = (statistics.median(column) / 1024 for column in zip(*moved[1:]))
        print(f"a token moves {values:.0f} KiB of values, and {sent:.0f} KiB pass the loopback interface")
    if ours != theirs:
        raise SystemExit(f"the source writes {tokenizer.decode(theirs)!r}")


if __name__ == "__main__":
    main()
