"""Threads that share out copies and compiles, which release the GIL."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class HelperThreads(ThreadPoolExecutor):
    """Python's pools refuse work once the main thread has ended, though other threads may still use a model."""

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        try:
            return super().submit(work, *arguments, **keywords)
        except RuntimeError as error:
            if "interpreter shutdown" not in str(error):
                raise
        done = Future[Result]()
        done.set_result(work(*arguments, **keywords))
        return done
