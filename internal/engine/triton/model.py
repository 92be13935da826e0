"""Runs the model.onnx beside this file in Triton's Python backend. Its settings are in config.pbtxt."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton
from numpy.typing import NDArray


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        settings = {key: value["string_value"] for key, value in config.get("parameters", {}).items()}
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = settings.get("enable_mem_arena") != "false"
        options.enable_mem_pattern = settings.get("enable_mem_pattern") != "false"
        if settings.get("disable_prepacking") == "true":
            options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next stage needs the cores
        providers: list[Any] = ["CPUExecutionProvider"]
        if "gpu" in settings and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": settings["gpu"]}))
        self.session = onnxruntime.InferenceSession(str(Path(__file__).with_name("model.onnx")), options, providers)
        if "gpu" in settings and "CUDAExecutionProvider" not in self.session.get_providers():
            triton.Logger.log_warn(f"{config['name']} runs on the CPU: ONNX Runtime cannot use GPU {settings['gpu']}")
        self.outputs = [port["name"] for port in config["output"]]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        try:
            feed = {port.name: received(request, port) for port in self.session.get_inputs()}
            results = self.session.run(self.outputs, feed)
            return triton.InferenceResponse([sent(name, array) for name, array in zip(self.outputs, results)])
        except Exception as error:  # noqa: BLE001, as it ends this request alone
            return triton.InferenceResponse([], triton.TritonError(str(error)))


def received(request: Any, port: Any) -> NDArray[Any]:
    """Triton has strings as bytes, and scalars with the shape [1]."""
    array: NDArray[Any] = triton.get_input_tensor_by_name(request, port.name).as_numpy()
    if array.dtype == object:
        array = np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    return array if port.shape else array.reshape(())


def sent(name: str, array: NDArray[Any]) -> Any:
    if array.dtype == object:
        array = np.array([item.encode() for item in array.flat], object).reshape(array.shape)
    return triton.Tensor(name, np.atleast_1d(array))
