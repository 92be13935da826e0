"""The threads that run a pipeline's stages."""

import os
import sys
import threading
from queue import SimpleQueue

import pytest
from conftest import eventually
from onnxsplit._workers import Workers


def test_every_job_runs_once_however_few_the_threads():
    workers, done = Workers(2), []
    for job in range(500):
        workers.put(done.append, job, beside=job % 2 == 0)
    workers.stop()
    assert sorted(done) == list(range(500))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux steers a thread")
@pytest.mark.parametrize("count", [1, None], ids=["one processor", "all"])
def test_a_job_may_use_all_processors_after_its_thread_was_kept_away(count):
    allowed, seen = set(sorted(os.sched_getaffinity(0))[:count]), SimpleQueue()

    def wake():
        os.sched_setaffinity(0, allowed)
        workers = Workers(1)
        eventually(lambda: workers._idle)
        workers.put(lambda _: seen.put(os.sched_getaffinity(0)), None, beside=True)
        workers.stop()

    (thread := threading.Thread(target=wake)).start()
    thread.join()
    assert seen.get_nowait() == allowed
