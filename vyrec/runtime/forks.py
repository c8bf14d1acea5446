"""A forked child has only the thread that forked, so it must drop the locks and the work of the others."""

import os
from typing import Protocol
from weakref import WeakSet


class Shared(Protocol):
    def _forget_threads(self) -> None: ...


SHARED: WeakSet[Shared] = WeakSet()
"""What threads use together."""


def forget_threads() -> None:
    for shared in SHARED:
        shared._forget_threads()


os.register_at_fork(after_in_child=forget_threads)
