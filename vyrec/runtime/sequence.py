"""One text's part of a model's KV cache."""

import weakref
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any, Protocol, Self, cast, overload

import numpy as np

from vyrec.errors import InputError
from vyrec.runtime.device import Executable, Progress, TransfersPages
from vyrec.runtime.hybrid_cache import HybridCache, HybridCaches
from vyrec.runtime.manifest import STEP
from vyrec.runtime.pages import PagePool
from vyrec.runtime.requests import checked_count, is_count
from vyrec.runtime.step import Arrays


class Owner(Protocol):
    """The model, as its sequences use it."""

    _lock: RLock
    _executable: Executable
    _feeding: "Collection[Sequence]"
    _pages: PagePool
    _new_hybrids: HybridCaches

    @property
    def context(self) -> int: ...

    @property
    def most_drafts(self) -> int: ...

    def feed(self, tokens: Any, *, all_logits: bool, progress: Progress | None, outputs: Any) -> Mapping[Any, Any]: ...

    def call(self, program: str, inputs: Any, *, start: Any, all_logits: bool, outputs: Any) -> Mapping[Any, Any]: ...

    def _catch_up(self, sequence: "Sequence") -> None: ...

    def _check_idle(self) -> None: ...

    def _end_of(self, sequence: "Sequence", program: str) -> int: ...


def release(pages: PagePool, table: "array[int]", hybrids: dict[str, HybridCache]) -> None:
    pages.trim(table, 0)
    for hybrid in hybrids.values():
        hybrid.rewind(0)
        hybrid.settle()


