"""A loaded split, and the ways to run it that a Pipeline and its sessions share."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeAlias, overload

from ._device import Device, Host, as_array
from ._onnx import Metadata
from ._ports import NUMBERS, Argument, Values, argument, dtype_of, names, size_of, suit
from ._scheduler import Call, Run, Scheduler, called
from ._state import planned_sizes, states_of
from ._wiring import Wiring
from .errors import BadInputError, DeviceError
from .results import Manifest, Port

_Names: TypeAlias = tuple[str, ...]

_WIRINGS = 4096  # that are remembered: two for each state, and one for each set of outputs that is asked for


class Engine:
    """`memories` is as in Wiring, `put` readies an input for several stages, and `fetch` makes an output an array."""

    def __init__(
        self,
        manifest: Manifest,
        metadata: Metadata,
        providers: list[str],
        devices: Mapping[int, Device],
        host: Host,
        memories: Mapping[int | None, Hashable],
        put: Callable[[Any], Any],
        fetch: Callable[[Any], Any],
        in_flight: int | None,
    ) -> None:
        self.manifest, self.metadata, self.providers = manifest, metadata, providers
        self.states = states_of(manifest)
        self.is_limited = manifest.session_options is not None
        self.in_flight = in_flight or _runs_that_fit(manifest)
        self._devices: dict[int | None, Device] = {None: host, **devices}  # type: ignore[dict-item]
        self._host: Host | None = host
        self._memories, self._put, self._fetch = memories, put, fetch
        self._scheduler = Scheduler(self._devices)
        self._wirings: dict[tuple[_Names, ...], Wiring] = {}

    def wiring(self, given: _Names, wanted: _Names, kept: _Names = (), pinned: _Names = ()) -> Wiring:
        if not (host := self._host):
            raise BadInputError("the pipeline is closed")
        if wiring := self._wirings.get(key := (given, wanted, kept, pinned)):
            return wiring
        if len(self._wirings) >= _WIRINGS:
            self._wirings.clear()
        try:
            stages, memories = self.manifest.stages, self._memories
            wiring = Wiring(stages, set(given), wanted, kept, set(pinned), host.part, memories, self.is_limited)
        except ValueError as error:
            raise BadInputError(f"the manifest's stages do not fit together: {error}") from error
        return self._wirings.setdefault(key, wiring)

    def device(self, device: int | None) -> Device:
        try:
            return self._devices[device]
        except KeyError:
            raise BadInputError("the pipeline is closed") from None

    @contextmanager
    def using(self, device: int | None) -> Iterator[Device]:
        """Is for the work on state, outside a run."""
        found = self.device(device)
        try:
            yield found
        except Exception as error:
            raise DeviceError(f"{called(device)} failed to move state: {error}") from error

    def on_host(self, given: Values, wanted: Sequence[str]) -> list[Any]:
        """Slices or joins state, at once."""
        wiring, values = self.wiring(tuple(given), tuple(wanted)), dict(given)
        with self.using(None) as host:
            for step in wiring.steps:
                made = host.run(step.file, [values[name] for name in step.inputs], step.stays, None, None)
                values.update(zip(step.outputs, made))
        return [as_array(values[name]) for name in wanted]

    def start(
        self,
        wiring: Wiring,
        values: Values,
        wanted: Sequence[str],
        call: Call,
        waits: bool,
        settle: Callable[[BaseException | None], BaseException | None] = lambda error: error,
        in_flight: int = 0,
    ) -> "Future[Values]":
        """`settle` learns how the run ended before the caller does, and returns the error to give.

        `waits` is as in Scheduler.start, and `in_flight` raises the limit for this run.
        """
        result: Future[Values] = Future()
        result.set_running_or_notify_cancel()

        def end(values: Values, error: BaseException | None) -> Callable[[], None]:
            try:
                outputs = {} if error else {name: self._fetch(values[name]) for name in wanted}
            except Exception as cause:  # noqa: BLE001 (the caller gets it)
                error = DeviceError(f"the outputs could not be fetched: {cause}")
                error.__cause__ = cause
            values.clear()
            told = settle(error)
            return lambda: result.set_exception(told) if told else result.set_result(outputs)

        values.update([(name, self._put(value)) for name, value in values.items() if wiring.readers.get(name, 0) > 1])
        self._scheduler.start(Run(wiring, values, call, end, self.in_flight and max(self.in_flight, in_flight)), waits)
        return result

    def tidy(self) -> None:
        for device in list(self._devices.values()):
            device.tidy()

    def close(self) -> None:
        self._scheduler.close()
        self._devices.clear()
        self._host = None


def _runs_that_fit(manifest: Manifest) -> int | None:
    """A device's peak counts one run. Each other one may be waiting with what the device has made for it."""
    if manifest.session_options is None:
        return None
    counts = []
    for device in manifest.devices:
        ports = [port for stage in manifest.stages if stage.device == device.id for port in stage.outputs]
        made = max(sum(_bytes(port, sizes) for port in ports) for sizes in planned_sizes(manifest))
        if device.capacity_bytes and (each := min(made, device.peak_bytes - device.weight_bytes)) > 0:
            counts.append(1 + int(max(0, device.capacity_bytes - device.peak_bytes) // each))
    return min(counts, default=None)


def _bytes(port: Port, sizes: dict[str, int]) -> float:
    shape = [size_of(dimension, sizes) for dimension in port.shape or []]
    if port.shape is None or None in shape or port.type not in NUMBERS:
        return math.inf
    return math.prod(size or 0 for size in shape) * (2 if port.type == "bfloat16" else dtype_of(port.type).itemsize)


class Runner:
    """Runs a model by names, as an onnxruntime.InferenceSession does."""

    def __init__(self, engine: Engine, inputs: list[Port], outputs: list[Port]) -> None:
        self._engine, self._inputs, self._outputs = engine, inputs, outputs
        self._required, self._results = tuple(names(inputs)), tuple(names(outputs))
        self._accepted = {port.name: port for port in engine.manifest.inputs}

    @overload
    def run(self, feed: Mapping[str, Any], /) -> Values: ...
    @overload
    def run(self, *, feed: Mapping[str, Any]) -> Values: ...
    @overload
    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]: ...

    def run(
        self, output_names: Any = None, input_feed: Any = None, run_options: Any = None, *, feed: Any = None
    ) -> Any:
        """Given only a feed, returns the outputs by name.

        Given the names of outputs, or None for all, and a feed, it returns a list. Only the stages for those run.
        """
        if input_feed is None:
            feed = output_names if feed is None else feed
            return self._wait(self._start(self._take(feed), self._results, run_options, True))
        wanted = tuple(output_names or self._results)
        if unknown := [name for name in wanted if name not in self._results]:
            raise BadInputError(f"there is no output {unknown[0]!r}, only {list(self._results)}")
        outputs = self._wait(self._start(self._take(input_feed), wanted, run_options, True))
        return [outputs[name] for name in wanted]

    def submit(self, feed: Mapping[str, Any]) -> "Future[Values]":
        """Starts a run on a copy of the feed, so that the caller may reuse its arrays."""
        return self._start(copy.deepcopy(self._take(feed)), self._results, None, False)

    def get_inputs(self) -> list[Argument]:
        """Returns the `name`, `type` and `shape` of each input that a run needs."""
        return [argument(port) for port in self._inputs]

    def get_outputs(self) -> list[Argument]:
        return [argument(port) for port in self._outputs]

    def get_overridable_initializers(self) -> list[Argument]:
        """A feed cannot replace a weight."""
        return []

    def get_providers(self) -> list[str]:
        return list(self._engine.providers)

    def get_modelmeta(self) -> Metadata:
        return self._engine.metadata

    def _take(self, feed: Any) -> Values:
        if not isinstance(feed, Mapping):
            raise BadInputError(f"a feed is a dict of arrays by name, and this is a {type(feed).__name__}")
        return suit(feed, self._accepted, self._required)

    def _start(self, values: Values, wanted: tuple[str, ...], options: Any, waits: bool) -> "Future[Values]":
        raise NotImplementedError

    def _wait(self, result: "Future[Values]") -> Values:
        return result.result()
