"""Keeps several runs going, and yields their results in order."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

_Feed = TypeVar("_Feed")
_Result = TypeVar("_Result")


def stream(submit: Callable[[_Feed], "Future[_Result]"], feeds: Iterable[_Feed], limit: int) -> Iterator[_Result]:
    """Reads the feeds on a thread of their own, since the next may come only once a result has been taken."""
    if limit == 1:
        yield from (submit(feed).result() for feed in feeds)
        return
    started: SimpleQueue[Future[_Result] | None] = SimpleQueue()
    places, stopped = threading.Semaphore(limit - 1), threading.Event()

    def read() -> None:
        try:
            for feed in feeds:
                if not stopped.is_set():
                    started.put(submit(feed))
                    places.acquire()
                if stopped.is_set():
                    break
        except BaseException as error:  # noqa: BLE001 (it takes its turn, behind the earlier results)
            failure: Future[_Result] = Future()
            failure.set_exception(error)
            started.put(failure)
        started.put(None)

    threading.Thread(target=contextvars.copy_context().run, args=[read], name="onnxsplit feeds", daemon=True).start()
    try:
        while future := started.get():
            yield future.result()
            places.release()
    finally:
        stopped.set()
        places.release()
