"""A Pipeline whose devices are Ray actors, for those who outgrow one machine."""

import copy
import itertools
import os
import threading
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from ._device import CPU, Device, Host, LocalDevice, Options, Provider, Settings, Share, as_array, shape_of
from ._pipeline import Pipeline
from .errors import BadInputError, DeviceError
from .options import StrPath

__all__ = ["RayPipeline", "start_local"]

_INLINE_BYTES = 100 << 10  # Ray would store a larger argument anew for each call


class RayPipeline(Pipeline):
    """A Pipeline with one actor for each device. Values pass between them by object reference, and state stays there.

    It uses the cluster that this process has joined, or else the one at RAY_ADDRESS, or else starts a local one.
    Host stages run in this process. `folder` needs only those and the manifest if `folders` says, by device, where its
    actor finds that device's stages and data.
    `actor_options` are Ray's, by device, such as `{0: {"num_gpus": 1}, ...}`. An actor uses one thread by default.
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
        folders: Mapping[int, StrPath] | None = None,
        actor_options: Mapping[int, Mapping[str, Any]] | None = None,
    ) -> None:
        if not (session_options is None or callable(session_options)):
            raise BadInputError("SessionOptions cannot be sent to an actor; give a function that edits them")
        self._folders, self._actor_options = folders or {}, actor_options or {}
        self.actors: dict[int, Any] = {}
        if not ray.is_initialized():
            join = ray.init if os.environ.get("RAY_ADDRESS") else start_local
            join()
        super().__init__(
            folder,
            model=model,
            providers=providers,
            threads=threads,
            session_options=session_options,
            in_flight=in_flight,
        )

    def _default_threads(self) -> int:
        return 1

    def _load(self, device: int, folder: Path, share: Share, settings: Settings) -> Device:
        options = {"scheduling_strategy": "SPREAD", **self._actor_options.get(device, {})}
        actor: Any = ray.remote(_Actor).options(**options).remote()
        self.actors[device] = actor
        _wait(actor.load.remote(Path(self._folders.get(device, folder.absolute())), share, settings))
        return _Remote(actor)

    def _load_host(self, folder: Path, share: Share, settings: Settings) -> Host:
        return _Driver(folder, share, settings)

    def _unload(self) -> None:
        while self.actors and ray.is_initialized():
            ray.kill(self.actors.popitem()[1])

    def _memory(self, device: int, provider: Provider) -> Hashable:
        return device

    @staticmethod
    def _put(value: Any) -> Any:
        return ray.put(value) if getattr(value, "nbytes", 0) > _INLINE_BYTES else value

    @staticmethod
    def _get(value: Any) -> Any:
        # A copy, as arrays in the object store are read-only.
        return copy.deepcopy(_wait(value)) if isinstance(value, ray.ObjectRef) else as_array(value)


class _Driver(Host):
    def run(self, stage: str, inputs: Sequence[Any], *rest: Any) -> list[Any]:
        return super().run(stage, [_wait(each) if isinstance(each, ray.ObjectRef) else each for each in inputs], *rest)


class _Handle:
    """The driver's hold on a value in an actor. The actor drops that with its first call after the handle is gone."""

    def __init__(self, key: int, shape: Sequence[int], dropped: deque[int]) -> None:
        self.key, self._shape, self._dropped = key, shape, dropped

    def shape(self) -> Sequence[int]:
        return self._shape

    def __del__(self) -> None:
        self._dropped.append(self.key)


