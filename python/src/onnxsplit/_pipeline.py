"""Loads a split folder on its devices."""

import copy
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from . import _onnx
from ._device import CPU, Device, Host, LocalDevice, Options, Provider, Settings, Share, as_array, memory_of, share_of
from ._engine import Engine, Runner
from ._folder import MANIFEST, ReplacedError, locate, path_of, read_manifest, unchanged
from ._ports import Values
from ._scheduler import called
from ._session import Session
from ._stream import stream
from ._wiring import Step
from .errors import BadInputError, DeviceError
from .options import StrPath

_TRIES = 3  # of loading a folder that is replaced meanwhile; each may take minutes


class Pipeline(Runner):
    """The stages of a split folder in ONNX Runtime, with the source model's inputs and outputs.

    `model` names one, where several were split together. `providers` is one execution provider for all devices, or one
    for each by its id, such as `{0: ("CUDAExecutionProvider", {"device_id": 0}), ...}`. `threads` is for each device,
    and by default its share of the processors. `session_options` is a function that edits each stage's
    onnxruntime.SessionOptions, or such options, which all stages then have as they are. `in_flight` is the most runs
    that go on at once: by default as many as the plan's memory limit has room for.

    Any number of threads may use a Pipeline at once.
    """

    def __init__(
        self,
        folder: StrPath,
        *,
        model: str | None = None,
        providers: Provider | Mapping[int, Provider] = CPU,
        threads: int | None = None,
        session_options: Options = None,
        in_flight: int | None = None,
    ) -> None:
        _check_count("in_flight", in_flight)
        _check_count("threads", threads or None)
        path, model = locate(Path(os.path.expanduser(folder)), model)
        for tries_left in reversed(range(_TRIES)):
            try:
                with unchanged(path, [MANIFEST]):  # which is all that ties the files of format 1 together
                    self._open(path, model, providers, threads, session_options, in_flight)
                return
            except BaseException as error:
                self._unload()
                if not (tries_left and isinstance(error, ReplacedError)):
                    raise

    def _open(
        self,
        folder: Path,
        model: str | None,
        providers: Provider | Mapping[int, Provider],
        threads: int | None,
        options: Options,
        in_flight: int | None,
    ) -> None:
        try:
            self.manifest = manifest = read_manifest(folder, model)
        except (OSError, ValueError, RecursionError) as error:
            raise BadInputError(f"cannot run {folder} as a split folder: {error}") from error
        self._ids = ids = sorted({stage.device for stage in manifest.stages if stage.device is not None})
        by_device = _provider_of_each(ids, providers)

        def load(device: int | None) -> Any:
            share = share_of(manifest, device, model is not None)
            try:
                if device is not None:
                    settings = Settings(by_device[device], threads or self._default_threads(), options)
                    return self._load(device, folder, share, settings)
                # The host works before the devices and after them, so it has the threads of all.
                together = min(threads * max(1, len(ids)), _processors()) if threads else _processors()
                return self._load_host(folder, share, Settings(CPU, together, options))
            except Exception as error:
                raise DeviceError(f"{called(device)} could not load its stages: {error}") from error

        loaders = ThreadPoolExecutor(len(ids) + 1, "onnxsplit load")
        try:
            host, *devices = [loading.result() for loading in [loaders.submit(load, each) for each in [None, *ids]]]
        except BaseException:
            self._unload()  # the others may be waiting for a place
            raise
        finally:
            loaders.shutdown()
        memories = {each: None if each is None else self._memory(each, by_device[each]) for each in [None, *ids]}
        used = [*dict.fromkeys([*(p if isinstance(p := by_device[i], str) else p[0] for i in ids), CPU])]
        metadata = _metadata(path_of(folder, manifest.model))
        engine = Engine(
            manifest, metadata, used, dict(zip(ids, devices)), host, memories, self._put, self._get, in_flight
        )
        super().__init__(engine, manifest.inputs, manifest.outputs)

    @property
    def in_flight(self) -> int | None:
        """The most runs that go on at once, or None for any number. Later ones wait."""
        return self._engine.in_flight

    def session(self) -> Session:
        """Returns a session with state of its own. Sessions run side by side."""
        return Session(self._engine)

    def stream(self, feeds: Iterable[Mapping[str, Any]], *, in_flight: int | None = None) -> Iterator[Values]:
        """Yields the outputs of each feed in order, as soon as they are there, and keeps up to `in_flight` going.

        The default is two a device, or the pipeline's `in_flight` if that is less. Unless it is 1, another thread reads
        the feeds. An error comes after the results that preceded it.
        """
        _check_count("in_flight", in_flight)
        plenty = 2 * max(1, len(self._ids))

        def submit(feed: Mapping[str, Any]) -> "Future[Values]":
            return self._start(copy.deepcopy(self._take(feed)), self._results, None, False, in_flight or 0)

        return stream(submit, feeds, in_flight or min(plenty, self.in_flight or plenty))

    def close(self) -> None:
        """Waits for the runs that have started, and frees the devices."""
        self._engine.close()
        self._unload()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(
        self, values: Values, wanted: tuple[str, ...], options: Any, waits: bool, in_flight: int = 0
    ) -> "Future[Values]":
        engine = self._engine

        def call(step: Step, inputs: list[Any]) -> list[Any]:
            return engine.device(step.device).run(step.file, inputs, step.stays, None, options)

        return engine.start(engine.wiring(self._required, wanted), values, wanted, call, waits, in_flight=in_flight)

    # RayPipeline replaces the rest.

    def _default_threads(self) -> int:
        return max(1, _processors() // len(self._ids))

    def _load(self, device: int, folder: Path, share: Share, settings: Settings) -> Device:
        return LocalDevice(folder, share, settings)

    def _load_host(self, folder: Path, share: Share, settings: Settings) -> Host:
        return Host(folder, share, settings)

    def _unload(self) -> None:
        pass

    def _memory(self, device: int, provider: Provider) -> Hashable:
        """Devices for which this is the same take each other's values where they are. The host's is None."""
        return memory_of(provider)

    @staticmethod
    def _put(value: Any) -> Any:
        """Takes an input that several stages read."""
        return value

    @staticmethod
    def _get(value: Any) -> Any:
        """Gives an output to the caller."""
        return as_array(value)


def _check_count(name: str, count: int | None) -> None:
    if count is not None and count < 1:
        raise BadInputError(f"{name} cannot be {count}")


def _metadata(model: Path) -> _onnx.Metadata:
    """Nothing else needs the whole model, so its loss stops no run."""
    try:
        return _onnx.metadata(model.read_bytes())
    except (OSError, IndexError, TypeError, AttributeError):
        return _onnx.metadata(b"")


def _processors() -> int:
    """Counts those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _provider_of_each(devices: list[int], providers: Provider | Mapping[int, Provider]) -> Mapping[int, Provider]:
    if isinstance(providers, list):
        raise BadInputError("give one provider for all devices, or a dict with one for each device's id")
    if not isinstance(providers, Mapping):
        return dict.fromkeys(devices, providers)
    if missing := [device for device in devices if device not in providers]:
        raise BadInputError(f"providers has none for the devices {missing}")
    return providers
