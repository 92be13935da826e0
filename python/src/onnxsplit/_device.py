"""The stages of one device, in ONNX Runtime."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .errors import DeviceError
from .results import Stage

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"

_BFLOAT16 = 16  # in ONNX's numbering of types


class Sessions:
    """Holds a session for each stage. It reads no file of another device."""

    def __init__(self, folder: Path, stages: Sequence[Stage], provider: Provider, threads: int) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
        except ImportError as error:
            raise DeviceError("running stages needs the package onnxruntime, or onnxruntime-gpu") from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # The threads of a stage that has ended would spin on the cores that the next one needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        name = provider if isinstance(provider, str) else provider[0]
        if name not in (available := onnxruntime.get_available_providers()):
            raise DeviceError(f"this ONNX Runtime has no {name}, only {', '.join(available)}")
        self._stages = {stage.file: stage for stage in stages}
        self._sessions = {
            file: onnxruntime.InferenceSession(folder / file, options, [provider], enable_fallback=0)
            for file in self._stages
        }
        if any(name not in session.get_providers() for session in self._sessions.values()):
            raise DeviceError(f"{name} did not start; ONNX Runtime's log says why")

    def run(self, file: str, *inputs: Any) -> list[Any]:
        """Takes and returns values in the order of the stage's ports."""
        stage, session = self._stages[file], self._sessions[file]
        feed = {port.name: value for port, value in zip(stage.inputs, inputs, strict=True)}
        names = [port.name for port in stage.outputs]
        if all(port.type != "bfloat16" for port in stage.inputs + stage.outputs):
            return list(session.run(names, feed))
        values = session.run_with_ort_values(names, {name: _wrap(value) for name, value in feed.items()})
        return [_unwrap(value) for value in values]


def _wrap(array: Any) -> Any:
    """ONNX Runtime converts only NumPy's own types, so bfloat16 passes as its bits."""
    from onnxruntime import OrtValue

    array = np.asarray(array, order="C")
    if array.dtype.name == "bfloat16":
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _unwrap(value: Any) -> Any:
    import ml_dtypes

    if value.element_type() != _BFLOAT16:
        return value.numpy()
    bits = bytearray(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()))
    return np.frombuffer(bits, ml_dtypes.bfloat16).reshape(value.shape())
