"""A compiled program that is called with arrays, each checked before the code sees it."""

from collections.abc import Mapping
from threading import Lock
from typing import Any

import numpy as np

from vyrec.errors import InputError
from vyrec.runtime.device import Executable
from vyrec.runtime.forks import SHARED
from vyrec.runtime.manifest import Buffer, Entry

Sizes = dict[str, tuple[int, str]]
"""The value of each named size, and the buffer that set it."""


class CompiledProgram:
    """Call it with every buffer by name. It writes its outputs in place."""

    def __init__(self, entry: Entry, executable: Executable) -> None:
        self.name, self.buffers = entry.name, entry.buffers
        self._entry, self._executable, self._turn = entry, executable, Lock()
        SHARED.add(self)

    def __call__(self, /, *unnamed: Any, **arrays: np.ndarray) -> None:
        try:
            if unnamed:
                raise InputError(f"buffers are passed by name. Name each of {show_names(self._entry)}.")
            sizes = checked_sizes(self._entry, arrays)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        with self._turn:
            self._executable.run([arrays[buffer.name] for buffer in self.buffers], sizes)

    def _forget_threads(self) -> None:
        self._turn = Lock()


def checked_sizes(entry: Entry, arrays: Mapping[str, Any]) -> list[int]:
    """The named sizes of a call, in the order of the program's bounds."""
    if unknown := sorted(arrays.keys() - {buffer.name for buffer in entry.buffers}):
        raise InputError(f"there is no buffer {unknown[0]}. The buffers are {show_names(entry)}.")
    sizes: Sizes = {}
    for buffer in entry.buffers:
        if buffer.name not in arrays:
            raise InputError(f"{buffer.name} is missing. Pass it as {show_type(buffer)}.")
        check_array(buffer, arrays[buffer.name])
        bind_sizes(buffer, arrays[buffer.name].shape, entry.bounds, sizes)
    check_order(entry, sizes)
    check_outputs(entry, arrays)
    for name, limit in entry.index_limits:
        if (largest := arrays[name].max()) >= limit:
            raise InputError(f"{name} holds {largest}, which is out of range. Use values from 0 to {limit - 1}.")
    return [sizes[name][0] if name in sizes else 1 for name in entry.bounds]


def check_array(buffer: Buffer, array: Any) -> None:
    name, cure = buffer.name, f"Pass it as {show_type(buffer)}."
    if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
        raise InputError(f"{name} is a {type(array).__name__}, not a plain NumPy array. {cure}")
    if array.dtype != buffer.dtype:
        raise InputError(f"{name} holds {array.dtype}. {cure}")
    pairs = zip(array.shape, buffer.shape, strict=False)
    if array.ndim != len(buffer.shape) or any(isinstance(wanted, int) and size != wanted for size, wanted in pairs):
        raise InputError(f"{name} has shape {list(array.shape)}. {cure}")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(f"{name} is not C-contiguous and aligned. Pass {name}.copy().")


def bind_sizes(buffer: Buffer, shape: tuple[int, ...], bounds: Mapping[str, int], sizes: Sizes) -> None:
    for size, name in zip(shape, buffer.shape, strict=True):
        if isinstance(name, int):
            continue
        if not 1 <= size <= bounds[name]:
            raise InputError(f"{buffer.name} has {name} = {size}. Keep it from 1 to {bounds[name]}.")
        earlier, setter = sizes.setdefault(name, (size, buffer.name))
        if size != earlier:
            raise InputError(f"{buffer.name} has {name} = {size}, but {setter} has {earlier}. Make them equal.")


def check_order(entry: Entry, sizes: Sizes) -> None:
    for pair in entry.at_most:
        (part, owner), (whole, other) = (sizes[size] if isinstance(size, str) else (size, entry.name) for size in pair)
        if part > whole:
            raise InputError(
                f"{owner} has {pair[0]} = {part}, but {other} has only {pair[1]} = {whole}. "
                f"Keep {pair[0]} at most {pair[1]}."
            )


def check_outputs(entry: Entry, arrays: Mapping[str, np.ndarray]) -> None:
    for name in (buffer.name for buffer in entry.buffers if buffer.role == "output"):
        if not arrays[name].flags.writeable:
            raise InputError(f"{name} is an output, but is read-only. Pass a writable array.")
        for other, array in arrays.items():
            if other != name and np.may_share_memory(arrays[name], array):
                raise InputError(f"{name} is an output, but overlaps {other}. Give it memory of its own.")


def show_names(entry: Entry) -> str:
    return ", ".join(buffer.name for buffer in entry.buffers)


def show_type(buffer: Buffer) -> str:
    return f"a {buffer.dtype} array of shape [{', '.join(map(str, buffer.shape))}]"
