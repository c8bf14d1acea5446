"""Other code for a loaded step, which runs on the weights, the arena and the KV cache that are there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol, runtime_checkable

from vyrec.runtime.artifact import Artifact


class Linked(NamedTuple):
    running: Callable[[], AbstractContextManager[object]]
    """While it lasts, the step runs this code. No second program may be called."""
    free: Callable[[], None]


@contextmanager
def swapping(holder: object, name: str, value: object) -> Iterator[None]:
    own = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, own)


@runtime_checkable
class Relinks(Protocol):
    def link(self, artifact: Artifact) -> Linked:
        """Only its kernels' schedules may differ from those that were loaded. Threads may call this at once."""
