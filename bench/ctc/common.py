"""What the CTC scripts share: a model of one decoder, inputs, and the command."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def write_decoder(path: Path, classes: int, dtype: str = "float", opset: int = 17, **attributes: int) -> None:
    settings = ", ".join(f"{name}={value}" for name, value in attributes.items())
    text = f"""
        <ir_version: 8, opset_import: ["": {opset}, "ai.graphcore": 1]>
        decoder ({dtype}[T,B,{classes}] y, uint32[B] n)
        => ({dtype}[B,P] log_probs, uint32[B,P] lengths, uint32[B,P,T] labels) {{
            log_probs, lengths, labels =
                ai.graphcore.CtcBeamSearchDecoder<{settings}>(y, n)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def log_softmax(logits: NDArray[np.float64]) -> NDArray[np.float32]:
    totals = np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    return np.asarray(logits - totals, dtype=np.float32)


def onnxsplit(*arguments: object) -> Any:
    """Run the onnxsplit on the PATH, and return its JSON."""
    command = ["onnxsplit", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout)


def run(model: Path, inputs: Arrays, *flags: object) -> tuple[Arrays, list[float]]:
    """Return the outputs of onnxsplit's runtime, and the seconds of each repeat."""
    given, results = model.with_suffix(".in.npz"), model.with_suffix(".out.npz")
    np.savez(given, allow_pickle=False, **inputs)
    report = onnxsplit("run", model, "--inputs", given, "-o", results, *flags)
    with np.load(results) as outputs:
        return dict(outputs), report["seconds"]


def run_in_onnxruntime(files: list[Path], inputs: Arrays) -> Arrays:
    """Check and run each file in turn, and return all the values between them."""
    values = dict(inputs)
    for file in files:
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file)
        given = {port.name: values[port.name] for port in session.get_inputs()}
        names = [port.name for port in session.get_outputs()]
        values.update(zip(names, session.run(names, given), strict=True))
    return values
