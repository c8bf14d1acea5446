"""One text's share of a model's cache."""

import weakref
from array import array
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np

from vyrec.errors import InputError
from vyrec.runtime.device import Progress
from vyrec.runtime.pages import PagePool
from vyrec.runtime.trails import Trails

if TYPE_CHECKING:
    from vyrec.runtime.model import TokenModel


def release(pages: PagePool, table: "array[int]", trails: Trails | None) -> None:
    pages.trim(table, 0)
    if trails:
        trails.rewind(0)


class Sequence:
    """The tokens fed so far. Closing or dropping it gives its pages back to the model."""

    def __init__(self, model: "TokenModel") -> None:
        self._model = model
        self._tokens: list[int] = []
        self._table = array("I")
        self._trails = Trails(model._slot_pools) if model._slot_pools else None
        self._release = weakref.finalize(self, release, model._pages, self._table, self._trails)

    @property
    def model(self) -> "TokenModel":
        """The only one that can feed it."""
        return self._model

    @property
    def tokens(self) -> list[int]:
        return self._tokens.copy()

    def __len__(self) -> int:
        return len(self._tokens)

    def feed(self, tokens: Iterable[int], *, all_logits: bool = False, progress: Progress | None = None) -> np.ndarray:
        """Append `tokens`, and give the float32 logits after the last: `[vocab]`, or `[tokens, vocab]` for all."""
        return self._model.feed({self: tokens}, all_logits=all_logits, progress=progress)[self]

    def truncate(self, length: int) -> None:
        """Keep only the first `length` tokens. A model with a window may compute up to 511 of them again."""
        with self._model._lock:
            self._rewind(self._checked_length(length, "truncate to"))
            self._model._catch_up(self)

    def fork(self, length: int | None = None) -> "Sequence":
        """A new sequence with the first `length` tokens, or all. The two share their cache until one changes it."""
        with self._model._lock:
            length = self._checked_length(len(self) if length is None else length, "fork at")
            fork = Sequence(self._model)
            fork._tokens += self._tokens[:length]
            fork._table += self._model._pages.share(self._table, length)
            if fork._trails and self._trails:
                fork._trails.share(self._trails, length)
            self._model._catch_up(fork)
            return fork

    def resumable(self, length: int) -> int:
        """The most tokens, up to `length`, that `truncate` or `fork` can keep without computing any again."""
        with self._model._lock:
            length = self._checked_length(length, "resume at")
            return self._trails.resumable(length) if self._trails else length

    def close(self) -> None:
        # The garbage collector closes an abandoned answer's sequence at any moment, even in another's feed.
        with self._model._lock:
            if self in self._model._feeding:
                raise InputError("The sequence is being fed. Close it after the feed has returned.")
            self._tokens.clear()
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

    def _checked_length(self, length: int, action: str) -> int:
        self._model._check_idle()
        self._check_open()
        if isinstance(length, bool) or not isinstance(length, Integral) or not 0 <= int(length) <= len(self):
            raise InputError(f"Cannot {action} {length!r}. Give a length from 0 to {len(self)}.")
        return int(length)

    def _rewind(self, length: int) -> None:
        del self._tokens[length:]
        self._model._pages.trim(self._table, length)
        if self._trails:
            self._trails.rewind(length)

    def _check_open(self) -> None:
        if not self._release.alive:
            raise InputError("The sequence is closed. Start another with model.sequence().")
