"""Keeps Python's garbage collector out of a compile or a step."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """IR is many small objects that live until the end. Searching them for garbage takes a third of a compile."""
    if not gc.isenabled():  # Disabling it again could undo the other thread's `enable`, for good.
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


@contextmanager
def until_exit() -> Iterator[None]:
    """For a command that ends its process. Neither its last steps nor Python's exit then search or free its IR."""
    with without_collection():
        try:
            yield
        finally:
            gc.freeze()  # With `unfreeze`, this makes all objects old ones.
            gc.unfreeze()
            atexit.register(gc.freeze)
