"""The stages of one device in ONNX Runtime, bound to values that stay in its memory."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from . import _onnx
from ._folder import check_files, path_of, unchanged
from ._ports import NUMBERS, dtype_of, names
from ._weights import SharedWeights, Weight
from .errors import DeviceError
from .results import Digest, Manifest, SessionOptions, Stage

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]
Options: TypeAlias = Callable[[Any], object] | Any  # what edits an onnxruntime.SessionOptions, or one

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

# The providers that can be bound to their own memory, and its name. Others take and give values in the host's.
_MEMORY = {CUDA: "cuda", "TensorrtExecutionProvider": "cuda"}
_HOST = "cpu", 0

# ONNX Runtime 1.21 to 1.24 remove a Range that a Gather reads, also where it is an output of the stage.
FAULTY_OPTIMIZERS = ["GatherToSliceFusion"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of malloc.h

# While it loads, a stage may hold its weights three times. Under a limit, only one stage of a process does so at a time.
_loading = threading.Lock()


def memory_of(provider: Provider) -> str | None:
    return _MEMORY.get(provider if isinstance(provider, str) else provider[0])


@dataclass(frozen=True)
class Share:
    """What the manifest says of one device, or of the host."""

    stages: list[Stage]
    data: str
    files: dict[str, Digest]
    lean: SessionOptions | None
    has_state: bool
    has_neighbours: bool  # other models read the same data file


def share_of(manifest: Manifest, device: int | None, has_neighbours: bool) -> Share:
    stages = [stage for stage in manifest.stages if stage.device == device]
    data = "" if device is None else manifest.devices[device].data or ""
    files = {name: manifest.files[name] for name in [*(s.file for s in stages), data] if name in manifest.files}
    return Share(stages, data, files, manifest.session_options, bool(manifest.state), has_neighbours)


@dataclass(frozen=True)
class Settings:
    """What the caller says of one device."""

    provider: Provider
    threads: int
    options: Options


class Device(Protocol):
    """Its values are arrays, or handles that have a method `shape`."""

    def run(self, stage: str, inputs: Sequence[Any], stays: Sequence[bool], pinned: Any, options: Any) -> list[Any]:
        """Takes and returns values in the order of a stage's ports.

        `stays` says of each output whether it may stay in the device's memory. `pinned` is None or from `pin`, and its
        ports are left out. `options` is an onnxruntime.RunOptions or None.
        """

    def pin(self, stage: str, ports: Sequence[str], values: Sequence[Any]) -> Any:
        """Binds some ports of a stage to buffers, for many runs. An input and an output may have the same one."""

    def keep(self, array: Any) -> Any:
        """Returns a copy in the device's memory."""

    def extend(self, value: Any, axis: int, extra: int) -> Any:
        """Returns a copy with that many zeros after it along an axis."""

    def fetch(self, value: Any) -> Any:
        """Returns a copy as an array."""

    def tidy(self) -> None:
        """Frees now what no handle refers to."""


def can_bind(stage: Stage) -> bool:
    return all(port.type in NUMBERS for port in stage.inputs + stage.outputs)


def shape_of(value: Any) -> Sequence[int]:
    return value.shape if isinstance(value, np.ndarray) else value.shape()  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class _Loaded:
    session: Any
    inputs: list[str]
    outputs: list[str]
    binds: bool
    binding: Any = None  # if it has pinned ports
    pinned_inputs: dict[str, Any] = field(default_factory=dict)


