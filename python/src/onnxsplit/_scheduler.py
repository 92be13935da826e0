"""Runs each step as soon as its inputs are there and its device is free.

No thread belongs to a device. The one that ends a step goes on with the next, on any device, so a chain of steps wakes
no other thread, and steps side by side wake one each. A caller that would only wait runs the steps itself, up to the
first that can run side by side. It shares no bookkeeping meanwhile, so a KeyboardInterrupt can spoil no other run.
"""

import heapq
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ._ports import Values
from ._wiring import Step, Wiring
from ._workers import Workers
from .errors import BadInputError, DeviceError

Call: TypeAlias = Callable[[Step, list[Any]], list[Any]]
_Task: TypeAlias = tuple[int, int, "Run"]  # a step's index, and the number of its run


@dataclass(slots=True)
class Run:
    """One feed on its way through the steps."""

    wiring: Wiring
    values: Values
    call: Call
    # Is called once no step is running. What it returns tells the caller, and is called when the next run may start.
    end: Callable[[Values, BaseException | None], Callable[[], None]]
    limit: int | None  # it starts when fewer runs are in flight
    number: int = 0
    error: BaseException | None = None
    open: int = 0  # the steps that are ready or running
    readers: dict[str, int] = field(default_factory=dict)  # by value, the steps that have yet to take it
    blockers: list[int] = field(default_factory=list)  # by step, those that it still waits for


def called(device: int | None) -> str:
    return "the host" if device is None else f"device {device}"


def _hand_on(run: Run, step: Step, outputs: list[Any]) -> list[int]:
    """Moves a step's outputs to its run, drops what it was the last to read, and returns the steps that are now ready."""
    if run.error:
        return []
    values, readers, blockers = run.values, run.readers, run.blockers
    values.update([(name, value) for name, value in zip(step.outputs, outputs, strict=True) if name in readers])
    outputs.clear()
    for name in step.inputs:
        readers[name] -= 1
        if readers[name] == 0:
            del values[name]
    ready = []
    for index in step.followers:
        blockers[index] -= 1
        if blockers[index] == 0:
            ready.append(index)
    return ready


class Scheduler:
    def __init__(self, devices: Collection[int | None]) -> None:
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._ready: dict[int | None, list[_Task]] = {device: [] for device in devices}
        self._busy: set[int | None] = set()
        self._turns = {device: threading.Lock() for device in devices}  # between callers and the threads
        self._waiting: deque[Run] = deque()
        self._flying = self._count = 0
        self._closed = False
        self._workers = Workers(len(devices) + 1)  # one more, to hand over a run's outputs
        self._stop = weakref.finalize(self, self._workers.stop)  # which also runs as Python exits

    def start(self, run: Run, waits: bool) -> None:
        """`waits` says that the caller has nothing to do until the run ends."""
        run.readers, run.blockers = run.wiring.readers.copy(), run.wiring.blockers.copy()
        with self._lock:
            if self._closed:
                raise BadInputError("the pipeline is closed")
            run.number, self._count = self._count, self._count + 1
            if not waits or self._waiting or not self._has_room(run):
                self._waiting.append(run)
                self._admit()
                return
            self._flying += 1
        self._lead(run)

    def close(self) -> None:
        """Waits for the runs that were started."""
        with self._lock:
            self._closed = True
            self._idle.wait_for(lambda: not self._flying)
        self._stop()

    def _lead(self, run: Run) -> None:
        steps, ready = run.wiring.steps, run.wiring.first
        try:
            while len({steps[index].device for index in ready}) == 1 and not run.error:
                first, *ready = sorted(ready)
                ready += _hand_on(run, steps[first], self._call(run, steps[first]))
            if ready and not run.error:
                with self._lock:
                    self._dispatch(run, ready)
                return
        except BaseException as error:
            if not run.open:
                run.error = error
                self._end(run)
            raise
        self._end(run)

    def _work(self, task: _Task | None) -> None:
        while task:
            task = self._step(task[2], task[2].wiring.steps[task[0]])

    def _step(self, run: Run, step: Step) -> _Task | None:
        """Returns the thread's next task."""
        outputs = self._call(run, step)
        with self._lock:
            self._busy.remove(step.device)
            run.open -= 1
            tasks = self._claim([step.device, *self._queue(run, _hand_on(run, step, outputs))])
            own = tasks.pop(0) if (going := run.open > 0) and tasks else None
        for task in tasks:
            self._workers.put(self._work, task, beside=own is not None)
        if not going:
            self._end(run)
        return own

    def _call(self, run: Run, step: Step) -> list[Any]:
        try:
            with self._turns[step.device]:
                return [] if run.error else run.call(step, [run.values[name] for name in step.inputs])
        except Exception as cause:  # noqa: BLE001 (the caller gets it)
            error = DeviceError(f"{called(step.device)} failed in {step.file}: {cause}")
            error.__cause__ = cause
            run.error = run.error or error
            return []

    def _end(self, run: Run) -> None:
        try:
            tell = run.end(run.values, run.error)
        finally:
            with self._lock:
                self._flying -= 1
                self._admit()
                self._idle.notify_all()
        tell()

    # The callers of the rest hold the lock.

    def _has_room(self, run: Run) -> bool:
        return run.limit is None or self._flying < run.limit

    def _admit(self) -> None:
        while self._waiting and self._has_room(self._waiting[0]):
            run = self._waiting.popleft()
            self._flying += 1
            if not run.wiring.steps:
                self._workers.put(self._end, run)
            self._dispatch(run, run.wiring.first)

    def _dispatch(self, run: Run, indices: list[int]) -> None:
        for task in self._claim(self._queue(run, indices)):
            self._workers.put(self._work, task)

    def _queue(self, run: Run, indices: list[int]) -> list[int | None]:
        """Returns the steps' devices."""
        devices = [run.wiring.steps[index].device for index in indices]
        for index, device in zip(indices, devices):
            # The earliest step goes first. In the order of arrival, a short one that another device waits for would
            # stand behind several long ones.
            heapq.heappush(self._ready[device], (index, run.number, run))
        run.open += len(indices)
        return devices

    def _claim(self, devices: Iterable[int | None]) -> list[_Task]:
        tasks = []
        for device in devices:
            if device not in self._busy and self._ready[device]:
                self._busy.add(device)
                tasks.append(heapq.heappop(self._ready[device]))
        return tasks
