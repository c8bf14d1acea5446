"""Processes that compile candidates side by side."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection
from threading import Thread

from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import Compilable
from vyrec.errors import CompileError
from vyrec.runtime.machine import available_memory, usable_cores
from vyrec.tools.tune.budget import Budget
from vyrec.tools.tune.recompiler import Choices, Compiled, Recompiler

BYTES_A_PROCESS, MOST_PROCESSES = 1 << 30, 16
POLL_SECONDS = 0.25
GIVEN: list[tuple[Compilable, Options]] = []
"""In each process, what it compiles."""


def start(source: Compilable, options: Options, lifeline: Connection) -> None:
    """The process ends with its lifeline, even in the middle of a compile, and even if the search is killed."""

    def watch() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    Thread(target=watch, daemon=True).start()
    GIVEN.append((source, options))


@cache
def own_recompiler() -> Recompiler:
    return Recompiler(*GIVEN[0])


def compile_one(choices: Choices, in_full: bool) -> Compiled:
    return own_recompiler().compile(choices, in_full)


@contextmanager
def sheltering() -> Iterator[None]:
    """Processes that start meanwhile leave Ctrl-C to this one, and import nothing from the working directory."""
    blocked, is_safe = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]), "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        yield
    finally:
        if not is_safe:
            del os.environ["PYTHONSAFEPATH"]
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


class Compilers:
    def __init__(self, source: Compilable, options: Options) -> None:
        self.count = max(min(usable_cores(), available_memory() // BYTES_A_PROCESS, MOST_PROCESSES), 1)
        context = multiprocessing.get_context("spawn")  # A fork would copy the model's threads and its GPU.
        far_end, self._lifeline = context.Pipe(duplex=False)
        with sheltering():
            self._pool = ProcessPoolExecutor(self.count, context, start, (source, options, far_end))

    def compile(self, trials: Sequence[Choices], in_full: bool, budget: Budget) -> list[Compiled]:
        """All processes are idle again when it returns."""
        try:
            with sheltering():
                futures = [self._pool.submit(compile_one, choices, in_full) for choices in trials]
            while wait(futures, POLL_SECONDS).not_done:
                budget.check()
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise CompileError(
                "A process that compiles candidates has died. Free some memory, and try again."
            ) from None

    def close(self) -> None:
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)