def shared_length(first: list[int] | np.ndarray, second: list[int] | np.ndarray) -> int:
    """Of the prefix that two runs of tokens have in common."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differences[0]) if len(differences) else length


class Sequence:
    """The tokens fed so far. Closing or dropping it gives its pages back to the model."""

    def __init__(self, model: Owner) -> None:
        self._model = model
        self._tokens: list[int] = []
        self._aside: list[int] = []
        """They follow its tokens in the KV cache."""
        self._table = array("I")
        self._hybrids = model._new_hybrids()
        """Of each program that has sliding windows or a recurrent state."""
        self._hybrid = self._hybrids.get(STEP)
        self._reached: dict[str, int] = {}
        """For each second program, the positions up to which it has filled the KV cache."""
        self._release = weakref.finalize(self, release, model._pages, self._table, self._hybrids)

    @property
    def model(self) -> Any:
        """The only `Model` that can feed it."""
        return self._model

    @property
    def tokens(self) -> list[int]:
        return self._tokens.copy()

    def __len__(self) -> int:
        return len(self._tokens)

    @overload
    def feed(self, tokens: Iterable[int], *, all_logits: bool = ..., progress: Progress | None = ...) -> np.ndarray: ...

    @overload
    def feed(
        self, tokens: Iterable[int], *, all_logits: bool = ..., progress: Progress | None = ..., outputs: Iterable[str]
    ) -> Arrays: ...

    def feed(
        self,
        tokens: Iterable[int],
        *,
        all_logits: bool = False,
        progress: Progress | None = None,
        outputs: Iterable[str] | None = None,
    ) -> np.ndarray | Arrays:
        """Append `tokens`, and give the float32 logits after the last: `[vocab]`, or `[tokens, vocab]` for all.

        With `outputs`, which names any of `model.outputs`, give a dictionary of those instead. One whose first size is
        `tokens` has a row for each token. The others follow `all_logits`, as the logits do.
        """
        return self._model.feed({self: tokens}, all_logits=all_logits, progress=progress, outputs=outputs)[self]

    def call(
        self,
        program: str,
        inputs: Mapping[str, Any],
        *,
        start: int | None = None,
        all_logits: bool = False,
        outputs: Iterable[str] | None = None,
    ) -> Arrays:
        """Run one of `model.programs` at the positions from `start` on, and give its `outputs`, or all, as `feed` does.

        `inputs` have a row for each position. By default it starts where its part of the KV cache ends. It may go back,
        or beyond the sequence's tokens, which do not change. The next feed discards what it wrote beyond them.
        """
        starts = {} if start is None else {self: start}
        return self._model.call(program, {self: inputs}, start=starts, all_logits=all_logits, outputs=outputs)[self]

    def reserve_drafts(self, count: int, *, after: int = 1) -> int:
        """Mark up to `count` tokens as drafts: those that follow the next `after`, in one feed or in several.

        It gives how many it has room for, within `model.most_drafts`, the context and the KV cache. `truncate` and
        `fork` can then keep any number of them and compute nothing again. That holds until the next `truncate` or
        `reserve_drafts`, or a feed that goes beyond them.
        """
        with self._model._lock:
            self._model._check_idle()
            self._check_open()
            if self._aside:  # The old mark may be all that keeps the state before them.
                self._rewind(len(self))
            start = len(self) + checked_count(after, "after")
            count = min(checked_count(count, "count"), self._model.most_drafts, max(self._model.context - start, 0))
            return self._hybrid.reserve(start, count) if self._hybrid else count

    def truncate(self, length: int) -> None:
        """Keep only the first `length` tokens. Sliding windows and recurrent states may compute some again."""
        with self._model._lock:
            self._rewind(self._checked_length(length, "truncate to"))
            for hybrid in self._hybrids.values():
                hybrid.settle()
            self._model._catch_up(self)

    def set_aside(self, count: int) -> None:
        """Take the last `count` tokens off, but keep their KV cache for `restore` until the sequence changes."""
        with self._model._lock:
            length = len(self) - self._checked_length(count, "set aside")
            self._aside[:0] = self._tokens[length:]
            del self._tokens[length:]

    def restore(self) -> bool:
        """Append the first token that was set aside, which is then no draft. False if there is none left."""
        with self._model._lock:
            self._model._check_idle()
            if is_any := bool(self._aside):
                self._tokens.append(self._aside.pop(0))
                if self._hybrid:
                    self._hybrid.settle(len(self))
            return is_any

    def fork(self, length: int | None = None) -> "Sequence":
        """A new sequence with the first `length` tokens, or all. The two share their KV cache until one changes it."""
        with self._model._lock:
            length = self._checked_length(len(self) if length is None else length, "fork at")
            fork = Sequence(self._model)
            fork._tokens += self._tokens[:length]
            fork._table += self._model._pages.share(self._table, length)
            fork._reached = {program: min(reached, length) for program, reached in self._reached.items()}
            for program, hybrid in fork._hybrids.items():
                hybrid.share(self._hybrids[program], length)
            self._model._catch_up(fork)
            return fork

    def resumable(self, length: int, program: str | None = None) -> int:
        """The most tokens, up to `length`, that `truncate` or `fork` can keep without computing any again.

        With a second `program`, it is the latest position up to `length` at which a call of that can start.
        """
        with self._model._lock:
            length = self._checked_length(length, "resume at")
            if program is not None:
                length = min(length, self._model._end_of(self, program))
            hybrid = self._hybrids.get(program or STEP)
            return hybrid.resumable(length) if hybrid else length

    def close(self) -> None:
        # The garbage collector closes an abandoned answer's sequence at any moment, even in another's feed.
        with self._model._lock:
            if self in self._model._feeding:
                raise InputError("The sequence is being fed. Close it after the feed has returned.")
            self._tokens.clear()
            self._aside.clear()
            self._release()

    def __copy__(self) -> "Sequence":
        """Python's own copy would write to this one's pages."""
        return self.fork()

    def __deepcopy__(self, _: object) -> "Sequence":
        return self.fork()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _blank(self, kept: int, tokens: list[int], lengths: Mapping[str, int], first_result: int) -> "Sequence":
        """A new sequence of `tokens` that shares this one's first `kept`. The caller writes the rest of its KV cache.

        Each program goes on from its place in `lengths`, and has room for just the windows and the state of that.
        """
        with self._model._lock:
            blank, pages = Sequence(self._model), self._model._pages
            try:
                blank._tokens += tokens
                blank._table += pages.share(self._table, kept)
                pages.extend(blank._table, len(tokens))
                blank._reached = {program: length for program, length in lengths.items() if program != STEP}
                for program, hybrid in blank._hybrids.items():
                    hybrid.start_at(lengths[program], first_result)
            except BaseException:
                blank.close()
                raise
            return blank

    @contextmanager
    def _in_turn(self) -> Iterator[TransfersPages]:
        """The model's pages, between two feeds. Another thread may have closed the sequence since its last turn."""
        with self._model._lock:
            self._model._check_idle()
            self._check_open()
            yield cast(TransfersPages, self._model._executable)

    def _checked_length(self, length: int, action: str) -> int:
        self._model._check_idle()
        self._check_open()
        if not is_count(length, len(self)):
            raise InputError(f"Cannot {action} {length!r}. Give a length from 0 to {len(self)}.")
        return int(length)

    def _rewind(self, length: int) -> None:
        del self._tokens[length:], self._aside[:]
        self._model._pages.trim(self._table, length)
        if self._hybrid:
            self._hybrid.rewind(length)
        for program in self._reached:
            self._rewind_program(program, length)

    def _rewind_program(self, program: str, length: int) -> None:
        self._reached[program] = min(self._reached.get(program, 0), length)
        if hybrid := self._hybrids.get(program):
            hybrid.rewind(length)

    def _end_of(self, program: str, own_cache: bool) -> int:
        """The latest position at which a second program can start."""
        if hybrid := self._hybrids.get(program):
            return hybrid.length
        return max(self._reached.get(program, 0), 0 if own_cache else len(self))

    def _check_open(self) -> None:
        if not self._release.alive:
            raise InputError("The sequence is closed. Start another with model.sequence().")
