"""Threads that help with each run. They spin in generated code between close runs, and otherwise sleep here."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Array, c_int64
from threading import Condition, Thread

import numpy as np

from vyrec.errors import ConfigError
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.interrupts import call_interruptibly
from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.forks import SHARED

CONTROL_BYTES = 512
CACHE_LINE = 64
LEAVE_AT = 448
"""Helpers leave the generated code at once when the control block is not 0 here."""
TRACE_AT = 416
"""The address of a `SpanBuffer`, or 0."""
CANCELLED_AT, SLICES_AT = 424, 432
"""Workers look at the first before each slice of a share. Older code does not, and so finishes its run."""
SLICES = 32


class Crew:
    """What the threads share. It does not refer to `Workers`, so they keep no model alive."""

    def __init__(self, code: Code) -> None:
        self.code = code
        memory = np.zeros(CONTROL_BYTES + CACHE_LINE, np.uint8)
        self._fields = memory[-address_of(memory) % CACHE_LINE :][:CONTROL_BYTES].view(np.int64)
        self.control = address_of(self._fields)
        self.changed = Condition()
        self.running = self.dismissed = False
        SHARED.add(self)

    def serve(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.running or self.dismissed)
            if self.dismissed:
                return
            self.code.help(self.control)

    def set(self, field: int, value: int) -> None:
        self._fields[field // 8] = value

    def dismiss(self) -> None:
        self.set(LEAVE_AT, 1)
        with self.changed:
            self.dismissed = True
            self.changed.notify_all()

    def _forget_threads(self) -> None:
        self._fields[:] = 0
        self.changed = Condition()


class Workers:
    """`count` threads, of which the caller is one. They do one run at a time."""

    def __init__(self, code: Code, count: int) -> None:
        self._crew, self._count = Crew(code), count
        self._dismiss = weakref.finalize(self, self._crew.dismiss)
        self._helpers: list[Thread] = []
        for number in range(1, count):
            helper = Thread(target=self._crew.serve, name=f"vyrec-worker-{number}", daemon=True)
            try:
                helper.start()
            except RuntimeError:
                self.close()
                raise ConfigError(f"The system refused to start {count} threads. Use fewer (--threads).") from None
            self._helpers.append(helper)

    def run(self, program: int, slots: "Array[c_int64]", profile: np.ndarray | None, is_long: bool = False) -> None:
        """Ctrl-C cancels a run that `is_long`, and leaves its outputs undefined. It waits for any other."""
        crew = self._crew
        arguments = crew.control, program, slots, self._count, None if profile is None else address_of(profile)
        crew.set(CANCELLED_AT, 0)
        crew.set(SLICES_AT, SLICES if is_long else 0)
        try:
            with crew.changed:
                crew.running = True
                crew.changed.notify_all()
            if is_long:
                call_interruptibly(lambda: crew.code.run(*arguments), cancel=lambda: crew.set(CANCELLED_AT, 1))
            else:
                crew.code.run(*arguments)
        finally:
            crew.running = False

    @contextmanager
    def tracing(self, address: int) -> Iterator[None]:
        try:
            self._crew.set(TRACE_AT, address)
            yield
        finally:
            self._crew.set(TRACE_AT, 0)

    def close(self) -> None:
        self._dismiss()
        for helper in self._helpers:
            helper.join()
