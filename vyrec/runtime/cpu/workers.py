"""The thread pool. Its workers spin in generated code between close runs, and otherwise sleep here."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import Array, c_int64
from threading import Condition, Thread

import numpy as np

from vyrec.errors import ConfigError
from vyrec.runtime import abi
from vyrec.runtime.cpu.code import Code
from vyrec.runtime.cpu.interrupts import call_interruptibly
from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.cpu.topology import Node, nodes_for
from vyrec.runtime.forks import SHARED
from vyrec.runtime.relinking import Linked, swapping

SLICES = 128
"""Of each worker's share of a dispatch in a long run, between which it can be cancelled."""


class Pool:
    """What the threads share. It does not refer to `Workers`, so they keep no model alive."""

    def __init__(self, code: Code, count: int, nodes: Sequence[Node]) -> None:
        self.code, size = code, abi.CONTROL_BYTES + abi.counter_bytes(count)
        memory = np.zeros(size + abi.CONTROL_ALIGNMENT, np.uint8)
        start = -address_of(memory) % abi.CONTROL_ALIGNMENT
        self._fields = memory[start:][:size].view(np.int64)
        self.control = address_of(self._fields)
        self.set(abi.COUNTERS, self.control + abi.CONTROL_BYTES)
        for node in nodes:
            for worker in node.workers:
                queue = abi.CONTROL_BYTES + abi.counter_bytes(worker)
                self.set(queue + abi.NODE_START, node.workers.start)
                self.set(queue + abi.NODE_WORKERS, len(node.workers))
        self._at_rest = self._fields.copy()
        self.changed = Condition()
        self.running = self.dismissed = False
        SHARED.add(self)

    def serve(self, worker: int, node: Node | None) -> None:
        if node:
            node.enter()
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.running or self.dismissed)
            if self.dismissed:
                return
            self.code.help(self.control, worker)

    def set(self, field: int, value: int) -> None:
        self._fields[field // abi.WORD] = value

    def dismiss(self) -> None:
        self.set(abi.STOP, 1)
        with self.changed:
            self.dismissed = True
            self.changed.notify_all()

    def _forget_threads(self) -> None:
        self._fields[:] = self._at_rest
        self.changed = Condition()


class Workers:
    """`count` threads, of which the caller is one. They do one run at a time."""

    def __init__(self, code: Code, count: int) -> None:
        self.nodes = nodes_for(count)
        self._pool, self._count = Pool(code, count, self.nodes), count
        self._dismiss = weakref.finalize(self, self._pool.dismiss)
        self._threads: list[Thread] = []
        for number in range(1, count):
            node = next((node for node in self.nodes if number in node.workers), None)
            thread = Thread(target=self._pool.serve, args=(number, node), name=f"vyrec-worker-{number}", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                self.close()
                raise ConfigError(f"The system refused to start {count} threads. Use fewer (--threads).") from None
            self._threads.append(thread)

    def run(self, program: int, slots: "Array[c_int64]", profile: np.ndarray | None, is_long: bool = False) -> None:
        """Ctrl-C cancels a run that `is_long`, and leaves its outputs undefined. It waits for any other."""
        pool = self._pool
        arguments = pool.control, program, slots, self._count, None if profile is None else address_of(profile)
        pool.set(abi.CANCELLED, 0)
        pool.set(abi.SLICES, SLICES if is_long else 0)
        try:
            with pool.changed:
                pool.running = True
                pool.changed.notify_all()
            if is_long:
                call_interruptibly(lambda: pool.code.run(*arguments), cancel=lambda: pool.set(abi.CANCELLED, 1))
            else:
                pool.code.run(*arguments)
        finally:
            pool.running = False

    @property
    def can_serve(self) -> bool:
        return self._pool.code.serve is not None

    def serve(self, calls: np.ndarray, mailbox: int) -> int:
        """As `abi.SERVE_SYMBOL` describes."""
        pool = self._pool
        assert pool.code.serve
        pool.set(abi.CANCELLED, 0)
        pool.set(abi.SLICES, 0)
        try:
            with pool.changed:
                pool.running = True
                pool.changed.notify_all()
            return pool.code.serve(pool.control, address_of(calls), len(calls), self._count, mailbox)
        finally:
            pool.running = False

    @contextmanager
    def tracing(self, address: int) -> Iterator[None]:
        try:
            self._pool.set(abi.TRACE, address)
            yield
        finally:
            self._pool.set(abi.TRACE, 0)

    def link(self, code: Code) -> Linked:
        """As many threads again, which wait to run other code in place of these."""
        others = Workers(code, self._count)
        return Linked(lambda: swapping(self, "_pool", others._pool), others.close)

    def close(self) -> None:
        self._dismiss()
        for thread in self._threads:
            thread.join()
