"""Time our CTC beam search beside fast-ctc-decode, on one thread.

    go install ./cmd/onnxsplit
    python -m bench.ctc.speed

Needs `pip install fast-ctc-decode numpy onnx`. Neither side has a threshold under
which classes are ignored. Exits with 1 if the two find different labels.

The peer keeps a table of all classes for every candidate that it has met: up to
31 GiB for 500 steps of 1,024 classes and 16 beams. So it gets only the steps that
fit in 1 GiB, while ours is timed on all 500, and the ratio is then a lower bound.
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from fast_ctc_decode import beam_search

from .common import log_softmax, run, write_decoder

STEPS, REPEATS = 500, 3
PEER_BYTES = 1 << 30
FIRST_LETTER = 0x4E00  # the peer spells labels, and this alphabet is long enough


def measure(model: Path, kind: str, classes: int, beam: int) -> bool:
    random = np.random.default_rng(0)
    logits = random.normal(size=(STEPS, 1, classes))
    if kind == "peaked":  # as from a trained model: one clear class, mostly the blank
        clear = random.integers(classes, size=STEPS) * (random.random(STEPS) < 0.3)
        logits[np.arange(STEPS), 0, clear] += 4 + np.log(classes)
    y = log_softmax(logits)

    steps = min(STEPS, PEER_BYTES // (4 * beam * classes**2))
    write_decoder(model, classes, beam_width=beam)
    inputs = {"y": y, "n": np.array([STEPS], np.uint32)}
    _, ours = run(model, inputs, "--threads", 1, "--repeat", REPEATS)
    outputs, _ = run(model, {"y": y, "n": np.array([steps], np.uint32)})
    labels = outputs["labels"][0, 0, : outputs["lengths"][0, 0]]

    alphabet = [chr(FIRST_LETTER + c) for c in range(classes)]
    probabilities, theirs = np.exp(y[:steps, 0]), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        text, _ = beam_search(probabilities, alphabet, beam, beam_cut_threshold=0.0)
        theirs.append(time.perf_counter() - start)

    same = bool(text == "".join(alphabet[c] for c in labels))
    print(
        f"{kind:8}{classes:8}{beam:6}{min(ours) * 1e3:10.2f}{min(theirs) * 1e3:10.1f}"
        f"{steps:12}{min(theirs) / min(ours):8.1f}  {'same' if same else 'DIFFERENT'}",
        flush=True,
    )
    return same


def main() -> int:
    print("input    classes  beam   ours ms   peer ms  peer steps   ratio  labels")
    with tempfile.TemporaryDirectory() as folder:
        cases = product(("flat", "peaked"), (32, 1024), (16, 100))
        same = [measure(Path(folder, "decoder.onnx"), *case) for case in cases]
    return 0 if all(same) else 1


if __name__ == "__main__":
    sys.exit(main())
