"""What models and programs need from the hardware that runs them."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from vyrec.errors import Error
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.manifest import Entry
from vyrec.runtime.timeline import Timeline
from vyrec.runtime.weights import WeightSource

Progress = Callable[[int], object]
"""Told how much more work is done."""


class Executable(Protocol):
    """A program with its weights, arena and cache in place. Callers check all that they pass, and take turns."""

    profile: np.ndarray | None
    """If set, an int64 for each dispatch, to which runs add busy time: nanoseconds on a GPU, ticks on a CPU."""
    timeline: Timeline | None
    """If set together with `profile`, runs add themselves to it."""

    @property
    def failure(self) -> Error | None:
        """Set once it can never run again."""

    def grow_cache(self, pages: int) -> None:
        """Make room for at least `pages` pages, keeping what is in them."""

    def copy_page(self, source: int, destination: int) -> None: ...

    def run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        """`sizes` come in the order of the program's bounds. An array may be longer than they say."""

    def close(self) -> None: ...


@runtime_checkable
class Pipeline(Executable, Protocol):
    """An executable that can work on `depth` runs at once. They take effect in the order in which they start."""

    depth: int
    invariant_tokens: int
    """The least of any stage."""

    def chunk_for(self, tokens: int) -> int:
        """How many of so many tokens a run should take."""

    def start(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> Callable[[], None]:
        """It has read the inputs when it returns. What it returns waits for the outputs."""


@runtime_checkable
class SharesMemory(Protocol):
    def share_with(self, entry: Entry) -> Executable:
        """The executable of a program that `shares` this one's memory. It lives, and takes turns, with this one."""


class TransfersPages(Protocol):
    """An executable whose KV cache all lies in this process. `rows` has a row of bytes for each of the `pages`."""

    def read_pages(self, pages: Sequence[int], rows: np.ndarray) -> None: ...

    def write_pages(self, pages: Sequence[int], rows: np.ndarray) -> None: ...


@runtime_checkable
class KeepsOutputs(Protocol):
    """An executable with memory of its own, where the outputs of a run stay until the next."""

    def pinned_array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        """A new array that it can write directly, if it has one to give."""

    def fetch(self, argument: int, offset: int, array: np.ndarray) -> None:
        """Fills `array` from that byte on of an output of the last run."""


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def threads(self) -> int:
        """How many of the host's threads work during a run."""

    @property
    def host(self) -> "Host":
        """The CPU beside a GPU. A CPU is its own host."""

    @property
    def is_accelerator(self) -> bool:
        """Whether it computes elsewhere than on the host's cores."""

    @property
    def largest_output(self) -> int:
        """The most bytes of logits that one run should give."""

    @property
    def largest_buffer(self) -> int:
        """The most bytes in one allocation, which a weight, a scratch buffer or the KV cache cannot exceed."""

    def available_memory(self) -> int: ...

    def memory_for(self, entry: Entry) -> int:
        """The bytes that a program's weights and arena take on it."""

    def taken_from_host(self, size: int) -> int:
        """How much less memory its host has, if it is another device, once this one holds `size` bytes."""

    def largest_cache(self, spare: int) -> int:
        """The bytes that a KV cache can grow to, with `spare` bytes of memory left beside the program."""

    def load(
        self, artifact: Artifact, program: str, weights: WeightSource | None = None, progress: Progress | None = None
    ) -> Executable:
        """`progress` counts the bytes of the program's weights."""


class Host(Device, Protocol):
    @property
    def budget(self) -> int | None:
        """The bytes that it may hold."""

    def free_memory(self) -> int:
        """Of the machine, whatever the budget. What a model does not hold of it caches files."""
