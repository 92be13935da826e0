"""Time each family of operators, as small models, beside ONNX Runtime.

    python -m bench.sweep ONNXSPLIT [NAME...] [--threads N]

Prints a table of the best warm times on small and on large tensors, and of one cold run on the large ones. With NAMEs,
only the families of those names run, and the cases that contain one. A case that ONNX Runtime refuses has our times
alone. Exits 1 if a result differs from ONNX Runtime's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from bench.sweep import classical, language, quantized, standard, structure, vendor
from bench.sweep.case import Array, Case

FAMILIES = [
    family for part in (standard, structure, language, quantized, vendor, classical) for family in part.FAMILIES
]
REPEAT = 8
SIZES = {"small": 32, "large": 1024}
REFUSALS = (failures.Fail, failures.NotImplemented, failures.InvalidGraph)


@dataclass
class Result:
    """Times in seconds."""

    cold: float
    ours: float
    theirs: float | None = None
    agree: bool = True

    def cells(self) -> list[str]:
        peer = [f"{1e6 * self.theirs:.0f}", f"{self.theirs / self.ours:.2f}"] if self.theirs else ["", ""]
        return [f"{1e6 * self.ours:.0f}", *peer]


def close(got: Array, want: Array, tolerance: float) -> bool:
    if got.shape != want.shape or want.dtype.kind in "OU":
        return got.shape == want.shape and bool((got == want).all())
    got, want = got.astype(float), want.astype(float)
    return bool(np.abs(got - want).max(initial=0) <= tolerance * np.abs(want).max(initial=0))


def race(case: Case, program: str, threads: int, folder: Path) -> Result:
    model, inputs, outputs, feed = folder / "model.onnx", folder / "in.npz", folder / "out.npz", case.feed()
    onnx.save(case.model(), model)
    np.savez(inputs, allow_pickle=False, **feed)

    def best(*flags: str) -> float:
        command = [program, "run", str(model), "--inputs", str(inputs), "--json", "--threads", str(threads), *flags]
        return float(min(json.loads(subprocess.check_output(command))["seconds"]))

    result = Result(best("-o", str(outputs)), best("--repeat", str(REPEAT)))
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        session = ort.InferenceSession(model, options)
        wanted = session.run(None, feed)
    except REFUSALS:
        return result
    result.theirs = min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=REPEAT))
    with np.load(outputs) as got:
        result.agree = all(close(got[f"y{i}"], want, case.tolerance) for i, want in enumerate(wanted))
    return result


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("program")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    print("| Operator |" + "".join(f" {size}, µs | ONNX Runtime, µs | Speed-up |" for size in SIZES) + " cold, µs |")
    print("|---|" + "--:|" * (3 * len(SIZES) + 1))
    table: dict[str, list[Result]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for family in FAMILIES:
            whole = not args.names or family.__name__ in args.names
            chosen = [whole or any(name in case.name for name in args.names) for case in family(SIZES["small"])]
            for wanted, *cases in zip(chosen, *map(family, SIZES.values()), strict=True) if any(chosen) else []:
                if wanted:
                    row = table[cases[0].name] = [
                        race(case, args.program, args.threads, Path(folder)) for case in cases
                    ]
                    cells = [cases[0].name, *(cell for r in row for cell in r.cells()), f"{1e6 * row[-1].cold:.0f}"]
                    print("|", " | ".join(cells), "|", flush=True)
    for i, size in enumerate(SIZES):
        if ratios := sorted((theirs / row[i].ours, name) for name, row in table.items() if (theirs := row[i].theirs)):
            mean, (least, worst) = geometric_mean(ratio for ratio, _ in ratios), ratios[0]
            print(f"\n{len(ratios)} {size} cases: {mean:.2f} in geometric mean, and {least:.2f} on {worst}")
    if differing := [name for name, row in table.items() if not all(result.agree for result in row)]:
        print("These differ from ONNX Runtime:", "; ".join(differing), file=sys.stderr)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
