"""A clock that stops for work that later steps will not repeat, such as recording a GPU's commands for a new size."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(threading.local):
    seconds = 0.0


STOPPED = Stopped()


def steady_time() -> float:
    """In seconds, for this thread."""
    return time.perf_counter() - STOPPED.seconds


@contextmanager
def one_off() -> Iterator[None]:
    start = steady_time()
    try:
        yield
    finally:
        STOPPED.seconds += steady_time() - start