class LocalDevice:
    """Holds a session for each stage. It reads no file of another device."""

    def __init__(self, folder: Path, share: Share, settings: Settings) -> None:
        self._runtime = runtime = _import_runtime()
        self._share, self._settings = share, settings
        self._provider = _complete(settings.provider, share.lean is not None)
        name, given = self._provider
        if name not in (available := runtime.get_available_providers()):
            raise DeviceError(f"this ONNX Runtime has no {name}, only {', '.join(available)}")
        self._has_memory = name in _MEMORY
        self._memory = (_MEMORY[name], int(given.get("device_id", 0))) if self._has_memory else _HOST
        self._run_options = None
        if name == CUDA and share.lean:  # each stage has an arena, and together they would keep the sum of their peaks
            self._run_options = runtime.RunOptions()
            self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", f"gpu:{self._memory[1]}")
        if share.lean and share.stages and not self._has_memory and self._makes_options():
            _return_freed_memory()
        self._nothing = _wrap(np.empty(0, np.float32))
        self._joiners: dict[tuple[int, int | None], Any] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._load(folder.expanduser().resolve())  # a link may be pointed elsewhere meanwhile

    def _load(self, folder: Path) -> None:
        share = self._share
        with unchanged(folder, share.files):
            check_files(folder, share.files)
            files, data = [stage.file for stage in share.stages], share.data if self._makes_options() else ""
            self._weights = SharedWeights(folder, data, files, self._memory, self._weight, share.has_neighbours)
            for stage in share.stages:
                self._add(stage, path_of(folder, stage.file), self._options(stage, self._settings.threads))
            self._weights.release_pages()

    def _add(self, stage: Stage, model: Path | bytes, options: Any) -> None:
        with _loading if self._share.lean else nullcontext():
            session = self._session(model, options)
        # A binding costs a small stage more than its work. In the host's memory, only bfloat16 outputs need one.
        binds = can_bind(stage) and (self._has_memory or any(port.type == "bfloat16" for port in stage.outputs))
        self._loaded[stage.file] = _Loaded(session, names(stage.inputs), names(stage.outputs), binds)

    def _session(self, model: Path | bytes, options: Any) -> Any:
        session = self._runtime.InferenceSession(
            model, options, [self._provider], enable_fallback=0, disabled_optimizers=FAULTY_OPTIMIZERS
        )
        session.disable_fallback()  # older versions ignore the keyword
        if self._provider[0] not in session.get_providers():
            raise DeviceError(f"{self._provider[0]} did not start; ONNX Runtime's log says why")
        return session

    def _makes_options(self) -> bool:
        return self._settings.options is None or callable(self._settings.options)

    def _options(self, stage: Stage, threads: int) -> Any:
        if not self._makes_options():
            return self._settings.options
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = threads
        # The threads of a stage that has ended would spin on the cores that the next one needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # A pattern is traced and kept for each set of shapes, and a cache has a new one at each token.
        options.enable_mem_pattern = not self._share.has_state
        if lean := self._share.lean:
            options.enable_cpu_mem_arena = lean.enable_cpu_mem_arena
            options.enable_mem_pattern &= lean.enable_mem_pattern
            if lean.disable_prepacking and not stage.prepack:
                options.add_session_config_entry("session.disable_prepacking", "1")
            if self._has_memory:  # or they would pin regions of the arena
                options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        for name, weight in self._weights.by_stage.get(stage.file, {}).items():
            options.add_initializer(name, weight.value)
        if self._settings.options:
            self._settings.options(options)
        return options

    def _weight(self, array: Any) -> Weight:
        if not self._has_memory:
            return Weight(_wrap(array), array)
        # A binding is the one way in Python to a value that only refers to a device's memory.
        owner = self.keep(array)
        binding = self._joiner(owner.element_type(), None).io_binding()
        binding.bind_output("y", *self._memory, owner.element_type(), owner.shape(), owner.data_ptr())
        return Weight(self._outputs(binding, 1)[0], owner)

    def run(self, stage: str, inputs: Sequence[Any], stays: Sequence[bool], pinned: Any, options: Any) -> list[Any]:
        loaded: _Loaded = pinned or self._loaded[stage]
        options = options or self._run_options
        if not loaded.binds:
            feed = {
                name: _wrap(value) if _is_bfloat16(value) else value
                for name, value in zip(loaded.inputs, inputs)
                if value is not None
            }
            return loaded.session.run(loaded.outputs, feed, options)  # type: ignore[no-any-return]
        binding = loaded.binding or loaded.session.io_binding()
        try:
            if loaded.pinned_inputs and self._has_memory:  # one that a node on the CPU reads is copied by binding it
                self._bind(binding, list(loaded.pinned_inputs), list(loaded.pinned_inputs.values()))
            self._bind(binding, loaded.inputs, inputs)
            for name, stay in zip(loaded.outputs, stays):
                binding.bind_output(name, *(self._memory if stay else _HOST))
            loaded.session.run_with_iobinding(binding, options)
            outputs = self._outputs(binding, len(loaded.outputs))
        finally:
            if pinned:
                self._release(loaded)
        for name in set(loaded.outputs).intersection(loaded.inputs):  # its value would not keep an array alive
            outputs[loaded.outputs.index(name)] = inputs[loaded.inputs.index(name)]
        return outputs

    def pin(self, stage: str, ports: Sequence[str], values: Sequence[Any]) -> Any:
        whole, buffers = self._loaded[stage], dict(zip(ports, map(_wrap, values)))
        inputs, outputs = ([name for name in each if name not in buffers] for each in (whole.inputs, whole.outputs))
        binding, pinned = whole.session.io_binding(), {name: buffers[name] for name in whole.inputs if name in buffers}
        self._bind(binding, list(pinned), list(pinned.values()))
        for name in outputs:  # first, so that they keep their positions
            binding.bind_output(name)
        for name in buffers.keys() - pinned.keys():
            binding.bind_ortvalue_output(name, buffers[name])
        return _Loaded(whole.session, inputs, outputs, True, binding, pinned)

    def _release(self, loaded: _Loaded) -> None:
        """Leaves a binding with only its pinned values."""
        for name in loaded.inputs:
            loaded.binding.bind_ortvalue_input(name, self._nothing)
        for name in loaded.outputs:
            loaded.binding.bind_output(name)

    def _bind(self, binding: Any, ports: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(ports, values):
            if not isinstance(value, np.ndarray):
                binding.bind_ortvalue_input(name, value)
            elif _is_bfloat16(value):
                binding.bind_ortvalue_input(name, _wrap(value))
            else:
                binding.bind_cpu_input(name, value)
        if self._has_memory:  # binding starts the copy of a value that is elsewhere, on another stream than the run's
            binding.synchronize_inputs()

    def _outputs(self, binding: Any, count: int) -> list[Any]:
        # Indexing gives values of their own. get_outputs gives references into the binding in some versions.
        vector = binding.get_outputs_as_ortvaluevector()
        return [self._runtime.OrtValue(vector[position]) for position in range(count)]

    def keep(self, array: Any) -> Any:
        return self._join([_wrap(array)], None, self._memory)

    def extend(self, value: Any, axis: int, extra: int) -> Any:
        value = _wrap(value)
        shape = [extra if each == axis else size for each, size in enumerate(value.shape())]
        (name,) = (name for name, number in NUMBERS.items() if number == value.element_type())
        return self._join([value, _wrap(np.zeros(shape, dtype_of(name)))], axis, self._memory)

    def fetch(self, value: Any) -> Any:
        return as_array(self._join([_wrap(value)], None, _HOST))

    def tidy(self) -> None:
        pass

    def _join(self, values: list[Any], axis: int | None, memory: tuple[str, int]) -> Any:
        """Copies by a model, which works in any memory and for any type."""
        session = self._joiner(values[0].element_type(), axis)
        binding = session.io_binding()
        self._bind(binding, "ab", values)
        binding.bind_output("y", *memory)
        session.run_with_iobinding(binding, self._run_options)
        return self._outputs(binding, 1)[0]

    def _joiner(self, element_type: int, axis: int | None) -> Any:
        if (element_type, axis) not in self._joiners:
            options = self._runtime.SessionOptions()
            options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern = 1, False, False
            self._joiners[element_type, axis] = self._session(_onnx.joiner(element_type, axis), options)
        return self._joiners[element_type, axis]


class Host(LocalDevice):
    """Can also run a part of a stage, since one stage may slice or join both state and other values."""

    def _load(self, folder: Path) -> None:
        self._lock = threading.Lock()
        self._parts: dict[tuple[str, frozenset[str]], Stage] = {}
        with unchanged(folder, self._share.files):
            super()._load(folder)
            self._models = {stage.file: path_of(folder, stage.file).read_bytes() for stage in self._share.stages}

    def part(self, stage: Stage, outputs: Collection[str]) -> Stage:
        """Returns a stage that gives only those outputs. Its `file` is a name for `run`."""
        key = stage.file, frozenset(outputs)
        if len(key[1]) == len(stage.outputs):
            return stage
        with self._lock:
            if key not in self._parts:
                model, values = _onnx.prune(self._models[stage.file], outputs)
                part = replace(
                    stage,
                    file=f"{stage.file}, part {len(self._parts) + 1}",
                    inputs=[port for port in stage.inputs if port.name in values],
                    outputs=[port for port in stage.outputs if port.name in outputs],
                )
                self._add(part, model, self._options(stage, 1))  # each state has two parts, too many for a pool each
                self._parts[key] = part
            return self._parts[key]


def _import_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError("running stages needs the package onnxruntime, or onnxruntime-gpu") from error
    return onnxruntime


def _return_freed_memory() -> None:
    """Without an arena, values come from malloc. glibc's raises the size from which it gives blocks back, as it sees
    large ones freed, and each thread then keeps its own peak. This holds both thresholds at their first value.
    """
    if platform.libc_ver()[0] == "glibc" and not {"MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"} & os.environ.keys():
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 128 << 10)