class _Remote:
    """A Device in an actor."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._dropped: deque[int] = deque()
        self._lock = threading.Lock()
        self._methods: dict[int, Any] = {}

    def run(self, stage: str, inputs: Sequence[Any], stays: Sequence[bool], pinned: Any, options: Any) -> list[Any]:
        if options is not None:
            raise DeviceError("RunOptions cannot be sent to an actor")
        return self._call("run", (stage, pinned and pinned.key), stays, inputs)

    def pin(self, stage: str, ports: Sequence[str], values: Sequence[Any]) -> Any:
        return self._call("pin", (stage, ports), [True], values)[0]

    def keep(self, array: Any) -> Any:
        return self._call("keep", (), [True], [array])[0]

    def extend(self, value: Any, axis: int, extra: int) -> Any:
        return self._call("extend", (axis, extra), [True], [value])[0]

    def fetch(self, value: Any) -> Any:
        return copy.deepcopy(_wait(self._call("fetch", (), [False], [value])[0]))

    def tidy(self) -> None:
        if self._dropped and ray.is_initialized():
            self._actor.drop.remote(self._take_dropped())

    def _take_dropped(self) -> list[int]:
        with self._lock:
            return [self._dropped.popleft() for _ in range(len(self._dropped))]

    def _call(self, method: str, details: Any, stays: Sequence[bool], values: Sequence[Any]) -> list[Any]:
        count = 1 + stays.count(False)
        if count not in self._methods:
            self._methods[count] = self._actor.call.options(num_returns=count)
        # Ray resolves only the references that are arguments themselves, and each argument has its cost.
        keys = [each.key if isinstance(each, _Handle) else None for each in values]
        sent = [as_array(each) for each in values if not isinstance(each, _Handle)]
        results = self._methods[count].remote((method, details, stays, keys, self._take_dropped()), *sent)
        done, *leaving = results if count > 1 else [results]
        if isinstance(kept := _wait(done), str):
            raise DeviceError(kept)
        handles, references = (_Handle(key, shape, self._dropped) for key, shape in kept), iter(leaving)
        return [next(handles) if stay else next(references) for stay in stays]


class _Actor:
    def load(self, folder: Path, share: Share, settings: Settings) -> None:
        self._device = LocalDevice(folder, share, settings)
        self._values: dict[int, Any] = {}
        self._keys = itertools.count()

    def drop(self, keys: list[int]) -> None:
        for key in keys:
            del self._values[key]

    def call(self, request: Any, *sent: Any) -> Any:
        """The first result says how it ended and what stays here, so that the driver need fetch no value."""
        method, details, stays, keys, dropped = request
        self.drop(dropped)
        try:
            arrivals = iter(sent)
            values = [next(arrivals) if key is None else self._values[key] for key in keys]
            if method == "run":
                made = self._device.run(details[0], values, stays, self._values.get(details[1]), None)
            elif method == "pin":
                made = [self._device.pin(details[0], details[1], values)]
            else:
                made = [getattr(self._device, method)(*values, *details)]
            results = [[self._keep(value) for value, stay in zip(made, stays) if stay]]
            results += [as_array(value) for value, stay in zip(made, stays) if not stay]
        except Exception as error:  # noqa: BLE001 (Ray would log it once for each result that is not fetched)
            results = [f"{type(error).__name__}: {error}", *[None] * stays.count(False)]  # type: ignore[list-item]
        return results if len(results) > 1 else results[0]

    def _keep(self, value: Any) -> tuple[int, Sequence[int]]:
        self._values[key := next(self._keys)] = value
        return key, shape_of(value) if hasattr(value, "shape") else ()


def _wait(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayActorError as error:
        raise DeviceError(f"its actor has died, so make a new RayPipeline. Ray says: {error}") from error


def start_local(**options: Any) -> None:
    """Starts a cluster on this machine that uses loopback only, and lasts until ray.shutdown() or the process's end.

    `options` go to ray.init.
    """
    from ray._private import ray_constants, services

    # The setting for Windows and macOS is what keeps Ray on loopback, on Linux too. Without it, Ray learns its
    # address by connecting to a public one, and listens on every interface. Its constant was read on import.
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "ORT_DISABLE_TELEMETRY": "1"}
    if not (hasattr(ray_constants, "ENABLE_RAY_CLUSTER") and hasattr(services, "start_api_server")):
        raise DeviceError(f"onnxsplit cannot keep Ray {ray.__version__} to loopback; call ray.init yourself")
    with (
        _replaced(os.environ, quiet),
        _replaced(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False}),
        # The dashboard's process starts even with the dashboard and usage statistics off, and asks the metadata
        # services of three clouds where it is. No setting stops that.
        _replaced(vars(services), {"start_api_server": lambda *_, **__: (None, None)}),
    ):
        resources = {"TPU": 0, **options.pop("resources", {})}  # Ray asks Google's metadata service about any TPU
        ray.init(address="local", include_dashboard=False, resources=resources, **options)


@contextmanager
def _replaced(entries: MutableMapping[str, Any], others: Mapping[str, Any]) -> Iterator[None]:
    before = {key: entries[key] for key in others if key in entries}
    entries.update(others)
    try:
        yield
    finally:
        for key in others.keys() - before.keys():
            entries.pop(key, None)
        entries.update(before)
