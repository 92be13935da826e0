"""Run split and lowered CTC decoders in ONNX Runtime, beside our own kernel.

    go install ./cmd/onnxsplit
    python -m bench.ctc.lowered

Needs `pip install numpy onnx onnxruntime`. Exits with 1 if any label differs, or a
log probability does by more than rounding.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from .common import Arrays, log_softmax, onnxsplit, run, run_in_onnxruntime, write_decoder

MODELS = 60


def agree(ours: Arrays, theirs: Arrays) -> bool:
    rounding = 8 * float(np.finfo(ours["log_probs"].dtype).eps)
    return bool(
        np.array_equal(ours["lengths"], theirs["lengths"])
        and np.array_equal(ours["labels"], theirs["labels"])
        and np.allclose(ours["log_probs"], theirs["log_probs"], rounding, rounding)
    )


def try_model(folder: Path, seed: int) -> list[bool]:
    random = np.random.default_rng(seed)
    classes = int(random.choice([1, 2, 3, 5, 29, 32, 200]))
    beam, half = int(random.choice([1, 3, 16, 100])), seed % 5 == 0
    model, out = folder / "decoder.onnx", folder / "out"
    write_decoder(
        model,
        classes,
        "float16" if half else "float",
        opset=11 + seed % 13,
        blank=int(random.integers(classes)),
        beam_width=beam,
        top_paths=min(beam, 4),
    )
    passes = ["--passes", "split-ctc,lower-ctc", "--devices", 1 + seed % 4]
    manifest = onnxsplit("split", model, "-o", out, *passes, "--no-verify")
    stages = [out / stage["file"] for stage in manifest["stages"]]

    outcomes = []
    for steps, batch in [(0, 2), (3, 0), (2, 1), (40, 5), (300, 2)]:
        y = log_softmax(2 * random.normal(size=(steps, batch, classes)))
        y[random.random(y.shape) < 0.02 * (seed % 2)] = -np.inf
        lengths = random.integers(steps + 1, size=batch, dtype=np.uint32)
        inputs = {"y": y.astype(np.float16) if half else y, "n": lengths}
        ours, _ = run(model, inputs)
        for files in (stages, [out / manifest["model"]]):
            outcomes.append(agree(ours, run_in_onnxruntime(files, inputs)))
            if not outcomes[-1]:
                print(f"model {seed} differs on {y.shape} in {files[0].name}")
    return outcomes


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [ok for s in range(MODELS) for ok in try_model(Path(folder), s)]
    print(f"{sum(outcomes)} of {len(outcomes)} runs agree")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
