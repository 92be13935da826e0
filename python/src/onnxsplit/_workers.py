"""Threads that take jobs. A ThreadPoolExecutor's future would cost as much as a small stage."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeAlias

_Job: TypeAlias = tuple[Callable[[Any], None], Any]

_current_processor = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None


@dataclass
class _Worker:
    inbox: SimpleQueue[_Job | None] = field(default_factory=SimpleQueue)
    id: int = 0
    processors: set[int] | None = None  # those that it may use again once it is awake

    def keep_away(self) -> None:
        """Linux often wakes a thread on the waker's processor, where two short stages would run in turn."""
        if sys.platform == "linux" and _current_processor:
            with suppress(OSError):  # as if there is no other processor
                self.processors = os.sched_getaffinity(self.id)
                os.sched_setaffinity(self.id, self.processors - {_current_processor()})

    def wait(self) -> _Job | None:
        job = self.inbox.get()
        if sys.platform == "linux" and self.processors:
            with suppress(OSError):
                os.sched_setaffinity(0, self.processors)
            self.processors = None
        return job


class Workers:
    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._backlog: deque[_Job] = deque()
        self._workers = [_Worker() for _ in range(count)]
        self._threads = [
            threading.Thread(target=self._serve, args=[worker], name="onnxsplit", daemon=True)
            for worker in self._workers
        ]
        for thread in self._threads:
            thread.start()

    def put(self, work: Callable[[Any], None], argument: Any, beside: bool = False) -> None:
        """`beside` says that the calling thread goes on to work as well."""
        with self._lock:
            if not self._idle:
                self._backlog.append((work, argument))
                return
            worker = self._idle.pop()
            if beside:
                worker.keep_away()
            worker.inbox.put((work, argument))

    def stop(self) -> None:
        """The garbage collector may call it on a worker that holds the lock, which must then wait for no other."""
        for worker in self._workers:
            worker.inbox.put(None)
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()

    def _serve(self, worker: _Worker) -> None:
        worker.id = threading.get_native_id()
        while job := self._next(worker):
            job[0](job[1])
            del job  # or an idle thread would keep its scheduler alive

    def _next(self, worker: _Worker) -> _Job | None:
        with self._lock:
            if self._backlog:
                return self._backlog.popleft()
            self._idle.append(worker)
        return worker.wait()