def _complete(provider: Provider, lean: bool) -> tuple[str, dict[str, Any]]:
    name, given = (provider, {}) if isinstance(provider, str) else provider
    for key in ("enable_cuda_graph", "trt_cuda_graph_enable"):
        if str(given.get(key, 0)).lower() not in ("0", "false"):
            raise DeviceError(f"{key} would replay the addresses of the first run, and a stage's values move")
    frugal = {"arena_extend_strategy": "kSameAsRequested", "cudnn_conv_use_max_workspace": "0"}
    return name, {**(frugal if lean and name == CUDA else {}), **given}


def _wrap(value: Any) -> Any:
    """Returns an OrtValue as it is, and otherwise one on the memory of an array."""
    from onnxruntime import OrtValue

    if not isinstance(value, np.ndarray):
        return value
    array = np.asarray(value, order="C")
    if _is_bfloat16(array):
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), NUMBERS["bfloat16"])
    return OrtValue.ortvalue_from_numpy(array)


def _is_bfloat16(value: Any) -> bool:
    """ONNX Runtime converts only NumPy's own types, so this one passes as its bits."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "V" and value.dtype.name == "bfloat16"


def as_array(value: Any) -> Any:
    """Takes what a stage left in the host's memory."""
    if type(value).__name__ != "OrtValue":
        return value
    if value.element_type() != NUMBERS["bfloat16"]:
        return value.numpy()
    array = np.empty(value.shape(), dtype_of("bfloat16"))
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
